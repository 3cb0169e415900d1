"""The user's own measurements of the items: numbers with NaN for a missing one, or categories with ""."""

from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import ArrayLike

from ivae_da.data.labels import as_text, nfc
from ivae_da.data.readers.arrays import as_array
from ivae_da.data.readers.table import read_table
from ivae_da.data.readers.tabular import NAME_COLUMNS
from ivae_da.errors import UserError

NUMBERING = ("id", "index")  # these may count the rows of the table and nothing else


def as_measurement(values: ArrayLike) -> np.ndarray:
    array = as_array(values)
    if array.dtype.kind == "O":
        text = as_text(array)
        if all(isinstance(value, int | float | np.number) for value in array[text != ""]):
            array = np.where(text == "", np.nan, array).astype(np.float64)
    if array.dtype.kind not in "buif":
        return as_text(array)
    if np.isinf(array).any():
        raise UserError("a measurement is infinite; make it NaN if it is missing")
    return array.astype(np.float64)


def read_factors(path: Path, file_names: list[str] | None) -> dict[str, np.ndarray]:
    """A CSV's columns by name. Rows follow the data's order, or its items' names if both have them."""
    table = read_table(path, NAME_COLUMNS, gaps=True)
    if len(set(table.names)) < len(table.names):
        raise UserError("two columns have the same name; rename one")
    keys = {name: column for name, column in table.text.items() if name.lower() in NAME_COLUMNS}
    words = {name: column for name, column in table.text.items() if name not in keys}
    columns = dict(zip(table.names, table.numbers.T)) | words
    if not columns:
        raise UserError("it has names and no measurement; add a column for each")
    rows = _rows_for(file_names, keys, list(words.values())) if file_names and keys else None
    return columns if rows is None else {name: column[rows] for name, column in columns.items()}


def _rows_for(file_names: list[str], keys: dict[str, np.ndarray], words: list[np.ndarray]) -> list[int] | None:
    """Each item's row. Where files in several folders share a name, another column may give the folder."""
    listings = [column.tolist() for column in keys.values()]
    listings += [[f"{folder}/{name}" for folder, name in zip(other, listings[0])] for other in words]
    attempts = [_matched(file_names, listing) for listing in listings]
    best = max(attempts, key=len)
    if len(best) == len(file_names):
        return [best[name] for name in file_names]
    if not best and all(name.lower() in NUMBERING for name in keys):
        return None
    lost = next(name for name in file_names if name not in best)
    raise UserError(f"it has no row for {lost}, or more than one; give each item one row, under its path in the data")


def _matched(file_names: list[str], listing: list[str]) -> dict[str, int]:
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
