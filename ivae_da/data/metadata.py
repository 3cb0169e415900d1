"""Tables about the items: reading them in any format, and giving each item its row and its group."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ivae_da.data.joining import ORDER, UNMATCHED, Columns, Described, Join, NothingMatches, is_image_name, join
from ivae_da.data.labels import as_text, one_spelling
from ivae_da.data.readers.arrays import library, load_npy, with_gaps
from ivae_da.data.readers.table import (
    NAME_COLUMNS,
    WORKBOOKS,
    holds_numbers,
    read_sheets,
    read_words,
    table_content,
    to_number,
)
from ivae_da.data.readers.tabular import PARQUET, as_words
from ivae_da.data.records import Records, rules_of
from ivae_da.errors import UserError, listed, reading
from ivae_da.files import read_lines
from ivae_da.settings import DataOptions

BINARY = (*PARQUET, *WORKBOOKS)


def read_tables(path: Path) -> dict[str, Columns]:
    """The file's table, or one for each sheet of a workbook, by its name."""
    if path.suffix.lower() in WORKBOOKS:
        tables = read_sheets(path, read_words)
    else:
        tables = {"": _parquet_columns(path) if path.suffix.lower() in PARQUET else read_words(table_content(path))}
    for table in tables.values():
        if names := list(filter(is_image_name, table)):
            raise UserError(f"it starts with {names[0]}, and so has no header; add a row that names the columns")
    return {sheet: _with_wells(table) for sheet, table in tables.items()}


def _parquet_columns(path: Path) -> Columns:
    frame = library("pyarrow.parquet", "parquet").read_pandas(path).to_pandas()
    if not len(frame):
        raise UserError("the table is empty; give at least one row")
    only_counts = frame.index.names == [None] and frame.index.tolist() == list(range(len(frame)))
    levels = {} if only_counts else dict(frame.index.to_frame(index=False).items())
    index = {name if isinstance(name, str) else f"index{name or ''}": each for name, each in levels.items()}
    return {str(name): as_words(each) for name, each in (index | dict(frame.items())).items()}


def _with_wells(table: Columns) -> Columns:
    """A plate that is drawn as a grid, or has its rows and columns apart, gets a column of wells."""
    (corner, letters), *others = table.items()
    counts_up = len(others) > 1 and [name for name, _ in others] == [str(i + 1) for i in range(len(others))]
    if counts_up and all(re.fullmatch("[A-Za-z]", cell) for cell in letters):
        name = "treatment" if corner.lower() in ("index", "row", "well", "plate") else corner
        wells = [f"{letter}{int(column):02}" for column, _ in others for letter in letters]
        return {"well": np.array(wells, object), name: np.concatenate([cells for _, cells in others])}
    plain = {re.sub("^(metadata_|well[ _]?(?=.))", "", name.lower()): cells for name, cells in table.items()}
    rows, columns = plain.get("row"), plain.get("column", plain.get("col"))
    if "well" in plain or rows is None or columns is None or holds_numbers(rows):
        return table
    return {"well": rows + columns, **table}


def joined_table(path: Path, items: Described, asked: str | None = None) -> tuple[Columns, Join]:
    """Of a workbook, the one sheet that is about these items."""
    tables, found = read_tables(path), {}
    for sheet, table in tables.items():
        with suppress(*([UserError] if len(tables) > 1 else [])):
            found[sheet] = table, join(table, items, asked)
    if len(found) != 1:
        raise UserError(
            f"{len(found)} of its sheets ({listed(list(found or tables))}) match the items; save the right one as a "
            "file of its own, or hide the others"
        )
    return next(iter(found.values()))


