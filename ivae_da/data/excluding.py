"""Leave out the items that a list names or a table flags."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ivae_da.data.dataset import Dataset
from ivae_da.data.file_names import is_image_name, stem
from ivae_da.data.joining import UNMATCHED, Columns, join, listed_items
from ivae_da.data.metadata import BINARY_TABLES, read_tables
from ivae_da.data.readers.table import NAME_COLUMNS, NUMBERING
from ivae_da.errors import UserError, listed, reading
from ivae_da.files import read_lines

FLAG_COLUMNS = ("flagged", "flag", "exclude", "excluded", "bad", "outlier")
HEADER_LINES = 6  # a table's header is sought among so many first lines, since titles may stand above it
YES = {"yes", "y", "true", "t", "1", "1.0", "x", "ja", "wahr", "oui", "vrai", "sí", "si", "verdadero"}
NO = {"no", "n", "false", "f", "0", "0.0", "", "nein", "falsch", "non", "faux", "falso"}


def without_listed(data: Dataset, path: str, first_rows: np.ndarray | None = None) -> Dataset:
    """Exclude the items that a file lists or flags. The other rows keep their numbers and their splits.

    Arguments:
        first_rows: If files may have been deleted since the list was made, the row (N,) that each item had then.
    """
    with reading(f"--exclude {path}"):
        is_listed = torch.zeros(len(data), dtype=torch.bool)
        listed_rows, reasons = _listed_rows(data, Path(path).expanduser(), first_rows)
        is_listed[listed_rows] = True
        if is_listed.all():
            raise UserError("it lists every item; keep only the rows of those to leave out, or add a column `flagged`")
    train, test, kept = (rows[~is_listed[rows]] for rows in (data.train, data.test, data.rows()))
    notes = [*data.notes, f"excluded {int(is_listed.sum()):,} items"]
    # A list may name items that are gone, and then its reasons are not known to be those of the excluded items.
    excluded_for = dict(Counter(reasons).most_common()) if len(reasons) == is_listed.sum() else {}
    options = replace(data.options, exclude=path)
    return replace(data, train=train, test=test, kept=kept, excluded_for=excluded_for, notes=notes, options=options)


def _listed_rows(data: Dataset, path: Path, first_rows: np.ndarray | None) -> tuple[list[int], list[str]]:
    """Return the rows that a plain list or a table says to leave out, and any reason that a table gives for each."""
    if path.suffix.lower() not in BINARY_TABLES:
        entries = [line.strip('"') for line in read_lines(path)]
        if not any(_starts_a_table(entry, data) for entry in entries[:HEADER_LINES]):
            return _rows_of(data, entries, first_rows, may_be_gone=first_rows is not None), []
        if len(entries) == 1:  # a header alone
            return [], []
    tables = read_tables(path)
    if len(tables) > 1:
        raise UserError(f"it has the sheets {listed(list(tables))}; save one as a file of its own, or hide the others")
    table = {name.lower(): cells for name, cells in next(iter(tables.values())).items()}
    is_flagged = _flags(table)
    key = _column_of_items(table, data)
    if key is None:  # its rows are about wells, animals or the like
        rows = join(table, data).rows
        return np.flatnonzero((rows != UNMATCHED) & is_flagged[rows]).tolist(), []
    may_be_gone = first_rows is not None or bool(listed_items(data, list(table[key])))
    reasons = table["reason"][is_flagged].tolist() if "reason" in table else []
    return _rows_of(data, table[key][is_flagged].tolist(), first_rows, may_be_gone), reasons


def _starts_a_table(line: str, data: Dataset) -> bool:
    """Return whether a line is a table's header or row, and not one entry of a plain list."""
    if line.isdecimal() or listed_items(data, [line]) or (is_image_name(line) and not re.search(r"[;\t]", line)):
        return False
    known = {name.lower() for name in (*NAME_COLUMNS, *FLAG_COLUMNS, *data.metadata, *data.extras)}
    return bool(re.search(r"[,;\t]", line) or line.lower() in known or NUMBERING.fullmatch(line))


def _column_of_items(table: Columns, data: Dataset) -> str | None:
    """Return the column that holds the items' names or row numbers, if there is one."""
    if not data.file_names:
        return next((key for key in ("row", "index") if key in table), None)
    of_files = [key for key, cells in table.items() if is_image_name(cells[0])]
    key = next((key for key in (*of_files, *NAME_COLUMNS, "row") if key in table), None)
    if "well" in table and key in ("row", "index", "id"):  # such a column describes the wells
        return None
    return key


def _flags(table: Columns) -> np.ndarray:
    """Return whether each row is flagged. A table without a column of flags lists only what is to be left out."""
    name = next((name for name in FLAG_COLUMNS if name in table), None)
    if name is None:
        for other, cells in table.items():
            values = {cell.lower() for cell in cells}
            if {"no", "false"} & values and values <= YES | NO:
                raise UserError(f"its column {other!r} may say what to leave out; call it `flagged`, or remove it")
        return np.ones(len(next(iter(table.values()))), bool)
    answers = [cell.lower() for cell in table[name]]
    if unclear := sorted(set(answers) - YES - NO):
        raise UserError(f"{unclear[0][:30]!r} in the column {name!r} is neither yes nor no; write one of those")
    return np.array([answer in YES for answer in answers])


def _rows_of(data: Dataset, entries: list[str], first_rows: np.ndarray | None, may_be_gone: bool) -> list[int]:
    """Return the rows of these entries, which are names of items or else row numbers.

    If `may_be_gone`, an entry that is like no item's name is passed over, since its file may have been deleted.
    """
    entries = list(dict.fromkeys(entry.removeprefix("'") for entry in entries))  # spreadsheets mark text with a quote
    names = data.file_names or []
    row_by_name = {name: row for row, name in enumerate(names)}
    rows = {}
    for name, place in listed_items(data, entries).items():
        entry = entries[place]
        if entry == name or not entry.isdecimal():  # a bare 7 is a row, and not the file 7.png
            rows[entry] = row_by_name[name]
    rows |= {entry: row_by_name[data.other_names[entry]] for entry in entries if entry in data.other_names}

    numbers = range(len(data)) if first_rows is None else first_rows
    row_by_number = {int(number): row for row, number in enumerate(numbers)}
    bare_names = {stem(name).rpartition("/")[2] for name in names}
    for entry in entries:
        if entry in rows:
            continue
        if entry.isdecimal() and int(entry) in row_by_number:
            rows[entry] = row_by_number[int(entry)]
        elif not may_be_gone or stem(entry).rpartition("/")[2] in bare_names:
            raise UserError(
                f"{entry!r} is no item's name, or that of several, nor a row from 0 to {len(data) - 1}; mend or "
                "remove that line"
            )
    return list(rows.values())
