"""The groups that are held out whole."""

import re
from pathlib import Path

import numpy as np

from ivae_da.data.joining import ORDER
from ivae_da.data.labels import one_spelling
from ivae_da.data.metadata import BINARY, column_named, item_columns
from ivae_da.data.readers.numpy_files import load_npy
from ivae_da.data.records import Records, reading_of
from ivae_da.errors import UserError, reading
from ivae_da.settings.data import DataOptions
from ivae_da.system.files import text_encoding


def combined(columns: list[np.ndarray]) -> np.ndarray:
    """One name from a cell of each column, such as a plate's and a well's. It is empty if any of those is."""
    spelled = [one_spelling(cells, fractions=False) for cells in columns]
    return np.array([" / ".join(names) if all(names) else "" for names in zip(*spelled)], object)


def find_groups(records: Records, options: DataOptions) -> np.ndarray:
    """--groups is an array's key, one or more columns, a file, or a pattern for file names."""
    found = _as_given(records, options)
    if found.shape not in ((len(records),), (len(records), 1)):
        raise UserError(f"groups has shape {found.shape}; give one entry for each of the {len(records)} items")
    return found.ravel() if found.dtype.kind in "buif" or reading_of(options).legacy else combined([found.ravel()])


def _as_given(records: Records, options: DataOptions) -> np.ndarray:
    groups, known = options.groups or "", records.extras | records.metadata
    if records.groups is not None:
        return records.groups
    if (cells := column_named(known, groups)) is not None:
        return cells
    columns = [column_named(known, name.strip()) for name in groups.split(",")]
    if all(cells is not None for cells in columns):
        return combined([cells for cells in columns if cells is not None])
    if Path(groups).is_file():
        with reading(f"--groups {groups}"):
            return _groups_in_file(Path(groups), records, options.join == ORDER or reading_of(options).legacy)
    if records.file_names is None or "(" not in groups:
        raise UserError(f"--groups {groups!r} is no array, column or file, nor a (pattern) for file names")
    try:
        matches = [re.search(groups, name) for name in records.file_names]
    except re.error as error:
        raise UserError(f"--groups {groups!r} is not a valid pattern ({error})") from error
    if None in matches:
        raise UserError(f"--groups {groups!r} does not match {records.file_names[matches.index(None)]}")
    return np.array([match.group(match.lastindex or 0) for match in matches if match])


def _groups_in_file(path: Path, records: Records, or_order: bool) -> np.ndarray:
    """A table of names and groups, or an entry for each item."""
    is_text = path.suffix.lower() not in (".npy", *BINARY)
    lines = (
        [line.strip() for line in path.read_text(text_encoding(path)).splitlines() if line.strip()] if is_text else []
    )
    if path.suffix.lower() == ".npy" or not all(re.search(r"[,;\t]", line) for line in lines):
        if records.file_names and not or_order:
            raise UserError(
                f"it does not say which line is of which item; add a column of names, or if it is in the items' order, "
                f"pass --join {ORDER}"
            )
        return np.array(lines[len(lines) == len(records) + 1 :], object) if is_text else load_npy(path)
    columns, _ = item_columns(path, records, or_order=or_order, complete=True)
    if len(columns) != 1:
        raise UserError("it has several columns; give it as --metadata, and one of them as --groups")
    return next(iter(columns.values()))
