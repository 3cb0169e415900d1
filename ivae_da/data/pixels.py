"""Arrays in any common layout and range become (N, C, H, W) images or (N, D) vectors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ivae_da.data.limits import MAX_CHANNELS, MAX_VECTOR_SIZE, check_sides, chunk_rows
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

Range = tuple[float, float]

LUMA = (0.299, 0.587, 0.114)
FEW_CHANNELS = 4
FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
INTEGER_RANGES = ((0.0, 1.0), (0.0, 255.0), (0.0, 4095.0), (0.0, 65535.0))
USUAL_RANGES = {"8-bit": (0.0, 255.0), "integer": (0.0, 65535.0), "float": (0.0, 1.0)}
WHITE_INK = 0.95
OVERSHOOT = 0.01  # resampled floats stray a little outside their range


@dataclass(kw_only=True)
class Layout:
    """How an array holds its images."""

    channels_first: bool
    has_alpha: bool
    transposed: bool


def check_item_shape(shape: Sequence[int], options: DataOptions) -> None:
    if len(shape) not in (2, 3, 4):
        raise UserError(
            f"the array has shape {tuple(shape)}; give vectors as (N, D), or images as (N, H, W), "
            "(N, C, H, W) or (N, H, W, C)"
        )
    if 0 in shape:
        raise UserError(f"the array is empty (shape {tuple(shape)}); give at least one item")
    if len(shape) > 2:
        sides = shape[-2:] if len(shape) == 3 or channels_first(shape) else shape[1:3]
        check_sides(*(options.size or sides))
    elif shape[1] > MAX_VECTOR_SIZE:
        raise UserError(f"vectors have {shape[1]} values, over the limit of {MAX_VECTOR_SIZE}; reduce them first")


def channels_first(shape: Sequence[int], expected: Sequence[int] | None = None) -> bool:
    """Whether it is (N, C, H, W) and not (N, H, W, C). `expected` is a run's (C, H, W)."""
    _, first, middle, last = shape
    if min(first, last) > MAX_CHANNELS:
        raise UserError(f"no axis of shape {tuple(shape)} can be the channels; images have 1 to {MAX_CHANNELS}")
    if min(first, last) <= FEW_CHANNELS or max(first, last) > MAX_CHANNELS:
        return first <= FEW_CHANNELS or FEW_CHANNELS < last > first
    if expected and tuple(expected) in ((first, middle, last), (last, first, middle)):
        return tuple(expected) == (first, middle, last)
    return middle == last or (first != middle and first < last)  # images are more often square than not


def finite(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise UserError("the data holds NaN or infinite values; remove or fill them")
    return array


def value_range(array: np.ndarray) -> tuple[float, float]:
    if array.dtype.kind not in "buif":
        raise UserError(f"the values have type {array.dtype}; give numbers")
    low, high = float(array.min()), float(array.max())
    if not max(abs(low), abs(high)) <= np.finfo(np.float32).max.item():
        row = next(i for i, item in enumerate(array) if not (abs(item) <= np.finfo(np.float32).max).all())
        raise UserError(f"item {row} holds NaN or infinite values; remove or fill them")
    return low, high


def number_type(array: np.ndarray) -> str:
    """Arrays of one type are expected to share a range. Other integers than bytes do not show theirs."""
    return "float" if array.dtype.kind == "f" else "8-bit" if array.dtype == np.uint8 else "integer"


def _extremes(arrays: Sequence[np.ndarray]) -> Range:
    lows, highs = zip(*map(value_range, arrays))
    return min(lows), max(highs)


def _within(extremes: Range, limits: Range, floating: bool) -> bool:
    slack = OVERSHOOT * (limits[1] - limits[0]) if floating else 0
    return limits[0] - slack <= extremes[0] and extremes[1] <= limits[1] + slack


def holds(limits: Range, arrays: Sequence[np.ndarray]) -> bool:
    return _within(_extremes(arrays), limits, arrays[0].dtype.kind == "f")


def infer_range(arrays: Sequence[np.ndarray]) -> Range:
    """The values that stand for black and white: the narrowest usual range that holds arrays of one number type."""
    (low, high), floating = _extremes(arrays), arrays[0].dtype.kind == "f"
    for black, white in FLOAT_RANGES if floating else INTEGER_RANGES:
        if _within((low, high), (black, white), floating):
            if floating and white == 255 and high < 16:
                break  # more likely standardised, or overshooting 1, than nearly black
            return black, white
    raise UserError(
        f"pixels run from {low:g} to {high:g}, which is no usual range; "
        f"say which values are black and white, as in --pixel-range={low:g}:{high:g}"
    )


def to_vectors(array: np.ndarray) -> Tensor:
    value_range(array)
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C"))


def to_images(array: np.ndarray, layout: Layout, limits: Range, options: DataOptions, backgrounds: set[str]) -> Tensor:
    """Return uint8 where that loses nothing, and float32 in [0, 1] otherwise."""
    if array.ndim == 3:
        array = array[:, None]
    elif not layout.channels_first:
        array = array.transpose(0, 3, 1, 2)
    if layout.transposed:
        array = array.swapaxes(2, 3)
    count, channels, height, width = array.shape
    size = options.size or (height, width)
    as_bytes = array.dtype.kind in "ui" and limits == (0, 255)
    if as_bytes and array.dtype == np.uint8 and not layout.has_alpha and size == (height, width):
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    shape = (count, channels - 1 if layout.has_alpha else channels, *size)
    images = np.empty(shape, np.uint8 if as_bytes else np.float32)
    black, white = limits
    step = chunk_rows(array.shape[1:])
    for start in range(0, count, step):
        chunk = ((array[start : start + step].astype(np.float32) - black) / (white - black)).clip(0, 1)
        if layout.has_alpha:
            chunk = np.stack([flatten_alpha(image, options.background, backgrounds) for image in chunk])
        if size != (height, width):
            chunk = np.stack([resize(image, size) for image in chunk])
        images[start : start + step] = np.rint(chunk * 255) if as_bytes else chunk
    return torch.from_numpy(images)


def flatten_alpha(image: np.ndarray, background: str | None, used: set[str]) -> np.ndarray:
    """Lay a (C + 1, H, W) image in [0, 1] over a plain background, which is added to `used` if it shows."""
    colour, alpha = image[:-1], image[-1:]
    if background is None:
        is_white_ink = (colour * alpha).sum() > WHITE_INK * len(colour) * alpha.sum()
        background = "black" if is_white_ink else "white"
    if alpha.min() < 1:
        used.add(background)
    return colour * alpha + (1 - alpha) * (background == "white")


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize a float32 (C, H, W) image, with antialiasing."""
    planes = [Image.fromarray(plane).resize(size[::-1], Image.Resampling.BILINEAR) for plane in image]
    return np.stack([np.asarray(plane) for plane in planes])


def grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images if images.shape[1] == 1 else images.mean(1, keepdim=True)
    red, green, blue = images.split(1, 1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue
