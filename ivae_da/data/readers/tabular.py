"""What a table's columns mean: labels, names and groups beside vectors or images. It may be a file or a DataFrame."""

import itertools
import math
import re
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.labels import as_cells
from ivae_da.data.limits import MIN_SIDE, check_bytes
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers import objects
from ivae_da.data.readers.arrays import as_array, library
from ivae_da.data.readers.channels import channel_columns, merged
from ivae_da.data.readers.header import is_number
from ivae_da.data.readers.named import emnist_classes
from ivae_da.data.readers.pictures import SUFFIXES, pictures_in
from ivae_da.data.readers.stacking import stack_pictures
from ivae_da.data.readers.table import (
    LABEL_COLUMNS,
    NAME_COLUMNS,
    PREVIEW_LINES,
    Role,
    Table,
    TextFile,
    column_roles,
    first_numbers,
    holds_numbers,
    label_column,
    read_sheets,
    read_table,
    read_words,
    table_content,
    text_columns,
)
from ivae_da.data.records import Records
from ivae_da.errors import UserError, listed
from ivae_da.settings import DataOptions

SUMMARY_ROW = re.compile(r"(grand |sub)?(totals?|sum|mean|average|median|std|sd)\W*", re.IGNORECASE)
PIXEL = re.compile(r"(?:pixel|pix|px)[ _.]?(\d+)|(\d+)x(\d+)", re.IGNORECASE)
MIN_NAMED = 8  # in fewer rows, words that are all different may still be classes
SMOOTH = 0.2

PARQUET = (".parquet", ".pq")


def read_csv(path: Path, options: DataOptions) -> Records:
    return _read_text(table_content(path), options, path)


def _read_text(text: bytes, options: DataOptions, source: Path) -> Records:
    if (records := read_listing(text, options, source.parent)) is not None:
        return records
    return from_table(read_table(text, options), options, source.name)


def read_workbook(path: Path, options: DataOptions) -> Records:
    sheets = read_sheets(path, lambda sheet: _read_text(sheet, options, path))
    if len(sheets) > 1:
        raise UserError(f"it has the sheets {listed(list(sheets))}; save one as a file of its own, or hide the others")
    return next(iter(sheets.values()))


def read_listing(text: bytes, options: DataOptions, folder: Path) -> Records | None:
    """The images of a table that lists their files, with paths from `folder`. None for any other table."""
    file = TextFile(text, text_columns(options), may_be_words=True, numbers=first_numbers(options))
    key = options.chosen_keys.get("x")
    files = [name for name, cells in zip(file.names, file.starts) if Path(cells[0]).suffix.lower() in SUFFIXES]
    is_features = (
        options.vectors
        or options.columns
        or sum(any("." in cell and is_number(cell) for cell in cells) for cells in file.starts) > 1
    )
    if key is None and (not files or is_features):
        return None
    if key is not None and key not in files:
        raise UserError(f"--keys x={key} names no column of image files; choose features with --columns")
    columns = read_words(text)
    chosen = [key] if key else channel_columns({name: columns[name] for name in files}, options) or files[:1]
    names = [name for row in zip(*(columns[each] for each in chosen)) for name in row]
    places = [place for row in zip(*(_places(columns, each, folder) for each in chosen)) for place in row]
    columns = {name: cells for name, cells in columns.items() if name not in chosen}
    if key is None and not places[0].is_file() and any(map(holds_numbers, columns.values())):
        return None
    records = stack_pictures([(name, partial(pictures_in, place, {})) for name, place in zip(names, places)], options)
    if len(chosen) > 1:
        if len(records) != len(names):
            raise UserError("its files have several pages, so they cannot be channels; choose one with --keys x=")
        records = merged(records, np.arange(len(names)).reshape(-1, len(chosen)), chosen)
        records.sources = list(range(len(records)))
    file_names, rows = records.file_names, records.sources
    described = {name: column[rows] for name, column in columns.items()}
    add_text(
        records, {name: column for name, column in described.items() if name.lower() in text_columns(options)}, options
    )
    records.file_names, records.metadata = file_names, described
    return records


