"""Which trend, if any, describes groups whose names are numbers."""

import numpy as np

from ivae_da.analysis.contrast.design import Design
from ivae_da.analysis.contrast.testing import ALPHA, LinearFit

LINE = "line"  # a straight line in the groups' numbers
STEPS = "steps"  # even steps from each group to the next, as along a series of dilutions
PLATEAU = "plateau"  # one step up from the lowest group, as when a dose saturates
NO_TREND = "none"


def trend_of(values: np.ndarray, design: Design, numbers: np.ndarray) -> str:
    """Return the trend that best describes `values` (items,) over the groups, whose `numbers` (groups,) rise.

    A trend counts if it clearly rises or falls, and no group departs from it at a corrected p of `ALPHA`. The best is
    the one from which the groups depart least.
    """
    order = np.arange(len(numbers))
    fit = LinearFit(values[:, None], design)
    # A trend runs from the lowest group to the highest, and each group between gets its own distance from it.
    groups_between = np.eye(len(numbers))[:, 1:-1]
    departure_p = {}
    for trend, heights in {LINE: numbers - numbers[0], STEPS: order, PLATEAU: order > 0}.items():
        p = fit.effects(np.column_stack([heights / heights[-1], groups_between])).p[:, 0]
        slope_p, distance_ps = p[0], p[1:]
        corrected = distance_ps.min() * len(distance_ps)
        if slope_p < ALPHA and corrected >= ALPHA:
            departure_p[trend] = corrected
    return max(departure_p, key=lambda trend: departure_p[trend], default=NO_TREND)
