"""Going on from a finished run: with more steps, or by fine-tuning."""

import shutil

import numpy as np
import pytest
import torch

import ivae_da
from ivae_da import TrainingStopped, UserError
from ivae_da.training.trainer import Trainer
from tests.helpers import coloured_strokes, error_ratio, fit, logged_steps, strokes, vectors


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def assert_is_unchanged(run, old):
    np.testing.assert_array_equal(run.encode(), old.encode())
    assert run.names == old.names
    assert run.last_check is not None


@pytest.fixture
def finished(trained, tmp_path):
    """A copy of a finished run of 300 steps, which a test may change."""
    return shutil.copytree(trained, tmp_path / "run")


def test_with_nothing_left_to_do_nothing_is_read_or_written(finished, cli, capsys, monkeypatch):
    before = contents(finished)
    monkeypatch.setattr("ivae_da.training.resuming.read_as_run", None)
    assert cli("train", "--out", finished, "--resume", "--steps", 200) == ""
    ivae_da.fit(out=finished, resume=True)
    assert "Nothing left to do" in capsys.readouterr().err
    assert contents(finished) == before


def test_more_steps_go_past_the_end_and_keep_the_run_as_it_was(finished, cli, monkeypatch):
    old = ivae_da.load(finished)
    old.name({0: "first"})
    old.check()
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", lambda self: {"loss": torch.tensor(np.nan)})
        with pytest.raises(TrainingStopped):
            ivae_da.fit(out=finished, resume=True, steps=400, quiet=True)
    assert_is_unchanged(ivae_da.load(finished), old)

    assert "Trained" in cli("train", "--out", finished, "--resume")
    new = ivae_da.load(finished)
    assert new.settings["steps"] == 400
    assert new.outcome.steps == 400
    assert new.last_check is None
    assert new.names[0] == "z1"
    assert_is_unchanged(ivae_da.load(finished / "earlier" / "step-300"), old)
    assert logged_steps(finished)["train/loss"] == list(range(50, 401, 50))


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
def test_more_steps_after_the_weights_were_lost_keep_no_result_of_those(finished, cli, no_figures):
    cli("name", finished, "1=slant")
    (finished / "figures" / "singular-values.png").write_bytes(b"of the lost weights")
    (finished / "weights.safetensors").write_bytes(b"damaged")
    cli("train", "--out", finished, "--resume", "--steps", 310)
    assert ivae_da.load(finished).names[0] == "z1"
    assert "slant" in (finished / "earlier" / "step-300" / "names.json").read_text()
    assert list(finished.rglob("singular-values.png")) == [finished / "earlier/step-300/figures/singular-values.png"]


@pytest.mark.parametrize("trained", ["vae"], indirect=True)
def test_fine_tuning_starts_from_the_weights_and_only_reads_them(finished, tmp_path, cli, refused, no_figures):
    before = contents(finished)
    old = ivae_da.load(finished)
    np.save(tmp_path / "new.npy", coloured_strokes(100)["x"].repeat(2, 2).repeat(2, 3))
    flags = ["train", "--init", finished, "--data", tmp_path / "new.npy", "--out"]
    cli(*flags, tmp_path / "same", "--steps", 0)
    cli(*flags, tmp_path / "tuned", "--steps", 100)
    same = ivae_da.load(tmp_path / "same")
    tuned = ivae_da.load(tmp_path / "tuned")
    np.testing.assert_allclose(same.encode(raw=True), old.encode(same.read(), raw=True), atol=1e-5)
    assert error_ratio(tuned) < 0.7 * error_ratio(same)
    assert "latents is 3" in refused(*flags, tmp_path / "other", "--latents", 5)
    assert "already holds a run" in refused(*flags, finished)
    assert contents(finished) == before


def test_a_fine_tuned_run_resumes_with_the_scaling_that_it_was_given(tmp_path, no_figures):
    old = fit(vectors(), condition="label")
    data = {"x": 2 * vectors()["x"], "y": np.arange(200) % 5}
    ivae_da.fit(data, init=old, steps=5, out=tmp_path / "run", quiet=True)
    resumed = ivae_da.fit(data, out=tmp_path / "run", resume=True, steps=10, quiet=True)
    torch.testing.assert_close(resumed.prepare(data), old.prepare(data))
    with pytest.raises(UserError, match="shape"):
        ivae_da.fit(strokes(60), init=old)
