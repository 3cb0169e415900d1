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

SAMPLE_BYTES, SAMPLE_ROWS = 1 << 26, 4096


@dataclass
class Decoded:
    """An array whose rows are made from files by `read` each time."""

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
        return (len(self), *self.parts[0].shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(part.dtype for part in self.parts))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_decoded(self) -> bool:
        return isinstance(self.parts[0], Decoded)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return self.take(rows.ravel()).reshape(*rows.shape, *self.shape[1:])

    def take(self, rows: np.ndarray) -> np.ndarray:
        """HDF5 wants each row once and in order, and a disk prefers that too."""
        distinct, places = np.unique(rows, return_inverse=True)
        blocks, start = [np.empty((0, *self.shape[1:]), self.dtype)], 0
        for part in self.parts:
            own = distinct[(distinct >= start) & (distinct < start + len(part))] - start
            if len(own):
                blocks.append(part[own[0] : own[-1] + 1] if own[-1] - own[0] < len(own) else _scattered(part, own))
            start += len(part)
        return np.concatenate(blocks)[places]

    def sample(self) -> np.ndarray:
        """Rows spread evenly from the first to the last, which stand for the whole where a full pass would be slow."""
        count = max(2, min(SAMPLE_BYTES, limits.MAX_BYTES // 4) * len(self) // self.nbytes)
        return self.take(np.unique(np.linspace(0, len(self) - 1, min(count, SAMPLE_ROWS)).round().astype(np.int64)))


def _scattered(part: Any, rows: np.ndarray) -> np.ndarray:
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
    """It can be indexed along its rows like the tensor that `convert` would make of the whole `source`."""

    source: OnDisk
    convert: Callable[[np.ndarray], Tensor]
    rows: Tensor | None = None

    device = torch.device("cpu")

    def __len__(self) -> int:
        return len(self.source) if self.rows is None else len(self.rows)

    @cached_property
    def shape(self) -> torch.Size:
        return torch.Size([len(self), *self[:1].shape[1:]])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Tensor | slice | int) -> Tensor:
        if isinstance(index, int):
            return self[torch.tensor([range(len(self))[index]])][0]
        rows = torch.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        return self.convert(self.source.take((rows if self.rows is None else self.rows[rows]).numpy()))

    def subset(self, rows: Tensor) -> "StoredItems":
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "StoredItems":
        return replace(self, convert=lambda array: change(self.convert(array)))

    @cached_property
    def sample(self) -> Tensor:
        return self.convert(self.source.sample())


Items = Tensor | StoredItems
