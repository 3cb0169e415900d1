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
    """Units differ more than the items within one do."""
    random = np.random.default_rng(0)
    return 2 * random.normal(size=(unit.max() + 1, latents))[unit] + random.normal(size=(len(unit), latents))


def test_balanced_groups_give_the_t_test_of_the_units_means():
    values = measured(UNIT)
    found, means = LinearFit(values, Design.of(UNIT % 2, UNIT, None)).effects(), group_means(values, UNIT)
    expected = stats.ttest_ind(means[1::2], means[::2])
    np.testing.assert_allclose(found.p[0], expected.pvalue)
    np.testing.assert_allclose([found.low[0], found.high[0]], np.array(expected.confidence_interval()))
    np.testing.assert_allclose(found.q[0], stats.false_discovery_control(expected.pvalue))


def test_units_in_both_groups_give_the_paired_test():
    values, plan = measured(UNIT), Design.of(UNIT % 2, UNIT // 2, None)
    means = group_means(values, UNIT)
    assert plan.is_paired
    np.testing.assert_allclose(LinearFit(values, plan).effects().p[0], stats.ttest_rel(means[::2], means[1::2]).pvalue)


def test_a_dose_in_units_of_many_sizes_gives_statsmodels_slope_and_no_less_than_its_error():
    counts, doses = np.arange(3, 51, 2), np.array([0.0, 1, 4, 9])
    unit = np.arange(24).repeat(counts)
    values = measured(unit, 30)
    found = LinearFit(values, Design.of(unit % 4, unit, unit // 12, doses)).effects()
    x = np.column_stack([doses[np.arange(24) % 4] / 9, np.arange(24) // 12, np.ones(24)])
    fits = [WLS(y, x, counts / (counts + HALF_WEIGHT)).fit() for y in group_means(values, unit).T]
    np.testing.assert_allclose(found.effect[0], [each.params[0] for each in fits])
    halves = (found.high - found.effect)[0] / [each.HC2_se[0] for each in fits]
    assert stats.t.ppf(0.975, 21) < halves.min() < stats.t.ppf(0.975, 6)


def test_units_across_batches_give_bell_and_mccaffreys_error_and_freedom():
    """By their dense formulas, with so little noise in the items that only the sandwich counts."""
    random, unit, batch = np.random.default_rng(0), np.arange(30) // 3, np.arange(30) * 7 % 4
    plan = Design.of(unit // 7, unit, batch)
    y = random.normal(size=(30, 1)) * np.where(plan.group, 30, 1)[:, None]
    root = linalg.fractional_matrix_power(0.5 * np.equal.outer(unit, unit) + (0.5 + HALF_WEIGHT) * np.eye(30), -0.5)
    x = root @ np.column_stack([plan.group, np.eye(4)[plan.batch]])
    weights, rest = np.linalg.pinv(x)[0], np.eye(30) - x @ np.linalg.pinv(x)
    parts = [unit == each for each in range(10)]
    g = np.stack([weights[i] @ linalg.fractional_matrix_power(rest[i][:, i], -0.5) @ rest[i] for i in parts]).real
    spectrum = np.linalg.eigvalsh(g @ g.T)
    t = weights @ root @ y / np.linalg.norm(g @ root @ y)
    expected = 2 * stats.t.sf(abs(t), spectrum.sum() ** 2 / np.square(spectrum).sum())
    assert LinearFit(y[plan.part], plan).effects().p[0, 0] == pytest.approx(expected.item())


@pytest.mark.parametrize("name", designs.DESIGNS)
def test_no_design_gives_false_findings_and_each_can_find_a_true_one(name, monkeypatch):
    monkeypatch.setattr(testing, "PERMUTATIONS", 59)
    monkeypatch.setattr(testing, "ENOUGH_EXCEEDANCES", 4)
    random, found = np.random.default_rng(0), []
    for _ in range(100):
        plan, shares, null, moved = designs.draw(name, designs.UNIT_SPREAD, random)
        none, some = LinearFit(null, plan, shares), LinearFit(moved if shares else 3 * moved - 2 * null, plan, shares)
        found.append([none.overall_p(), none.effects().q.min(), some.effects().q[0, 0]])
    overall, by_q, power = np.mean(np.array(found) < 0.05, 0)
    assert overall <= 0.1 and by_q <= 0.1 and power > 0.7


def test_a_well_with_one_wild_cell_hides_nothing():
    unit = np.append(np.arange(300) // 30, 10)
    group = np.where(unit == 10, 1, unit % 2)
    values = np.random.default_rng(0).normal(size=(301, 1)) + 2 * group[:, None]
    values[-1] = -8
    model = LinearFit(values, Design.of(group, unit, None))
    assert model.effects().p[0, 0] < 0.001 and model.overall_p() < 0.05


def test_a_share_is_never_surer_than_the_binomial():
    """One cell of 20 in every control well, and none in any treated one."""
    unit = np.arange(120) // 20
    members = 1.0 * ((np.arange(120) % 20 == 0) & (unit < 3))[:, None]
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
    plan = Design.of(group, unit, None)
    values = 50 * group[:, None] + np.random.default_rng(0).normal(size=(len(group), 3))
    assert (
        plan.least_p == pytest.approx(1 / orders) and plan.least_p <= LinearFit(values, plan).overall_p() < 2 / orders
    )
