"""Choose the number of kinds, and gather the evidence for them."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from ivae_da.identify.agreement import accuracy
from ivae_da.identify.clustering.graph import Graph
from ivae_da.identify.clustering.mixture import Mixture, Trial, log_odds
from ivae_da.identify.clustering.valleys import Origin, valleys_between

MAX_KINDS = 30  # the most kinds that are chosen when no count is given
POINTS_PER_CHOSEN_KIND = 20  # a count is tried only with this many points for each kind, which is 10 in a half
POINTS_PER_GIVEN_KIND = 8  # a given count gets its evidence only with this many points for each kind
DIVIDED_POINTS = 3000  # the most points that are divided and scored; all of them then refine the division
SPLITS = 2  # the ways in which the points are split into halves
NO_DIP = 0.75  # kinds that all blend are slices of a continuum if their pooled valley scores above this

Method = Callable[[Graph, int], np.ndarray]  # divides a graph's points into so many kinds


class Half(NamedTuple):
    """A clustering of half of the points: whether it has seen each point (N,), and the kind (N,) that it gives each."""

    is_seen: np.ndarray
    kinds: np.ndarray


def find_kinds(
    points: np.ndarray, count: int | None = None, origin: Origin | None = None, with_evidence: bool = True
) -> Mixture:
    """Divide points into kinds, and return the mixture that assigns points to them. The points' order changes nothing.

    Arguments:
        points: Shaped (N, D).
        count: The number of kinds. By default it is the one with the best `Graph.score`, or 1 if the density dips
            nowhere between those kinds.
        origin: Where the points came from. If it is given, a gap counts only if it shows there too.
        with_evidence: Whether to test how well the kinds repeat and lie apart, which takes most of the time. Without
            that test the confidences are not calibrated, and a continuum is divided too.
    """
    points = np.ascontiguousarray(points, np.float32)
    # Sorting and then shuffling gives a random order that does not depend on the order in which the points came.
    order = np.lexsort(points.T)[np.random.default_rng(0).permutation(len(points))]
    points = points[order]
    if origin is not None:
        origin = Origin(origin.unscaled[order], origin.measurements[order])

    one_kind = replace(Mixture.of(points, np.zeros(len(points), int)), was_given=bool(count))
    most = count or min(MAX_KINDS, len(points) // POINTS_PER_CHOSEN_KIND)
    if most < 2 or not points.std(0).any():
        return one_kind
    method = Graph.as_asked if count else Graph.best_scored
    mixture = _divided(points, count, method) if count else _divided_at_best_count(points, most)
    mixture = replace(mixture.largest_first(points), was_given=bool(count))
    if not with_evidence or mixture.count == 1 or len(points) < POINTS_PER_GIVEN_KIND * mixture.count:
        return mixture

    kinds, _ = mixture.assign(points)
    valleys = valleys_between(points, kinds, mixture.count, origin)
    mixture = replace(mixture, valleys=torch.from_numpy(valleys.of_pairs).float())
    is_continuum = mixture.islands.max() == 0 and valleys.pooled > NO_DIP
    if is_continuum and not count:
        return one_kind

    points = points[: 2 * DIVIDED_POINTS]
    halves = _kinds_of_halves(points, mixture.count, method)
    repeats = np.mean([accuracy(first.kinds, second.kinds) for first, second in zip(halves[::2], halves[1::2])])
    trial = Trial(mixture.count, float(repeats), float(valleys.of_pairs.max()))
    return replace(mixture, trials=[trial], calibration=_calibration(mixture, points, halves))


def _divided(points: np.ndarray, count: int, method: Method) -> Mixture:
    """Divide the first of the points (N, D) into `count` kinds, and refine those with all the points."""
    graph = Graph(points[: max(DIVIDED_POINTS, 2 * count)], count)
    return Mixture.of(graph.points, method(graph, count)).refined(points)


def _divided_at_best_count(points: np.ndarray, most: int) -> Mixture:
    """Divide points (N, D) into every number of kinds from 2 to `most`, and keep the division with the best score."""
    graph = Graph(points[:DIVIDED_POINTS], most)
    divisions = [graph.best_scored(count) for count in range(2, most + 1)]
    scores = [graph.score(kinds) for kinds in divisions]
    # The silhouette would join islands that lie near each other, so a finer division into islands wins over it.
    islands = [place for place, kinds in enumerate(divisions) if graph.has_only_islands(kinds)]
    best = divisions[max([int(np.argmax(scores)), *islands])]
    return replace(Mixture.of(graph.points, best).refined(points), scores=scores)


def _kinds_of_halves(points: np.ndarray, count: int, method: Method) -> list[Half]:
    """Find `count` kinds in halves of the points (N, D). The two halves of each split follow each other in the list."""
    halves = []
    for split, side in itertools.product(range(SPLITS), (0, 1)):
        # The first split alternates single points (0 1 0 1), and the second alternates pairs (0 0 1 1).
        is_seen = np.arange(len(points)) // 2**split % 2 == side
        kinds, _ = _divided(points[is_seen], count, method).assign(points)
        halves.append(Half(is_seen, kinds))
    return halves


def _calibration(mixture: Mixture, points: np.ndarray, halves: list[Half]) -> Tensor:
    """Fit a mixture's `calibration` (1 + K,), which turns its probabilities into the chance that a kind repeats.

    It is a logistic regression of whether a half that has not seen a point gives it the kind that the mixture does.
    """
    from sklearn.linear_model import LogisticRegression  # scikit-learn takes a second to import

    count = mixture.count
    kinds, probabilities = mixture.assign(points)
    predictors = np.column_stack([log_odds(probabilities), np.eye(count)[kinds]])
    inputs = [predictors[~is_seen] for is_seen, _ in halves]
    outcomes = [_agrees(kinds, theirs, count)[~is_seen] for is_seen, theirs in halves]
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
