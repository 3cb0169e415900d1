"""Reader for HDF5 files. A key is a dataset's path, such as train/images."""

from pathlib import Path
from typing import Any

import numpy as np

from ivae_da.data.limits import check_bytes, is_large
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers.arrays import read_container
from ivae_da.data.readers.extras import library
from ivae_da.data.records import Records
from ivae_da.data.stored import OnDisk
from ivae_da.settings.data import DataOptions


def open_datasets(path: Path) -> dict[str, Any]:
    """The file stays open for as long as any of them is kept."""
    h5py, found = library("h5py", "hdf5"), {}
    # Batches are random, so a cache of chunks would only make each read larger.
    h5py.File(path, "r", locking=False, rdcc_nbytes=0).visititems(lambda key, node: found.update({key: node}))
    return {key: node for key, node in found.items() if isinstance(node, h5py.Dataset) and node.shape is not None}


def read_whole(dataset: Any) -> np.ndarray:
    check_bytes(dataset.shape, dataset.dtype.itemsize)
    return np.asarray(dataset[()])


def read(path: Path, options: DataOptions) -> Records:
    datasets = open_datasets(path)

    def fetch(key: str, role: str) -> np.ndarray | OnDisk:
        dataset = datasets[key]
        if role != "x":
            return read_whole(dataset)
        check_item_shape(dataset.shape, options)
        if not is_large(dataset.shape, dataset.dtype):
            return read_whole(dataset)
        offset = dataset.id.get_offset()  # only an uncompressed dataset in one piece has one
        return OnDisk([dataset if offset is None else np.memmap(path, dataset.dtype, "r", offset, dataset.shape)])

    return read_container({key: dataset.shape for key, dataset in datasets.items()}, fetch, options)
