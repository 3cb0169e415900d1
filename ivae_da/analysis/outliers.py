"""Items that do not belong, and items that are there twice.

A likelihood alone ranks blank and blurred images highest. So several plain signals are each read both ways.
"""

from collections.abc import Callable, Mapping

import numpy as np
from scipy import special
from torch import Tensor

from ivae_da.augment.term import counting
from ivae_da.data.copies import COPY_ERROR, COPY_SHARE, CROWDED, families, neighbour_finder
from ivae_da.data.preprocessing import border_level, border_pixels

REASONS = {  # for a signal that is too low, and too high
    "contrast": ("blank or faint", "unusual contrast"),
    "brightness": ("too dark", "too bright or saturated"),
    "sharpness": ("blurred", "noisy"),
    "border": ("", "cut off at the border"),
    "ink": ("little in it", "too much in it, such as two objects"),
    "extent": ("small or cut off", "spread out, such as two objects"),
    "error": ("unusually simple", "unlike what the model can draw"),
    "distance": ("", "far from the others in the latents"),
}
TAIL = 0.1  # a signal's unit on each side reaches from the median to this quantile, which bad items barely move
FLAGGED = 4.5
CANDIDATES = 4


def image_signals(images: Tensor) -> dict[str, Tensor]:
    """Each on a scale where a ratio is a difference."""
    grey, flat = images.mean(1), images.flatten(1)
    ink = (grey - border_level(images)[:, None, None]).abs()
    total = ink.sum((1, 2)).clamp_min(1e-6)
    fine = (grey.diff(n=2, dim=1).square().mean((1, 2)) + grey.diff(n=2, dim=2).square().mean((1, 2))) / 2
    spreads = [
        (
            profile
            * (counting(profile, len(profile[0])) - (profile @ counting(profile, len(profile[0])))[:, None]).square()
        ).sum(1)
        for profile in (ink.sum(1) / total[:, None], ink.sum(2) / total[:, None])
    ]
    return {
        "contrast": (flat.std(1) + 1e-3).log(),
        "brightness": flat.mean(1),
        "sharpness": ((fine + 1e-9) / (grey.flatten(1).var(1) + 1e-9)).log(),
        "border": (border_pixels(ink[:, None]).mean(1) / ink.mean((1, 2)).clamp_min(1e-6) + 0.1).log(),
        "ink": (ink.mean((1, 2)) + 1e-3).log(),
        "extent": (spreads[0] + spreads[1] + 1).log(),
    }


def latent_distances(z: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The logarithm of the Mahalanobis distance from the usual items."""
    covariance = np.atleast_2d(np.cov(usual.T))
    root = np.linalg.cholesky(
        np.linalg.inv(covariance + (1e-3 * covariance.trace() / len(covariance) + 1e-30) * np.eye(len(covariance)))
    )
    return np.log(np.linalg.norm((z - usual.mean(0)) @ root, axis=1) + 0.1)


def outlier_scores(signals: Mapping[str, np.ndarray], usual: Mapping[str, np.ndarray]) -> tuple[np.ndarray, list[str]]:
    """Each item's largest deviation, in robust standard deviations of the usual items, and what it says."""
    deviations, reasons = [], []
    for name, values in signals.items():
        low, median, high = np.quantile(usual[name], [TAIL, 0.5, 1 - TAIL])
        for side, reach, reason in zip((-1, 1), (median - low, high - median), REASONS[name]):
            if reason:
                least = max((high - low) / 4, 0.01 if name == "brightness" else 0.15 if name == "border" else 0.05)
                deviations.append(side * (values - median) / (max(reach, least) / special.ndtri(1 - TAIL)))
                reasons.append(reason)
    table = np.stack(deviations, 1)
    # What is plain to see comes first: a blank image is also far from the others.
    is_strong = table >= np.maximum(FLAGGED, table.max(1, keepdims=True) / 2)
    fired = np.where(is_strong.any(1), is_strong.argmax(1), table.argmax(1))
    return table.max(1), [reasons[each] for each in fired]


def near_copies(
    spaces: list[np.ndarray], differences: Callable[[np.ndarray, np.ndarray], np.ndarray], start: int = 0
) -> np.ndarray:
    """For each item, the first of its near copies, or -1. Copies are far more alike than other neighbours are.

    Arguments:
        spaces: The items as points (N, D). A neighbour in any of them may be a copy.
        differences: Of the items in two lists of rows, once aligned, as shares of their variance.
        start: Copies are sought only for the items from this one on, which saves time.
    """
    size = len(spaces[0])
    count = min(CANDIDATES + 1, size)
    asked = np.arange(start, size)
    partners = np.hstack([neighbour_finder(points)(asked, count) for points in spaces])
    pairs = np.unique(np.sort(np.column_stack([asked.repeat(partners.shape[1]), partners.ravel()]), axis=1), axis=0)
    first, second = pairs[pairs[:, 0] != pairs[:, 1]].T
    if not len(first):
        return np.full(size, -1)
    found = differences(first, second)
    ends, both = np.concatenate([first, second]), np.tile(found, 2)
    order = np.lexsort((both, ends))
    local = np.full(size, np.inf)
    local[asked] = both[order][np.searchsorted(ends[order], asked) + count - 2]
    usual = np.median(found)
    limit = COPY_SHARE * np.minimum(local[first], local[second]).clip(CROWDED * usual, usual)
    alike = found <= np.minimum(limit, COPY_ERROR) + 1e-6
    family = families(first[alike], second[alike], size)
    earliest = np.unique(family, return_index=True)[1][family]
    return np.where(earliest == np.arange(size), -1, earliest)
