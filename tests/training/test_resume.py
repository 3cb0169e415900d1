"""Stopping and resuming: after a kill, a signal, a NaN or a full disk, and by the clock."""

import errno
import itertools
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import ivae_da
from ivae_da import TrainingStopped, UserError
from ivae_da.store.folder import RunFolder
from ivae_da.training import job, loop
from ivae_da.training.monitor import Monitor
from ivae_da.training.trainer import Trainer
from tests.helpers import TINY, TINY_FLAGS, build, fit, logged_steps, strokes

SETTINGS = {**TINY, "steps": 160, "quiet": True}
# Saves at step 60, logs step 120, and is killed halfway through writing the checkpoint of step 120.
KILLED = """
import os, signal, sys
from ivae_da.cli import main
from ivae_da.training import loop, trainer
advance = trainer.Trainer.advance
def die_while_writing(file):
    os.ftruncate(file, 99)
    os.kill(os.getpid(), signal.SIGKILL)
def watched(self):
    loop.CHECKPOINT_SECONDS = 0 if self.step + 1 in (60, 120) else 1e9
    if self.step + 1 == 120:
        os.fsync = die_while_writing
    return advance(self)
trainer.Trainer.advance = watched
main(sys.argv[1:])
"""

pytestmark = pytest.mark.usefixtures("no_figures")


def at_step(monkeypatch, step, action):
    """Call `action(trainer)` just before this step is taken."""
    advance = Trainer.advance

    def watched(self):
        if self.step + 1 == step:
            action(self)
        return advance(self)

    monkeypatch.setattr(Trainer, "advance", watched)


def ticking_clock(seconds):
    """Return a stand-in for the module `time`, whose clock goes on by so many seconds each time that it is read."""
    readings = itertools.count(0, seconds)
    return SimpleNamespace(monotonic=lambda: next(readings))


def saved_step(out):
    """Return the step of the run's checkpoint, whose weights must be finite."""
    with RunFolder(out).reading_checkpoint() as state:
        assert all(tensor.isfinite().all() for tensor in state["model"].values())
        return state["step"]


def assert_resumes_like_an_unbroken_run(out, data, **settings):
    ivae_da.fit(out=out, resume=True, quiet=True)
    unbroken = ivae_da.fit(data, **SETTINGS, **settings).save(out.with_name("unbroken"))
    assert (out / "weights.safetensors").read_bytes() == (unbroken / "weights.safetensors").read_bytes()
    steps = logged_steps(out)
    assert {50, 100, 150, 160} <= set(steps["train/loss"])
    for tag, logged in steps.items():
        assert logged == sorted(set(logged)), tag


def test_a_run_killed_while_saving_resumes_bit_for_bit(strokes_file, tmp_path):
    out = tmp_path / "run"
    flags = ["train", "--data", strokes_file, "--out", out, "--steps", "160", *TINY_FLAGS]
    flags += ["--policy", "translate=0.1"]
    assert subprocess.run([sys.executable, "-c", KILLED, *flags], capture_output=True).returncode == -signal.SIGKILL
    assert saved_step(out) == 60
    assert max(logged_steps(out)["train/loss"]) == 120
    assert_resumes_like_an_unbroken_run(out, strokes_file, policy="translate=0.1")
    assert not list(out.rglob("*.partial"))


@pytest.mark.parametrize("model", ["flow", "equivariant", "shape"])
def test_every_model_resumes_bit_for_bit(model, strokes_file, tmp_path, monkeypatch):
    settings = {"model": model, "policy": "translate=0.1", "latents": 6, "steps": 12}
    unbroken = fit(strokes_file, **settings).save(tmp_path / "unbroken")
    with monkeypatch.context() as patch, pytest.raises(TrainingStopped):
        at_step(patch, 5, lambda _: signal.raise_signal(signal.SIGINT))
        fit(strokes_file, out=tmp_path / "run", **settings)
    ivae_da.fit(out=tmp_path / "run", resume=True, quiet=True)
    assert (tmp_path / "run" / "weights.safetensors").read_bytes() == (unbroken / "weights.safetensors").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_stops(number, strokes_file, tmp_path, monkeypatch):
    out = tmp_path / "run"
    handler = signal.getsignal(number)
    at_step(monkeypatch, 73, lambda _: signal.raise_signal(number))
    with pytest.raises(TrainingStopped, match=r"step 73.*--resume") as stop:
        ivae_da.fit(strokes_file, out=out, **SETTINGS)
    assert stop.value.exit_code == 128 + number
    assert saved_step(out) == 73
    assert signal.getsignal(number) == handler
    with pytest.raises(UserError, match="--resume"):
        ivae_da.load(out)
    with pytest.raises(UserError, match="latents is 3"):
        ivae_da.fit(out=out, resume=True, latents=4)
    with pytest.raises(UserError, match="not the data that this run started on"):
        ivae_da.fit(strokes(50)["x"], out=out, resume=True)


