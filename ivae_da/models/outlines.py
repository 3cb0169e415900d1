"""The outline of the object in an image with a plain background, and whether a set of images has such outlines.

An image's "ink" is its levels less those of its background, and the ink's "strength" is its absolute value. So dark
objects on a light slide are outlined like bright ones on a dark slide. The rule has four steps:

1. `ink_above_background` subtracts the background, which it reads from the image's border.
2. `_outermost_edge` finds, in each channel, a rough threshold that lies somewhere on the object's outermost edge.
3. `_halfway_up_edge` moves that threshold halfway up the edge, where the true boundary of a blurred object lies.
4. `_central_object` keeps the object in the middle of the frame. The others are its neighbours.

Cached measurements depend on all of this, so raise `measurements.CACHE_VERSION` with any change of the results.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.pixels import unpadded
from ivae_da.settings import NONE

# The methods, as `--outline` names them.
MASK = "mask"  # the image was blanked outside a mask, so all that differs from the background is the object
BACKGROUND = "background"  # the four steps
CENTRAL = "central"  # the four steps, with touching objects divided
OTSU = "otsu"  # the largest part beyond Otsu's threshold

FAINTEST_INK = 1e-6  # weaker ink is only rounding, so a blank image has no object
SMOOTHING = 0.6  # pixels of blur, which calm the noise and hardly widen an edge
CROSS = ndimage.generate_binary_structure(2, 1)  # SciPy's default neighbourhood, which it would build at every call

# Step 2: across an edge the ink rises quickly, so there the area above a threshold hardly depends on the threshold.
THRESHOLDS_PER_DOUBLING = 2
TRIED_THRESHOLDS = 2 ** (np.arange(-10, 0) / THRESHOLDS_PER_DOUBLING)  # shares of the strongest ink, from 1/32 up
STEADY_GROWTH = 1.4  # the area is steady if it grows by at most this factor when the threshold is halved
NOISE_BORDER_SHARE = 1 / 2  # a threshold that more of the border exceeds lies within the background's noise

# Step 3: the edge's slope is measured at levels that are spaced evenly on a log scale, so no channel's gain matters.
LOG_LEVEL_STEP = 0.05
LEVEL_MULTIPLES = np.exp(LOG_LEVEL_STEP * np.arange(-90, 91))  # of the rough threshold
EDGE_MARGIN = 2  # pixels around the rough outline, which hold the lower part of its edge
SLOPE_BAND = 0.35  # the spread in log level of the pixels that give the slope at one level, since few lie exactly on it
SLOPE_BAND_REACH = 8  # standard deviations, so that a level between the few pixels of a sharp edge still gets a slope
PEAK_LEVELS = 9  # a peak of the slope is the highest among this many neighbouring levels, so a ripple is none
LOWEST_FOOT = 0.55  # of the rough threshold; steep slopes under it are those of noise
FOOT_TO_HALF = 1.5  # the foot lies a third of the way up an edge, so this many times its level is halfway up
BODY_QUANTILE = 0.2  # of an object's ink; it is low, so that it stands for the body however bright the nucleus is
MOST_INNER_RAISE = 1.2  # the inner pixels may be a nucleus, so they raise the threshold by at most this factor

# Step 4.
CENTRALITY_FALLOFF = 3  # a pixel's weight is exp(-(3 r)^2), with r = 1 at the frame, so a larger neighbour still loses
NECK = 0.85  # of a part's half width; a narrower waist divides two objects that touch
MOST_BORDER_COVERED = 0.3  # an object on more of the frame's border is cut off, and has no outline of its own

# The choice of a method for a whole set.
PLAIN_TOLERANCE = 0.05  # a pixel of the border is plain if it is this near to the border's median, where white is 1
LEAST_PLAIN_SHARE = 0.7  # of the typical image's border; the rest may be neighbours that reach into the frame
LEAST_CLEAR_SHARE = 0.9  # of the images; with fewer clear outlines, the sizes would mostly measure the failures
LEAST_CROWDED_SHARE = 0.1  # of the images; dividing may cut a lobed object, so it is used only if neighbours are common
DEBRIS_SHARE = 0.15  # of the object's area; anything smaller is debris, and not a neighbour
LEAST_CUT_HALF_WIDTH = 2  # pixels; a part that meets the frame more narrowly only grazes it


class Outline(NamedTuple):
    """The object in one image.

    Attributes:
        inside: Boolean (H, W), true on the object.
        neighbours: Boolean (H, W), true on the other objects.
        is_clear: Whether the object ends in an edge, within the frame.
    """

    inside: np.ndarray
    neighbours: np.ndarray
    is_clear: bool


def outline_for(data: Dataset, *groups: Tensor) -> str:
    """Choose the method of outlining that suits every one of these groups of rows, or else "none"."""
    is_crowded = False
    for rows in groups:
        images = data.unclipped_items(rows)
        if not _have_plain_background(images, data.is_padded):
            return NONE
        inks = ink_above_background(images)
        if np.mean([outline_of(ink, CENTRAL).is_clear for ink in inks]) < LEAST_CLEAR_SHARE:
            return NONE
        if np.mean([_has_neighbour(ink) for ink in inks]) >= LEAST_CROWDED_SHARE:
            is_crowded = True
    return CENTRAL if is_crowded else BACKGROUND


def ink_above_background(images: Tensor) -> np.ndarray:
    """Subtract from images (N, C, H, W) each channel's background.

    The background is the mean of the narrowest half of the sorted border, which objects on the border do not move.
    """
    borders = _borders(images).double().sort(2).values
    halves = borders.unfold(2, borders.shape[2] // 2 + 1, 1)
    narrowest = (halves[..., -1] - halves[..., 0]).argmin(2)
    backgrounds = halves.take_along_dim(narrowest[..., None, None], 2).mean((2, 3))
    return (images.double() - backgrounds[..., None, None]).numpy()


def outline_of(ink: np.ndarray, method: str) -> Outline:
    """Outline the object in one image's ink (C, H, W), as `ink_above_background` gives it."""
    if method in (MASK, OTSU):
        return _largest_part(ink, method)
    divide = method == CENTRAL
    objects = _objects(ink)
    inside = _central_object(objects, divide)
    is_clear = bool(inside.any() and _border(inside).mean() <= MOST_BORDER_COVERED)
    if not is_clear:
        # Take only what is half as strong as the strongest ink. One outline of the whole frame would outweigh many.
        strength = np.abs(ink).max(0)
        objects = _filled(strength > strength.max() / 2 + FAINTEST_INK)
        inside = _central_object(objects, divide)
    return Outline(inside, objects & ~inside, is_clear)


