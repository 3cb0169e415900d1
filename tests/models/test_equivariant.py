"""The family of the equivariant VAE, and the poses that it reads."""

import csv

import numpy as np
import pyro
import pytest
import torch

import ivae_da
from ivae_da import Policy, UserError
from ivae_da.augment.pose import Pose
from ivae_da.identify import image_factors
from ivae_da.models.base import Batch
from tests.helpers import build, coloured_strokes, error_ratio, fit, logged_steps, randomise, strokes, vectors

EVERY_TERM = "affine,rotate=20,zoom=0.1,shear_y=5,bend=0.1,taper=0.2,waist=0.1,jitter=0.2,hue=0.1"
SHAPE = (3, 40, 48)


def smooth_images(count):
    y, x = torch.meshgrid(torch.linspace(-1, 1, SHAPE[1]), torch.linspace(-1, 1, SHAPE[2]), indexing="ij")
    centres = 0.3 * torch.rand(2, count, 3, 1, 1) - 0.15
    return torch.exp(-((x - centres[0]) / 0.25).square() - ((y - centres[1]) / 0.2).square())


@pytest.mark.parametrize("text", [EVERY_TERM, "crop=0.7:1,zoom=0.1,rotate=30,translate=0.05"])
def test_a_pose_acts_as_its_parameters_do_and_is_undone(text):
    policy, images = Policy(text), smooth_images(16)
    space, drawn = Pose(policy, SHAPE), policy.draw(16)
    views = policy.apply(images, drawn)
    torch.testing.assert_close(space.apply_to(images, space.of(drawn)), views, atol=1e-4, rtol=0)
    assert (space.undo(views, space.of(drawn)) - images).abs().mean() < 0.05 * (views - images).abs().mean()


@pytest.mark.parametrize("text", ["affine", "translate=0.1,zoom=0.2,rotate=180", "brightness=0.3,hue=0.2"])
def test_composed_poses_equal_one_after_the_other(text):
    space, images = Pose(Policy(text), SHAPE), smooth_images(16)
    outer, inner = torch.rand(2, 16, len(space.names)) * 2 - 1
    twice = space.apply_to(space.apply_to(images, inner), outer)
    error = (space.apply_to(images, space.compose(outer, inner)) - twice).abs().mean()
    assert error < 0.05 * (twice - images).abs().mean()


@pytest.mark.parametrize("policy", [EVERY_TERM, "rotate=180,translate=0.1,hflip=0.5,blur=0.5,noise=0.01"])
@pytest.mark.parametrize(("points", "views"), [(1, 1), (3, 2)])
def test_a_step_reaches_every_parameter_with_validation_on(policy, points, views):
    model, pairs = build(coloured_strokes(20), model="equivariant", policy=policy, width=8)
    drawn = pairs.draw(torch.arange(points), views, model.prepare)
    with pyro.validation_enabled(True):
        terms = randomise(model, 0.05)(Batch(*drawn, torch.randn(points, views, *model.noise_shape)))
    sum(terms.values()).backward()
    for parameter in model.parameters():
        assert parameter.grad.isfinite().all()
    assert all(parameter.grad.any() for parameter in model.module.encoder.pose.parameters())


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    """A run on strokes that lie to the left or right by known amounts, in pixels."""
    folder, shifts = tmp_path_factory.mktemp("equivariant"), torch.linspace(-2, 2, 400)
    x = Policy("none").apply(torch.from_numpy(strokes(400, 16, 16)["x"])[:, None] / 255, {"translate_x": shifts / 16})
    np.save(folder / "x.npy", x.numpy())
    fit(
        folder / "x.npy",
        out=folder / "run",
        model="equivariant",
        policy="translate=0.12",
        latents=6,
        width=64,
        steps=500,
        learning_rate=0.005,
    )
    return folder / "run", shifts.numpy()


def test_what_is_augmented_becomes_a_named_latent_and_the_rest_are_invariant(shifted):
    run = ivae_da.load(shifted[0])
    assert run.pinned == ["translate_x", "translate_y"]
    assert set(run.pinned) < set(run.names)
    assert np.corrcoef(run.encode()[:, run.names.index("translate_x")], shifted[1])[0, 1] > 0.98
    assert error_ratio(run) < 0.2
    assert (np.diff(run.spectrum) <= 0).all()
    check = run.check()
    assert [check[f"pinned.{name}"].value for name in run.pinned] == pytest.approx([1, 1], abs=0.1)
    assert check["pinned.translate_x"].untrained == 0
    assert check["leakage"].value < 0.05 < check["leakage"].pca
    assert "translate_x" in run.traverse().titles[run.names.index("translate_x")]
    assert {"traversals/translate_x", "train/pose_nll"} <= logged_steps(shifted[0]).keys()


