import gc
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
import threadpoolctl
import torch
from tensorboard.summary.writer import event_file_writer

import ivae_da
from ivae_da.cli import main
from tests.helpers import TINY, strokes

SHARED = Path(__file__).parents[2] / "shared" / "data"

torch.set_num_threads(1)  # the models are tiny, and subprocesses must round alike
# TensorBoard reads the logs of one second in the order of this count, as text, where 10 comes before 9.
event_file_writer._global_uid = event_file_writer.AtomicCounter(10_000)


def pytest_collection_finish():
    """With everything imported: keep the workers off each other's core, and the collector off the modules."""
    threadpoolctl.threadpool_limits(1)
    gc.freeze()


@pytest.fixture(autouse=True)
def seed_and_one_thread(monkeypatch):
    torch.manual_seed(0)
    np.random.seed(0)  # scikit-learn's own checks draw from it
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Every machine is a new one with no network: the user's features and weights are neither read nor added to."""
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        for name, value in {"HF_HUB_CACHE": str(cache / "hub"), "HF_HUB_OFFLINE": True}.items():
            patch.setattr(huggingface_hub.constants, name, value)
            patch.setenv(name, str(value))  # for subprocesses
        yield


@pytest.fixture
def no_figures(monkeypatch):
    """For tests that look at none. Drawing takes longer than their training."""
    monkeypatch.setattr(ivae_da.Run, "draw_figures", lambda *_: [])
    monkeypatch.setattr("ivae_da.training.monitor.Monitor.show", lambda *_: None)
    monkeypatch.setattr("ivae_da.checks.record.Check.figures", lambda _: {})


@pytest.fixture
def shared():
    if not SHARED.exists():
        pytest.skip("needs the real data sets")
    return SHARED


@pytest.fixture(scope="session")
def strokes_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "strokes.npz"
    np.savez(path, **strokes(300))
    return path


@pytest.fixture(scope="session", params=["vae", "flow"])
def trained(request, strokes_file, tmp_path_factory):
    """The folder of a small finished run of each model."""
    out = tmp_path_factory.mktemp("runs") / request.param
    ivae_da.fit(strokes_file, out=out, model=request.param, quiet=True, **{**TINY, "steps": 300, "width": 64})
    return out


@pytest.fixture
def cli(capsys):
    """Run a command that must succeed, and return what it printed."""

    def run(*words):
        assert main(list(map(str, words))) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return run


@pytest.fixture
def refused(capsys):
    """Run a command that must exit 2, and return its one message."""

    def run(*words):
        capsys.readouterr()
        try:
            code = main(list(map(str, words)))
        except SystemExit as stop:
            code = stop.code
        captured = capsys.readouterr()
        assert (code, captured.out, captured.err.count("\n")) == (2, "", 1), captured
        return captured.err

    return run
