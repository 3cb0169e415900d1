"""Clusters of any points: those that repeat between halves, with a valley in the density between every two.

They are k-means', unless the graph of nearest neighbours shows that those cut through the clusters that are there.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize, special
from scipy.cluster import hierarchy
from torch import Tensor

from ivae_da.data.limits import chunk_rows
from ivae_da.identify.agreement import accuracy
from ivae_da.identify.pca import k_means, nearest

NEIGHBOURS = 10
MOST_CELLS, CELL_SIZE, CELLS_A_KIND = 300, 10, 3
MOST_CHOSEN, SMALLEST = 30, 10  # kinds that are chosen without a count, and the members of each in a half
REPEATS, VALLEY = 0.85, 0.6
LEEWAY = 0.15  # by which a valley may be shallower before the points were brought to one length
SLICED = 1 / 3  # two kinds are slices of a measurement that accounts for this share of the distance between them
REFITS = 2  # of the Gaussians; more draw the kinds away from the gaps between them
CLEANER = 0.45  # of the links that k-means cuts, which is the most that the graph's clusters may cut in its place
FEW_LINKS = 0.02
CLEAR, ALIKE = 0.5, 0.9  # a valley at which k-means' clusters stand; then others must agree with them for this share
SPLITS, DOUBT = 2, 0.07  # into halves; the second is clustered only if the first comes so near to repeating
SUREST = 12  # log-odds
TRIED = 6000  # items, for the evidence
PATIENCE = 9  # numbers of kinds in a row that fail, after which no larger one is tried
WINDOWS = (0.15, 0.3)  # of the way from one kind's centre to the next, to each side; a rare kind needs the wider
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
class Mixture:
    """Gaussians, each with a mean (G, D), a matrix that whitens it (G, D, D), its share of the items and its kind.

    `calibration` takes a kind's log-odds to those of its repeating: a slope, and then an offset for each kind.
    """

    means: Tensor
    whiteners: Tensor
    shares: Tensor
    owners: Tensor
    trials: list[Trial] = field(default_factory=list)
    was_given: bool = False
    calibration: Tensor | None = None

    @staticmethod
    def of_centres(points: np.ndarray, kinds: np.ndarray) -> "Mixture":
        """All alike and round, so that a point's kind is that of the nearest centre."""
        means = np.stack([points[kinds == kind].mean(0) for kind in range(kinds.max() + 1)])
        spread, count = max(float((points - means[kinds]).std()), 1e-10), len(means)
        whiteners = (torch.eye(points.shape[1]) / spread).repeat(count, 1, 1)
        return Mixture(torch.from_numpy(means), whiteners, torch.full((count,), 1 / count), torch.arange(count))

    @staticmethod
    def of(points: np.ndarray, kinds: np.ndarray, most_parts: int = 1) -> "Mixture":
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
        return Mixture(means.float(), whiteners.float(), counts / len(points), torch.tensor(owners))

    @property
    def count(self) -> int:
        return int(self.owners.max()) + 1

    @property
    def trial(self) -> Trial | None:
        return next((trial for trial in self.trials if trial.kinds == self.count), None)

    def largest_first(self, points: np.ndarray) -> "Mixture":
        """Return the same kinds, numbered by how many of these points they hold."""
        order = torch.from_numpy(np.argsort(-np.bincount(self.assign(points)[0], minlength=self.count), kind="stable"))
        calibration = (
            None if self.calibration is None else torch.cat([self.calibration[:1], self.calibration[1:][order]])
        )
        return replace(self, owners=order.argsort()[self.owners], calibration=calibration)

    def assign(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's likeliest kind, and the confidence: the chance that a fit on other items gives it that kind."""
        offsets = self.shares.log() + self.whiteners.diagonal(0, 1, 2).log().sum(1)
        kinds, confidence = np.empty(len(points), np.int64), np.empty(len(points), np.float32)
        step = chunk_rows(self.means.shape)
        for start in range(0, len(points), step):  # the memory does not grow with the kinds times the points
            part, x = slice(start, start + step), torch.from_numpy(points[start : start + step]).float()
            distances = ((x - self.means[:, None]) @ self.whiteners).square().sum(2).T
            chances = (offsets - (TAILS + x.shape[1]) / 2 * (distances / TAILS).log1p()).softmax(1)
            best = torch.zeros(len(x), self.count).index_add(1, self.owners, chances).max(1)
            kinds[part], confidence[part] = best.indices.numpy(), best.values.numpy()
        if self.calibration is None:
            return kinds, confidence.clip(max=1)
        slope, *shifts = self.calibration.numpy()
        return kinds, special.expit(slope * _log_odds(confidence) + np.array(shifts)[kinds]).astype(np.float32)


def _log_odds(chances: np.ndarray) -> np.ndarray:
    return special.logit(chances.clip(0, 1)).clip(-SUREST, SUREST)


class Origin(NamedTuple):
    """What points were before they were brought to one length (N, D), and plain measurements (N, M) of their items.

    That step opens a gap in the middle of one bell curve, and a network may stretch a range of sizes into one.
    """

    unscaled: np.ndarray
    measurements: np.ndarray


def find_kinds(points: np.ndarray, count: int | None = None, origin: Origin | None = None) -> Mixture:
    """Cluster points (N, D). Without a count: the most kinds that pass, or else one. Their order changes nothing.

    With an `origin`, a gap must show there too.
    """
    points = np.ascontiguousarray(points, np.float32)
    shuffled = np.lexsort(points.T)[np.random.default_rng(0).permutation(len(points))]
    points, origin = points[shuffled], origin and Origin(*(each[shuffled][:TRIED] for each in origin))
    most = min(MOST_CHOSEN, len(points) // (2 * SMALLEST))
    counts = range(2, most + 1) if count is None else [count] if 2 <= count <= len(points) // 8 else []
    halves = Halves(points[:TRIED], CELLS_A_KIND * max(counts), origin) if counts and points.std(0).any() else None
    trials = list(halves.trials(counts)) if halves else []
    chosen = count or max((trial.kinds for trial in trials if trial.passes), default=1)
    if chosen == 1:
        return replace(Mixture.of(points, np.zeros(len(points), int)), trials=trials, was_given=bool(count))
    found = Graph(points, CELLS_A_KIND * chosen).best(chosen, tries=10).largest_first(points)
    found = replace(found, trials=trials, was_given=bool(count))
    return replace(found, calibration=halves.calibration(found) if halves and found.count > 1 else None)


class Halves:
    """The points, split in two in a few ways. Each half is clustered alone."""

    def __init__(self, points: np.ndarray, least_cells: int, origin: Origin | None = None) -> None:
        self.points, self.least_cells, self.whole = points, least_cells, Graph(points, least_cells)
        self.origin = origin
        self.sides = [np.arange(len(points)) >> split & 1 for split in range(SPLITS)]
        self.graph, self.kinds = cache(self._graph), cache(self._kinds)

    def _graph(self, split: int, side: int) -> "Graph":
        return Graph(self.points[self.sides[split] == side], self.least_cells)

    def _kinds(self, split: int, side: int, count: int) -> np.ndarray:
        """Of all the points, by one half."""
        return self.graph(split, side).best(count).assign(self.points)[0]

    def _repeats(self, split: int, count: int) -> float:
        return accuracy(*(self.kinds(split, side, count) for side in (0, 1)))

    def _valley(self, count: int, repeats: float) -> float:
        """One half draws the lines, and the other counts.

        A half may lack a rare kind, so the kinds are the whole's, unless they have failed already.
        """
        points = self.points
        kinds = self.whole.best(count).assign(points)[0] if repeats >= REPEATS else self.kinds(0, 0, count)
        halves = [sides == side for sides in self.sides for side in (0, 1)]

        def valley(space: np.ndarray) -> float:
            valleys = [_shallowest_valley(space[i], kinds[i], space[~i], kinds[~i], count) for i in halves]
            return float(np.median(valleys))

        if self.origin is None:
            return valley(points)
        return max(valley(points), valley(self.origin.unscaled) - LEEWAY, _valley_in_measurements(self.origin, kinds))

    def trials(self, counts: Sequence[int]) -> Iterator[Trial]:
        failures = 0
        for count in counts:
            repeats = self._repeats(0, count)
            if len(counts) == 1 or abs(repeats - REPEATS) < DOUBT:
                repeats = float(np.mean([self._repeats(split, count) for split in range(SPLITS)]))
            yield (trial := Trial(count, repeats, self._valley(count, repeats)))
            if (failures := 0 if trial.passes else failures + 1) >= PATIENCE:
                return

    def calibration(self, found: Mixture) -> Tensor:
        """A logistic fit of whether a half that has not seen a point gives it the kind that the whole does."""
        from sklearn.linear_model import LogisticRegression

        (kinds, chances), rows, agrees = found.assign(self.points), [], []
        for split, side in itertools.product(range(SPLITS), (0, 1)):
            theirs, unseen = self.kinds(split, side, found.count), np.flatnonzero(self.sides[split] != side)
            shared = np.bincount(kinds * found.count + theirs, minlength=found.count**2).reshape(found.count, -1)
            rows.append(unseen)
            agrees.append((optimize.linear_sum_assignment(-shared)[1][kinds] == theirs)[unseen])
        inputs = np.column_stack([_log_odds(chances), np.eye(found.count)[kinds]])[np.concatenate(rows)]
        borders = np.eye(found.count + 1)[1:]  # where a point goes either way, which holds the fit if none does
        inputs = np.vstack([inputs, borders, borders])
        outcomes = np.concatenate([*agrees, np.repeat([True, False], found.count)])
        return torch.from_numpy(
            LogisticRegression(fit_intercept=False, max_iter=1000).fit(inputs, outcomes).coef_[0]
        ).float()


def _shallowest_valley(
    fitted: np.ndarray, kinds: np.ndarray, tested: np.ndarray, tested_kinds: np.ndarray, count: int
) -> float:
    """For each kind and its nearest, along the line that tells them apart best; from 0 for a gap to 1 for none."""
    if not all(np.bincount(each, minlength=count).all() for each in (kinds, tested_kinds)):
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
        counts = (np.abs(places[:, None, None] - np.linspace(0, 1, 9)[:, None]) < WINDOWS).sum(0)
        low, high = counts[2:-2].min(0), np.minimum(counts[:2].max(0), counts[-2:].max(0))
        valleys.append(((low + 2 * (low + 1) ** 0.5) / high.clip(1)).min())
    return min(1.0, float(max(valleys)))


def _valley_in_measurements(origin: Origin, kinds: np.ndarray) -> float:
    """Return the shallowest valley in a measurement between two kinds that are its slices, or 0 if no two are.

    They are if the points move along the line between them with that measurement, even within each kind.
    """
    valleys = [0.0]
    for pair in itertools.combinations(np.unique(kinds), 2):
        is_second = (kinds[rows := np.isin(kinds, pair)] == pair[1]).astype(int)
        points, measured = origin.unscaled[rows], origin.measurements[rows]
        line = points[is_second == 1].mean(0) - points[is_second == 0].mean(0)
        values = np.column_stack([points @ line, measured])
        means = np.stack([values[is_second == side].mean(0) for side in (0, 1)])
        within, apart = values - means[is_second], means[1] - means[0]
        slopes = within[:, 0] @ within[:, 1:] / np.square(within[:, 1:]).sum(0).clip(1e-20)
        if (explained := slopes * apart[1:]).max() >= SLICED * apart[0]:
            along = measured[:, [explained.argmax()]]
            valleys.append(_shallowest_valley(along, is_second, along, is_second, 2))
    return max(valleys)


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

    @cached_property
    def _distant_tree(self) -> np.ndarray:
        return hierarchy.average([self.points[self.cells == cell].mean(0) for cell in range(len(self.links))])

    def distant(self, count: int) -> np.ndarray:
        """By distance alone, which finds a far group that has fewer members than a point has neighbours."""
        if len(self.links) <= count:
            return self.cells
        return hierarchy.fcluster(self._distant_tree, count, "maxclust")[self.cells]

    def best(self, count: int, tries: int = 3) -> Mixture:
        """k-means' clusters, unless others cut far fewer links. If its own have gaps, others may only mend them."""
        plain = np.unique(k_means(self.points, count, tries), return_inverse=True)[1]
        is_clear = _shallowest_valley(self.points, plain, self.points, plain, count) <= CLEAR
        starts = [self.merged(count), self.spectral(count), self.distant(count), plain]
        starts = [np.unique(each, return_inverse=True)[1] for each in starts]
        starts = [each for each in starts if each.max() == plain.max() and np.bincount(each).min() >= SMALLEST // 2]
        cleaner = [
            kinds
            for kinds in map(self._refitted, starts)
            if self._is_cleaner(kinds, plain) and (not is_clear or accuracy(kinds, plain) >= ALIKE)
        ]
        if not cleaner:
            return Mixture.of_centres(self.points, plain)
        return Mixture.of(self.points, min(cleaner, key=lambda kinds: self._cut(kinds) + _crowding(kinds)), PARTS)

    def _is_cleaner(self, kinds: np.ndarray, plain: np.ndarray) -> bool:
        """Among islands, any way of joining them cuts next to nothing, and that must not buy one huge cluster."""
        saved = self._cut(plain) - self._cut(kinds)
        return saved > (1 - CLEANER) * self._cut(plain) and saved > min(FEW_LINKS, _crowding(kinds) - _crowding(plain))

    def _cut(self, kinds: np.ndarray) -> float:
        """The share of neighbours that are of another kind."""
        return float((kinds[self.neighbours] != kinds[:, None]).mean())

    def _refitted(self, found: np.ndarray) -> np.ndarray:
        for _ in range(REFITS):
            found = _keeping_all(found, Mixture.of(self.points, found).assign(self.points)[0])
        return self._smoothed(found)

    def _smoothed(self, kinds: np.ndarray) -> np.ndarray:
        """A cell may straddle a border, so each point takes the kind of most of its neighbours."""
        for _ in range(3):
            kinds = _keeping_all(kinds, np.eye(kinds.max() + 1, dtype=np.int8)[kinds[self.neighbours]].sum(1).argmax(1))
        return kinds


def _crowding(kinds: np.ndarray) -> float:
    """The share of all pairs that are of one kind. With the cut, it is the graph's modularity, but for the sign."""
    return float(np.square(np.bincount(kinds) / len(kinds)).sum())


def _keeping_all(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`after`, except that a kind which would vanish keeps its members."""
    while (is_lost := ~np.isin(before, after)).any():
        after = np.where(is_lost, before, after)
    return after
