"""Read tables whose columns have types of their own: DataFrames, Parquet files, and AnnData's cells."""

import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.labels import as_cells
from ivae_da.data.limits import FLOAT_BYTES, check_bytes
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers import objects
from ivae_da.data.readers.arrays import as_array, library
from ivae_da.data.readers.table import PREVIEW_LINES, Role, Table, column_roles, text_columns
from ivae_da.data.readers.tabular import add_text, from_table
from ivae_da.data.records import Records
from ivae_da.errors import UserError, listed
from ivae_da.settings import DataOptions

PARQUET = (".parquet", ".pq")


def read_parquet(path: Path, options: DataOptions) -> Records:
    """Read a Parquet file, or a folder of partitions."""
    dataset = library("pyarrow.parquet", "parquet").ParquetDataset(path)
    check_bytes((sum(part.count_rows() for part in dataset.fragments), len(dataset.schema)), FLOAT_BYTES)
    return read_frame(dataset.read(use_pandas_metadata=True).to_pandas(), options, path.name)


def read_frame(frame: Any, options: DataOptions, file_name: str = "") -> Records:
    """Read a DataFrame as a CSV file with the same columns is read. A column of images or arrays may be the items."""
    names = frame.columns.astype(str) if frame.columns.nlevels == 1 else frame.columns
    if names.has_duplicates:
        raise UserError("two columns have the same name; rename one")
    if not len(frame):
        raise UserError("the table is empty; give at least one row")
    columns = {str(name): _without_decimals(column) for name, column in frame.items()}
    index = {name: words for name, words in _index_columns(frame.index).items() if name not in columns}
    of_items = [name for name, column in columns.items() if objects.is_item(column.iloc[0])]
    chosen = options.chosen_keys.get("x") or next(iter(of_items), None)
    if chosen is None:
        return from_table(_as_table(frame, columns, index, options), options, file_name)
    if chosen not in columns:
        raise UserError(f"it has no column {chosen!r}; it has {list(columns)[:12]}")
    others = {name: column for name, column in columns.items() if name not in (*of_items, chosen)}
    return _described(objects.read_items(columns[chosen].tolist(), options), others, index, options)


def _as_table(frame: Any, columns: dict[str, Any], index: dict[str, np.ndarray], options: DataOptions) -> Table:
    """Sort a frame's columns, and the levels of its index, by their roles."""
    previews = [
        _numbers(column.iloc[:PREVIEW_LINES]) if column.dtype.kind in "buif" else None for column in columns.values()
    ]
    roles = column_roles(list(columns), previews, options)
    names = {role: [name for name, found in zip(columns, roles) if found is role] for role in Role}
    features = names[Role.FEATURE]
    if not features:
        raise UserError("it has no column of numbers or of images")
    check_bytes((len(frame), len(features)), FLOAT_BYTES)
    numbers = np.column_stack([_numbers(columns[name]).astype(np.float32) for name in features])
    faults = np.argwhere(~np.isfinite(numbers))
    if len(faults):
        row, column = faults[0]
        raise UserError(f"row {row} has no finite value for {features[column]!r}; fill or remove it")

    text = {name: as_words(columns[name]) for name in names[Role.TEXT]}
    identifiers = {name: as_words(columns[name]) for name in names[Role.IDENTIFIER]}
    as_text = text_columns(options)
    for name, words in index.items():
        if name.lower() in as_text:
            text[name] = words
        else:  # so that an index never becomes the labels unasked
            identifiers[name] = words
    if len(index) == 1 and frame.index.dtype.kind not in "iu":  # an index of words names the items
        name, words = next(iter(index.items()))
        if name.lower() not in as_text:
            text.setdefault("index", words)
    return Table(True, features, numbers, text, identifiers, names[Role.UNUSED])


def as_words(column: Any) -> np.ndarray:
    """Return a pandas column or index as text (N,), with "" for a missing value."""
    return as_cells(np.where(column.isna(), np.array(None), np.asarray(column.astype(object), object)))


def _numbers(column: Any) -> np.ndarray:
    return column.to_numpy(np.float64, na_value=np.nan)


def _without_decimals(column: Any) -> Any:
    """Return a column of `Decimal`, as databases export them, as floats. Return any other as it is."""
    is_decimal = column.dtype.kind == "O" and any(isinstance(cell, Decimal) for cell in column.iloc[:PREVIEW_LINES])
    return column.astype(float) if is_decimal else column


def _index_columns(index: Any) -> dict[str, np.ndarray]:
    """Return each level of an index that has a name, or else the whole as "index" unless it only counts the rows."""
    named = {str(name): as_words(index.get_level_values(i)) for i, name in enumerate(index.names) if name is not None}
    if named or index.dtype.kind in "iu":
        return named
    return {"index": as_words(index.to_flat_index())}


def _described(
    records: Records, columns: Mapping[str, Any], index: dict[str, np.ndarray], options: DataOptions
) -> Records:
    """Add a table about the items to their records. A column of numbers becomes the labels only by its name."""
    as_text = text_columns(options)
    text, numeric = {}, {}
    for name, column in columns.items():
        if column.dtype.kind in "buif" and str(name).lower() not in as_text:
            numeric[str(name)] = as_words(column)
        else:
            text[str(name)] = as_words(column)
    add_text(records, text | index, options)
    records.metadata |= numeric
    return records


def read_h5ad(path: Path, options: DataOptions) -> Records:
    """Read an AnnData file."""
    with warnings.catch_warnings(action="ignore"):
        try:
            cells = library("anndata", "h5ad").read_h5ad(path, backed="r")
        except (KeyError, TypeError) as error:
            raise ValueError(error) from error  # which the user sees as a damaged file
    with closing(cells.file):
        return read_anndata(cells, options)


def read_anndata(cells: Any, options: DataOptions) -> Records:
    """Read AnnData's cells as vectors. `--keys x=` names a layer or an embedding, and `y=` a column."""
    key = options.chosen_keys.get("x", "X").removeprefix("layers/").removeprefix("obsm/")
    matrices = {**cells.obsm, **cells.layers, "X": cells.X}
    if matrices.get(key) is None:
        raise UserError(f"it has no matrix {key!r}; choose from {', '.join(filter(None, matrices))} with --keys x=")
    names = list(map(str, cells.var_names)) if key not in cells.obsm and cells.var_names.is_unique else None
    chosen = options.features_among(names) if names else None
    shape = (cells.n_obs, len(chosen)) if chosen else matrices[key].shape
    check_item_shape(shape, replace(options, image_size=None))
    check_bytes(shape, FLOAT_BYTES)

    matrix = matrices[key][:]
    if chosen:
        matrix = matrix[:, cells.var_names.get_indexer(chosen)]
    records = Records(as_array(matrix.toarray() if hasattr(matrix, "toarray") else matrix), columns=chosen or names)
    if names:
        left_out = cells.var_names.difference(chosen or names, sort=False).tolist()
        records.notes.append(f"columns taken: {listed(chosen or names)}; left out: {listed(left_out) or 'none'}")
        records.heeded.add("columns")
    if unused := [name for name in matrices if name not in (key, None)]:
        records.notes.append(f"read x from {key}; unused keys: {', '.join(unused)}")
    return _described(records, dict(cells.obs.items()), {"file": as_words(cells.obs_names)}, options)
