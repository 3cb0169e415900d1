"""Items that do not belong, and items that are there twice.

A likelihood alone ranks blank and blurred images highest. So several plain signals are each read both ways.
"""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from scipy import sparse, special
from torch import Tensor

from ivae_da.augment.term import counting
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
CANDIDATES, SEARCHED_AXES = 4, 12
# A copy's difference: at most this much, and this share of either item's from its fourth nearest, or of the usual one.
COPY_ERROR, LOCAL_SHARE, USUAL_SHARE = 0.08, 0.1, 0.02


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


def near_copies(z: np.ndarray, differences: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
    """For each item, the first of its near copies, or -1. Copies are close in `z`, and far more alike than neighbours.

    Arguments:
        differences: Of the items in two lists of rows, once aligned, as shares of their variance.
    """
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    centred = z - z.mean(0)
    points = centred @ np.linalg.eigh(np.atleast_2d(centred.T @ centred)).eigenvectors[:, -SEARCHED_AXES:]
    count = min(CANDIDATES + 1, len(z))
    partners = KDTree(points).query(points, range(1, count + 1), eps=1.0)[1]
    pairs = np.unique(np.sort(np.column_stack([np.arange(len(z)).repeat(count), partners.ravel()]), axis=1), axis=0)
    first, second = pairs[pairs[:, 0] != pairs[:, 1]].T
    if not len(first):
        return np.full(len(z), -1)
    found = differences(first, second)
    ends, both = np.concatenate([first, second]), np.tile(found, 2)
    order = np.lexsort((both, ends))
    local = both[order][np.searchsorted(ends[order], np.arange(len(z))) + count - 2]
    limit = np.maximum(LOCAL_SHARE * np.minimum(local[first], local[second]), USUAL_SHARE * np.median(found))
    alike = found <= np.minimum(limit, COPY_ERROR) + 1e-6
    links = sparse.coo_array((np.ones(alike.sum()), (first[alike], second[alike])), (len(z), len(z)))
    families = connected_components(links, directed=False)[1]
    earliest = np.unique(families, return_index=True)[1][families]
    return np.where(earliest == np.arange(len(z)), -1, earliest)


def aligned_differences(first: Tensor, second: Tensor) -> Tensor:
    """For two batches of images: their squared difference at the best shift, over their variance."""
    first, second = (each - each.mean((2, 3), keepdim=True) for each in (first, second))
    products = torch.fft.irfft2((torch.fft.rfft2(first) * torch.fft.rfft2(second).conj()).sum(1), first.shape[2:])
    energy = (first.square().sum((1, 2, 3)) + second.square().sum((1, 2, 3))) / 2
    return (2 * (energy - products.amax((1, 2))) / energy.clamp_min(1e-9)).clamp_min(0)
