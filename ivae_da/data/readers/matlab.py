"""Reader for MATLAB's `.mat` files, in which the items usually run along the last axis."""

import math
from pathlib import Path

import numpy as np

from ivae_da.data.limits import MAX_CHANNELS, check_bytes
from ivae_da.data.readers import hdf5
from ivae_da.data.readers.arrays import read_container
from ivae_da.data.readers.keys import assign_roles
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions


def read(path: Path, options: DataOptions) -> Records:
    from scipy.io import loadmat, matlab, whosmat

    try:
        is_hdf5 = matlab.matfile_version(path)[0] == 2  # version 7.3, which stores the axes in reverse
    except (matlab.MatReadError, IndexError) as error:
        raise ValueError(error) from error
    datasets = {key: each for key, each in hdf5.open_datasets(path).items() if key[0] != "#"} if is_hdf5 else {}
    shapes = (
        {key: each.shape[::-1] for key, each in datasets.items()}
        if is_hdf5
        else {key: shape for key, shape, _ in whosmat(path)}
    )
    counts = {math.prod(shapes[key]) for key in assign_roles(shapes, options).get("y", {}).values()}
    notes, lengths = [], set()

    def fetch(key: str, role: str) -> np.ndarray:
        check_bytes(shapes[key], 1)
        array = hdf5.read_whole(datasets[key]).T if is_hdf5 else loadmat(path, variable_names=[key])[key]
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
