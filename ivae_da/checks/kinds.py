"""Whether the kinds (clusters) follow the labels, and whether the run's two halves find the same kinds."""

import numpy as np
from torch import Tensor

from ivae_da.analysis.kinds import CLUSTERING, MOST_FITTED, Kinds, fit_kinds, kept_kinds
from ivae_da.checks.agreement import grade
from ivae_da.checks.record import Line
from ivae_da.checks.subject import Inquiry, Result, Subject
from ivae_da.data.labels import UNLABELLED
from ivae_da.identify import intervals
from ivae_da.identify.agreement import accuracy
from ivae_da.identify.clustering import find_kinds


def check_kinds(inquiry: Inquiry) -> Result | None:
    """Score the kinds that the run keeps, beside as many kinds that are found among the principal components."""
    kinds = kept_kinds(inquiry.subject.run)
    if kinds is None or kinds.found.count < 2:
        return None
    lines = []
    labels = inquiry.subject.data.y
    if labels is not None and (labels[inquiry.rows] != UNLABELLED).any():
        lines.append(_accuracy_line(inquiry, kinds, labels[inquiry.rows]))
    if inquiry.halves and kinds.made_by == CLUSTERING:  # the halves know nothing of what the user did
        lines.append(_repeat_line(inquiry, kinds))
    return Result(lines)


def _accuracy_line(inquiry: Inquiry, kinds: Kinds, labels: Tensor) -> Line:
    """Score the kinds against the labels (N,) of the held-out items, of which some may be missing."""
    subject = inquiry.subject
    known = labels != UNLABELLED
    assigned = {
        "value": kinds.assign(subject.model, inquiry.items, subject.embed(inquiry.items))[0],
        "pca": _pca_kinds(subject, kinds, inquiry.items),
    }
    shares = {name: accuracy(found[known.numpy()], labels[known]) for name, found in assigned.items()}
    note = f"{kinds.found.count} kinds against {len(subject.data.classes)} classes, matched one to one."
    line = _share_line("kinds.accuracy", "accuracy against the labels", "", shares, int(known.sum()), note)
    return line.against_baseline()


def _repeat_line(inquiry: Inquiry, kinds: Kinds) -> Line:
    """Score the share of the held-out items that the two halves sort alike."""
    shares = {
        "value": accuracy(*(_kinds_of_half(half, kinds, inquiry.items) for half in inquiry.halves)),
        "pca": accuracy(*(_pca_kinds(half, kinds, inquiry.items) for half in inquiry.halves)),
    }
    note = "Each half's model was asked for the same number of kinds, and found them in its own training rows."
    return _share_line("kinds.repeat", "agreement between halves", grade(shares), shares, len(inquiry.rows), note)


def _share_line(key: str, name: str, verdict: str, shares: dict[str, float], items: int, note: str) -> Line:
    interval = intervals.of_share(shares["value"], items)
    return Line.scored(key, "Kinds", name, verdict, shares, items=items, note=note, interval=interval)


def _pca_kinds(subject: Subject, like: Kinds, items: Tensor) -> np.ndarray:
    """Find as many kinds among the training items' principal components, and return the kind (N,) of each item."""
    data = subject.fitted_on.data
    points = subject.pca.encode(data.items(subject.model.rows(data, "train", MOST_FITTED))).numpy()
    found = find_kinds(points, min(like.found.count, len(points)), with_evidence=False)
    return found.assign(subject.pca.encode(items).numpy())[0]


def _kinds_of_half(half: Subject, like: Kinds, items: Tensor) -> np.ndarray:
    """Find as many kinds with one half's model in its training rows, and return the kind (N,) of each item."""
    data = half.fitted_on.data
    kinds = fit_kinds(half.model, data, min(like.found.count, len(data.train)), like.size, like.pose)
    return kinds.assign(half.model, items)[0]
