"""An analysis takes a run and some data, returns a result, and changes nothing. Here is what they share.

A result has its `basis`, prints its findings, and has `figures()` and `save()`. `Run.keep` alone makes a run keep one.
"""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import as_cells
from ivae_da.data.metadata import column_named
from ivae_da.errors import UserError, listed
from ivae_da.files import readable
from ivae_da.models.base import Model
from ivae_da.store import BaseRun

MOST_LATENTS = 64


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
    carrying = code[code.informative | (code.does != "")]
    return (carrying if len(carrying) else code)[:MOST_LATENTS]


def scope_words(model: Model, data: Dataset, size: bool, pose: bool) -> str:
    """The sentence that says what counted."""
    pinned = model.pinned
    lost = "Size: not tested, since each image was stretched to fill the frame." if data.has_lost_sizes else ""
    if not model.is_images:
        return ""
    if not pinned:
        what = "position and angle" if lost else "position, angle and size"
        return f"This model cannot tell {what} from the rest, so they count; --model shape can. {lost}".strip()
    places = [word for word, terms in (("position", PLACE[:2]), ("angle", PLACE[2:])) if pinned.keys() & set(terms)]
    words = [f"{' and '.join(places).capitalize()}: {'included' if pose else 'left out'}."] if places else []
    words += ["Angle has no latent of its own here, so it counts."] if "rotate" not in pinned else []
    if not pinned.keys() & set(SIZE):
        return " ".join([*words, lost or "Size has no latent of its own, so it counts."])
    return " ".join([*words, lost or f"Size: {'included' if size else 'left out'}."])


def columns_of(data: Dataset) -> dict[str, np.ndarray]:
    """The metadata, the labels and a container's further arrays, as text."""
    labels = data.label_names(torch.arange(len(data)))
    extras = {name: as_cells(values) for name, values in data.extras.items() if values.shape == (len(data),)}
    return extras | ({"label": np.array(labels, object)} if labels else {}) | data.metadata


def column(data: Dataset, name: str, flag: str) -> np.ndarray:
    """For the rows that are not excluded, with "" for an empty cell."""
    columns = columns_of(data)
    if (cells := column_named(columns, name)) is None:
        known = f"choose from {listed(list(columns))}" if columns else "give a table with --metadata"
        raise UserError(f"{flag} {name!r} is no column of {data.name}; {known}")
    return cells[data.rows().numpy()]
