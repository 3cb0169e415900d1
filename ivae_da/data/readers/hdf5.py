"""Read HDF5 files, where a key is a dataset's path, such as train/images."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.limits import check_bytes, is_large
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers.arrays import ALIASES, in_splits, library, read_container
from ivae_da.data.records import Records, follows
from ivae_da.data.rules import Rule
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions


def read_hdf5(path: Path, options: DataOptions) -> Records:
    """Read an HDF5 file."""
    return read_node(open_file(path), options)


def read_node(node: Any, options: DataOptions) -> Records:
    """Read an open file, group or dataset of h5py. Items that are too large for memory stay on the disk."""
    if not node:
        raise UserError("the HDF5 file has been closed; give its path")
    datasets = _without_aliases(datasets_of(node), options) if isinstance(node, Mapping) else {"x": node}
    if _holds_a_frame(datasets) and "x" not in options.chosen_keys and follows(options, Rule.REFUSE_HDF5_FRAMES):
        raise UserError(
            "it holds a DataFrame, which pandas saves in HDF5 with pickles that are never loaded; save it with "
            "to_parquet or to_csv, or in Python give the DataFrame itself"
        )

    def fetch(key: str, role: str) -> np.ndarray | OnDisk:
        dataset = datasets[key]
        if role == "x":
            check_item_shape(dataset.shape, options)
            if is_large(dataset.shape, dataset.dtype):
                return _in_place(dataset)
        return read_whole(dataset)

    return read_container({key: dataset.shape for key, dataset in datasets.items()}, fetch, options)


def open_file(path: Path) -> Any:
    """Open an HDF5 file, which stays open for as long as any of its datasets is kept."""
    h5py = library("h5py", "hdf5")
    try:  # batches are random, so a cache of chunks would only make each read larger
        return h5py.File(path, "r", locking=False, rdcc_nbytes=0)
    except OSError:  # a file that this process holds open can only be opened with the same locking
        return h5py.File(path, "r")


def datasets_of(group: Any, prefix: str = "", ancestors: tuple[Any, ...] = ()) -> dict[str, Any]:
    """Return all the datasets below a group, by their paths. A link counts as what it points to, if that exists."""
    found: dict[str, Any] = {}
    ancestors = (*ancestors, group)
    for name in group:
        node = group.get(name)
        if isinstance(node, Mapping) and node not in ancestors and not name.startswith("#"):  # MATLAB's own groups
            found |= datasets_of(node, f"{prefix}{name}/", ancestors)
        elif getattr(node, "shape", None) is not None:
            found[prefix + name] = node
    return found


def read_whole(dataset: Any) -> np.ndarray:
    """Read a dataset into memory."""
    check_bytes(dataset.shape, dataset.dtype.itemsize)
    _require_readable(dataset)
    return np.asarray(dataset[()])


def _in_place(dataset: Any) -> OnDisk:
    _require_readable(dataset)
    offset = dataset.id.get_offset()
    if offset is None:  # only an uncompressed dataset in one piece has one, and can be mapped
        return OnDisk([dataset])
    return OnDisk([np.memmap(dataset.file.filename, dataset.dtype, "r", offset, dataset.shape)])


def _without_aliases(datasets: dict[str, Any], options: DataOptions) -> dict[str, Any]:
    """Keep those of a linked dataset's several keys that name a role, or else just one of them."""
    names = [*options.chosen_keys.values(), options.groups, *itertools.chain(*ALIASES.values())]
    meant = {key for name in names if name for key in in_splits(dict.fromkeys(datasets, ()), name).values()}
    preferred = {datasets[key].id: key for key in sorted(datasets, key=lambda key: key in meant)}  # the last wins
    return {key: dataset for key, dataset in datasets.items() if key in meant or preferred[dataset.id] == key}


def _holds_a_frame(datasets: dict[str, Any]) -> bool:
    """Return whether pandas saved a DataFrame here."""
    blocks = (dataset for key, dataset in datasets.items() if key.rpartition("/")[2] in ("block0_values", "table"))
    return any("pandas_type" in block.parent.attrs for block in blocks)


def _require_readable(dataset: Any) -> None:
    """Load the compressions that HDF5 lacks, and refuse a dataset whose missing source it would fill with zeros."""
    properties = dataset.id.get_create_plist()
    filters = [properties.get_filter(place)[0] for place in range(properties.get_nfilters())]
    if not all(map(library("h5py", "hdf5").h5z.filter_avail, filters)):
        library("hdf5plugin", "hdf5")
    if not dataset.is_virtual:
        return
    folder = Path(dataset.file.filename).parent
    for source in dataset.virtual_sources():
        if not any((place / source.file_name).exists() for place in (folder, Path())):
            raise UserError(f"{dataset.name} is made from {source.file_name}, which is missing; restore it")
