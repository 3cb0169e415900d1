"""Size limits, checked from a file's header before anything is allocated."""

import math
from collections.abc import Sequence

import numpy as np

from ivae_da.errors import UserError
from ivae_da.machine import GIB

MAX_BYTES = 4 * GIB
LAZY_BYTES = GIB // 2  # of images in files, beyond which they are decoded when they are needed
MIN_SIDE, MAX_SIDE = 8, 256
DRAWN_SIDE = 128  # the most for a network that is trained
MAX_CHANNELS = 16
MAX_VECTOR_SIZE = 4096
MAX_FILE_PIXELS = 80_000_000
CHUNK_VALUES, BUDGET_VALUES = 1 << 22, 1 << 25


def check_bytes(shape: Sequence[int], item_bytes: int) -> None:
    size = math.prod(shape) * item_bytes
    if size > MAX_BYTES:
        raise UserError(
            f"an array of shape {tuple(shape)} needs {size / GIB:.1f} GiB, over the limit of "
            f"{MAX_BYTES / GIB:g} GiB; use fewer or smaller items, or an .npy or HDF5 file, which is read in place"
        )


def is_large(shape: Sequence[int], dtype: np.dtype) -> bool:
    """Whether an array of numbers is over the limit, or may be once it is converted."""
    converted = dtype.itemsize if dtype == np.uint8 else max(4, dtype.itemsize)
    return dtype.kind in "buif" and math.prod(shape) * converted > MAX_BYTES


def check_sides(height: int, width: int) -> None:
    if min(height, width) < MIN_SIDE or max(height, width) > MAX_SIDE:
        raise UserError(
            f"images are {height}x{width}, and the limits are {MIN_SIDE} to {MAX_SIDE} pixels a side; "
            "resize them with --image-size"
        )


def row_budget(item_shape: Sequence[int], most: int) -> int:
    """How many items to hold as floats at once."""
    return min(most, max(256, BUDGET_VALUES // math.prod(item_shape)))


def chunk_rows(item_shape: Sequence[int]) -> int:
    """How many items to convert at once, so that temporaries stay small."""
    return max(1, CHUNK_VALUES // math.prod(item_shape))
