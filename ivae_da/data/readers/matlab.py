"""Reader for MATLAB's `.mat` files, in which the items usually run along the last axis."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.limits import MAX_CHANNELS, check_bytes
from ivae_da.data.readers import hdf5
from ivae_da.data.readers.arrays import read_container
from ivae_da.data.readers.keys import assign_roles
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

OBJECTS = "save strings and categoricals with cellstr(), and tables and sparse matrices as plain arrays"
Variables = dict[str, tuple[tuple[int, ...], Callable[[], Any]]]  # each one's shape, and what loads it


def read_mat(path: Path, options: DataOptions) -> Records:
    from scipy.io import matlab

    try:
        version = matlab.matfile_version(path)[0]
    except (matlab.MatReadError, IndexError) as error:
        raise ValueError(error) from error
    variables, objects = _hdf5_variables(path) if version == 2 else _classic_variables(path, version)
    shapes = {key: shape for key, (shape, _) in variables.items()}
    notes, lengths = [f"skipped {objects} MATLAB objects; {OBJECTS}"] if objects else [], set()
    try:
        counts = {math.prod(shapes[key]) for key in assign_roles(shapes, options).get("y", {}).values()}
    except UserError as error:
        raise UserError("; ".join([str(error), *notes])) from error

    def fetch(key: str, role: str) -> np.ndarray:
        check_bytes(shapes[key], 1)
        array = variables[key][1]()
        array = _plain(key, array.toarray() if hasattr(array, "toarray") else array)
        if role == "x":
            if _is_last(array.shape, counts, options):
                notes.append(f"the items of {key} run along its last axis, as is usual in MATLAB")
                array = _items_first(array)
            lengths.add(len(array))
        elif array.ndim > 1 and len(array) not in lengths:
            array = np.moveaxis(array, -1, 0)
        return array

    records = read_container(shapes, fetch, options)
    records.notes += notes
    return records


def _classic_variables(path: Path, version: int) -> tuple[Variables, int]:
    """And the number of objects. SciPy cannot list a file that holds one, so each variable is listed alone."""
    from scipy.io import loadmat, matlab, whosmat

    with path.open("rb") as file:
        sources = [each for _, each in matlab.varmats_from_mat(file)] if version else [path]
    variables, objects = Variables(), 0
    for source in sources:
        try:
            listed = [(key, shape) for key, shape, _ in whosmat(source) if not key.startswith("__")]
        except TypeError:
            objects += 1
            continue
        for key, shape in listed:
            variables[key] = shape, partial(lambda source, key: loadmat(source, variable_names=[key])[key], source, key)
    return variables, objects


def _hdf5_variables(path: Path) -> tuple[Variables, int]:
    """Version 7.3 stores the axes in reverse, and text as numbers."""
    datasets, variables = hdf5.datasets_of(hdf5.open_file(path)), Variables()
    for key, each in datasets.items():
        if not {"MATLAB_object_decode", "MATLAB_sparse"} & {*each.attrs, *each.parent.attrs}:
            variables[key] = each.shape[::-1][: 1 if _is_text(each) else None], partial(_from_hdf5, each)
    return variables, len({key.partition("/")[0] for key in datasets.keys() - variables.keys()})


def _is_text(dataset: Any) -> bool:
    return dataset.attrs.get("MATLAB_class") in (b"char", "char")


def _from_hdf5(dataset: Any) -> np.ndarray:
    array = hdf5.read_whole(dataset).T
    if _is_text(dataset):
        rows: Any = [] if dataset.attrs.get("MATLAB_empty") else np.atleast_2d(array)
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in rows], str)
    if array.dtype == object:  # a cell array refers to its cells
        cells = [_from_hdf5(dataset.file[reference]) for reference in array.flat]
        return np.fromiter(cells, object, len(cells))
    return array


def _plain(key: str, array: np.ndarray) -> np.ndarray:
    """A cell array of words becomes text."""
    if array.dtype.kind in "buifU":
        return np.char.rstrip(array) if array.dtype.kind == "U" else array
    if array.dtype == object and all(getattr(cell, "dtype", array.dtype).kind == "U" for cell in array.flat):
        return np.array(["".join(cell.flat) for cell in array.flat])
    raise UserError(f"{key} is a struct, a cell array or an object; save it as a plain array")


def _is_last(shape: tuple[int, ...], counts: set[int], options: DataOptions) -> bool:
    """By the number of labels, or else by which reading gives the likelier items."""
    if (shape[0] in counts) != (shape[-1] in counts):
        return shape[-1] in counts
    if len(shape) == 2:
        return options.size is not None and shape[0] == math.prod(options.size) != shape[1]
    if len(shape) == 4:
        return shape[2] <= MAX_CHANNELS and shape[2] < min(shape[:2])
    return shape[1] != shape[2] and (shape[0] == shape[1] or shape[2] > shape[0])


def _items_first(array: np.ndarray) -> np.ndarray:
    items = np.moveaxis(array, -1, 0)
    return items.transpose(0, 3, 1, 2) if items.ndim == 4 else items
