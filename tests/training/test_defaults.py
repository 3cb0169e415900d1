"""The defaults suit the pixels, and training says how it went."""

import warnings

import numpy as np
import pytest
import torch
from torch.nn.functional import interpolate

import ivae_da
from experiments.cells import cells
from ivae_da import load_data
from ivae_da.cli import main
from ivae_da.errors import TrainingFailed
from ivae_da.identify.pca import PCA
from ivae_da.models.choosing import choose_model
from ivae_da.models.custom import Custom
from ivae_da.models.recipes import suggest
from ivae_da.nn.networks import Resize
from ivae_da.training import loop
from tests.helpers import TINY, TINY_FLAGS, build, fit, strokes


def squares(count, side=16):
    """Return masks of one small white square each, scattered over the frame."""
    random = np.random.default_rng(0)
    images = np.zeros((count, side, side), np.uint8)
    for image in images:
        top, left = random.integers(1, side - 5, 2)
        width = random.integers(3, 5)
        image[top : top + width, left : left + width] = 255
    return images


def faint_photographs(count, side=16):
    return 0.6 + 0.2 * torch.from_numpy(strokes(count, side, side)["x"] / 255).float()


@pytest.mark.parametrize(
    ("images", "recipe"),
    [
        (strokes(60)["x"], "strokes"),
        (255 - strokes(60)["x"], "strokes"),
        (squares(60), "masks"),
        (255 - squares(60), "masks"),
        (strokes(60, 64, 64)["x"], "masks"),
        (strokes(60)["x"] // 8, "photographs"),
        (faint_photographs(60), "photographs"),
    ],
)
def test_the_recipe_follows_from_the_pixels(images, recipe):
    assert suggest(ivae_da.load_data(images)).recipe == recipe


@pytest.mark.parametrize(
    "images",
    [strokes(60, 32, 32)["x"], squares(60), np.uint8(255 * faint_photographs(60))],
    ids=["strokes", "masks", "photos"],
)
def test_harmless_changes_keep_the_recipe(images):
    padded = np.pad(images, [(0, 0), (3, 3), (3, 3)], "edge")
    forms = images, np.stack([images] * 3, 1), images.clip(6), padded, 255 - images
    assert len({suggest(load_data(form)).recipe for form in forms}) == 1


def test_the_recipe_is_printed_with_its_reason_and_stored(tmp_path, capsys):
    ivae_da.fit(strokes(40), **TINY)
    assert "recipe: strokes, since the images are small" in capsys.readouterr().err
    settings = ivae_da.load(ivae_da.fit(strokes(40), recipe="masks", **TINY).save(tmp_path / "run")).settings
    assert "since you chose it" in capsys.readouterr().err
    assert settings["recipe"] == "masks"
    assert settings["likelihood"] == "gaussian"


def test_dark_ink_on_white_trains_as_well_as_its_negative_and_is_drawn_so():
    light, dark = (fit(x, steps=200, width=64) for x in (strokes(200)["x"], 255 - strokes(200)["x"]))
    assert dark.outcome.error < 1.15 * light.outcome.error
    assert np.median(dark.traverse(1).items) > 0.9


@pytest.mark.parametrize("model", ["vae", "flow"])
@pytest.mark.parametrize("images", [squares(300), faint_photographs(300)], ids=["sparse masks", "faint photographs"])
def test_the_defaults_beat_pca(model, images):
    with warnings.catch_warnings(action="error", category=TrainingFailed):
        outcome = ivae_da.fit(images, model=model, latents=4, width=64, batch_size=32, steps=700, quiet=True).outcome
    assert outcome.error < 0.8 * outcome.pca_error


def test_the_networks_for_photographs_start_as_pca():
    images = interpolate(torch.rand(300, 3, 3, 3), size=(40, 20), mode="bicubic").clamp(0.1, 0.9)
    model, pairs = build(images, model="vae", latents=5, policy="none")
    pca = PCA.fit(pairs.data.items(pairs.data.train), 5)
    error = float((model.reconstruct(images, 5) - images).square().mean())
    expected = float((pca.decode(pca.encode(images)) - images.flatten(1)).square().mean())
    assert error == pytest.approx(expected, rel=0.03)


def test_enlarging_loses_nothing_and_keeps_the_level():
    small, large = (2, 9, 12), (2, 20, 31)
    images = torch.rand(3, *small)
    enlarged = Resize(small, large)(images)
    torch.testing.assert_close(Resize(large, small)(enlarged), images)
    torch.testing.assert_close(enlarged.mean((2, 3)), images.mean((2, 3)))


@pytest.mark.filterwarnings("default::ivae_da.errors.TrainingFailed")
def test_a_collapse_is_stopped_early_and_the_last_line_names_the_remedy(tmp_path, capsys):
    np.save(tmp_path / "x.npy", squares(300))
    flags = ["--likelihood", "laplace", "--noise", "5", "--steps", "50000", "--condition", "none", *TINY_FLAGS]
    assert main(["train", "--data", str(tmp_path / "x.npy"), "--out", str(tmp_path / "run"), *flags]) == 0
    printed = capsys.readouterr()
    last_warning = printed.err.splitlines()[-1]
    assert "collapsed" in last_warning
    assert "without --likelihood" in last_warning
    assert "PCA's" in printed.out.splitlines()[-1]
    assert ivae_da.load(tmp_path / "run").outcome.steps <= 2000
    assert (tmp_path / "run" / "figures" / "reconstructions.png").exists()


def test_a_slow_start_is_no_collapse_but_is_worse_than_pca(monkeypatch):
    monkeypatch.setattr(loop, "VERDICT_STEP", 100)
    with pytest.warns(TrainingFailed, match="worse than PCA.*--learning-rate"):
        assert fit(strokes(100), steps=260, learning_rate=1e-4).outcome.steps == 260


def test_a_small_set_keeps_its_best_weights_also_across_a_resume(tmp_path, no_figures):
    images = interpolate(torch.rand(24, 1, 6, 6), size=12, mode="bilinear")
    run = fit(images, out=tmp_path, policy="none", width=64, steps=600, learning_rate=0.01)
    assert run.outcome.kept_step < 600
    assert f"step {run.outcome.kept_step} of 600" in str(run.outcome)
    state = torch.load(tmp_path / "resume.pt")
    kept = run.model.weights()
    assert all(kept[name].equal(best) for name, best in state["watch"]["best_weights"].items())
    assert not all(kept[name].equal(last) for name, last in state["model"].items())
    assert np.array_equal(ivae_da.fit(images, out=tmp_path, resume=True, quiet=True).encode(), run.encode())


def test_train_says_when_the_latents_are_the_limit(strokes_file, tmp_path, cli, no_figures):
    flags = ["train", "--data", strokes_file, "--width", 64, "--batch-size", 32, "--steps", 200]
    assert "this setting is the limit" in cli(*flags, "--latents", 1, "--out", tmp_path / "few")
    assert "is the limit" not in cli(*flags, "--latents", 12, "--model", "beta-vae", "--out", tmp_path / "many")


@pytest.mark.parametrize(
    ("count", "chosen", "model"),
    [(200, {"kinds": 2}, "features"), (200, {"latents": 50}, "shape"), (1000, {}, "shape")],
)
def test_few_outlines_get_the_features_model_unless_a_setting_of_training_is_given(count, chosen, model):
    assert choose_model(chosen, ivae_da.load_data(cells(count, side=64)[0]), Custom()).model == model


def test_without_a_terminal_progress_is_a_few_whole_lines(capsys, monkeypatch):
    ivae_da.fit(strokes(60), **TINY)
    said = capsys.readouterr().err
    assert "\r" not in said
    progress_lines = [line.split(",")[0] for line in said.splitlines() if "gone" in line]
    assert progress_lines == ["training   0%", "training 100%"]
    monkeypatch.setattr("ivae_da.machine.LINE_SECONDS", 0)
    ivae_da.fit(strokes(60), **TINY)
    assert capsys.readouterr().err.count("gone") > 10
