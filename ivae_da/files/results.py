"""Replace the files of a result together, and keep any that the user may have edited."""

import hashlib
import itertools
import re
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from ivae_da.files.text import read_json
from ivae_da.files.writing import atomic_write, write_json

CHECKSUMS_FILE = ".written.json"  # holds the checksum of each file as it was written, which reveals later edits
PICTURE = r"\.(png|pdf|svg)"  # a pattern for the ending of a picture's name


def write_result(folder: Path, contents: Mapping[str, bytes], names: str) -> list[Path]:
    """Write a result's files in place of those of an earlier result, and return their paths.

    Files that only the earlier result had are deleted. But if the tables are unchanged, the result is the same one,
    and its pictures in other formats stay. A file that was edited since it was written is never lost: it is moved to
    the subfolder `earlier`, with a warning.

    Arguments:
        folder: Where the result goes.
        contents: The bytes of each file, by its name.
        names: A regular expression that matches the name of every file that such a result may have.
    """
    recorded = _recorded_checksums(folder)
    new = {name: _checksum(content) for name, content in contents.items()}
    on_disk = {path: _checksum(path.read_bytes()) for path in folder.glob("*") if re.fullmatch(names, path.name)}
    kept_stems = _stems_of_unchanged_pictures(recorded, new)
    stale = [path for path in on_disk if path.name not in new and path.stem not in kept_stems]

    with ExitStack() as stack:  # no file is replaced until all are complete
        for name, content in contents.items():
            file = stack.enter_context(atomic_write(folder / name))
            file.write(content)
            file.flush()
        for path, checksum in on_disk.items():
            would_be_lost = path in stale or path.name in new
            was_edited = checksum not in (recorded.get(path.name), new.get(path.name))
            if would_be_lost and was_edited:
                _set_aside(path)
    for path in stale:
        path.unlink(missing_ok=True)

    if folder.exists():
        present = {name: checksum for name, checksum in (recorded | new).items() if (folder / name).exists()}
        write_json(folder / CHECKSUMS_FILE, present)
    return [folder / name for name in contents]


def _recorded_checksums(folder: Path) -> dict[str, str]:
    """Return the checksums that were recorded in a folder, or none if the record is missing or damaged."""
    try:
        return dict(read_json(folder / CHECKSUMS_FILE))
    except (OSError, ValueError, TypeError):
        return {}


def _stems_of_unchanged_pictures(recorded: dict[str, str], new: dict[str, str]) -> set[str]:
    """Return the new pictures' names without their endings if every table is as before, and otherwise nothing."""
    tables = [name for name in new if not re.search(PICTURE, name)]
    if not tables or any(recorded.get(name) != new[name] for name in tables):
        return set()
    return {Path(name).stem for name in new if name not in tables}


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _set_aside(path: Path) -> None:
    """Move a file into the subfolder `earlier`, under the first free number, and warn of it."""
    candidates = (path.parent / "earlier" / f"{path.stem}-{number}{path.suffix}" for number in itertools.count(1))
    target = next(candidate for candidate in candidates if not candidate.exists())
    target.parent.mkdir(exist_ok=True)
    path.replace(target)
    warnings.warn(f"{path} may hold changes of yours, so it is kept as {target}", stacklevel=4)
