"""Which rows are held out, and which belong to each part. Groups are never divided."""

import re
from pathlib import Path

import numpy as np

from ivae_da.data.readers.npy import read_array
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.files import text_encoding
from ivae_da.settings.data import DataOptions

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 10_000


def find_groups(records: Records, groups: str) -> np.ndarray:
    """`groups` is an array's key, a CSV column, a file with one entry a row, or a pattern for file names."""
    if records.groups is not None:
        return records.groups
    path = Path(groups)
    if path.is_file():
        if path.suffix == ".npy":
            with path.open("rb") as file:
                return read_array(file)
        lines = [line.strip() for line in path.read_text(text_encoding(path)).splitlines() if line.strip()]
        return np.array(lines[1:] if len(lines) == len(records.x) + 1 else lines)
    if records.file_names is None or "(" not in groups:
        raise UserError(f"--groups {groups!r} is no array, column or file, nor a (pattern) for file names")
    try:
        matches = [re.search(groups, name) for name in records.file_names]
    except re.error as error:
        raise UserError(f"--groups {groups!r} is not a valid pattern ({error})") from error
    if None in matches:
        raise UserError(f"--groups {groups!r} does not match {records.file_names[matches.index(None)]}")
    return np.array([match.group(match.lastindex or 0) for match in matches if match])


def held_out_mask(count: int, test_rows: int, groups: np.ndarray | None, options: DataOptions) -> np.ndarray:
    if test_rows and groups is None:
        return np.arange(count) >= count - test_rows
    wanted = min(MAX_HELD_OUT, max(2, round(count * HELD_OUT_SHARE)))
    places = _shuffled_places(np.arange(count) if groups is None else groups, options.split_seed)
    rows_so_far = np.bincount(places).cumsum()
    held_groups = min(int(np.searchsorted(rows_so_far, wanted)) + 1, len(rows_so_far) - 1)
    return places < held_groups


def part_of(rows: np.ndarray, groups: np.ndarray | None, part: tuple[int, int], seed: int) -> np.ndarray:
    index, parts = part
    return rows[_shuffled_places(rows if groups is None else groups[rows], seed + 1) % parts == index - 1]


def _shuffled_places(groups: np.ndarray, seed: int) -> np.ndarray:
    """Each row's group, numbered in a seeded random order."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    # RandomState's stream is frozen, so a stored run keeps its split in later NumPy releases.
    return np.random.RandomState(seed).permutation(len(distinct))[numbers]
