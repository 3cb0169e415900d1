import json
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import torch

import ivae_da
from tests.helpers import logged_steps, strokes


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 2 // 3] ^= 1
    path.write_bytes(content)


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("config.json", lambda path: edit(path, format=99), "format 99.*upgrade"),
        ("config.json", lambda path: path.write_text("{"), "config.json is damaged"),
        ("config.json", lambda path: edit(path, config={}), "config.json is damaged"),
        ("config.json", lambda path: edit(path, preprocessing={"shape": "wide"}), "config.json is damaged"),
        (
            "config.json",
            lambda path: edit(path, preprocessing={"shape": [1, 9, 9], "pixel_ranges": {}, "appearance": {}}),
            "does not fit",
        ),
        ("config.json", Path.unlink, "holds no run"),
        ("weights.safetensors", lambda path: path.write_bytes(path.read_bytes()[:999]), "safetensors is damaged"),
        ("weights.safetensors", flip_a_bit, "wrong checksum"),
        ("check.json", lambda path: path.write_text("[]"), "check.json is damaged"),
    ],
)
def test_a_damaged_or_newer_run_gets_a_clear_message(name, damage, message, trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    damage(folder / name)
    with pytest.raises(ivae_da.UserError, match=message):
        ivae_da.load(folder)


def test_a_checkpoint_never_executes_code(trained, tmp_path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    folder = shutil.copytree(trained, tmp_path / "run")
    torch.save({"model": Trap()}, folder / "resume.pt")
    with pytest.raises(ivae_da.UserError, match="more than tensors"):
        ivae_da.fit(out=folder, resume=True, quiet=True)
    assert not (tmp_path / "executed").exists()


def test_a_saved_flow_keeps_its_permutations_in_a_new_process(tmp_path):
    run = ivae_da.fit(strokes(40), preset="paper", steps=2, batch_size=16, width=8, quiet=True)
    run.save(tmp_path / "run")
    np.save(tmp_path / "x.npy", strokes(40)["x"])
    config = tmp_path / "run" / "config.json"
    config.write_text(config.read_text().replace('"seed": 0', '"seed": 9'))  # so that new permutations are drawn
    subprocess.run(
        [sys.executable, "-m", "ivae_da", "encode", "run", "--data", "x.npy", "--out", "z.npy"],
        cwd=tmp_path,
        check=True,
    )
    assert np.array_equal(np.load(tmp_path / "z.npy"), run.encode())


def test_tensorboard_gets_every_curve_and_picture(trained):
    terms = ("reconstruction", "divergence") if trained.name == "vae" else ("prior", "residual")
    expected = {f"{split}/{term}" for split in ("train", "held_out") for term in (*terms, "loss")}
    expected |= {"latents/active", "speed/views_per_second", "rank/tangent", "rank/variability", "latents/spectrum"}
    assert (
        expected | {"data/augmented_pairs", "data/reconstructions", "traversals/latent_1"}
        <= logged_steps(trained).keys()
    )


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
def test_tensorboard_starts_and_serves_the_curves_and_the_projector(trained):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = ["--logdir", trained.parent, "--host", "127.0.0.1", "--port", str(port), "--load_fast=false"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def fetch(path):
        for _ in range(300):
            try:
                return opener.open(f"http://127.0.0.1:{port}/data/plugin/{path}&run=vae/tensorboard").read()
            except OSError:
                time.sleep(0.2)
        pytest.fail(f"TensorBoard never served {path}")

    with subprocess.Popen([sys.executable, "-m", "tensorboard.main", *flags], stderr=subprocess.DEVNULL) as server:
        try:
            assert json.loads(fetch("scalars/scalars?tag=train/loss"))[0][1] == 50
            assert json.loads(fetch("projector/info?"))["embeddings"][0]["tensorShape"] == [30, 3]
            assert set(fetch("projector/metadata?name=latents").split()) == {b"0", b"1"}
        finally:
            server.kill()
