"""The files that commands write, and read back."""

import csv
import io
from pathlib import Path

import numpy as np

from ivae_da.data import Dataset
from ivae_da.data.arrays import read_array
from ivae_da.data.loading import reading
from ivae_da.data.table import read_table
from ivae_da.errors import UserError
from ivae_da.files import atomic_write


def require_output(path: Path, suffixes: tuple[str, ...], *inputs: str | Path | None) -> None:
    """Refuse before the work starts, not after."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UserError(f"--out {path} must be a file ending in {' or '.join(suffixes)}")
    if any(Path(given).resolve() == path.resolve() for given in inputs if given):
        raise UserError(f"--out {path} is also an input, and would be lost; choose another name")


def write_array(path: Path, array: np.ndarray) -> None:
    with atomic_write(path) as file:
        np.save(file, array)


def as_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")) else cell


def write_latents_csv(path: Path, z: np.ndarray, data: Dataset, rows: list[int]) -> None:
    with atomic_write(path) as file:
        # The byte order mark makes Excel read names that are not ASCII correctly; plain files go without.
        is_ascii = all(name.isascii() for name in [*(data.file_names or []), *data.classes])
        text = io.TextIOWrapper(file, "utf-8" if is_ascii else "utf-8-sig", "replace", newline="")
        writer = csv.writer(text)
        labels = None if data.y is None else data.y.tolist()
        leading = ["file" if data.file_names else "index", *(["label"] if labels else [])]
        writer.writerow(leading + [f"z{i + 1}" for i in range(z.shape[1])])
        for row, values in zip(rows, z):
            label = [as_text(data.classes[labels[row]])] if labels else []
            writer.writerow([as_text(data.file_names[row]) if data.file_names else row, *label, *map(str, values)])
        text.detach()


def read_latents(path: Path) -> np.ndarray:
    with reading(path):
        if path.suffix.lower() == ".csv":
            return read_table(path, ("file", "index", "label")).numbers
        with path.open("rb") as file:
            return read_array(file)
