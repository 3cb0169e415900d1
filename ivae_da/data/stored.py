"""Items that stay on the disk, and are read and converted a few rows at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ivae_da.data import limits
from ivae_da.errors import UserError

# The most that the sample holds which stands for all the rows.
SAMPLE_BYTES = 1 << 26
SAMPLE_ROWS = 4096


@dataclass
class Decoded:
    """An array whose rows are decoded from files by `read`, each time that they are asked for."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        return self.read(np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows)


@dataclass
class OnDisk:
    """Memory-mapped arrays, HDF5 datasets or image files, as one array joined along the first axis."""

    parts: Sequence[Any]

    def __len__(self) -> int:
        return sum(map(len, self.parts))

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape (N, ...) of the joined array."""
        return (len(self), *self.parts[0].shape[1:])

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        """The number type that holds the values of every part."""
        return np.result_type(*(part.dtype for part in self.parts))

    @property
    def nbytes(self) -> int:
        """The bytes that it would take in memory."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_decoded(self) -> bool:
        """Whether its rows come from image files."""
        return isinstance(self.parts[0], Decoded)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.take(rows.ravel()).reshape(*rows.shape, *self.shape[1:])

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Read these rows (M,) into an array (M, ...)."""
        # HDF5 wants each row once and in order, and a disk prefers that too.
        distinct, places = np.unique(rows, return_inverse=True)
        blocks = [np.empty((0, *self.shape[1:]), self.dtype)]
        start = 0
        for part in self.parts:
            in_part = distinct[(distinct >= start) & (distinct < start + len(part))] - start
            if len(in_part):
                first, last = in_part[0], in_part[-1]
                are_consecutive = last - first < len(in_part)
                blocks.append(part[first : last + 1] if are_consecutive else _read_scattered(part, in_part))
            start += len(part)
        return np.concatenate(blocks)[places]

    def sample(self) -> np.ndarray:
        """Read rows spread evenly from the first to the last, which stand for the whole where a full pass is slow."""
        most_bytes = min(SAMPLE_BYTES, limits.MAX_BYTES // 4)
        count = min(max(2, most_bytes * len(self) // self.nbytes), SAMPLE_ROWS)
        return self.take(np.unique(np.linspace(0, len(self) - 1, count).round().astype(np.int64)))


def _read_scattered(part: Any, rows: np.ndarray) -> np.ndarray:
    """Read rows that lie apart, in the way that is quickest for this type of part."""
    if not isinstance(part, np.ndarray | Decoded):  # h5py's own indexing by a list visits every chunk between the rows
        return np.stack([part[row] for row in rows.tolist()])
    if not isinstance(part, np.memmap) or not part.flags.c_contiguous:
        return part[rows]
    # Through the map, each row would cost a page fault, and one that is not cached would fetch its neighbours too.
    items = np.empty((len(rows), *part.shape[1:]), part.dtype)
    with Path(str(part.filename)).open("rb", buffering=0) as file:
        for row, item in zip(rows.tolist(), items.reshape(len(rows), -1).view(np.uint8)):
            file.seek(part.offset + row * item.size)
            if file.readinto(item.data) != item.size:
                raise UserError(f"{part.filename} has been cut short since it was opened; restore it")
    return items


@dataclass
class StoredItems:
    """Items on the disk, which can be indexed by row like the tensor that `convert` would make of the whole `source`.

    If `rows` is given, only those rows of the source count.
    """

    source: OnDisk
    convert: Callable[[np.ndarray], Tensor]
    rows: Tensor | None = None

    device = torch.device("cpu")

    def __len__(self) -> int:
        return len(self.source) if self.rows is None else len(self.rows)

    @cached_property
    def shape(self) -> torch.Size:
        """The shape (N, ...) of the converted items."""
        return torch.Size([len(self), *self[:1].shape[1:]])

    @property
    def ndim(self) -> int:
        """The number of their axes."""
        return len(self.shape)

    def __getitem__(self, index: Tensor | slice | int) -> Tensor:
        if isinstance(index, int):
            row = range(len(self))[index]  # which counts a negative index from the end, and refuses one too large
            return self[torch.tensor([row])][0]
        rows = torch.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        return self.convert(self.source.take(self._in_source(rows).numpy()))

    def subset(self, rows: Tensor) -> "StoredItems":
        """Return these rows (M,) alone, without reading them."""
        return replace(self, rows=self._in_source(rows))

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "StoredItems":
        """Return the same items, with a change that is applied to them whenever they are read."""
        return replace(self, convert=lambda array: change(self.convert(array)))

    @cached_property
    def sample(self) -> Tensor:
        """Converted rows (M, ...) that are spread evenly over the whole source."""
        return self.convert(self.source.sample())

    def _in_source(self, rows: Tensor) -> Tensor:
        return rows if self.rows is None else self.rows[rows]


Items = Tensor | StoredItems
