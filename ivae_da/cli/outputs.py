"""The files that commands write, and read back."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ivae_da.cli.parser import given
from ivae_da.data.dataset import Dataset
from ivae_da.data.metadata import typed
from ivae_da.data.readers import images, pictures
from ivae_da.data.readers.arrays import load_npy
from ivae_da.data.readers.table import NAME_COLUMNS, TextFile, read_table, read_words, table_content
from ivae_da.errors import UserError, reading
from ivae_da.figures import canvas, examples
from ivae_da.files import write_array
from ivae_da.models.latents import OTHER_COLUMNS
from ivae_da.run import Run
from ivae_da.settings import SIDE_FILES, DataOptions, data_fields

PICTURES = tuple(f".{kind}" for kind in canvas.FORMATS)
RUNS = Path("runs")


def inputs_of(arguments: Namespace, run: Run | None = None) -> list[Any]:
    """Every file or folder that the command, or the run, reads its data from."""
    stored = [run.settings[name] for name in ("data", *SIDE_FILES)] if run else []
    return [*stored, *(getattr(arguments, name, None) for name in ("data", *SIDE_FILES, "image", "latents", "a", "b"))]


def require_output(path: Path, suffixes: tuple[str, ...], *inputs: str | Path | None) -> None:
    """Refuse before the work starts, not after."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(f"--out {path} must be a file ending in {' or '.join(suffixes)}")
    if path.exists() and any(
        file.samefile(path) for given in inputs if given for file in _files_read(Path(given), path.suffix)
    ):
        raise UserError(f"--out {path} is also an input, and would be lost; choose another name")


def _files_read(source: Path, suffix: str) -> list[Path]:
    """The source itself, or for a folder its images with that suffix."""
    source = source.expanduser()
    if source.is_dir() and suffix.lower() in pictures.SUFFIXES:
        files = [source / name for name in images.walk(source) if name.lower().endswith(suffix.lower())]
    else:
        files = [source]
    return [file for file in files if file.is_file()]


@contextmanager
def new_run_folder(stem: str) -> Iterator[Path]:
    """Claim the first free runs/STEM-N by making it. It goes again if nothing is written there."""
    made_parent = not RUNS.exists()
    for number in itertools.count(1):
        with suppress(FileExistsError):
            (folder := RUNS / f"{stem}-{number}").mkdir(parents=True)
            break
    try:
        yield folder
    finally:
        with suppress(OSError):
            folder.rmdir()
            if made_parent:
                RUNS.rmdir()


def write_items(path: Path, rows: np.ndarray, names: list[str], title: str) -> None:
    """Rows of items as a picture, or as an array."""
    if path.suffix.lower() == ".npy":
        write_array(path, rows)
    else:
        canvas.save(examples.rows_figure(list(torch.from_numpy(rows)), names, title), path)


def read_latents(path: Path, names: list[str]) -> np.ndarray:
    """Without the further columns that `encode` may have added to a CSV file."""
    with reading(path):
        if path.suffix.lower() != ".csv":
            return load_npy(path)
        content = table_content(path)
        header = [name.removeprefix("'") for name in TextFile(content, NAME_COLUMNS).names]
        if set(names) <= set(header):
            columns = dict(zip(header, read_words(content).values()))
            return np.column_stack([typed(columns[name]) for name in names])
        table, count = read_table(content, DataOptions()), len(names)
        are_added = all(name.startswith("sd_") or name in OTHER_COLUMNS for name in table.names[count:])
        return table.numbers[:, :count] if are_added else table.numbers


def read_data(run: Run, arguments: Namespace, **unless_given: Any) -> Dataset:
    """Of a table that is new to the run, say which columns were taken, or how it was joined."""
    data = run.read(arguments.data, **(unless_given | given(arguments, data_fields())))
    if arguments.metadata or (arguments.data and (data.columns or data.file_names)):
        print(data.describe(), file=sys.stderr)
    return data
