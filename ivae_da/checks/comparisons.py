"""Whether the latents and the kinds agree with those of other runs, and between the run's own two halves."""

import math
from collections.abc import Mapping
from enum import StrEnum

import numpy as np
import torch
from torch import Tensor

from ivae_da.analysis.kinds import FITTED, Kinds, fit_kinds, kept_kinds
from ivae_da.checks.record import AGAINST, REPEAT, Check, Line
from ivae_da.checks.subject import MAX_LISTED, Codes, Inquiry, Subject
from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import UNLABELLED
from ivae_da.identify import intervals
from ivae_da.identify.agreement import (
    MIN_ROWS,
    Agreement,
    accuracy,
    linear_relation,
    mcc,
    repeats_through_halves,
)
from ivae_da.identify.clustering import find_kinds
from ivae_da.identify.sources import within
from ivae_da.models.latents import FOUND, HIGH, SHAPE, TOP, places
from ivae_da.settings import parse_part
from ivae_da.store import BaseRun, beginnings

BLENDS = 0.3

PARTIAL = 0.7
LEAD = 0.02  # over the untrained model
MAX_CONDITION_NUMBER = 100
MIN_MATCHED = 10
ROWS_TO_MATCH, ROWS_TO_FIT = 1.5, 5  # for each column that is compared


class Overlap(StrEnum):
    """How two runs are related. A check stores the value."""

    SAME = "the same run"
    SHARED = "shares training rows"
    RELATED = "shares its starting weights"
    DISJOINT = "disjoint"
    UNKNOWN = "unknown"


REPEATS = 0.01  # a few items occur twice in many sets
NOTES = {
    Overlap.SAME: "A run agrees with itself whatever it has learned, so these scores say nothing.",
    Overlap.SHARED: "Runs can agree on the accidents of the rows that they share, so this gives no latent its status.",
    Overlap.RELATED: "Runs keep some of their first axes, so this gives no latent its status. Use another --seed.",
    Overlap.DISJOINT: "",
    Overlap.UNKNOWN: "The training data was not found, so this gives no latent its status.",
}


def check_comparisons(inquiry: Inquiry, check: Check) -> None:
    if not inquiry.others and not inquiry.halves:
        return
    subject, rows = inquiry.subject, inquiry.rows
    overlaps = [
        _compare(check, f"{AGAINST}{number}", f"Against {other.name}", subject, other, rows)
        for number, other in enumerate(inquiry.others, 1)
    ]
    if inquiry.halves:
        first, second = inquiry.halves
        section = f"Between halves [{first.run.digest[:3]}{second.run.digest[:3]}]"
        if not inquiry.earlier or section not in inquiry.earlier.sections():  # else it is kept, which saves seconds
            _compare(check, REPEAT, section, first, second, rows)
    check.conclusion += " Agreement between runs shows stability and nothing more: compare it with PCA's."
    if not can_match(len(rows), subject.settings.latents):
        return
    kinds = inquiry.model.template_kinds(inquiry.items)
    ours = _latents(subject, rows, kinds)[:, [latent.index for latent in check.latents]]
    most = min(MAX_LISTED, max(TOP, subject.settings.latents, *(each.settings.latents for each in inquiry.others)))
    found = [mcc(ours, _latents(other, rows, kinds)[:, :most]) for other in inquiry.others]
    disjoint = [each for each, overlap in zip(found, overlaps) if overlap is Overlap.DISJOINT]
    if inquiry.halves:
        disjoint.append(
            repeats_through_halves(ours, *(_latents(half, rows, kinds)[:, :most] for half in inquiry.halves))
        )
    check.disjoint = bool(disjoint)
    for place, latent in enumerate(check.latents):
        latent.reproduces = float(np.mean([each.per_latent[place] for each in disjoint or found]))
        inquiry.evidence.blends[latent.index] = {
            check.latents[i].index for each in disjoint for i in _blended(each, place)
        }


def check_verdicts(inquiry: Inquiry, check: Check) -> None:
    """A closed-form fit has compared its own halves. Where runs on disjoint rows are given, the lower score counts."""
    summary, evidence = inquiry.model.summary, inquiry.evidence
    check.name_latents(summary.factors if summary.verdicts else [])
    tested = [(latent, each) for latent, each in zip(check.latents, summary.verdicts) if each.repeats is not None]
    if not tested:
        return
    has_others = check.disjoint and bool(inquiry.others)
    for latent, verdict in tested:
        latent.reproduces = min(verdict.repeats or 0, latent.reproduces or 0) if has_others else verdict.repeats
        evidence.blends[latent.index], evidence.partners[latent.index] = set(), verdict.partners
    check.disjoint, count = True, sum(each.status != "mixes" for _, each in tested)
    note = "Each half of the training items was fitted alone, and the two were compared on the held-out items."
    words = "high" if count >= len(tested) / 2 else "partial" if count else "low"
    check.lines.append(
        Line(
            "halves",
            "Between the fit's halves",
            "latents that repeat",
            words,
            value=count,
            needed=len(tested),
            note=note,
        )
    )


