"""An analysis takes a run and some data, returns a result, and changes nothing. Here is what they all share.

A result has its `basis`, prints its findings, and has `figures()` and `save()`. `Run.keep` alone makes a run keep one.
"""

import hashlib
import json
import warnings
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.augment.warp import resample
from ivae_da.data import load_data
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import DRAWN_SIDE, chunk_rows
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.errors import UserError, in_prose
from ivae_da.files import readable
from ivae_da.models.base import Model
from ivae_da.models.latents import MEASURED, POSE, SHAPE
from ivae_da.store import BaseRun

MOST_LATENTS = 64
MEASURED_SHARE = 0.5  # of the spread of the learned latents, which the measurements together get

AVERAGED = 400
SHARP_BYTES = 1 << 29


@dataclass(frozen=True)
class Basis:
    """What a result was computed from.

    Attributes:
        data: Its name, and `table` that of its metadata.
        rows: Those that counted, and `excluded` the names of the items that a list left out.
        key: The same only for the same items in the same rows.
    """

    data: str
    table: str | None
    rows: list[int] = field(repr=False)
    excluded: list[str]
    options: dict[str, Any]
    key: str = field(repr=False)

    @staticmethod
    def of(data: Dataset, rows: Tensor | None = None, **options: Any) -> "Basis":
        counted, table = (data.rows() if rows is None else rows).tolist(), data.options.metadata
        key = hashlib.sha256(json.dumps([data.fingerprint, *map(data.item_name, counted)]).encode()).hexdigest()
        return Basis(data.name, table and readable(Path(table).name), counted, data.excluded_names(), options, key)


def counted_latents(run: BaseRun, data: Dataset, size: bool, pose: bool) -> pd.DataFrame:
    """Their rows of the table. Where an object lies in its crop is no biology, and some latents carry nothing."""
    table = run.latents
    if not size and not table.term.isin(SIZE).any():
        raise UserError("--no-size does not apply: no latent of this run is pinned to size; train with --model shape")
    dropped = [*(() if pose else PLACE), *(() if size and not data.has_lost_sizes else SIZE)]
    code = table[table.in_code & ~table.term.isin(dropped)]
    code, measured = code[code.role != MEASURED], code[(code.role == MEASURED) & code.informative]
    if data.has_lost_sizes:
        measured = measured[~measured.does.str.endswith(" total")]
    carrying = code[code.informative | (code.does != "") | run.model.counts_all_latents]
    return pd.concat([(carrying if len(carrying) else code)[:MOST_LATENTS], measured])


def on_one_scale(table: pd.DataFrame, z: Tensor) -> Tensor:
    """The columns of `z` for these rows of the table. Measurements lose their units, so that distances make sense."""
    is_measured, spreads = torch.tensor(list(table.role == MEASURED)), torch.tensor(table.spread.to_numpy())
    share = MEASURED_SHARE * spreads[~is_measured].norm() / is_measured.sum().clamp_min(1).sqrt()
    return z[:, table.index.tolist()] * torch.where(is_measured, share / spreads.clamp_min(1e-12), 1)


def scope_words(model: Model, data: Dataset, size: bool, pose: bool) -> str:
    """The sentences that say what did not count, or could not be left out."""
    pinned, is_lost = model.pinned.keys(), data.has_lost_sizes
    words = ["Size was ignored, since each image was stretched to fill the frame."] * is_lost
    if ignore := model.ignored:
        words.append(f"Differences between the values of {ignore} were dropped from the learned latents.")
    if "measurements" in model.parts or not model.is_images:
        return " ".join(words)
    terms = {"position": PLACE[:2], "angle": PLACE[2:]} | ({} if is_lost else {"size": SIZE})
    is_out = {"position": not pose, "angle": not pose, "size": not size}
    if out := [word for word, each in terms.items() if pinned & set(each) and is_out[word]]:
        words.append(f"{in_prose(out).capitalize()} {'were' if len(out) > 1 else 'was'} ignored.")
    if mixed := [word for word, each in terms.items() if not pinned & set(each)]:
        words.append(f"This model cannot tell {in_prose(mixed, 'or')} from the rest.")
    return " ".join(words)


@torch.no_grad()
def aligned(model: Model, images: Tensor, raw: Tensor, only: Container[str] | None = None) -> Tensor:
    """Images of any size, with the warps of their raw latents undone, or `only` those of some terms."""
    if "pose" not in model.parts:
        return images
    is_undone = [only is None or latent.term in only for latent in model.raw_latents]
    pose = model.warp_of(raw * torch.tensor(is_undone))
    return resample(images, model.space.undoing_steps(pose), model.space.padding, "bicubic").clamp(0, 1)


def as_typical(model: Model, z: Tensor, centres: Tensor) -> Tensor:
    """The raw latents that align items to their group's mean warp. The model's own frame may be bent far from it."""
    raw = model.axes.undo(z)
    if "pose" in model.parts:
        columns = model.raw_columns(SHAPE, POSE)[model.space.has_mean]
        raw[:, columns] -= model.axes.undo(centres)[:, columns]
    return raw


def sharpest(data: Dataset) -> Dataset:
    """The same items at their own size, as far as the limits allow, if the run shrinks them."""
    if data.location is None or data.options.image_size is None or data.is_on_disk:
        return data
    channels, height, width = data.shape
    zoom = min(DRAWN_SIDE / max(height, width), (SHARP_BYTES / (len(data) * channels * height * width)) ** 0.5)
    scale, stretch = data.reading.scale, data.options.stretch
    zoom = zoom if stretch else min(zoom, 1 / (scale or 1))
    sides = round(zoom * height), round(zoom * width)
    reading = replace(data.reading, scale=scale and scale * zoom, mixed_sizes=not stretch)
    alike = Preprocessing(
        shape=(channels, *sides), pixel_ranges=data.pixel_ranges, background=data.background, reading=reading
    )
    for size in [*[None] * stretch, f"{sides[0]}x{sides[1]}"] if zoom > 1 else []:
        with suppress(UserError), warnings.catch_warnings(action="ignore"):
            larger = load_data(
                data.location, replace(data.options, image_size=size, vectors=False, exclude=None), alike
            )
            if len(larger) == len(data) and larger.is_images:
                return larger if larger.shape[1] * larger.shape[2] > height * width else data
    return data


def mean_picture(model: Model, sharp: Dataset, rows: Tensor, raw: Tensor, only: Container[str] | None = None) -> Tensor:
    """Of these rows, whose raw latents these are. A few hundred, evenly spaced, stand for more."""
    kept = torch.linspace(0, len(rows) - 1, min(len(rows), AVERAGED)).long()
    parts = kept.split(chunk_rows(sharp.shape))
    sums = (aligned(model, sharp.items(rows[part]), raw[part], only).sum(0) for part in parts)
    return sum(sums, torch.zeros(())) / len(kept)
