"""The standard methods that ours build on or are compared with: PCA, k-means and nearest neighbours."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.machine import seeded

BASELINE_ITEMS = 10_000  # the most training items that the baseline PCA is fitted on
SCORED_ITEMS = 2000  # the most held-out items on which a model's error is compared with PCA's
ONE = torch.ones(())  # the default unit of an item's values, which leaves them as they are


@dataclass
class PCA:
    """The n leading principal components of items with D values each.

    Attributes:
        mean: The mean item, shaped (D,).
        directions: The components, as the orthonormal columns of a matrix (D, n).
        stds: The items' standard deviation along each component, shaped (n,).
    """

    mean: Tensor
    directions: Tensor
    stds: Tensor

    @staticmethod
    def fit(items: Tensor, count: int, passes: int = 6) -> "PCA":
        """Fit at most `count` components to float items (N, ...), by a seeded randomised SVD with so many passes."""
        flat = items.flatten(1)
        mean = flat.mean(0)
        spare = min(count, 32) + 16  # further directions, which make the leading ones accurate
        with seeded(0):
            _, values, directions = torch.svd_lowrank(flat - mean, min(count + spare, *flat.shape), niter=passes)
        return PCA(mean, directions[:, :count].contiguous(), values[:count] / len(flat) ** 0.5)

    def encode(self, items: Tensor) -> Tensor:
        """Return the scores (N, n) of items (N, ...) on the components."""
        return (items.flatten(1) - self.mean) @ self.directions

    def decode(self, z: Tensor) -> Tensor:
        """Rebuild flat items (N, D) from their scores (N, m) on the first m components."""
        return z @ self.directions[:, : z.shape[1]].T + self.mean

    def errors(self, items: Tensor) -> Tensor:
        """Return the mean squared error (N,) of rebuilding each item (N, ...), which is every model's baseline."""
        return squared_errors(self.decode(self.encode(items)), items)


def baseline_pca(data: Dataset, count: int, unit: Tensor = ONE) -> PCA:
    """Fit `count` components to a sample of the training items, after dividing their values by `unit`."""
    rows = data.pick("train", row_budget(data.shape, BASELINE_ITEMS))
    return PCA.fit(data.items(rows) / unit, count)


def squared_errors(rebuilt: Tensor, items: Tensor, unit: Tensor = ONE) -> Tensor:
    """Return the mean squared difference (N,) between each item (N, ...) and its reconstruction, in units of `unit`."""
    return ((rebuilt.flatten(1) - items.flatten(1)) / unit).square().mean(1)


def k_means(points: np.ndarray, count: int, tries: int = 3) -> np.ndarray:
    """Divide points (N, D) into `count` clusters by the best of so many seeded tries, and return each point's (N,)."""
    from sklearn.cluster import KMeans  # scikit-learn takes a second to import

    with warnings.catch_warnings(action="ignore"):  # about having fewer distinct points than clusters
        return KMeans(count, n_init=tries, random_state=0).fit_predict(points)


def nearest(points: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """Return, for each point (N, D), the rows (N, count) of its nearest neighbours in `among` (M, D), nearest first."""
    from sklearn.neighbors import NearestNeighbors  # scikit-learn takes a second to import

    return NearestNeighbors(n_neighbors=count, algorithm="brute").fit(among).kneighbors(points, return_distance=False)
