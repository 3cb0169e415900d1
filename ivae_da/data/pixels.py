"""Turn stored values in any common layout into images (N, C, H, W) of one size, or into vectors (N, D)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ivae_da.data.limits import MAX_CHANNELS, MAX_SIDE, MAX_VECTOR_SIZE, MIN_SIDE, check_sides, chunk_rows
from ivae_da.data.ranges import Range, value_range
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions

FEW_CHANNELS = 4  # an axis that is no longer than this is taken for the channels
WHITE_INK = 0.95  # ink that is brighter on average would vanish on white, and so is laid on black
DEFAULT_SIDE = 224  # the longer side to which large images are brought without --image-size
OVERSIZED = 2  # an image of over this many times the 99th percentile of the sizes does not set the scale


@dataclass(kw_only=True)
class Layout:
    """How an array holds its images, and how they are to be brought to their frame."""

    channels_first: bool
    has_alpha: bool  # whether the last channel is transparency
    transposed: bool
    scale: float | None  # by which they are resized, or None for as large as fits
    sharp: bool  # see `framed`
    clips: bool = True  # whether values are clipped to the range from 0 to 1


def check_item_shape(shape: Sequence[int], options: DataOptions) -> None:
    """Refuse an array's shape (N, ...) unless it can hold vectors or images within the limits."""
    if len(shape) not in (2, 3, 4):
        raise UserError(
            f"the array has shape {tuple(shape)}; give vectors as (N, D), or images as (N, H, W), "
            "(N, C, H, W) or (N, H, W, C)"
        )
    if 0 in shape:
        raise UserError(f"the array is empty (shape {tuple(shape)}); give at least one item")
    if len(shape) > 2:
        sides = shape[-2:] if len(shape) == 3 or channels_first(shape) else shape[1:3]
        check_sides(*(options.size or (min(side, MAX_SIDE) for side in sides)))  # larger ones will be shrunk
    elif shape[1] > MAX_VECTOR_SIZE:
        raise UserError(f"vectors have {shape[1]} values, over the limit of {MAX_VECTOR_SIZE}; reduce them first")


def channels_first(shape: Sequence[int], expected: Sequence[int] | None = None) -> bool:
    """Return whether a shape is (N, C, H, W) and not (N, H, W, C). `expected` is a run's (C, H, W)."""
    _, first, middle, last = shape
    if min(first, last) > MAX_CHANNELS:
        raise UserError(f"no axis of shape {tuple(shape)} can be the channels; images have 1 to {MAX_CHANNELS}")
    if first <= FEW_CHANNELS:
        return True
    if last <= FEW_CHANNELS:
        return False
    if max(first, last) > MAX_CHANNELS:
        return first < last
    if expected and tuple(expected) in ((first, middle, last), (last, first, middle)):
        return tuple(expected) == (first, middle, last)
    return middle == last or (first != middle and first < last)  # images are more often square than not


def finite(array: np.ndarray) -> np.ndarray:
    """Return the array, or refuse it if it holds NaN or an infinite value."""
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise UserError("the data holds NaN or infinite values; remove or fill them")
    return array


def to_vectors(array: np.ndarray) -> Tensor:
    """Copy finite numbers (N, ...) into a float32 tensor of the same shape."""
    value_range(array)  # refuses anything else
    return torch.from_numpy(np.array(array, dtype=np.float32, order="C"))


def to_images(
    array: np.ndarray, layout: Layout, ranges: list[Range], options: DataOptions, backgrounds: set[str]
) -> Tensor:
    """Convert stored images to (N, C, H, W): as uint8 where that loses nothing, and else as float32 in [0, 1].

    `ranges` has one range, or one for each channel. The backgrounds that show through transparency are added to
    `backgrounds`.
    """
    if array.ndim == 3:
        array = array[:, None]
    elif not layout.channels_first:
        array = array.transpose(0, 3, 1, 2)
    if layout.transposed:
        array = array.swapaxes(2, 3)
    count, channels, height, width = array.shape
    size = options.size or (height, width)
    keeps_size = size == (height, width)
    as_bytes = array.dtype.kind in "ui" and ranges == [(0, 255)] and layout.clips
    if as_bytes and array.dtype == np.uint8 and not layout.has_alpha and keeps_size:
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))

    shape = (count, channels - 1 if layout.has_alpha else channels, *size)
    images = np.empty(shape, np.uint8 if as_bytes else np.float32)
    black, white = np.array(ranges, np.float32).T[:, :, None, None]
    step = chunk_rows(array.shape[1:])
    for start in range(0, count, step):
        chunk = (array[start : start + step].astype(np.float32) - black) / (white - black)
        if layout.clips:
            chunk = chunk.clip(0, 1)
        if layout.has_alpha:
            chunk = np.stack([flatten_alpha(image, options.background, backgrounds) for image in chunk])
        if not keeps_size and options.stretch:
            chunk = np.stack([resize(image, size) for image in chunk])
        elif not keeps_size:
            chunk = np.stack([framed(image, size, layout.scale, layout.sharp) for image in chunk])
        images[start : start + step] = np.rint(chunk * 255) if as_bytes else chunk
    return torch.from_numpy(images)


def flatten_alpha(image: np.ndarray, background: str | None, used: set[str]) -> np.ndarray:
    """Lay an image (C + 1, H, W) in [0, 1] over a plain background, which is added to `used` if it shows."""
    colour, alpha = image[:-1], image[-1:]
    if background is None:
        is_white_ink = (colour * alpha).sum() > WHITE_INK * len(colour) * alpha.sum()
        background = "black" if is_white_ink else "white"
    if alpha.min() < 1:
        used.add(background)
    level = 1 if background == "white" else 0
    return colour * alpha + (1 - alpha) * level


