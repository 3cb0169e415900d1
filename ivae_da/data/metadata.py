"""Read tables about the items in any format, and give each item its row and its group."""

import re
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ivae_da.data.file_names import is_image_name
from ivae_da.data.joining import ORDER, UNMATCHED, Columns, Described, Join, NothingMatches, join
from ivae_da.data.labels import as_text, one_spelling
from ivae_da.data.readers.arrays import library, load_npy, with_gaps
from ivae_da.data.readers.frames import PARQUET, as_words
from ivae_da.data.readers.table import NAME_COLUMNS, holds_numbers, read_words, table_content, to_number
from ivae_da.data.readers.workbooks import WORKBOOKS, read_sheets
from ivae_da.data.records import Records, follows
from ivae_da.data.rules import Rule
from ivae_da.errors import UserError, listed, reading
from ivae_da.files import read_lines
from ivae_da.settings import DataOptions

BINARY_TABLES = (*PARQUET, *WORKBOOKS)  # the extensions of tables that are not text
EXAMPLE_COLUMNS, EXAMPLE_CHARACTERS = 4, 30  # of the one item that the summary shows


def read_tables(path: Path) -> dict[str, Columns]:
    """Read a file's table under the name "", or each sheet of a workbook under its own name."""
    if path.suffix.lower() in WORKBOOKS:
        tables = read_sheets(path, read_words)
    elif path.suffix.lower() in PARQUET:
        tables = {"": _parquet_columns(path)}
    else:
        tables = {"": read_words(table_content(path))}
    for table in tables.values():
        if names := list(filter(is_image_name, table)):
            raise UserError(f"it starts with {names[0]}, and so has no header; add a row that names the columns")
    return {sheet: _with_wells(table) for sheet, table in tables.items()}


def _parquet_columns(path: Path) -> Columns:
    """Read a Parquet file as text. Its index counts among the columns, unless that only counts the rows."""
    frame = library("pyarrow.parquet", "parquet").read_pandas(path).to_pandas()
    if not len(frame):
        raise UserError("the table is empty; give at least one row")
    columns = {}
    if frame.index.names != [None] or frame.index.tolist() != list(range(len(frame))):
        for name, level in frame.index.to_frame(index=False).items():
            columns[name if isinstance(name, str) else f"index{name or ''}"] = level  # unnamed levels have numbers
    columns |= dict(frame.items())
    return {str(name): as_words(column) for name, column in columns.items()}


def _with_wells(table: Columns) -> Columns:
    """Give a column of wells to a plate that is drawn as a grid, or that has its rows and its columns apart."""
    (corner, letters), *others = table.items()
    counts_up = len(others) > 1 and [name for name, _ in others] == [str(i + 1) for i in range(len(others))]
    if counts_up and all(re.fullmatch("[A-Za-z]", cell) for cell in letters):
        name = "treatment" if corner.lower() in ("index", "row", "well", "plate") else corner
        wells = [f"{letter}{int(column):02}" for column, _ in others for letter in letters]
        return {"well": np.array(wells, object), name: np.concatenate([cells for _, cells in others])}
    plain = {re.sub("^(metadata_|well[ _]?(?=.))", "", name.lower()): cells for name, cells in table.items()}
    rows = plain.get("row")
    columns = plain.get("column", plain.get("col"))
    if "well" in plain or rows is None or columns is None or holds_numbers(rows):
        return table
    return {"well": rows + columns, **table}


def joined_table(path: Path, items: Described, asked: str | None = None) -> tuple[Columns, Join]:
    """Read a table and join it to the items. Of a workbook, take the one sheet that is about them."""
    tables = read_tables(path)
    if len(tables) == 1:
        (table,) = tables.values()
        return table, join(table, items, asked)
    matching = {}
    for sheet, table in tables.items():
        with suppress(UserError):
            matching[sheet] = table, join(table, items, asked)
    if len(matching) != 1:
        raise UserError(
            f"{len(matching)} of its sheets ({listed(list(matching or tables))}) match the items; save the right one "
            "as a file of its own, or hide the others"
        )
    return next(iter(matching.values()))


