"""A run reads later data as it read its own."""

import json
import shutil
import warnings

import numpy as np
import pytest
from PIL import Image
from torch import nn

import ivae_da
from ivae_da import UserError, load_data
from ivae_da.data import splits
from ivae_da.store.commands import read_settings
from tests.helpers import TINY_FLAGS, fit, strokes, vectors, write_pictures

X = strokes(60)["x"]
DIM = np.arange(60) >= 50
DEEP = (X * np.where(DIM, 10, 200)[:, None, None]).astype(np.uint16)  # the dim ones alone would pass for 12 bits
SUBSETS = {
    "16 bits": DEEP,
    "bytes that look like a mask": np.where(DIM[:, None, None], X > 128, X).astype(np.uint8),
    "floats about zero": np.where(DIM[:, None, None], X / 255, X / 127.5 - 1),
}

pytestmark = pytest.mark.usefixtures("no_figures")


@pytest.mark.parametrize("stored_as", SUBSETS)
def test_an_items_latents_do_not_depend_on_what_is_read_with_it(stored_as, tmp_path):
    x = SUBSETS[stored_as]
    run = ivae_da.load(fit(x).save(tmp_path / "run"))
    expected = run.encode(x)[DIM]
    np.testing.assert_allclose(run.encode(x[DIM]), expected, atol=1e-5)
    np.testing.assert_allclose(run.encode(load_data(x[DIM])), expected, atol=1e-5)


def test_a_format_1_run_recovers_its_range_from_its_data(tmp_path, monkeypatch):
    # Format 1 split by rows, and took the usual ranges.
    monkeypatch.setattr(splits, "held_out_with_copies", lambda x, options: splits.held_out_mask(60, 0, None, options))
    monkeypatch.setattr("ivae_da.data.ranges.FILLED", 0)
    write_pictures(tmp_path / "all", DEEP, "{i:02d}.tif")
    config = fit(tmp_path / "all").save(tmp_path / "run") / "config.json"
    content = json.loads(config.read_text())
    fitted = content.pop("preprocessing")
    del content["chosen"]
    config.write_text(
        json.dumps({**content, "format": 1, **{key: fitted[key] for key in ("shape", "padding", "columns")}})
    )
    run = ivae_da.load(tmp_path / "run")
    np.testing.assert_allclose(run.encode(DEEP[DIM]), run.encode()[DIM], atol=1e-5)


def test_other_number_types_and_channels_are_read_as_the_same_pictures():
    run = fit(X)
    with warnings.catch_warnings(action="error"):
        for same in (X / 255, X.astype(np.uint16) * 257, np.stack([X] * 3, 1)):
            np.testing.assert_allclose(run.encode(same), run.encode(), atol=1e-4)


def test_data_on_another_scale_or_past_the_range_gets_a_warning():
    run = fit(X / 255)
    with pytest.warns(UserWarning, match="read as 0 to 255"):
        np.testing.assert_allclose(run.encode(X.astype(float)), run.encode(), atol=1e-4)
    with pytest.warns(UserWarning, match="clipped"):
        run.encode(X / 230)


@pytest.mark.parametrize(
    ("own", "other"), [(X, 255 - X), (vectors()["x"], 1000 * vectors()["x"])], ids=["inverted", "units"]
)
def test_data_unlike_the_training_data_gets_a_warning(own, other):
    with pytest.warns(UserWarning, match="looks unlike the training data"):
        fit(own, condition="none").encode(other)


def test_the_background_behind_transparency_is_the_training_datas():
    def ink(level):
        return np.stack([np.full_like(X, level), X], 3)

    run = fit(ink(255))
    np.testing.assert_allclose(run.encode(ink(204)), run.encode(0.8 * X / 255), atol=0.02)


def test_a_table_of_vectors_stays_one_when_its_rows_could_be_pixels(tmp_path):
    x = np.random.default_rng(0).integers(0, 200, (40, 64)) - 300 * (np.arange(40) > 9)[:, None]
    for name, rows in (("all", x), ("few", x[:10])):
        np.savetxt(tmp_path / f"{name}.csv", rows, "%d", ",")
    run = fit(tmp_path / "all.csv", condition="none")
    np.testing.assert_allclose(run.encode(tmp_path / "few.csv"), run.encode()[:10], atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"pixel_range": "0:255"}])
def test_items_and_views_each_have_their_own_range(options):
    data = load_data({"x": X, "a": X / 255}, **options)
    np.testing.assert_allclose(data.a[:, 0], data.items(slice(None)), atol=1e-6)


def test_each_compared_run_reads_the_data_in_its_own_way(tmp_path):
    x, runs = vectors(size=3)["x"], []
    for name, order in {"u,v,w": [0, 1, 2], "w,u,v": [2, 0, 1]}.items():
        np.savetxt(tmp_path / f"{name}.csv", x[:, order], delimiter=",", header=name, comments="")
        runs.append(fit(tmp_path / f"{name}.csv", condition="none", model="flow", steps=0))
    assert runs[0].check(runs[1:])["against_1.strong"].pca > 0.99
    np.save(tmp_path / "x.npy", strokes(400)["x"][::2])  # one class: with both, the principal axes tie in pairs
    small, large = (fit(tmp_path / "x.npy", image_size=side) for side in (12, 24))
    assert small.check([large])["against_1.weak"].pca > 0.9


