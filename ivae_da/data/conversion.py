"""A reader's arrays become tensors: on their own terms, or in the form that a run was trained on."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ivae_da.data import limits, pixels
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import chunk_rows
from ivae_da.data.pixels import Range, channel_ranges, holds, infer_range, number_type
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.records import Records, reading_of
from ivae_da.data.stored import Items, OnDisk, StoredItems
from ivae_da.errors import UserError
from ivae_da.images import grey
from ivae_da.settings import DataOptions

Convert = Callable[[np.ndarray], Tensor]

EXAMINED = 256


class Converted(NamedTuple):
    """The items, their views (N, K, ...) if there are any, the pixel ranges that were used, and `Dataset.unclipped`."""

    x: Items
    a: Tensor | None
    pixel_ranges: dict[str, Range]
    unclipped: Items | None


def convert(records: Records, options: DataOptions, fitted: Preprocessing | None, origin: str) -> Converted:
    stored = records.x
    shape = _item_shape(records, options, fitted)
    pixels.check_item_shape((*stored.shape[:1], *shape), options)
    if len(shape) > 1 and not options.size and max(shape) > limits.MAX_SIDE:  # only a run's later data is left so
        raise UserError(f"the images have shape {shape}, unlike the run's; resize them with --image-size")
    arrays = [(stored.sample() if isinstance(stored, OnDisk) else stored).reshape(-1, *shape)]
    if records.a is not None:
        arrays.append(_flat_views(records.a, stored.shape).reshape(-1, *shape))
    found: dict[str, Range] = {}
    unclipped = None
    converters: list[Convert] = [pixels.to_vectors] * len(arrays)
    if len(shape) > 1:
        found = _ranges(arrays, records.white, options, fitted, origin)
        used = [[found[number_type(array)]] for array in arrays]
        layout = _layout(records, arrays[0], used[0][0], options, fitted)
        records.reading.channel_ranges = own = _channel_ranges(arrays[0], layout, used[0][0], options, fitted)
        used = [own if own and array.dtype == arrays[0].dtype else each for array, each in zip(arrays, used)]
        records.notes[:0] = dict.fromkeys(
            f"{array.dtype} pixels, with {', '.join(f'{black:g}' for black, _ in each)} as black and "
            f"{', '.join(f'{white:g}' for _, white in each)} as white"
            for array, each in zip(arrays, used)
        )
        converters = [_image_converter(shape, layout, each, options, records) for each in used]
        if fitted and not options.pixel_range and _clips(arrays[0], layout, used[0]):
            whole = _image_converter(shape, replace(layout, clips=False), used[0], options, records)
            unclipped = StoredItems(stored if isinstance(stored, OnDisk) else OnDisk([stored]), whole)
    for array, converter in zip(arrays, converters):
        first = converter(array[:1])
        limits.check_bytes((len(array), *first.shape[1:]), first.element_size())
    x = _from_disk(stored, converters[0], records.notes) if isinstance(stored, OnDisk) else converters[0](arrays[0])
    a = None if records.a is None else converters[1](arrays[1]).unflatten(0, (len(x), -1))
    return Converted(x, a, found, unclipped)


def _clips(images: np.ndarray, layout: pixels.Layout, ranges: list[Range]) -> bool:
    """Whether the images reach beyond their one range, or any channel beyond its own."""
    parts = np.moveaxis(images, 1 if layout.channels_first else 3, 0) if len(ranges) > 1 else [images]
    return not all(holds(limits, [part]) for limits, part in zip(ranges, parts))


def _item_shape(records: Records, options: DataOptions, fitted: Preprocessing | None) -> tuple[int, ...]:
    """Flat rows are images where the user or the run gives a size that suits them."""
    shape, size = records.x.shape[1:], options.size or (fitted.shape[1:] if fitted else None)
    if len(shape) != 1 or options.vectors or not size:
        return shape
    side = math.isqrt(shape[0])
    for image in ((1, *size), (3, *size), fitted and fitted.shape, options.size and (1, side, side)):
        if image and math.prod(image) == shape[0]:
            planes = "" if image[0] == 1 else f", one whole channel of {image[0]} after another"
            records.notes.append(
                f"rows are read as {image[1]}x{image[2]} images{planes}; pass --vectors if they are not"
            )
            return tuple(image)
    return shape


def _layout(
    records: Records, images: np.ndarray, pixel_range: Range, options: DataOptions, fitted: Preprocessing | None
) -> pixels.Layout:
    """Every channel is data, unless the user, the run or its look says that the last of 2 or 4 is transparency."""
    expected = fitted.shape if fitted else None
    is_first = images.ndim == 3 or records.channels_first or pixels.channels_first(images.shape, expected)
    channels, has_alpha = 1 if images.ndim == 3 else images.shape[1 if is_first else 3], False
    if channels in (2, 4) and not records.channels_first:
        has_alpha = not is_first and _looks_transparent(images[:EXAMINED], pixel_range)
        has_alpha = expected[0] != channels if expected else has_alpha
        has_alpha = options.background != "none" if options.background else has_alpha
        records.notes.append(
            f"the last of the {channels} channels is taken as transparency; if it is data, pass --background none"
            if has_alpha
            else f"all {channels} channels are data; if the last is transparency, pass --background white or black"
        )
    elif channels > 4 and not records.channels_first:
        records.notes.append(f"the {channels} channels are read from axis {1 if is_first else 3}")
    transposed = records.transposed if options.transpose is None else options.transpose
    sides, stored = images.shape[-2:] if is_first else images.shape[1:3], reading_of(options)
    sides, scale = sides[::-1] if transposed else sides, stored.scale if stored.mixed_sizes else None
    if options.size and options.size != sides and not options.stretch:
        records.reading.scale = scale or pixels.common_scale(np.array([sides]), options.size)
    elif options.size and options.size != sides and stored.rules.keeps_pixels:
        records.reading.scale = pixels.stretched_scale(sides, options.size)
    sharp = stored.rules.keeps_pixels
    return pixels.Layout(channels_first=is_first, has_alpha=has_alpha, transposed=transposed, scale=scale, sharp=sharp)


def _channel_ranges(
    images: np.ndarray, layout: pixels.Layout, common: Range, options: DataOptions, fitted: Preprocessing | None
) -> list[Range]:
    if number_type(images) != "integer" or images.ndim < 4 or layout.has_alpha or options.pixel_range:
        return []
    channels = list(np.moveaxis(images, 1 if layout.channels_first else 3, 0))
    if fitted:
        return fitted.reading.channel_ranges if len(fitted.reading.channel_ranges) == len(channels) else []
    return channel_ranges(channels, common) if len(channels) > 1 and common[1] > 255 else []


def _looks_transparent(images: np.ndarray, pixel_range: Range) -> bool:
    """For (N, H, W, C): ink of one colour, or a last channel that is nearly all fully on or fully off."""
    on, off = (images[..., -1] >= pixel_range[1]).mean(), (images[..., -1] <= pixel_range[0]).mean()
    return bool((images[..., :-1] == images[0, 0, 0, :-1]).all() or (on >= 0.05 and on + off >= 0.8))


def _image_converter(
    shape: tuple[int, ...], layout: pixels.Layout, pixel_range: list[Range], options: DataOptions, records: Records
) -> Convert:
    backgrounds = records.backgrounds
    # Masks of 0 and 1 become floats, unless there are too many for that.
    compact = pixel_range == [(0, 1)] and 4 * math.prod(records.x.shape) > limits.MAX_BYTES

    def to_images(array: np.ndarray) -> Tensor:
        if compact and array.dtype.kind in "bui":
            return pixels.to_images(
                (array > 0).view(np.uint8).reshape(-1, *shape) * 255, layout, [(0, 255)], options, backgrounds
            )
        return pixels.to_images(array.reshape(-1, *shape), layout, pixel_range, options, backgrounds)

    return to_images


def _from_disk(source: OnDisk, convert: Convert, notes: list[str]) -> Items:
    """They stay there, unless they are small once they are converted."""
    items = StoredItems(source, lambda array: convert(pixels.finite(array)))
    size = len(items) * items[:1].nbytes
    if source.is_decoded or size > (limits.MAX_BYTES if source.nbytes <= limits.MAX_BYTES else limits.MAX_BYTES // 4):
        sampled = "its range comes" if source.is_decoded else "its range and its fingerprint come"
        notes.append(f"it is read in place; {sampled} from a sample of its rows")
        return items
    whole, step = torch.empty(items.shape, dtype=items[:1].dtype), limits.chunk_rows(source.shape[1:])
    for start in range(0, len(items), step):
        whole[start : start + step] = items[start : start + step]
    return whole


def _ranges(
    arrays: list[np.ndarray], white: int | None, options: DataOptions, fitted: Preprocessing | None, origin: str
) -> dict[str, Range]:
    """Arrays of one number type share a range. `white` is what the files state."""
    found = {}
    for kind in dict.fromkeys(map(number_type, arrays)):
        alike = [array for array in arrays if number_type(array) == kind]
        unit_floats = kind == "float" and holds((0.0, 1.0), alike)
        # The user's range speaks of x; views that were saved as floats in [0, 1] beside it keep their own.
        if options.black_and_white and (alike[0] is arrays[0] or not unit_floats):
            found[kind] = options.black_and_white
        elif fitted is None:
            found[kind] = infer_range(alike, white)
        else:
            found[kind] = (0.0, white) if white and kind not in fitted.pixel_ranges else fitted.range_for(alike, origin)
    return found


def _flat_views(a: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if a.size == 0 or (a.shape != shape and a.shape[:1] + a.shape[2:] != shape):
        raise UserError(f"a has shape {a.shape}, but x has {shape}; views are shaped (N, ...) or (N, K, ...)")
    return a.reshape(-1, *shape[1:])


def conform(data: Dataset, fitted: Preprocessing) -> Dataset:
    """Match the columns and the channels, and refuse any other difference of shape."""
    if data.is_images and fitted.is_images and {data.shape[0], fitted.shape[0]} == {1, 3}:
        data = _mapped(data, _to_grey if fitted.shape[0] == 1 else lambda images: images.expand(-1, 3, -1, -1))
    if fitted.columns and data.columns and fitted.columns != data.columns:
        if missing := [name for name in fitted.columns if name not in data.columns]:
            raise UserError(
                f"{data.origin} has no column {missing[0]!r}, which the run was trained on; add or rename it"
            )
        places = {name: place for place, name in enumerate(data.columns)}
        order = [places[name] for name in fitted.columns]
        if unused := [name for name in data.columns if name not in fitted.columns]:
            data = replace(data, notes=[*data.notes, f"ignored the columns {unused}, which the run does not have"])
        data = replace(_mapped(data, lambda vectors: vectors[:, order]), columns=fitted.columns)
    ours, theirs = fitted.reading.channels, data.reading.channels
    if ours and theirs and ours != theirs and sorted(ours) == sorted(theirs):
        data = _mapped(data, lambda images: images[:, [theirs.index(name) for name in ours]])
        data.reading = replace(data.reading, channels=ours)
    if data.shape != fitted.shape:
        raise UserError(f"{data.origin}: items have shape {data.shape}, but the run was trained on {fitted.shape}")
    return data


def in_fitted_range(data: Dataset, fitted: Preprocessing) -> Dataset:
    """Data that was read on its own inferred its own range. The run's was meant, unless these floats exceed it."""
    if data.options.pixel_range is not None or len(data.pixel_ranges) != 1:
        return data
    ((kind, (low, high)),) = data.pixel_ranges.items()
    black, white = fitted.pixel_ranges.get(kind, (low, high))
    own, meant = data.reading.channel_ranges or [(low, high)], [(black, white)]
    if kind == "integer" and len(fitted.reading.channel_ranges) == data.shape[0]:
        meant = fitted.reading.channel_ranges
    if own == meant or (kind != "integer" and (low < black or high > white)):
        return data
    (lows, highs), (blacks, whites) = (torch.tensor(each).T[:, :, None, None] for each in (own, meant))
    exact = _mapped(data, lambda images: (as_float(images) * (highs - lows) + lows - blacks) / (whites - blacks))
    rescaled = _mapped(exact, lambda images: images.clamp(0, 1))
    if (lows < blacks).any() or (highs > whites).any():
        rescaled.unclipped = exact.x if exact.unclipped is None else exact.unclipped
    reading = replace(data.reading, channel_ranges=meant if len(meant) > 1 else [])
    return replace(rescaled, pixel_ranges={kind: (black, white)}, reading=reading)


def _mapped(data: Dataset, change: Callable[[Tensor], Tensor]) -> Dataset:
    a = None if data.a is None else change(data.a.flatten(0, 1)).unflatten(0, data.a.shape[:2])

    def changed(items: Items) -> Items:
        return items.mapped(change) if isinstance(items, StoredItems) else change(items)

    return replace(data, x=changed(data.x), a=a, unclipped=None if data.unclipped is None else changed(data.unclipped))


def _to_grey(images: Tensor) -> Tensor:
    greys = (grey(chunk) for chunk in images.split(chunk_rows(images.shape[1:])))
    return torch.cat([chunk if images.is_floating_point() else chunk.round().byte() for chunk in greys])
