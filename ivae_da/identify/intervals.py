"""95% confidence intervals for scores on held-out items. Each function returns [low, high].

They say how much a score depends on which items were held out. They say nothing about training with another seed.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

UPPER_LEVEL = 0.975  # the quantile at which a central 95% interval ends
NORMAL_QUANTILE = 1.96  # that quantile of the standard normal distribution


def of_correlation(value: float, items: int) -> list[float]:
    """Return the interval of a correlation over so many items, by Fisher's transform.

    A mean of several correlations gets an interval as wide as that of a single one.
    """
    centre = math.atanh(min(max(value, -1 + 1e-9), 1 - 1e-9))  # atanh is infinite at -1 and 1
    half_width = NORMAL_QUANTILE / math.sqrt(max(items - 3, 1e-3))
    return [min(value, math.tanh(centre - half_width)), max(value, math.tanh(centre + half_width))]


def of_share(share: float, items: int) -> list[float]:
    """Return Wilson's score interval for a share of so many items."""
    pull = NORMAL_QUANTILE**2 / items  # how far the interval's centre is drawn towards a half
    centre = share + pull / 2
    half_width = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return [(centre - half_width) / (1 + pull), (centre + half_width) / (1 + pull)]


def of_mean(values: ArrayLike, centre: float | None = None) -> list[float]:
    """Return Student's t interval for the mean of values (N,).

    Some scores are no mean over items. For those, pass the scores of disjoint batches as `values`, and the score of
    all the items as the interval's `centre`.
    """
    array = np.asarray(values, np.float64)
    half_width = stdtrit(len(array) - 1, UPPER_LEVEL) * array.std(ddof=1) / math.sqrt(len(array))
    if centre is None:
        centre = array.mean()
    return [float(centre - half_width), float(centre + half_width)]


def of_ratio(above: ArrayLike, below: ArrayLike) -> list[float]:
    """Return the interval of mean(above) / mean(below), for values (N,) of the same items, by the delta method."""
    numerators = np.asarray(above, np.float64)
    denominators = np.asarray(below, np.float64)
    scale = max(denominators.mean(), 1e-30)
    ratio = numerators.mean() / scale
    return of_mean(ratio + (numerators - ratio * denominators) / scale)


def of_fit(r_squared: float, items: int) -> list[float]:
    """Return the interval of a held-out R squared over so many items.

    The unexplained share 1 - R^2 is a ratio of two variances, whose logarithm has a variance of about 4 R^2 / N. In
    that variance R^2 counts as at least 0.25, so that the interval of a poor fit does not shrink to a point.
    """
    log_variance = 4 * min(1, max(r_squared, 0.25)) / max(1, items - 4)
    log_half_width = NORMAL_QUANTILE * math.sqrt(log_variance)
    unexplained = 1 - r_squared
    return [1 - unexplained * math.exp(log_half_width), 1 - unexplained * math.exp(-log_half_width)]
