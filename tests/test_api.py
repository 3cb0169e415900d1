"""`fit` and `load`, on images and vectors, with many settings and with custom parts."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms import v2

import ivae_da
from ivae_da import UserError
from tests.helpers import fit, held_out_loss, strokes, vectors

MODELS = pytest.mark.parametrize("model", ["vae", "flow"])


def test_training_learns_and_ranks_latents_by_their_spread(trained):
    run = ivae_da.load(trained)
    z, x = run.encode(split="test"), run.read().items(run.read().test).numpy()
    np.testing.assert_allclose(run.encode(split="train").std(0, ddof=1), run.spectrum, rtol=1e-3, atol=1e-6)
    assert (np.diff(run.spectrum) <= 0).all()
    assert run.informative[0]
    z[:, 3:] = z[:, 3:].mean(0)
    assert np.square(run.decode(z) - x).mean() < 0.5 * x.var(0).mean()
    np.testing.assert_allclose(run.decode(run.encode(x, raw=True), raw=True), run.decode(run.encode(x)), atol=1e-4)


@MODELS
@pytest.mark.parametrize("shape", [(8, 8), (9, 15, 3), (3, 37, 50), (128, 128)])
def test_images_of_any_size_train_and_come_back_in_their_shape(model, shape):
    x = torch.rand(12, *shape)
    run = fit(x, model=model, steps=2, batch_size=4)
    decoded = run.decode(run.encode(x))
    assert decoded.dtype == np.float32
    assert decoded.min() >= 0
    assert decoded.max() <= 1
    assert decoded.shape == tuple(run.read().x.shape)
    if model == "flow":
        np.testing.assert_allclose(decoded, run.read().x, atol=1e-3)
    assert run.traverse(1).row_names[0] == "cluster 1"
    assert run.sample(x[0], 2).shape == (1, 2, *decoded.shape[1:])


@MODELS
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"condition": "label", "scaling": "standardise"},
        {"condition": "none", "scaling": "none"},
        {"family": "laplace", "latents": 1},
    ],
    ids=str,
)
def test_vectors_train_check_save_and_decode_in_their_own_units(model, settings, tmp_path):
    data = vectors()
    data["x"][:, 1] = 50 + 5 * np.square(data["x"][:, 0] - 50)  # something to learn
    data["a"] = data["x"] + 0.1 * np.random.default_rng(1).normal(size=(200, 4))
    run = ivae_da.load(fit(data, model=model, steps=120, **settings).save(tmp_path / "run"))
    decoded = run.decode(run.encode(data["x"]))
    if model == "flow":
        np.testing.assert_allclose(decoded, data["x"], atol=0.02)
    elif settings.get("scaling") != "none":
        assert np.abs((decoded.mean(0) - data["x"].mean(0)) / data["x"].std(0)).max() < 0.5
    untrained = fit(data, model=model, steps=0, **settings)
    assert held_out_loss(run, data) < held_out_loss(untrained, data) - 0.2
    reconstruction = run.check(data=data)["reconstruction"]
    assert 0 <= reconstruction.value < np.inf
    assert reconstruction.value != reconstruction.untrained
    condition = torch.arange(3) if settings.get("condition") == "label" else run.prepare(data["x"][:3])
    assert run.prior.natural_parameters(condition).shape == run.prior.statistics(run.prior(condition).sample()).shape


@pytest.mark.parametrize(
    "settings",
    [
        {"policy": "flip=0.5,crop=0.7:1,shear=normal(0;5),jitter=0.2,hue=0.1|grayscale=0.5,blur=0.5,noise=0.1"},
        {"model": "flow", "prior": "views", "family": "gaussian-variance"},
        {"model": "flow", "architecture": "gin", "condition": "label", "latents": None},
        {"axes": "likelihood", "likelihood": "gaussian"},
    ],
    ids=str,
)
def test_other_settings_train_and_check_on_colour_images(settings):
    data = {"x": np.stack([strokes(80, 8, 8)["x"] // shade for shade in (1, 2, 4)], 1), "y": np.arange(80) % 2}
    settings = {"learning_rate": 0.008, **settings}
    untrained, run = (fit(data, steps=steps, **settings) for steps in (0, 60))
    assert held_out_loss(run, data) < held_out_loss(untrained, data) - 0.5
    assert all(np.isfinite(line.value) for line in run.check().lines if line.value is not None)


def custom_modules():
    """Return a fresh encoder and decoder for 12 x 12 images and 3 latents."""
    encoder = nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(0.1), nn.Flatten(), nn.Linear(200, 6))
    return {"encoder": encoder, "decoder": nn.Sequential(nn.Linear(3, 144), nn.Sigmoid(), nn.Unflatten(1, (1, 12, 12)))}


@MODELS
def test_own_augment_encoder_and_decoder_train_and_load(model, tmp_path):
    data = strokes(80)
    transform = v2.RandomRotation(20)
    calls = []

    def augment(image):
        calls.append(image.shape)
        return transform(image)

    run = fit(data, model=model, augment=augment, **custom_modules())
    assert len(calls) >= 10 * 32
    assert set(calls) == {(1, 12, 12)}
    run.save(tmp_path / "run")
    with pytest.raises(UserError, match="your own encoder"):
        ivae_da.load(tmp_path / "run")
    loaded = ivae_da.load(tmp_path / "run", **custom_modules())
    assert np.array_equal(loaded.encode(data), run.encode())
    line = loaded.check(data=data)["reconstruction"]
    assert line.value != line.untrained


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (strokes(40), {"latent": 3}, "unknown setting 'latent'"),
        (strokes(40), {"steps": 2.5}, "whole number"),
        (strokes(40), {"minutes": 1}, "not both"),
        (strokes(40), {"part": "3/2"}, "1/2"),
        (strokes(40), {"device": "tpu"}, "not available"),
        (strokes(40), {"prior": "views"}, "--model flow"),
        (strokes(40), {"latents": 5, **custom_modules()}, "to 10 values"),
        (strokes(40), {"augment": lambda image: image[0]}, "its input's shape"),
        (strokes(3), {}, "too few"),
        (strokes(40)["x"], {"condition": "label"}, "two or more classes"),
        (vectors()["x"], {}, "vectors need views"),
        (vectors()["x"], {"policy": "paper"}, "needs images"),
    ],
)
def test_settings_that_cannot_work_are_refused_and_leave_no_run(data, settings, message, tmp_path):
    with pytest.raises(UserError, match=message):
        fit(data, out=tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_true_latents_and_labels_do_not_change_the_latents():
    data = vectors()
    blind = fit({"x": data["x"], "a": data["a"]}).encode()
    assert np.array_equal(fit({**data, "z": data["x"]}).encode(), blind)
    assert np.array_equal(fit(strokes(40)).encode(), fit(strokes(40)["x"]).encode())


def test_the_readmes_python_example_runs(tmp_path, monkeypatch):
    example = re.search(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.S)[1]
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(example.replace("steps=300", "steps=5, width=16"), names)
    assert names["z"].shape[0] == 5000
    assert list(tmp_path.rglob("latent-01.png"))


def test_a_new_csv_is_matched_to_the_run_by_its_column_names(tmp_path):
    x = vectors(size=3)["x"]
    for name, order in {"u,v,w": [0, 1, 2], "w,u,v": [2, 0, 1], "u,v,t": [0, 1, 2]}.items():
        np.savetxt(tmp_path / f"{name}.csv", x[:, order], delimiter=",", header=name, comments="")
    run = ivae_da.load(fit(tmp_path / "u,v,w.csv", condition="none").save(tmp_path / "run"))
    np.testing.assert_allclose(run.encode(tmp_path / "w,u,v.csv"), run.encode(), atol=1e-5)
    with pytest.raises(UserError, match="no column 'w'"):
        run.encode(tmp_path / "u,v,t.csv")


def test_an_image_with_the_opposite_background_gets_a_warning(trained):
    with pytest.warns(UserWarning, match="light background"):
        ivae_da.load(trained).traverse(1, image=255 - strokes(1)["x"][0])
