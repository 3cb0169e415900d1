"""Training in two processes, and on each device that this machine has."""

import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyro
import pytest
import torch

import ivae_da
from ivae_da.identify import accuracy
from ivae_da.nn import FlowDecoder
from ivae_da.processes import ProcessGroup
from ivae_da.settings import DecoderSettings
from ivae_da.training.decoding import DecoderTrainer
from ivae_da.training.trainer import Trainer
from tests.helpers import TINY, Counting, build, fit, logged_steps, specimens, strokes, vectors
from tests.training.two_processes import CASES, decoder_gradients, gradients

ACCELERATORS = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")),
]


def test_two_processes_match_one_and_resume(strokes_file, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    worker = ["-m", "tests.training.two_processes", strokes_file, tmp_path]
    subprocess.run([*torchrun, *worker], check=True, cwd=Path(__file__).parents[2], timeout=240)

    for shared, settings in zip(torch.load(tmp_path / "gradients.pt"), CASES, strict=True):
        torch.testing.assert_close(shared, gradients(ProcessGroup(), settings), rtol=1e-3, atol=1e-4)
    resumed_weights = (tmp_path / "resumed-0" / "weights.safetensors").read_bytes()
    assert resumed_weights == (tmp_path / "unbroken" / "weights.safetensors").read_bytes()
    assert logged_steps(tmp_path / "resumed-0")["train/loss"] == [7, 20]
    assert not (tmp_path / "resumed-1").exists()

    monkeypatch.setattr(Counting, "seen", 0)
    alone = torch.tensor(ivae_da.fit(specimens(300), backbone=Counting(), quiet=True).encode())
    for rank in (0, 1):
        z, seen = torch.load(tmp_path / f"solved-{rank}.pt")
        torch.testing.assert_close(z, alone, rtol=1e-3, atol=1e-3)
        assert seen < 0.7 * Counting.seen

    (shared, drawn), (_, drawn_by_other) = (torch.load(tmp_path / f"decoder-{rank}.pt") for rank in (0, 1))
    torch.testing.assert_close(shared, decoder_gradients(ProcessGroup())[0], rtol=1e-2, atol=1e-3)
    torch.testing.assert_close(drawn, drawn_by_other)


@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
def test_a_decoder_learns_in_mixed_precision_on_any_device(device):
    run = ivae_da.fit(specimens(100), model="features", backbone="pixels", quiet=True)
    errors = []
    for steps in (1, 80):
        run.train_decoder(steps=steps, device=device, amp=True, width=1, batch_size=8, restart=True, quiet=True)
        errors.append(np.square(run.reconstruct() - run.data.items(slice(None)).numpy()).mean())
    assert errors[1] < 0.5 * errors[0]


def test_a_decoders_step_never_reads_a_value_from_the_device(monkeypatch):
    monkeypatch.setattr("ivae_da.training.stepper.reseed", lambda *_: None)
    settings = DecoderSettings(steps=3, size=8, width=1, batch_size=4, amp=False)
    examples = torch.zeros(10, 3, 8, 8, dtype=torch.uint8), torch.zeros(10, 2)
    flow = FlowDecoder((3, 8, 8), 2)
    trainer = DecoderTrainer(flow, examples, [(1, True)], settings, ProcessGroup(), torch.device("meta"))
    assert trainer.next_terms()["flow_matching"].is_meta


@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
def test_a_backbone_gives_the_same_kinds_on_any_device(device):
    data = specimens(200)
    run = ivae_da.fit(data, backbone=Counting(), kinds=2, device=device, quiet=True)
    assert accuracy(run.kinds(), data["y"]) > 0.95


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        *((source, {"model": model}) for model in ("vae", "flow", "beta-tcvae") for source in (strokes(40), vectors())),
        (strokes(40), {"model": "equivariant", "policy": "rotate=180,translate_x=0.1", "architecture": "pca"}),
        (strokes(40), {"model": "shape", "policy": "rotate=180,thickness=1", "latents": 6}),
        (strokes(40), {"preset": "paper", "latents": None, "amp": False}),
    ],
)
def test_a_step_never_reads_a_value_from_the_device(source, settings, monkeypatch):
    """Tensors on the meta device have no values, so any read, or any tensor left on the CPU, raises."""
    monkeypatch.setattr("ivae_da.training.stepper.reseed", lambda *_: None)
    trainer = Trainer(*build(source, **(TINY | settings)), ProcessGroup(), torch.device("meta"))
    monkeypatch.setattr(trainer.optimisers, "step", lambda _: None)  # there is no fused Adam for this device
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *_, **__: None)
    with pyro.validation_enabled(False):
        assert all(term.is_meta for term in trainer.advance().values())


@pytest.mark.parametrize("device", ["cpu", *ACCELERATORS])
@pytest.mark.parametrize("model", ["vae", "flow"])
def test_training_in_mixed_precision_learns(device, model):
    data = strokes(100)

    def error_after(steps):
        run = fit(data, model=model, device=device, amp=True, steps=steps, width=64)
        z = run.encode()
        z[:, 3:] = z[:, 3:].mean(0)
        return np.abs(run.decode(z)[:, 0] - data["x"] / 255).mean()

    assert error_after(250) < 0.9 * error_after(0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("settings", [{"model": "vae"}, {"model": "flow"}, {"preset": "paper", "latents": None}])
def test_a_cuda_step_does_not_synchronise(settings):
    trainer = Trainer(*build(strokes(40), **(TINY | settings)), ProcessGroup(), torch.device("cuda"))
    with pyro.validation_enabled(False):
        trainer.advance()
        torch.cuda.set_sync_debug_mode("error")
        try:
            terms = trainer.advance()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    for name, term in terms.items():
        assert term.is_cuda, name
        assert term.isfinite(), name
