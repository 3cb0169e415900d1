"""Measure whether the density of points has a valley between two kinds.

A valley is scored as the density between the kinds over the density at the thinner kind. So 0 is an empty gap, and 1 is
no gap at all.
"""

import itertools
from typing import NamedTuple

import numpy as np

NEAREST_KINDS = 3  # each kind is tested against this many others, whose centres are nearest to its own
RIDGE = 0.1  # this share of two kinds' mean variance steadies the line that tells them apart

# The density is counted in windows along that line, on which one kind's centre is at 0 and the other's at 1.
WINDOW_CENTRES = np.linspace(0, 1, 9)
WINDOWS_PER_PEAK = 2  # so many windows at each end belong to a kind's peak, and the rest to the valley
WINDOW_HALF_WIDTHS = (0.15, 0.3)  # both are tried, since a rare kind needs the wider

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


def shallowest_valley(
    fitted: np.ndarray, kinds: np.ndarray, tested: np.ndarray, tested_kinds: np.ndarray, count: int
) -> float:
    """Return the score of the least clear valley between any kind and its nearest kinds. It is 1 if a kind is empty.

    Arguments:
        fitted: The points (N, D) that give the line between each two kinds, which is Fisher's discriminant.
        kinds: Their kinds (N,).
        tested: The points (M, D) that are counted along each line.
        tested_kinds: Their kinds (M,).
        count: The number of kinds.
    """
    if not (np.bincount(kinds, minlength=count).all() and np.bincount(tested_kinds, minlength=count).all()):
        return 1.0
    groups = [fitted[kinds == kind].astype(np.float64) for kind in range(count)]
    means = np.stack([group.mean(0) for group in groups])
    scatters = [(group - mean).T @ (group - mean) for group, mean in zip(groups, means)]
    valleys = []
    for one, two in _neighbouring_pairs(means):
        difference = means[two] - means[one]
        scatter = scatters[one] + scatters[two]
        ridge = RIDGE * scatter.trace() / len(scatter) + 1e-20
        line = np.linalg.solve(scatter + ridge * np.eye(len(scatter)), difference)
        members = tested[np.isin(tested_kinds, (one, two))]
        places = (members - means[one]) @ line / max(difference @ line, 1e-20)
        valleys.append(_valley_on_line(places))
    return min(1.0, float(max(valleys)))


def _neighbouring_pairs(means: np.ndarray) -> set[tuple[int, int]]:
    """Return the pairs of each kind with its nearest kinds, from their centres (K, D). The lower number comes first."""
    distances = np.linalg.norm(means[:, None] - means, axis=2)
    nearest = distances.argsort(1)[:, 1 : NEAREST_KINDS + 1]  # the very nearest is the kind itself
    return {(min(kind, other), max(kind, other)) for kind, others in enumerate(nearest) for other in others}


def _valley_on_line(places: np.ndarray) -> float:
    """Score the valley in places (M,) on a line, on which the two kinds have their centres at 0 and 1."""
    distances = np.abs(places[:, None, None] - WINDOW_CENTRES[:, None])
    counts = (distances < WINDOW_HALF_WIDTHS).sum(0)  # a row for each centre, and a column for each width
    bottom = counts[WINDOWS_PER_PEAK:-WINDOWS_PER_PEAK].min(0)
    lower_peak = np.minimum(counts[:WINDOWS_PER_PEAK].max(0), counts[-WINDOWS_PER_PEAK:].max(0))
    # Two Poisson deviations are added, so that a window which is empty by chance does not count as a gap.
    bottom_at_most = bottom + 2 * (bottom + 1) ** 0.5
    return (bottom_at_most / lower_peak.clip(1)).min()


def valley_in_measurements(origin: Origin, kinds: np.ndarray) -> float:
    """Return the score of the least clear valley in a measurement, between two kinds that are slices of it.

    Such kinds are real only if the measurement itself has a gap. The score is 0 if no two kinds (N,) are slices.
    """
    valleys = [0.0]
    for first, second in itertools.combinations(np.unique(kinds), 2):
        rows = np.isin(kinds, (first, second))
        sides = (kinds[rows] == second).astype(int)
        measurements = origin.measurements[rows]
        column = _sliced_measurement(origin.unscaled[rows], measurements, sides)
        if column is not None:
            values = measurements[:, [column]]
            valleys.append(shallowest_valley(values, sides, values, sides, count=2))
    return max(valleys)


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
