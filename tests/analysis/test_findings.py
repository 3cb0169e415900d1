"""From latents with known causes to findings."""

import numpy as np
import pytest
from statsmodels.regression.linear_model import OLS

from ivae_da.analysis.contrast.design import Design
from ivae_da.analysis.contrast.findings import Search
from ivae_da.analysis.contrast.holding import held_still
from ivae_da.analysis.contrast.measures import PER_CENT, Measure
from ivae_da.analysis.contrast.nouns import count_in_words
from ivae_da.analysis.contrast.words import amount

WELL = np.arange(16 * 40) // 40
TREATED = WELL % 2
DESIGN = Design.of(TREATED, WELL, WELL // 8)
MEASURES = [Measure("area", PER_CENT), Measure("grey total", PER_CENT), *[None] * 8]
NO_KINDS = np.empty((len(WELL), 0))


def search(random, larger=0.0, more=0.0, other=0.0, tested=True):
    """Return the search of an experiment with two kinds, two measurements of area, and eight learned latents.

    Every latent differs between the kinds. The drug makes cells `larger`, which the measurements and four learned
    latents follow with noise. It makes `more` of them the second kind, and moves the last latent by `other`.
    """
    size = np.log1p(larger) * TREATED + random.normal(0, 0.02, 16)[WELL] + random.normal(0, 0.08, len(WELL))
    is_second_kind = random.random(len(WELL)) < 0.2 + more * TREATED
    members = np.eye(2)[is_second_kind.astype(int)]
    learned = random.normal(size=(len(WELL), 8)) + 4 * members[:, 1:]
    learned[:, :4] += 10 * size[:, None]
    learned[:, -1] += other * TREATED
    area = 100 * np.exp(2 * size[:, None] + random.normal(0, 0.03, (len(WELL), 2))) * (1 + 0.3 * members[:, 1:])
    return Search(np.column_stack([area, learned]), members, DESIGN, MEASURES, np.broadcast_to(tested, 12))


def findings_of(search):
    """Return the findings that single tests give, without any from the overall test."""
    return search.findings(["drug"], overall_p=1.0)


def subjects(findings):
    return [finding.about for finding in findings]


def last_of_each_cause(findings):
    return list({finding.number: finding for finding in findings}.values())


def covers(finding, truth):
    """Return whether a finding's interval holds the truth. Where it has one within kinds, that one counts."""
    _, low, high = finding.within_kinds or (finding.effect, finding.low, finding.high)
    return low < truth < high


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
    random = np.random.default_rng(0)
    truth = {"kinds": 30, "size": 10, "direction": 1}
    draws = [last_of_each_cause(findings_of(search(random, **planted))) for _ in range(60)]
    assert np.mean([subjects(findings) == causes for findings in draws]) >= 0.9
    for cause in causes:
        of_cause = [finding for findings in draws for finding in findings if finding.about == cause]
        assert np.mean([covers(finding, truth[cause]) for finding in of_cause]) >= 0.88


def test_an_overall_size_that_the_shares_account_for_is_told_first_and_as_one_finding_with_them():
    size, shares = findings_of(search(np.random.default_rng(0), more=0.5))
    assert (size.about, size.number) == ("size", 1)
    assert (shares.about, shares.number) == ("kinds", 1)
    area_ratio = (1 + 0.3 * 0.7) / (1 + 0.3 * 0.2)  # the second kind has 30% more area, and its share goes to 70%
    assert size.low < 100 * (np.sqrt(area_ratio) - 1) < size.high
    assert size.within_kinds[1] < 0 < size.within_kinds[2]


def test_what_follows_the_size_is_told_with_it():
    (size,) = findings_of(search(np.random.default_rng(0), larger=0.15))
    assert size.latents == [0]
    assert size.along == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("other", "causes"), [(0, ["size"]), (1.5, ["size", "direction"])])
