"""The errors and warnings that reach a user as one message, without a traceback, and helpers that word them."""

import csv
import lzma
import textwrap
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

LINE_WIDTH = 100  # of printed text, in characters
MAX_NAMES_LISTED = 12  # a message gives this many names, and counts the rest

# What the readers raise on a file that is damaged or cut short. NumPy tokenizes the header of a .npy file.
DAMAGED_FILE_ERRORS = (
    ValueError,
    EOFError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    csv.Error,
    tokenize.TokenError,
)


class UserError(ValueError):
    """An error in the user's input. The message names the cause and the remedy."""


class TrainingStopped(RuntimeError):
    """The error when training ends early. The last good checkpoint is kept.

    Attributes:
        exit_code: The status with which the command exits.
    """

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class Diverged(TrainingStopped):
    """The error when training gives NaN or infinity."""


class TrainingFailed(UserWarning):
    """A warning that training ended with a model of little use. The message names the remedy."""


class CopiesAcrossSplit(UserWarning):
    """A warning that held-out items have near copies among the training items."""


def listed(names: Sequence[str]) -> str:
    """Join names with commas, as in "a, b, c". A long list ends as in "k, l and 20 more"."""
    text = ", ".join(names[:MAX_NAMES_LISTED])
    if len(names) > MAX_NAMES_LISTED:
        text += f" and {len(names) - MAX_NAMES_LISTED:,} more"
    return text


def wrapped(text: str, indent: int = 0) -> str:
    """Wrap each line of the text for the terminal, and indent it by this many spaces."""
    wrapper = textwrap.TextWrapper(LINE_WIDTH, " " * indent, " " * indent, break_on_hyphens=False)
    return "\n".join(wrapper.fill(line) for line in text.splitlines())


def in_prose(names: Sequence[str], last: str = "and") -> str:
    """Join names as a sentence does, as in "a, b and c". `last` is the word before the last name."""
    if len(names) > MAX_NAMES_LISTED:
        return listed(names)
    parts = [", ".join(names[:-1]), *names[-1:]]
    return f" {last} ".join(part for part in parts if part)


def require_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Raise a `UserError` that lists the choices, unless `value` is one of them. `what` names the option."""
    options = list(choices)
    if value not in options:
        raise UserError(f"unknown {what} {value!r}; choose from {', '.join(options)}")


@contextmanager
def reading(origin: object) -> Iterator[None]:
    """Turn any failure to read inside this block into a `UserError` that starts with `origin`, such as a path."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{origin}: {error}") from error
    except OSError as error:
        raise UserError(f"{origin}: cannot be read ({error.strerror or error}); check the path") from error
    except DAMAGED_FILE_ERRORS as error:
        raise UserError(f"{origin}: damaged or truncated ({error}); save or fetch it again") from error
