"""The names that head a table of latents, and reading such a table back."""

from pathlib import Path

import numpy as np

from ivae_da.data.metadata import typed
from ivae_da.data.readers.arrays import load_npy
from ivae_da.data.readers.table import NAME_COLUMNS, TextFile, read_table, read_words, table_content
from ivae_da.errors import reading
from ivae_da.models.latents import OTHER_COLUMNS
from ivae_da.settings import DataOptions
from ivae_da.store import BaseRun

UNCERTAINTY_PREFIX = "sd_"  # before a latent's name, for the column of its standard deviation


def column_names(run: BaseRun, raw: bool = False, pose: bool = False) -> list[str]:
    """Name the columns of `run.encode(raw=raw, pose=pose)`. The user's names belong to the ordinary latents alone."""
    if pose:
        return run.model.latents.name[list(run.model.pinned.values())].tolist()
    if not raw:
        return run.latents.name.tolist()
    table = run.latents.sort_values("raw")
    return [does if term and does else f"z{i + 1}" for i, (term, does) in enumerate(zip(table.term, table.does))]


def read_latents(path: Path, names: list[str]) -> np.ndarray:
    """Read latents (N, len(names)) from a .npy or .csv file, without the further columns that `encode` may add."""
    with reading(path):
        if path.suffix.lower() != ".csv":
            return load_npy(path)
        content = table_content(path)
        # A name that a spreadsheet would run as a formula was written with an apostrophe before it.
        header = [name.removeprefix("'") for name in TextFile(content, NAME_COLUMNS).names]
        if set(names) <= set(header):
            columns = dict(zip(header, read_words(content).values()))
            return np.column_stack([typed(columns[name]) for name in names])
        # The latents have been renamed since, or the table is the user's, so they are taken in their order.
        table = read_table(content, DataOptions())
        further = table.names[len(names) :]
        are_added = all(name.startswith(UNCERTAINTY_PREFIX) or name in OTHER_COLUMNS for name in further)
        return table.numbers[:, : len(names)] if are_added else table.numbers
