"""The tests behind a contrast, against independent answers."""

import itertools

import numpy as np
import pytest
from scipy import linalg, stats
from statsmodels.regression.linear_model import WLS

from experiments import designs
from ivae_da.analysis.contrast import testing
from ivae_da.analysis.contrast.design import Design, group_means
from ivae_da.analysis.contrast.testing import HALF_WEIGHT, LinearFit

UNIT = np.arange(24 * 20) // 20


def measured(unit, latents=10):
    """Return values (items, latents) in which the units differ more than the items within one do."""
    random = np.random.default_rng(0)
    return 2 * random.normal(size=(unit.max() + 1, latents))[unit] + random.normal(size=(len(unit), latents))


def test_balanced_groups_give_the_t_test_of_the_units_means():
    values = measured(UNIT)
    found = LinearFit(values, Design.of(UNIT % 2, UNIT, None)).effects()
    means = group_means(values, UNIT)
    expected = stats.ttest_ind(means[1::2], means[::2])
    np.testing.assert_allclose(found.p[0], expected.pvalue)
    np.testing.assert_allclose([found.low[0], found.high[0]], np.array(expected.confidence_interval()))
    np.testing.assert_allclose(found.q[0], stats.false_discovery_control(expected.pvalue))


def test_units_in_both_groups_give_the_paired_test():
    values = measured(UNIT)
    design = Design.of(UNIT % 2, UNIT // 2, None)
    means = group_means(values, UNIT)
    assert design.is_paired
    expected = stats.ttest_rel(means[::2], means[1::2])
    np.testing.assert_allclose(LinearFit(values, design).effects().p[0], expected.pvalue)


def test_a_dose_in_units_of_many_sizes_gives_statsmodels_slope_and_no_less_than_its_error():
    counts = np.arange(3, 51, 2)
    doses = np.array([0.0, 1, 4, 9])
    unit = np.arange(24).repeat(counts)
    values = measured(unit, 30)
    found = LinearFit(values, Design.of(unit % 4, unit, unit // 12, doses)).effects()
    x = np.column_stack([doses[np.arange(24) % 4] / 9, np.arange(24) // 12, np.ones(24)])
    fits = [WLS(y, x, counts / (counts + HALF_WEIGHT)).fit() for y in group_means(values, unit).T]
    np.testing.assert_allclose(found.effect[0], [fit.params[0] for fit in fits])
    # Where the sandwich is the larger error, this ratio is the quantile of a t.
    half_widths_over_errors = (found.high - found.effect)[0] / [fit.HC2_se[0] for fit in fits]
    assert stats.t.ppf(0.975, 21) < half_widths_over_errors.min() < stats.t.ppf(0.975, 6)


def test_units_across_batches_give_bell_and_mccaffreys_error_and_freedom():
    """Compare with their dense formulas, with so little noise in the items that only the sandwich counts."""
    random = np.random.default_rng(0)
    unit = np.arange(30) // 3
    design = Design.of(unit // 7, unit, np.arange(30) * 7 % 4)
    y = random.normal(size=(30, 1)) * np.where(design.group, 30, 1)[:, None]
    working_covariance = 0.5 * np.equal.outer(unit, unit) + (0.5 + HALF_WEIGHT) * np.eye(30)
    whitening = linalg.fractional_matrix_power(working_covariance, -0.5)
    x = whitening @ np.column_stack([design.group, np.eye(4)[design.batch]])
    weights = np.linalg.pinv(x)[0]
    residual_maker = np.eye(30) - x @ np.linalg.pinv(x)
    scores = []  # for each unit, the linear map from the whitened data to its corrected score
    for number in range(10):
        rows = unit == number
        correction = linalg.fractional_matrix_power(residual_maker[rows][:, rows], -0.5).real
        scores.append(weights[rows] @ correction @ residual_maker[rows])
    scores = np.stack(scores)
    spectrum = np.linalg.eigvalsh(scores @ scores.T)
    t = weights @ whitening @ y / np.linalg.norm(scores @ whitening @ y)
    expected = 2 * stats.t.sf(abs(t), spectrum.sum() ** 2 / np.square(spectrum).sum())
    assert LinearFit(y[design.part], design).effects().p[0, 0] == pytest.approx(expected.item())


@pytest.mark.parametrize("name", designs.DESIGNS)
def test_no_design_gives_false_findings_and_each_can_find_a_true_one(name, monkeypatch):
    monkeypatch.setattr(testing, "PERMUTATIONS", 59)
    monkeypatch.setattr(testing, "ENOUGH_EXCEEDANCES", 4)
    random = np.random.default_rng(0)
    p_values = []
    for _ in range(100):
        design, shares, null, moved = designs.draw(name, designs.UNIT_SPREAD, random)
        if not shares:
            moved = 3 * moved - 2 * null  # three times the planted effect, which even the weakest design can find
        without_effect = LinearFit(null, design, shares)
        with_effect = LinearFit(moved, design, shares)
        p_values.append([without_effect.overall_p(), without_effect.effects().q.min(), with_effect.effects().q[0, 0]])
    false_overall, false_by_q, power = np.mean(np.array(p_values) < 0.05, 0)
    assert false_overall <= 0.1
    assert false_by_q <= 0.1
    assert power > 0.7


def test_a_well_with_one_wild_cell_hides_nothing():
    unit = np.append(np.arange(300) // 30, 10)
    group = np.where(unit == 10, 1, unit % 2)
    values = np.random.default_rng(0).normal(size=(301, 1)) + 2 * group[:, None]
    values[-1] = -8
    model = LinearFit(values, Design.of(group, unit, None))
    assert model.effects().p[0, 0] < 0.001
    assert model.overall_p() < 0.05


def test_a_share_is_never_surer_than_the_binomial():
    """One cell of 20 in every control well, and none in any treated one."""
    unit = np.arange(120) // 20
    is_member = (np.arange(120) % 20 == 0) & (unit < 3)
    members = is_member.astype(float)[:, None]
    assert LinearFit(members, Design.of(unit // 3, unit, None), shares=1).effects().p[0, 0] > 0.05


@pytest.mark.parametrize(
    ("group", "unit", "orders"),
    [
        (np.arange(10) % 2, np.arange(10) // 2, 16),
        (np.arange(6) % 2, np.arange(6), 10),
        (np.arange(7) // 5, np.arange(7), len(set(itertools.permutations("aaaaabb")))),
    ],
)
def test_the_overall_p_is_never_below_what_the_design_allows(group, unit, orders):
    design = Design.of(group, unit, None)
    values = 50 * group[:, None] + np.random.default_rng(0).normal(size=(len(group), 3))
    assert design.least_p == pytest.approx(1 / orders)
    assert design.least_p <= LinearFit(values, design).overall_p() < 2 / orders
