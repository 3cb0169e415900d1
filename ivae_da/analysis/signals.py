"""Image heuristics that tell a damaged image, others that tell only an unusual item, and the score that joins them.

A likelihood alone would rank blank and blurred images as the most usual. The signals of damage do not depend on an
object's size or form, so that a rare object does not set them off.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from ivae_da.data.preprocessing import border_level

TAIL = 0.1  # a signal's spread on each side is read from this quantile, which a few bad items barely move
FLAGGED = 4.5  # the robust standard deviations from which a signal stands out
PATCHES = 8  # along a side. The smoothest patch gives an image's noise, since even a large object leaves a corner free
SATURATED = 0.995  # a level above this counts as clipped

Signals = Mapping[str, np.ndarray]  # a value for each item, by the name of the signal


class Reason(NamedTuple):
    """One reason for an item to stand out.

    Attributes:
        signal: The name of the signal.
        side: -1 if the signal is too low, and 1 if it is too high.
        words: What the user is told.
        least_spread: The smallest spread that is assumed, so that a set of very like items flags no trifles.
    """

    signal: str
    side: int
    words: str
    least_spread: float = 0.05


# Where several apply, the first is given.
DAMAGE = [
    Reason("contrast", -1, "blank or faint", 0.25),
    Reason("background", 1, "too bright or saturated", 0.04),
    Reason("clipped", 1, "too bright or saturated", 0.17),
    Reason("background", -1, "too dark", 0.04),
    Reason("noise", 1, "noisy", 0.25),
    Reason("border", 1, "cut off at the border", 0.3),
    Reason("aside", 1, "cut off at the border", 0.05),
    Reason("steepness", -1, "blurred", 0.1),
]
ODDITIES = [
    Reason("ink", -1, "little in it"),
    Reason("ink", 1, "much in it, such as two objects"),
    Reason("extent", -1, "small"),
    Reason("extent", 1, "spread out, such as two objects"),
    Reason("brightness", -1, "unusually dark", 0.01),
    Reason("brightness", 1, "unusually bright", 0.01),
    Reason("contrast", 1, "unusual contrast"),
    Reason("detail", -1, "unusually smooth"),
    Reason("detail", 1, "unusually detailed"),
    Reason("error", -1, "unusually simple"),
    Reason("error", 1, "unlike what the model can draw"),
    Reason("distance", 1, "far from the others in the latents"),
]
OF_SIZE = "ink", "extent", "brightness"  # the signals that show an object's size
OF_CROP = "noise", "border", "aside", "clipped"  # the signals that padding an image would change


def image_signals(images: Tensor) -> dict[str, Tensor]:
    """Return the signals (N,) of images (N, C, H, W), by name. Most are logarithms, so that a ratio is a difference."""
    grey = images.mean(1)
    background = border_level(images)

    # The range of levels, after a slight blur so that one hot pixel does not count.
    smoothed = functional.avg_pool2d(images, 2, 1).flatten(2)
    contrast = (smoothed.amax(2) - smoothed.amin(2)).amax(1) + 1e-3

    # Edges and noise. The typical slope is weighted by its own square, so that flat regions do not count.
    slopes = torch.hypot(grey.diff(dim=1)[:, :, 1:], grey.diff(dim=2)[:, 1:]).flatten(1)
    edge_slope = (slopes.pow(3).sum(1) + 1e-9) / (slopes.square().sum(1) + 1e-6)
    grain = grey.diff(n=2, dim=1).diff(n=2, dim=2).abs() / 6  # the filter's weights have a length of 6
    noise = functional.adaptive_avg_pool2d(grain, PATCHES).amin((1, 2))
    curvature = (grey.diff(n=2, dim=1).square().mean((1, 2)) + grey.diff(n=2, dim=2).square().mean((1, 2))) / 2

    # Ink is whatever differs from the background.
    ink = (grey - background[:, None, None]).abs()
    peak = ink.amax((1, 2)).clamp_min(1e-3)
    sides = ink[:, 0], ink[:, -1], ink[:, :, 0], ink[:, :, -1]
    on_fullest_side = torch.stack([side.mean(1) for side in sides]).amax(0)
    in_middle = functional.adaptive_avg_pool2d(ink, 3)[:, 1, 1]
    total = ink.sum((1, 2)).clamp_min(1e-6)[:, None]
    spatial_variance = _variance_of_place(ink.sum(1) / total) + _variance_of_place(ink.sum(2) / total)

    return {
        "contrast": contrast.log(),
        "background": background,
        "clipped": (images > SATURATED).float().mean((1, 2, 3)),
        "noise": (noise + 0.002).log(),
        "border": (on_fullest_side / peak + 0.05).log(),
        # This tells a cut-off object even in a set where neighbours always reach the border.
        "aside": ((on_fullest_side - in_middle) / peak).clamp_min(0),
        "steepness": (edge_slope / contrast).log(),
        "ink": (ink.mean((1, 2)) + 1e-3).log(),
        "extent": (spatial_variance + 1).log(),
        "brightness": grey.mean((1, 2)),
        "detail": ((curvature + 1e-9) / (grey.flatten(1).var(1) + 1e-9)).log(),
    }


def _variance_of_place(profiles: Tensor) -> Tensor:
    """Return the variance (N,) of the place along a line, under weights (N, length) that add up to 1."""
    place = torch.arange(profiles.shape[1], dtype=profiles.dtype)
    mean = profiles @ place
    return (profiles * (place - mean[:, None]).square()).sum(1)


def allowing_for_size(signals: Signals, usual: Signals, size: bool) -> dict[str, np.ndarray]:
    """Return the signals, with softer edges allowed in proportion to how much larger than `usual` an object is.

    If `size` is False, the signals that show an object's size are dropped.
    """
    log_enlargement = (signals["extent"] - np.median(usual["extent"])).clip(0) / 2  # the extent is a squared length
    allowed = {**signals, "steepness": signals["steepness"] + log_enlargement}
    return {name: values for name, values in allowed.items() if size or name not in OF_SIZE}


def latent_distances(z: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Return the logarithm (N,) of the Mahalanobis distance of latents `z` (N, n) from the `usual` ones (M, n)."""
    covariance = np.atleast_2d(np.cov(usual.T))
    ridge = 1e-3 * covariance.trace() / len(covariance) + 1e-30
    whitening = np.linalg.cholesky(np.linalg.inv(covariance + ridge * np.eye(len(covariance))))
    return np.log(np.linalg.norm((z - usual.mean(0)) @ whitening, axis=1) + 0.1)