def _places(columns: dict[str, np.ndarray], name: str, folder: Path) -> list[Path]:
    """CellProfiler gives the folder of FileName_DNA in PathName_DNA, which serves if it is on this machine."""
    parents = columns.get(name.replace("FileName_", "PathName_")) if "FileName_" in name else None
    is_here = parents is not None and (folder / parents[0]).is_dir()
    return [
        folder / parent / Path(cell.replace("\\", "/")).expanduser()
        for parent, cell in zip(parents if parents is not None and is_here else itertools.repeat(""), columns[name])
    ]


def from_table(table: Table, options: DataOptions, file_name: str) -> Records:
    table = _without_summary_rows(table)
    records = Records(table.numbers, notes=table.notes)
    if table.has_header and len(set(table.names)) == len(table.names):
        records.columns = table.names
    add_text(records, table.text, options, table.names)
    records.metadata |= table.identifiers
    records.heeded |= {"columns", "header"}
    if not options.vectors:
        _as_kaggle_images(records, table, file_name)
    left_out = [*table.text, *table.identifiers, *table.unused]
    records.notes.append(f"columns taken: {listed(table.names)}; left out: {listed(left_out) or 'none'}")
    return records


def add_text(
    records: Records, columns: dict[str, np.ndarray], options: DataOptions, others: list[str] | None = None
) -> None:
    """Take the groups, the labels and the items' names from the columns of text."""
    text, chosen = {name.lower(): column for name, column in columns.items()}, label_column(options)
    if set(options.chosen_keys) - {"x", "y"}:
        raise UserError("a table's --keys are x and y only; give views and true latents in an .npz")
    records.heeded |= {"keys", "label_column"}
    if options.metadata and chosen and chosen.lower() not in text:
        chosen = ""
    if chosen and chosen.lower() not in text:
        raise UserError(f"it has no column {chosen!r}; it has {[*columns, *(others or [])][:12]}")
    records.groups = text.get((options.groups or "").lower())
    spare = [name for name in text if name not in (*NAME_COLUMNS, (options.groups or "").lower())]
    distinct = [name for name in spare if len(set(text[name])) == len(text[name]) >= MIN_NAMED]
    categories = [name for name in spare if name not in distinct]
    label = next((name for name in LABEL_COLUMNS if name in text), categories[0] if len(categories) == 1 else None)
    label = label if chosen is None else chosen.lower()
    if label:
        records.y = text.pop(label)
        records.reading.guessed_labels = chosen is None and label not in LABEL_COLUMNS
        records.notes.append(f"labels come from {label!r}")
    if name := next((name for name in (*NAME_COLUMNS, *distinct) if name in text), None):
        records.file_names = text.pop(name).tolist()
        records.notes.append(f"the rows' names come from {name!r}")
    records.metadata = {title: column for title, column in columns.items() if title.lower() != name}
    if not label and categories:
        records.notes.append("no column is taken as the labels; choose one with --label-column")


def _without_summary_rows(table: Table) -> Table:
    """A last row that alone is called Total or Mean, or that is the sum of all the others, is no item."""
    count, numbers = len(table.numbers), table.numbers
    while count > 3:
        words = [
            str(column[count - 1])
            for column in (table.text | table.identifiers).values()
            if column[count - 1] not in column[: count - 1]
        ]
        if not any(map(SUMMARY_ROW.fullmatch, words)):
            break
        count -= 1
    if count > MIN_NAMED and np.count_nonzero(numbers[count - 1]) > 1:
        count -= bool(np.allclose(numbers[: count - 1].sum(0, np.float64), numbers[count - 1], 1e-4, 0))
    if count == len(numbers):
        return table
    note = f"left out the last {len(numbers) - count} rows, which are totals or averages of the others"
    text = {name: column[:count] for name, column in table.text.items()}
    identifiers = {name: column[:count] for name, column in table.identifiers.items()}
    return replace(table, numbers=numbers[:count], text=text, identifiers=identifiers, notes=[*table.notes, note])


