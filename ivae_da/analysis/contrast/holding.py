"""Holding some values still, to see what is left of a difference in the others."""

import numpy as np

from ivae_da.analysis.contrast.design import Design, numbered, within

ENTANGLED = 0.7  # of a group's variance, beyond which what explains it cannot be held still


def held_still(values: np.ndarray, covariates: np.ndarray, plan: Design, trim: float = 0.0) -> np.ndarray:
    """As if all items had the same covariates. The slopes come from within units, where the treatment cannot act.

    The share `trim` of the items at each end of a covariate has no say in them, since those may be damaged.
    """
    has_units = len(plan.part) >= 2 * len(plan.unit)
    cells = plan.part if has_units else numbered(plan.group, plan.batch)[plan.part]
    low, high = np.quantile(centred := within(covariates, cells), [trim, 1 - trim], 0)
    rows = ((low <= centred) & (centred <= high)).all(1)
    x, y = (within(each[rows], cells[rows]) for each in (covariates, values))
    slopes = np.linalg.lstsq(x, y, rcond=1e-9)[0]
    return values - (covariates - covariates.mean(0)) @ slopes


def bending(covariates: np.ndarray) -> np.ndarray:
    """Add a hinge at each quintile of each covariate, since a latent seldom follows size in a straight line."""
    knots = np.quantile(covariates, [0.2, 0.4, 0.6, 0.8], 0)
    return np.column_stack([covariates, *((covariates - knot).clip(0) for knot in knots)])


def is_entangled(covariates: np.ndarray, plan: Design, row: int) -> bool:
    """Whether they nearly tell this comparison's group from the reference."""
    group = plan.group[plan.part]
    chosen = np.isin(group, (0, row + 1)) | (plan.doses is not None)
    both = within(np.column_stack([plan.coding[group, row], covariates])[chosen], plan.batch[plan.part][chosen])
    left = both[:, 0] - both[:, 1:] @ np.linalg.lstsq(both[:, 1:], both[:, 0], rcond=1e-9)[0]
    return bool(left @ left < (1 - ENTANGLED) * both[:, 0] @ both[:, 0])
