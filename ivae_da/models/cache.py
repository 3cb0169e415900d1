"""What is costly to compute of an image is kept on the disk, under a hash of its pixels and of the computation."""

import hashlib
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ivae_da.data.readers.named import cache_folder
from ivae_da.errors import UserError

MOST_ENTRIES = 1_000_000  # beyond which the oldest go

Entries = dict[bytes, bytes]


@cache
def _until_exit() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


@dataclass
class Cached:
    """`function` maps a batch of images to a row for each, and `name` says all else that those depend on.

    What is not `lasting` is forgotten when the process ends.
    """

    function: Callable[[Tensor], Tensor]
    name: str
    lasting: bool = True

    def __call__(self, images: Tensor) -> Tensor:
        keys = self._keys(images)
        entries = self._entries(keys, images)
        return torch.from_numpy(np.stack([np.frombuffer(entries[key], "<f4") for key in keys]))

    def entries(self, images: Tensor) -> Entries:
        """For another process to `store`."""
        return self._entries(self._keys(images), images)

    def store(self, entries: Entries) -> None:
        with self._database() as database:
            database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", entries.items())
            database.execute("DELETE FROM rows WHERE rowid <= (SELECT max(rowid) FROM rows) - ?", [MOST_ENTRIES])

    def _keys(self, images: Tensor) -> list[bytes]:
        start = f"{self.name} {tuple(images.shape[1:])}".encode()
        return [hashlib.sha256(start + image.tobytes()).digest() for image in images.numpy(force=True)]

    def _entries(self, keys: list[bytes], images: Tensor) -> Entries:
        with self._database() as database:
            found = dict(database.execute(f"SELECT * FROM rows WHERE key IN ({','.join('?' * len(keys))})", keys))
        if missing := {key: place for place, key in enumerate(keys) if key not in found}:
            rows = self.function(images[list(missing.values())]).numpy(force=True).astype("<f4")
            self.store(new := dict(zip(missing, map(np.ndarray.tobytes, rows))))
            found |= new
        return found

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        path = (cache_folder() if self.lasting else Path(_until_exit().name)) / "features" / "features.sqlite"
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with closing(sqlite3.connect(path, timeout=300)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, value BLOB)")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise UserError(
                f"the cache {path} cannot be used ({error}); delete it, make room, or set XDG_CACHE_HOME"
            ) from error
