"""Divide points into a given number of kinds.

The kinds are those of k-means, unless the graph of nearest neighbours shows that k-means cuts through real clusters. A
link joins a point to one of its nearest neighbours, and a division cuts the links whose ends are of different kinds.
"""

from functools import cached_property

import numpy as np
from scipy.cluster import hierarchy

from ivae_da.identify.agreement import accuracy, renumbered
from ivae_da.identify.clustering.mixture import Mixture
from ivae_da.identify.clustering.valleys import shallowest_valley
from ivae_da.identify.pca import k_means, nearest

NEIGHBOURS = 10  # the links of each point
POINTS_PER_CELL = 10
MAX_CELLS = 300  # unless the caller asks for more

MIN_KIND_SIZE = 5  # a division with a smaller kind cannot replace that of k-means
GAUSSIAN_REFITS = 2  # how often a division is refitted as Gaussians; more would draw its borders out of the gaps
SMOOTHING_ROUNDS = 3  # how often each point takes the kind of most of its neighbours
MAX_PARTS = 4  # a large kind ends as up to this many components, which follow its border more closely

# When another division replaces that of k-means.
MAX_CUT_RATIO = 0.45  # it must cut under this share of the links that k-means cuts
FEW_LINKS = 0.02  # if it saves no more than this share of all links, it must also raise the graph's modularity
CLEAR_VALLEY = 0.5  # k-means' kinds have clear gaps if their valleys score no more than this
MIN_AGREEMENT = 0.9  # and then it must also agree with k-means on this share of the points


