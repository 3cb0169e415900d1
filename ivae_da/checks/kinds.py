"""Whether the kinds match the labels, and whether the kinds and the latents of shape repeat between runs."""

import numpy as np
from torch import Tensor

from ivae_da.analysis.kinds import FITTED, find_kinds
from ivae_da.checks.agreement import grade
from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import Inquiry, Subject
from ivae_da.data.labels import UNLABELLED
from ivae_da.identify import intervals
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.identify.clustering import accuracy
from ivae_da.models.local import local_count
from ivae_da.runs.kinds import RunKinds, fit_kinds

SECTION = "Kinds"


def check_kinds(inquiry: Inquiry, check: Check) -> None:
    subject, rows = inquiry.subject, inquiry.rows
    kinds, labels = subject.run.kinds, subject.data.y
    if kinds is None or kinds.found.count < 2:
        return
    if labels is not None and (known := labels[rows] != UNLABELLED).any():
        scores = {
            "value": kinds.assign(subject.trained.encode(inquiry.items))[0],
            "pca": _pca_kinds(subject, kinds, inquiry.items),
        }
        shares = {name: accuracy(found[known.numpy()], labels[rows][known]) for name, found in scores.items()}
        verdict = "above PCA" if shares["value"] > shares["pca"] else "not above PCA"
        note = f"{kinds.found.count} kinds against {len(subject.data.classes)} classes, matched one to one."
        check.lines.append(
            _share_line("kinds.accuracy", "accuracy against the labels", verdict, shares, int(known.sum()), note)
        )
    if inquiry.halves:
        found = [_own_kinds(half, kinds, inquiry.items) for half in inquiry.halves]
        share = accuracy(*found)
        note = "Each half's model finds as many kinds in its own rows."
        check.lines.append(
            _share_line(
                "kinds.repeat", "agreement between halves", grade({"value": share}), {"value": share}, len(rows), note
            )
        )


def _share_line(key: str, name: str, verdict: str, shares: dict[str, float], items: int, note: str) -> Line:
    return Line.scored(
        key, SECTION, name, verdict, shares, items=items, note=note, interval=intervals.of_share(shares["value"], items)
    )


def _pca_kinds(subject: Subject, kinds: RunKinds, items: Tensor) -> np.ndarray:
    data = subject.fitted_on.data
    points = subject.pca.encode(data.items(subject.trained.rows(data, "train", FITTED))).numpy()
    return find_kinds(points, min(kinds.found.count, len(points))).assign(subject.pca.encode(items).numpy())[0]


def _own_kinds(half: Subject, like: RunKinds, items: Tensor) -> np.ndarray:
    data = half.fitted_on.data
    kinds = fit_kinds(
        half.trained, half.run.summary, data, min(like.found.count, len(data.train)), like.size, like.pose
    )
    return kinds.assign(half.trained.encode(items))[0]


def check_shape(inquiry: Inquiry, check: Check) -> None:
    if not inquiry.halves or not inquiry.summary.shape_names or len(inquiry.rows) < MIN_ROWS:
        return
    codes = []
    for half in inquiry.halves:
        start = half.trained.roles.index("shape")
        codes.append(half.trained.encode(inquiry.items)[:, start : start + local_count(half.trained.model)])
    value, items = mcc(codes[0], codes[1]).strong, len(inquiry.rows) // 2
    rest = {"items": items, "interval": intervals.of_correlation(value, items)}
    check.lines.append(
        Line.scored(
            "shape.repeat",
            "Shape",
            "strong MCC of the named latents between halves",
            grade({"value": value}),
            {"value": value},
            **rest,
        )
    )
