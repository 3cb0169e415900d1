"""Choose which rows are held out, and which belong to each part. Groups are never divided."""

import numpy as np

from ivae_da.data.copies import Copies
from ivae_da.data.stored import Items
from ivae_da.settings import DataOptions

HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 10_000
MAX_SEARCHED = 200_000  # a larger set is not searched for near copies
LARGEST_FAMILY = 2.5  # one family of copies may be held out alone if it has up to this many times the wanted rows


def held_out_mask(count: int, test_rows: int, groups: np.ndarray | None, options: DataOptions) -> np.ndarray:
    """Return whether each of `count` rows is held out.

    These are the source's own last `test_rows`, unless there are `groups` (N,). Otherwise whole groups, or single
    rows, are drawn until they make a tenth of the data.
    """
    if test_rows and groups is None:
        return np.arange(count) >= count - test_rows
    places = _shuffled_places(np.arange(count) if groups is None else groups, options.split_seed)
    rows_so_far = np.bincount(places).cumsum()
    enough_groups = int(np.searchsorted(rows_so_far, _held_out_count(count))) + 1
    return places < min(enough_groups, len(rows_so_far) - 1)  # one group at least is left for training


def held_out_with_copies(items: Items, options: DataOptions) -> np.ndarray | None:
    """Return whether each row (N,) is held out, with near copies on one side of the split.

    Return None if the items are too many, or too alike, for that.
    """
    if not 2 < len(items) <= MAX_SEARCHED:
        return None
    wanted = _held_out_count(len(items))
    order = _shuffled_places(np.arange(len(items)), options.split_seed).argsort()
    copies = Copies(items)
    # Only the families of the first rows in that order are sought, a few rows at a time and with bounded work.
    step = max(20, wanted // 8)
    for end in range(step, 3 * wanted + step, step):
        copies.follow(order[end - step : end], most=4 * wanted + 1000)
        family, is_whole = copies.families()
        drawn = order[:end]
        chosen, total = _first_families(family[drawn][is_whole[drawn]], np.bincount(family), wanted)
        if total >= wanted:
            break
    return np.isin(family, chosen) if total >= max(2, wanted / 2) else None


def _first_families(candidates: np.ndarray, sizes: np.ndarray, wanted: int) -> tuple[list[int], int]:
    """Take families in their order as long as they fit into the `wanted` rows. Return them and their rows' count."""
    chosen: list[int] = []
    total = 0
    for family in dict.fromkeys(candidates.tolist()):
        room = wanted if chosen else LARGEST_FAMILY * wanted
        if total < wanted and total + sizes[family] <= room:
            chosen.append(family)
            total += sizes[family]
    return chosen, total


def part_of(rows: np.ndarray, groups: np.ndarray | None, part: tuple[int, int], seed: int) -> np.ndarray:
    """Return the rows of one of several disjoint parts, such as (1, 2) for the first of two halves."""
    number, parts = part
    places = _shuffled_places(rows if groups is None else groups[rows], seed + 1)
    return rows[places % parts == number - 1]


def _held_out_count(count: int) -> int:
    return min(MAX_HELD_OUT, max(2, round(count * HELD_OUT_SHARE)))


def _shuffled_places(groups: np.ndarray, seed: int) -> np.ndarray:
    """Number the groups in a seeded random order, and return the number (N,) of each row's group."""
    distinct, numbers = np.unique(groups, return_inverse=True)
    # RandomState's stream is frozen, so a stored run keeps its split in later NumPy releases.
    return np.random.RandomState(seed).permutation(len(distinct))[numbers]
