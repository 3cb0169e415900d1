"""pandas' DataFrames, and the files that become one: Parquet and AnnData's `.h5ad`."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.labels import as_text
from ivae_da.data.limits import check_bytes
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers import objects, tabular
from ivae_da.data.readers.extras import library
from ivae_da.data.readers.table import Table
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions


def read_frame(frame: Any, options: DataOptions, file_name: str = "") -> Records:
    """As a CSV with the same columns is read. One column of images or arrays may hold the items instead."""
    if frame.columns.astype(str).has_duplicates:
        raise UserError("two columns have the same name; rename one")
    if not len(frame):
        raise UserError("the table is empty; give at least one row")
    columns = {str(name): column for name, column in frame.items()}
    whole = [name for name, column in columns.items() if objects.is_item(column.iloc[0])]
    chosen = options.chosen_keys.get("x") or (whole[0] if whole else None)
    if chosen is not None and chosen not in columns:
        raise UserError(f"it has no column {chosen!r}; it has {list(columns)[:12]}")
    wanted = {name.lower() for name in tabular.text_columns(options)}
    numeric = [name for name, column in columns.items() if column.dtype.kind in "buif" and name.lower() not in wanted]
    text = {name: _words(column) for name, column in columns.items() if name not in {*numeric, *whole, chosen}}
    if frame.index.dtype.kind not in "iu":
        text.setdefault("index", _words(frame.index.to_flat_index()))
    if chosen is not None:
        records = objects.read_items(columns[chosen].tolist(), options)
        tabular.add_text(records, text, options)
        if unused := [name for name in (*numeric, *whole) if name != chosen]:
            records.notes.append(f"ignored the columns {unused}; choose labels with --label-column")
        return records
    if not numeric:
        raise UserError("it has no column of numbers or of images")
    check_bytes((len(frame), len(numeric)), 4)
    numbers = np.column_stack([columns[name].to_numpy(np.float32, na_value=np.nan) for name in numeric])
    for row, column in np.argwhere(~np.isfinite(numbers))[:1]:
        raise UserError(f"row {row} has no finite value for {numeric[column]!r}; fill or remove it")
    return tabular.from_table(Table(True, numeric, numbers, text), options, file_name)


def _words(column: Any) -> np.ndarray:
    values = np.asarray(column.astype(object), object)
    return as_text(np.array([int(v) if isinstance(v, float) and v.is_integer() else v for v in values], object))


def read_parquet(path: Path, options: DataOptions) -> Records:
    file = library("pyarrow.parquet", "parquet").ParquetFile(path)
    check_bytes((file.metadata.num_rows, file.metadata.num_columns), 4)
    return read_frame(file.read().to_pandas(), options, path.name)


def read_h5ad(path: Path, options: DataOptions) -> Records:
    """Cells are the items, and are always vectors. `--keys x=` names a layer or an embedding, and `y=` a column."""
    with warnings.catch_warnings(action="ignore"):
        try:
            cells = library("anndata", "h5ad").read_h5ad(path, backed="r")
        except (KeyError, TypeError) as error:
            raise ValueError(error) from error
    key = options.chosen_keys.get("x", "X").removeprefix("layers/").removeprefix("obsm/")
    matrices = {**cells.obsm, **cells.layers, "X": cells.X}
    if matrices.get(key) is None:
        raise UserError(f"it has no matrix {key!r}; choose from {', '.join(filter(None, matrices))} with --keys x=")
    check_item_shape(matrices[key].shape, replace(options, image_size=None))
    check_bytes(matrices[key].shape, 4)
    matrix = matrices[key][:]
    records = Records(matrix.toarray() if hasattr(matrix, "toarray") else np.asarray(matrix))
    if key not in cells.obsm and cells.var_names.is_unique:
        records.columns = list(map(str, cells.var_names))
    wanted = {name.lower() for name in tabular.text_columns(options)}
    numeric = [name for name, column in cells.obs.items() if column.dtype.kind in "iuf" and name.lower() not in wanted]
    text = {str(name): _words(column) for name, column in cells.obs.items() if name not in numeric}
    tabular.add_text(records, {**text, "file": _words(cells.obs_names)}, options)
    if unused := [*(name for name in matrices if name not in (key, None)), *numeric]:
        records.notes.append(f"read x from {key}; unused keys: {', '.join(unused)}")
    cells.file.close()
    return records
