"""The paper's flow: its prior, its views, its axes and its command."""

import itertools
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.autograd.functional import jacobian
from torch.distributions import Normal

import ivae_da
from ivae_da.augment import Policy
from ivae_da.augment.deformation import WEIGHTS, cosine_fields, deformed
from ivae_da.identify import mcc
from ivae_da.identify.geometry import SharedMotion
from ivae_da.models.axes import fit_axes
from ivae_da.models.base import Batch
from ivae_da.models.drawn_names import reversed_motion
from ivae_da.models.motions import motions
from ivae_da.training.trainer import Trainer
from tests.helpers import build, held_out_loss, randomise, strokes, vectors

SMALL = {"preset": "paper", "width": 16, "batch_size": 32}


def paper_flow(data, **settings):
    return ivae_da.fit(data, quiet=True, **{**SMALL, "steps": 8, **settings})


def blobs(count, side=16):
    """Smooth pictures with something to move everywhere."""
    noise = np.random.default_rng(0).normal(size=(count, 1, side, side))
    return torch.tensor(0.5 + 0.5 * ndimage.gaussian_filter(noise, (0, 0, 2, 2)), dtype=torch.float32)


def test_a_deformation_moves_pixels_as_scipy_does():
    images, weights = blobs(3), 0.01 * torch.randn(3, WEIGHTS)
    moves = 16 * torch.einsum("bk,khwd->bdhw", weights, cosine_fields(16, 16, torch.device("cpu"))).numpy()
    expected = [
        ndimage.map_coordinates(image[0], np.mgrid[:16, :16] - move[::-1], mode="nearest")
        for image, move in zip(images.numpy(), moves)
    ]
    assert np.abs(np.stack(expected) - images[:, 0].numpy()).max() > 0.02
    np.testing.assert_allclose(
        deformed(images, weights, "border")[:, 0, 2:-2, 2:-2], np.stack(expected)[:, 2:-2, 2:-2], atol=0.006
    )


def test_each_image_gets_its_own_deformation_and_none_leaves_it_alone():
    images = blobs(1).repeat(2, 1, 1, 1)
    assert not torch.allclose(*Policy("deform=0.02")(images), atol=1e-3)
    torch.testing.assert_close(Policy("deform=0")(images), images)


@pytest.mark.parametrize("prior", ["shared", "shifted"])
def test_the_loss_is_the_mean_likelihood_of_every_pair(prior):
    model, pairs = build(strokes(20, 8, 8), prior=prior, amp=False, **SMALL)
    model, drawn = randomise(model, 0.05), pairs.draw(torch.arange(3), 2, model.prepare)
    loss = model(Batch(*drawn, torch.zeros(3, 2, *model.noise_shape)))["prior"]
    members = [model.encode(drawn.condition)]
    for view in range(2):
        z = model.encode(drawn.views[:, view])
        if prior == "shifted":
            w = model.prior.coordinates({name: values[:, view] for name, values in drawn.parameters.items()})
            z = z - w @ model.prior.shifts
        members.append(z)
    scale = model.prior.log_scale.exp()
    pairs = [Normal(first, scale).log_prob(second).sum(1) for first, second in itertools.combinations(members, 2)]
    torch.testing.assert_close(loss, -torch.stack(pairs).mean(), atol=1e-3, rtol=1e-4)


def test_lambda_has_the_full_rank_that_the_check_states_without_measuring():
    model = randomise(build(strokes(20, 8, 8), **SMALL)[0], 0.05).double().eval()
    matrix = jacobian(model.prior.natural_parameters, torch.rand(1, 1, 8, 8).double(), vectorize=True)
    assert torch.linalg.matrix_rank(matrix.view(64, 64)) == 64


def test_the_priors_deviations_are_those_of_its_draws():
    model = build(strokes(20, 8, 8), **SMALL)[0].eval()
    model.prior.relative_shifts.data.normal_()
    with torch.no_grad():
        condition = torch.rand(1, 1, 8, 8)
        drawn, (loc, scale) = model.prior.draw(condition, 5000), model.prior.location_and_scale(condition)
    torch.testing.assert_close(drawn.std(0), scale, rtol=0.06, atol=0)
    torch.testing.assert_close(drawn.mean(0), loc, rtol=0, atol=0.01)


@pytest.mark.parametrize("amp", [False, True])
def test_it_learns_in_either_precision(amp):
    data = strokes(100, 8, 8)
    before, after = (held_out_loss(paper_flow(data, steps=steps, amp=amp), data) for steps in (0, 60))
    assert after < before - 3


