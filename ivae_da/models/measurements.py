"""Plain measurements of an image. A backbone ignores size and brightness, which are often what a scientist wants."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ivae_da.data.preprocessing import Preprocessing
from ivae_da.models.latents import MEASURED, RawLatent
from ivae_da.models.outlines import CENTRAL, MASK, OTSU, ink_above_background, outline_of
from ivae_da.settings import NONE

LEVEL = "level, where white is 1"
OF_OUTLINE = {"area": "pixels", "elongation": "length over width", "solidity": "share of hull"}
NEIGHBOURS = "neighbours"


def measured_latents(read: Preprocessing, outline: str, colours: bool) -> list[RawLatent]:
    """In the order of `measure`'s columns."""
    count = read.shape[0]
    channels = ["red", "green", "blue"] if colours else [f"channel {i + 1}" for i in range(count)]
    channels = ["grey"] if count == 1 else read.reading.channels if len(read.reading.channels) == count else channels
    units = ({} if outline == NONE else dict(OF_OUTLINE)) | ({NEIGHBOURS: "pixels"} if outline == CENTRAL else {})
    total = "sum of levels" + " above the background" * (outline != NONE)
    for channel in channels:
        units |= {f"{channel} total": total, f"{channel} mean": LEVEL, f"{channel} spread": LEVEL}
    return [RawLatent(MEASURED, unit=unit, name=name) for name, unit in units.items()]


def measure(images: Tensor, outline: str, scale: float) -> Tensor:
    """Return a row of measurements for each image (N, C, H, W). With an outline, they are of the object alone.

    Areas and totals undo the resizing by `scale`.
    """
    if outline == NONE:
        levels = images.double().flatten(2)
        return torch.stack([levels.sum(2) / scale**2, levels.mean(2), levels.std(2, correction=0)], 2).flatten(1)
    rows = []
    for image, ink in zip(images.double().numpy(), ink_above_background(images)):
        inside, neighbours, _ = outline_of(ink, outline)
        core, reach = inside, np.ones_like(inside)
        if outline not in (MASK, OTSU):  # the pixels on the edge are part object and part background
            core, reach = ndimage.binary_erosion(inside), ndimage.binary_dilation(inside, iterations=2) & ~neighbours
        levels = image[:, next(each for each in (core, inside, ~inside) if each.any())]
        columns = ink[:, reach].sum(1) / scale**2, levels.mean(1), levels.std(1)
        crowding = [neighbours.sum() / scale**2] if outline == CENTRAL else []
        rows.append([*_shape(inside, scale), *crowding, *np.column_stack(columns).ravel()])
    return torch.tensor(rows)


def _shape(inside: np.ndarray, scale: float) -> list[float]:
    from skimage.measure import regionprops

    if not inside.any():
        return [0.0, 1.0, 1.0]
    (region,) = regionprops(inside.astype(np.uint8))
    return [
        region.area / scale**2,
        max(region.axis_major_length, 1) / max(region.axis_minor_length, 1),
        region.solidity,
    ]
