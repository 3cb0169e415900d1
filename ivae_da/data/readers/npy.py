"""Reader for `.npy` files."""

import math
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ivae_da.data.limits import check_bytes, is_large
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.records import Records
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    version = npy.read_magic(file)
    shape, _, dtype = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file)
    return shape, dtype


def read_array(file: IO[bytes], options: DataOptions | None = None) -> np.ndarray:
    """Read one array, refusing from its header. With `options` it must hold images or vectors."""
    shape, dtype = read_header(file)
    if dtype.hasobject:
        raise UserError("it holds pickled objects, which are never loaded; save arrays of numbers or strings")
    check_bytes(shape, dtype.itemsize)
    if options is not None:
        check_item_shape(shape, options)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def read(path: Path, options: DataOptions) -> Records:
    with path.open("rb") as file:
        shape, dtype = read_header(file)
        is_whole = path.stat().st_size >= file.tell() + math.prod(shape) * dtype.itemsize
        if is_large(shape, dtype) and is_whole:
            check_item_shape(shape, options)
            return Records(OnDisk([np.load(path, mmap_mode="r")]))
        file.seek(0)
        return Records(read_array(file, options))