def test_the_commands_give_the_pose_in_pixels_and_undo_it(shifted, tmp_path, cli):
    folder, shifts = shifted
    cli("encode", folder, "--pose", "--out", tmp_path / "pose.csv")
    cli("encode", folder, "--out", tmp_path / "z.csv")
    cli("canonical", folder, "--out", tmp_path / "x.npy")
    poses = list(csv.DictReader((tmp_path / "pose.csv").read_text().splitlines()))
    assert np.abs([float(row["translate_x"]) for row in poses] - shifts).mean() < 0.25
    assert (tmp_path / "z.csv").read_text().split()[0].split(",")[1:] == ivae_da.load(folder).names
    assert image_factors(np.load(tmp_path / "x.npy"))["x position"].std() < 0.2 * shifts.std()
    cli("decode", folder, "--latents", tmp_path / "z.csv", "--out", tmp_path / "back.npy")
    np.save(tmp_path / "one.npy", np.load(tmp_path / "x.npy")[:1])
    cli("sample", folder, "--image", tmp_path / "one.npy", "--count", 50, "--out", tmp_path / "views.npy")
    assert 0.7 < image_factors(np.load(tmp_path / "views.npy")[0])["x position"].std() < 1.6  # the policy's is 1.1
    assert "translate_x" in ivae_da.load(folder).report(tmp_path / "page.html").read_text()


def test_lambda_depends_on_theta_in_the_pinned_latents_alone(shifted):
    run = ivae_da.load(shifted[0])
    x = run.prepare(run.read())[:4]
    still, moved = (run.prior.natural_parameters(x, {"translate_x": torch.full((4,), by)}) for by in (0.0, 0.1))
    assert (still != moved).any(0).flatten().tolist() == [False] * 4 + [True, False]


def test_the_full_circle_gives_invariant_free_latents():
    turned = Policy("rotate=180")(torch.from_numpy(strokes(400, 16, 16)["x"])[:, None] / 255)
    run = fit(turned, model="equivariant", policy="rotate=180", width=32, steps=300, learning_rate=0.005)
    check = run.check()
    assert run.settings["compass"]
    assert check["leakage"].value < 0.1 * check["leakage"].pca
    assert check["reconstruction"].verdict == "better than PCA"


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (vectors(), {}, "needs images"),
        (strokes(40), {"policy": "hflip=0.5,hue=0.1"}, "a continuous term"),
        (strokes(40), {"latents": 5}, "5 pinned latents"),
        (strokes(40), {"latents": 9, "policy": "affine,rotate=180"}, "no fixed direction"),
        (strokes(40), {"augment": lambda item: item}, "no views of your own"),
    ],
)
def test_what_cannot_work_is_refused(data, settings, message):
    with pytest.raises(UserError, match=message):
        fit(data, model="equivariant", **settings)


def test_other_models_have_no_pose(trained, tmp_path, refused):
    assert "--model equivariant" in refused("canonical", trained, "--out", tmp_path / "x.npy")
    assert "--model equivariant" in refused("encode", trained, "--pose", "--out", tmp_path / "x.npy")


def test_a_pinned_latents_interval_holds_the_true_shift_nine_times_in_ten(shifted):
    run, policy = ivae_da.load(shifted[0]), Policy("translate=0.12")
    items = run.read().items(run.read().test.repeat(20))
    drawn, place = policy.draw(len(items)), run.names.index("translate_x")
    views = policy.apply(items, drawn)
    pixels = run.encode(views, pose=True)[:, 0]
    per_unit = pixels.std() / run.encode(views)[:, place].std()
    errors = pixels - run.encode(items, pose=True)[:, 0] - 16 * drawn["translate_x"].numpy()
    assert 0.85 <= np.mean(np.abs(errors) < 1.645 * per_unit * run.uncertainty(views)[:, place]) <= 0.95


def test_the_density_uses_the_warp_that_was_trained(shifted, monkeypatch):
    modes, sample = set(), torch.nn.functional.grid_sample
    run = ivae_da.load(shifted[0])

    def noting_the_mode(images, grid, mode, *rest, **named):
        modes.add(mode)
        return sample(images, grid, mode, *rest, **named)

    monkeypatch.setattr("torch.nn.functional.grid_sample", noting_the_mode)
    run.log_likelihood(split="test")
    assert modes == {"bilinear"}
