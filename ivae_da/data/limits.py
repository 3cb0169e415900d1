"""Size limits, which are checked from a file's header before anything is allocated."""

import math
from collections.abc import Sequence

import numpy as np

from ivae_da.errors import UserError
from ivae_da.machine import GIB

MAX_BYTES = 4 * GIB  # of one array in memory
LAZY_BYTES = GIB // 2  # a folder whose images take more stays on the disk, and is decoded when it is needed
MIN_SIDE = 8  # of an image in pixels, after resizing
MAX_SIDE = 256
MAX_DECODER_SIDE = 128  # the longest side that a model with a decoder takes
MAX_CHANNELS = 16
MAX_VECTOR_SIZE = 4096
MAX_FILE_PIXELS = 80_000_000  # of an image in its file, before resizing
CHUNK_VALUES = 1 << 22  # values that are converted at once
BUDGET_VALUES = 1 << 25  # values that a sample of items may hold as floats
MIN_BUDGET_ROWS = 256  # such a sample has this many items, however large they are
FLOAT_BYTES = 4  # of a float32


def check_bytes(shape: Sequence[int], item_bytes: int) -> None:
    """Refuse an array of this shape, with `item_bytes` for each value, if it is too large to hold in memory."""
    size = math.prod(shape) * item_bytes
    if size > MAX_BYTES:
        raise UserError(
            f"an array of shape {tuple(shape)} needs {size / GIB:.1f} GiB, over the limit of "
            f"{MAX_BYTES / GIB:g} GiB; use fewer or smaller items, or an .npy or HDF5 file, which is read in place"
        )


def is_large(shape: Sequence[int], dtype: np.dtype) -> bool:
    """Return whether an array of numbers is over the limit, or may be once it is converted to floats."""
    converted_bytes = dtype.itemsize if dtype == np.uint8 else max(FLOAT_BYTES, dtype.itemsize)
    return dtype.kind in "buif" and math.prod(shape) * converted_bytes > MAX_BYTES


def check_sides(height: int, width: int) -> None:
    """Refuse images that are too small or too large for any model."""
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise UserError(
            f"images are {height}x{width}, and the limits are {MIN_SIDE} to {MAX_SIDE} pixels a side; "
            "resize them with --image-size"
        )


def row_budget(item_shape: Sequence[int], most: int) -> int:
    """Return how many items to hold as floats at once, which is no more than `most`."""
    return min(most, max(MIN_BUDGET_ROWS, BUDGET_VALUES // math.prod(item_shape)))


def chunk_rows(item_shape: Sequence[int]) -> int:
    """Return how many items to convert at once, so that temporary arrays stay small."""
    return max(1, CHUNK_VALUES // math.prod(item_shape))