def _largest_part(ink: np.ndarray, method: str) -> Outline:
    """Outline the largest connected part that has any ink (for a mask), or ink beyond Otsu's threshold."""
    from skimage.filters import threshold_otsu

    strength = np.abs(ink).max(0)
    threshold = threshold_otsu(strength) if method == OTSU else 0
    parts, _ = ndimage.label(_filled(strength > threshold + FAINTEST_INK))
    inside = _heaviest(parts, np.ones(parts.shape))
    return Outline(inside, np.zeros_like(inside), is_clear=True)


def _objects(ink: np.ndarray) -> np.ndarray:
    """Return where (H, W) anything stands out from the background with an edge.

    Each channel is outlined alone, so that a brighter stain cannot outshine the edge that another one shows.
    """
    objects = np.zeros(ink.shape[1:], bool)
    for strength in np.abs(ndimage.gaussian_filter(ink, (0, SMOOTHING, SMOOTHING))):
        rough_threshold = _outermost_edge(strength)
        if rough_threshold is not None:
            objects |= _filled(strength > _halfway_up_edge(strength, rough_threshold))
    return objects


# Step 2: a rough threshold.


def _outermost_edge(strength: np.ndarray) -> float | None:
    """Return the lowest threshold around which the area above it is steady, or None if the channel shows no edge.

    Otsu's threshold would jump to a bright nucleus.
    """
    thresholds = strength.max() * TRIED_THRESHOLDS + FAINTEST_INK
    areas = []
    for step, threshold in enumerate(thresholds):
        above = strength > threshold
        is_noise = _border(above).mean() > NOISE_BORDER_SHARE
        area = np.inf if is_noise else _filled(above).sum()
        areas.append(area)
        if step >= THRESHOLDS_PER_DOUBLING and not is_noise:
            area_at_half = areas[step - THRESHOLDS_PER_DOUBLING]
            if 0 < area_at_half <= STEADY_GROWTH * area:
                return float(thresholds[step - THRESHOLDS_PER_DOUBLING // 2])  # midway between the two
    return None


# Step 3: the threshold halfway up the edge.


def _halfway_up_edge(strength: np.ndarray, rough_threshold: float) -> float:
    """Return the level halfway up the outermost edge of the central object, in one channel (H, W)."""
    threshold = FOOT_TO_HALF * _foot_of_edge(strength, rough_threshold)

    # A sharp edge has too few pixels to show its foot, so take at least half of the level inside the edge.
    core = ndimage.binary_erosion(_central_object(strength > threshold), CROSS)
    threshold = max(threshold, _body_level(strength[core]) / 2)

    # The pixels further in give that level best, but they may be a nucleus, so they only allow a short step.
    inner_core = ndimage.binary_erosion(core, CROSS)
    return np.clip(_body_level(strength[inner_core]) / 2, threshold, MOST_INNER_RAISE * threshold)


def _body_level(strengths: np.ndarray) -> float:
    """Return the level of an object's body, from the strengths (P,) of its pixels. With no pixels it is 0."""
    if len(strengths) == 0:
        return 0.0
    return float(np.sort(strengths)[int(BODY_QUANTILE * len(strengths))])


def _foot_of_edge(strength: np.ndarray, rough_threshold: float) -> float:
    """Return the lowest level, near or above the rough threshold, at which the square root of the ink is steepest.

    That lies about a third of the way up an edge of any width, and so is found before a bright nucleus has a say.
    """
    levels = rough_threshold * LEVEL_MULTIPLES
    rough_object = _central_object(strength > rough_threshold)
    region = ndimage.binary_dilation(rough_object, CROSS, iterations=EDGE_MARGIN)
    slopes = _slope_at_levels(strength, region, levels)
    is_peak = (slopes == ndimage.maximum_filter1d(slopes, PEAK_LEVELS)) & (slopes > 0)
    feet = levels[is_peak & (LEVEL_MULTIPLES > LOWEST_FOOT)]
    return float(feet[0]) if len(feet) else rough_threshold


def _slope_at_levels(strength: np.ndarray, region: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return, for each level (L,), the mean slope of the ink's square root over the region's pixels near that level."""
    strengths = strength[region] + 1e-9
    slopes = np.hypot(*np.gradient(strength))[region] / np.sqrt(strengths)  # twice the slope of the square root
    nearest_level = np.searchsorted(levels, strengths * np.exp(-LOG_LEVEL_STEP / 2)).clip(max=len(levels) - 1)
    sums = np.bincount(nearest_level, slopes, minlength=len(levels))
    counts = np.bincount(nearest_level, minlength=len(levels))
    smooth_sums, smooth_counts = ndimage.gaussian_filter1d(
        np.array([sums, counts], float), SLOPE_BAND / LOG_LEVEL_STEP, mode="constant", truncate=SLOPE_BAND_REACH
    )
    return smooth_sums / (smooth_counts + 1e-12)


# Step 4: the object and its neighbours.


def _central_object(objects: np.ndarray, divide: bool = False) -> np.ndarray:
    """Return the most central of the boolean objects (H, W). With `divide`, those that touch are divided first."""
    parts = _divided(objects) if divide else ndimage.label(objects, CROSS)[0]
    return _heaviest(parts, _centrality(objects.shape))


def _divided(objects: np.ndarray) -> np.ndarray:
    """Number the boolean objects (H, W) from 1, and divide those that touch at their waists."""
    from skimage.morphology import local_maxima, reconstruction
    from skimage.segmentation import watershed

    half_widths = ndimage.gaussian_filter(ndimage.distance_transform_edt(objects), SMOOTHING) * objects
    # Peaks of the width melt into one, unless the waist between them is narrower than NECK of their own width.
    cores = local_maxima(reconstruction(NECK * half_widths, half_widths)) & objects
    seeds, _ = ndimage.label(cores, np.ones((3, 3)))
    return watershed(-half_widths, seeds, mask=objects)


def _heaviest(parts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return, as booleans, the numbered part (H, W) whose pixels weigh most. Number 0 is the background."""
    totals = np.bincount(parts.ravel(), weights.ravel(), minlength=2)
    return parts == 1 + totals[1:].argmax()


@cache
def _centrality(shape: tuple[int, ...]) -> np.ndarray:
    """Return a weight for each pixel (H, W), which falls from the middle of the frame."""
    down, across = (np.exp(-((CENTRALITY_FALLOFF * np.linspace(-1, 1, side)) ** 2)) for side in shape)
    return np.outer(down, across)


# What the choice of a method asks of an image.


def _have_plain_background(images: Tensor, is_padded: bool) -> bool:
    """Return whether the border of the typical image (N, C, H, W) lies mostly at one level."""
    shares = []
    for image in images:
        crop = unpadded(image) if is_padded else image  # padding is always plain, and so says nothing
        (border,) = _borders(crop[None])
        distances = (border - border.median(1, keepdim=True).values).abs().amax(0)
        shares.append(float((distances < PLAIN_TOLERANCE).float().mean()))
    return bool(np.median(shares) >= LEAST_PLAIN_SHARE)


def _has_neighbour(ink: np.ndarray) -> bool:
    """Return whether another object lies apart from the central one, or touches it and lies mostly outside the frame.

    A touching part that lies within the frame may be a lobe of the object itself, so it does not count.
    """
    objects = _objects(ink)
    undivided = _central_object(objects)
    divided = _central_object(objects, divide=True)

    touching = undivided & ~divided
    half_widths = ndimage.distance_transform_edt(objects) * touching
    is_widest_at_frame = _border(half_widths).max() >= max(LEAST_CUT_HALF_WIDTH, NECK * half_widths.max())

    separate, _ = ndimage.label(objects & ~undivided)
    largest_separate_area = np.bincount(separate.ravel())[1:].max(initial=0)
    return bool(is_widest_at_frame or largest_separate_area > DEBRIS_SHARE * divided.sum())


# Helpers of all the steps.


def _filled(inside: np.ndarray) -> np.ndarray:
    """Fill the holes of a boolean region (H, W). SciPy's own function for that takes several times as long."""
    outside, count = ndimage.label(~inside, CROSS)
    is_hole = np.ones(count + 1, bool)
    is_hole[_border(outside)] = False
    return inside | is_hole[outside]


def _border(plane: np.ndarray) -> np.ndarray:
    """Return the outermost pixels (2H + 2W,) of a plane (H, W)."""
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])


def _borders(images: Tensor) -> Tensor:
    """Return the outermost pixels (N, C, 2H + 2W) of images (N, C, H, W)."""
    return torch.cat([images[:, :, 0], images[:, :, -1], images[..., 0], images[..., -1]], 2)
