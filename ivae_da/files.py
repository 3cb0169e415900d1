"""Files: text in any usual encoding, writes that a crash never leaves half done, and paths that name no machine."""

import bz2
import codecs
import csv
import gzip
import hashlib
import io
import itertools
import json
import lzma
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, BinaryIO, Protocol

import numpy as np
from bs4 import UnicodeDammit

from ivae_da.errors import UserError

BLOCK = 1 << 20
WRITTEN = ".written.json"  # the checksum of each file, as it was written
PICTURE = r"\.(png|pdf|svg)"

ABSOLUTE = re.compile(r"""(['"]?(?:--[\w-]+=)?)((?:/|[A-Za-z]:[\\/]|\\\\).*?)(['"]?)""", re.DOTALL)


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
    write_bytes(path, json_bytes(content))


def json_bytes(content: object, indent: int | None = 2) -> bytes:
    return (json.dumps(content, indent=indent, allow_nan=False) + "\n").encode()


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_array(path: Path, array: np.ndarray) -> None:
    with atomic_write(path) as file:
        # Given a real file, NumPy writes through C's stdio, and misses an error in the last block.
        np.lib.format.write_array(SimpleNamespace(write=file.write), array)  # type: ignore[arg-type]


def decoded(content: bytes) -> str:
    """Text as editors and spreadsheets save it: by its byte order mark, as UTF-8, or else as Windows-1252."""
    if content in (b"", codecs.BOM_UTF8):  # the library takes an empty text for a failure
        return ""
    read = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])
    text, encoding = read.unicode_markup or "", read.original_encoding or ""
    # Where those fail, the library guesses another code page or replaces letters.
    if not encoding.startswith(("utf-", "windows-1252")) or read.contains_replacement_characters or "\0" in text:
        raise UserError('it is not text in UTF-8 or Windows-1252; save it as UTF-8, which Excel calls "CSV UTF-8"')
    return text


def _only_member(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
        if len(names) != 1:
            raise UserError(f"it is an archive of {len(names):,} files, and not one table; unpack it")
        return archive.open(names[0])


UNPACKERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _only_member,
}


def read_unpacked(path: Path, most: int | None = None) -> bytes:
    """Read a file, and unpack it if its ending says that it is compressed. It stops soon after `most` bytes."""
    with UNPACKERS.get(path.suffix.lower(), lambda plain: plain.open("rb"))(path) as file:
        blocks = iter(lambda: file.read(BLOCK), b"")
        return b"".join(itertools.islice(blocks, most and most // BLOCK + 1))


def read_lines(path: Path) -> list[str]:
    """Those that are not blank."""
    return [line.strip() for line in decoded(read_unpacked(path)).splitlines() if line.strip()]


def readable(name: str) -> str:
    """A file's name as text that can be written anywhere, even if some of its bytes are not UTF-8."""
    return re.sub("[\udc80-\udcff]", lambda byte: os.fsencode(byte[0]).decode("cp1252", "replace"), name)


def _inert(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    if re.fullmatch(r"-[\d.]+(e[-+]?\d+)?", cell):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


class Columns(Protocol):
    """A dictionary of them, or a DataFrame."""

    def items(self) -> Iterable[tuple[Any, Any]]: ...


def write_csv(path: Path, columns: Columns) -> Path:
    write_bytes(path, csv_bytes(columns))
    return path


def csv_bytes(columns: Columns) -> bytes:
    """Text stays text, and NaN is an empty cell. A byte order mark makes Excel read what is not ASCII."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_inert(name) for name, _ in columns.items())
    writer.writerows(zip(*(map(_cell, cells) for _, cells in columns.items())))
    return text.getvalue().encode("utf-8" if text.getvalue().isascii() else "utf-8-sig", "replace")


def _cell(value: Any) -> str:
    return _inert(value) if isinstance(value, str) else "" if value is None or value != value else str(value)


def write_result(folder: Path, contents: Mapping[str, bytes], names: str) -> list[Path]:
    """`names` is a pattern for every file that such a result may have. Its pictures in other formats stay with it."""
    written: dict[str, str] = {}
    with suppress(OSError, ValueError, TypeError):
        written = dict(read_json(folder / WRITTEN))
    new = {name: _checksum(content) for name, content in contents.items()}
    there = {path: _checksum(path.read_bytes()) for path in folder.glob("*") if re.fullmatch(names, path.name)}
    tables = [name for name in new if not re.search(PICTURE, name)]
    is_same = bool(tables) and all(written.get(name) == new[name] for name in tables)
    pictures = {Path(name).stem for name in new.keys() - tables} if is_same else set()
    stale = [path for path in there if path.name not in new and path.stem not in pictures]
    with ExitStack() as stack:  # no file is replaced until all are whole
        for name, content in contents.items():
            file = stack.enter_context(atomic_write(folder / name))
            file.write(content)
            file.flush()
        for path, checksum in there.items():
            if (path in stale or path.name in new) and checksum not in (written.get(path.name), new.get(path.name)):
                _set_aside(path)
    for path in stale:
        path.unlink(missing_ok=True)
    if folder.exists():
        write_json(folder / WRITTEN, {name: each for name, each in (written | new).items() if (folder / name).exists()})
    return [folder / name for name in contents]


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _set_aside(path: Path) -> None:
    places = (path.parent / "earlier" / f"{path.stem}-{number}{path.suffix}" for number in itertools.count(1))
    place = next(each for each in places if not each.exists())
    place.parent.mkdir(exist_ok=True)
    path.replace(place)
    warnings.warn(f"{path} may hold changes of yours, so it is kept as {place}", stacklevel=4)


def is_whole_path(text: str) -> bool:
    """A pattern for file names may start with a slash too."""
    return Path(text).is_absolute() and ("(" not in text or Path(text).exists())


def relative(text: str, folder: Path) -> str:
    """From the folder, and starting with ./ or ../; but from ~ if the way would lead through the user's name."""
    if not is_whole_path(text):
        return text
    path, folder, home = Path(text), folder.resolve(), Path.home().resolve()
    if path.is_relative_to(home) and not folder.is_relative_to(home):
        return f"~/{path.relative_to(home).as_posix()}"
    with suppress(ValueError):  # on another drive
        way = Path(os.path.relpath(path, folder)).as_posix()
        return way if way.startswith("../") else f"./{way}"
    return text


def whole_path(path: Path) -> str:
    """Return the absolute path. A link keeps its own name if the file that it points to lacks its ending."""
    path = path.expanduser()
    keeps_name = path.is_file() and path.resolve().suffix != path.suffix
    return str(path.parent.resolve() / path.name if keeps_name else path.resolve())


def absolute(text: str, folder: Path) -> str:
    """Undoes `relative`."""
    return whole_path(folder / Path(text).expanduser()) if text.startswith(("./", "../", "~/")) else text


def shown(text: str) -> str:
    """From the working folder if it lies in there, and otherwise only its last name."""
    if not is_whole_path(text):
        return text
    path, here = Path(text), Path.cwd()
    is_inside = path.is_relative_to(here) and here not in Path.home().parents
    return str(path.relative_to(here)) if is_inside else path.name


def without_whole_paths(command: str) -> str:
    """A command or a call, with each path as it is `shown`."""

    def shorten(word: re.Match[str]) -> str:
        found = ABSOLUTE.fullmatch(word[0])
        return found[1] + shown(found[2]) + found[3] if found else word[0]

    return re.sub(r"""'[^']*'|"[^"]*"|[^\s'"]+""", shorten, command)
