"""Readers for `.npy` and `.npz` files. Pickles in them are never loaded."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ivae_da.data.limits import check_bytes, is_large
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.readers.arrays import read_container
from ivae_da.data.records import Records
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions


def open_npy(path: Path) -> np.ndarray:
    """Mapped and not read, so that an array past the limits is refused at once."""
    with _refusing_pickles():
        return np.lib.format.open_memmap(path, "r")


def load_npy(path: Path) -> np.ndarray:
    array = open_npy(path)
    check_bytes(array.shape, array.itemsize)
    return np.array(array)


def read_npy(path: Path, options: DataOptions) -> Records:
    array = open_npy(path)
    check_item_shape(array.shape, options)
    return Records(OnDisk([array]) if is_large(array.shape, array.dtype) else load_npy(path))


def read_npz(path: Path, options: DataOptions) -> Records:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        shapes = {key: _shape(archive, name) for key, name in members.items()}

        def fetch(key: str, role: str) -> np.ndarray:
            size = math.prod(shapes[key])
            check_bytes(shapes[key], max(1, archive.getinfo(members[key]).file_size // max(size, 1)))
            if role == "x" and len(shapes[key]) > 1:
                check_item_shape(shapes[key], options)
            with archive.open(members[key]) as file, _refusing_pickles():
                return np.lib.format.read_array(file, allow_pickle=False)

        return read_container(shapes, fetch, options)


def _shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """`np.load` gives a member's shape only by unpacking all of it, at about 0.2 GB a second, used or not."""
    if not name.endswith(".npy"):
        return ()
    with archive.open(name) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)[
            0
        ]


@contextmanager
def _refusing_pickles() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise UserError(
            "it holds pickled objects, which are never loaded; save arrays of numbers or strings"
        ) from error
