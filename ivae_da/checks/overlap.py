"""Whether two runs were trained on any of the same items, which would let them agree for that reason alone."""

import hashlib

import torch

from ivae_da.checks.findings import Line
from ivae_da.checks.subject import Subject
from ivae_da.data import Dataset
from ivae_da.settings.training import parse_part

SAME, SHARED, DISJOINT, UNKNOWN = "the same run", "shares training rows", "disjoint", "unknown"
RELATED = "shares its starting weights"
REPEATS = 0.01  # a few items occur twice in many sets
HASHED = 200_000
NOTES = {
    SAME: "A run agrees with itself whatever it has learned, so these scores say nothing.",
    SHARED: "Runs can agree on the accidents of the rows that they share, so this gives no latent its status.",
    RELATED: "Fine-tuning keeps the axes that it starts with, so this gives no latent its status.",
    DISJOINT: "",
    UNKNOWN: "The training data was not found, so this gives no latent its status.",
}


def overlap_line(key: str, section: str, first: Subject, second: Subject) -> Line:
    share = 1.0 if first.digest == second.digest else _shared(first, second)
    verdict = UNKNOWN if share is None else SHARED if share > REPEATS else DISJOINT
    if first.digest == second.digest:
        verdict = SAME
    elif {first.digest, *first.ancestors} & {second.digest, *second.ancestors}:
        verdict = RELATED
    return Line(key, section, "share of training rows in common", verdict, value=share, note=NOTES[verdict])


def _shared(first: Subject, second: Subject) -> float | None:
    """Of the smaller set of training rows."""
    if first.training is not None and second.training is not None:
        if first.training.fingerprint == second.training.fingerprint:
            ours, theirs = (set(each.train.tolist()) for each in (first.training, second.training))
        else:
            ours, theirs = _identities(first.training, second.training)
        return len(ours & theirs) / min(len(ours), len(theirs))
    if first.split != second.split:
        return None
    (ours_at, our_parts), (theirs_at, their_parts) = (parse_part(s.settings.part or "1/1") for s in (first, second))
    places = range(our_parts * their_parts)
    common = sum(place % our_parts == ours_at - 1 and place % their_parts == theirs_at - 1 for place in places)
    return common / min(our_parts, their_parts)


def _identities(first: Dataset, second: Dataset) -> tuple[set, set]:
    """One file read in two ways has the same row numbers. Items of two files are compared by their values."""
    if first.location is not None and (first.location, len(first)) == (second.location, len(second)):
        return set(first.train.tolist()), set(second.train.tolist())
    return _hashes(first), _hashes(second)


def _hashes(data: Dataset) -> set[bytes]:
    hashes = set()
    for rows in data.pick("train", HASHED).split(1000):
        items = data.items(rows)
        items = (
            (255 * items).round().to(torch.uint8) if data.is_images else items.sort(1).values
        )  # columns may be moved
        hashes |= {hashlib.blake2b(item.tobytes(), digest_size=8).digest() for item in items.numpy()}
    return hashes
