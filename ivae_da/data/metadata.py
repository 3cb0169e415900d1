"""Tables about the items, joined to them by file name or else by row."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import ArrayLike

from ivae_da.data.labels import as_text, nfc
from ivae_da.data.readers.arrays import library, with_gaps
from ivae_da.data.readers.columns import NAME_COLUMNS, listed
from ivae_da.data.readers.frames import as_words
from ivae_da.data.readers.pictures import SUFFIXES
from ivae_da.data.readers.table import holds_numbers, read_words, to_number
from ivae_da.errors import UserError, reading

Columns = dict[str, np.ndarray]  # as text, with "" where a value is missing
ROW_NUMBERS = ("id", "index")  # these may count the rows of the table and nothing else
UNMATCHED = -1


@dataclass
class Mismatches:
    """Items with no row of their own, names in several rows, and rows that match no item."""

    unmatched: list[str] = field(default_factory=list)
    doubled: list[str] = field(default_factory=list)
    spare: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        words = ("items have no row of their own", "names are in several rows", "rows match no item")
        return "; ".join(
            f"{len(names):,} {what} ({listed(names)})" for what, names in zip(words, vars(self).values()) if names
        )


def read_columns(path: Path) -> Columns:
    if path.suffix.lower() not in (".parquet", ".pq"):
        return read_words(path)
    frame = library("pyarrow.parquet", "parquet").read_pandas(path).to_pandas()
    return {str(name): as_words(each) for name, each in frame.reset_index(drop=frame.index.name is None).items()}


def read_metadata(path: str, file_names: list[str] | None, count: int) -> Columns:
    with reading(path):
        columns, mismatches = join(read_columns(Path(path).expanduser()), file_names, count)
    if str(mismatches):
        warnings.warn(f"{path}: {mismatches}", stacklevel=3)
    return columns


def join(table: Columns, file_names: list[str] | None, count: int) -> tuple[Columns, Mismatches]:
    """The table's other columns with a value for each item, and what did not match."""
    keys = [
        name
        for name, cells in table.items()
        if name.lower() in NAME_COLUMNS or Path(cells[0]).suffix.lower() in SUFFIXES
    ]
    length = len(next(iter(table.values())))
    key, rows = _best_match(file_names, table, keys or list(table)) if file_names else ("", np.full(count, UNMATCHED))
    if (rows == UNMATCHED).all():
        if file_names and any(name.lower() not in ROW_NUMBERS for name in keys):
            raise UserError(
                f"it has no row for {file_names[0]}, or more than one; give each item one row, under its path"
            )
        if length != count:
            raise UserError(
                f"it has {length:,} rows and no file names that match; give one row for each of the {count:,} items"
            )
        return {name: cells for name, cells in table.items() if name.lower() not in ROW_NUMBERS}, Mismatches()
    left = Counter(np.delete(table[key], rows[rows != UNMATCHED]).tolist())
    mismatches = Mismatches(
        [name for name, row in zip(file_names or [], rows) if row == UNMATCHED],
        [name for name, times in left.items() if times > 1],
        [name for name, times in left.items() if times == 1],
    )
    return {
        name: np.where(rows == UNMATCHED, "", cells[rows]) for name, cells in table.items() if name != key
    }, mismatches


def _best_match(file_names: list[str], table: Columns, keys: list[str]) -> tuple[str, np.ndarray]:
    """The column of names, and each item's row. Where files share a name, another column may give the folder."""
    listings = [
        (key, table[key].tolist()) for key in keys if not holds_numbers(table[key]) or key.lower() in NAME_COLUMNS
    ]
    listings += [
        (key, [f"{folder}/{name}" for folder, name in zip(other, names)])
        for key, names in listings[:1]
        for other in table.values()
        if len(set(names)) < len(names)
    ]
    key, best = "", dict[str, int]()
    for name, listing in listings:
        if len(best) < len(file_names) and len(found := matched_names(file_names, listing)) > len(best):
            key, best = name, found
    return key, np.array([best.get(name, UNMATCHED) for name in file_names])


def matched_names(file_names: list[str], listing: list[str]) -> dict[str, int]:
    """By the longest ending of the path that just one item and just one row have."""
    ours, theirs = ([_endings(name) for name in names] for names in (file_names, listing))
    items, counts = (Counter(ending for endings in side for ending in endings) for side in (ours, theirs))
    rows = {ending: row for row, endings in enumerate(theirs) for ending in endings if counts[ending] == 1}
    whole = {endings[0] for endings in theirs}
    found = {}
    for name, endings in zip(file_names, ours):
        # One of the two paths must be given in full, or a/1.png would take the row of b/1.png.
        usable = [each for each in endings if each in rows and (each == endings[0] or each in whole)]
        if usable and items[usable[0]] == 1:
            found[name] = rows[usable[0]]
    return found


def _endings(name: str) -> list[str]:
    """a/1.png, 1.png, a/1 and 1."""
    parts = PurePosixPath(nfc(name).replace("\\", "/")).parts or ("",)
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return list(dict.fromkeys(tails + [tail.rpartition(".")[0] or tail for tail in tails]))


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


def read_factors(path: Path, file_names: list[str] | None, count: int) -> dict[str, np.ndarray]:
    """The user's own measurements. Every item must have a row."""
    columns, problems = join(read_columns(path), file_names, count)
    measured = {name: typed(cells) for name, cells in columns.items() if name.lower() not in NAME_COLUMNS}
    if not measured:
        raise UserError("it has names and no measurement; add a column for each")
    if problems.unmatched:
        raise UserError(
            f"it has no row for {problems.unmatched[0]}, or more than one; give each item one row, under its path"
        )
    return measured
