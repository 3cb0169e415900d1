"""The outline of the object in an image with a plain background, and whether a set of images has such outlines."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.pixels import unpadded
from ivae_da.settings import NONE

MASK, BACKGROUND, CENTRAL, OTSU = "mask", "background", "central", "otsu"
NEAR, PLAIN = 0.05, 0.7  # a plain background has this share of the border so near to one level
SMOOTHING = 0.6  # pixels
THRESHOLDS = 2 ** (np.arange(-10, 0) / 2)  # of the strongest ink, from the faintest up
STEADY = 1.4  # the most by which the area may grow when the threshold is halved
BODY = 0.2  # the quantile of an object's ink that stands for its body, however bright its nucleus is
STEP = 0.05  # in log level
LEVELS = np.exp(STEP * np.arange(-90, 91))  # the multiples of a threshold at which the slope of an edge is taken
LOWEST_FOOT = 0.55  # of that threshold; steep slopes under it are those of noise
PEAK_LEVELS = 9  # neighbouring levels, among which a peak of the slope is the highest
BAND = 0.35  # the spread in log level of the pixels that give the slope at one level
FOOT_TO_HALF = 1.5  # the level halfway up an edge, over that of its foot
LAST_STEP = 1.2  # the factor by which an object's inner pixels may raise its threshold
CUT_OFF = 0.3  # of the frame's border, beyond which the object has no outline of its own
NECK = 0.85  # of a part's half width; a narrower waist divides two objects that touch
DEBRIS = 0.15  # of the object's area, under which another one is no neighbour
MOSTLY_CLEAR, CROWDED = 0.9, 0.1  # shares of a set's images
CROSS = ndimage.generate_binary_structure(2, 1)  # SciPy's default, which it would else build at every call


class Outline(NamedTuple):
    """`inside` and `neighbours` are boolean (H, W). It `is_clear` if the object ends in an edge, within the frame."""

    inside: np.ndarray
    neighbours: np.ndarray
    is_clear: bool


def outline_for(data: Dataset, *groups: Tensor) -> str:
    """Choose the way of outlining that suits each of these groups of rows, or else none."""
    shares = []
    for images in map(data.unclipped_items, groups):
        crops = map(unpadded, images) if data.is_padded else images  # padding is always plain
        if np.median(list(map(_plain_share, crops))) < PLAIN:
            return NONE
        inks = ink_above_background(images)
        shares.append(np.mean([(outline_of(ink, CENTRAL).is_clear, _has_neighbour(ink)) for ink in inks], 0))
    clear, crowded = np.transpose(shares)
    return NONE if clear.min() < MOSTLY_CLEAR else CENTRAL if crowded.max() >= CROWDED else BACKGROUND


def ink_above_background(images: Tensor) -> np.ndarray:
    """Subtract each channel's background, which is the mean of the narrowest half of its sorted border."""
    borders = _borders(images).double().sort(2).values
    halves = borders.unfold(2, borders.shape[2] // 2 + 1, 1)
    narrowest = (halves[..., -1] - halves[..., 0]).argmin(2)
    levels = halves.take_along_dim(narrowest[..., None, None], 2).mean((2, 3))
    return (images.double() - levels[..., None, None]).numpy()


def outline_of(ink: np.ndarray, method: str) -> Outline:
    """Outline the object in one image (C, H, W), from which the background has been subtracted."""
    if method in (MASK, OTSU):
        from skimage.filters import threshold_otsu

        strength = np.abs(ink).max(0)
        parts, _ = ndimage.label(_filled(strength > 1e-6 + (threshold_otsu(strength) if method == OTSU else 0)))
        return Outline(_heaviest(parts, np.ones(parts.shape)), np.zeros(parts.shape, bool), True)
    objects = _objects(ink)
    inside = _central(objects, method)
    if inside.any() and _border(inside).mean() <= CUT_OFF:
        return Outline(inside, objects & ~inside, True)
    strength = np.abs(ink).max(0)  # a cautious stand-in, since one outline of the whole frame would outweigh many
    objects = _filled(strength > strength.max() / 2 + 1e-6)
    inside = _central(objects, method)
    return Outline(inside, objects & ~inside, False)


def _central(objects: np.ndarray, method: str) -> np.ndarray:
    return _heaviest(
        _divided(objects) if method == CENTRAL else ndimage.label(objects, CROSS)[0], _centrality(objects.shape)
    )


def _objects(ink: np.ndarray) -> np.ndarray:
    """Return all that stands out from the background with an edge.

    Each channel is outlined alone, so that a brighter stain cannot outshine the edge that another one shows.
    """
    strengths = np.abs(ndimage.gaussian_filter(ink, (0, SMOOTHING, SMOOTHING)))
    found = [_at_half_height(plane, edge) for plane in strengths if (edge := _outermost_edge(plane))]
    return np.any([np.zeros(ink.shape[1:], bool), *found], 0)


def _outermost_edge(strength: np.ndarray) -> float | None:
    """Return the lowest threshold around which the area above it is steady. Otsu's would jump to a bright nucleus."""
    thresholds, areas = strength.max() * THRESHOLDS + 1e-6, []
    for step, threshold in enumerate(thresholds):
        above = strength > threshold
        is_noise = _border(above).mean() > 1 / 2
        areas.append(np.inf if is_noise else _filled(above).sum())
        if step >= 2 and 0 < areas[step - 2] <= STEADY * areas[step] < np.inf:
            return float(thresholds[step - 1])
    return None


def _at_half_height(strength: np.ndarray, threshold: float) -> np.ndarray:
    """Move the threshold halfway up the central object's outermost edge, where a blurred edge truly lies.

    A sharp edge has too few pixels to show its foot, so the threshold is at least half the level inside that edge.
    The pixels further in give the level best, but may be a nucleus, so they only allow a last, short step.
    """
    threshold = FOOT_TO_HALF * _foot_of_edge(strength, threshold)
    core = ndimage.binary_erosion(_central(strength > threshold, BACKGROUND), CROSS)
    threshold = max(threshold, _body_level(strength[core]) / 2)
    inner = _body_level(strength[ndimage.binary_erosion(core, CROSS)]) / 2
    return _filled(strength > np.clip(inner, threshold, LAST_STEP * threshold))


def _body_level(ink: np.ndarray) -> float:
    return float(np.sort(ink)[int(BODY * len(ink))]) if len(ink) else 0.0


def _foot_of_edge(strength: np.ndarray, threshold: float) -> float:
    """Return the lowest level near or above the threshold at which the square root of the ink is steepest.

    That lies about a third of the way up an edge of any width, and so is found before a bright nucleus has a say.
    """
    near = ndimage.binary_dilation(_central(strength > threshold, BACKGROUND), CROSS, iterations=2)
    inks = strength[near] + 1e-9
    slopes = np.hypot(*np.gradient(strength))[near] / np.sqrt(inks)
    bins = np.searchsorted(levels := threshold * LEVELS, inks * np.exp(-STEP / 2)).clip(max=len(LEVELS) - 1)
    sums = np.array([np.bincount(bins, weights, len(LEVELS)) for weights in (slopes, None)], float)
    total, count = ndimage.gaussian_filter1d(sums, BAND / STEP, mode="constant", truncate=8)
    mean_slopes = total / (count + 1e-12)
    is_peak = (mean_slopes == ndimage.maximum_filter1d(mean_slopes, PEAK_LEVELS)) & (total > 0)
    feet = levels[is_peak & (LEVELS > LOWEST_FOOT)]
    return float(feet[0]) if len(feet) else threshold


def _divided(objects: np.ndarray) -> np.ndarray:
    """Number the objects, and divide those that touch at their waists."""
    from skimage.morphology import local_maxima, reconstruction
    from skimage.segmentation import watershed

    widths = ndimage.gaussian_filter(ndimage.distance_transform_edt(objects), SMOOTHING) * objects
    cores = local_maxima(reconstruction(NECK * widths, widths)) & objects
    return watershed(-widths, ndimage.label(cores, np.ones((3, 3)))[0], mask=objects)


def _has_neighbour(ink: np.ndarray) -> bool:
    """Whether another object lies apart, or is joined to this one and mostly outside the frame. A lobe is neither."""
    objects = _objects(ink)
    whole, own = _central(objects, BACKGROUND), _central(objects, CENTRAL)
    widths = ndimage.distance_transform_edt(objects) * (whole & ~own)
    is_cut = _border(widths).max() >= max(2, NECK * widths.max())
    apart = np.bincount(ndimage.label(objects & ~whole)[0].ravel())[1:]
    return bool(is_cut or apart.max(initial=0) > DEBRIS * own.sum())


def _heaviest(parts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the numbered part whose pixels weigh most."""
    return parts == 1 + np.bincount(parts.ravel(), weights.ravel(), 2)[1:].argmax()


@cache
def _centrality(shape: tuple[int, ...]) -> np.ndarray:
    """Return a weight for each pixel, which falls from the middle of the frame."""
    return np.outer(*(np.exp(-((3 * np.linspace(-1, 1, side)) ** 2)) for side in shape))


def _filled(inside: np.ndarray) -> np.ndarray:
    """Fill the holes. SciPy's own function for that takes several times as long."""
    outside, count = ndimage.label(~inside, CROSS)
    is_hole = np.ones(count + 1, bool)
    is_hole[_border(outside)] = False
    return inside | is_hole[outside]


def _border(plane: np.ndarray) -> np.ndarray:
    return np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])


def _borders(images: Tensor) -> Tensor:
    return torch.cat([images[:, :, 0], images[:, :, -1], images[..., 0], images[..., -1]], 2)


def _plain_share(image: Tensor) -> float:
    """Return the share of an image's border that lies near one level."""
    (border,) = _borders(image[None])
    return float(((border - border.median(1, keepdim=True).values).abs().amax(0) < NEAR).float().mean())
