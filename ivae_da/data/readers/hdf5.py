"""HDF5 files, where a key is a dataset's path such as train/images; and MATLAB's, whose newest version is HDF5."""

import itertools
import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.limits import MAX_CHANNELS, check_bytes, is_large
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers.arrays import ALIASES, assign_roles, in_splits, library, read_container
from ivae_da.data.records import Records, rules_of
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions

OBJECTS = "save strings and categoricals with cellstr(), and tables and sparse matrices as plain arrays"
Variables = dict[str, tuple[tuple[int, ...], Callable[[], Any]]]  # each one's shape, and what loads it


def open_file(path: Path) -> Any:
    """It stays open for as long as any of its datasets is kept."""
    h5py = library("h5py", "hdf5")
    try:  # batches are random, so a cache of chunks would only make each read larger
        return h5py.File(path, "r", locking=False, rdcc_nbytes=0)
    except OSError:  # one that this process holds open can only be opened with the same locking
        return h5py.File(path, "r")


def datasets_of(group: Any, prefix: str = "", above: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Links count as what they point to, and a broken one as nothing."""
    found: dict[str, Any] = {}
    for name in group:
        node = group.get(name)
        if isinstance(node, Mapping) and node not in (*above, group) and not name.startswith("#"):  # MATLAB's own
            found |= datasets_of(node, f"{prefix}{name}/", (*above, group))
        elif getattr(node, "shape", None) is not None:
            found[prefix + name] = node
    return found


def _without_aliases(datasets: dict[str, Any], options: DataOptions) -> dict[str, Any]:
    """A dataset with several keys keeps those that mean something here, or else its first."""
    words = [*options.chosen_keys.values(), options.groups, *itertools.chain(*ALIASES.values())]
    meant = {key for word in words if word for key in in_splits(dict.fromkeys(datasets, ()), word).values()}
    first = {datasets[key].id: key for key in sorted(datasets, key=meant.__contains__)}
    return {key: each for key, each in datasets.items() if key in meant or first[each.id] == key}


def _require_readable(dataset: Any) -> None:
    """HDF5 fills what it cannot find with zeros, and has only some compressions built in."""
    plan, folder = dataset.id.get_create_plist(), Path(dataset.file.filename).parent
    if not all(library("h5py", "hdf5").h5z.filter_avail(plan.get_filter(i)[0]) for i in range(plan.get_nfilters())):
        library("hdf5plugin", "hdf5")
    for source in dataset.virtual_sources() if dataset.is_virtual else []:
        if not any((place / source.file_name).exists() for place in (folder, Path())):
            raise UserError(f"{dataset.name} is made from {source.file_name}, which is missing; restore it")


def read_whole(dataset: Any) -> np.ndarray:
    check_bytes(dataset.shape, dataset.dtype.itemsize)
    _require_readable(dataset)
    return np.asarray(dataset[()])


def read_hdf5(path: Path, options: DataOptions) -> Records:
    return read_node(open_file(path), options)


def read_node(node: Any, options: DataOptions) -> Records:
    """An open file, group or dataset."""
    if not node:
        raise UserError("the HDF5 file has been closed; give its path")
    datasets = _without_aliases(datasets_of(node), options) if isinstance(node, Mapping) else {"x": node}
    blocks = (each for key, each in datasets.items() if key.rpartition("/")[2] in ("block0_values", "table"))
    is_frame = any("pandas_type" in each.parent.attrs for each in blocks)
    if is_frame and "x" not in options.chosen_keys and rules_of(options).knows_instruments:
        raise UserError(
            "it holds a DataFrame, which pandas saves in HDF5 with pickles that are never loaded; save it with "
            "to_parquet or to_csv, or in Python give the DataFrame itself"
        )

    def fetch(key: str, role: str) -> np.ndarray | OnDisk:
        dataset = datasets[key]
        if role != "x":
            return read_whole(dataset)
        check_item_shape(dataset.shape, options)
        if not is_large(dataset.shape, dataset.dtype):
            return read_whole(dataset)
        _require_readable(dataset)
        path, offset = (
            dataset.file.filename,
            dataset.id.get_offset(),
        )  # only an uncompressed dataset in one piece has one
        return OnDisk([dataset if offset is None else np.memmap(path, dataset.dtype, "r", offset, dataset.shape)])

    return read_container({key: dataset.shape for key, dataset in datasets.items()}, fetch, options)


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
    datasets, variables = datasets_of(open_file(path)), Variables()
    for key, each in datasets.items():
        if not {"MATLAB_object_decode", "MATLAB_sparse"} & {*each.attrs, *each.parent.attrs}:
            variables[key] = each.shape[::-1][: 1 if _is_text(each) else None], partial(_from_hdf5, each)
    return variables, len({key.partition("/")[0] for key in datasets.keys() - variables.keys()})


def _is_text(dataset: Any) -> bool:
    return dataset.attrs.get("MATLAB_class") in (b"char", "char")


def _from_hdf5(dataset: Any) -> np.ndarray:
    array = read_whole(dataset).T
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
