"""The family of the shape model: its latents, their names, its kinds and its pictures."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyro
import pytest
import torch

import ivae_da
from experiments.cells import cells
from ivae_da.analysis import as_typical, mean_picture
from ivae_da.augment import Policy
from ivae_da.augment.elastic import MODES, displacement
from ivae_da.models.base import Batch
from ivae_da.models.modes import ShapeVariation, local_modes, turn_towards
from ivae_da.models.motions import motions, typical_ink
from tests.helpers import build, coloured_strokes, fit, randomise

POLICY = "translate=0.08,stretch=0.15,elastic=0.06"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Round and three-lobed cells, whose labels it never sees."""
    folder = tmp_path_factory.mktemp("shape")
    np.save(folder / "x.npy", cells(700, kinds=2, side=16)[0])
    settings = {"policy": POLICY, "latents": 18, "width": 64, "steps": 300, "learning_rate": 0.006}
    return ivae_da.load(fit(folder / "x.npy", model="shape", **settings).save(folder / "run"))


@pytest.mark.parametrize("policy", [None, "rotate=180,hflip=0.5,hue=0.1", "bend=0.1"])
@pytest.mark.parametrize(("points", "views"), [(1, 1), (3, 2)])
def test_a_step_reaches_every_parameter_with_validation_on(policy, points, views):
    model, pairs = build(coloured_strokes(20), model="shape", policy=policy, width=8)
    drawn = pairs.draw(torch.arange(points), views, model.prepare)
    with pyro.validation_enabled(True):
        terms = randomise(model, 0.05)(Batch(*drawn, torch.randn(points, views, *model.noise_shape)))
    sum(terms.values()).backward()
    for parameter in model.parameters():
        assert parameter.grad.isfinite().all()
    assert all(parameter.grad.any() for parameter in model.module.encoder.pose.parameters())
    assert "elastic" in drawn.parameters


def test_latents_are_pose_shape_and_content_and_are_marked(run):
    assert run.roles == ["pose"] * 4 + ["shape"] * 10 + ["content"] * 4
    assert len(set(run.names)) == 18
    marks = ["pose, asked for"] * 4 + ["shape, found"] * 10 + ["content, found"] * 4
    assert all(f"({mark})" in title for mark, title in zip(marks, run.traverse().titles))
    check = run.check()
    assert [latent.role for latent in check.latents] == run.roles[: len(check.latents)]
    assert check["pinned.translate_x"].verdict == "follows it"
    assert check["leakage"].value < 0.5 * check["leakage"].pca


def test_the_shape_latents_follow_the_deformation_of_a_view(run):
    items, policy = run.read().items(run.read().test.repeat(5)), Policy("elastic=0.04:0.04")
    drawn = policy.draw(len(items))
    change = (run.encode(policy.apply(items, drawn), raw=True) - run.encode(items, raw=True))[:, 4:10]
    assert np.mean([np.corrcoef(change[:, i], drawn["elastic_modes"][:, i])[0, 1] for i in range(6)]) > 0.5


def test_a_name_says_which_way_its_latent_moves_the_picture(run):
    ink = typical_ink(run.model, torch.from_numpy(run.encode(raw=True)))
    fields, names = run.model.shape_fields(), run.model.summary.shape_names
    assert names
    for place, name in names.items():
        assert (fields[place] * motions(ink)[name] * ink).sum() > 0


def test_a_positive_displacement_moves_the_picture_to_the_right():
    modes = torch.eye(MODES)[:1] * 0.05
    moved = Policy("none").apply(
        torch.arange(16.0).expand(1, 1, 16, 16), {"elastic": torch.ones(1), "elastic_modes": modes}
    )
    assert float(7.5 - moved[0, 0, 7:9, 7:9].mean()) == pytest.approx(
        16 * float(displacement(modes)[0, 0, 7, 7]), rel=0.1
    )


def test_data_that_bends_in_one_way_gets_one_wide_latent_of_shape_and_not_many_alike(run):
    model, raw = run.model, torch.from_numpy(run.encode(raw=True))
    raw[:, 4:14] = 0.01 * torch.randn(700, 10) + torch.randn(700, 1) * torch.eye(10)[0]
    axes = local_modes(ShapeVariation.measure(model, model.module, run.read().x, raw, blur=0.05))
    spreads = (raw[:, 4:14].double() @ axes.matrix).std(0).sort().values
    assert spreads[-1] > 10 * spreads[-2]


def test_the_turn_finds_the_aims_in_a_mixture_and_shares_out_a_faint_direction():
    mixing = torch.linalg.qr(torch.randn(5, 5, generator=torch.Generator().manual_seed(0))).Q
    turn = turn_towards(mixing[:, :3], torch.eye(5))
    torch.testing.assert_close(turn[:, :3], mixing[:, :3])
    torch.testing.assert_close(turn.T @ turn, torch.eye(5))
    metric, aims = torch.diag(torch.tensor([1.0, 0.01])), torch.tensor([[1.0, -0.1], [0.1, 1.0]])
    turn = turn_towards(aims, metric)
    assert (turn.T @ metric @ turn).diagonal().min() > 5 * (aims.T @ metric @ aims).diagonal().min()


