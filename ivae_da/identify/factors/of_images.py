"""Factors that can be measured in any image of strokes, and the tests of whether they may name a latent."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ivae_da.data.dataset import as_float
from ivae_da.data.preprocessing import DARK, border_level, border_pixels
from ivae_da.data.readers.arrays import as_array
from ivae_da.identify.factors.matching import FactorMatch
from ivae_da.images import blurred

STYLE = ("slant", "width", "height", "thickness")  # the factors that do not depend on where the object lies
IMAGES_AT_ONCE = 512

# What counts as line art.
BACKGROUND_TOLERANCE = 0.1  # a pixel of the border is background if it is this near to the border's median
MIN_PLAIN_BORDER = 0.85  # the least share of the borders' pixels that must be background
MIN_CONTRAST = 0.4  # the least distance of a typical image's strongest ink from its background
SHADED_HALF_WIDTH = 0.35  # a pixel is shaded if its share of the strongest ink is this near to a half
MAX_SHADED = 0.25  # the greatest share of shaded pixels in grey images
MAX_SHADED_IN_COLOUR = 0.1  # it is lower in colour, since a coloured object on a plain background is still a photograph

# What counts as showing a factor.
STEP = 0.25  # the latent is moved by this many standard deviations to each side
BLUR = 1 / 28  # the pictures are blurred by this share of their side, which is one pixel of a digit
MIN_LIKENESS = 0.35  # the least cosine between the pictures' change and the factor's
MIN_SHIFT_LIKENESS = 0.9  # it is higher for a position, since there are many ways to grow wider and only one to move


def image_factors(images: ArrayLike) -> dict[str, np.ndarray]:
    """Measure the slant, width, height, thickness and position of each image, from the moments of its ink.

    Ink is brightness on a black background, and otherwise the distance from the background's level. The result has an
    array (N,) under each of these names:

    - `slant`: how far the ink moves right for each pixel that one goes down.
    - `width` and `height`: the ink's standard deviations in pixels. The width is taken with the slant removed.
    - `thickness`: the ink's area over the length of its edges, which is half the width of a stroke, in pixels.
    - `x position` and `y position`: the ink's centre, in pixels from the top left pixel.

    Arguments:
        images: Shaped (N, C, H, W), as uint8 or as floats from 0 to 1.
    """
    chunks = torch.tensor(as_array(images)).split(IMAGES_AT_ONCE)
    parts = [_measure(as_float(chunk).float()) for chunk in chunks]
    return {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}


def _measure(images: Tensor) -> dict[str, Tensor]:
    """Measure the factors (N,) of float images (N, C, H, W)."""
    level = border_level(images)
    background = level.where(level >= DARK, 0)  # a nearly black background counts as black
    ink = (images.mean(1) - background[:, None, None]).abs()
    area = ink.sum((1, 2)).clamp_min(1e-9)

    def weighted_mean(values: Tensor) -> Tensor:
        return (ink * values).sum((1, 2)) / area

    x = torch.arange(ink.shape[2])
    y = torch.arange(ink.shape[1])[:, None]
    centre_x = weighted_mean(x)
    centre_y = weighted_mean(y)
    dx = x - centre_x[:, None, None]
    dy = y - centre_y[:, None, None]
    variance_x = weighted_mean(dx * dx)
    variance_y = weighted_mean(dy * dy).clamp_min(1e-9)
    covariance = weighted_mean(dx * dy)
    edge_length = torch.hypot(ink.diff(dim=2)[:, :-1], ink.diff(dim=1)[:, :, :-1]).sum((1, 2))
    return {
        "slant": covariance / variance_y,
        "width": (variance_x - covariance**2 / variance_y).clamp_min(0).sqrt(),
        "height": variance_y.sqrt(),
        "thickness": area / edge_length.clamp_min(1e-3),
        "x position": centre_x,
        "y position": centre_y,
    }


def is_line_art(images: Tensor) -> bool:
    """Return whether float images (N, C, H, W) have a plain background, and mostly either no ink or full ink."""
    level = border_level(images)
    is_background = (border_pixels(images) - level[:, None]).abs() < BACKGROUND_TOLERANCE
    has_plain_border = is_background.float().mean() >= MIN_PLAIN_BORDER

    ink = (images - level[:, None, None, None]).abs()
    full_ink = ink.amax((1, 2, 3), keepdim=True)
    has_contrast = full_ink.median() >= MIN_CONTRAST

    is_shaded = (ink / full_ink.clamp_min(1e-6) - 0.5).abs() < SHADED_HALF_WIDTH
    most_shaded = MAX_SHADED if images.shape[1] == 1 else MAX_SHADED_IN_COLOUR
    return bool(has_plain_border and has_contrast and is_shaded.float().mean() <= most_shaded)


def is_shown(decode: Callable[[Tensor], Tensor], starts: Tensor, stds: Tensor, match: FactorMatch) -> bool:
    """Return whether moving a latent changes the decoded pictures as the name of its matched factor says.

    A latent can correlate with the slant without slanting anything, and must not be called "slant" then.

    Arguments:
        decode: Maps latents (K, n) to images (K, C, H, W).
        starts: The latents (K, n) from which to move.
        stds: The latents' standard deviations, shaped (n,) or (K, n).
        match: The latent, and one of the factors of `image_factors`.
    """
    least = MIN_SHIFT_LIKENESS if match.factor.endswith("position") else MIN_LIKENESS
    return _likeness(decode, starts, stds, match) >= least


def _likeness(decode: Callable[[Tensor], Tensor], starts: Tensor, stds: Tensor, match: FactorMatch) -> float:
    """Return the mean cosine between what a small step of the latent does to each picture and what the factor does."""
    step = torch.where(torch.arange(starts.shape[1]) == match.latent, STEP * stds, 0)
    pictures = [decode(starts - step), decode(starts + step)]
    level = border_level(pictures[0])[:, None, None, None]
    before, after = (blurred((picture - level).abs().mean(1, keepdim=True), BLUR)[:, 0] for picture in pictures)
    expected = _changes_by_factor((before + after) / 2)[match.factor] * match.correlation  # for its sign
    return float(cosine_similarity((after - before).flatten(1), expected.flatten(1), eps=1e-12).mean())


def _changes_by_factor(ink: Tensor) -> dict[str, Tensor]:
    """Return how the ink of pictures (N, H, W) begins to change as each factor grows, in the same shape."""
    slope_y, slope_x = torch.gradient(ink, dim=(1, 2))
    weights = ink / ink.sum((1, 2), keepdim=True).clamp_min(1e-9)

    def from_centre(places: Tensor) -> Tensor:
        return places - (weights * places).sum((1, 2), keepdim=True)

    x = from_centre(torch.arange(ink.shape[2]))
    y = from_centre(torch.arange(ink.shape[1])[:, None])
    return {
        "slant": -y * slope_x,
        "width": -x * slope_x,
        "height": -y * slope_y,
        "thickness": torch.hypot(slope_y, slope_x),
        "x position": -slope_x,
        "y position": -slope_y,
    }
