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


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def test_with_nothing_left_to_do_nothing_is_read_or_written(finished, cli, capsys, monkeypatch):
    before = contents(finished)
    monkeypatch.setattr("ivae_da.training.starting.read_as_run", None)
    assert cli("train", "--out", finished, "--resume", "--steps", 200) == ""
    ivae_da.fit(out=finished, resume=True)
    assert "Nothing left to do" in capsys.readouterr().err and contents(finished) == before


def test_more_steps_go_past_the_end_and_keep_the_run_as_it_was(finished, cli, monkeypatch):
    old = ivae_da.load(finished)
    old.name({0: "first"})
    old.check()
    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "advance", lambda self: {"loss": torch.tensor(np.nan)})
        with pytest.raises(TrainingStopped):
            ivae_da.fit(out=finished, resume=True, steps=400, quiet=True)
    stopped = ivae_da.load(finished)
    assert np.array_equal(stopped.encode(), old.encode()) and stopped.names == old.names and stopped.last_check

    assert "Trained" in cli("train", "--out", finished, "--resume")
    new, kept = ivae_da.load(finished), ivae_da.load(finished / "earlier" / "step-300")
    assert (new.settings["steps"], new.outcome.steps, new.last_check, new.names[0]) == (400, 400, None, "z1")
    assert np.array_equal(kept.encode(), old.encode()) and kept.names == old.names and kept.last_check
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
    before, old = contents(finished), ivae_da.load(finished)
    np.save(tmp_path / "new.npy", coloured_strokes(100)["x"].repeat(2, 2).repeat(2, 3))
    flags = ["train", "--init", finished, "--data", tmp_path / "new.npy", "--out"]
    cli(*flags, tmp_path / "same", "--steps", 0)
    cli(*flags, tmp_path / "tuned", "--steps", 100)
    same, tuned = (ivae_da.load(tmp_path / name) for name in ("same", "tuned"))
    np.testing.assert_allclose(same.encode(raw=True), old.encode(same.read(), raw=True), atol=1e-5)
    assert error_ratio(tuned) < 0.7 * error_ratio(same)
    assert "latents is 3" in refused(*flags, tmp_path / "other", "--latents", 5)
    assert "already holds a run" in refused(*flags, finished)
    assert contents(finished) == before


def test_a_fine_tuned_run_resumes_with_the_scaling_that_it_was_given(tmp_path, no_figures):
    old, data = fit(vectors(), condition="label"), {"x": 2 * vectors()["x"], "y": np.arange(200) % 5}
    ivae_da.fit(data, init=old, steps=5, out=tmp_path / "run", quiet=True)
    resumed = ivae_da.fit(data, out=tmp_path / "run", resume=True, steps=10, quiet=True)
    torch.testing.assert_close(resumed.prepare(data), old.prepare(data))
    with pytest.raises(UserError, match="shape"):
        ivae_da.fit(strokes(60), init=old)