def test_the_kinds_are_found_stored_named_and_drawn(run, tmp_path, cli, refused):
    folder, (new, truth) = run.save(tmp_path / "run"), cells(60, seed=1, kinds=2, side=16)
    assert ivae_da.identify.accuracy(run.kinds(new), truth) > 0.95
    np.save(tmp_path / "new.npy", new)
    assert "2 kinds" in cli("kinds", folder, "--data", tmp_path / "new.npy", "--name", "0==round", "--out", tmp_path)
    cli("encode", folder, "--data", tmp_path / "new.npy", "--kinds", "--out", tmp_path / "z.csv")
    listed, encoded = (pd.read_csv(tmp_path / name) for name in ("kinds.csv", "z.csv"))
    assert list(listed.kind) == list(encoded.kind) == list(run.kinds(new))
    assert encoded.kind_confidence.min() >= 0.5
    assert encoded.kind_confidence.median() > 0.9
    assert "'=round" in set(listed.kind_name)
    assert ivae_da.load(folder).traverse(1).row_names == ["=round", "kind 1"]
    assert "blend" in cli("kinds", folder, "--count", 5)
    assert len(ivae_da.load(folder).kind_names) == 5
    assert "count must be" in refused("kinds", folder, "--count", 999)


def test_a_template_is_the_mean_of_its_kind_however_the_models_own_frame_is_bent(run):
    data, model = run.read(), run.model
    labels, bend = cells(700, kinds=2, side=16)[1], 2 * torch.eye(18)[8]
    z = model.axes(model.embed(data.x, raw=True)[labels == 0] + bend)
    rows, mean = torch.arange(700)[labels == 0], data.items(slice(None))[labels == 0].mean(0)
    bent, typical = (
        mean_picture(model, data, rows, raw) for raw in (model.axes.undo(z), as_typical(model, z, z.mean(0, True)))
    )
    assert (typical - mean).abs().mean() < 0.5 * (bent - mean).abs().mean()


def test_sheets_magnify_only_shape_and_say_so(run, tmp_path, cli):
    plain, magnified = (run.traverse(latents=[0, 5], magnify=by) for by in (1, 2))
    assert np.array_equal(plain.items[0], magnified.items[0])
    assert list(magnified.displacements) == [5]
    np.testing.assert_allclose(magnified.items[1, :, 2:7:2], plain.items[1, :, ::4], atol=1e-4)
    paths = cli("traverse", run.folder.path, "--paper", "--top", 6, "--format", "svg", "--out", tmp_path).split()
    assert [Path(path).stem for path in paths] == ["figure-04", "figure-05", "figure-06"]
    assert Path(paths[-1]).read_text().count("magnified 2 times</text>") == 2


def test_real_pictures_have_the_images_own_size(tmp_path):
    np.save(tmp_path / "x.npy", cells(60, side=40)[0])
    items = (
        fit(tmp_path / "x.npy", image_size=10, model="shape", latents=14)
        .traverse(latents=[0, 13], rows=1, real=True)
        .items
    )
    assert items.shape == (2, 1, 9, 1, 40, 40)
    assert items[:, :, 4, 0, 20, 20].min() > 0.9  # the cell's centre
    assert items[..., 0, 0].max() < 0.1  # a corner


def test_check_says_whether_kinds_and_shape_repeat():
    x, y = cells(400, kinds=2, side=12)
    run = fit({"x": x, "y": y}, model="shape", latents=14, kinds=2, steps=100, width=32, learning_rate=0.006)
    check, held_out = run.check(repeat=True), run.read().test
    assert check["kinds.accuracy"].items == len(held_out) == 40
    assert check["kinds.accuracy"].value == pytest.approx(
        ivae_da.identify.accuracy(run.kinds(split="test"), y[held_out])
    )
    assert check["kinds.accuracy"].value > 0.9
    assert check["kinds.accuracy"].pca > 0.9
    assert check["kinds.repeat"].value > 0.9
    # So short a training finds the kinds, but not the same modes of shape twice.
    assert check["shape.repeat"].value < 0.7
    assert check["shape.repeat"].verdict == "low"


def test_at_any_angle_the_deformation_is_read_in_the_items_own_frame():
    model, pairs = build(cells(20, kinds=3, side=16)[0], model="shape", policy="rotate=180", width=8)
    model, items = randomise(model, 0.3).eval(), pairs.data.items(slice(8))
    shapes = [model.encode(images)[:, model.raw_columns("shape")] for images in (items, items.rot90(1, (2, 3)))]
    assert (shapes[0] - shapes[1]).abs().median() < 0.05 * shapes[0].std(0).mean()