def test_a_latent_that_follows_the_length_of_larger_objects_is_no_second_cause(other, causes):
    random = np.random.default_rng(0)
    length = 0.2 * TREATED + random.normal(0, 0.08, len(WELL))
    elongation = random.normal(0.5, 0.25, len(WELL))
    learned = 10 * length + other * TREATED + random.normal(0, 0.3, len(WELL))
    values = np.column_stack([100 * np.exp(2 * length - elongation), np.exp(elongation), learned])
    measures = [Measure("area", PER_CENT, edge_tolerance=3), Measure("elongation", PER_CENT, edge_tolerance=3), None]
    found = Search(values, NO_KINDS, DESIGN, measures, np.ones(3, bool))
    assert subjects(findings_of(found)) == causes


def test_a_difference_of_the_size_that_could_be_missed_is_found_four_times_in_five():
    random = np.random.default_rng(0)
    only_area = np.arange(12) == 0
    per_cent = []
    for _ in range(20):
        ((what, missed, unit),) = search(random, tested=only_area).could_miss(0)
        assert (what, unit) == ("size", PER_CENT)
        per_cent.append(missed)
    larger = np.median(per_cent) / 100
    power = np.mean([bool(findings_of(search(random, larger, tested=only_area))) for _ in range(100)])
    assert 0.68 < power < 0.92


def test_groups_that_share_no_kind_are_compared_over_all_kinds():
    random = np.random.default_rng(0)
    # Only with the smaller spread is the difference in size large enough to divide the items into two kinds.
    for spread, causes, divides in ((0.1, ["size"], True), (0.4, ["size", "kinds"], False)):
        values = 100 * np.exp(0.4 * TREATED[:, None] + random.normal(0, spread, (len(WELL), 10)))
        found = Search(values, np.eye(2)[TREATED], DESIGN, [MEASURES[0], *[None] * 9], np.ones(12, bool))
        findings = findings_of(found)
        assert found.is_within == [False]
        assert subjects(findings) == causes
        size = findings[0]
        assert size.low < 100 * np.expm1(0.2) < size.high
        assert size.moves_shares == divides


def test_slight_changes_in_many_latents_are_one_finding_without_an_amount():
    random = np.random.default_rng(1)
    many = 60
    values = random.normal(size=(len(WELL), many)) + 0.08 * TREATED[:, None]
    found = Search(values, NO_KINDS, DESIGN, [None] * many, np.ones(many, bool))
    (finding,) = found.findings(["drug"], found.overall_p())
    assert finding.about == "many"
    assert finding.effect is None


def test_holding_still_takes_statsmodels_slopes_within_units():
    random = np.random.default_rng(0)
    x = random.normal(size=(len(WELL), 2)) + 3 * TREATED[:, None]
    y = x @ [1.0, -2.0] + 5 * random.normal(size=16)[WELL] + random.normal(size=len(WELL))
    slopes = OLS(y, np.column_stack([x, np.eye(16)[WELL]])).fit().params[:2]
    np.testing.assert_allclose(held_still(y[:, None], x, DESIGN)[:, 0], y - (x - x.mean(0)) @ slopes)


@pytest.mark.parametrize(("lift", "told"), [(0.1, [("zoom", 10)]), (0.0, [("stretch_x", 10)])])
def test_wider_and_taller_alike_is_larger(lift, told):
    logs = np.outer(TREATED, np.log1p([0.1, lift])) + np.random.default_rng(0).normal(0, 0.03, (len(WELL), 2))
    measures = [Measure(name, PER_CENT, 0.5) for name in ("stretch_x", "stretch_y")]
    findings = findings_of(Search(2 * logs, NO_KINDS, DESIGN, measures, np.ones(2, bool)))
    assert [(finding.does, round(finding.effect)) for finding in findings] == told


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ("plate,Metadata_Well", "2 wells"),
        ("well,plate", "2 wells"),
        ("mouse", "2 mice"),
        ("batch", "2 batches"),
        ("cage", "2 cages"),
        ("ID7", "2 values of ID7"),
    ],
)
def test_counts_read_as_people_write_them(column, words):
    assert count_in_words(2, column) == words


@pytest.mark.parametrize(("value", "words"), [(12.3, "12%"), (1.23, "1.2%"), (0.123, "0.12%"), (-0.001, "0.00%")])
def test_amounts_read_as_people_write_them(value, words):
    assert amount(value, PER_CENT) == words
