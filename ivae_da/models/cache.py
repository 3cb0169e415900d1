"""What is costly to compute of an image is kept on the disk, under a hash of its pixels and of the computation.

The cache only saves time. An entry that is damaged or cannot be read is computed again.
"""

import hashlib
import sqlite3
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ivae_da.data.readers.named import cache_folder

MOST_ENTRIES = 1_000_000  # beyond which the oldest go
DROP_OLDEST = "DELETE FROM rows WHERE rowid <= (SELECT max(rowid) FROM rows) - ?"
CHECKSUM_BYTES = 4
FAULTS = sqlite3.Error, OSError

Entries = dict[bytes, bytes]


@cache
def _until_exit() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory()


@dataclass
class Cached:
    """`function` maps a batch of images to a row for each, and `name` says all else that those depend on.

    What is not `lasting`, or cannot be written to the user's cache, is forgotten when the process ends.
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
        rows = [(key, _checksum(key, value) + value) for key, value in entries.items()]
        for is_lasting in self._places:
            with suppress(*FAULTS):
                with _database(is_lasting) as database:
                    database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", rows)
                    database.execute(DROP_OLDEST, [MOST_ENTRIES])
                return

    @property
    def _places(self) -> list[bool]:
        return [True, False] if self.lasting else [False]

    def _keys(self, images: Tensor) -> list[bytes]:
        start = f"{self.name} {tuple(images.shape[1:])}".encode()
        return [hashlib.sha256(start + image.tobytes()).digest() for image in images.numpy(force=True)]

    def _entries(self, keys: list[bytes], images: Tensor) -> Entries:
        found: Entries = {}
        for is_lasting in self._places:
            if wanted := [key for key in keys if key not in found]:
                with suppress(*FAULTS):
                    found |= _whole_entries(wanted, is_lasting)
        if missing := {key: place for place, key in enumerate(keys) if key not in found}:
            rows = self.function(images[list(missing.values())]).numpy(force=True).astype("<f4")
            self.store(new := dict(zip(missing, map(np.ndarray.tobytes, rows))))
            found |= new
        return found


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(key + value).to_bytes(CHECKSUM_BYTES)


def _whole_entries(keys: list[bytes], is_lasting: bool) -> Entries:
    """Return those of these entries that are stored, and match their checksums."""
    slots = ",".join("?" * len(keys))
    query = f"SELECT * FROM rows WHERE key IN ({slots}) AND typeof(key) = 'blob' AND typeof(value) = 'blob'"
    with _database(is_lasting) as database:
        rows = [(key, row[:CHECKSUM_BYTES], row[CHECKSUM_BYTES:]) for key, row in database.execute(query, keys)]
    return {key: value for key, checksum, value in rows if checksum == _checksum(key, value)}


@contextmanager
def _database(is_lasting: bool) -> Iterator[sqlite3.Connection]:
    """Open the user's cache, or that of this process. A damaged file is deleted, so that the next use starts anew."""
    path = (cache_folder() if is_lasting else Path(_until_exit().name)) / "features" / "features.sqlite"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=300)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, value BLOB)")
            yield database
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            path.unlink(missing_ok=True)
        raise
