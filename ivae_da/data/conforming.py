"""Bring data that has been read into the form that a run was trained on."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import chunk_rows
from ivae_da.data.pixels import grey
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.stored import StoredItems
from ivae_da.errors import UserError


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
    rescaled = _mapped(
        data, lambda images: ((as_float(images) * (highs - lows) + lows - blacks) / (whites - blacks)).clamp(0, 1)
    )
    reading = replace(data.reading, channel_ranges=meant if len(meant) > 1 else [])
    return replace(rescaled, pixel_ranges={kind: (black, white)}, reading=reading)


def _mapped(data: Dataset, change: Callable[[Tensor], Tensor]) -> Dataset:
    a = None if data.a is None else change(data.a.flatten(0, 1)).unflatten(0, data.a.shape[:2])
    return replace(data, x=data.x.mapped(change) if isinstance(data.x, StoredItems) else change(data.x), a=a)


def _to_grey(images: Tensor) -> Tensor:
    greys = (grey(chunk) for chunk in images.split(chunk_rows(images.shape[1:])))
    return torch.cat([chunk if images.is_floating_point() else chunk.round().byte() for chunk in greys])