def item_columns(
    path: Path, items: Described, asked: str | None = None, or_order: bool = False, complete: bool = False
) -> tuple[Columns, str]:
    """The table's columns with a cell for each item, and how they were joined, with an example.

    Arguments:
        or_order: Whether the order of the rows serves where nothing matches, though the items have names.
        complete: Whether every item must have a row.
    """
    try:
        table, found = joined_table(path, items, asked)
    except NothingMatches:
        if not or_order:
            raise
        table, found = joined_table(path, items, ORDER)
    names, lost = items.file_names or [f"item {row}" for row in range(len(items))], found.rows == UNMATCHED
    if complete and lost.any():
        raise UserError(f"it has no row for {names[lost.argmax()]}, or more than one; give each item one row")
    mismatches = _mismatches(table, found, [name for name, is_lost in zip(names, lost) if is_lost])
    if lost.any():
        warnings.warn(f"{path}: {mismatches}", stacklevel=4)
    columns = {name: np.where(lost, "", cells[found.rows]) for name, cells in table.items() if name != found.names}
    shown = int(np.flatnonzero(~lost)[(~lost).sum() // 2])
    example = ", ".join(f"{name} {cells[shown][:30]}" for name, cells in list(columns.items())[:4])
    return columns, f"joined {found.how}: {names[shown]} has {example}" + (f"; {mismatches}" if mismatches else "")


def _mismatches(table: Columns, found: Join, lost: list[str]) -> str:
    keys = ["/".join(key) for key in zip(*(table[name] for name in found.keys))]
    used = {keys[row] for row in set(found.rows.tolist()) - {UNMATCHED}} if keys else set()
    left = Counter(key for key in keys if key not in used)
    lists = {
        "items have no row of their own": lost,
        "names are in several rows": [key for key, times in left.items() if times > 1],
        "rows match no item": [key for key, times in left.items() if times == 1],
    }
    return "; ".join(f"{len(names):,} {what} ({listed(names)})" for what, names in lists.items() if names)


def read_metadata(path: str, items: Described, asked: str | None, or_order: bool = False) -> tuple[Columns, str]:
    """With the line for the summary."""
    with reading(path):
        columns, how = item_columns(Path(path).expanduser(), items, asked, or_order)
    return columns, f"metadata ({listed(list(columns))}) is {how}"


def column_named(columns: Columns, name: str) -> np.ndarray | None:
    """In any case, if none has just this one."""
    return (
        columns[name] if name in columns else {key.lower(): cells for key, cells in columns.items()}.get(name.lower())
    )


def as_measurement(values: ArrayLike) -> np.ndarray:
    """Numbers with NaN for a missing one, or categories with no text."""
    array = with_gaps(values)
    if array.dtype.kind == "O":
        text = as_text(array)
        if all(isinstance(value, int | float | np.number) for value in array[text != ""]):
            array = np.where(text == "", np.nan, array).astype(np.float64)
    if array.dtype.kind not in "buif":
        return as_text(array)
    if np.isinf(array).any():
        raise UserError("a measurement is infinite; make it NaN if it is missing")
    return array.astype(np.float64)


def typed(cells: np.ndarray) -> np.ndarray:
    """A column of text as numbers, if that is all it holds."""
    if not holds_numbers(cells):
        return as_text(cells)
    distinct, places = np.unique(cells, return_inverse=True)
    return np.array(list(map(to_number, distinct.tolist())))[places]


def read_factors(path: Path, items: Described, in_order: bool) -> dict[str, np.ndarray]:
    """The user's own measurements. Every item must have a row."""
    columns, _ = item_columns(path, items, ORDER if in_order else None, complete=True)
    measured = {name: typed(cells) for name, cells in columns.items() if name.lower() not in NAME_COLUMNS}
    if not measured:
        raise UserError("it has names and no measurement; add a column for each")
    return measured


def combined(columns: list[np.ndarray]) -> np.ndarray:
    """One name from a cell of each column, such as a plate's and a well's. It is empty if any of those is."""
    spelled = [one_spelling(cells, fractions=False) for cells in columns]
    return np.array([" / ".join(names) if all(names) else "" for names in zip(*spelled)], object)


def columns_named(columns: Columns, names: str) -> np.ndarray | None:
    """One column, or several with commas between their names, `combined`."""
    whole = column_named(columns, names)
    found = [column_named(columns, name.strip()) for name in names.split(",")] if whole is None else [whole]
    return None if any(cells is None for cells in found) else combined([each for each in found if each is not None])


def find_groups(records: Records, options: DataOptions) -> np.ndarray:
    """--groups is an array's key, one or more columns, a file, or a pattern for file names."""
    found = _as_given(records, options)
    if found.shape not in ((len(records),), (len(records), 1)):
        raise UserError(f"groups has shape {found.shape}; give one entry for each of the {len(records)} items")
    return (
        found.ravel()
        if found.dtype.kind in "buif" or not rules_of(options).merges_spellings
        else combined([found.ravel()])
    )


def _as_given(records: Records, options: DataOptions) -> np.ndarray:
    groups, known = options.groups or "", records.extras | records.metadata
    if records.groups is not None:
        return records.groups
    if (cells := column_named(known, groups)) is not None:
        return cells
    if (cells := columns_named(known, groups)) is not None:
        return cells
    if Path(groups).is_file():
        with reading(f"--groups {groups}"):
            return _groups_in_file(Path(groups), records, options.join == ORDER or not rules_of(options).needs_keys)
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
    lines = read_lines(path) if is_text else []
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
