"""What the commands share: reading the data that their flags name, guarding the user's files, and printing."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ivae_da import api
from ivae_da.cli.parser import given
from ivae_da.errors import UserError, wrapped
from ivae_da.run import Run
from ivae_da.settings import SIDE_FILES, data_fields

if TYPE_CHECKING:
    from ivae_da.data.dataset import Dataset

PICTURES = tuple(f".{image_format}" for image_format in api.IMAGE_FORMATS)
RUNS = Path("runs")  # holds the runs that are given no --out
DATA_FLAGS = ("data", *SIDE_FILES)
INPUT_FLAGS = (*DATA_FLAGS, "image", "latents", "a", "b", "examples", "to")  # all that may name a file to read


def read_data(run: Run, arguments: Namespace, **unless_given: Any) -> "Dataset":
    """Read `--data`, or else the run's own data, with the data options among the flags and then `unless_given`.

    If the files or the table are new to the run, say how they were read and joined.
    """
    data = run.read(arguments.data, **(unless_given | given(arguments, data_fields())))
    if arguments.metadata or (arguments.data and (data.columns or data.file_names)):
        print(data.describe(), file=sys.stderr)
    return data


def inputs_of(arguments: Namespace, run: Run | None = None) -> list[Any]:
    """Return every file or folder that the command, or the run, reads. Some entries are None."""
    of_run = [run.settings[name] for name in DATA_FLAGS] if run else []
    return of_run + [getattr(arguments, name, None) for name in INPUT_FLAGS]


def refuse_unused(names: Iterable[str], reason: str) -> None:
    """Refuse the first of these flags, if there is one. The user gave them where they have no effect."""
    for name in names:
        raise UserError(f"--{name.replace('_', '-')} does not apply {reason}; drop it")


def require_output(path: Path, suffixes: tuple[str, ...], inputs: Iterable[str | Path | None] = ()) -> None:
    """Refuse an output file that has none of these suffixes, or that is one of the inputs. Call it before the work."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(f"--out {path} must be a file ending in {' or '.join(suffixes)}")
    if not path.exists():
        return
    for source in filter(None, inputs):
        if any(file.samefile(path) for file in api.files_read(source, path.suffix)):
            raise UserError(f"--out {path} is also an input, and would be lost; choose another name")


def require_outputs(folder: Path, names: Iterable[str], inputs: list[Any]) -> None:
    """Refuse an output folder that is a file, or in which a file of one of these names is one of the inputs."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out {folder} must be a folder")
    for name in names:
        require_output(folder / name, (Path(name).suffix.lower(),), inputs)


@contextmanager
def new_run_folder(stem: str) -> Iterator[Path]:
    """Claim the first free runs/STEM-N by making it. It is removed again if nothing is written there."""
    made_parent = not RUNS.exists()
    for number in itertools.count(1):
        folder = RUNS / f"{stem}-{number}"
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    try:
        yield folder
    finally:
        with suppress(OSError):  # a folder that is not empty stays
            folder.rmdir()
            if made_parent:
                RUNS.rmdir()


def print_wrapped(result: object) -> None:
    """Print a result's sentences, with each line wrapped to the width of a terminal."""
    print(wrapped(str(result)))


def print_paths(paths: Iterable[Path]) -> None:
    """Print the paths that a command has written, one on each line."""
    print(*paths, sep="\n")
