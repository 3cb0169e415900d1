"""Plain measurements of an image. A backbone ignores size and brightness, which are often what a scientist wants."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ivae_da.data.preprocessing import Preprocessing
from ivae_da.models.latents import MEASURED, RawLatent
from ivae_da.settings import NONE

NEAR, PLAIN = 0.05, 0.7  # a plain background has this share of the border so near to one level
LEVEL = "level, where white is 1"


def _borders(images: Tensor) -> Tensor:
    return torch.cat([images[:, :, 0], images[:, :, -1], images[..., 0], images[..., -1]], 2)


def has_plain_background(images: Tensor) -> bool:
    borders = _borders(images)
    is_near = (borders - borders.median(2, keepdim=True).values).abs().amax(1) < NEAR
    return bool(is_near.float().mean(1).median() >= PLAIN)


def measured_latents(read: Preprocessing, outline: str, colours: bool) -> list[RawLatent]:
    """In the order of `measure`'s columns."""
    count = read.shape[0]
    channels = ["red", "green", "blue"] if colours else [f"channel {i + 1}" for i in range(count)]
    channels = ["grey"] if count == 1 else read.reading.channels if len(read.reading.channels) == count else channels
    units = (
        {} if outline == NONE else {"area": "pixels", "elongation": "length over width", "solidity": "share of hull"}
    )
    total = "sum of levels" + " above the background" * (outline != NONE)
    for channel in channels:
        units |= {f"{channel} total": total, f"{channel} mean": LEVEL, f"{channel} spread": LEVEL}
    return [RawLatent(MEASURED, unit=unit, name=name) for name, unit in units.items()]


def measure(images: Tensor, outline: str, scale: float) -> Tensor:
    """With an outline, a mean and a spread are of the object alone. Areas and totals undo the resizing by `scale`."""
    if outline == NONE:
        levels = images.double().flatten(2)
        return torch.stack([levels.sum(2) / scale**2, levels.mean(2), levels.std(2, correction=0)], 2).flatten(1)
    rows = []
    for image, border in zip(images.double().numpy(), _borders(images).double().sort(2).values.numpy()):
        ink = image - _background(border)[:, None, None]
        found = _object(np.abs(ink).max(0), is_masked=outline == "mask")
        inside = image[:, found] if found.any() else image.reshape(len(image), -1)
        columns = ink.sum((1, 2)) / scale**2, inside.mean(1), inside.std(1)
        rows.append([*_shape(found, scale), *np.column_stack(columns).ravel()])
    return torch.tensor(rows)


def _background(border: np.ndarray) -> np.ndarray:
    """For each channel, the mean of the narrowest half of its sorted border, which an object may touch."""
    half = border.shape[1] // 2
    starts = (border[:, half:] - border[:, :-half]).argmin(1)
    return np.array([levels[start : start + half + 1].mean() for levels, start in zip(border, starts)])


def _object(ink: np.ndarray, is_masked: bool) -> np.ndarray:
    """The largest part that differs from the background, without holes."""
    from skimage.filters import threshold_otsu

    parts, count = ndimage.label(ndimage.binary_fill_holes(ink > (1e-6 if is_masked else threshold_otsu(ink) + 1e-6)))
    return parts == 1 + np.bincount(parts.ravel())[1:].argmax() if count else parts > 0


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