def item_columns(
    path: Path, items: Described, asked: str | None = None, or_order: bool = False, complete: bool = False
) -> tuple[Columns, str]:
    """Return a table's columns (N,) with a cell for each item, and a sentence on how they were joined.

    Arguments:
        asked: The user's --join.
        or_order: Whether the order of the rows serves where nothing matches, though the items have names.
        complete: Whether every item must have a row.
    """
    try:
        table, found = joined_table(path, items, asked)
    except NothingMatches:
        if not or_order:
            raise
        table, found = joined_table(path, items, ORDER)
    names = items.file_names or [f"item {row}" for row in range(len(items))]
    is_lost = found.rows == UNMATCHED
    if complete and is_lost.any():
        raise UserError(f"it has no row for {names[is_lost.argmax()]}, or more than one; give each item one row")
    mismatches = _mismatches(table, found, [names[row] for row in np.flatnonzero(is_lost)])
    if is_lost.any():
        warnings.warn(f"{path}: {mismatches}", stacklevel=4)
    columns = {name: np.where(is_lost, "", cells[found.rows]) for name, cells in table.items() if name != found.names}

    matched = np.flatnonzero(~is_lost)
    shown = int(matched[len(matched) // 2])
    example = [f"{name} {columns[name][shown][:EXAMPLE_CHARACTERS]}" for name in list(columns)[:EXAMPLE_COLUMNS]]
    sentence = f"joined {found.how}: {names[shown]} has {', '.join(example)}"
    return columns, f"{sentence}; {mismatches}" if mismatches else sentence


def _mismatches(table: Columns, found: Join, lost: list[str]) -> str:
    """Describe the `lost` items, which have no row, and the rows that no item has."""
    keys = ["/".join(key) for key in zip(*(table[name] for name in found.keys))]
    used = {keys[row] for row in set(found.rows.tolist()) - {UNMATCHED}} if keys else set()
    unused = Counter(key for key in keys if key not in used)
    lists = {
        "items have no row of their own": lost,
        "names are in several rows": [key for key, times in unused.items() if times > 1],
        "rows match no item": [key for key, times in unused.items() if times == 1],
    }
    return "; ".join(f"{len(names):,} {what} ({listed(names)})" for what, names in lists.items() if names)


def read_metadata(path: str, items: Described, asked: str | None, or_order: bool = False) -> tuple[Columns, str]:
    """Return the `item_columns` of the table of --metadata, and the line that the summary has about them."""
    with reading(path):
        columns, how = item_columns(Path(path).expanduser(), items, asked, or_order)
    return columns, f"metadata ({listed(list(columns))}) is {how}"


def read_factors(path: Path, items: Described, in_order: bool) -> dict[str, np.ndarray]:
    """Read the user's own measurements (N,) of the items, as numbers or categories. Every item must have a row."""
    columns, _ = item_columns(path, items, ORDER if in_order else None, complete=True)
    measured = {name: typed(cells) for name, cells in columns.items() if name.lower() not in NAME_COLUMNS}
    if not measured:
        raise UserError("it has names and no measurement; add a column for each")
    return measured


def as_measurement(values: ArrayLike) -> np.ndarray:
    """Return values as float64 with NaN for a missing one, or else as text with "" for a missing one."""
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
    """Return a column (N,) of text as numbers if that is all it holds, and else as text with "" for a missing one."""
    if not holds_numbers(cells):
        return as_text(cells)
    distinct, places = np.unique(cells, return_inverse=True)
    return np.array(list(map(to_number, distinct.tolist())))[places]


def column_named(columns: Columns, name: str) -> np.ndarray | None:
    """Return the column of this name, or else one whose name differs only in case, or else None."""
    if name in columns:
        return columns[name]
    return {key.lower(): cells for key, cells in columns.items()}.get(name.lower())


def columns_named(columns: Columns, names: str) -> np.ndarray | None:
    """Return one column, or several with commas between their names, as `combined` does. None if any is missing."""
    whole = column_named(columns, names)
    if whole is not None:
        return combined([whole])
    found = []
    for name in names.split(","):
        cells = column_named(columns, name.strip())
        if cells is None:
            return None
        found.append(cells)
    return combined(found)


def combined(columns: list[np.ndarray]) -> np.ndarray:
    """Join each row's cells into one name (N,), such as "plate 1 / A01". It is empty if any of the cells is."""
    spelled = [one_spelling(cells, fractions=False) for cells in columns]
    return np.array([" / ".join(names) if all(names) else "" for names in zip(*spelled)], object)


def find_groups(records: Records, options: DataOptions) -> np.ndarray:
    """Return each item's group (N,). --groups is an array's key, columns, a file, or a pattern for file names."""
    groups = _groups_as_given(records, options)
    if groups.shape not in ((len(records),), (len(records), 1)):
        raise UserError(f"groups has shape {groups.shape}; give one entry for each of the {len(records)} items")
    if groups.dtype.kind not in "buif" and follows(options, Rule.MERGE_METADATA_SPELLINGS):
        return combined([groups.ravel()])
    return groups.ravel()


def _groups_as_given(records: Records, options: DataOptions) -> np.ndarray:
    if records.groups is not None:
        return records.groups
    asked = options.groups or ""
    columns = records.extras | records.metadata
    if (cells := column_named(columns, asked)) is not None:
        return cells
    if (cells := columns_named(columns, asked)) is not None:
        return cells
    if Path(asked).is_file():
        or_order = options.join == ORDER or not follows(options, Rule.REFUSE_JOIN_BY_ORDER)
        with reading(f"--groups {asked}"):
            return _groups_in_file(Path(asked), records, or_order)
    if records.file_names is None or "(" not in asked:
        raise UserError(f"--groups {asked!r} is no array, column or file, nor a (pattern) for file names")
    return _groups_in_names(asked, records.file_names)


def _groups_in_names(pattern: str, names: list[str]) -> np.ndarray:
    """Return what the pattern's last group captures in each name."""
    try:
        matches = [re.search(pattern, name) for name in names]
    except re.error as error:
        raise UserError(f"--groups {pattern!r} is not a valid pattern ({error})") from error
    if None in matches:
        raise UserError(f"--groups {pattern!r} does not match {names[matches.index(None)]}")
    return np.array([match.group(match.lastindex or 0) for match in matches if match])


def _groups_in_file(path: Path, records: Records, or_order: bool) -> np.ndarray:
    """Read a table of names and groups, or a file that has just an entry for each item."""
    is_array = path.suffix.lower() == ".npy"
    lines = [] if is_array or path.suffix.lower() in BINARY_TABLES else read_lines(path)
    if not is_array and all(re.search(r"[,;\t]", line) for line in lines):
        columns, _ = item_columns(path, records, or_order=or_order, complete=True)
        if len(columns) != 1:
            raise UserError("it has several columns; give it as --metadata, and one of them as --groups")
        return next(iter(columns.values()))
    if records.file_names and not or_order:
        raise UserError(
            "it does not say which line is of which item; add a column of names, or if it is in the items' order, "
            f"pass --join {ORDER}"
        )
    if is_array:
        return load_npy(path)
    has_header = len(lines) == len(records) + 1
    return np.array(lines[1:] if has_header else lines, object)
