"""The lines that compare a model's latents with another set, for the same items."""

import math
from collections.abc import Mapping

from torch import Tensor

from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import Codes, Subject
from ivae_da.identify import intervals
from ivae_da.identify.agreement import MIN_ROWS, linear_relation, mcc

HIGH, PARTIAL = 0.9, 0.7
LEAD = 0.02  # over the untrained model
MAX_CONDITION_NUMBER = 100
MIN_MATCHED = 10
ROWS_TO_MATCH, ROWS_TO_FIT = 1.5, 5  # for each column that is compared


def rows_needed(columns: int, rows_each: float = ROWS_TO_MATCH) -> int:
    return max(MIN_MATCHED, math.ceil(rows_each * columns))


def grade(scores: Mapping[str, float]) -> str:
    value = scores["value"]
    if value >= PARTIAL and scores.get("untrained", -1) >= min(HIGH, value - LEAD):
        return "the untrained model reaches it too"
    return "high" if value >= HIGH else "partial" if value >= PARTIAL else "low"


def add_agreement(
    check: Check, prefix: str, section: str, subject: Subject, items: Tensor, their_top: Codes, their_prior: Codes
) -> None:
    """Score each column that they have. Half of the items are fitted on, and the others scored."""
    scored = len(items) // 2

    def add(key: str, name: str, scores: Mapping[str, float], needed: int, interval: list[float] | None) -> Line:
        line = Line.scored(f"{prefix}.{key}", section, name, grade(scores), scores, items=scored, interval=interval)
        if len(items) < needed:
            line = Line.unscored(line.key, section, name, len(items), needed)
        check.lines.append(line)
        return line

    assert len(items) >= MIN_ROWS
    our_prior = subject.prior_latents(items)
    for suffix, axes, ours, theirs in (
        ("", "delivered axes", subject.top_latents(items), their_top),
        ("_prior", "the prior's axes", our_prior, their_prior),
    ):
        agreements = {name: mcc(ours[name], z) for name, z in theirs.items()}
        columns = max(agreements["value"].correlation.shape)
        for kind, rows_each in (("strong", ROWS_TO_MATCH), ("weak", ROWS_TO_FIT)):
            scores = {name: getattr(each, kind) for name, each in agreements.items()}
            interval = intervals.of_correlation(scores["value"], scored)
            add(kind + suffix, f"{kind} MCC, {axes}", scores, rows_needed(columns, rows_each), interval)
        check.correlations[f"{section}, {axes}"] = agreements["value"].correlation.round(4).tolist()

    family = subject.trained.prior.family
    relations = {
        name: linear_relation(family.statistics(our_prior[name]), family.statistics(theirs))
        for name, theirs in their_prior.items()
    }
    needed = rows_needed(len(family.kinds) * their_prior["value"].shape[1], ROWS_TO_FIT)
    for i, kind in enumerate(family.kinds):
        scores = {name: relation.r_squared[i] for name, relation in relations.items()}
        add(
            f"relation.{kind}",
            f"Eq. 8: R squared for {kind}",
            scores,
            needed,
            intervals.of_fit(scores["value"], scored),
        )
    numbers = {name: relation.condition_number for name, relation in relations.items()}
    line = add("condition_number", "Eq. 8: condition number of A", numbers, needed, None)
    if line.value is not None:
        line.verdict = "invertible" if line.value < MAX_CONDITION_NUMBER else "nearly singular"
