"""The columns that describe a data set's items: its metadata, its labels, and a container's further arrays."""

from dataclasses import replace

import numpy as np
import torch

from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import as_cells, one_spelling
from ivae_da.data.metadata import column_named
from ivae_da.errors import UserError, listed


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


def ignored_columns(data: Dataset, ignore: str | None) -> dict[str, np.ndarray]:
    """Each column of --ignore is a nuisance of its own. They have a cell for every row, excluded or not."""
    if ignore is None:
        return {}
    names = [ignore] if column_named(columns_of(data), ignore) is not None else map(str.strip, ignore.split(","))
    columns = {name: one_spelling(column(replace(data, kept=None), name, "--ignore"), False) for name in names}
    for name, cells in columns.items():
        if not 2 <= (count := len(set(cells))) <= len(cells) / 2:
            raise UserError(
                f"--ignore {name!r} has {count:,} values for {len(cells):,} items; it takes two or more, each with "
                "several items"
            )
    return columns
