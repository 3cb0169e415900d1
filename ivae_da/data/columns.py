"""The columns that describe a data set's items: its metadata, its labels, and a container's further arrays."""

from dataclasses import replace

import numpy as np
import torch

from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import as_cells, one_spelling
from ivae_da.data.metadata import column_named
from ivae_da.errors import UserError, listed


def columns_of(data: Dataset) -> dict[str, np.ndarray]:
    """Return every column (N,) as text, by its name. The labels are the column "label"."""
    columns = {name: as_cells(values) for name, values in data.extras.items() if values.shape == (len(data),)}
    if labels := data.label_names(torch.arange(len(data))):
        columns["label"] = np.array(labels, object)
    return columns | data.metadata


def column(data: Dataset, name: str, flag: str) -> np.ndarray:
    """Return a column's cells for the rows that are not excluded, with "" for an empty one.

    `flag` is the option that asked for it, which the message names if there is no such column.
    """
    columns = columns_of(data)
    cells = column_named(columns, name)
    if cells is None:
        remedy = f"choose from {listed(list(columns))}" if columns else "give a table with --metadata"
        raise UserError(f"{flag} {name!r} is no column of {data.name}; {remedy}")
    return cells[data.rows().numpy()]


def ignored_columns(data: Dataset, ignore: str | None) -> dict[str, np.ndarray]:
    """Return the columns (N,) that --ignore names, with a cell for every row, excluded or not."""
    if ignore is None:
        return {}
    is_one_name = column_named(columns_of(data), ignore) is not None  # a name may hold a comma
    names = [ignore] if is_one_name else [name.strip() for name in ignore.split(",")]
    every_row = replace(data, kept=None)
    columns = {name: one_spelling(column(every_row, name, "--ignore"), fractions=False) for name in names}
    for name, cells in columns.items():
        count = len(set(cells))
        if not 2 <= count <= len(cells) / 2:
            raise UserError(
                f"--ignore {name!r} has {count:,} values for {len(cells):,} items; it takes two or more, each with "
                "several items"
            )
    return columns
