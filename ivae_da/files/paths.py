"""Turn paths into text and back. A run or a report may be shared, so the text must not reveal the user's folders."""

import os
import re
from pathlib import Path

# One word of a command: a quoted string, or a run of characters with no space or quote.
WORD = re.compile(r"""'[^']*'|"[^"]*"|[^\s'"]+""")
# A word that holds an absolute path, on POSIX or Windows. It may be quoted, and may follow `--flag=`.
WORD_WITH_PATH = re.compile(
    r"""(?P<before>['"]?(?:--[\w-]+=)?)(?P<path>(?:/|[A-Za-z]:[\\/]|\\\\).*?)(?P<after>['"]?)""", re.DOTALL
)
UNDECODED_BYTE = "[\udc80-\udcff]"  # how Python holds a byte of a file's name that is not valid UTF-8


def readable(name: str) -> str:
    """Return a file's name as text that can be written anywhere. Bytes that are not UTF-8 are read as Windows-1252."""
    return re.sub(UNDECODED_BYTE, lambda byte: os.fsencode(byte[0]).decode("cp1252", "replace"), name)


def is_absolute_path(text: str) -> bool:
    """Return whether text is an absolute path.

    A regular expression for file names may start with a slash too. So text with a parenthesis counts as a path only
    if that path exists.
    """
    return Path(text).is_absolute() and ("(" not in text or Path(text).exists())


def whole_path(path: Path) -> str:
    """Return the absolute path, with links resolved.

    A link keeps its own name if the file that it points to has another ending, since the ending tells the format.
    """
    path = path.expanduser()
    keeps_name = path.is_file() and path.resolve().suffix != path.suffix
    return str(path.parent.resolve() / path.name if keeps_name else path.resolve())


def relative(text: str, folder: Path) -> str:
    """Rewrite an absolute path as seen from `folder`, starting with ./ or ../. Any other text stays as it is.

    If that route would spell out the user's name, because it enters the home folder, the result starts with ~/.
    """
    if not is_absolute_path(text):
        return text
    path = Path(text)
    folder = folder.resolve()
    home = Path.home().resolve()
    if path.is_relative_to(home) and not folder.is_relative_to(home):
        return f"~/{path.relative_to(home).as_posix()}"
    try:
        route = Path(os.path.relpath(path, folder)).as_posix()
    except ValueError:  # the two are on different drives
        return text
    return route if route.startswith("../") else f"./{route}"


def absolute(text: str, folder: Path) -> str:
    """Undo `relative`: turn text that starts with ./, ../ or ~/ into an absolute path, and leave any other alone."""
    if not text.startswith(("./", "../", "~/")):
        return text
    return whole_path(folder / Path(text).expanduser())


def shown(text: str) -> str:
    """Shorten an absolute path for display. Any other text stays as it is.

    A path inside the working folder is given from there, and any other by its last name alone. A working folder above
    the home folder does not count, since the path from there could hold the user's name.
    """
    if not is_absolute_path(text):
        return text
    path = Path(text)
    here = Path.cwd()
    is_inside = path.is_relative_to(here) and here not in Path.home().parents
    return str(path.relative_to(here)) if is_inside else path.name


def without_whole_paths(command: str) -> str:
    """Return a command line or a Python call with each absolute path in it shortened by `shown`."""

    def shorten(word: re.Match[str]) -> str:
        parts = WORD_WITH_PATH.fullmatch(word[0])
        if parts is None:
            return word[0]
        return parts["before"] + shown(parts["path"]) + parts["after"]

    return WORD.sub(shorten, command)
