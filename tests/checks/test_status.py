"""Which status each kind of evidence earns, and how the checks' evidence gets there."""

import pytest

from ivae_da.checks.record import Answers, Check, Latent, Line, ranges
from ivae_da.checks.subject import Evidence, Result
from ivae_da.checks.verdicts import decide
from ivae_da.models.status import LatentEvidence, Pinning, status_of

SEPARATED = {"separated": True, "trained_well": True}


@pytest.mark.parametrize(
    ("evidence", "status"),
    [
        # Before any test.
        ({}, "untested"),
        ({"is_measurement": True}, "measured"),
        ({"is_measurement": True, "repeats": 0.2}, "measured"),
        # A latent that carries nothing, or of a model that collapsed, earns nothing.
        ({"informative": False, "repeats": 0.99, **SEPARATED}, "inactive"),
        ({"informative": False, "is_measurement": True}, "inactive"),
        ({"collapsed": True, "repeats": 0.99, **SEPARATED}, "inactive"),
        ({"collapsed": True, "pinning": Pinning.FOLLOWS}, "inactive"),
        # A pinned latent goes by its own test, for which no repeating makes up.
        ({"pinning": Pinning.FOLLOWS, "repeats": 0.2}, "identified"),
        ({"pinning": Pinning.FOLLOWS_ON_AVERAGE, "repeats": 0.99}, "on average"),
        ({"pinning": Pinning.DOES_NOT_FOLLOW, "repeats": 0.99, **SEPARATED}, "fails"),
        ({"pinning": Pinning.FOLLOWS, "informative": False}, "identified"),
        ({"pinning": Pinning.FOLLOWS_ON_AVERAGE, "informative": False}, "on average"),
        ({"pinning": Pinning.DOES_NOT_FOLLOW, "informative": False}, "inactive"),
        # Separation identifies a latent, but only in a model that trained well.
        (SEPARATED, "identified"),
        ({"separated": True}, "untested"),
        ({"separated": True, "repeats": 0.99}, "reproduces"),
        ({"separated": False, "trained_well": True}, "mixes"),
        # Only a latent of shape loses that verdict by failing to repeat.
        ({"repeats": 0.5, **SEPARATED}, "identified"),
        ({"is_shape": True, **SEPARATED}, "identified"),
        ({"is_shape": True, "repeats": 0.99, **SEPARATED}, "identified"),
        ({"is_shape": True, "repeats": 0.5, **SEPARATED}, "mixes"),
        # Any other latent goes by whether it repeats.
        ({"repeats": 0.9}, "reproduces"),
        ({"repeats": 0.89}, "mixes"),
        ({"repeats": 0.0}, "mixes"),
        ({"repeats": 0.99, "separated": False}, "reproduces"),
    ],
)
def test_evidence_earns_its_status(evidence, status):
    assert status_of(LatentEvidence(**{"informative": True, **evidence})) == status


def check_of(*repeats, **fields):
    """Return a check of informative latents that repeat this well."""
    return Check(latents=[Latent(i, 1.0, True, None, reproduces=score) for i, score in enumerate(repeats)], **fields)


@pytest.mark.parametrize(
    ("pinning", "status"),
    [(Pinning.FOLLOWS, "identified"), (Pinning.FOLLOWS_ON_AVERAGE, "on average"), (Pinning.DOES_NOT_FOLLOW, "fails")],
)
def test_no_repeating_makes_up_for_a_pinned_latents_own_test(pinning, status):
    check = check_of(0.99, 0.99, disjoint=True)
    decide(check, Evidence(pinned={0: pinning}))
    assert [latent.status for latent in check.latents] == [status, "reproduces"]


def test_agreement_with_a_run_that_is_not_disjoint_gives_no_status():
    check = check_of(0.99, 0.2, disjoint=False)
    decide(check, Evidence())
    assert check.with_status("untested") == [0, 1]


def test_a_latent_mixes_with_its_partners_or_else_with_the_unsettled_latents_that_it_blends_with():
    check = check_of(0.5, 0.5, 0.5, 0.99, disjoint=True, summary=Answers("yes", [], ""))
    decide(check, Evidence(separated={2: True}, partners={0: [3], 3: [0]}, blends={0: {1}, 1: {0, 1, 2}}))
    assert [latent.standing for latent in check.latents] == ["mixes with 4", "mixes with 1", "identified", "reproduces"]


def test_results_join_in_order_and_stay_as_they_were():
    first = Result([Line("a", "", "", "")], Evidence(collapsed=True, reproduces={0: 0.1, 1: 0.2}))
    second = Result([Line("b", "", "", "")], Evidence(reproduces={1: 0.9}))
    joined = first + second
    assert [line.key for line in joined.lines] == ["a", "b"]
    assert joined.evidence == Evidence(collapsed=True, reproduces={0: 0.1, 1: 0.9})
    assert first == Result([Line("a", "", "", "")], Evidence(collapsed=True, reproduces={0: 0.1, 1: 0.2}))


def test_latents_are_listed_from_one_with_long_stretches_as_ranges():
    assert ranges([6, 0, 1, 4, 5, 9]) == "1, 2, 5-7, 10"