def test_resumed_steps_are_logged_after_a_log_whose_name_sorts_later(strokes_file, tmp_path, monkeypatch):
    out = tmp_path / "run"
    with monkeypatch.context() as patch, pytest.raises(TrainingStopped):
        at_step(patch, 73, lambda _: signal.raise_signal(signal.SIGINT))
        ivae_da.fit(strokes_file, out=out, **SETTINGS)
    (log,) = (out / "tensorboard").iterdir()
    log.rename(log.with_name("events.out.tfevents.9999999999.host.1.0"))
    assert_resumes_like_an_unbroken_run(out, strokes_file)


def test_a_nan_names_its_step_and_keeps_the_last_good_checkpoint(strokes_file, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    at_step(monkeypatch, 7, lambda trainer: trainer.parameters[0].data.fill_(torch.nan))
    with pytest.raises(TrainingStopped, match="NaN or infinity at step 7;"):
        ivae_da.fit(strokes_file, out=tmp_path, **SETTINGS)
    assert saved_step(tmp_path) == 6


def test_a_full_disk_keeps_the_last_good_checkpoint(strokes_file, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(TrainingStopped, match=r"No space left.*--resume"):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        at_step(patch, 7, lambda _: patch.setattr(os, "fsync", full))
        ivae_da.fit(strokes_file, out=tmp_path / "run", **SETTINGS)
    assert saved_step(tmp_path / "run") == 6
    assert_resumes_like_an_unbroken_run(tmp_path / "run", strokes_file)


def test_a_second_trainer_on_the_same_run_is_refused(trained):
    with RunFolder(trained).locked(), pytest.raises(UserError, match=r"another process.*delete .*\.lock"):
        ivae_da.fit(out=trained, resume=True)


def test_a_budget_in_minutes_ends_by_the_clock(strokes_file, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "time", ticking_clock(10))
    saves = []
    monkeypatch.setattr(RunFolder, "write_checkpoint", lambda _, state: saves.append(state["seconds"]))
    monkeypatch.setattr(loop, "SNAPSHOTS", 1)
    ivae_da.fit(strokes_file, out=tmp_path, **{**SETTINGS, "steps": None, "minutes": 2})
    assert saves == [0, 30, 60, 90, 120]


def test_a_commands_minutes_leave_time_for_its_start_and_its_end(strokes_file, tmp_path, monkeypatch, cli):
    """Of 45 s, the start takes 10 s, and the end as long as 120 steps. Each step takes 0.125 s."""
    monkeypatch.setattr(loop, "time", ticking_clock(0.125))
    monkeypatch.setattr("ivae_da.cli.time", SimpleNamespace(monotonic=lambda: 0))
    monkeypatch.setattr(job, "time", SimpleNamespace(monotonic=lambda: 10))
    monkeypatch.setattr("ivae_da.models.base.Model.ending_steps", 120)
    cli("train", "--data", strokes_file, "--out", tmp_path, "--minutes", 0.75, *TINY_FLAGS)
    cli("train", "--out", tmp_path, "--resume")
    assert ivae_da.load(tmp_path).outcome.seconds == 45 - 10 - 120 * 0.125


def test_a_running_tensorboard_follows_a_resumed_run(tmp_path):
    def log(first, last, value):
        _, pairs = build(strokes(40))
        monitor = Monitor(tmp_path, first - 1, pairs)
        for step in range(first, last + 1):
            monitor.log_scalars(step, {"loss": value})
        monitor.close()

    log(1, 9, 1.0)
    running = EventAccumulator(str(tmp_path), tensor_size_guidance={"scalars": 0}).Reload()
    log(4, 6, 2.0)
    for board in (running, EventAccumulator(str(tmp_path), tensor_size_guidance={"scalars": 0})):
        shown = [(event.step, event.tensor_proto.float_val[0]) for event in board.Reload().Tensors("loss")]
        assert shown == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2), (6, 2)]
