"""Read a table as data: vectors, rows of pixels or a listing of image files, with labels, names and groups beside."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from ivae_da.data.readers.channels import channel_columns, merged
from ivae_da.data.readers.header import is_number
from ivae_da.data.readers.opening import pictures_in
from ivae_da.data.readers.pictures import SUFFIXES
from ivae_da.data.readers.pixel_rows import take_rows_as_images
from ivae_da.data.readers.stacking import stack_pictures
from ivae_da.data.readers.table import (
    LABEL_COLUMNS,
    NAME_COLUMNS,
    Table,
    TextFile,
    first_numbers,
    holds_numbers,
    label_column,
    read_table,
    read_words,
    table_content,
    text_columns,
)
from ivae_da.data.readers.workbooks import read_sheets
from ivae_da.data.records import Records
from ivae_da.errors import UserError, listed
from ivae_da.settings import DataOptions

SUMMARY_ROW = re.compile(r"(grand |sub)?(totals?|sum|mean|average|median|std|sd)\W*", re.IGNORECASE)
FEW_ROWS = 8  # in fewer rows, words that all differ may still be classes, and a row may be the others' sum by chance


def read_csv(path: Path, options: DataOptions) -> Records:
    """Read a delimited text file."""
    return _read_text(table_content(path), options, path)


def read_workbook(path: Path, options: DataOptions) -> Records:
    """Read a workbook that has one visible sheet of data."""
    sheets = read_sheets(path, lambda sheet: _read_text(sheet, options, path))
    if len(sheets) > 1:
        raise UserError(f"it has the sheets {listed(list(sheets))}; save one as a file of its own, or hide the others")
    return next(iter(sheets.values()))


def _read_text(text: bytes, options: DataOptions, source: Path) -> Records:
    records = read_listing(text, options, source.parent)
    return from_table(read_table(text, options), options, source.name) if records is None else records


def read_listing(text: bytes, options: DataOptions, folder: Path) -> Records | None:
    """Read the images of a table that lists their files, with paths from `folder`. Return None for any other table."""
    file = TextFile(text, text_columns(options), may_be_words=True, numbers=first_numbers(options))
    key = options.chosen_keys.get("x")
    of_files = [name for name, cells in zip(file.names, file.previews) if Path(cells[0]).suffix.lower() in SUFFIXES]
    with_fractions = sum(any("." in cell and is_number(cell) for cell in cells) for cells in file.previews)
    is_features = options.vectors or options.columns or with_fractions > 1
    if key is None and (not of_files or is_features):
        return None
    if key is not None and key not in of_files:
        raise UserError(f"--keys x={key} names no column of image files; choose features with --columns")

    columns = read_words(text)
    chosen = [key] if key else channel_columns({name: columns[name] for name in of_files}, options) or of_files[:1]
    # Item after item, and within an item channel after channel.
    names = [name for row in zip(*(columns[column] for column in chosen)) for name in row]
    paths = [path for row in zip(*(_paths(columns, column, folder) for column in chosen)) for path in row]
    others = {name: cells for name, cells in columns.items() if name not in chosen}
    if key is None and not paths[0].is_file() and any(map(holds_numbers, others.values())):
        return None  # measurements of images that are not here
    records = stack_pictures([(name, partial(pictures_in, path, {})) for name, path in zip(names, paths)], options)
    if len(chosen) > 1:
        if len(records) != len(names):
            raise UserError("its files have several pages, so they cannot be channels; choose one with --keys x=")
        records = merged(records, np.arange(len(names)).reshape(-1, len(chosen)), chosen)
        records.sources = list(range(len(records)))

    file_names = records.file_names  # which no other column may replace
    metadata = {name: cells[records.sources] for name, cells in others.items()}
    as_text = text_columns(options)
    add_text(records, {name: cells for name, cells in metadata.items() if name.lower() in as_text}, options)
    records.file_names = file_names
    records.metadata = metadata
    return records


def _paths(columns: dict[str, np.ndarray], name: str, folder: Path) -> list[Path]:
    """Return the paths of a column's files.

    CellProfiler gives the folder of FileName_DNA in PathName_DNA, which serves if it is on this machine.
    """
    paths = [Path(cell.replace("\\", "/")).expanduser() for cell in columns[name]]
    parents = columns.get(name.replace("FileName_", "PathName_")) if "FileName_" in name else None
    if parents is not None and (folder / parents[0]).is_dir():
        return [folder / parent / path for parent, path in zip(parents, paths)]
    return [folder / path for path in paths]


def from_table(table: Table, options: DataOptions, file_name: str) -> Records:
    """Make a table's features the items, as vectors or as images, and its other columns what is known about them."""
    table = _without_summary_rows(table)
    records = Records(table.numbers, notes=table.notes)
    if table.has_header and len(set(table.names)) == len(table.names):
        records.columns = table.names
    add_text(records, table.text, options, table.names)
    records.metadata |= table.identifiers
    records.heeded |= {"columns", "header"}
    if not options.vectors:
        take_rows_as_images(records, table, file_name)
    left_out = [*table.text, *table.identifiers, *table.unused]
    records.notes.append(f"columns taken: {listed(table.names)}; left out: {listed(left_out) or 'none'}")
    return records


