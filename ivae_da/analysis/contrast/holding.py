"""Adjusting for covariates: holding some values still, to see what is left of a difference in the others."""

import numpy as np

from ivae_da.analysis.contrast.design import Design, centred_within, numbered

# Covariates that explain more than this share of who is in which group cannot be held still, since the groups hardly
# overlap in them.
ENTANGLED_SHARE = 0.7
HINGE_QUANTILES = [0.2, 0.4, 0.6, 0.8]


def held_still(values: np.ndarray, covariates: np.ndarray, design: Design, trim: float = 0.0) -> np.ndarray:
    """Return `values` (items, V) as they would be if all items had the mean `covariates` (items, C).

    The slopes are fitted within the units' parts, where the treatment cannot act. If parts hold under two items on
    average, the slopes are fitted within each group of each batch instead. The share `trim` of the items at each end
    of a covariate is left out of the fit, since those items may be damaged.
    """
    parts_are_large = len(design.part) >= 2 * len(design.unit)
    strata = design.part if parts_are_large else numbered(design.group, design.batch)[design.part]
    centred = centred_within(covariates, strata)
    low, high = np.quantile(centred, [trim, 1 - trim], 0)
    is_kept = ((low <= centred) & (centred <= high)).all(1)
    x = centred_within(covariates[is_kept], strata[is_kept])
    y = centred_within(values[is_kept], strata[is_kept])
    slopes = np.linalg.lstsq(x, y, rcond=1e-9)[0]
    return values - (covariates - covariates.mean(0)) @ slopes


def with_hinges(covariates: np.ndarray) -> np.ndarray:
    """Extend `covariates` (items, C) to (items, 5 C), with a hinge at each quintile of each.

    A fit on them can bend, which is needed since a latent seldom follows size in a straight line.
    """
    knots = np.quantile(covariates, HINGE_QUANTILES, 0)
    return np.column_stack([covariates, *((covariates - knot).clip(0) for knot in knots)])


def is_entangled(covariates: np.ndarray, design: Design, comparison: int) -> bool:
    """Return whether `covariates` (items, C) nearly tell the group of this comparison from the reference."""
    group = design.item_group
    is_compared = np.isin(group, (0, comparison + 1)) if design.doses is None else np.ones(len(group), bool)
    columns = np.column_stack([design.coding[group, comparison], covariates])
    centred = centred_within(columns[is_compared], design.item_batch[is_compared])
    treatment, predictors = centred[:, 0], centred[:, 1:]
    residual = treatment - predictors @ np.linalg.lstsq(predictors, treatment, rcond=1e-9)[0]
    return bool(residual @ residual < (1 - ENTANGLED_SHARE) * treatment @ treatment)
