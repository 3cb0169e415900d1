"""Whether the latents repeat: in other runs, in the run's two halves, and in the halves of a closed-form fit."""

import numpy as np
import torch
from torch import Tensor

from ivae_da.checks.agreement import rows_needed, score_agreement
from ivae_da.checks.overlap import Overlap, overlap_line
from ivae_da.checks.record import AGAINST, REPEAT, Line
from ivae_da.checks.subject import MAX_LISTED, Evidence, Inquiry, Result, Subject
from ivae_da.identify.agreement import MIN_ROWS, Agreement, mcc, repeats_through_halves
from ivae_da.identify.sources import within
from ivae_da.models.latents import SHAPE, TOP
from ivae_da.models.status import HIGH

MIN_BLEND = 0.3  # a latent blends with another if it correlates this much with the other's match in a second run


def check_comparisons(inquiry: Inquiry) -> Result | None:
    """Compare the run with each other run, and its halves with each other. Score how well each latent repeats."""
    if not inquiry.others and not inquiry.halves:
        return None
    subject, rows = inquiry.subject, inquiry.rows
    result = Result(
        conclusions=["Agreement between runs only shows that latents are stable, as PCA's are too, so compare the two."]
    )
    overlaps = []
    for number, other in enumerate(inquiry.others, 1):
        comparison, overlap = _compare(f"{AGAINST}{number}", f"Against {other.name}", subject, other, rows)
        result += comparison
        overlaps.append(overlap)
    if inquiry.halves:
        first, second = inquiry.halves
        section = f"Between halves [{first.run.digest[:3]}{second.run.digest[:3]}]"
        is_kept = inquiry.earlier is not None and section in inquiry.earlier.sections()  # which saves seconds
        if not is_kept:
            comparison, _ = _compare(REPEAT, section, first, second, rows)
            result += comparison
    if len(rows) >= rows_needed(min(TOP, subject.settings.latents)):
        result += Result(evidence=_repetition(inquiry, overlaps))
    return result


def _compare(prefix: str, section: str, first: Subject, second: Subject, rows: Tensor) -> tuple[Result, Overlap]:
    """Compare two runs on these rows. Return one section of lines, and how the runs are related."""
    shared, overlap = overlap_line(f"{prefix}.shared", section, first, second)
    if len(rows) < MIN_ROWS:
        unscored = Line.unscored(f"{prefix}.strong", section, "strong MCC", len(rows), MIN_ROWS)
        return Result([shared, unscored]), overlap

    items = second.data.items(rows)
    their_top = second.top_latents(items)
    their_prior = second.prior_latents(items)
    has_baselines = first.training is not None and second.training is not None
    if not has_baselines:  # both runs' baselines would be fitted to this data, and agree for that reason alone
        their_top = {"value": their_top["value"]}
        their_prior = {"value": their_prior["value"]} if their_prior else None
    scores = score_agreement(prefix, section, first, first.data.items(rows), their_top, their_prior)
    if not has_baselines:
        scores.lines[0].note = "No baselines: the training data of one of the runs was not found."
    if overlap is Overlap.SAME:
        for line in scores.lines:
            line.verdict = overlap.value
    return Result([shared]) + scores, overlap


def _repetition(inquiry: Inquiry, overlaps: list[Overlap]) -> Evidence:
    """Score each listed latent by its mean correlation with its matches. Only disjoint runs count, if there are any."""
    subject, rows, listed = inquiry.subject, inquiry.rows, inquiry.listed
    kinds = inquiry.model.template_kinds(inquiry.items)
    ours = _comparable_latents(subject, rows, kinds)[:, listed]
    sizes = [run.settings.latents for run in (subject, *inquiry.others)]
    candidates = min(MAX_LISTED, max(TOP, *sizes))

    def latents_of(other: Subject) -> Tensor:
        return _comparable_latents(other, rows, kinds)[:, :candidates]

    agreements = [mcc(ours, latents_of(other)) for other in inquiry.others]
    disjoint = [agreement for agreement, overlap in zip(agreements, overlaps) if overlap is Overlap.DISJOINT]
    if inquiry.halves:
        first, second = inquiry.halves
        disjoint.append(repeats_through_halves(ours, latents_of(first), latents_of(second)))

    reproduces, blends = {}, {}
    for place, index in enumerate(listed):
        reproduces[index] = float(np.mean([agreement.per_latent[place] for agreement in disjoint or agreements]))
        blends[index] = {listed[other] for agreement in disjoint for other in blended(agreement, place)}
    return Evidence(disjoint=bool(disjoint), reproduces=reproduces, blends=blends)


def _comparable_latents(subject: Subject, rows: Tensor, kinds: Tensor) -> Tensor:
    """Return a run's latents (N, n) of these rows, with each kind's mean taken from the latents of shape.

    That is needed because runs divide a kind's form between its picture and its warp in different ways.
    """
    is_shape = torch.tensor(list(subject.model.latents.role == SHAPE))
    return within(subject.model.embed(subject.data.take(rows)), kinds, is_shape)


def blended(agreement: Agreement, place: int) -> list[int]:
    """Return the places of our latents that correlate with the other run's match for our latent at `place`."""
    match = agreement.matches[place]
    if match < 0:
        return []
    return np.flatnonzero(abs(agreement.correlation[:, match]) >= MIN_BLEND).tolist()


def check_own_halves(inquiry: Inquiry) -> Result | None:
    """Report what a closed-form fit found when it compared its own two halves.

    Where the user has also given runs on disjoint rows, a latent gets the lower of its two scores.
    """
    summary, so_far = inquiry.model.summary, inquiry.evidence
    if not summary.verdicts:
        return None
    has_others = so_far.disjoint and bool(inquiry.others)
    reproduces, partners = {}, {}
    repeating = 0
    for index, verdict in zip(inquiry.listed, summary.verdicts):
        if verdict.repeats is None:
            continue
        reproduces[index] = min(verdict.repeats, so_far.reproduces[index]) if has_others else verdict.repeats
        partners[index] = verdict.partners
        if verdict.repeats >= HIGH:
            repeating += 1
    if not reproduces:
        return Result(matches=summary.factors)

    line = Line(
        "halves",
        "Between the fit's halves",
        "latents that repeat",
        _grade_count(repeating, len(reproduces)),
        value=repeating,
        needed=len(reproduces),
        note="Each half of the training items was fitted alone, and the two were compared on the held-out items.",
    )
    # The fit's own partners take the place of any blends that other runs suggested.
    no_blends: dict[int, set[int]] = {index: set() for index in reproduces}
    evidence = Evidence(disjoint=True, reproduces=reproduces, partners=partners, blends=no_blends)
    return Result([line], evidence, matches=summary.factors)


def _grade_count(repeating: int, tested: int) -> str:
    if repeating >= tested / 2:
        return "high"
    return "partial" if repeating else "low"
