"""Choose the number of kinds, by clustering halves of the points apart and comparing the results."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from ivae_da.identify.agreement import accuracy
from ivae_da.identify.clustering.graph import Graph
from ivae_da.identify.clustering.mixture import MIN_REPEATS, Mixture, Trial, log_odds
from ivae_da.identify.clustering.valleys import Origin, shallowest_valley, valley_in_measurements

MAX_KINDS = 30  # the most kinds that are chosen when no count is given
POINTS_PER_CHOSEN_KIND = 20  # a count is tried only with this many points for each kind, which is 10 in a half
POINTS_PER_GIVEN_KIND = 8  # a given count gets its evidence only with this many points for each kind
TRIAL_POINTS = 6000  # the most points on which the evidence is gathered
CELLS_PER_KIND = 3  # a graph has at least this many cells for each kind
FINAL_TRIES = 10  # the starts of k-means for the kinds that are returned

SPLITS = 2  # the ways in which the points are split into halves
DOUBT = 0.07  # further splits are clustered only if the first one's agreement is this near to `MIN_REPEATS`
PATIENCE = 9  # after this many numbers of kinds fail in a row, no larger one is tried
UNSCALED_LEEWAY = 0.15  # a valley may be this much shallower in the points before they were brought to one length


def find_kinds(points: np.ndarray, count: int | None = None, origin: Origin | None = None) -> Mixture:
    """Divide points into kinds, and return the mixture that assigns points to them. The points' order changes nothing.

    Arguments:
        points: Shaped (N, D).
        count: The number of kinds. By default it is the largest number whose `Trial` passes, or 1 if none does.
        origin: Where the points came from. If it is given, a gap counts only if it shows there too.
    """
    points = np.ascontiguousarray(points, np.float32)
    # Sorting and then shuffling gives a random order that does not depend on the order in which the points came.
    order = np.lexsort(points.T)[np.random.default_rng(0).permutation(len(points))]
    points = points[order]
    if origin is not None:
        tried = order[:TRIAL_POINTS]
        origin = Origin(origin.unscaled[tried], origin.measurements[tried])

    counts = _counts_to_try(len(points), count)
    halves = None
    trials = []
    if counts and points.std(0).any():
        halves = Halves(points[:TRIAL_POINTS], CELLS_PER_KIND * max(counts), origin)
        trials = list(halves.trials(counts))

    chosen = count or max((trial.kinds for trial in trials if trial.passes), default=1)
    if chosen == 1:
        mixture = Mixture.of(points, np.zeros(len(points), int))
    else:
        mixture = Graph(points, CELLS_PER_KIND * chosen).best(chosen, FINAL_TRIES).largest_first(points)
    calibration = halves.calibration(mixture) if halves is not None and mixture.count > 1 else None
    return replace(mixture, trials=trials, was_given=bool(count), calibration=calibration)


def _counts_to_try(points: int, given: int | None) -> list[int]:
    """Return the numbers of kinds for which evidence is gathered, among so many points."""
    if given is None:
        return list(range(2, min(MAX_KINDS, points // POINTS_PER_CHOSEN_KIND) + 1))
    if 2 <= given <= points // POINTS_PER_GIVEN_KIND:
        return [given]
    return []


class Halves:
    """Points that are split into two halves in a few ways, so that each half can be clustered alone.

    A half is named by its `split`, and by its `side`, which is 0 or 1.

    Arguments:
        points: Shaped (N, D), in a random order.
        least_cells: The fewest cells in each graph.
        origin: Where the points came from, if gaps must show there too.

    Attributes:
        sides: For each split, the side (N,) of each point.
    """

    def __init__(self, points: np.ndarray, least_cells: int, origin: Origin | None = None) -> None:
        self.points = points
        self.least_cells = least_cells
        self.origin = origin
        self.whole = Graph(points, least_cells)
        # The first split alternates single points (0 1 0 1), and the second alternates pairs (0 0 1 1).
        self.sides = [np.arange(len(points)) // 2**split % 2 for split in range(SPLITS)]
        # Each half's graph serves every count, and its kinds serve both the trials and the calibration.
        self.graph = cache(self._graph)
        self.kinds = cache(self._kinds)

    def _graph(self, split: int, side: int) -> Graph:
        return Graph(self.points[self.sides[split] == side], self.least_cells)

    def _kinds(self, split: int, side: int, count: int) -> np.ndarray:
        """Fit `count` kinds to one half, and return the kind (N,) that they give to every point."""
        kinds, _ = self.graph(split, side).best(count).assign(self.points)
        return kinds

    def trials(self, counts: Sequence[int]) -> Iterator[Trial]:
        """Yield the evidence for each number of kinds in turn, until `PATIENCE` of them have failed in a row."""
        failures = 0
        for count in counts:
            repeats = self._repeats(0, count)
            if len(counts) == 1 or abs(repeats - MIN_REPEATS) < DOUBT:
                repeats = float(np.mean([self._repeats(split, count) for split in range(SPLITS)]))
            trial = Trial(count, repeats, self._valley(count, repeats))
            yield trial
            failures = 0 if trial.passes else failures + 1
            if failures >= PATIENCE:
                return

    def _repeats(self, split: int, count: int) -> float:
        """Return the share of the points to which the two halves of a split give the same kind."""
        return accuracy(self.kinds(split, 0, count), self.kinds(split, 1, count))

    def _valley(self, count: int, repeats: float) -> float:
        """Return the score of the least clear valley between `count` kinds, in the points and in their origin."""
        if repeats >= MIN_REPEATS:  # a half may lack a rare kind, so the kinds are fitted to all the points
            kinds, _ = self.whole.best(count).assign(self.points)
        else:  # this count has failed already, and is not worth another fit
            kinds = self.kinds(0, 0, count)
        valley = self._held_out_valley(self.points, kinds, count)
        if self.origin is None:
            return valley
        unscaled_valley = self._held_out_valley(self.origin.unscaled, kinds, count) - UNSCALED_LEEWAY
        return max(valley, unscaled_valley, valley_in_measurements(self.origin, kinds))

    def _held_out_valley(self, points: np.ndarray, kinds: np.ndarray, count: int) -> float:
        """Return the median valley over the halves, where one half draws the lines and the other is counted on them."""
        valleys = []
        for sides, side in itertools.product(self.sides, (0, 1)):
            half = sides == side
            valleys.append(shallowest_valley(points[half], kinds[half], points[~half], kinds[~half], count))
        return float(np.median(valleys))

    def calibration(self, mixture: Mixture) -> Tensor:
        """Fit a mixture's `calibration` (1 + K,), which turns its probabilities into the chance that a kind repeats.

        It is a logistic regression of whether a half that has not seen a point gives it the kind that the mixture does.
        """
        from sklearn.linear_model import LogisticRegression  # scikit-learn takes a second to import

        count = mixture.count
        kinds, probabilities = mixture.assign(self.points)
        predictors = np.column_stack([log_odds(probabilities), np.eye(count)[kinds]])
        inputs = []
        outcomes = []
        for split, side in itertools.product(range(SPLITS), (0, 1)):
            is_unseen = self.sides[split] != side
            inputs.append(predictors[is_unseen])
            outcomes.append(_agrees(kinds, self.kinds(split, side, count), count)[is_unseen])
        # Add a point on each kind's border that repeats, and one that does not. So the fit exists even if every real
        # point repeats.
        on_borders = np.column_stack([np.zeros(count), np.eye(count)])
        inputs += [on_borders, on_borders]
        outcomes += [np.full(count, True), np.full(count, False)]
        regression = LogisticRegression(fit_intercept=False, max_iter=1000)
        regression.fit(np.vstack(inputs), np.concatenate(outcomes))
        return torch.from_numpy(regression.coef_[0]).float()


def _agrees(ours: np.ndarray, theirs: np.ndarray, count: int) -> np.ndarray:
    """Return whether two divisions (N,) into `count` kinds agree on each point, once their kinds are matched."""
    overlaps = np.bincount(ours * count + theirs, minlength=count**2).reshape(count, -1)
    _, partners = optimize.linear_sum_assignment(-overlaps)
    return partners[ours] == theirs
