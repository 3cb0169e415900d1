"""95% intervals for how much a score depends on which items were held out. They say nothing of other seeds."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

Z = 1.96


def of_correlation(value: float, items: int) -> list[float]:
    """By Fisher's transform. For a mean of correlations it is as wide as that of a single one."""
    centre, half = math.atanh(min(max(value, -1 + 1e-9), 1 - 1e-9)), Z / math.sqrt(max(items - 3, 1e-3))
    return [min(value, math.tanh(centre - half)), max(value, math.tanh(centre + half))]


def of_share(share: float, items: int) -> list[float]:
    """Wilson's."""
    pull = Z**2 / items
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return [(share + pull / 2 + side * half) / (1 + pull) for side in (-1, 1)]


def of_mean(values: ArrayLike, centre: float | None = None) -> list[float]:
    """Student's. With a `centre`, that is the score of all the items, and `values` those of disjoint batches."""
    array = np.asarray(values, np.float64)
    half = stdtrit(len(array) - 1, 0.975) * array.std(ddof=1) / math.sqrt(len(array))
    centre = array.mean() if centre is None else centre
    return [float(centre - half), float(centre + half)]


def of_ratio(above: ArrayLike, below: ArrayLike) -> list[float]:
    """For the ratio of two means over the same items, by the delta method."""
    top, bottom = np.asarray(above, np.float64), np.asarray(below, np.float64)
    scale = max(bottom.mean(), 1e-30)
    ratio = top.mean() / scale
    return of_mean(ratio + (top - ratio * bottom) / scale)


def of_fit(r_squared: float, items: int) -> list[float]:
    """For a held-out R squared, whose unexplained share is a ratio of two variances."""
    spread = Z * math.sqrt(4 * min(1, max(r_squared, 0.25)) / max(1, items - 4))
    return [1 - (1 - r_squared) * math.exp(side * spread) for side in (1, -1)]