class Graph:
    """The graph of the nearest neighbours among points (N, D), from which several divisions can be made.

    For speed, the points are first gathered into many small cells, and most methods divide the cells.

    Arguments:
        points: Shaped (N, D).
        least_cells: The fewest cells to make, if there are that many points.

    Attributes:
        cells: Each point's cell, shaped (N,).
        neighbours: The rows of each point's nearest points, itself included, shaped (N, neighbours + 1).
        links: The number of links between every two cells, as a symmetric matrix.
    """

    def __init__(self, points: np.ndarray, least_cells: int) -> None:
        self.points = points
        usual_cells = min(MAX_CELLS, len(points) // POINTS_PER_CELL)
        wanted_cells = min(len(points), max(least_cells, usual_cells))
        self.cells = renumbered(k_means(points, wanted_cells, tries=1, rough=True))

        # Where the cells must be small, a point gets fewer links, so that they can stay inside a small kind.
        links_per_point = min(NEIGHBOURS, max(2, len(points) // least_cells))
        self.neighbours = nearest(points, points, min(len(points), links_per_point + 1))
        size = self.cells.max() + 1
        cell_pairs = self.cells[:, None] * size + self.cells[self.neighbours]
        one_way = np.bincount(cell_pairs.ravel(), minlength=size * size).reshape(size, size)
        self.links = (one_way + one_way.T).astype(np.float64)

    def best(self, count: int, tries: int = 3) -> Mixture:
        """Divide the points into `count` kinds: by k-means with so many tries, unless a rival cuts far fewer links."""
        by_k_means = renumbered(k_means(self.points, count, tries))
        rivals = [kinds for kinds in self._rivals(by_k_means, count) if self._cuts_far_less(kinds, by_k_means)]
        if shallowest_valley(self.points, by_k_means, self.points, by_k_means, count) <= CLEAR_VALLEY:
            # k-means has found real gaps, so a rival may only mend its borders.
            rivals = [kinds for kinds in rivals if accuracy(kinds, by_k_means) >= MIN_AGREEMENT]
        if not rivals:
            return Mixture.of_centres(self.points, by_k_means)
        return Mixture.of(self.points, max(rivals, key=self._modularity), MAX_PARTS)

    def _rivals(self, by_k_means: np.ndarray, count: int) -> list[np.ndarray]:
        """Return the other divisions (N,), refitted as Gaussians. Each has as many kinds as k-means found."""
        starts = [self.merged_by_links(count), self.spectral(count), self.merged_by_distance(count), by_k_means]
        return [
            self._refitted(kinds)
            for kinds in map(renumbered, starts)
            if kinds.max() == by_k_means.max() and np.bincount(kinds).min() >= MIN_KIND_SIZE
        ]

    def spectral(self, count: int) -> np.ndarray:
        """Return each point's kind (N,) from a spectral clustering of the cells."""
        rows = self._eigenvectors[:, :count]
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        kind_of_cell = k_means(rows, min(count, len(rows)), tries=5)
        return self._smoothed(kind_of_cell[self.cells])

    @cached_property
    def _eigenvectors(self) -> np.ndarray:
        """The eigenvectors of the cells' normalised links, as columns, from that with the largest eigenvalue."""
        scales = self.links.sum(1) ** -0.5
        _, vectors = np.linalg.eigh(scales[:, None] * self.links * scales)
        return vectors[:, ::-1]

    def merged_by_links(self, count: int) -> np.ndarray:
        """Return each point's kind (N,) from merging first the cells that have most links, for their size."""
        if len(self.links) <= count:
            return self.cells
        kind_of_cell = hierarchy.fcluster(self._tree_by_links, count, "maxclust")
        return self._smoothed(kind_of_cell[self.cells])

    @cached_property
    def _tree_by_links(self) -> np.ndarray:
        sizes = self.links.sum(1)
        closeness = self.links / np.outer(sizes, sizes)
        distances = 1 - closeness / closeness.max()
        return hierarchy.average(distances[np.triu_indices(len(sizes), 1)])

    def merged_by_distance(self, count: int) -> np.ndarray:
        """Return each point's kind (N,) from merging first the cells that are nearest.

        This finds a distant group that has fewer members than a point has links, which the other methods miss.
        """
        if len(self.links) <= count:
            return self.cells
        return hierarchy.fcluster(self._tree_by_distance, count, "maxclust")[self.cells]

    @cached_property
    def _tree_by_distance(self) -> np.ndarray:
        return hierarchy.average([self.points[self.cells == cell].mean(0) for cell in range(len(self.links))])

    def _cuts_far_less(self, kinds: np.ndarray, by_k_means: np.ndarray) -> bool:
        """Return whether a division cuts so few links that it may replace that of k-means."""
        cut_by_k_means = self._cut(by_k_means)
        saved = cut_by_k_means - self._cut(kinds)
        # Among separate islands, any way of joining them cuts next to nothing. So a small saving must not be bought
        # with one huge cluster.
        is_worth_it = saved > FEW_LINKS or saved > _crowding(kinds) - _crowding(by_k_means)
        return saved > (1 - MAX_CUT_RATIO) * cut_by_k_means and is_worth_it

    def _cut(self, kinds: np.ndarray) -> float:
        """Return the share of the links that a division cuts."""
        return float((kinds[self.neighbours] != kinds[:, None]).mean())

    def _modularity(self, kinds: np.ndarray) -> float:
        """Return the graph's modularity under a division, less 1. It is high for few cuts and kinds of like size."""
        return -(self._cut(kinds) + _crowding(kinds))

    def _refitted(self, kinds: np.ndarray) -> np.ndarray:
        """Improve a division by fitting a Gaussian to each kind and assigning the points anew, and then smooth it."""
        for _ in range(GAUSSIAN_REFITS):
            assigned, _ = Mixture.of(self.points, kinds).assign(self.points)
            kinds = _keeping_every_kind(kinds, assigned)
        return self._smoothed(kinds)

    def _smoothed(self, kinds: np.ndarray) -> np.ndarray:
        """Give each point the kind of most of its neighbours, since a cell may straddle a border."""
        for _ in range(SMOOTHING_ROUNDS):
            one_hot = np.eye(kinds.max() + 1, dtype=np.int8)
            votes = one_hot[kinds[self.neighbours]].sum(1)
            kinds = _keeping_every_kind(kinds, votes.argmax(1))
        return kinds


def _crowding(kinds: np.ndarray) -> float:
    """Return the share of all pairs of points that are of one kind."""
    return float(np.square(np.bincount(kinds) / len(kinds)).sum())


def _keeping_every_kind(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return the division `after` (N,), except that a kind which would vanish keeps the members that it had before."""
    while True:  # giving members back to one kind may empty another
        lost_their_kind = ~np.isin(before, after)
        if not lost_their_kind.any():
            return after
        after = np.where(lost_their_kind, before, after)
