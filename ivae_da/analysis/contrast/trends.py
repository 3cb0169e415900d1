"""Which trend, if any, describes groups whose names are numbers."""

import numpy as np

from ivae_da.analysis.contrast.design import Design
from ivae_da.analysis.contrast.testing import ALPHA, LinearFit

LINE, STEPS, PLATEAU, NO_TREND = "line", "steps", "plateau", "none"


def trend_of(values: np.ndarray, plan: Design, numbers: np.ndarray) -> str:
    """Return the trend that fits the items' values best, of those that rise or fall and from which no group departs.

    The trends are a straight line in the groups' `numbers`, even steps in their order, as along a series of dilutions,
    and one step up from the lowest.
    """
    order, fit = np.arange(len(numbers)), LinearFit(values[:, None], plan)
    fits = {}
    for name, heights in {LINE: numbers - numbers[0], STEPS: order, PLATEAU: order > 0}.items():
        # The trend runs from the lowest group to the highest, and each one between gets its own distance from it.
        p = fit.effects(np.column_stack([heights / heights[-1], np.eye(len(order))[:, 1:-1]])).p[:, 0]
        if p[0] < ALPHA and (departure := p[1:].min() * len(p[1:])) >= ALPHA:
            fits[name] = departure
    return max(fits, key=fits.__getitem__, default=NO_TREND)
