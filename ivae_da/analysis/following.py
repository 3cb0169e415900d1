"""Kinds and latents that only follow a column of the data, such as the plate, and so may show nothing else."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from ivae_da.data.columns import columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import one_spelling

FOLLOWS = 0.7  # of a variance, which the column explains
AS_GOOD = 0.05  # a column with fewer values is named in place of one that explains so little more: a plate, not a well


def followed_columns(values: np.ndarray, data: Dataset, rows: np.ndarray) -> dict[str, list[int]]:
    """Return the data's columns that explain most of any of these values (rows, n), each with their places."""
    shares: dict[str, np.ndarray] = {}
    columns = {name: one_spelling(cells[rows]) for name, cells in columns_of(data).items()}
    for name in sorted(columns, key=lambda name: len(set(columns[name]))):
        known = pd.DataFrame(values[is_known := columns[name] != ""])
        groups = known.groupby(columns[name][is_known])
        if 2 <= groups.ngroups <= len(known) / 2:
            left = (known - groups.transform("mean")).pow(2).sum() / (len(known) - groups.ngroups)
            shares[name] = (1 - left / known.var()).fillna(0).to_numpy()
    found: dict[str, list[int]] = {}
    for place, best in enumerate(np.max(list(shares.values()), 0) if shares else []):
        if best >= FOLLOWS:
            name = next(name for name, share in shares.items() if share[place] >= best - AS_GOOD)
            found.setdefault(name, []).append(place)
    return found


def what_follows(values: np.ndarray, data: Dataset, rows: np.ndarray, named: Callable[[list[int]], str]) -> str:
    """Say which of these values (rows, n) follow which column. `named` gives the words for some of their places."""
    sentences = []
    for column, places in followed_columns(values, data, rows).items():
        follow = "follow" if len(places) > 1 else "follows"
        sentences.append(f"Note that {named(places)} mostly {follow} the column {column}, and may show nothing else.")
    return " ".join(sentences)
