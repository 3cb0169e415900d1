"""Paths as a run stores them and a page shows them, without the folders of anyone's machine."""

import os
import re
from contextlib import suppress
from pathlib import Path

ABSOLUTE = re.compile(r"""(['"]?(?:--[\w-]+=)?)((?:/|[A-Za-z]:[\\/]|\\\\).*?)(['"]?)""", re.DOTALL)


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


def absolute(text: str, folder: Path) -> str:
    """Undoes `relative`."""
    return str((folder / Path(text).expanduser()).resolve()) if text.startswith(("./", "../", "~/")) else text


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