def can_match(rows: int, latents: int) -> bool:
    return rows >= rows_needed(min(TOP, latents))


def _compare(check: Check, prefix: str, section: str, first: Subject, second: Subject, rows: Tensor) -> Overlap:
    """Add a section, and return how the two runs' training rows are related."""
    (shared, overlap), start = overlap_line(f"{prefix}.shared", section, first, second), len(check.lines) + 1
    check.lines.append(shared)
    if len(rows) < MIN_ROWS:
        check.lines.append(Line.unscored(f"{prefix}.strong", section, "strong MCC", len(rows), MIN_ROWS))
        return overlap
    items = second.data.items(rows)
    top, prior = second.top_latents(items), second.prior_latents(items)
    has_baselines = first.training is not None and second.training is not None
    if not has_baselines:  # both would be fitted on this data, and agree for that reason alone
        top, prior = {"value": top["value"]}, prior and {"value": prior["value"]}
    add_agreement(check, prefix, section, first, first.data.items(rows), top, prior)
    if not has_baselines:
        check.lines[start].note = "No baselines: the training data of one of the runs was not found."
    for line in check.lines[start:] if overlap is Overlap.SAME else []:
        line.verdict = overlap.value
    return overlap


def _latents(other: Subject, rows: Tensor, kinds: Tensor) -> Tensor:
    """Those of shape count within kinds, since runs divide a kind's form between picture and warp differently."""
    return within(
        other.model.embed(other.data.take(rows)), kinds, torch.tensor(list(other.model.latents.role == SHAPE))
    )


def _blended(agreement: Agreement, place: int) -> list[int]:
    """This run's latents that correlate with this one's match in the other run."""
    match = agreement.matches[place]
    return [] if match < 0 else np.flatnonzero(abs(agreement.correlation[:, match]) >= BLENDS).tolist()


def rows_needed(columns: int, rows_each: float = ROWS_TO_MATCH) -> int:
    return max(MIN_MATCHED, math.ceil(rows_each * columns))


def grade(scores: Mapping[str, float]) -> str:
    value = scores["value"]
    if value >= PARTIAL and scores.get("untrained", -1) >= min(HIGH, value - LEAD):
        return "the untrained model reaches it too"
    return "high" if value >= HIGH else "partial" if value >= PARTIAL else "low"


