"""Leaving out the items that a list names or a table flags."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from ivae_da.data.dataset import Dataset
from ivae_da.data.joining import UNMATCHED, Columns, is_image_name, join, listed_items, stem
from ivae_da.data.metadata import BINARY, read_tables
from ivae_da.data.readers.table import NAME_COLUMNS, NUMBERING
from ivae_da.errors import UserError, listed, reading
from ivae_da.files import read_lines

FLAG_COLUMNS = ("flagged", "flag", "exclude", "excluded", "bad", "outlier")
TITLES = 6  # lines that may stand above a table's header
YES = {"yes", "y", "true", "t", "1", "1.0", "x", "ja", "wahr", "oui", "vrai", "sí", "si", "verdadero"}
NO = {"no", "n", "false", "f", "0", "0.0", "", "nein", "falsch", "non", "faux", "falso"}


def without_listed(data: Dataset, path: str, first_rows: np.ndarray | None = None) -> Dataset:
    """The other rows keep their numbers and their splits.

    Arguments:
        first_rows: If files may have been deleted since the list was made, the row that each item had then.
    """
    with reading(f"--exclude {path}"):
        is_listed = torch.zeros(len(data), dtype=torch.bool)
        is_listed[_listed_rows(data, Path(path).expanduser(), first_rows)] = True
        if is_listed.all():
            raise UserError("it lists every item; keep only the rows of those to leave out, or add a column `flagged`")
    train, test, kept = (rows[~is_listed[rows]] for rows in (data.train, data.test, data.rows()))
    notes, options = [*data.notes, f"excluded {int(is_listed.sum()):,} items"], replace(data.options, exclude=path)
    return replace(data, train=train, test=test, kept=kept, notes=notes, options=options)


def _listed_rows(data: Dataset, path: Path, first_rows: np.ndarray | None) -> list[int]:
    if path.suffix.lower() not in BINARY:
        lines = read_lines(path)
        entries = [line.strip('"') for line in lines]
        if not lines or not any(_starts_a_table(entry, data) for entry in entries[:TITLES]):
            return _rows_of(data, entries, first_rows, first_rows is not None)
        if len(lines) == 1:
            return []
    tables = read_tables(path)
    if len(tables) > 1:
        raise UserError(f"it has the sheets {listed(list(tables))}; save one as a file of its own, or hide the others")
    table = {name.lower(): cells for name, cells in next(iter(tables.values())).items()}
    flags = _flags(table)
    keys = [key for key, cells in table.items() if is_image_name(cells[0])] + list(NAME_COLUMNS)
    keys = [key for key in ([*keys, "row"] if data.file_names else ["row", "index"]) if key in table]
    if keys and ("well" not in table or keys[0] not in ("row", "index", "id") or not data.file_names):
        may_be_gone = first_rows is not None or len(listed_items(data, list(table[keys[0]]))) > 0
        return _rows_of(data, table[keys[0]][flags].tolist(), first_rows, may_be_gone)
    rows = join(table, data).rows
    return np.flatnonzero((rows != UNMATCHED) & flags[rows]).tolist()


def _starts_a_table(line: str, data: Dataset) -> bool:
    if line.isdecimal() or listed_items(data, [line]) or (is_image_name(line) and not re.search(r"[;\t]", line)):
        return False
    known = {name.lower() for name in (*NAME_COLUMNS, *FLAG_COLUMNS, *data.metadata, *data.extras)}
    return bool(re.search(r"[,;\t]", line) or line.lower() in known or NUMBERING.fullmatch(line))


def _flags(table: Columns) -> np.ndarray:
    """A table with no column of flags lists only what is to be left out."""
    name = next((name for name in FLAG_COLUMNS if name in table), None)
    if name is None:
        for other, cells in table.items():
            if {"no", "false"} & (values := {cell.lower() for cell in cells}) and values <= YES | NO:
                raise UserError(f"its column {other!r} may say what to leave out; call it `flagged`, or remove it")
        return np.ones(len(next(iter(table.values()))), bool)
    answers = [cell.lower() for cell in table[name]]
    if unclear := sorted(set(answers) - YES - NO):
        raise UserError(f"{unclear[0][:30]!r} in the column {name!r} is neither yes nor no; write one of those")
    return np.array([answer in YES for answer in answers])


def _rows_of(data: Dataset, entries: list[str], first_rows: np.ndarray | None, may_be_gone: bool) -> list[int]:
    """Bare numbers are rows, unless they are whole names."""
    entries, names = list(dict.fromkeys(entry.removeprefix("'") for entry in entries)), data.file_names or []
    places, rows = {name: row for row, name in enumerate(names)}, {}
    for name, place in listed_items(data, entries).items():
        if name == entries[place] or not entries[place].isdecimal():
            rows[entries[place]] = places[name]
    rows |= {entry: places[data.other_names[entry]] for entry in entries if entry in data.other_names}
    numbers = {int(first): row for row, first in enumerate(range(len(data)) if first_rows is None else first_rows)}
    endings = {stem(name).rpartition("/")[2] for name in names}
    for entry in (entry for entry in entries if entry not in rows):
        if entry.isdecimal() and int(entry) in numbers:
            rows[entry] = numbers[int(entry)]
        elif not may_be_gone or stem(entry).rpartition("/")[2] in endings:
            raise UserError(
                f"{entry!r} is no item's name, or that of several, nor a row from 0 to {len(data) - 1}; mend or "
                "remove that line"
            )
    return list(rows.values())
