"""Less of the data: without listed items, or without what lies outside masks."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.metadata import matched_names
from ivae_da.data.readers.columns import NAME_COLUMNS
from ivae_da.data.readers.table import read_words
from ivae_da.data.stored import StoredItems
from ivae_da.errors import UserError, reading
from ivae_da.system.files import text_encoding

LEVELLED = 256  # images whose background gives the level


def without_listed(data: Dataset, path: Path) -> Dataset:
    """The other rows keep their numbers and their splits."""
    with reading(f"--exclude {path}"):
        is_listed = torch.zeros(len(data), dtype=torch.bool).index_fill(
            0, torch.tensor(_listed_rows(data, path), dtype=torch.long), True
        )
        if is_listed.all():
            raise UserError("it lists every item; keep only the rows of those to leave out")
    train, test, kept = (rows[~is_listed[rows]] for rows in (data.train, data.test, data.rows()))
    return replace(
        data, train=train, test=test, kept=kept, notes=[*data.notes, f"excluded {int(is_listed.sum()):,} items"]
    )


def _listed_rows(data: Dataset, path: Path) -> list[int]:
    """A line for each item, or a table. Of a whole table of outliers, only the flagged count."""
    lines = [line.strip() for line in path.read_text(text_encoding(path)).splitlines() if line.strip()]
    if lines and any(word.strip('" ').lower() in ("row", *NAME_COLUMNS) for word in re.split(r"[,;\t]", lines[0])):
        table = (
            {name.lower(): cells for name, cells in read_words(path).items()}
            if len(lines) > 1
            else {"row": np.array([])}
        )
        keys = (*NAME_COLUMNS, "row") if data.file_names else ("row", *NAME_COLUMNS)
        entries = next(table[key] for key in keys if key in table)
        is_whole = "flagged" in table and (table["flagged"] == "no").sum() > len(entries) / 2
        lines = (entries[table["flagged"] != "no"] if is_whole else entries).tolist()
    lines = [line.removeprefix("'") for line in dict.fromkeys(lines)]
    by_line = {line: row for row, line in ((row, lines[place]) for row, place in _rows_of(data, lines).items())}
    for line in lines:
        if line not in by_line and not (line.isdecimal() and int(line) < len(data)):
            raise UserError(f"{line!r} is no item's name, or that of several, nor a row from 0 to {len(data) - 1}")
    return [by_line[line] if line in by_line else int(line) for line in lines]


def _rows_of(data: Dataset, lines: list[str]) -> dict[int, int]:
    """For each item that a line names, that line's place. Bare numbers are rows, unless they are whole names."""
    names = data.file_names or []
    found = matched_names(names, lines)
    return {
        row: found[name]
        for row, name in enumerate(names)
        if name in found and (name == lines[found[name]] or not lines[found[name]].isdecimal())
    }


def masked(data: Dataset, masks: Tensor) -> Dataset:
    """Outside its mask (N, H, W), an image gets the data's usual background: black, or else the level out there."""
    if isinstance(data.x, StoredItems) or data.a is not None:
        raise UserError("--masks takes neither data that is read in place nor views of your own; mask them first")
    images, outside = data.items(slice(LEVELLED)), ~masks[:, None]
    level = (
        images.transpose(0, 1)[:, outside[:LEVELLED, 0]].median(1).values
        if outside[:LEVELLED].any()
        else torch.zeros(1)
    )
    level = level * (level.mean() > 0.5) * (255 if data.x.dtype == torch.uint8 else 1)
    x = torch.where(outside, level[:, None, None].to(data.x.dtype), data.x)
    return replace(
        data, x=x, notes=[*data.notes, f"the masks keep {float(masks.sum()) / masks.numel():.0%} of the pixels"]
    )
