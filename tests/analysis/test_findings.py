"""From latents with known causes to findings."""

import numpy as np
import pytest
from statsmodels.regression.linear_model import OLS

from ivae_da.analysis.contrast.design import Design
from ivae_da.analysis.contrast.findings import Search
from ivae_da.analysis.contrast.holding import held_still
from ivae_da.analysis.contrast.measures import PER_CENT, Measure
from ivae_da.analysis.contrast.nouns import counted
from ivae_da.analysis.contrast.words import amount

WELL = np.arange(16 * 40) // 40
TREATED = WELL % 2
PLAN = Design.of(TREATED, WELL, WELL // 8)
MEASURES = [Measure("area", PER_CENT), Measure("grey total", PER_CENT), *[None] * 8]


def search(random, larger=0.0, more=0.0, other=0.0, tested=True):
    """Every latent differs between the kinds. Five follow the size, which is read with noise; one follows `other`."""
    size = np.log1p(larger) * TREATED + random.normal(0, 0.02, 16)[WELL] + random.normal(0, 0.08, len(WELL))
    members = np.eye(2)[1 * (random.random(len(WELL)) < 0.2 + more * TREATED)]
    learned = random.normal(size=(len(WELL), 8)) + 4 * members[:, 1:] + np.outer(10 * size, np.arange(8) < 4)
    learned[:, -1] += other * TREATED
    area = 100 * np.exp(2 * size[:, None] + random.normal(0, 0.03, (len(WELL), 2))) * (1 + 0.3 * members[:, 1:])
    return Search(np.column_stack([area, learned]), members, PLAN, MEASURES, np.broadcast_to(tested, 12))


@pytest.mark.parametrize(
    ("planted", "causes"),
    [
        ({}, []),
        ({"more": 0.3}, ["kinds"]),
        ({"larger": 0.1}, ["size"]),
        ({"larger": 0.1, "more": 0.3}, ["size", "kinds"]),
        ({"larger": 0.1, "more": 0.3, "other": 1}, ["size", "kinds", "direction"]),
    ],
)
def test_each_cause_gives_one_finding_whose_interval_covers_it(planted, causes):
    random, truth = np.random.default_rng(0), {"kinds": 30, "size": 10, "direction": 1}
    drawn = [search(random, **planted).findings(["drug"], 1.0) for _ in range(60)]
    told = [{each.number: each for each in found}.values() for found in drawn]
    assert np.mean([[each.about for each in found] == causes for found in told]) >= 0.9
    for cause in causes:
        amounts = [e.within_kinds or (e.effect, e.low, e.high) for found in told for e in found if e.about == cause]
        assert np.mean([low < truth[cause] < high for _, low, high in amounts]) >= 0.88


def test_an_overall_size_that_the_shares_account_for_is_told_first_and_as_one_finding_with_them():
    size, shares = search(np.random.default_rng(0), more=0.5).findings(["drug"], 1.0)
    assert (size.about, shares.about, size.number, shares.number) == ("size", "kinds", 1, 1)
    assert size.low < 100 * (np.sqrt(1.21 / 1.06) - 1) < size.high
    assert size.within_kinds[1] < 0 < size.within_kinds[2]


def test_what_follows_the_size_is_told_with_it():
    (size,) = search(np.random.default_rng(0), larger=0.15).findings(["drug"], 1.0)
    assert (size.latents, size.along) == ([0], [1, 2, 3, 4, 5])


@pytest.mark.parametrize(("other", "causes"), [(0, ["size"]), (1.5, ["size", "direction"])])
def test_a_latent_that_follows_the_length_of_larger_objects_is_no_second_cause(other, causes):
    random = np.random.default_rng(0)
    length = 0.2 * TREATED + random.normal(0, 0.08, len(WELL))
    elongation = random.normal(0.5, 0.25, len(WELL))
    learned = 10 * length + other * TREATED + random.normal(0, 0.3, len(WELL))
    values = np.column_stack([100 * np.exp(2 * length - elongation), np.exp(elongation), learned])
    measures = [Measure("area", PER_CENT, edge_tolerance=3), Measure("elongation", PER_CENT, edge_tolerance=3), None]
    found = Search(values, np.empty((len(WELL), 0)), PLAN, measures, np.ones(3, bool))
    assert [each.about for each in found.findings(["drug"], 1.0)] == causes


def test_a_difference_of_the_size_that_could_be_missed_is_found_four_times_in_five():
    random, area = np.random.default_rng(0), np.arange(12) == 0
    least = np.median([search(random, tested=area).could_miss(0)[0][1] for _ in range(20)]) / 100
    assert 0.68 < np.mean([bool(search(random, least, tested=area).findings(["drug"], 1.0)) for _ in range(100)]) < 0.92


def test_groups_that_share_no_kind_are_compared_over_all_kinds():
    random = np.random.default_rng(0)
    for spread, causes in ((0.1, ["size"]), (0.4, ["size", "kinds"])):  # only the first size divides the kinds
        values = 100 * np.exp(0.4 * TREATED[:, None] + random.normal(0, spread, (len(WELL), 10)))
        found = Search(values, np.eye(2)[TREATED], PLAN, [MEASURES[0], *[None] * 9], np.ones(12, bool))
        size, *_ = findings = found.findings(["drug"], 1.0)
        assert found.is_within == [False] and [each.about for each in findings] == causes
        assert size.low < 100 * np.expm1(0.2) < size.high and size.moves_shares == (spread == 0.1)


def test_slight_changes_in_many_latents_are_one_finding_without_an_amount():
    random, many = np.random.default_rng(1), 60
    values = random.normal(size=(len(WELL), many)) + 0.08 * TREATED[:, None]
    found = Search(values, np.empty((len(WELL), 0)), PLAN, [None] * many, np.ones(many, bool))
    (finding,) = found.findings(["drug"], found.overall_p())
    assert (finding.about, finding.effect) == ("many", None)


def test_holding_still_takes_statsmodels_slopes_within_units():
    random = np.random.default_rng(0)
    x = random.normal(size=(len(WELL), 2)) + 3 * TREATED[:, None]
    y = x @ [1.0, -2.0] + 5 * random.normal(size=16)[WELL] + random.normal(size=len(WELL))
    slopes = OLS(y, np.column_stack([x, np.eye(16)[WELL]])).fit().params[:2]
    np.testing.assert_allclose(held_still(y[:, None], x, PLAN)[:, 0], y - (x - x.mean(0)) @ slopes)


@pytest.mark.parametrize(("lift", "told"), [(0.1, [("zoom", 10)]), (0.0, [("stretch_x", 10)])])
def test_wider_and_taller_alike_is_larger(lift, told):
    logs = np.outer(TREATED, np.log1p([0.1, lift])) + np.random.default_rng(0).normal(0, 0.03, (len(WELL), 2))
    measures = [Measure(name, PER_CENT, 0.5) for name in ("stretch_x", "stretch_y")]
    found = Search(2 * logs, np.empty((len(WELL), 0)), PLAN, measures, np.ones(2, bool)).findings(["drug"], 1.0)
    assert [(each.does, round(each.effect)) for each in found] == told


def test_counts_and_amounts_read_as_people_write_them():
    columns = "plate,Metadata_Well", "mouse", "batch", "cage", "ID7"
    assert [counted(2, each) for each in columns] == ["2 wells", "2 mice", "2 batches", "2 cages", "2 values of ID7"]
    assert [amount(each, PER_CENT) for each in (12.3, 1.23, 0.123, -0.001)] == ["12%", "1.2%", "0.12%", "0.00%"]
