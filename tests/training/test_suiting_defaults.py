"""Defaults that follow the data, and units that hold on other data."""

from pathlib import Path

import numpy as np
import pytest
import torch

import ivae_da
from examples.make_cells import cell
from experiments.units import stretch_slopes
from ivae_da.analysis.kinds import Sorting, kept_kinds
from ivae_da.identify.agreement import explained
from ivae_da.models import new_model
from ivae_da.nn.units import Curve
from tests.helpers import strokes

SHIPPED = Path(__file__).parents[2] / "checkpoints" / "emnist-shape"


def test_objects_at_any_angle_get_a_policy_that_turns_them_and_upright_ones_do_not():
    random = np.random.default_rng(0)
    turned = np.stack([cell(random, 0.5, 3 * (row % 2)) for row in range(400)])
    digits = ivae_da.load_data("sample").x[::12]
    for images, is_turned in ((turned, True), (digits, False), (strokes(400)["x"], False)):
        settings = new_model({"model": "shape"}, ivae_da.load_data(images)).settings
        assert settings.compass == is_turned
        assert ("rotate=180" in settings.policy) == is_turned


@pytest.fixture(scope="module")
def shipped():
    """The shipped shape model, and digits that it has not seen."""
    return ivae_da.load(SHIPPED), ivae_da.load_data("sample").items(slice(3, None, 12)).numpy()


@pytest.mark.parametrize("factor", [1.15, 1 / 1.15])
def test_the_shipped_model_reads_a_stretch_at_its_true_size(factor, shipped):
    slopes = stretch_slopes(*shipped, factor)
    assert 0.9 < slopes.mean() < 1.1
    assert 0.9 < np.median(slopes) < 1.1


def test_under_templates_a_blend_of_two_kinds_is_doubtful(shipped):
    run, digits = shipped
    blends = (digits + np.roll(digits, len(digits) // 2, 0)) / 2
    whole, blended = (Sorting(run.model, kept_kinds(run), run.read(x)).confidence for x in (digits, blends))
    assert np.mean(whole < 0.9) < 0.1
    assert np.mean(blended < 0.9) > 0.25


def test_a_curve_straightens_a_bent_reading_and_can_be_undone():
    def bent(values):
        return values + 0.1 * values**2

    truth = torch.rand(4000, 1) * 2 - 1
    true_change = torch.rand(4000, 1) * 0.2 - 0.1
    before, after = bent(truth), bent(truth + true_change)
    curve = Curve(None)
    curve.fit(before, after, true_change, torch.tensor([True]))
    torch.testing.assert_close(curve(before), truth, atol=0.01, rtol=0)
    torch.testing.assert_close(curve.undo(curve(3 * before)), 3 * before)


@pytest.mark.parametrize("noise", [0.1, 0.3])
def test_noisy_vectors_keep_their_factors(noise):
    random = np.random.default_rng(0)
    factors = random.normal(size=(1000, 4))
    vectors = factors @ random.normal(size=(4, 10)) + random.normal(0, 0.05, (1000, 10))
    run = ivae_da.fit(vectors, policy=f"noise={noise}", quiet=True)
    assert run.informative.sum() == 4
    assert explained(factors, run.encode()[:, run.informative]).min() > 0.98
