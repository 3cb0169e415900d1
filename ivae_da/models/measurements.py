"""Plain measurements of an image. A backbone ignores size and brightness, which are often what a scientist wants."""

from functools import partial

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ivae_da.data.preprocessing import Preprocessing
from ivae_da.models.cache import Cached
from ivae_da.models.latents import MEASURED, RawLatent
from ivae_da.models.outlines import CENTRAL, MASK, OTSU, Outline, ink_above_background, outline_of
from ivae_da.settings import NONE

OUTLINE_UNITS = {"area": "pixels", "elongation": "length over width", "solidity": "share of hull"}  # with their units
NEIGHBOURS = "neighbours"  # the name of the other objects' area
LEVEL_UNIT = "level, where white is 1"
EDGE_REACH = 2  # pixels beyond an outline in which a soft edge still has some of the object's ink
CACHE_VERSION = 3  # raise it whenever the outlines or measurements change, so that cached ones are not used


def measured_latents(preprocessing: Preprocessing, outline: str, colours: bool) -> list[RawLatent]:
    """Return the name and the unit of each column of `measure`, in its order."""
    units: dict[str, str] = {}
    total_unit = "sum of levels"
    if outline != NONE:
        units |= OUTLINE_UNITS
        total_unit += " above the background"
    if outline == CENTRAL:
        units[NEIGHBOURS] = "pixels"
    for channel in _channel_names(preprocessing, colours):
        units |= {f"{channel} total": total_unit, f"{channel} mean": LEVEL_UNIT, f"{channel} spread": LEVEL_UNIT}
    return [RawLatent(MEASURED, unit=unit, name=name) for name, unit in units.items()]


def _channel_names(preprocessing: Preprocessing, colours: bool) -> list[str]:
    count = preprocessing.shape[0]
    if count == 1:
        return ["grey"]
    if len(preprocessing.reading.channels) == count:
        return preprocessing.reading.channels
    if colours:
        return ["red", "green", "blue"]
    return [f"channel {number}" for number in range(1, count + 1)]


def cached_measure(outline: str, scale: float | None) -> Cached:
    """Return `measure` for this outline and scale, behind the cache. A scale of None stands for 1."""
    scale = scale or 1.0
    return Cached(partial(measure, outline=outline, scale=scale), f"measurements {CACHE_VERSION} {outline} {scale}")


def measure(images: Tensor, outline: str, scale: float) -> Tensor:
    """Return the measurements (N, m) of images (N, C, H, W), in the order of `measured_latents`.

    Arguments:
        outline: The method that outlines the object to be measured. With "none" the whole image is measured.
        scale: The factor by which the images were resized. Areas and totals undo it, and so are in the files' pixels.
    """
    if outline == NONE:
        levels = images.double().flatten(2)
        totals = levels.sum(2) / scale**2
        return torch.stack([totals, levels.mean(2), levels.std(2, correction=0)], 2).flatten(1)
    rows = []
    for image, ink in zip(images.double().numpy(), ink_above_background(images)):
        found = outline_of(ink, outline)
        row = _measure_shape(found.inside, scale)
        if outline == CENTRAL:
            row.append(found.neighbours.sum() / scale**2)
        row.extend(_measure_levels(image, ink, found, scale, has_soft_edge=outline not in (MASK, OTSU)))
        rows.append(row)
    return torch.tensor(rows)


def _measure_shape(inside: np.ndarray, scale: float) -> list[float]:
    """Return the area, the elongation and the solidity of a boolean region (H, W)."""
    from skimage.measure import regionprops

    if not inside.any():
        return [0.0, 1.0, 1.0]
    (region,) = regionprops(inside.astype(np.uint8))
    elongation = max(region.axis_major_length, 1) / max(region.axis_minor_length, 1)
    return [region.area / scale**2, elongation, region.solidity]


def _measure_levels(
    image: np.ndarray, ink: np.ndarray, outline: Outline, scale: float, has_soft_edge: bool
) -> np.ndarray:
    """Return the object's total, mean and spread in each channel (3 * C,), from its image and its ink (C, H, W).

    The pixels on a soft edge are part object and part background. So the total takes in those around the outline,
    and the mean and the spread leave out those just inside it.
    """
    inside = outline.inside
    if has_soft_edge:
        summed = ndimage.binary_dilation(inside, iterations=EDGE_REACH) & ~outline.neighbours
        averaged = ndimage.binary_erosion(inside)
    else:
        summed = np.ones_like(inside)
        averaged = inside
    if not averaged.any():  # the object is all edge, or there is none
        averaged = inside if inside.any() else np.ones_like(inside)
    totals = ink[:, summed].sum(1) / scale**2
    levels = image[:, averaged]
    return np.column_stack([totals, levels.mean(1), levels.std(1)]).ravel()
