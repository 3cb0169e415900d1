"""Check the latents of any model, given as arrays: against other models' latents, and against true factors."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ivae_da.checks.agreement import Section, correlation_lines, relation_lines, rows_needed
from ivae_da.checks.array_files import Array, Factors, lined_up, read_factors, read_latents
from ivae_da.checks.comparisons import blended
from ivae_da.checks.factors import MIN_ITEMS, disentanglement_lines, verdict_on
from ivae_da.checks.record import AGAINST, TRUTH, Check, Latent, Line
from ivae_da.checks.subject import MAX_LISTED, Codes, Evidence, Result
from ivae_da.checks.verdicts import decide
from ivae_da.errors import UserError
from ivae_da.identify import intervals
from ivae_da.identify.agreement import correlations, mcc, renumbered, standardised
from ivae_da.identify.factors import associate
from ivae_da.models.status import HIGH
from ivae_da.nn.families import Gaussian

MOST_ITEMS = 20_000  # that are scored; more would only take longer
UNUSED_SPREAD = 0.05  # of the widest latent's. A narrower latent is inactive, unless it agrees with something


def check_latents(latents: Array, *others: Array, factors: Factors | None = None) -> Check:
    """Check any model's latents, and return the scores with their intervals, and each latent's status.

    All must hold the same items, on which no model should have been trained. Their rows are matched in order, unless
    two .csv files name their items in a column such as `file`.

    Arguments:
        latents: The latents to check, shaped (N, n), or a .npy or .csv file of them.
        others: Other models' latents (N, m). Each gives the MCC and Eq. 8's linear relation, and together they decide
            the statuses. They should come from models that were trained on other items, from other weights.
        factors: The true factors (N, k), as an array, a file, a DataFrame or columns by name. A column of words is
            taken as classes. They give the MCC with the truth, and the scores of disentanglement.
    """
    if not others and factors is None:
        raise UserError("give something to check the latents against: a second model's latents, or the true factors")
    inputs = [read_latents(source, f"array {number}") for number, source in enumerate((latents, *others), 1)]
    names = [given.title for given in inputs]
    frames = lined_up(inputs if factors is None else [*inputs, read_factors(factors)])
    if len(frames[0]) < rows_needed(1):
        raise UserError(f"{len(frames[0])} items are too few to check; it takes {rows_needed(1)}")
    rows = np.random.default_rng(0).permutation(len(frames[0]))[:MOST_ITEMS]
    truth = {} if factors is None else {str(name): column.to_numpy()[rows] for name, column in frames.pop().items()}
    ours, *theirs = (torch.from_numpy(frame.to_numpy()[rows]) for frame in frames)

    references = [ours, *theirs, *([_as_numbers(truth)] if truth else [])]
    is_active = [_is_active(z, [other for other in references if other is not z]) for z in (ours, *theirs)]
    found = Result()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a latent is constant")  # its status says so
        for number, (name, z) in enumerate(zip(names[1:], theirs), 1):
            found += _agreement(f"{AGAINST}{number}", f"Against {name}", ours[:, is_active[0]], z[:, is_active[number]])
        found += Result(evidence=_repetition(ours, theirs))
        if truth:
            found += _against_truth(ours, is_active[0], truth)

    check = Check(
        conclusion=_conclusion(names[0], len(rows), int((~is_active[0]).sum()), has_others=bool(others)),
        lines=found.lines,
        latents=_latents(ours, list(frames[0]), is_active[0], found.evidence),
        correlations=found.correlations,
        disjoint=bool(others),
        true_names=list(truth),
    )
    check.name_latents(found.matches)
    decide(check, found.evidence)
    return check


def _as_numbers(factors: dict[str, np.ndarray]) -> Tensor:
    """Return the factors as one array (N, k), with words numbered in their sorted order."""
    columns = [values if values.dtype.kind == "f" else renumbered(values) for values in factors.values()]
    return torch.from_numpy(np.column_stack(columns).astype(np.float64))


def _is_active(z: Tensor, references: list[Tensor]) -> Tensor:
    """Say which latents (n,) are in use. Units are unknown, so a narrow one counts if any reference has it too."""
    best = abs(correlations(z.numpy(), torch.cat(references, 1).numpy())).max(1)
    return (z.std(0) > UNUSED_SPREAD * z.std(0).max()) | torch.from_numpy(best >= HIGH)


def _with_control(z: Tensor) -> Codes:
    """Return latents (N, n) beside a random rotation of them, which holds the same information in other axes."""
    rotation, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(z.shape[1], z.shape[1])))
    return {"value": z, "mixed": torch.from_numpy(standardised(z.numpy()) @ rotation)}


def _agreement(prefix: str, title: str, ours: Tensor, theirs: Tensor) -> Result:
    """Return the lines on the MCC and on Eq. 8, for the statistics z and z^2 of a Gaussian prior."""
    section, codes = Section(prefix, title, len(ours)), _with_control(ours)
    others = dict.fromkeys(codes, theirs)
    relation = Result(relation_lines(section, Gaussian(), codes, others))
    return correlation_lines(section, "", "the given axes", codes, others) + relation


def _repetition(ours: Tensor, theirs: list[Tensor]) -> Evidence:
    """Score each latent by its mean correlation with its matches in the other models."""
    if not theirs or len(ours) < rows_needed(ours.shape[1]):
        return Evidence()
    agreements = [mcc(ours, z) for z in theirs]
    scores = np.mean([agreement.per_latent for agreement in agreements], 0).tolist()
    blends = {i: {other for agreement in agreements for other in blended(agreement, i)} for i in range(len(scores))}
    return Evidence(reproduces=dict(enumerate(scores)), blends=blends)


def _against_truth(z: Tensor, is_active: Tensor, factors: dict[str, np.ndarray]) -> Result:
    """Compare latents (N, n) with the true factors, each shaped (N,)."""
    truth = _as_numbers(factors)
    result = _agreement("truth", TRUTH, z[:, is_active], truth)
    if len(z) >= MIN_ITEMS:
        scored = z.std(0).argsort(descending=True, stable=True)[:MAX_LISTED].sort().values
        control = _with_control(z[:, scored[is_active[scored]]])["mixed"]
        result += Result(disentanglement_lines({"value": z[:, scored], "mixed": control}, truth))

    associations = associate(z, factors)
    lines = []
    for found in associations:
        line = Line(f"true.{found.factor}", "The true factors", found.factor, verdict_on(found), items=found.items)
        if found.latent is not None:
            line.value, line.interval = found.strength, intervals.of_correlation(found.strength, found.items)
        lines.append(line)
    agreement = mcc(z, truth)
    recovers = {int(i): float(agreement.per_latent[i]) for i in np.flatnonzero(agreement.matches >= 0)}
    return result + Result(lines, Evidence(recovers=recovers), [found.match for found in associations if found.match])


def _latents(z: Tensor, names: list[Any], is_active: Tensor, evidence: Evidence) -> list[Latent]:
    """Return a record of each latent, without its status. `names` has a number for a latent that has no name."""
    latents = []
    for i, (spread, name) in enumerate(zip(z.std(0).tolist(), names)):
        scores = evidence.reproduces.get(i), evidence.recovers.get(i)
        latents.append(Latent(i, spread, bool(is_active[i]), None, *scores, name=name if name != i else None))
    return latents


def _conclusion(name: str, items: int, narrow: int, has_others: bool) -> str:
    sentences = [
        f"The scores are those of {name}, on {items:,} items. The control, mixed, is a random rotation of its latents, "
        "so a score that the control reaches too says nothing about their axes."
    ]
    if narrow:
        sentences.append(f"The MCC and Eq. 8 leave out inactive latents, of which there are {narrow}.")
    if has_others:
        sentences.append("A latent that reproduces means something only if the models learned from different items.")
    else:
        sentences.append("The latents are untested, since there is no second model to compare them with.")
    return " ".join(sentences)
