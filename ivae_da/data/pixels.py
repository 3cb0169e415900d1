"""Stored values, in any common layout and range, become (N, C, H, W) images or (N, D) vectors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ivae_da.data.limits import MAX_CHANNELS, MAX_SIDE, MAX_VECTOR_SIZE, MIN_SIDE, check_sides, chunk_rows, row_budget
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions

Range = tuple[float, float]

FEW_CHANNELS = 4
WHITE_INK = 0.95
FRAME = 224  # the longer side to which large images are brought unasked
OVERSIZED = 2  # times the 99th percentile of the sizes, from where an image does not set the scale

FLOAT_RANGES = ((0.0, 1.0), (-1.0, 1.0), (0.0, 255.0))
INTEGER_RANGES = ((0.0, 1.0), (0.0, 255.0), (0.0, 4095.0), (0.0, 65535.0))
USUAL_RANGES = {"8-bit": (0.0, 255.0), "integer": (0.0, 65535.0), "float": (0.0, 1.0)}
OVERSHOOT = 0.01  # resampled floats stray a little outside their range
EXAMINED = 4096
STRAY_PIXELS, STRAY_IMAGES = 4, 0.01  # that may be hot or dead without moving the range
FILLED = 0.8  # of a usual range, from where that one is kept
DIM = 0.2  # of the common range, under which a channel gets its own


@dataclass(kw_only=True)
class Layout:
    """How an array holds its images."""

    channels_first: bool
    has_alpha: bool
    transposed: bool
    scale: float | None  # by which they are resized, if not so that they just fit
    sharp: bool  # as `framed` takes it
    clips: bool = True  # to the range from 0 to 1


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
        check_sides(*(options.size or (min(side, MAX_SIDE) for side in sides)))  # larger ones get a size of ours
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


def to_vectors(array: np.ndarray) -> Tensor:
    value_range(array)
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C"))


def to_images(
    array: np.ndarray, layout: Layout, limits: list[Range], options: DataOptions, backgrounds: set[str]
) -> Tensor:
    """As uint8 where that loses nothing, and else as float32 in [0, 1]. `limits` has one range, or one a channel."""
    if array.ndim == 3:
        array = array[:, None]
    elif not layout.channels_first:
        array = array.transpose(0, 3, 1, 2)
    if layout.transposed:
        array = array.swapaxes(2, 3)
    count, channels, height, width = array.shape
    size = options.size or (height, width)
    as_bytes = array.dtype.kind in "ui" and limits == [(0, 255)] and layout.clips
    if as_bytes and array.dtype == np.uint8 and not layout.has_alpha and size == (height, width):
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    shape = (count, channels - 1 if layout.has_alpha else channels, *size)
    images = np.empty(shape, np.uint8 if as_bytes else np.float32)
    black, white = np.array(limits, np.float32).T[:, :, None, None]
    step = chunk_rows(array.shape[1:])
    for start in range(0, count, step):
        chunk = (array[start : start + step].astype(np.float32) - black) / (white - black)
        chunk = chunk.clip(0, 1) if layout.clips else chunk
        if layout.has_alpha:
            chunk = np.stack([flatten_alpha(image, options.background, backgrounds) for image in chunk])
        if size != (height, width):
            chunk = np.stack(
                [
                    resize(image, size) if options.stretch else framed(image, size, layout.scale, layout.sharp)
                    for image in chunk
                ]
            )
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


def resize(image: np.ndarray, size: Sequence[int], box: Any = None) -> np.ndarray:
    """Resize a float32 (C, H, W) image, or its part (left, top, right, bottom), with antialiasing."""
    planes = [Image.fromarray(plane).resize((size[1], size[0]), Image.Resampling.BILINEAR, box) for plane in image]
    return np.stack([np.asarray(plane) for plane in planes])


def common_scale(sizes: np.ndarray, frame: Sequence[int]) -> float:
    """At which images of these sizes (N, 2) fit the frame. A stray overview must not shrink all the others."""
    shares = (sizes / frame).max(1)
    return 1 / float(shares[shares <= OVERSIZED * np.quantile(shares, 0.99, method="lower")].max())


def stretched_scale(sides: Sequence[int], frame: Sequence[int]) -> float:
    """Return the one scale that would change an area as stretching to the frame does."""
    return math.sqrt(math.prod(frame) / math.prod(sides))


def fitted_into(sides: Sequence[float], longer: float) -> str:
    """A value of --image-size with this aspect."""
    return "x".join(str(max(MIN_SIDE, round(side * longer / max(sides)))) for side in sides)


def sizing_for(sizes: np.ndarray) -> dict[str, Any]:
    """The data options that images of these sizes (N, 2) need, if any.

    Small crops keep one scale. Large images of mixed sizes are taken for photographs, whose pixels have no one size.
    """
    if (sizes == sizes[0]).all():
        return {"image_size": fitted_into(sizes[0].tolist(), FRAME)} if sizes.max() > MAX_SIDE else {}
    if np.median(sizes.max(1)) > MAX_SIDE:
        usual = np.median(sizes / sizes.max(1, keepdims=True), 0)
        return {"image_size": fitted_into(usual.tolist(), FRAME), "stretch": True}
    return {"image_size": fitted_into((1, 1), min(FRAME, 1 / common_scale(sizes, (1, 1))))}


def _background_level(plane: np.ndarray) -> float:
    """The border's commonest level. Its median may be ink, in a tight crop."""
    border = np.sort(np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]]))
    quarter = len(border) // 4
    widths = border[quarter:] - border[:-quarter]
    starts = np.flatnonzero(widths == widths.min())
    return float(border[starts[len(starts) // 2] + quarter // 2])


def framed(image: np.ndarray, frame: Sequence[int], scale: float | None, sharp: bool) -> np.ndarray:
    """Lay the image at this scale, or as large as fits, in the middle of a frame that has the level of its border.

    If `sharp`, an image that keeps its size keeps its very pixels, and may lie half a pixel off the middle.
    """
    own, sides = np.array(image.shape[1:]), np.array(frame)
    scale = scale or common_scale(own[None], frame)
    if np.allclose(own * scale, sides):
        return resize(image, frame)
    levels = list(map(_background_level, image))
    if sharp and math.isclose(scale, 1) and (own <= sides).all():
        widths = [(spare // 2, spare - spare // 2) for spare in sides - own]
        return np.stack([np.pad(plane, widths, constant_values=level) for plane, level in zip(image, levels)])

    def padded(array: np.ndarray, margins: np.ndarray) -> np.ndarray:
        widths = [(margin, margin) for margin in margins.astype(int)]
        return np.stack([np.pad(each, widths, constant_values=level) for each, level in zip(array, levels)])

    # The scale is exact, since whole pixels would round a small cell's size by several per cent.
    outside = np.floor((sides - own * scale) / 2).clip(0)
    inner = sides - 2 * outside
    margins = np.ceil((inner / scale - own) / 2).clip(0) + 1
    (top, left), (bottom, right) = (own / 2 + margins + sign * inner / scale / 2 for sign in (-1, 1))
    return padded(resize(padded(image, margins), inner.astype(int).tolist(), (left, top, right, bottom)), outside)


def unpadded(image: Tensor) -> Tensor:
    """Return an image (C, H, W) without the plain margins that `framed` puts on both of its sides."""
    differs = (image != image[:, :1, :1]).any(0)
    if not differs.any():
        return image
    return image[:, _without_margins(differs.any(1)), _without_margins(differs.any(0))]


def _without_margins(is_used: Tensor) -> slice:
    """Return the lines between two margins. Those of `framed` are equally wide, but for one line more at the end."""
    start, end = (int(lines.byte().argmax()) for lines in (is_used, is_used.flip(0)))
    start = min(start, end, (len(is_used) - MIN_SIDE) // 2)
    return slice(start, len(is_used) - min(end, start + 1))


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
    """But for a camera's stray pixels."""
    extremes = _robust_extremes(arrays) if number_type(arrays[0]) == "integer" else _extremes(arrays)
    return _within(extremes, limits, arrays[0].dtype.kind == "f")


def usual_range(arrays: Sequence[np.ndarray]) -> Range:
    """The narrowest usual range that holds arrays of one number type."""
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


def infer_range(arrays: Sequence[np.ndarray], stated_white: int | None = None) -> Range:
    """A camera uses any part of its 16 bits, so there the range is what the images show."""
    if number_type(arrays[0]) != "integer" or (arrays[0].itemsize == 8 and _within(_extremes(arrays), (0, 255), False)):
        return usual_range(arrays)
    low, high = _robust_extremes(arrays)
    for _, white in sorted([*INTEGER_RANGES, (0, float(stated_white or 1))]):
        if low >= 0 and high <= white and (high - low >= FILLED * white or high == low):
            return 0.0, white
    return low, max(high, low + 1)


def channel_ranges(channels: Sequence[np.ndarray], common: Range) -> list[Range]:
    """One for each, if some stain is far dimmer than the others; and otherwise none."""
    own = [_robust_extremes([channel]) for channel in channels]
    ranges = [(low, high) if 0 < high - low < DIM * (common[1] - common[0]) else common for low, high in own]
    return ranges if set(ranges) != {common} else []


def without_spikes(image: np.ndarray) -> np.ndarray:
    """Resizing would smear a hot pixel of a (C, H, W) image over too many others for it to count as stray."""
    stray = min(STRAY_PIXELS + image[0].size // 4000, image[0].size // 2)
    low, high = np.sort(image.reshape(len(image), -1))[:, [stray, -1 - stray]].T[:, :, None, None]
    return np.where(high > low, image.clip(2 * low - high, 2 * high - low), image)


def _robust_extremes(arrays: Sequence[np.ndarray]) -> Range:
    """Without what lies far beyond nearly all pixels of nearly all images."""
    ends = []
    for array in arrays:
        few = array[:: 1 + len(array) // row_budget(array.shape[1:], EXAMINED)]
        value_range(few)
        stray = STRAY_PIXELS + few[0].size // 4000
        places = [0, stray, -1 - stray, -1]
        ends.append(np.sort(few.reshape(len(few), -1))[:, places].astype(np.float64))
    levels = np.concatenate(ends)
    low = np.quantile(levels[:, 1], STRAY_IMAGES, method="higher")
    high = np.quantile(levels[:, 2], 1 - STRAY_IMAGES, method="lower")
    near = levels[(2 * low - high <= levels) & (levels <= 2 * high - low)] if high > low else levels
    return float(near.min()), float(near.max())
