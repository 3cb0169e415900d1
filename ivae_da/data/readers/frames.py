"""pandas' DataFrames and AnnData, in memory or as Parquet and `.h5ad` files."""

import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.labels import as_cells
from ivae_da.data.limits import check_bytes
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers import objects, tabular
from ivae_da.data.readers.arrays import as_array, library
from ivae_da.data.readers.columns import Role, Table, column_roles, listed, text_columns
from ivae_da.data.readers.table import PREVIEW_LINES
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

PARQUET = (".parquet", ".pq")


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
    return tabular.from_table(Table(True, features, numbers, words, numbering, unused), options, file_name)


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
    tabular.add_text(records, {name: words[name] for name in words if name not in numeric} | index, options)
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
