"""The files that commands write, and read back."""

import csv
import io
import itertools
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ivae_da.data import Dataset
from ivae_da.data.loading import reading
from ivae_da.data.readers import images, pictures
from ivae_da.data.readers.numpy_files import load_npy
from ivae_da.data.readers.table import read_table
from ivae_da.errors import UserError
from ivae_da.figures import canvas, examples
from ivae_da.run import Run
from ivae_da.settings.data import DataOptions
from ivae_da.system.files import atomic_write, write_array

PICTURES = tuple(f".{kind}" for kind in canvas.FORMATS)
RUNS = Path("runs")


def inputs_of(arguments: Namespace, run: Run | None = None) -> list[Any]:
    """Every file or folder that the command, or the run, reads its data from."""
    stored = [run.settings[name] for name in ("data", "groups")] if run else []
    return [*stored, *(getattr(arguments, name, None) for name in ("data", "groups", "image", "latents", "a", "b"))]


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


def as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def write_latents_csv(path: Path, z: np.ndarray, names: list[str], data: Dataset, rows: list[int]) -> None:
    with atomic_write(path) as file:
        # The byte order mark makes Excel read names that are not ASCII correctly; plain files go without.
        is_ascii = all(name.isascii() for name in [*(data.file_names or []), *data.classes, *names])
        text = io.TextIOWrapper(file, "utf-8" if is_ascii else "utf-8-sig", "replace", newline="")
        writer = csv.writer(text)
        labels = data.label_names(torch.tensor(rows))
        leading = ["file" if data.file_names else "index", *(["label"] if labels else [])]
        writer.writerow(leading + list(map(as_text, names)))
        for place, (row, values) in enumerate(zip(rows, z)):
            label = [as_text(labels[place])] if labels else []
            writer.writerow([as_text(data.file_names[row]) if data.file_names else row, *label, *map(str, values)])
        text.detach()


def read_latents(path: Path, count: int) -> np.ndarray:
    """Without the further columns that `encode` may have added to a CSV file."""
    with reading(path):
        if path.suffix.lower() == ".csv":
            table = read_table(path, DataOptions())
            are_added = all(name.startswith("sd_") or name == "log_likelihood" for name in table.names[count:])
            return table.numbers[:, :count] if are_added else table.numbers
        return load_npy(path)
