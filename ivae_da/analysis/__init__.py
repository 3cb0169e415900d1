"""What the analyses share: which latents count, what a result was made from, and aligned pictures of items.

An analysis takes a run and some data, returns a result, and changes nothing. A result prints itself, and has
`figures()` and `save()`. It is for the methods of `Run` to keep one, in `run.results`.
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
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.augment.warp import resample
from ivae_da.data import load_data
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import MAX_DECODER_SIDE, chunk_rows
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.errors import UserError, in_prose
from ivae_da.files import readable
from ivae_da.models.base import Model
from ivae_da.models.latents import MEASURED, POSE, SHAPE
from ivae_da.store import BaseRun

MOST_LATENTS = 64  # learned latents that an analysis takes
MEASURED_SHARE = 0.5  # in distances, the measurements together get this share of the learned latents' spread
AVERAGED = 400  # the most items that are averaged for one picture
SHARP_BYTES = 1 << 29  # the most memory that items may take when they are read again at their own size


@dataclass(frozen=True)
class Basis:
    """What a result was computed from.

    Attributes:
        data: The name of the data.
        table: The name of its table of metadata, if it has one.
        rows: The rows that counted.
        excluded: The names of the items that a list left out.
        options: The options of the analysis, such as `size` and `pose`.
        key: A checksum, which is the same only for the same items in the same rows.
    """

    data: str
    table: str | None
    rows: list[int] = field(repr=False)
    excluded: list[str]
    options: dict[str, Any]
    key: str = field(repr=False)

    @staticmethod
    def of(data: Dataset, rows: Tensor | None = None, **options: Any) -> "Basis":
        """Return the basis of a result on these rows of the data, which by default are all that are not excluded."""
        counted = (data.rows() if rows is None else rows).tolist()
        table = readable(Path(data.options.metadata).name) if data.options.metadata else None
        key = hashlib.sha256(json.dumps([data.fingerprint, *map(data.item_name, counted)]).encode()).hexdigest()
        return Basis(data.name, table, counted, data.excluded_names(), options, key)


def counted_latents(run: BaseRun, data: Dataset, size: bool, pose: bool) -> pd.DataFrame:
    """Return the rows of `run.latents` that an analysis takes: the learned latents first, and then the measured ones.

    Position and angle count only with `pose`, since where an object lies in its crop says nothing about the object.
    Size counts only with `size`, and only if the images have kept their sizes. Latents that carry nothing are left out.
    """
    table = run.latents
    if not size and not table.term.isin(SIZE).any():
        raise UserError("--no-size does not apply: no latent of this run is pinned to size; train with --model shape")
    dropped_terms: list[str] = []
    if not pose:
        dropped_terms += PLACE
    if not size or data.has_lost_sizes:
        dropped_terms += SIZE
    table = table[table.in_code & ~table.term.isin(dropped_terms)]
    measured = table[(table.role == MEASURED) & table.informative]
    if data.has_lost_sizes:
        measured = measured[~measured.does.str.endswith(" total")]  # a total grows with the area
    learned = table[table.role != MEASURED]
    useful = learned[learned.informative | (learned.does != "") | run.model.counts_all_latents]
    if len(useful):
        learned = useful
    return pd.concat([learned[:MOST_LATENTS], measured])


def on_one_scale(table: pd.DataFrame, z: Tensor) -> Tensor:
    """Pick from latents (N, n) the columns that these rows of the table of latents name, as (N, len(table)).

    Measurements lose their units, so that distances between the rows make sense.
    """
    is_measured = torch.tensor(list(table.role == MEASURED))
    spreads = torch.tensor(table.spread.to_numpy())
    wanted_spread = MEASURED_SHARE * spreads[~is_measured].norm() / is_measured.sum().clamp_min(1).sqrt()
    return z[:, table.index.tolist()] * torch.where(is_measured, wanted_spread / spreads.clamp_min(1e-12), 1)


def scope_words(model: Model, data: Dataset, size: bool, pose: bool) -> str:
    """Return the sentences that say what did not count in an analysis, and what could not be left out of it."""
    sentences = []
    if data.has_lost_sizes:
        sentences.append("Size was ignored, since each image was stretched to fill the frame.")
    if model.ignored:
        sentences.append(f"Differences between the values of {model.ignored} were dropped from the learned latents.")
    if "measurements" in model.parts or not model.is_images:
        return " ".join(sentences)

    aspects = [("position", PLACE[:2], pose), ("angle", PLACE[2:], pose)]
    if not data.has_lost_sizes:
        aspects.append(("size", SIZE, size))
    pinned, ignored, mixed_in = model.pinned.keys(), [], []
    for word, terms, counts in aspects:
        if pinned.isdisjoint(terms):
            mixed_in.append(word)
        elif not counts:
            ignored.append(word)
    if ignored:
        sentences.append(f"{in_prose(ignored).capitalize()} {'were' if len(ignored) > 1 else 'was'} ignored.")
    if mixed_in:
        sentences.append(f"This model cannot tell {in_prose(mixed_in, 'or')} from the rest.")
    return " ".join(sentences)


@torch.no_grad()
def aligned(model: Model, images: Tensor, raw: Tensor, only: Container[str] | None = None) -> Tensor:
    """Undo in images (N, C, H, W) of any size the warps that their raw latents (N, n) describe.

    With `only`, just those terms of the policy are undone. A model without a pose leaves the images as they are.
    """
    if "pose" not in model.parts:
        return images
    is_undone = [only is None or latent.term in only for latent in model.raw_latents]
    pose = model.warp_of(raw * torch.tensor(is_undone))
    return resample(images, model.space.undoing_steps(pose), model.space.padding, "bicubic").clamp(0, 1)


def as_typical(model: Model, z: Tensor, centres: Tensor) -> Tensor:
    """Return the raw latents (N, n) with which `aligned` brings items to the mean warp of their group.

    `z` (N, n) holds the items' latents, and `centres` (N, n) or (1, n) the means of their groups. Undoing the whole
    warp would bring the items to the model's own frame, which may be bent far from any real item.
    """
    raw = model.axes.undo(z)
    if "pose" in model.parts:
        columns = model.raw_columns(SHAPE, POSE)[model.space.has_mean]
        raw[:, columns] -= model.axes.undo(centres)[:, columns]
    return raw


def sharpest(data: Dataset) -> Dataset:
    """Read shrunken images again at their own size, as far as the limits allow. Other data stays as it is."""
    if data.location is None or data.options.image_size is None or data.is_on_disk:
        return data
    zoom = _largest_zoom(data)
    if zoom <= 1:
        return data
    channels, height, width = data.shape
    new_height, new_width = round(zoom * height), round(zoom * width)
    scale, stretch = data.reading.scale, data.options.stretch
    alike = Preprocessing(
        shape=(channels, new_height, new_width),
        pixel_ranges=data.pixel_ranges,
        background=data.background,
        reading=replace(data.reading, scale=scale * zoom if scale else scale, mixed_sizes=not stretch),
    )
    # Stretched images may all have one size, which is then tried first.
    new_size = f"{new_height}x{new_width}"
    for size in [None, new_size] if stretch else [new_size]:
        options = replace(data.options, image_size=size, vectors=False, exclude=None)
        with suppress(UserError), warnings.catch_warnings(action="ignore"):
            larger = load_data(data.location, options, alike)
            if len(larger) == len(data) and larger.is_images:
                return larger if larger.shape[1] * larger.shape[2] > height * width else data
    return data


def _largest_zoom(data: Dataset) -> float:
    """Return the factor by which the images may grow: within the limits of size and memory, up to their own size."""
    channels, height, width = data.shape
    by_side = MAX_DECODER_SIDE / max(height, width)
    by_memory = (SHARP_BYTES / (len(data) * channels * height * width)) ** 0.5
    if data.options.stretch:
        return min(by_side, by_memory)
    return min(by_side, by_memory, 1 / (data.reading.scale or 1))


def mean_picture(model: Model, sharp: Dataset, rows: Tensor, raw: Tensor, only: Container[str] | None = None) -> Tensor:
    """Return the mean (C, H, W) of these rows of `sharp`, each `aligned` by its raw latents (len(rows), n).

    A few hundred rows, evenly spaced, stand for more.
    """
    kept = torch.linspace(0, len(rows) - 1, min(len(rows), AVERAGED)).long()
    chunks = kept.split(chunk_rows(sharp.shape))
    sums = (aligned(model, sharp.items(rows[chunk]), raw[chunk], only).sum(0) for chunk in chunks)
    return sum(sums, torch.zeros(())) / len(kept)


def numbered(name: str, sheets: list[Figure]) -> dict[str, Figure]:
    """Return the sheets of one result by their names, as in "kinds", "kinds-2" and "kinds-3"."""
    return {name if number == 1 else f"{name}-{number}": sheet for number, sheet in enumerate(sheets, 1)}
