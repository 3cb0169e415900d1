"""Kinds: clusters that repeat between halves of the items, with a valley in the density between every two.

Points are first gathered in many small cells. Each method then groups the cells, or fits the points themselves.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy.cluster import hierarchy
from torch import Tensor

from ivae_da.data.limits import chunk_rows
from ivae_da.identify.clustering import accuracy, k_means, nearest

FITTED = 12_000
NEIGHBOURS = 10
MOST_CELLS, CELL_SIZE, CELLS_A_KIND = 300, 10, 3
MOST_CHOSEN, SMALLEST = 30, 10  # kinds that are chosen without a count, and the members of each in a half
REPEATS, VALLEY = 0.85, 0.6
REFITS = 2  # of the Gaussians; more draw the kinds away from the gaps between them
METHODS = ("merged", "spectral")
CLEARLY = 0.05  # by how much more the second method must repeat to be chosen
TRIED = 6000  # items, for the evidence
PATIENCE = 9  # numbers of kinds in a row that fail, after which no larger one is tried
WINDOW = 0.15  # of the way from one kind's centre to the next, to each side
FLOOR = 0.01  # of the points' mean variance, which every kind has in every direction
PARTS, PART_SIZE = 4, 250  # a large kind ends as several Gaussians, which follow its border more closely
TAILS = 15  # Student's degrees of freedom


class Trial(NamedTuple):
    """The evidence for one number of kinds.

    Attributes:
        repeats: The share of items that get the same kind from two halves of the data.
        valley: The density between the two closest kinds over that of the thinner one, at its upper bound.
    """

    kinds: int
    repeats: float
    valley: float

    @property
    def passes(self) -> bool:
        return self.repeats >= REPEATS and self.valley <= VALLEY


@dataclass
class Kinds:
    """Gaussians, each with a mean (G, D), a matrix that whitens it (G, D, D), its share of the items and its kind."""

    means: Tensor
    whiteners: Tensor
    shares: Tensor
    owners: Tensor
    trials: list[Trial] = field(default_factory=list)
    was_given: bool = False

    @staticmethod
    def of(points: np.ndarray, kinds: np.ndarray, most_parts: int = 1) -> "Kinds":
        """A small Gaussian borrows its shape from the others."""
        groups, size = [], points.shape[1]
        owners: list[int] = []
        for owner, kind in enumerate(np.unique(kinds)):
            members = points[kinds == kind]
            wanted = min(most_parts, len(members) // PART_SIZE)
            parts = k_means(members, wanted, tries=1) if wanted > 1 else np.zeros(len(members))
            groups += [torch.from_numpy(members[parts == part]).double() for part in np.unique(parts)]
            owners += [owner] * (len(groups) - len(owners))
        means, counts = torch.stack([group.mean(0) for group in groups]), torch.tensor(list(map(len, groups)))
        scatters = torch.stack([(group - mean).T @ (group - mean) for group, mean in zip(groups, means)])
        floor = FLOOR * max(float(points.var(0).mean()), 1e-20) * torch.eye(size)
        pooled = scatters.sum(0) / len(points) + floor
        covariances = (scatters + size * pooled) / (counts + size)[:, None, None] + floor
        whiteners = torch.linalg.cholesky(covariances).inverse().mT
        return Kinds(means.float(), whiteners.float(), counts / len(points), torch.tensor(owners))

    @property
    def count(self) -> int:
        return int(self.owners.max()) + 1

    @property
    def trial(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.kinds == self.count), None)

    def assign(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's likeliest kind, and its probability, which is the confidence."""
        offsets = self.shares.log() + self.whiteners.diagonal(0, 1, 2).log().sum(1)
        kinds, confidence = np.empty(len(points), np.int64), np.empty(len(points), np.float32)
        step = chunk_rows(self.means.shape)
        for start in range(0, len(points), step):  # the memory does not grow with the kinds times the points
            part, x = slice(start, start + step), torch.from_numpy(points[start : start + step]).float()
            distances = ((x - self.means[:, None]) @ self.whiteners).square().sum(2).T
            chances = (offsets - (TAILS + x.shape[1]) / 2 * (distances / TAILS).log1p()).softmax(1)
            best = torch.zeros(len(x), self.count).index_add(1, self.owners, chances).max(1)
            kinds[part], confidence[part] = best.indices.numpy(), best.values.numpy()
        return kinds, confidence.clip(max=1)


