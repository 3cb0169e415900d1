"""Whether two runs are independent. Their agreement is evidence only if they share neither rows nor first weights."""

from enum import StrEnum

import numpy as np

from ivae_da.checks.record import Line
from ivae_da.checks.subject import Subject
from ivae_da.data.dataset import Dataset
from ivae_da.settings import parse_part
from ivae_da.store import BaseRun, beginnings

MAX_SHARED = 0.01  # of the training rows of two runs that count as disjoint, since many sets hold a few items twice


class Overlap(StrEnum):
    """How two runs are related. A check stores the value, as the verdict of a line."""

    SAME = "the same run"
    SHARED = "shares training rows"
    RELATED = "shares its starting weights"
    DISJOINT = "disjoint"
    UNKNOWN = "unknown"


NOTES = {
    Overlap.SAME: "A run agrees with itself whatever it has learned, so these scores say nothing.",
    Overlap.SHARED: "Two runs can learn the same accidents from rows that they share, so this changes no status.",
    Overlap.RELATED: (
        "Two runs that start from the same weights keep some of the same axes, so this changes no status. "
        "Use another --seed."
    ),
    Overlap.DISJOINT: "",
    Overlap.UNKNOWN: "The training data was not found, so the runs may share rows, and this changes no status.",
}


def overlap_line(key: str, section: str, first: Subject, second: Subject) -> tuple[Line, Overlap]:
    """Find how two runs are related. Return the line that says so, and the relation."""
    share = 1.0 if first.run.digest == second.run.digest else _shared_rows(first, second)
    overlap = _relation(first.run, second.run, share)
    line = Line(key, section, "share of training rows in common", overlap.value, value=share, note=NOTES[overlap])
    return line, overlap


def _relation(first: BaseRun, second: BaseRun, share: float | None) -> Overlap:
    """Return how two runs are related, given the share of training rows that they have in common."""
    if first.digest == second.digest:
        return Overlap.SAME
    if {first.digest, *first.record.ancestors} & {second.digest, *second.record.ancestors}:
        return Overlap.RELATED
    if share is None:
        return Overlap.UNKNOWN
    if share > MAX_SHARED:
        return Overlap.SHARED
    ours, theirs = ({*run.record.beginnings, *beginnings(run.model)} for run in (first, second))
    return Overlap.RELATED if ours & theirs else Overlap.DISJOINT


def _shared_rows(first: Subject, second: Subject) -> float | None:
    """Return the share of the smaller run's training rows that the other also had, or None if that cannot be told."""
    ours, theirs = first.training, second.training
    if ours is not None and theirs is not None and _is_one_source(ours, theirs):
        return _share(ours.train.numpy(), theirs.train.numpy())
    if first.seen is not None and second.seen is not None:
        return _share(first.seen, second.seen)
    return _shared_by_parts(first.run, second.run)


def _shared_by_parts(first: BaseRun, second: BaseRun) -> float | None:
    """Work the share out from the runs' `--part`, which is possible if they split the same data in the same way."""
    ours, theirs = first.record, second.record
    if (ours.fingerprint, ours.options.split_seed) != (theirs.fingerprint, theirs.options.split_seed):
        return None
    our_part, our_count = parse_part(ours.config.part or "1/1")
    their_part, their_count = parse_part(theirs.config.part or "1/1")
    # The shuffled rows are dealt out to the parts in turn, so the pattern repeats after the product of the two counts.
    period = range(our_count * their_count)
    common = sum(row % our_count == our_part - 1 and row % their_count == their_part - 1 for row in period)
    return common / min(our_count, their_count)


def _is_one_source(first: Dataset, second: Dataset) -> bool:
    """Tell whether two data sets number their rows alike. One file does, however it is read."""
    is_one_file = first.location is not None and (first.location, len(first)) == (second.location, len(second))
    return is_one_file or first.fingerprint == second.fingerprint


def _share(first: np.ndarray, second: np.ndarray) -> float:
    return len(np.intersect1d(first, second)) / min(len(first), len(second))
