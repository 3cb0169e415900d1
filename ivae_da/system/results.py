"""A result's files replace those of the one before it: none goes stale, and none that a person has changed is lost."""

import hashlib
import itertools
import re
import warnings
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from ivae_da.system.files import atomic_write, read_json, write_json

WRITTEN = ".written.json"  # the checksum of each file, as it was written
PICTURE = r"\.(png|pdf|svg)"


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