def outlier_scores(signals: Signals, usual: Signals) -> tuple[np.ndarray, list[str]]:
    """Return each item's largest deviation (N,) from the `usual` items, and the words for its reason."""
    reasons = [reason for reason in DAMAGE + ODDITIES if reason.signal in signals]
    deviations = np.stack([_deviations(reason, signals, usual) for reason in reasons], 1)
    scores = deviations.max(1)
    # Any damage that stands out is named first, since a blank image is also far from the others. An oddity is named
    # only if it also reaches half of the item's score.
    is_damage = np.array([reason in DAMAGE for reason in reasons])
    thresholds = np.where(is_damage, FLAGGED, np.maximum(FLAGGED, scores[:, None] / 2))
    stands_out = deviations >= thresholds
    named = np.where(stands_out.any(1), stands_out.argmax(1), deviations.argmax(1))
    return scores, [reasons[index].words for index in named]


def _deviations(reason: Reason, signals: Signals, usual: Signals) -> np.ndarray:
    """Return how far each item lies from the usual median towards the reason's side, in robust standard deviations."""
    low, median, high = np.quantile(usual[reason.signal], [TAIL, 0.5, 1 - TAIL])
    to_tail = high - median if reason.side > 0 else median - low
    to_tail = max(to_tail, (high - low) / 4)  # a skewed signal may have next to no spread on one side
    spread = to_tail / special.ndtri(1 - TAIL)
    return reason.side * (signals[reason.signal] - median) / max(spread, reason.least_spread)