def add_agreement(
    check: Check,
    prefix: str,
    section: str,
    subject: Subject,
    items: Tensor,
    their_top: Codes,
    their_prior: Codes | None,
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
    compared = [("", "delivered axes", subject.top_latents(items), their_top)]
    if our_prior and their_prior and subject.model.fitted_prior.has_own_axes:
        compared.append(("_prior", "the prior's axes", our_prior, their_prior))
    for suffix, axes, ours, theirs in compared:
        agreements = {name: mcc(ours[name], z) for name, z in theirs.items()}
        columns = max(agreements["value"].correlation.shape)
        for kind, rows_each in (("strong", ROWS_TO_MATCH), ("weak", ROWS_TO_FIT)):
            scores = {name: getattr(each, kind) for name, each in agreements.items()}
            interval = intervals.of_correlation(scores["value"], scored)
            add(kind + suffix, f"{kind} MCC, {axes}", scores, rows_needed(columns, rows_each), interval)
        check.correlations[f"{section}, {axes}"] = agreements["value"].correlation.round(4).tolist()
    if not our_prior or not their_prior:
        return

    family = subject.model.fitted_prior.family
    relations = {
        name: linear_relation(family.statistics(our_prior[name]), family.statistics(theirs))
        for name, theirs in their_prior.items()
    }
    needed = rows_needed(len(family.kinds) * their_prior["value"].shape[1], ROWS_TO_FIT)
    for i, kind in enumerate(family.kinds):
        scores = {name: relation.r_squared[i] for name, relation in relations.items()}
        interval = intervals.of_fit(scores["value"], scored)
        add(f"relation.{kind}", f"Eq. 8: R squared for {kind}", scores, needed, interval)
    numbers = {name: relation.condition_number for name, relation in relations.items()}
    line = add("condition_number", "Eq. 8: condition number of A", numbers, needed, None)
    if line.value is not None:
        line.verdict = "invertible" if line.value < MAX_CONDITION_NUMBER else "nearly singular"


def overlap_line(key: str, section: str, first: Subject, second: Subject) -> tuple[Line, Overlap]:
    share = 1.0 if first.run.digest == second.run.digest else _shared(first, second)
    overlap = _overlap(first.run, second.run, share)
    return Line(
        key, section, "share of training rows in common", overlap.value, value=share, note=NOTES[overlap]
    ), overlap


def _overlap(first: BaseRun, second: BaseRun, share: float | None) -> Overlap:
    if first.digest == second.digest:
        return Overlap.SAME
    if {first.digest, *first.record.ancestors} & {second.digest, *second.record.ancestors}:
        return Overlap.RELATED
    if share is None or share > REPEATS:
        return Overlap.UNKNOWN if share is None else Overlap.SHARED
    ours, theirs = ({*run.record.beginnings, *beginnings(run.model)} for run in (first, second))
    return Overlap.RELATED if ours & theirs else Overlap.DISJOINT


def _shared(first: Subject, second: Subject) -> float | None:
    """Of the smaller set of training rows. One file has the same row numbers however it is read."""
    ours, theirs = first.training, second.training
    if ours is not None and theirs is not None and _is_one_source(ours, theirs):
        return _share(ours.train.numpy(), theirs.train.numpy())
    if first.seen is not None and second.seen is not None:
        return _share(first.seen, second.seen)
    records = first.run.record, second.run.record
    if len({(record.fingerprint, record.options.split_seed) for record in records}) > 1:
        return None
    (ours_at, our_parts), (theirs_at, their_parts) = (parse_part(record.config.part or "1/1") for record in records)
    places = range(our_parts * their_parts)
    common = sum(place % our_parts == ours_at - 1 and place % their_parts == theirs_at - 1 for place in places)
    return common / min(our_parts, their_parts)


def _is_one_source(first: Dataset, second: Dataset) -> bool:
    is_one_file = first.location is not None and (first.location, len(first)) == (second.location, len(second))
    return is_one_file or first.fingerprint == second.fingerprint


def _share(first: np.ndarray, second: np.ndarray) -> float:
    return len(np.intersect1d(first, second)) / min(len(first), len(second))


def check_kinds(inquiry: Inquiry, check: Check) -> None:
    subject, rows = inquiry.subject, inquiry.rows
    kinds, labels = kept_kinds(subject.run), subject.data.y
    if kinds is None or kinds.found.count < 2:
        return
    if labels is not None and (known := labels[rows] != UNLABELLED).any():
        scores = {
            "value": kinds.assign(subject.model.embed(inquiry.items))[0],
            "pca": _pca_kinds(subject, kinds, inquiry.items),
        }
        shares = {name: accuracy(found[known.numpy()], labels[rows][known]) for name, found in scores.items()}
        note = f"{kinds.found.count} kinds against {len(subject.data.classes)} classes, matched one to one."
        line = _share_line("kinds.accuracy", "accuracy against the labels", "", shares, int(known.sum()), note)
        check.lines.append(line.against_pca())
    if inquiry.halves:
        found = [_own_kinds(half, kinds, inquiry.items) for half in inquiry.halves]
        shares = {
            "value": accuracy(*found),
            "pca": accuracy(*(_pca_kinds(half, kinds, inquiry.items) for half in inquiry.halves)),
        }
        note = "Each half's model finds as many kinds in its own rows."
        check.lines.append(
            _share_line("kinds.repeat", "agreement between halves", grade(shares), shares, len(rows), note)
        )


def _share_line(key: str, name: str, verdict: str, shares: dict[str, float], items: int, note: str) -> Line:
    return Line.scored(
        key, "Kinds", name, verdict, shares, items=items, note=note, interval=intervals.of_share(shares["value"], items)
    )


def _pca_kinds(subject: Subject, kinds: Kinds, items: Tensor) -> np.ndarray:
    data = subject.fitted_on.data
    points = subject.pca.encode(data.items(subject.model.rows(data, "train", FITTED))).numpy()
    return find_kinds(points, min(kinds.found.count, len(points))).assign(subject.pca.encode(items).numpy())[0]


def _own_kinds(half: Subject, like: Kinds, items: Tensor) -> np.ndarray:
    data = half.fitted_on.data
    kinds = fit_kinds(half.model, data, min(like.found.count, len(data.train)), like.size, like.pose)
    return kinds.assign(half.model.embed(items))[0]


def check_shape(inquiry: Inquiry, check: Check) -> None:
    """Only for found axes. Aimed ones agree whatever was learned, since their aims are fixed."""
    table = inquiry.model.latents
    chosen = places((table.role == SHAPE) & ~table.is_fine & (table.origin == FOUND))
    if not inquiry.halves or not chosen or len(inquiry.rows) < MIN_ROWS:
        return
    kinds, items = inquiry.model.template_kinds(inquiry.items), len(inquiry.rows) // 2
    codes = {
        "value": [half.model.embed(inquiry.items)[:, chosen] for half in inquiry.halves],
        "pca": [half.pca.encode(inquiry.items)[:, : len(chosen)] for half in inquiry.halves],
    }
    scores = {name: mcc(within(one, kinds), within(two, kinds)).strong for name, (one, two) in codes.items()}
    name, interval = "strong MCC of the found modes between halves", intervals.of_correlation(scores["value"], items)
    check.lines.append(
        Line.scored("shape.repeat", "Shape", name, grade(scores), scores, items=items, interval=interval)
    )
