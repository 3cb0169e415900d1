"""Measure whether the density of points has a valley between two kinds.

A valley is scored as the density between the kinds over the density at the thinner kind. So 0 is an empty gap, and 1 is
no gap at all.
"""

from typing import NamedTuple

import numpy as np

from ivae_da.identify.pca import nearest

NEAREST_KINDS = 3  # each kind is tested against this many others, whose centres are nearest to its own
TOUCHING_NEIGHBOURS = 10  # two kinds touch if a point of one has a point of the other among so many of its nearest
RIDGE = 0.1  # this share of two kinds' mean variance steadies the line that tells them apart

# The density is counted in windows along that line, on which one kind's centre is at 0 and the other's at 1.
WINDOW_CENTRES = np.linspace(0, 1, 9)
WINDOWS_PER_PEAK = 2  # so many windows at each end belong to a kind's peak, and the rest to the valley
WINDOW_HALF_WIDTHS = (0.15, 0.3)  # both are tried, since a rare kind needs the wider
# So many Poisson deviations are added to a valley's count, so that a window which is empty by chance is no gap.
PAIR_DEVIATIONS = 2
POOLED_DEVIATIONS = 3

UNSCALED_LEEWAY = 0.15  # a gap may be this much shallower in the points before they were brought to one length
SLICED_SHARE = 1 / 3  # two kinds are slices of a measurement that accounts for this share of the distance between them


class Origin(NamedTuple):
    """Where points came from, so that a gap between them can be checked there too.

    Bringing points to one length opens a gap in the middle of a single bell curve. A network may also stretch a
    continuous range of sizes until it has a gap.

    Attributes:
        unscaled: The points before they were brought to one length, shaped (N, D).
        measurements: Plain measurements of the items, such as their area, shaped (N, M).
    """

    unscaled: np.ndarray
    measurements: np.ndarray


class Valleys(NamedTuple):
    """The scores of the valleys between neighbouring kinds.

    Attributes:
        of_pairs: A symmetric matrix (K, K), with 0 for two kinds that are not neighbours.
        pooled: The score of all the pairs that touch, together. It can show a dip that each has too few points for.
    """

    of_pairs: np.ndarray
    pooled: float


def valleys_between(points: np.ndarray, kinds: np.ndarray, count: int, origin: Origin | None = None) -> Valleys:
    """Score the valleys between `count` kinds (N,) of points (N, D). With an `origin`, they must show there too."""
    of_pairs = np.zeros((count, count))
    touching = _touching(points, kinds, count)
    all_places = []
    for one, two in sorted(_neighbouring_pairs(points, kinds)):
        rows = np.isin(kinds, (one, two))
        sides = (kinds[rows] == two).astype(int)
        spaces = [points[rows]]
        if origin is not None:
            unscaled, measurements = origin.unscaled[rows], origin.measurements[rows]
            column = _sliced_measurement(unscaled, measurements, sides)
            # Slices of a measurement are real kinds only if the measurement itself has a gap.
            spaces += [unscaled, points[rows] if column is None else measurements[:, [column]]]
        places = np.stack([_held_out_places(space, sides) for space in spaces])
        of_pairs[one, two] = of_pairs[two, one] = _shallowest(places, PAIR_DEVIATIONS)
        if touching[one, two]:  # two stretches of one bent continuum may face each other across an empty space
            all_places.append(places)
    return Valleys(of_pairs, _shallowest(np.hstack(all_places), POOLED_DEVIATIONS) if all_places else 1.0)


def _shallowest(places: np.ndarray, deviations: float) -> float:
    """Return the worst valley of places (spaces, M): in the points, and then in the two spaces of any origin."""
    scores = [_valley_on_line(row, deviations) - leeway for row, leeway in zip(places, (0, UNSCALED_LEEWAY, 0))]
    return min(1.0, max(scores))


