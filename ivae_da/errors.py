"""The errors that reach a user as one message, without a traceback."""

import csv
import lzma
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

LISTED = 12

UNPACKING_ERRORS = zipfile.BadZipFile, zlib.error, lzma.LZMAError


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class TrainingStopped(RuntimeError):
    """Training ended early. The last good checkpoint is kept."""

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class TrainingFailed(UserWarning):
    """Training ended with a model that is of little use. The message names the remedy."""


class CopiesAcrossSplit(UserWarning):
    """Held-out items have near copies among the training ones."""


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:LISTED]) + (f" and {len(names) - LISTED:,} more" if len(names) > LISTED else "")


def in_prose(names: Sequence[str], last: str = "and") -> str:
    """As in "a, b and c"."""
    if len(names) > LISTED:
        return listed(names)
    return f" {last} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def require_choice(what: str, value: object, choices: Iterable[str]) -> None:
    options = list(choices)
    if value not in options:
        raise UserError(f"unknown {what} {value!r}; choose from {', '.join(options)}")


@contextmanager
def reading(origin: object) -> Iterator[None]:
    """Turn every failure to read into one message that names the source."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{origin}: {error}") from error
    except OSError as error:
        raise UserError(f"{origin}: cannot be read ({error.strerror or error}); check the path") from error
    except (ValueError, EOFError, *UNPACKING_ERRORS, csv.Error, tokenize.TokenError) as error:
        raise UserError(f"{origin}: damaged or truncated ({error}); save or fetch it again") from error