@pytest.mark.parametrize("is_quick", [False, True])
def test_the_precision_follows_the_processor(is_quick, monkeypatch):
    monkeypatch.setattr("ivae_da.machine.has_quick_bfloat16", lambda _: is_quick)
    model, seen = build(strokes(20, 8, 8), **SMALL)[0].train(), []
    model.module.bijection.predictor.body.register_forward_hook(lambda _, __, output: seen.append(output.dtype))
    model.encode(torch.rand(2, 1, 8, 8))
    assert seen == [torch.bfloat16 if is_quick else torch.float32]


def test_labels_change_neither_the_weights_nor_the_axes():
    data = strokes(200, 8, 8)
    held_out = {"x_test": data["x"][:20]}
    labelled = paper_flow({"x_train": data["x"][20:], "y_train": data["y"][20:], "y_test": data["y"][:20], **held_out})
    unlabelled = paper_flow({"x_train": data["x"][20:], **held_out})
    assert labelled.traverse(1).row_names == ["0", "1"]
    assert np.array_equal(labelled.encode(data["x"]), unlabelled.encode(data["x"]))


def test_without_labels_the_rows_are_the_kinds():
    data = strokes(600)
    run = paper_flow(data["x"], kinds=2)
    assert ivae_da.identify.accuracy(run.kinds(), data["y"]) > 0.95
    assert run.traverse(1).row_names == run.kind_names


def test_a_stopped_run_ends_as_an_unbroken_one(tmp_path, monkeypatch, no_figures):
    data, advance = strokes(60, 8, 8), Trainer.advance

    def interrupted(trainer):
        if trainer.step == 3:
            signal.raise_signal(signal.SIGINT)
        return advance(trainer)

    with monkeypatch.context() as patch, pytest.raises(ivae_da.TrainingStopped):
        patch.setattr(Trainer, "advance", interrupted)
        paper_flow(data, out=tmp_path / "run")
    assert ivae_da.fit(data, out=tmp_path / "run", resume=True, quiet=True).digest == paper_flow(data).digest


def test_the_axes_unmix_uniform_motions(monkeypatch):
    """An untrained flow is linear, and so are small motions of one picture, so the axes alone must find them."""
    random = np.random.default_rng(0)
    z = torch.tensor(random.uniform(-1, 1, (3000, 3)), dtype=torch.float32)
    weights = 0.004 * z @ torch.tensor(random.normal(size=(3, WEIGHTS)), dtype=torch.float32)
    images = deformed(blobs(1).expand(3000, -1, -1, -1), weights, "border") + 1e-4 * torch.randn(3000, 1, 16, 16)
    model, pairs = build(images.numpy(), steps=300, **SMALL)
    monkeypatch.setattr("ivae_da.models.motion_axes.GROUPS", 1)  # there is one kind, which groups would only slice

    def planted_mcc():
        fit_axes(model.eval(), pairs, model.settings)
        return mcc(model.embed(images)[:, :3], z).strong

    assert planted_mcc() > 0.97
    monkeypatch.setattr("ivae_da.models.motion_axes.LIGHT_TAILS", -3)  # so that nothing is unmixed
    assert planted_mcc() < 0.93


def test_a_shared_motion_is_read_with_its_direction_and_noise_is_not_one():
    pictures = blobs(8)
    change = torch.from_numpy(ndimage.shift(pictures.numpy(), (0, 0, 0, 0.16), mode="nearest")) - pictures
    motion = SharedMotion(pictures)
    assert motion.foretold(change) > 0.9
    rightwards = torch.tensor([1.0, 0]).double().view(2, 1, 1)
    assert motion.likeness(change, rightwards) > 0.9
    assert abs(motion.likeness(0.1 * pictures, rightwards)) < 0.3  # which only brightens
    assert motion.foretold(torch.randn_like(change)) < 0.3


def test_every_motion_has_a_name_for_its_reverse():
    names = set(motions(torch.full((15, 15), 1 / 225).double()))
    assert [name for name in names if reversed_motion(name) in names] == []
    assert reversed_motion("top left: further left") == "top left: further right"


