"""Plain signals that tell a damaged image, and others that tell only an unusual item.

A likelihood alone ranks blank and blurred images highest. The signals of damage do not depend on an object's size or
form, so that a rare one does not set them off.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor
from torch.nn import functional

from ivae_da.data.preprocessing import border_level

TAIL = 0.1  # a signal's unit on each side reaches from the median to this quantile, which bad items barely move
FLAGGED = 4.5
PATCHES = 8  # along a side. The smoothest gives an image's noise, since even a large object leaves a corner free

Signals = Mapping[str, np.ndarray]


class Reason(NamedTuple):
    """A signal that is too low (`side` -1) or too high. `least` is its smallest unit, for sets of very like items."""

    signal: str
    side: int
    words: str
    least: float = 0.05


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
OF_SIZE = "ink", "extent", "brightness"
OF_CROP = "noise", "border", "aside", "clipped"  # which padding would change


def image_signals(images: Tensor) -> dict[str, Tensor]:
    """Most are on a scale where a ratio is a difference."""
    grey, level = images.mean(1), border_level(images)
    ink, smooth = (grey - level[:, None, None]).abs(), functional.avg_pool2d(images, 2, 1).flatten(2)
    contrast = (smooth.amax(2) - smooth.amin(2)).amax(1) + 1e-3
    slopes = torch.hypot(grey.diff(dim=1)[:, :, 1:], grey.diff(dim=2)[:, 1:]).flatten(1)
    grain = grey.diff(n=2, dim=1).diff(n=2, dim=2).abs() / 6
    fine = (grey.diff(n=2, dim=1).square().mean((1, 2)) + grey.diff(n=2, dim=2).square().mean((1, 2))) / 2
    side = torch.stack([each.mean(1) for each in (ink[:, 0], ink[:, -1], ink[:, :, 0], ink[:, :, -1])]).amax(0)
    middle, peak = functional.adaptive_avg_pool2d(ink, 3)[:, 1, 1], ink.amax((1, 2)).clamp_min(1e-3)
    spreads = [_variance(ink.sum(axis) / ink.sum((1, 2)).clamp_min(1e-6)[:, None]) for axis in (1, 2)]
    return {
        "contrast": contrast.log(),
        "background": level,
        "clipped": (images > 0.995).float().mean((1, 2, 3)),
        "noise": (functional.adaptive_avg_pool2d(grain, PATCHES).amin((1, 2)) + 0.002).log(),
        "border": (side / peak + 0.05).log(),
        "aside": ((side - middle) / peak).clamp_min(0),  # which also tells where neighbours always reach the border
        "steepness": ((slopes.pow(3).sum(1) + 1e-9) / (slopes.square().sum(1) + 1e-6) / contrast).log(),
        "ink": (ink.mean((1, 2)) + 1e-3).log(),
        "extent": (spreads[0] + spreads[1] + 1).log(),
        "brightness": grey.mean((1, 2)),
        "detail": ((fine + 1e-9) / (grey.flatten(1).var(1) + 1e-9)).log(),
    }


def allowing_for_size(signals: Signals, usual: Signals, size: bool) -> dict[str, np.ndarray]:
    """Let a larger object have edges that are softer in proportion. Without `size`, drop the signals that show it."""
    larger = (signals["extent"] - np.median(usual["extent"])).clip(0) / 2  # the logarithm of a length
    allowed = {**signals, "steepness": signals["steepness"] + larger}
    return {name: each for name, each in allowed.items() if size or name not in OF_SIZE}


def _variance(profiles: Tensor) -> Tensor:
    """Of the place along a line, under each row's weights."""
    place = torch.arange(profiles.shape[1], dtype=profiles.dtype)
    return (profiles * (place - (profiles @ place)[:, None]).square()).sum(1)


def latent_distances(z: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The logarithm of the Mahalanobis distance from the usual items."""
    covariance = np.atleast_2d(np.cov(usual.T))
    root = np.linalg.cholesky(
        np.linalg.inv(covariance + (1e-3 * covariance.trace() / len(covariance) + 1e-30) * np.eye(len(covariance)))
    )
    return np.log(np.linalg.norm((z - usual.mean(0)) @ root, axis=1) + 0.1)


def outlier_scores(signals: Signals, usual: Signals) -> tuple[np.ndarray, list[str]]:
    """Each item's largest deviation, in robust standard deviations of the usual items, and what it says."""
    reasons, deviations = [each for each in DAMAGE + ODDITIES if each.signal in signals], []
    for name, side, _, least in reasons:
        low, median, high = np.quantile(usual[name], [TAIL, 0.5, 1 - TAIL])
        reach = max(high - median if side > 0 else median - low, (high - low) / 4) / special.ndtri(1 - TAIL)
        deviations.append(side * (signals[name] - median) / max(reach, least))
    table = np.stack(deviations, 1)
    # Any damage is told first, since a blank image is also far from the others.
    is_damage = np.array([each in DAMAGE for each in reasons])
    is_strong = table >= np.maximum(FLAGGED, table.max(1, keepdims=True) / 2 * ~is_damage)
    fired = np.where(is_strong.any(1), is_strong.argmax(1), table.argmax(1))
    return table.max(1), [reasons[each].words for each in fired]
