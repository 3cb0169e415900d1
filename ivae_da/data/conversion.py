"""Convert a reader's arrays to tensors: on their own terms, or to the form that a run was trained on."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ivae_da.data import limits, pixels
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import FLOAT_BYTES, chunk_rows
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.ranges import Range, channel_ranges, holds, infer_range, number_type
from ivae_da.data.records import Records, follows, reading_of
from ivae_da.data.rules import Rule
from ivae_da.data.stored import Items, OnDisk, StoredItems
from ivae_da.errors import UserError
from ivae_da.images import grey
from ivae_da.settings import DataOptions

Convert = Callable[[np.ndarray], Tensor]  # from stored rows to a model's items

# The last channel of so many images looks like transparency if this share of its pixels is opaque,
# and this share is either opaque or clear.
EXAMINED_IMAGES, LEAST_OPAQUE, LEAST_OPAQUE_OR_CLEAR = 256, 0.05, 0.8


class Converted(NamedTuple):
    """The items, their views (N, K, ...) if there are any, the pixel ranges that were used, and `Dataset.unclipped`."""

    x: Items
    a: Tensor | None
    pixel_ranges: dict[str, Range]
    unclipped: Items | None


def convert(records: Records, options: DataOptions, fitted: Preprocessing | None, origin: str) -> Converted:
    """Convert the records' items and views to images (N, C, H, W) or vectors (N, D), and note what was decided."""
    stored = records.x
    shape = _item_shape(records, options, fitted)
    is_images = len(shape) > 1
    pixels.check_item_shape((*stored.shape[:1], *shape), options)
    if is_images and not options.size and max(shape) > limits.MAX_SIDE:  # only a run's later data is left so large
        raise UserError(f"the images have shape {shape}, unlike the run's; resize them with --image-size")

    # The items, or a sample of those on the disk, and then the views if there are any.
    arrays = [(stored.sample() if isinstance(stored, OnDisk) else stored).reshape(-1, *shape)]
    if records.a is not None:
        arrays.append(_flat_views(records.a, stored.shape).reshape(-1, *shape))
    pixel_ranges: dict[str, Range] = {}
    converters: list[Convert] = [pixels.to_vectors for _ in arrays]
    unclipped = None
    if is_images:
        pixel_ranges = _pixel_ranges(arrays, records.white, options, fitted, origin)
        converters, unclipped = _image_converters(records, arrays, pixel_ranges, options, fitted)
    for array, converter in zip(arrays, converters):
        first = converter(array[:1])
        limits.check_bytes((len(array), *first.shape[1:]), first.element_size())

    x = _from_disk(stored, converters[0], records.notes) if isinstance(stored, OnDisk) else converters[0](arrays[0])
    a = None if records.a is None else converters[1](arrays[1]).unflatten(0, (len(x), -1))
    return Converted(x, a, pixel_ranges, unclipped)


def _item_shape(records: Records, options: DataOptions, fitted: Preprocessing | None) -> tuple[int, ...]:
    """Return the shape of one stored item. Flat rows are images if the user or the run gives a size that suits them."""
    shape = records.x.shape[1:]
    size = options.size or (fitted.shape[1:] if fitted else None)
    if len(shape) != 1 or options.vectors or not size:
        return shape
    candidates = [(1, *size), (3, *size)]
    if fitted:
        candidates.append(fitted.shape)
    if options.size:  # a square of any size, which is then resized
        side = math.isqrt(shape[0])
        candidates.append((1, side, side))
    for image in candidates:
        if math.prod(image) == shape[0]:
            planes = "" if image[0] == 1 else f", one whole channel of {image[0]} after another"
            records.notes.append(
                f"rows are read as {image[1]}x{image[2]} images{planes}; pass --vectors if they are not"
            )
            return tuple(image)
    return shape


