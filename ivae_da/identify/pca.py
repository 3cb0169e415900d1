"""The plain methods that ours stand beside or build on: principal components, k-means and nearest neighbours."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.machine import seeded

FITTED, SCORED = 10_000, 2000
ONE = torch.ones(())


@dataclass
class PCA:
    """`directions` is shaped (D, n), and `stds` holds the items' standard deviation along each."""

    mean: Tensor
    directions: Tensor
    stds: Tensor

    @staticmethod
    def fit(items: Tensor, count: int, passes: int = 6) -> "PCA":
        """At most `count` components of float items (N, ...), by a seeded randomised method."""
        flat = items.flatten(1)
        mean = flat.mean(0)
        with seeded(0):
            rank = min(count + min(count, 32) + 16, *flat.shape)
            _, values, directions = torch.svd_lowrank(flat - mean, rank, niter=passes)
        return PCA(mean, directions[:, :count].contiguous(), values[:count] / len(flat) ** 0.5)

    def encode(self, items: Tensor) -> Tensor:
        return (items.flatten(1) - self.mean) @ self.directions

    def decode(self, z: Tensor) -> Tensor:
        """Flat items, from the first columns of `encode`."""
        return z @ self.directions[:, : z.shape[1]].T + self.mean

    def errors(self, items: Tensor) -> Tensor:
        """What every model's error is held against."""
        return squared_errors(self.decode(self.encode(items)), items)


def baseline_pca(data: Dataset, count: int, unit: Tensor = ONE) -> PCA:
    """Of the training items, divided by `unit`."""
    return PCA.fit(data.items(data.pick("train", row_budget(data.shape, FITTED))) / unit, count)


def squared_errors(rebuilt: Tensor, items: Tensor, unit: Tensor = ONE) -> Tensor:
    """Each item's mean."""
    return ((rebuilt.flatten(1) - items.flatten(1)) / unit).square().mean(1)


def k_means(points: np.ndarray, count: int, tries: int = 3, rough: bool = False) -> np.ndarray:
    """`rough` is for many small cells, which need no finish, and of the start only that it reaches the far points."""
    from sklearn.cluster import KMeans, kmeans_plusplus  # a second to import

    effort = (
        {"init": kmeans_plusplus(points, count, random_state=0, n_local_trials=1)[0], "max_iter": 15} if rough else {}
    )
    with warnings.catch_warnings(action="ignore"):  # of fewer distinct points than clusters
        return KMeans(count, n_init=tries, random_state=0, **effort).fit_predict(points)


def nearest(points: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """For each point, the rows of its `count` nearest, nearest first."""
    from sklearn.neighbors import NearestNeighbors

    return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(among).kneighbors(points, return_distance=False)
