"""What a CSV's columns mean: images in the Kaggle layout, or plain vectors."""

import math
from pathlib import Path

import numpy as np

from ivae_da.data.limits import MIN_SIDE
from ivae_da.data.readers.idx import emnist_classes
from ivae_da.data.readers.table import read_table
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

LABEL_COLUMNS = ("label", "labels", "class", "target")
NAME_COLUMNS = ("file", "filename", "path", "name", "id", "index")


def read_csv(path: Path, options: DataOptions) -> Records:
    chosen = [name for name in (options.label_column, options.groups) if name]
    table = read_table(path, [*LABEL_COLUMNS, *NAME_COLUMNS, *chosen])
    text = {name.lower(): column for name, column in table.text.items()}
    groups = text.pop((options.groups or "").lower(), None)
    if options.label_column and options.label_column.lower() not in text:
        raise UserError(f"it has no column {options.label_column!r}; it has {[*table.text, *table.names][:12]}")
    unnamed = [name for name in text if name not in NAME_COLUMNS]
    label = (options.label_column or "").lower() or next((name for name in LABEL_COLUMNS if name in text), None)
    label = label or (unnamed[0] if len(unnamed) == 1 else None)
    records = Records(table.numbers, text.pop(label or "", None), groups=groups)
    if table.has_header and len(set(table.names)) == len(table.names):
        records.columns = table.names
    if label:
        records.notes.append(f"labels come from {label!r}")
    if name := next((name for name in NAME_COLUMNS if name in text), None):
        records.file_names = text.pop(name).tolist()
    if text:
        records.notes.append(f"ignored the columns {list(text)}; choose labels with --label-column")
    if not options.vectors:
        _as_kaggle_images(records, path.name, table.has_header)
    return records


def read_factors(path: Path, file_names: list[str] | None) -> dict[str, np.ndarray]:
    """A CSV's columns of numbers by name. Rows follow the data's order, or its file names if both have them."""
    table = read_table(path, NAME_COLUMNS)
    numbers = table.numbers
    named = [column for name, column in table.text.items() if name.lower() in NAME_COLUMNS[:3]]
    if file_names and named:
        rows = {name: row for row, name in enumerate(named[0].tolist())}
        found = [rows.get(name, rows.get(Path(name).name)) for name in file_names]
        if None in found:
            raise UserError(f"it has no row for {file_names[found.index(None)]}; add one")
        numbers = numbers[np.array(found)]
    if len(set(table.names)) < len(table.names):
        raise UserError("two columns have the same name; rename one")
    return dict(zip(table.names, numbers.T))


def _as_kaggle_images(records: Records, file_name: str, has_header: bool) -> None:
    """Rows of a label and a square number of pixels become images."""
    width = records.x.shape[1]
    side = math.isqrt(width)
    extra = width - side * side
    if side < MIN_SIDE or extra > (records.y is None):
        return
    labels, pixels = records.x[:, 0], records.x[:, extra:]
    if pixels.min() < 0 or pixels.max() > 255 or (extra and (labels % 1).any()):
        return
    as_bytes = pixels.astype(np.uint8)
    if (as_bytes == pixels).all():
        pixels = as_bytes
    elif pixels.max() > 1:
        return
    if extra:
        if not has_header and not labels.any() and len(np.unique(pixels[:, -1])) > 1:
            raise UserError("the labels seem to be in the last column; put them first, or name it `label`")
        records.y = labels
    records.x = pixels.reshape(-1, side, side)
    records.label_names = emnist_classes(file_name)
    records.transposed = records.label_names is not None
    records.notes.append(f"rows are read as {side}x{side} images; pass --vectors if they are not")
    if not records.transposed and not has_header:
        records.notes.append("if the preview lies on its side, as Kaggle's EMNIST does, pass --transpose")
