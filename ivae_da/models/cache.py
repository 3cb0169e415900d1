"""A cache on the disk for what is costly to compute of an image, under a hash of its pixels and of the computation.

The cache only saves time. An entry that is damaged or cannot be read is computed again.

There are two databases. The lasting one is in the user's cache folder, and the temporary one ends with the process.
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

MOST_ENTRIES = 1_000_000  # beyond which the oldest are dropped
DROP_OLDEST = "DELETE FROM rows WHERE rowid <= (SELECT max(rowid) FROM rows) - ?"
STORED_DTYPE = "<f4"  # little-endian float32, on every machine
CHECKSUM_BYTES = 4  # which come before each stored value
LOCK_TIMEOUT = 300  # seconds to wait while another process writes
DATABASE_FAULTS = (sqlite3.Error, OSError)

Entries = dict[bytes, bytes]  # from an image's key to the bytes of its row


@dataclass
class Cached:
    """A function of images that computes each image's result only once.

    Attributes:
        function: Maps images (N, C, H, W) to a row for each (N, D).
        name: Says all that the rows depend on, other than the pixels.
        lasting: Whether the rows outlast the process. They do not if the user's cache cannot be written.
    """

    function: Callable[[Tensor], Tensor]
    name: str
    lasting: bool = True

    def __call__(self, images: Tensor) -> Tensor:
        """Return the float32 rows (N, D) of images (N, C, H, W), and compute only those that are not stored."""
        keys = self._keys(images)
        entries = self._look_up_or_compute(keys, images)
        return torch.from_numpy(np.stack([np.frombuffer(entries[key], STORED_DTYPE) for key in keys]))

    def entries(self, images: Tensor) -> Entries:
        """Return the rows of images (N, C, H, W) in the form that another process can `store`."""
        return self._look_up_or_compute(self._keys(images), images)

    def store(self, entries: Entries) -> None:
        """Write the entries to the first database that takes them. If none does, they are forgotten."""
        rows = [(key, _checksum(key, value) + value) for key, value in entries.items()]
        for is_lasting in self._databases:
            try:
                with _database(is_lasting) as database:
                    database.executemany("INSERT OR REPLACE INTO rows VALUES (?, ?)", rows)
                    database.execute(DROP_OLDEST, [MOST_ENTRIES])
            except DATABASE_FAULTS:
                continue
            return

    @property
    def _databases(self) -> list[bool]:
        """The databases to try, in order: True for the lasting one, and False for the temporary one."""
        return [True, False] if self.lasting else [False]

    def _keys(self, images: Tensor) -> list[bytes]:
        prefix = f"{self.name} {tuple(images.shape[1:])}".encode()
        return [hashlib.sha256(prefix + image.tobytes()).digest() for image in images.numpy(force=True)]

    def _look_up_or_compute(self, keys: list[bytes], images: Tensor) -> Entries:
        stored = self._look_up(keys)
        missing = {key: place for place, key in enumerate(keys) if key not in stored}  # equal images count once
        if not missing:
            return stored
        rows = self.function(images[list(missing.values())]).numpy(force=True).astype(STORED_DTYPE)
        computed = {key: row.tobytes() for key, row in zip(missing, rows)}
        self.store(computed)
        return stored | computed

    def _look_up(self, keys: list[bytes]) -> Entries:
        stored: Entries = {}
        for is_lasting in self._databases:
            wanted = [key for key in keys if key not in stored]
            if wanted:
                with suppress(*DATABASE_FAULTS):
                    stored |= _undamaged_entries(wanted, is_lasting)
        return stored


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(key + value).to_bytes(CHECKSUM_BYTES)


def _undamaged_entries(keys: list[bytes], is_lasting: bool) -> Entries:
    """Return the entries of these keys that one database holds, and that match their checksums."""
    slots = ",".join("?" * len(keys))
    query = f"SELECT * FROM rows WHERE key IN ({slots}) AND typeof(key) = 'blob' AND typeof(value) = 'blob'"
    with _database(is_lasting) as database:
        rows = [(key, row[:CHECKSUM_BYTES], row[CHECKSUM_BYTES:]) for key, row in database.execute(query, keys)]
    return {key: value for key, checksum, value in rows if checksum == _checksum(key, value)}


@cache
def _temporary_folder() -> tempfile.TemporaryDirectory:
    """Return this process's one temporary folder, which is deleted at its exit."""
    return tempfile.TemporaryDirectory()


@contextmanager
def _database(is_lasting: bool) -> Iterator[sqlite3.Connection]:
    """Open one of the databases for one transaction. A damaged file is deleted, so that the next use starts anew."""
    folder = cache_folder() if is_lasting else Path(_temporary_folder().name)
    path = folder / "features" / "features.sqlite"
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, timeout=LOCK_TIMEOUT)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, value BLOB)")
            yield database
    except sqlite3.DatabaseError as error:
        primary_code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # the higher bits only give details
        if primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            path.unlink(missing_ok=True)
        raise