def _flat_views(a: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return views (N, ...) or (N, K, ...) as (N * K, ...), given the shape of the items."""
    if a.size == 0 or (a.shape != shape and a.shape[:1] + a.shape[2:] != shape):
        raise UserError(f"a has shape {a.shape}, but x has {shape}; views are shaped (N, ...) or (N, K, ...)")
    return a.reshape(-1, *shape[1:])


def _pixel_ranges(
    arrays: list[np.ndarray], white: int | None, options: DataOptions, fitted: Preprocessing | None, origin: str
) -> dict[str, Range]:
    """Return black and white for each number type among the arrays. `white` is what the files state, if they do."""
    ranges = {}
    for stored_as in dict.fromkeys(map(number_type, arrays)):
        alike = [array for array in arrays if number_type(array) == stored_as]
        are_unit_floats = stored_as == "float" and holds((0.0, 1.0), alike)
        # The user's range speaks of x. Views that were saved as floats in [0, 1] beside it keep their own.
        if options.black_and_white and (alike[0] is arrays[0] or not are_unit_floats):
            ranges[stored_as] = options.black_and_white
        elif fitted is None:
            ranges[stored_as] = infer_range(alike, white)
        elif white and stored_as not in fitted.pixel_ranges:
            ranges[stored_as] = (0.0, white)
        else:
            ranges[stored_as] = fitted.range_for(alike, origin)
    return ranges


def _image_converters(
    records: Records,
    arrays: list[np.ndarray],
    pixel_ranges: dict[str, Range],
    options: DataOptions,
    fitted: Preprocessing | None,
) -> tuple[list[Convert], Items | None]:
    """Return a converter for each array of images, and the items without clipping if a run's range clips them."""
    images, shape = arrays[0], arrays[0].shape[1:]
    common = pixel_ranges[number_type(images)]
    layout = _layout(records, images, common, options, fitted)
    by_channel = _channel_ranges(images, layout, common, options, fitted)
    records.reading.channel_ranges = by_channel
    used = [
        by_channel if by_channel and array.dtype == images.dtype else [pixel_ranges[number_type(array)]]
        for array in arrays
    ]
    records.notes[:0] = dict.fromkeys(_range_note(array, ranges) for array, ranges in zip(arrays, used))
    converters = [_image_converter(shape, layout, ranges, options, records) for ranges in used]
    if not fitted or options.pixel_range or not _is_clipped(images, layout, used[0]):
        return converters, None
    without_clipping = _image_converter(shape, replace(layout, clips=False), used[0], options, records)
    return converters, StoredItems(
        records.x if isinstance(records.x, OnDisk) else OnDisk([records.x]), without_clipping
    )


def _range_note(array: np.ndarray, ranges: list[Range]) -> str:
    blacks = ", ".join(f"{black:g}" for black, _ in ranges)
    whites = ", ".join(f"{white:g}" for _, white in ranges)
    return f"{array.dtype} pixels, with {blacks} as black and {whites} as white"


def _channels_of(images: np.ndarray, layout: pixels.Layout) -> list[np.ndarray]:
    """Return each channel (N, H, W) of stored images."""
    return list(np.moveaxis(images, 1 if layout.channels_first else 3, 0))


def _is_clipped(images: np.ndarray, layout: pixels.Layout, ranges: list[Range]) -> bool:
    """Return whether the images reach beyond their one range, or any channel beyond its own."""
    parts = _channels_of(images, layout) if len(ranges) > 1 else [images]
    return not all(holds(part_range, [part]) for part_range, part in zip(ranges, parts))


def _layout(
    records: Records, images: np.ndarray, pixel_range: Range, options: DataOptions, fitted: Preprocessing | None
) -> pixels.Layout:
    """Decide how the array holds its images, and give the records the scale by which those are resized."""
    expected = fitted.shape if fitted else None
    is_first = images.ndim == 3 or records.channels_first or pixels.channels_first(images.shape, expected)
    channel_axis = 1 if is_first else 3
    channels = 1 if images.ndim == 3 else images.shape[channel_axis]
    has_alpha = False
    if channels in (2, 4) and not records.channels_first:
        if options.background:
            has_alpha = options.background != "none"
        elif expected:
            has_alpha = expected[0] != channels
        else:
            has_alpha = not is_first and _looks_transparent(images[:EXAMINED_IMAGES], pixel_range)
        records.notes.append(
            f"the last of the {channels} channels is taken as transparency; if it is data, pass --background none"
            if has_alpha
            else f"all {channels} channels are data; if the last is transparency, pass --background white or black"
        )
    elif channels > pixels.FEW_CHANNELS and not records.channels_first:
        records.notes.append(f"the {channels} channels are read from axis {channel_axis}")

    transposed = records.transposed if options.transpose is None else options.transpose
    sides = images.shape[-2:] if is_first else images.shape[1:3]
    if transposed:
        sides = sides[::-1]
    trained = reading_of(options)
    scale = trained.scale if trained.mixed_sizes else None
    if options.size and options.size != sides:
        if not options.stretch:
            records.reading.scale = scale or pixels.common_scale(np.array([sides]), options.size)
        elif follows(options, Rule.RECORD_STRETCHED_SCALE):
            records.reading.scale = pixels.stretched_scale(sides, options.size)
    sharp = follows(options, Rule.PAD_WITHOUT_RESAMPLING)
    return pixels.Layout(channels_first=is_first, has_alpha=has_alpha, transposed=transposed, scale=scale, sharp=sharp)


def _looks_transparent(images: np.ndarray, pixel_range: Range) -> bool:
    """Return whether images (N, H, W, C) have ink of one colour, or a last channel that is mostly on or off."""
    opaque = (images[..., -1] >= pixel_range[1]).mean()
    clear = (images[..., -1] <= pixel_range[0]).mean()
    has_one_colour = (images[..., :-1] == images[0, 0, 0, :-1]).all()
    return bool(has_one_colour or (opaque >= LEAST_OPAQUE and opaque + clear >= LEAST_OPAQUE_OR_CLEAR))


def _channel_ranges(
    images: np.ndarray, layout: pixels.Layout, common: Range, options: DataOptions, fitted: Preprocessing | None
) -> list[Range]:
    """Return a range for each channel of a camera's deep images, or none if the common range serves them all."""
    if number_type(images) != "integer" or images.ndim < 4 or layout.has_alpha or options.pixel_range:
        return []
    channels = _channels_of(images, layout)
    if fitted:
        return fitted.reading.channel_ranges if len(fitted.reading.channel_ranges) == len(channels) else []
    return channel_ranges(channels, common) if len(channels) > 1 and common[1] > 255 else []


def _image_converter(
    shape: tuple[int, ...], layout: pixels.Layout, ranges: list[Range], options: DataOptions, records: Records
) -> Convert:
    backgrounds = records.backgrounds
    # Images of 0 and 1 become floats, unless there are too many for that.
    must_stay_bytes = ranges == [(0, 1)] and FLOAT_BYTES * math.prod(records.x.shape) > limits.MAX_BYTES

    def to_images(array: np.ndarray) -> Tensor:
        array = array.reshape(-1, *shape)
        if must_stay_bytes and array.dtype.kind in "bui":
            return pixels.to_images((array > 0).view(np.uint8) * 255, layout, [(0, 255)], options, backgrounds)
        return pixels.to_images(array, layout, ranges, options, backgrounds)

    return to_images


def _from_disk(source: OnDisk, convert: Convert, notes: list[str]) -> Items:
    """Return items that stay on the disk, or a tensor if they are small enough once they are converted."""
    items = StoredItems(source, lambda array: convert(pixels.finite(array)))
    converted_bytes = len(items) * items[:1].nbytes
    most_bytes = limits.MAX_BYTES if source.nbytes <= limits.MAX_BYTES else limits.MAX_BYTES // 4
    if source.is_decoded or converted_bytes > most_bytes:
        sampled = "its range comes" if source.is_decoded else "its range and its fingerprint come"
        notes.append(f"it is read in place; {sampled} from a sample of its rows")
        return items
    whole = torch.empty(items.shape, dtype=items[:1].dtype)
    step = chunk_rows(source.shape[1:])
    for start in range(0, len(items), step):
        whole[start : start + step] = items[start : start + step]
    return whole


def conform(data: Dataset, fitted: Preprocessing) -> Dataset:
    """Give data a run's colours, and its order of columns and channels. Refuse any other difference of shape."""
    if data.is_images and fitted.is_images and {data.shape[0], fitted.shape[0]} == {1, 3}:
        data = _mapped(data, _to_grey if fitted.shape[0] == 1 else _to_colour)
    if fitted.columns and data.columns and fitted.columns != data.columns:
        data = _with_columns(data, data.columns, fitted.columns)
    wanted, found = fitted.reading.channels, data.reading.channels
    if wanted != found and sorted(wanted) == sorted(found):
        order = [found.index(name) for name in wanted]
        data = _mapped(data, lambda images: images[:, order])
        data.reading = replace(data.reading, channels=wanted)
    if data.shape != fitted.shape:
        raise UserError(f"{data.origin}: items have shape {data.shape}, but the run was trained on {fitted.shape}")
    return data


def _with_columns(data: Dataset, found: list[str], wanted: list[str]) -> Dataset:
    if missing := [name for name in wanted if name not in found]:
        raise UserError(f"{data.origin} has no column {missing[0]!r}, which the run was trained on; add or rename it")
    if unused := [name for name in found if name not in wanted]:
        data = replace(data, notes=[*data.notes, f"ignored the columns {unused}, which the run does not have"])
    places = {name: place for place, name in enumerate(found)}
    order = [places[name] for name in wanted]
    return replace(_mapped(data, lambda vectors: vectors[:, order]), columns=wanted)


def in_fitted_range(data: Dataset, fitted: Preprocessing) -> Dataset:
    """Rescale images that were read without a run, and so inferred their own pixel range, to the run's range.

    Floats and bytes whose own range exceeds the run's are on another scale, and stay as they are.
    """
    if data.conforms_to == fitted or data.options.pixel_range is not None or len(data.pixel_ranges) != 1:
        return data
    stored_as, (low, high) = next(iter(data.pixel_ranges.items()))
    black, white = fitted.pixel_ranges.get(stored_as, (low, high))
    inferred = data.reading.channel_ranges or [(low, high)]
    wanted = [(black, white)]
    if stored_as == "integer" and len(fitted.reading.channel_ranges) == data.shape[0]:
        wanted = fitted.reading.channel_ranges
    if inferred == wanted or (stored_as != "integer" and (low < black or high > white)):
        return data

    lows, highs = torch.tensor(inferred).T[:, :, None, None]
    blacks, whites = torch.tensor(wanted).T[:, :, None, None]
    exact = _mapped(data, lambda images: (as_float(images) * (highs - lows) + lows - blacks) / (whites - blacks))
    rescaled = _mapped(exact, lambda images: images.clamp(0, 1))
    if (lows < blacks).any() or (highs > whites).any():
        rescaled.unclipped = exact.x if exact.unclipped is None else exact.unclipped
    reading = replace(data.reading, channel_ranges=wanted if len(wanted) > 1 else [])
    return replace(rescaled, pixel_ranges={stored_as: (black, white)}, reading=reading)


def _mapped(data: Dataset, change: Callable[[Tensor], Tensor]) -> Dataset:
    """Apply a change to the items, their unclipped form and their views. Items on the disk change as they are read."""

    def changed(items: Items) -> Items:
        return items.mapped(change) if isinstance(items, StoredItems) else change(items)

    a = None if data.a is None else change(data.a.flatten(0, 1)).unflatten(0, data.a.shape[:2])
    return replace(data, x=changed(data.x), a=a, unclipped=None if data.unclipped is None else changed(data.unclipped))


def _to_grey(images: Tensor) -> Tensor:
    greys = (grey(chunk) for chunk in images.split(chunk_rows(images.shape[1:])))
    return torch.cat([chunk if images.is_floating_point() else chunk.round().byte() for chunk in greys])


def _to_colour(images: Tensor) -> Tensor:
    return images.expand(-1, 3, -1, -1)