def _neighbouring_pairs(points: np.ndarray, kinds: np.ndarray) -> set[tuple[int, int]]:
    """Return the pairs of kinds (N,) that are next to each other, with the lower number first.

    Each kind is paired with its nearest kinds, unless a third lies between the two, being nearer to their midpoint.
    """
    present = np.unique(kinds)
    means = np.stack([points[kinds == kind].mean(0) for kind in present])
    distances = np.linalg.norm(means[:, None] - means, axis=2)
    pairs = set()
    for one, others in enumerate(distances.argsort(1)[:, 1 : NEAREST_KINDS + 1]):  # the very nearest is itself
        for two in others:
            if np.linalg.norm(means - (means[one] + means[two]) / 2, axis=1).argmin() in (one, two):
                pairs.add((int(present[min(one, two)]), int(present[max(one, two)])))
    return pairs


def _touching(points: np.ndarray, kinds: np.ndarray, count: int) -> np.ndarray:
    """Return whether every two of the `count` kinds (N,) of points (N, D) touch, shaped (count, count)."""
    neighbours = nearest(points, points, min(len(points), 1 + TOUCHING_NEIGHBOURS))
    reaches = np.zeros((count, count), bool)
    reaches[kinds[:, None], kinds[neighbours]] = True
    return reaches | reaches.T


def _held_out_places(points: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Place points (M, D) on the line from those of side 0 to those of side 1. The places (M,) are in another order.

    Every other point of each side draws the line on which the rest are placed, and then the two change roles. A line
    through the very points that it was fitted to would show a valley in any cloud of many dimensions.
    """
    if np.bincount(sides, minlength=2).min() < 2:
        return np.full(len(points), 0.5)  # which shows no valley
    by_side = sides.argsort(kind="stable")
    points, sides = points[by_side].astype(np.float64), sides[by_side]
    is_even = np.arange(len(points)) % 2 == 0
    return np.concatenate([_places_on_line(points[half], sides[half], points[~half]) for half in (is_even, ~is_even)])


def _places_on_line(fitted: np.ndarray, sides: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """Place the tested points (M, D) on Fisher's discriminant of the fitted ones, whose sides' means are at 0 and 1."""
    means = np.stack([fitted[sides == side].mean(0) for side in (0, 1)])
    difference = means[1] - means[0]
    within = fitted - means[sides]
    scatter = within.T @ within
    ridge = RIDGE * scatter.trace() / len(scatter) + 1e-20
    line = np.linalg.solve(scatter + ridge * np.eye(len(scatter)), difference)
    return (tested - means[0]) @ line / max(difference @ line, 1e-20)


def _valley_on_line(places: np.ndarray, deviations: float) -> float:
    """Score the valley in places (M,) on a line, on which the two kinds have their centres at 0 and 1."""
    distances = np.abs(places[:, None, None] - WINDOW_CENTRES[:, None])
    counts = (distances < WINDOW_HALF_WIDTHS).sum(0)  # a row for each centre, and a column for each width
    bottom = counts[WINDOWS_PER_PEAK:-WINDOWS_PER_PEAK].min(0)
    lower_peak = np.minimum(counts[:WINDOWS_PER_PEAK].max(0), counts[-WINDOWS_PER_PEAK:].max(0))
    bottom_at_most = bottom + deviations * (bottom + 1) ** 0.5
    return float((bottom_at_most / lower_peak.clip(1)).min())


def _sliced_measurement(points: np.ndarray, measurements: np.ndarray, sides: np.ndarray) -> int | None:
    """Return the column of the measurements (N, M) of which two kinds are slices, or None if there is none.

    Within each kind, the points (N, D) move along the line between the kinds by some slope as a measurement grows. The
    kinds are its slices if that slope, times their difference in the measurement, gives much of their distance.
    `sides` (N,) is 0 for the points of one kind, and 1 for those of the other.
    """
    line = points[sides == 1].mean(0) - points[sides == 0].mean(0)
    values = np.column_stack([points @ line, measurements])  # column 0 is the place along the line
    means = np.stack([values[sides == side].mean(0) for side in (0, 1)])
    within = values - means[sides]
    between = means[1] - means[0]
    slopes = within[:, 0] @ within[:, 1:] / np.square(within[:, 1:]).sum(0).clip(1e-20)
    explained = slopes * between[1:]
    if explained.max() >= SLICED_SHARE * between[0]:
        return int(explained.argmax())
    return None
