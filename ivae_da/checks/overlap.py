"""Whether two runs were trained on any of the same items, which would let them agree for that reason alone."""

from enum import StrEnum

import numpy as np

from ivae_da.checks.findings import Line
from ivae_da.checks.subject import Subject
from ivae_da.data import Dataset
from ivae_da.runs.trained import Trained
from ivae_da.settings.models import parse_part
from ivae_da.training.starting import beginnings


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


def overlap_line(key: str, section: str, first: Subject, second: Subject) -> tuple[Line, Overlap]:
    share = 1.0 if first.run.digest == second.run.digest else _shared(first, second)
    overlap = _overlap(first.run, second.run, share)
    return Line(
        key, section, "share of training rows in common", overlap.value, value=share, note=NOTES[overlap]
    ), overlap


def _overlap(first: Trained, second: Trained, share: float | None) -> Overlap:
    if first.digest == second.digest:
        return Overlap.SAME
    if {first.digest, *first.record.ancestors} & {second.digest, *second.record.ancestors}:
        return Overlap.RELATED
    if share is None or share > REPEATS:
        return Overlap.UNKNOWN if share is None else Overlap.SHARED
    ours, theirs = ({*run.record.beginnings, *beginnings(run.builder)} for run in (first, second))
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