def find_kinds(points: np.ndarray, count: int | None = None) -> Kinds:
    """Without a count: the most kinds that pass, or one if no number does. `points` (N, D) are in a random order."""
    points = np.ascontiguousarray(points, np.float32)
    most = min(MOST_CHOSEN, len(points) // (2 * SMALLEST))
    counts = range(2, most + 1) if count is None else [count] if 2 <= count <= len(points) // 8 else []
    trials, methods = _trials(points[:TRIED], counts) if counts and points.std(0).any() else ([], {})
    chosen = count or max((trial.kinds for trial in trials if trial.passes), default=1)
    kinds = (
        np.zeros(len(points), int)
        if chosen == 1
        else Graph(points, CELLS_A_KIND * chosen).kinds(methods.get(chosen, METHODS[0]), chosen)
    )
    found = Kinds.of(points, kinds, PARTS)
    order = np.argsort(-np.bincount(found.assign(points)[0], minlength=found.count), kind="stable")
    return replace(found, owners=torch.from_numpy(order.argsort())[found.owners], trials=trials, was_given=bool(count))


def _trials(points: np.ndarray, counts: Sequence[int]) -> tuple[list[Trial], dict[int, str]]:
    """Each half is clustered alone, and judged on the other half. Also the method that repeats best for each count."""
    first, second = (Graph(points[start::2], CELLS_A_KIND * max(counts)) for start in (0, 1))
    across, trials, methods = nearest(second.points, first.points, 1)[:, 0], [], {}
    for count in counts:
        found = {method: (first.kinds(method, count), second.kinds(method, count)) for method in METHODS}
        repeats = {method: accuracy(ours[across], theirs) for method, (ours, theirs) in found.items()}
        methods[count] = method = METHODS[repeats[METHODS[1]] > repeats[METHODS[0]] + CLEARLY]
        ours = found[method][0]
        trials.append(
            Trial(count, repeats[method], _shallowest_valley(first.points, ours, second.points, ours[across], count))
        )
        if len(trials) > PATIENCE and not any(trial.passes for trial in trials[-PATIENCE:]):
            break
    return trials, methods


def _shallowest_valley(
    fitted: np.ndarray, kinds: np.ndarray, tested: np.ndarray, tested_kinds: np.ndarray, count: int
) -> float:
    """For each kind and its nearest, along the line that tells them apart best; from 0 for a gap to 1 for none."""
    if kinds.max() + 1 < count or np.bincount(tested_kinds, minlength=count).min() < SMALLEST // 2:
        return 1.0
    groups = [fitted[kinds == kind].astype(np.float64) for kind in range(count)]
    means = np.stack([group.mean(0) for group in groups])
    scatters = [(group - mean).T @ (group - mean) for group, mean in zip(groups, means)]
    closest = np.linalg.norm(means[:, None] - means, axis=2).argsort(1)[:, 1:4]
    valleys = []
    for one, two in {tuple(sorted((kind, other))) for kind in range(count) for other in closest[kind]}:
        scatter = scatters[one] + scatters[two]
        line = np.linalg.solve(
            scatter + (0.1 * scatter.trace() / len(scatter) + 1e-20) * np.eye(len(scatter)), means[two] - means[one]
        )
        places = (
            (tested[np.isin(tested_kinds, (one, two))] - means[one])
            @ line
            / max((means[two] - means[one]) @ line, 1e-20)
        )
        counts = (np.abs(places[:, None] - np.linspace(0, 1, 9)) < WINDOW).sum(0)
        low, high = counts[2:-2].min(), min(counts[:2].max(), counts[-2:].max())
        valleys.append((low + 2 * (low + 1) ** 0.5) / max(high, 1))
    return min(1.0, float(max(valleys)))


class Graph:
    """Points in cells, with the number of neighbours that every two cells share."""

    def __init__(self, points: np.ndarray, least_cells: int) -> None:
        self.points = points
        wanted = min(len(points), max(least_cells, min(MOST_CELLS, len(points) // CELL_SIZE)))
        self.cells = np.unique(k_means(points, wanted, tries=1, rough=True), return_inverse=True)[1]
        self.neighbours = nearest(
            points, points, min(len(points), min(NEIGHBOURS, max(2, len(points) // least_cells)) + 1)
        )
        size, ends = self.cells.max() + 1, self.cells[self.neighbours]
        links = np.bincount((self.cells[:, None] * size + ends).ravel(), minlength=size * size).reshape(size, size)
        self.links = (links + links.T).astype(np.float64)

    @cached_property
    def _modes(self) -> np.ndarray:
        root = self.links.sum(1) ** -0.5
        return np.linalg.eigh(root[:, None] * self.links * root)[1][:, ::-1]

    def spectral(self, count: int) -> np.ndarray:
        rows = self._modes[:, :count]
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)
        return self._smoothed(k_means(rows, min(count, len(rows)), tries=5)[self.cells])

    @cached_property
    def _tree(self) -> np.ndarray:
        """Cells are joined where their neighbours link them most, for their size."""
        sizes = self.links.sum(1)
        closeness = self.links / np.outer(sizes, sizes)
        return hierarchy.average((1 - closeness / closeness.max())[np.triu_indices(len(sizes), 1)])

    def merged(self, count: int) -> np.ndarray:
        if len(self.links) <= count:
            return self.cells
        return self._smoothed(hierarchy.fcluster(self._tree, count, "maxclust")[self.cells])

    def kinds(self, method: str, count: int) -> np.ndarray:
        """Numbered from 0 without gaps."""
        found = np.unique(getattr(self, method)(count), return_inverse=True)[1]
        if found.max() + 1 < count:
            found = np.unique(k_means(self.points, count), return_inverse=True)[1]
        for _ in range(REFITS):
            found = _keeping_all(found, Kinds.of(self.points, found).assign(self.points)[0])
        return self._smoothed(found)

    def _smoothed(self, kinds: np.ndarray) -> np.ndarray:
        """A cell may straddle a border, so each point takes the kind of most of its neighbours."""
        for _ in range(3):
            kinds = _keeping_all(kinds, np.eye(kinds.max() + 1, dtype=np.int8)[kinds[self.neighbours]].sum(1).argmax(1))
        return kinds


def _keeping_all(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`after`, except that a kind which would vanish keeps its members."""
    while (is_lost := ~np.isin(before, after)).any():
        after = np.where(is_lost, before, after)
    return after
