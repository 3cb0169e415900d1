"""The lines that compare a model's latents with another set, for the same items."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import Codes, Subject
from ivae_da.identify.agreement import Agreement, linear_relation, mcc

GRADES = ((0.9, "high"), (0.7, "partial"), (-np.inf, "low"))
MAX_CONDITION_NUMBER = 100


def add_agreement(
    check: Check, prefix: str, section: str, subject: Subject, items: Tensor, their_top: Codes, their_prior: Codes
) -> Agreement:
    """Score each column that they have, and return the model's agreement in delivered axes."""

    def add(key: str, name: str, scores: Mapping[str, float], verdict: str | None = None) -> None:
        verdict = verdict or next(grade for least, grade in GRADES if scores["value"] >= least)
        check.lines.append(Line.scored(f"{prefix}.{key}", section, name, verdict, scores))

    our_top, our_prior = subject.top_latents(items), subject.prior_latents(items)
    delivered = {name: mcc(our_top[name], theirs) for name, theirs in their_top.items()}
    factorised = {name: mcc(our_prior[name], theirs) for name, theirs in their_prior.items()}
    for suffix, axes, agreements in (("", "delivered axes", delivered), ("_prior", "the prior's axes", factorised)):
        add(f"strong{suffix}", f"strong MCC, {axes}", {name: each.strong for name, each in agreements.items()})
        add(f"weak{suffix}", f"weak MCC, {axes}", {name: each.weak for name, each in agreements.items()})
        check.correlations[f"{section}, {axes}"] = agreements["value"].correlation.round(4).tolist()

    family = subject.trained.prior.family
    relations = {
        name: linear_relation(family.statistics(our_prior[name]), family.statistics(theirs))
        for name, theirs in their_prior.items()
    }
    for i, kind in enumerate(family.kinds):
        r_squared = {name: relation.r_squared[i] for name, relation in relations.items()}
        add(f"relation.{kind}", f"Eq. 8: R squared for {kind}", r_squared)
    numbers = {name: relation.condition_number for name, relation in relations.items()}
    verdict = "invertible" if numbers["value"] < MAX_CONDITION_NUMBER else "nearly singular"
    add("condition_number", "Eq. 8: condition number of A", numbers, verdict)
    return delivered["value"]