@pytest.mark.parametrize(
    "settings",
    [
        {"policy": "paper"},
        {"policy": "hflip=0.5"},
        {"prior": "views"},
        {"condition": "label", "policy": "none"},
        {"architecture": "gin"},
        {"architecture": "dense"},
        {"augment": lambda image: image.roll(1, 1)},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_one_setting_can_be_changed_and_the_run_is_still_whole(settings):
    data = strokes(60, 8, 8)
    run = paper_flow(data, **settings)
    np.testing.assert_allclose(run.decode(run.encode())[:, 0], data["x"] / 255, atol=5e-3)


@pytest.mark.parametrize(
    ("data", "settings", "words"),
    [
        (strokes(40), {"image_size": 9}, "--image-size"),
        (vectors(), {}, "needs images"),
        (strokes(40), {"model": "vae"}, "is a flow"),
        (strokes(40), {"latents": 5}, "drop --latents"),
        (strokes(40), {"family": "laplace"}, "--family gaussian-mean"),
        (strokes(40), {"architecture": "dense", "axes": "motions"}, "multiscale or gin"),
    ],
)
def test_what_cannot_work_is_refused(data, settings, words):
    with pytest.raises(ivae_da.UserError, match=words):
        paper_flow(data, **settings)


@pytest.mark.parametrize(("sides", "brought_to"), [((9, 11), (12, 12)), ((64, 40), (32, 20)), ((28, 18), (28, 18))])
def test_images_are_brought_to_a_size_that_it_can_take(sides, brought_to):
    assert paper_flow(strokes(30, *sides), steps=0).model.shape == (1, *brought_to)


def test_a_run_is_compared_with_its_halves_beside_both_controls_and_can_be_used(tmp_path, no_figures):
    data = strokes(1200, 8, 8)
    run = ivae_da.load(paper_flow(data).save(tmp_path / "run"))
    check = run.check(data=data, repeat=True)
    for key in ("repeat.relation.z", "repeat.strong", "repeat.weak"):
        assert None not in (check[key].value, check[key].pca, check[key].untrained)
    assert "holds by construction" in run.report().read_text()
    assert "Muon" in run.methods()
    images = run.prepare(data)[:5]
    exported = torch.export.load(run.export(tmp_path / "flow.pt2")).module()
    np.testing.assert_allclose(exported(images).detach(), run.encode(data)[:5], atol=1e-3)
    errors = np.square(run.sample(data["x"][:2], 20)[:, None] - images[None, :2, None].numpy()).mean((2, 3, 4, 5))
    assert errors.argmin(1).tolist() == [0, 1]


def test_it_can_be_tuned_under_another_policy():
    start = paper_flow(data := strokes(60, 8, 8))
    tuned = ivae_da.fit(data, init=start, policy="paper", steps=0, quiet=True)
    assert len(tuned.model.prior.shifts) == 4
    np.testing.assert_allclose(tuned.encode(raw=True), start.encode(raw=True), atol=1e-6)


def test_the_preset_trains_for_ten_minutes_unless_told():
    budgets = [build(strokes(40), preset="paper", **budget)[0].settings for budget in ({}, {"steps": 5})]
    assert [(settings.minutes, settings.steps) for settings in budgets] == [(10, None), (None, 5)]


def test_the_command_trains_the_presets_model_and_draws_the_papers_figures(tmp_path, cli, refused, no_figures):
    np.savez(tmp_path / "x.npz", **strokes(60, 8, 8))
    flags = ("--data", tmp_path / "x.npz", "--steps", 2, "--noise", 0.05, "--width", 8)
    printed = cli("paper", *flags, "--out", tmp_path / "run", "--format", "svg")
    drawn = [Path(line).stem for line in printed.splitlines() if line.endswith(".svg")]
    assert drawn == [f"figure-{number:02}" for number in range(3, 11)]
    assert "holds by construction (rank 64 of 64)" in " ".join(printed.split())
    trained = ivae_da.fit(tmp_path / "x.npz", preset="paper", steps=2, noise=0.05, width=8, quiet=True)
    assert ivae_da.load(tmp_path / "run").digest == trained.digest
    cli("paper", "--out", tmp_path / "run", "--steps", 3, "--format", "svg")
    assert ivae_da.load(tmp_path / "run").steps == 3
    vae = ivae_da.fit(strokes(40), model="vae", steps=1, quiet=True).save(tmp_path / "vae")
    assert "another model" in refused("paper", "--out", vae)
    other_flow = ivae_da.fit(strokes(40), model="flow", steps=1, quiet=True).save(tmp_path / "flow")
    assert "another model" in refused("paper", "--out", other_flow)
