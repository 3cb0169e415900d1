"""Write bytes, JSON, arrays and CSV, so that a crash or a full disk never leaves half a file."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO, Protocol

import numpy as np

NEGATIVE_NUMBER = r"-[\d.]+(e[-+]?\d+)?"
FORMULA_STARTS = ("=", "+", "-", "@")  # a spreadsheet runs a cell that starts with one of these


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` only once it is complete and on the disk. Missing folders are made."""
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
        # Name the file that the user asked for, and not the temporary one.
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes) -> None:
    """Write bytes to a file atomically."""
    with atomic_write(path) as file:
        file.write(content)


def write_json(path: Path, content: object) -> None:
    """Write indented JSON to a file atomically."""
    write_bytes(path, json_bytes(content))


def json_bytes(content: object, indent: int | None = 2) -> bytes:
    """Encode `content` as strict JSON, in which NaN and infinity are errors."""
    return (json.dumps(content, indent=indent, allow_nan=False) + "\n").encode()


def write_array(path: Path, array: np.ndarray) -> None:
    """Write an array in NumPy's .npy format atomically."""
    with atomic_write(path) as file:
        # Given a real file, NumPy writes through C's stdio, and misses an error in the last block.
        np.lib.format.write_array(SimpleNamespace(write=file.write), array)  # type: ignore[arg-type]


class Columns(Protocol):
    """A table as named columns: a dictionary of sequences, or a DataFrame."""

    def items(self) -> Iterable[tuple[Any, Any]]:
        """Return each column's name with its cells."""


def write_csv(path: Path, columns: Columns) -> Path:
    """Write a table as CSV atomically, and return the path."""
    write_bytes(path, csv_bytes(columns))
    return path


def csv_bytes(columns: Columns) -> bytes:
    """Encode a table as CSV that is safe to open in a spreadsheet. None and NaN become empty cells."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(_escape_formula(name) for name, _ in columns.items())
    formatted_columns = [map(_format_cell, cells) for _, cells in columns.items()]
    writer.writerows(zip(*formatted_columns))
    text = buffer.getvalue()
    # Excel reads letters outside ASCII rightly only after a byte order mark.
    return text.encode("utf-8" if text.isascii() else "utf-8-sig", "replace")


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return _escape_formula(value)
    is_missing = value is None or value != value  # only NaN differs from itself
    return "" if is_missing else str(value)


def _escape_formula(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    if re.fullmatch(NEGATIVE_NUMBER, cell):
        return cell
    if cell.lstrip().startswith(FORMULA_STARTS) or cell.startswith(("\t", "\r")):
        return f"'{cell}"
    return cell
