"""Clusters of points, and their agreement with labels."""

import warnings

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError


def k_means(points: np.ndarray, count: int, tries: int = 3, rough: bool = False) -> np.ndarray:
    """`rough` is for many small cells, which need neither a careful start nor a finish."""
    from sklearn.cluster import KMeans  # a second to import

    effort = {"init": "random", "max_iter": 15} if rough else {}
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct points than clusters
        return KMeans(count, n_init=tries, random_state=0, **effort).fit_predict(points)


def nearest(points: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """For each point, the rows of its `count` nearest, nearest first."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(among).kneighbors(points, return_distance=False)


def accuracy(kinds: ArrayLike, labels: ArrayLike) -> float:
    """The share of items whose kind matches their label, under the best one-to-one assignment."""
    first, second = as_array(kinds).ravel(), as_array(labels).ravel()
    if len(first) != len(second) or not len(first):
        raise UserError(f"give a kind and a label for each item, not {len(first)} and {len(second)}")
    rows, columns = (np.unique(each, return_inverse=True)[1] for each in (first, second))
    counts = sparse.coo_array((np.ones(len(rows)), (rows, columns))).toarray()
    return float(counts[linear_sum_assignment(-counts)].sum() / len(first))
