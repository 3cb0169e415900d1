"""Warning of kinds and latents that mostly follow a column, such as the plate, and so may show nothing else."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ivae_da.data.columns import columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import one_spelling

FOLLOWING_SHARE = 0.7  # a value follows a column that explains this share of its variance
# A column with fewer values is named in place of one that explains at most this much more. Wells explain whatever
# their plates do, but it is the plate that should be named.
NEARLY_AS_GOOD = 0.05


def what_follows(values: np.ndarray, data: Dataset, rows: np.ndarray, named: Callable[[list[int]], str]) -> str:
    """Return a sentence for each of the data's columns that some of the `values` (rows, n) follow.

    `named` gives the words for some of the n values, from their places.
    """
    sentences = []
    for column, places in followed_columns(values, data, rows).items():
        follow = "follow" if len(places) > 1 else "follows"
        sentences.append(f"Note that {named(places)} mostly {follow} the column {column}, and may show nothing else.")
    return " ".join(sentences)


def followed_columns(values: np.ndarray, data: Dataset, rows: np.ndarray) -> dict[str, list[int]]:
    """Return the data's columns that explain most of any of the `values` (rows, n), each with those values' places."""
    columns = {name: one_spelling(cells[rows]) for name, cells in columns_of(data).items()}
    shares = {}
    for name in sorted(columns, key=lambda name: len(set(columns[name]))):
        explained = _explained_shares(values, columns[name])
        if explained is not None:
            shares[name] = explained
    if not shares:
        return {}
    followed: dict[str, list[int]] = {}
    for place, best in enumerate(np.max(list(shares.values()), 0)):
        if best >= FOLLOWING_SHARE:
            coarsest = next(name for name in shares if shares[name][place] >= best - NEARLY_AS_GOOD)
            followed.setdefault(coarsest, []).append(place)
    return followed


def _explained_shares(values: np.ndarray, cells: np.ndarray) -> np.ndarray | None:
    """Return the share (n,) of the variance of `values` (rows, n) that a column explains, beyond chance.

    Return None if the column has only one value, or so many that under two items share one on average.
    """
    is_filled = cells != ""
    table = pd.DataFrame(values[is_filled])
    groups = table.groupby(cells[is_filled])
    if not 2 <= groups.ngroups <= len(table) / 2:
        return None
    unexplained = (table - groups.transform("mean")).pow(2).sum() / (len(table) - groups.ngroups)
    return (1 - unexplained / table.var()).fillna(0).to_numpy()
