"""The run folder: damage gets a clear message, nothing in it is executed, and TensorBoard can read it."""

import json
import shlex
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import ivae_da
from ivae_da.files import write_bytes
from ivae_da.store.commands import command
from ivae_da.store.folder import RunFolder
from ivae_da.training.trainer import Trainer
from tests.helpers import fit, logged_steps, strokes


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 2 // 3] ^= 1
    path.write_bytes(content)


def edit(path, **changes):
    """Change some keys of a JSON file."""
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
    is_vae = trained.name == "vae"
    terms = ("reconstruction_nll", "kl_from_conditional_prior") if is_vae else ("prior_nll", "residual_nll")
    expected = {f"{split}/{term}" for split in ("train", "held_out") for term in (*terms, "loss")}
    expected |= {"latents/number_above_noise", "latents/spectrum", "latents/latent_1", "prior/log10_of_scales"}
    expected |= {"share_of_full_rank/along_the_data", "share_of_full_rank/across_items", "optimiser/gradient_norm"}
    expected |= {"data/items_above_their_views", "reconstructions/views_above_those_from_3_latents"}
    expected |= {"traversals/latent_1", "samples/items_above_draws_from_their_prior", "settings/text_summary"}
    assert expected <= logged_steps(trained).keys()


def last_scalar(run, tag):
    return EventAccumulator(str(run / "tensorboard")).Reload().Tensors(tag)[-1].tensor_proto.float_val[0]


@pytest.mark.parametrize("optimiser", ["adam", "muon"])  # only Muon's gradient is clipped
def test_tensorboard_has_the_whole_gradients_norm_and_the_bits_of_the_likelihood(optimiser, tmp_path, monkeypatch):
    norms, backward = [], torch.Tensor.backward
    advance = Trainer.advance

    def measured(trainer):
        def and_measure(loss):
            backward(loss)
            norms.append(float(torch.cat([each.grad.flatten() for each in trainer.parameters]).norm()))

        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "backward", and_measure)
            return advance(trainer)

    monkeypatch.setattr(Trainer, "advance", measured)
    run = fit(strokes(200), out=tmp_path, model="vae", optimiser=optimiser)
    assert norms[-1] > 10
    assert last_scalar(tmp_path, "optimiser/gradient_norm") == pytest.approx(norms[-1], rel=1e-4)
    bits = -run.log_likelihood(split="test").mean() / 144 / np.log(2) + np.log2(255)
    assert last_scalar(tmp_path, "held_out/bits_per_dimension") == pytest.approx(bits, abs=0.02)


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
            experiment = json.loads(fetch("hparams/experiment?" + urlencode({"request": '{"experimentName": ""}'})))
            assert {"model", "learning_rate", "policy"} <= {info["name"] for info in experiment["hparamInfos"]}
            assert "final/held_out_error_over_pca" in {info["name"]["tag"] for info in experiment["metricInfos"]}
            assert json.loads(fetch("projector/info?"))["embeddings"][0]["tensorShape"] == [30, 3]
            assert set(fetch("projector/metadata?name=latents:00000").split()) == {b"0", b"1"}
        finally:
            server.kill()


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
def test_a_file_that_a_command_does_not_need_does_not_stop_it(trained, tmp_path, cli, no_figures):
    folder = shutil.copytree(trained, tmp_path / "run")
    for name in ("timing.json", "names.json", "check.json", "seen.npy"):
        (folder / name).write_text('{"0": "thick')
    cli("encode", folder, "--out", tmp_path / "z.csv")
    assert "Did it train" in cli("check", folder)
    with pytest.raises(ivae_da.UserError, match=r"names\.json is damaged"):
        ivae_da.load(folder).name({0: "a"})
    assert (folder / "names.json").read_text() == '{"0": "thick'


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
def test_damaged_weights_are_rebuilt_from_the_checkpoint(trained, tmp_path, cli, refused, no_figures):
    weights = shutil.copytree(trained, tmp_path / "my run") / "weights.safetensors"
    weights.write_bytes(weights.read_bytes()[:999])
    advised = refused("traverse", weights.parent).split("`")[1]
    cli(*shlex.split(advised)[1:])
    assert weights.read_bytes() == (trained / weights.name).read_bytes()


def test_the_weights_are_written_last_and_a_failed_write_names_its_target(tmp_path, monkeypatch, no_figures):
    monkeypatch.setattr(RunFolder, "write_weights", lambda *_: sys.exit())
    with pytest.raises(SystemExit):
        fit(strokes(40), out=tmp_path)
    assert (tmp_path / "tensorboard" / "projector_config.pbtxt").exists()
    with pytest.raises(OSError) as failure:
        write_bytes(tmp_path / "figures", b"")
    assert failure.value.filename == str(tmp_path / "figures")


def test_commands_are_quoted_for_the_users_shell(monkeypatch):
    monkeypatch.setattr("ivae_da.store.commands.sys", SimpleNamespace(platform="win32"))
    quoted = command("check", r"C:\my runs\a", data=r"C:\x", policy="a=1|b=2")
    assert quoted == r'ivae-da check "C:\my runs\a" --data=C:\x "--policy=a=1|b=2"'
