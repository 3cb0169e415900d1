"""The fixtures that all tests share, and the settings that make every test repeatable and keep it offline."""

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
    """Speed the tests up, now that every library has been imported.

    Each worker keeps to one thread, and the garbage collector no longer goes through the imported modules.
    """
    threadpoolctl.threadpool_limits(1)
    gc.freeze()


@pytest.fixture(autouse=True)
def seed_and_one_thread(monkeypatch):
    """Start every test from the same random state, and give its subprocesses one thread too."""
    torch.manual_seed(0)
    np.random.seed(0)  # scikit-learn's own checks draw from it
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Give the tests an empty cache and no downloads, so that they neither read nor add to the user's own cache."""
    cache = tmp_path_factory.mktemp("cache")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(cache))
        for name, value in {"HF_HUB_CACHE": str(cache / "hub"), "HF_HUB_OFFLINE": True}.items():
            patch.setattr(huggingface_hub.constants, name, value)
            patch.setenv(name, str(value))  # for subprocesses
        yield


@pytest.fixture
def no_figures(monkeypatch):
    """Skip the drawing of figures, which takes longer than the training in a test that looks at none."""
    monkeypatch.setattr(ivae_da.Run, "draw_figures", lambda *_: [])
    monkeypatch.setattr("ivae_da.training.monitor.Monitor.show", lambda *_: None)
    monkeypatch.setattr("ivae_da.checks.record.Check.figures", lambda _: {})


@pytest.fixture
def shared():
    """The folder of real data sets beside the checkout. A test that asks for it is skipped where it is missing."""
    if not SHARED.exists():
        pytest.skip("needs the real data sets")
    return SHARED


@pytest.fixture(scope="session")
def strokes_file(tmp_path_factory):
    """An .npz file of 300 labelled `strokes`."""
    path = tmp_path_factory.mktemp("data") / "strokes.npz"
    np.savez(path, **strokes(300))
    return path


@pytest.fixture(scope="session", params=["vae", "flow"])
def trained(request, strokes_file, tmp_path_factory):
    """The folder of a small finished run on `strokes_file`, once of the VAE and once of the flow."""
    out = tmp_path_factory.mktemp("runs") / request.param
    ivae_da.fit(strokes_file, out=out, model=request.param, quiet=True, **{**TINY, "steps": 300, "width": 64})
    return out


@pytest.fixture
def cli(capsys):
    """A function that runs a command, asserts that it succeeds, and returns what it printed."""

    def run(*words):
        assert main(list(map(str, words))) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return run


@pytest.fixture
def refused(capsys):
    """A function that runs a command, asserts that it exits with 2 and one message, and returns that message."""

    def run(*words):
        capsys.readouterr()
        try:
            code = main(list(map(str, words)))
        except SystemExit as stop:
            code = stop.code
        captured = capsys.readouterr()
        assert code == 2, captured
        assert captured.out == "", captured
        assert captured.err.count("\n") == 1, captured
        return captured.err

    return run
