"""Read text files as editors and spreadsheets save them, compressed or not."""

import bz2
import codecs
import gzip
import itertools
import json
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from bs4 import UnicodeDammit

from ivae_da.errors import UserError

BLOCK_BYTES = 1 << 20  # how much of a file is read at a time


def decoded(content: bytes) -> str:
    """Decode bytes by their byte order mark, or as UTF-8, or else as Windows-1252. Refuse any other encoding."""
    if content in (b"", codecs.BOM_UTF8):  # UnicodeDammit takes an empty text for a failure
        return ""
    attempt = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text = attempt.unicode_markup or ""
    encoding = attempt.original_encoding or ""
    # Where our encodings fail, UnicodeDammit guesses another code page or replaces letters. Both would corrupt names.
    if not encoding.startswith(("utf-", "windows-1252")) or attempt.contains_replacement_characters or "\0" in text:
        raise UserError('it is not text in UTF-8 or Windows-1252; save it as UTF-8, which Excel calls "CSV UTF-8"')
    return text


def _open_only_member(path: Path) -> IO[bytes]:
    """Open the one file in a zip archive. Folders and the metadata that macOS adds do not count."""
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise UserError(f"it is an archive of {len(names):,} files, and not one table; unpack it")
        return archive.open(names[0])


# For each ending of a compressed file, the function that opens it for reading bytes.
UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_only_member,
}


def read_unpacked(path: Path, most: int | None = None) -> bytes:
    """Read a file, and unpack it if its ending says that it is compressed.

    With `most`, reading stops soon after that many bytes. A longer result then tells the caller that the file is too
    large, without the whole of it having been unpacked.
    """
    unpacker = UNPACKERS.get(path.suffix.lower())
    most_blocks = None if most is None else most // BLOCK_BYTES + 1
    with unpacker(path) if unpacker else path.open("rb") as file:
        blocks = iter(lambda: file.read(BLOCK_BYTES), b"")
        return b"".join(itertools.islice(blocks, most_blocks))


def read_lines(path: Path) -> list[str]:
    """Return the lines of a text file that are not blank, without the spaces around them."""
    return [line.strip() for line in decoded(read_unpacked(path)).splitlines() if line.strip()]


def read_json(path: Path) -> Any:
    """Return the content of a JSON file."""
    return json.loads(path.read_bytes())


def safetensors_metadata(content: bytes) -> dict[str, str]:
    """Return the text in the header of a safetensors file. The library gives it for a path, but not for bytes."""
    length = int.from_bytes(content[:8], "little")  # of the JSON header that follows
    return json.loads(content[8 : 8 + length])["__metadata__"]