def add_text(
    records: Records, columns: dict[str, np.ndarray], options: DataOptions, features: list[str] | None = None
) -> None:
    """Give the records their groups, labels, names and metadata from a table's columns (N,) of text.

    `features` names the table's other columns, for a message.
    """
    if set(options.chosen_keys) - {"x", "y"}:
        raise UserError("a table's --keys are x and y only; give views and true latents in an .npz")
    records.heeded |= {"keys", "label_column"}
    text = {name.lower(): cells for name, cells in columns.items()}
    chosen = label_column(options)
    if chosen and chosen.lower() not in text:
        if not options.metadata:
            raise UserError(f"it has no column {chosen!r}; it has {[*columns, *(features or [])][:12]}")
        chosen = ""  # the labels will come from --metadata
    groups = (options.groups or "").lower()
    records.groups = text.get(groups)

    # Of the columns that have no known meaning, one whose cells all differ may name the items.
    spare = [name for name in text if name not in (*NAME_COLUMNS, groups)]
    all_different = [name for name in spare if len(set(text[name])) == len(text[name]) >= FEW_ROWS]
    categories = [name for name in spare if name not in all_different]
    label = _unasked_label(list(text), categories) if chosen is None else chosen.lower()
    if label:
        records.y = text.pop(label)
        records.reading.guessed_labels = chosen is None and label not in LABEL_COLUMNS
        records.notes.append(f"labels come from {label!r}")
    naming = next((name for name in (*NAME_COLUMNS, *all_different) if name in text), None)
    if naming:
        records.file_names = text[naming].tolist()
        records.notes.append(f"the rows' names come from {naming!r}")
    records.metadata = {name: cells for name, cells in columns.items() if name.lower() != naming}
    if not label and categories:
        records.notes.append("no column is taken as the labels; choose one with --label-column")


def _unasked_label(names: list[str], categories: list[str]) -> str | None:
    """Return the column that is named as labels usually are, or else the only one of repeated words."""
    for name in LABEL_COLUMNS:
        if name in names:
            return name
    return categories[0] if len(categories) == 1 else None


def _without_summary_rows(table: Table) -> Table:
    """Drop the last rows if each alone is called Total or Mean, and a last row that is the sum of all the others."""
    numbers = table.numbers
    columns = list((table.text | table.identifiers).values())

    def is_called_summary(row: int) -> bool:
        return any(SUMMARY_ROW.fullmatch(str(cells[row])) and cells[row] not in cells[:row] for cells in columns)

    def is_sum(row: int) -> bool:
        has_values = bool(np.count_nonzero(numbers[row]) > 1)
        return has_values and np.allclose(numbers[:row].sum(0, np.float64), numbers[row], rtol=1e-4, atol=0)

    count = len(numbers)
    while count > 3 and is_called_summary(count - 1):
        count -= 1
    if count > FEW_ROWS and is_sum(count - 1):
        count -= 1
    if count == len(numbers):
        return table
    note = f"left out the last {len(numbers) - count} rows, which are totals or averages of the others"
    return replace(
        table,
        numbers=numbers[:count],
        text={name: cells[:count] for name, cells in table.text.items()},
        identifiers={name: cells[:count] for name, cells in table.identifiers.items()},
        notes=[*table.notes, note],
    )
