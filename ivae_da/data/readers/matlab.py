"""Read MATLAB's files: the classic ones with SciPy, and those of version 7.3, which are HDF5."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.limits import MAX_CHANNELS, check_bytes
from ivae_da.data.readers.arrays import assign_roles, read_container
from ivae_da.data.readers.hdf5 import datasets_of, open_file, read_whole
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions

Variables = dict[str, tuple[tuple[int, ...], Callable[[], Any]]]  # each one's shape, and what loads it

VERSION_4, VERSION_7_3 = 0, 2  # as SciPy numbers them
OBJECTS_REMEDY = "save strings and categoricals with cellstr(), and tables and sparse matrices as plain arrays"


def read_mat(path: Path, options: DataOptions) -> Records:
    """Read a .mat file, whose items may run along the first axis or the last."""
    from scipy.io import matlab

    try:
        version = matlab.matfile_version(path)[0]
    except (matlab.MatReadError, IndexError) as error:
        raise ValueError(error) from error  # which the user sees as a damaged file
    variables, objects = _hdf5_variables(path) if version == VERSION_7_3 else _classic_variables(path, version)
    shapes = {key: shape for key, (shape, _) in variables.items()}
    notes = [f"skipped {objects} MATLAB objects; {OBJECTS_REMEDY}"] if objects else []
    try:
        label_counts = {math.prod(shapes[key]) for key in assign_roles(shapes, options).get("y", {}).values()}
    except UserError as error:
        raise UserError("; ".join([str(error), *notes])) from error
    item_counts = set()  # the items are fetched first, and then show which way the other arrays run

    def fetch(key: str, role: str) -> np.ndarray:
        shape, load = variables[key]
        check_bytes(shape, 1)
        array = _plain(key, load())
        if role == "x":
            if _has_items_last(array.shape, label_counts, options):
                notes.append(f"the items of {key} run along its last axis, as is usual in MATLAB")
                array = _items_first(array)
            item_counts.add(len(array))
        elif array.ndim > 1 and len(array) not in item_counts:
            array = np.moveaxis(array, -1, 0)
        return array

    records = read_container(shapes, fetch, options)
    records.notes += notes
    return records


def _classic_variables(path: Path, version: int) -> tuple[Variables, int]:
    """Return the variables of a file from before version 7.3, and the number of its objects, which are skipped."""
    from scipy.io import loadmat, matlab, whosmat

    def load(source: Any, key: str) -> Any:
        return loadmat(source, variable_names=[key])[key]

    # SciPy cannot list a file that holds an object, so each variable is listed alone.
    with path.open("rb") as file:
        sources = [path] if version == VERSION_4 else [source for _, source in matlab.varmats_from_mat(file)]
    variables: Variables = {}
    objects = 0
    for source in sources:
        try:
            shapes = {key: shape for key, shape, _ in whosmat(source) if not key.startswith("__")}
        except TypeError:
            objects += 1
            continue
        variables |= {key: (shape, partial(load, source, key)) for key, shape in shapes.items()}
    return variables, objects


def _hdf5_variables(path: Path) -> tuple[Variables, int]:
    """Return the variables of a file of version 7.3, and the number of its objects, which are skipped."""
    datasets = datasets_of(open_file(path))
    variables: Variables = {}
    for key, dataset in datasets.items():
        if not {"MATLAB_object_decode", "MATLAB_sparse"} & {*dataset.attrs, *dataset.parent.attrs}:
            shape = dataset.shape[::-1]
            variables[key] = shape[:1] if _is_text(dataset) else shape, partial(_from_hdf5, dataset)
    return variables, len({key.partition("/")[0] for key in datasets.keys() - variables.keys()})


def _is_text(dataset: Any) -> bool:
    return dataset.attrs.get("MATLAB_class") in (b"char", "char")


def _from_hdf5(dataset: Any) -> np.ndarray:
    """Read a variable of version 7.3, which stores the axes in reverse, and text as numbers."""
    array = read_whole(dataset).T
    if _is_text(dataset):
        rows: Any = [] if dataset.attrs.get("MATLAB_empty") else np.atleast_2d(array)
        return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in rows], str)
    if array.dtype == object:  # a cell array refers to its cells
        cells = [_from_hdf5(dataset.file[reference]) for reference in array.flat]
        return np.fromiter(cells, object, len(cells))
    return array


def _plain(key: str, array: Any) -> np.ndarray:
    """Return a variable as a dense array of numbers or of text. A cell array of words becomes text."""
    if hasattr(array, "toarray"):
        array = array.toarray()
    if array.dtype.kind in "buif":
        return array
    if array.dtype.kind == "U":
        return np.char.rstrip(array)
    if array.dtype == object and all(getattr(cell, "dtype", array.dtype).kind == "U" for cell in array.flat):
        return np.array(["".join(cell.flat) for cell in array.flat])
    raise UserError(f"{key} is a struct, a cell array or an object; save it as a plain array")


def _has_items_last(shape: tuple[int, ...], label_counts: set[int], options: DataOptions) -> bool:
    """Return whether the items run along the last axis: by the number of labels, or else by the likelier shape."""
    if (shape[0] in label_counts) != (shape[-1] in label_counts):
        return shape[-1] in label_counts
    if len(shape) == 2:  # (H * W, N)
        return options.size is not None and shape[0] == math.prod(options.size) != shape[1]
    if len(shape) == 4:  # (H, W, C, N)
        return shape[2] <= MAX_CHANNELS and shape[2] < min(shape[:2])
    return shape[1] != shape[2] and (shape[0] == shape[1] or shape[2] > shape[0])  # (H, W, N)


def _items_first(array: np.ndarray) -> np.ndarray:
    """Move the last axis to the front, so that (H, W, C, N) becomes (N, C, H, W)."""
    items = np.moveaxis(array, -1, 0)
    return items.transpose(0, 3, 1, 2) if items.ndim == 4 else items