def _as_kaggle_images(records: Records, table: Table, file_name: str) -> None:
    """Rows of a label and a square number of pixels become images."""
    width = table.numbers.shape[1]
    side = math.isqrt(width)
    extra = width - side * side
    if side < MIN_SIDE or extra > (records.y is None):
        return
    places = [PIXEL.fullmatch(name) for name in table.names]
    named = sorted((tuple(int(n) for n in place.groups() if n), i) for i, place in enumerate(places) if place)
    order = [i for _, i in named] if len(named) == side * side else list(range(extra, width))
    labels = table.numbers[:, min(set(range(width)) - set(order), default=0)]
    pixels = table.numbers[:, extra:] if order == list(range(extra, width)) else table.numbers[:, order]
    if pixels.min() < 0 or pixels.max() > 255 or (extra and (labels % 1).any()):
        return
    as_bytes = pixels.astype(np.uint8)
    if (as_bytes == pixels).all():
        pixels = as_bytes
    elif pixels.max() > 1:
        return
    images = pixels.reshape(-1, side, side)
    has_own_names = table.has_header and len(named) < side * side and not all(map(str.isdigit, table.names))
    if has_own_names and not _is_smooth(images):
        records.notes.append(f"rows are read as vectors; if they are images, pass --image-size {side}")
        return
    if extra:
        if not table.has_header and not labels.any() and len(np.unique(pixels[:, -1])) > 1:
            raise UserError("the labels seem to be in the last column; put them first, or name it `label`")
        records.y = labels
        records.notes.append("labels come from the one column that is not a pixel")
    if order != sorted(order):
        records.notes.append("the pixels are put in the order of their columns' names")
    records.x, records.label_names = images, emnist_classes(file_name)
    records.transposed = records.label_names is not None
    records.notes.append(f"rows are read as {side}x{side} images; pass --vectors if they are not")
    if not records.transposed and not table.has_header:
        records.notes.append("if the preview lies on its side, as Kaggle's EMNIST does, pass --transpose")


def _is_smooth(images: np.ndarray) -> bool:
    """Whether a value is more like its neighbours than like any other, as in a picture and not in counts."""
    values = images[:256].astype(np.float32)
    values -= values.mean(0)
    near = np.mean([np.square(np.diff(values, axis=axis)).mean() for axis in (1, 2)])
    far = np.square(np.diff(np.random.default_rng(0).permutation(values.reshape(len(values), -1), axis=1))).mean()
    return bool(near < (1 - SMOOTH) * far)


def read_frame(frame: Any, options: DataOptions, file_name: str = "") -> Records:
    """As a CSV with the same columns is read. One column of images or arrays may hold the items instead."""
    if frame.columns.astype(str).has_duplicates if frame.columns.nlevels == 1 else frame.columns.has_duplicates:
        raise UserError("two columns have the same name; rename one")
    if not len(frame):
        raise UserError("the table is empty; give at least one row")
    columns = {str(name): _without_decimals(column) for name, column in frame.items()}
    whole = [name for name, column in columns.items() if objects.is_item(column.iloc[0])]
    chosen = options.chosen_keys.get("x") or (whole[0] if whole else None)
    if chosen is not None and chosen not in columns:
        raise UserError(f"it has no column {chosen!r}; it has {list(columns)[:12]}")
    others = {name: column for name, column in columns.items() if name not in (*whole, chosen)}
    index = {name: words for name, words in _index_columns(frame.index).items() if name not in columns}
    if chosen is not None:
        return _described(objects.read_items(columns[chosen].tolist(), options), others, index, options)
    starts = [
        _numbers(column.iloc[:PREVIEW_LINES]) if column.dtype.kind in "buif" else None for column in others.values()
    ]
    roles = column_roles(list(others), starts, options)
    features, text, identifiers, unused = ([name for name, each in zip(others, roles) if each is role] for role in Role)
    if not features:
        raise UserError("it has no column of numbers or of images")
    check_bytes((len(frame), len(features)), 4)
    numbers = np.column_stack([_numbers(columns[name]).astype(np.float32) for name in features])
    for row, column in np.argwhere(~np.isfinite(numbers))[:1]:
        raise UserError(f"row {row} has no finite value for {features[column]!r}; fill or remove it")
    words, numbering = ({name: as_words(columns[name]) for name in names} for names in (text, identifiers))
    asked = text_columns(options)
    for name, values in index.items():  # an index is never a label unasked
        (words if name.lower() in asked else numbering)[name] = values
    if len(index) == 1 and not asked & {name.lower() for name in index} and frame.index.dtype.kind not in "iu":
        words.setdefault("index", *index.values())
    return from_table(Table(True, features, numbers, words, numbering, unused), options, file_name)


