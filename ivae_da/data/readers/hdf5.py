"""Reader for HDF5 files. A key is a dataset's path, such as train/images."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.limits import check_bytes, is_large
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers.arrays import library, read_container
from ivae_da.data.readers.keys import ALIASES, in_splits
from ivae_da.data.records import Records
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions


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
