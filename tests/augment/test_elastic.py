import numpy as np
import pytest
import torch

from ivae_da.augment import Policy, elastic
from ivae_da.augment.elastic import MODES, NODES, mode_shapes
from ivae_da.augment.pose import PoseAndShape
from tests.helpers import fit, strokes


def ramps(count, height=20, width=30):
    """Return images whose two channels hold each pixel's own x and y, as shares of the sides."""
    y, x = torch.meshgrid(torch.arange(height) / height, torch.arange(width) / width, indexing="ij")
    return torch.stack([x, y]).expand(count, -1, -1, -1)


def centre_weights(count):
    """Return the weights of so many points along a side, under which the modes have their stated size."""
    return (-0.5 * (torch.linspace(-1, 1, count) / elastic.CENTRE_WIDTH) ** 2).softmax(0)


def test_the_displacement_is_smooth_and_of_its_stated_size():
    moved = Policy("elastic=0.03:0.03", "border")(ramps(3000)) - ramps(3000)
    mean_square = centre_weights(20) @ moved.square().mean((0, 1)) @ centre_weights(30)
    assert float(mean_square.sqrt()) == pytest.approx(0.03, rel=0.15)
    moved = moved[..., 4:-4, 6:-6]  # nearer to the edges, the padding shortens the displacement
    assert moved.mean(0).abs().max() < 0.003
    assert moved.diff(dim=3).std() < 0.35 * moved.std()


def test_the_modes_have_no_affine_part():
    line = torch.linspace(-1, 1, NODES)
    weights = centre_weights(NODES)
    for plane in (1, line, line[:, None]):
        assert (mode_shapes() * weights.outer(weights) * plane).sum((1, 2)).abs().max() < 1e-6


def test_without_strength_the_other_terms_act_as_they_do_alone():
    images = torch.rand(4, 1, 17, 40)
    policy = Policy("affine,rotate=30,elastic=0.1")
    drawn = policy.draw(4) | {"elastic": torch.zeros(4)}
    alone = {name: values for name, values in drawn.items() if "elastic" not in name}
    torch.testing.assert_close(policy.apply(images, drawn), policy.apply(images, alone), atol=1e-4, rtol=0)


def test_a_pose_and_shape_act_as_the_policy_does_and_are_undone():
    policy = Policy("affine,elastic=0.03", "border")
    images = ramps(16, 32, 32)
    space = PoseAndShape(policy, (2, 32, 32), compass=False, deformations=MODES)
    drawn = policy.draw(16)
    views = policy.apply(images, drawn)
    torch.testing.assert_close(space.apply_to(images, space.of(drawn)), views, atol=1e-4, rtol=0)
    assert (space.undo(views, space.of(drawn)) - images)[..., 10:-10, 10:-10].abs().mean() < 0.002


@pytest.mark.parametrize("light", [False, True])
def test_thickness_moves_each_edge_of_the_ink_outwards(light):
    bar = torch.zeros(1, 1, 20, 20)
    bar[..., 7:13] = torch.tensor([0.3, 0.7, 1, 1, 0.7, 0.3])
    for pixels in (-0.4, 0.4):
        view = Policy(f"thickness={pixels}:{pixels}")(1 - bar if light else bar)
        assert float((1 - view if light else view)[0, 0, 10].sum()) == pytest.approx(4 + 2 * pixels, abs=0.2)


@pytest.mark.parametrize("model", ["vae", "flow", "equivariant"])
def test_every_model_takes_the_term(model):
    settings = {"prior": "views", "views": 4} if model == "flow" else {}
    run = fit(strokes(60), model=model, policy="translate_x=0.1,elastic=0.05", **settings)
    without = fit(strokes(60), model=model, policy="translate_x=0.1,elastic=0", **settings)
    assert np.isfinite(run.outcome.error)
    assert not np.allclose(run.encode(raw=True), without.encode(raw=True))  # so the term reached the training
    assert not any("elastic" in name for name in run.names)
