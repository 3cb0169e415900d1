"""Writing files so that a crash never leaves half of one."""

import csv
import io
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import charset_normalizer
import numpy as np


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(partial)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error  # the user never chose the temporary name
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def write_json(path: Path, content: object) -> None:
    write_bytes(path, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_array(path: Path, array: np.ndarray) -> None:
    with atomic_write(path) as file:
        # Given a real file, NumPy writes through C's stdio, and misses an error in the last block.
        np.lib.format.write_array(SimpleNamespace(write=file.write), array)  # type: ignore[arg-type]


def readable(name: str) -> str:
    """A file's name as text that can be written anywhere. Bytes that are not UTF-8 are read as Windows-1252."""
    return re.sub("[\udc80-\udcff]", lambda byte: os.fsencode(byte[0]).decode("cp1252", "replace"), name)


def text_encoding(path: Path) -> str:
    """Of a file saved by an editor or a spreadsheet, on any system."""
    fitting = charset_normalizer.from_path(path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=math.inf)
    # Valid UTF-8 is never an accident, though the library may find another reading more like a language.
    return "utf-8-sig" if not fitting or "utf_8" in (each.encoding for each in fitting) else fitting[0].encoding


def _inert(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    if re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", cell):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def write_csv(path: Path, columns: Mapping[str, Any]) -> Path:
    write_bytes(path, csv_bytes(columns))
    return path


def csv_bytes(columns: Mapping[str, Any]) -> bytes:
    """Text stays text, and NaN is an empty cell. A byte order mark makes Excel read what is not ASCII."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(map(_inert, columns))
    writer.writerows(zip(*(map(_cell, cells) for cells in columns.values())))
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", "replace")


def _cell(value: Any) -> str:
    return _inert(value) if isinstance(value, str) else "" if value != value else str(value)
