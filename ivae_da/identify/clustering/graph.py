"""Divide points into a given number of kinds, and score a division.

A link joins a point to one of its nearest neighbours, and a division cuts the links whose ends are of different kinds.
"""

import warnings
from functools import cached_property

import numpy as np
import torch
from scipy import sparse

from ivae_da.identify.agreement import renumbered
from ivae_da.identify.clustering.mixture import MAX_VALLEY
from ivae_da.identify.clustering.valleys import valleys_between
from ivae_da.identify.pca import k_means, nearest

NEIGHBOURS = 10  # the links of each point
SCORED_LINKS = 3  # the nearest of those, which count in a division's score; further ones leave a small kind anyway
CUT_WEIGHT = 0.5  # of the cut links in that score, beside the silhouette
MAX_CUT_RATIO = 0.45  # for a given count, spectral clustering must cut under this share of the links that k-means cuts
FEW_LINKS = 0.02  # a share of all links
STRAY_LINKS = 0.002  # the share of all links that a division into islands may cut
FEWEST_MEMBERS = 8  # of a kind, unless the number of kinds is given; fewer are only outliers
STARTS = 4  # of k-means, of which the best is kept
STARTS_IF_ASKED = 10


class Graph:
    """Points with links to their nearest neighbours.

    Arguments:
        points: Shaped (N, D). The distances between all of them are held at once, so N is at most a few thousand.
        most_kinds: The largest number of kinds that will be asked for.
    """

    def __init__(self, points: np.ndarray, most_kinds: int) -> None:
        self.points = points
        self.most_kinds = most_kinds
        self.distinct = len(np.unique(points, axis=0))
        # Among small kinds a point gets fewer links, so that they can stay inside its kind.
        links = int(np.clip(len(points) // most_kinds // 2, 1, NEIGHBOURS))
        self.neighbours = nearest(points, points, min(len(points), 1 + links))[:, 1:]  # the first is the point itself

    def best_scored(self, count: int) -> np.ndarray:
        """Return the division (N,) into `count` kinds with the higher `score`: by k-means, or by spectral clustering.

        k-means suits round kinds that touch. Spectral clustering suits kinds with gaps, of any shape and size. A kind
        that would hold only a few outliers is left out, so there may be fewer than `count`.
        """
        divisions = self._by_k_means(count, STARTS), self._spectral(count)
        return max(map(self._without_tiny_kinds, divisions), key=self.score)

    def as_asked(self, count: int) -> np.ndarray:
        """Return the division (N,) into a number of kinds that the user gave.

        `score` would spend one of a few kinds on any island. So k-means' division is kept, unless it cuts through a
        dense region and spectral clustering cuts far fewer links.
        """
        by_k_means, spectral = self._by_k_means(count, STARTS_IF_ASKED), self._spectral(count)
        saved = self._cut(by_k_means) - self._cut(spectral)
        cuts_far_less = saved > (1 - MAX_CUT_RATIO) * self._cut(by_k_means)
        # Any way of joining islands cuts next to nothing. So a small saving must not be bought with one huge kind.
        is_worth_it = saved > min(FEW_LINKS, _cut_by_chance(by_k_means) - _cut_by_chance(spectral))
        return spectral if cuts_far_less and is_worth_it and not self._has_gaps(by_k_means) else by_k_means

    def has_only_islands(self, kinds: np.ndarray) -> bool:
        """Return whether a division (N,) cuts next to no links, and has a gap between every two kinds."""
        return self._cut(kinds) <= STRAY_LINKS and self._has_gaps(kinds)

    def _has_gaps(self, kinds: np.ndarray) -> bool:
        """Return whether a division (N,) has a gap between every two kinds."""
        return bool(valleys_between(self.points, kinds, kinds.max() + 1).of_pairs.max() <= MAX_VALLEY)

    def _without_tiny_kinds(self, kinds: np.ndarray) -> np.ndarray:
        """Give each member of a tiny kind (N,) the kind of the nearest point that is in none."""
        is_stray = np.bincount(kinds)[kinds] < FEWEST_MEMBERS
        if is_stray.all() or not is_stray.any():
            return kinds
        joined = kinds.copy()
        joined[is_stray] = kinds[~is_stray][self._distances[is_stray][:, ~is_stray].argmin(1)]
        return renumbered(joined)

    def _by_k_means(self, count: int, starts: int) -> np.ndarray:
        return renumbered(k_means(self.points, count, starts))

    def _spectral(self, count: int) -> np.ndarray:
        if self.distinct <= self.most_kinds + 1:  # too few for so many eigenvectors
            return self._by_k_means(count, STARTS)
        rows = self._eigenvectors[:, :count]
        directions = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        return renumbered(k_means(directions, count, STARTS))

    @cached_property
    def _eigenvectors(self) -> np.ndarray:
        """The smoothest eigenvectors of the graph's Laplacian, shaped (N, most_kinds)."""
        from sklearn.manifold import spectral_embedding  # scikit-learn takes a second to import

        size, links = self.neighbours.shape
        starts = np.arange(size, dtype=np.int32).repeat(links)
        ends = self.neighbours.ravel().astype(np.int32)
        one_way = sparse.csr_array((np.ones(size * links), (starts, ends)), (size, size))
        with warnings.catch_warnings(action="ignore"):  # that the graph has separate parts, which is welcome here
            return spectral_embedding(
                one_way + one_way.T,
                n_components=self.most_kinds,
                eigen_solver="lobpcg",
                eigen_tol=1e-4,
                drop_first=False,
                random_state=0,
            )

    def score(self, kinds: np.ndarray) -> float:
        """Return a division's silhouette, less a penalty for the links that it cuts. This chooses the number of kinds.

        The silhouette alone goes on rising as a kind is sliced finer. The cut links are taken as a share of those
        that random kinds of the same sizes would cut.
        """
        return self.silhouette(kinds) - CUT_WEIGHT * self._cut(kinds, SCORED_LINKS) / max(_cut_by_chance(kinds), 1e-12)

    def silhouette(self, kinds: np.ndarray) -> float:
        """Return the mean silhouette (Rousseeuw, 1987). One matrix product makes it far quicker than scikit-learn's."""
        is_member = np.eye(kinds.max() + 1, dtype=np.float32)[kinds]
        sizes = is_member.sum(0)
        sums = self._distances @ is_member
        to_own = sums[np.arange(len(kinds)), kinds] / (sizes[kinds] - 1).clip(1)
        to_nearest = np.where(is_member, np.inf, sums / sizes).min(1)
        has_company = (sizes[kinds] > 1) & np.isfinite(to_nearest)
        own, other = to_own[has_company], to_nearest[has_company]
        return float(((other - own) / np.maximum(own, other).clip(1e-20)).sum() / len(kinds))

    @cached_property
    def _distances(self) -> np.ndarray:
        centred = torch.from_numpy(self.points - self.points.mean(0)).float()
        return torch.cdist(centred, centred).numpy()

    def _cut(self, kinds: np.ndarray, links: int = NEIGHBOURS) -> float:
        """Return the share of the links that a division (N,) cuts, among so many of each point's nearest."""
        return float((kinds[self.neighbours[:, :links]] != kinds[:, None]).mean())


def _cut_by_chance(kinds: np.ndarray) -> float:
    """Return the share of all pairs of points that are of different kinds (N,)."""
    return 1 - float(np.square(np.bincount(kinds) / len(kinds)).sum())