def test_each_baseline_is_fitted_on_its_runs_own_data(tmp_path):
    np.save(tmp_path / "strokes.npy", strokes(200)["x"])
    noise = np.random.default_rng(0).integers(0, 256, (200, 12, 12), np.uint8)
    np.save(tmp_path / "noise.npy", noise)
    run, other, lost = (
        ivae_da.load(fit(source).save(tmp_path / str(i)))
        for i, source in enumerate([tmp_path / "strokes.npy", tmp_path / "noise.npy", noise])
    )
    with warnings.catch_warnings(action="ignore"):
        check = run.check([other, lost])
    assert check["against_1.strong"].pca < 0.9
    assert check["against_2.strong"].pca is None
    assert "not found" in check["against_2.strong"].note


@pytest.mark.parametrize("model", ["vae", "flow"])
def test_results_on_vectors_do_not_depend_on_their_units(model):
    data = vectors()
    data["a"] = data["x"][:, None] + 0.1 * (data["a"] - data["x"][:, None])
    for key in ("x", "a"):  # two columns agree, so that a VAE has a use for a latent
        data[key][..., 1] = 3 * data[key][..., 0]
    # Powers of two scale exactly, so training takes the very same path.
    units = np.array([2.0**-10, 2.0**-10, 2.0**-14, 8])
    settings = {"model": model, "latents": 4, "steps": 40 if model == "flow" else 250}
    run = fit({"x": data["x"], "a": data["a"]}, **settings)
    scaled = fit({"x": data["x"] * units, "a": data["a"] * units}, **settings)
    assert run.informative.any()
    assert np.array_equal(run.informative, scaled.informative)
    np.testing.assert_allclose(scaled.encode(), run.encode(), atol=1e-3)


def test_only_the_users_choices_carry_over_to_another_model(tmp_path):
    config = fit(X, seed=7, family="laplace").save(tmp_path / "run") / "config.json"
    assert read_settings(config)["likelihood"] == read_settings(config, "vae")["likelihood"]
    carried = read_settings(config, "flow")
    assert (carried["seed"], carried["family"]) == (7, "laplace")
    assert not {"noise", "likelihood"} & carried.keys()
    assert "family" not in read_settings(config, "beta-vae")


def test_that_holds_for_a_format_1_run_too(strokes_file, tmp_path, cli, request):
    config = request.config.rootpath / "tests" / "fixtures" / "format-1" / "vae" / "config.json"
    cli("train", "--config", config, "--model", "flow", "--data", strokes_file, "--out", tmp_path / "run")
    settings = ivae_da.load(tmp_path / "run").settings
    assert (settings["noise"], settings["width"], settings["steps"]) == (0.005, 8, 20)


def test_training_the_same_modules_again_leaves_the_first_run_alone():
    encoder = nn.Sequential(nn.Flatten(), nn.Linear(144, 6))
    initial = encoder[1].weight.clone()
    first = fit(X, encoder=encoder)
    before = first.encode()
    assert not encoder[1].weight.equal(initial)
    assert not np.array_equal(fit(X, encoder=encoder, seed=1).encode(), before)
    assert np.array_equal(first.encode(), before)


def test_loaded_data_keeps_its_options_and_refuses_others():
    with pytest.raises(UserError, match="image_size has no effect"):
        fit(load_data(X), image_size=8)
    run = fit(load_data(X, image_size=8))
    assert run.settings["image_size"] == "8"
    assert np.array_equal(run.encode(X), run.encode())


def test_resuming_stores_the_datas_new_place(tmp_path):
    np.save(tmp_path / "x.npy", X)
    fit(tmp_path / "x.npy", out=tmp_path / "run")
    ivae_da.fit(shutil.move(tmp_path / "x.npy", tmp_path / "moved.npy"), out=tmp_path / "run", resume=True, quiet=True)
    assert ivae_da.load(tmp_path / "run").encode().shape == (60, 3)


def test_a_changed_folder_is_noticed_where_the_split_matters(tmp_path):
    photos = write_pictures(tmp_path / "photos", X, "{label}/{i}.png")
    run = ivae_da.load(fit(photos).save(tmp_path / "run"))
    Image.fromarray(X[0]).save(photos / "a" / "00.png")
    with pytest.raises(UserError, match="has changed since training"):
        run.encode(split="test")
    with pytest.warns(UserWarning, match="has changed since training"):
        run.check()
    assert len(run.encode()) == 61


def test_runs_inside_the_data_folder_are_not_data(tmp_path, cli, monkeypatch):
    monkeypatch.chdir(write_pictures(tmp_path / "photos", X, "{label}/{i}.png"))
    for _ in range(2):
        cli("train", "--data", ".", "--steps", 1, *TINY_FLAGS)
    data = ivae_da.load("runs/photos-2").read()
    assert (len(data), data.classes) == (60, ["a", "b"])


def test_data_that_a_run_has_read_stays_as_it_is_when_the_run_reads_it_again():
    """The run has a range for each of its three channels, and grey images are read in the common range."""
    gains = np.array([60_000, 8000, 1000])[:, None, None]
    run = fit((X[:, None] / 255 * gains).astype(np.uint16), model="vae", steps=0)
    grey = (X / 255 * 8000).astype(np.uint16)
    np.testing.assert_array_equal(run.encode(run.read(grey)), run.encode(grey))
