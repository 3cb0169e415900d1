"""Read the few items that the user has named, as examples from which to label the rest."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.dataset import Dataset
from ivae_da.data.joining import listed_items
from ivae_da.data.labels import as_cells, as_text, one_spelling
from ivae_da.data.metadata import read_tables
from ivae_da.data.readers.table import NAME_COLUMNS
from ivae_da.errors import UserError, listed, reading

Examples = str | Path | Mapping[Any, Any]  # a table, or each label by its item's row or file name

ROW_COLUMNS = ("row", "index")
ROW_NUMBER = re.compile(r"(\d{1,15})(\.0+)?")  # a column with gaps is often saved as floats


def read_labels(examples: Examples, data: Dataset) -> dict[int, str]:
    """Return the label of each named row of the data. Entries without a label are passed over."""
    if not isinstance(examples, str | Path):
        with reading("examples"):
            keys = list(examples.keys())
            labels = np.array([examples[key] for key in keys], object)
            are_names = [isinstance(key, str | Path) for key in keys]
            return _by_row(data, as_cells(np.array(keys, object)), are_names, labels)
    with reading(f"--examples {examples}"):
        tables = read_tables(Path(examples).expanduser())
        if len(tables) > 1:
            raise UserError(f"it has the sheets {listed(list(tables))}; save one as a file of its own")
        table = {name.strip().lower(): cells for name, cells in next(iter(tables.values())).items()}
        of_files = [name for name in NAME_COLUMNS if name not in ROW_COLUMNS] if data.file_names else []
        key = next((name for name in (*of_files, *ROW_COLUMNS) if name in table and any(table[name])), None)
        if key is None or "label" not in table:
            wanted = "`file` or `row`" if data.file_names else "`row`, since the items have no file names"
            raise UserError(f"it has the columns {listed(list(table))}; it needs `label`, and {wanted}")
        return _by_row(data, table[key], [key not in ROW_COLUMNS] * len(table[key]), table["label"])


def _by_row(data: Dataset, keys: np.ndarray, are_names: list[bool], labels: np.ndarray) -> dict[int, str]:
    """Give each of the labels (M,) to the row that its key (M,) stands for, as a file's name or as a number."""
    # An apostrophe is how a spreadsheet, or one of our own tables, marks text that looks like a formula.
    spelled = one_spelling(np.array([label.removeprefix("'") for label in as_text(labels)], object), fractions=False)
    entries = [
        (key.strip().removeprefix("'"), is_name, label)
        for key, is_name, label in zip(keys, are_names, spelled)
        if label
    ]
    row_of_name = _rows_of_names(data, [key for key, is_name, _ in entries if is_name])

    by_row: dict[int, str] = {}
    for key, is_name, label in entries:
        row = row_of_name[key] if is_name else _row_numbered(key, len(data))
        if by_row.setdefault(row, label) != label:
            raise UserError(f"{data.item_name(row)} is both {by_row[row]!r} and {label!r}; give it one label")
    if excluded := by_row.keys() - set(data.rows().tolist()):
        raise UserError(f"{data.item_name(min(excluded))} is excluded from the data; take it out of the examples")
    if len(set(by_row.values())) < 2:
        raise UserError("it needs examples of two or more labels; to find items like one example, use `similar`")
    return by_row


def _rows_of_names(data: Dataset, names: list[str]) -> dict[str, int]:
    """Return the row of each of these file names, or raise `UserError` if one stands for no single item."""
    row_of_item = {name: row for row, name in enumerate(data.file_names or [])}
    rows: dict[str, int] = {}
    distinct = list(dict.fromkeys(names))
    while distinct:  # a round finds one name for each item, and an item may be named in several ways
        found = {distinct[place]: row_of_item[item] for item, place in listed_items(data, distinct).items()}
        if not found:
            raise UserError(f"{distinct[0]!r} is no item's name, or that of several; mend or remove that line")
        rows |= found
        distinct = [name for name in distinct if name not in found]
    return rows


def _row_numbered(text: str, count: int) -> int:
    number = ROW_NUMBER.fullmatch(text)
    if not number or int(number[1]) >= count:
        raise UserError(f"{text!r} is no row from 0 to {count - 1}; mend or remove that line")
    return int(number[1])
