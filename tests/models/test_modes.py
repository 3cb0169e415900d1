"""The shape model on planted motions: its atlas, its units, its found axes and their names and verdict."""

import copy
from dataclasses import replace
from pkgutil import resolve_name

import numpy as np
import pytest
import torch

import ivae_da
from experiments.planted import matches, plant
from ivae_da.augment import Policy
from ivae_da.augment.pose import PoseAndShape
from ivae_da.checks.subject import Evidence
from ivae_da.checks.verdicts import decide
from ivae_da.models.axes import fit_axes
from ivae_da.nn.units import TrueUnits
from ivae_da.settings import AXES
from tests.helpers import fit


def templates(side=20):
    """A ring, a cross in a diamond, and a window, which have edges in every direction."""
    y, x = np.abs(np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j])
    frame = np.maximum(x, y)
    distances = [
        abs(np.hypot(x, y) - 0.5),
        np.minimum(abs(x + y - 0.7), abs(x - y) + (frame > 0.35)),
        np.minimum(abs(frame - 0.5), np.minimum(x, y) + (frame > 0.5)),
    ]
    return torch.tensor(np.exp(-((np.stack(distances) / 0.13) ** 2)), dtype=torch.float32)[:, None]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("modes")
    np.savez(folder / "x.npz", **plant(templates(), "uniform", 3000, seed=1, motions=3))
    settings = {"latents": 36, "width": 64, "steps": 300, "learning_rate": 0.006, "policy": "affine,elastic=0.06"}
    return ivae_da.load(fit(folder / "x.npz", model="shape", kinds=3, **settings).save(folder / "run"))


def planted_matches(run):
    data = run.read()
    return matches(torch.from_numpy(run.encode(split="test")), data.z[data.test, 0], data.y[data.test])


def test_planted_motions_are_found_and_called_identified(run):
    found, check = planted_matches(run), run.check()
    assert min(found.values()) > 0.85
    assert set(run.latents.origin[list(found)]) == {"found"}
    shapes = [latent for latent in check.latents if latent.role == "shape"]
    assert {latent.index for latent in shapes if latent.status == "identified"} == set(found)
    check.disjoint, mode = True, check.latents[min(found)]
    mode.reproduces = 0.5
    decide(check, Evidence(separated={mode.index: True}))
    assert mode.status == "mixes"
    slopes = [check[f"pinned.{term}"].value for term in run.pinned]
    assert 0.9 < min(slopes) < max(slopes) < 1.1


def test_aimed_axes_miss_them_and_are_called_asked_for(run):
    aimed = run.refit_axes("local")
    assert np.mean(list(planted_matches(aimed).values())) < np.mean(list(planted_matches(run).values())) - 0.03
    shapes = aimed.latents[aimed.latents.role == "shape"]
    assert set(shapes.origin) == {"asked for"}
    assert all("(shape, asked for)" in aimed.titles[i] for i in shapes.index)


@pytest.mark.parametrize("axes", ["principal", "common", "found", "local", "raw"])
def test_finding_axes_leaves_the_model_as_it_is(run, axes):
    before = copy.deepcopy(run.model.state_dict())
    fitted = resolve_name(AXES[axes])(run.model, run.pairs(run.read()), replace(run.model.settings, steps=0))
    torch.testing.assert_close(run.model.state_dict(), before, rtol=0, atol=0)
    assert not torch.equal(fitted.matrix, run.model.axes.matrix)  # so keeping them would have shown


def test_noise_in_place_of_the_shape_gets_no_name(run, monkeypatch):
    model, data = ivae_da.load(run.folder.path).model, run.read()
    items, encode, shape = data.take(data.train[:500]), model.encode, model.raw_columns("shape")
    assert model.names_of_shapes(items)

    def noisy(items):
        raw = encode(items)
        raw[:, shape] = 0.3 * torch.randn(len(raw), len(shape)) + model.module.atlas.frames[:, : len(shape)].mean(0)
        return raw

    monkeypatch.setattr(model, "encode", noisy)
    fit_axes(model, run.pairs(data), replace(model.settings, steps=0))
    assert model.names_of_shapes(items) == {}


def test_training_mode_leaves_the_templates_classifier_as_it_is(run):
    module, images = run.pyro_module(), run.read().items(slice(50))
    before = module.encode(images)
    module.train().encode(images[:5])
    torch.testing.assert_close(module.eval().encode(images), before, rtol=0, atol=0)


def test_the_exported_encoder_has_the_atlas(run, tmp_path):
    items = run.read().items(slice(5))
    exported = torch.export.load(run.export(tmp_path / "model.pt2")).module()
    np.testing.assert_allclose(exported(items).detach(), run.encode(items), atol=1e-3)


def test_a_term_that_its_latent_does_not_follow_loses_its_name_and_the_others_get_true_units(run):
    space = PoseAndShape(Policy("translate=0.1,zoom=0.2"), (1, 20, 20), False, 4)
    units, theta = TrueUnits(space), torch.cat([torch.zeros(500, 4), torch.randn(500, 3)], 1)
    units.fit(templates())
    read = theta * torch.tensor([0] * 4 + [0.7, 0.1, 1.0]) + 0.1 * torch.randn(500, 7)
    units.calibrate(torch.zeros_like(theta), read, theta)
    assert units.is_measured.tolist() == [True, False, True]
    np.testing.assert_allclose(units.slopes[4:], [0.7, 1, 1], atol=0.02)
    torch.testing.assert_close(units.undo(units(warps := 0.3 * torch.randn(9, 7))), warps, atol=2e-3, rtol=0)

    model = ivae_da.load(run.folder.path).model
    model.module.units.is_measured[0] = False
    row = model.latents.iloc[model.pinned[model.space.names[0]]]
    assert row["name"].startswith("pose ")
    assert not row.does