def _without_decimals(column: Any) -> Any:
    is_decimal = column.dtype.kind == "O" and any(isinstance(cell, Decimal) for cell in column.iloc[:PREVIEW_LINES])
    return column.astype(float) if is_decimal else column


def _numbers(column: Any) -> np.ndarray:
    return column.to_numpy(np.float64, na_value=np.nan)


def _index_columns(index: Any) -> dict[str, np.ndarray]:
    """Each level that has a name, or else the whole as "index", unless it only counts the rows."""
    named = {str(name): as_words(index.get_level_values(i)) for i, name in enumerate(index.names) if name is not None}
    return named or ({} if index.dtype.kind in "iu" else {"index": as_words(index.to_flat_index())})


def _described(
    records: Records, columns: Mapping[str, Any], index: dict[str, np.ndarray], options: DataOptions
) -> Records:
    """Items that come with a table about them. Its numbers become labels only by name."""
    words, asked = {str(name): as_words(column) for name, column in columns.items()}, text_columns(options)
    numeric = {
        str(name) for name, column in columns.items() if column.dtype.kind in "buif" and str(name).lower() not in asked
    }
    add_text(records, {name: words[name] for name in words if name not in numeric} | index, options)
    records.metadata |= {name: words[name] for name in words if name in numeric}
    return records


def as_words(column: Any) -> np.ndarray:
    return as_cells(np.where(column.isna(), np.array(None), np.asarray(column.astype(object), object)))


def read_parquet(path: Path, options: DataOptions) -> Records:
    """A file, or a folder of partitions."""
    dataset = library("pyarrow.parquet", "parquet").ParquetDataset(path)
    check_bytes((sum(part.count_rows() for part in dataset.fragments), len(dataset.schema)), 4)
    return read_frame(dataset.read(use_pandas_metadata=True).to_pandas(), options, path.name)


def read_h5ad(path: Path, options: DataOptions) -> Records:
    with warnings.catch_warnings(action="ignore"):
        try:
            cells = library("anndata", "h5ad").read_h5ad(path, backed="r")
        except (KeyError, TypeError) as error:
            raise ValueError(error) from error
    with closing(cells.file):
        return read_anndata(cells, options)


def read_anndata(cells: Any, options: DataOptions) -> Records:
    """Cells are the items. `--keys x=` names a layer or an embedding, and `y=` a column."""
    key = options.chosen_keys.get("x", "X").removeprefix("layers/").removeprefix("obsm/")
    matrices = {**cells.obsm, **cells.layers, "X": cells.X}
    if matrices.get(key) is None:
        raise UserError(f"it has no matrix {key!r}; choose from {', '.join(filter(None, matrices))} with --keys x=")
    names = list(map(str, cells.var_names)) if key not in cells.obsm and cells.var_names.is_unique else None
    chosen = options.features_among(names) if names else None
    shape = (cells.n_obs, len(chosen)) if chosen else matrices[key].shape
    check_item_shape(shape, replace(options, image_size=None))
    check_bytes(shape, 4)
    matrix = matrices[key][:]
    matrix = matrix[:, cells.var_names.get_indexer(chosen)] if chosen else matrix
    records = Records(as_array(matrix.toarray() if hasattr(matrix, "toarray") else matrix), columns=chosen or names)
    if names:
        left_out = cells.var_names.difference(chosen or names, sort=False).tolist()
        records.notes.append(f"columns taken: {listed(chosen or names)}; left out: {listed(left_out) or 'none'}")
        records.heeded.add("columns")
    if unused := [name for name in matrices if name not in (key, None)]:
        records.notes.append(f"read x from {key}; unused keys: {', '.join(unused)}")
    return _described(records, dict(cells.obs.items()), {"file": as_words(cells.obs_names)}, options)
