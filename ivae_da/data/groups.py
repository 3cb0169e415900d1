"""The groups that are held out whole."""

import re
from pathlib import Path

import numpy as np

from ivae_da.data.metadata import column_named, join, read_columns
from ivae_da.data.readers.numpy_files import load_npy
from ivae_da.data.records import Records
from ivae_da.errors import UserError, reading
from ivae_da.system.files import text_encoding


def find_groups(records: Records, groups: str) -> np.ndarray:
    """`groups` is an array's key, a column, a file, or a pattern for file names."""
    if records.groups is not None:
        return records.groups
    if (cells := column_named(records.metadata, groups)) is not None:
        return cells
    if Path(groups).is_file():
        return _groups_in_file(Path(groups), records)
    if records.file_names is None or "(" not in groups:
        raise UserError(f"--groups {groups!r} is no array, column or file, nor a (pattern) for file names")
    try:
        matches = [re.search(groups, name) for name in records.file_names]
    except re.error as error:
        raise UserError(f"--groups {groups!r} is not a valid pattern ({error})") from error
    if None in matches:
        raise UserError(f"--groups {groups!r} does not match {records.file_names[matches.index(None)]}")
    return np.array([match.group(match.lastindex or 0) for match in matches if match])


def _groups_in_file(path: Path, records: Records) -> np.ndarray:
    """An entry for each item, or a table of file names and groups."""
    if path.suffix == ".npy":
        return load_npy(path)
    lines = [line.strip() for line in path.read_text(text_encoding(path)).splitlines() if line.strip()]
    if not all(re.search(r"[,;\t]", line) for line in lines):
        return np.array(lines[1:] if len(lines) == len(records.x) + 1 else lines)
    with reading(f"--groups {path}"):
        columns, mismatches = join(read_columns(path), records.file_names, len(records.x))
        if len(columns) != 1:
            raise UserError("it has several columns; give it as --metadata, and one of them as --groups")
        if mismatches.unmatched:
            raise UserError(f"{mismatches}; give each item one row")
    return next(iter(columns.values()))
