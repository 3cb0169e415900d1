"""Which rows are held out, and which belong to each part. Groups are never divided."""

import numpy as np

from ivae_da.data.copies import Copies
from ivae_da.data.stored import Items
from ivae_da.settings import DataOptions

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 10_000
MAX_SEARCHED = 200_000  # items, for near copies


def held_out_mask(count: int, test_rows: int, groups: np.ndarray | None, options: DataOptions) -> np.ndarray:
    if test_rows and groups is None:
        return np.arange(count) >= count - test_rows
    places = _shuffled_places(np.arange(count) if groups is None else groups, options.split_seed)
    rows_so_far = np.bincount(places).cumsum()
    held_groups = min(int(np.searchsorted(rows_so_far, _held_out_count(count))) + 1, len(rows_so_far) - 1)
    return places < held_groups


def held_out_with_copies(items: Items, options: DataOptions) -> np.ndarray | None:
    """As `held_out_mask`, but near copies stay together. None if the items are too many, or too alike, for that."""
    if not 2 < len(items) <= MAX_SEARCHED:
        return None
    wanted = _held_out_count(len(items))
    order, copies = _shuffled_places(np.arange(len(items)), options.split_seed).argsort(), Copies(items)
    step = max(20, wanted // 8)
    for end in range(step, 3 * wanted + step, step):
        copies.follow(order[end - step : end], most=4 * wanted + 1000)
        family, is_whole = copies.families()
        sizes, total = np.bincount(family), 0
        chosen: list[int] = []
        for each in dict.fromkeys(family[order[:end]][is_whole[order[:end]]].tolist()):
            if total < wanted and total + sizes[each] <= (wanted if chosen else 2.5 * wanted):
                chosen.append(each)
                total += sizes[each]
        if total >= wanted:
            break
    return np.isin(family, chosen) if total >= max(2, wanted / 2) else None


def part_of(rows: np.ndarray, groups: np.ndarray | None, part: tuple[int, int], seed: int) -> np.ndarray:
    index, parts = part
    return rows[_shuffled_places(rows if groups is None else groups[rows], seed + 1) % parts == index - 1]


def _held_out_count(count: int) -> int:
    return min(MAX_HELD_OUT, max(2, round(count * HELD_OUT_SHARE)))


def _shuffled_places(groups: np.ndarray, seed: int) -> np.ndarray:
    """Each row's group, numbered in a seeded random order."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    # RandomState's stream is frozen, so a stored run keeps its split in later NumPy releases.
    return np.random.RandomState(seed).permutation(len(distinct))[numbers]