def resize(image: np.ndarray, size: Sequence[int], box: Any = None) -> np.ndarray:
    """Resize a float32 image (C, H, W), or its part `box` (left, top, right, bottom), with antialiasing."""
    planes = [Image.fromarray(plane).resize((size[1], size[0]), Image.Resampling.BILINEAR, box) for plane in image]
    return np.stack([np.asarray(plane) for plane in planes])


def common_scale(sizes: np.ndarray, frame: Sequence[int]) -> float:
    """Return the scale at which images of these sizes (N, 2) fit the frame.

    A few far larger ones are ignored, since a stray overview must not shrink all the others.
    """
    shares = (sizes / frame).max(1)
    return 1 / float(shares[shares <= OVERSIZED * np.quantile(shares, 0.99, method="lower")].max())


def stretched_scale(sides: Sequence[int], frame: Sequence[int]) -> float:
    """Return the one scale that would change an area as stretching to the frame does."""
    return math.sqrt(math.prod(frame) / math.prod(sides))


def fitted_into(sides: Sequence[float], longer: float) -> str:
    """Return the value of --image-size that has the aspect of `sides` and this longer side."""
    return "x".join(str(max(MIN_SIDE, round(side * longer / max(sides)))) for side in sides)


def sizing_for(sizes: np.ndarray) -> dict[str, Any]:
    """Return the data options that images of these sizes (N, 2) need, if any.

    Small crops keep one scale. Large images of mixed sizes are taken for photographs, whose pixels have no one size,
    and are stretched.
    """
    if (sizes == sizes[0]).all():
        return {"image_size": fitted_into(sizes[0].tolist(), DEFAULT_SIDE)} if sizes.max() > MAX_SIDE else {}
    if np.median(sizes.max(1)) > MAX_SIDE:
        usual_aspect = np.median(sizes / sizes.max(1, keepdims=True), 0)
        return {"image_size": fitted_into(usual_aspect.tolist(), DEFAULT_SIDE), "stretch": True}
    longest_side = 1 / common_scale(sizes, (1, 1))
    return {"image_size": fitted_into((1, 1), min(DEFAULT_SIDE, longest_side))}


def framed(image: np.ndarray, frame: Sequence[int], scale: float | None, sharp: bool) -> np.ndarray:
    """Lay an image (C, H, W) in the middle of a frame that has the level of its border, and return (C, *frame).

    It is resized by `scale`, or without one to as large as fits. If `sharp`, an image that keeps its size keeps its
    very pixels, and may lie half a pixel off the middle.
    """
    sides, frame_sides = np.array(image.shape[1:]), np.array(frame)
    scale = scale or common_scale(sides[None], frame)
    if np.allclose(sides * scale, frame_sides):
        return resize(image, frame)
    levels = [_background_level(plane) for plane in image]
    if sharp and math.isclose(scale, 1) and (sides <= frame_sides).all():
        spare = frame_sides - sides
        return _padded(image, spare // 2, spare - spare // 2, levels)

    # Rounding to whole pixels would change a small cell's size by several per cent. So the image is padded a little,
    # a box with fractional corners is resized at the exact scale, and the result is padded to fill the frame.
    outer_margins = np.floor((frame_sides - sides * scale) / 2).clip(0)
    inner_sides = frame_sides - 2 * outer_margins
    margins = np.ceil((inner_sides / scale - sides) / 2).clip(0) + 1
    centre, half_box = sides / 2 + margins, inner_sides / scale / 2
    top, left = centre - half_box
    bottom, right = centre + half_box
    padded = _padded(image, margins, margins, levels)
    inner = resize(padded, inner_sides.astype(int).tolist(), (left, top, right, bottom))
    return _padded(inner, outer_margins, outer_margins, levels)


def _padded(image: np.ndarray, before: np.ndarray, after: np.ndarray, levels: list[float]) -> np.ndarray:
    """Pad each channel of an image (C, H, W) with its level, by (top, left) before and (bottom, right) after."""
    widths = list(zip(before.astype(int), after.astype(int)))
    return np.stack([np.pad(plane, widths, constant_values=level) for plane, level in zip(image, levels)])


def _background_level(plane: np.ndarray) -> float:
    """Return the commonest level of the border, which is the middle of its densest quarter.

    The border's median would not do, since in a tight crop that may be ink.
    """
    border = np.sort(np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]]))
    quarter = len(border) // 4
    widths = border[quarter:] - border[:-quarter]
    starts = np.flatnonzero(widths == widths.min())
    return float(border[starts[len(starts) // 2] + quarter // 2])


def unpadded(image: Tensor) -> Tensor:
    """Return an image (C, H, W) without the plain margins that `framed` puts on both of its sides."""
    differs = (image != image[:, :1, :1]).any(0)
    if not differs.any():
        return image
    return image[:, _without_margins(differs.any(1)), _without_margins(differs.any(0))]


def _without_margins(is_used: Tensor) -> slice:
    """Return the lines between two margins. Those of `framed` are equally wide, but for one line more at the end."""
    unused_before = int(is_used.byte().argmax())
    unused_after = int(is_used.flip(0).byte().argmax())
    start = min(unused_before, unused_after, (len(is_used) - MIN_SIDE) // 2)
    return slice(start, len(is_used) - min(unused_after, start + 1))
