"""Recognise a table whose rows are images, as Kaggle saves MNIST: a label, and then a square number of pixels."""

import math
import re

import numpy as np

from ivae_da.data.limits import MIN_SIDE
from ivae_da.data.readers.idx import emnist_classes
from ivae_da.data.readers.table import Table
from ivae_da.data.records import Records
from ivae_da.errors import UserError

PIXEL_NAME = re.compile(r"(?:pixel|pix|px)[ _.]?(\d+)|(\d+)x(\d+)", re.IGNORECASE)
EXAMINED_ROWS = 256
SMOOTHNESS = 0.2  # in a picture, neighbouring values differ by at least this share less than any two do


def take_rows_as_images(records: Records, table: Table, file_name: str) -> None:
    """Make the records' items images (N, H, H) if the table's rows are such, and else leave them as vectors."""
    width = table.numbers.shape[1]
    side = math.isqrt(width)
    spare = width - side * side  # one column that is not a pixel may hold the labels, if no other does
    if side < MIN_SIDE or spare > (1 if records.y is None else 0):
        return
    named = _named_pixels(table.names)
    in_place = list(range(spare, width))
    order = named if len(named) == side * side else in_place
    labels = table.numbers[:, min(set(range(width)) - set(order))] if spare else None
    pixels = _as_pixels(table.numbers[:, spare:] if order == in_place else table.numbers[:, order])
    if pixels is None or (labels is not None and (labels % 1).any()):
        return
    images = pixels.reshape(-1, side, side)
    has_other_names = table.has_header and len(named) < side * side and not all(map(str.isdigit, table.names))
    if has_other_names and not _is_smooth(images):
        records.notes.append(f"rows are read as vectors; if they are images, pass --image-size {side}")
        return

    if labels is not None:
        if not table.has_header and not labels.any() and len(np.unique(pixels[:, -1])) > 1:
            raise UserError("the labels seem to be in the last column; put them first, or name it `label`")
        records.y = labels
        records.notes.append("labels come from the one column that is not a pixel")
    if order != sorted(order):
        records.notes.append("the pixels are put in the order of their columns' names")
    records.x = images
    records.label_names = emnist_classes(file_name)
    records.transposed = records.label_names is not None
    records.notes.append(f"rows are read as {side}x{side} images; pass --vectors if they are not")
    if not records.transposed and not table.has_header:
        records.notes.append("if the preview lies on its side, as Kaggle's EMNIST does, pass --transpose")


def _named_pixels(names: list[str]) -> list[int]:
    """Return the columns that are named as pixels, such as pixel7 or 3x4, in the order of those numbers."""
    positions = {}
    for column, name in enumerate(names):
        if match := PIXEL_NAME.fullmatch(name):
            positions[column] = tuple(int(number) for number in match.groups() if number)
    return sorted(positions, key=lambda column: positions[column])


def _as_pixels(values: np.ndarray) -> np.ndarray | None:
    """Return values as bytes if they are whole numbers up to 255, as they are if they lie in [0, 1], and else None."""
    if values.min() < 0 or values.max() > 255:
        return None
    as_bytes = values.astype(np.uint8)
    if (as_bytes == values).all():
        return as_bytes
    return values if values.max() <= 1 else None


def _is_smooth(images: np.ndarray) -> bool:
    """Return whether a value is more like its neighbours than like any other, as in a picture and not in counts."""
    values = images[:EXAMINED_ROWS].astype(np.float32)
    values -= values.mean(0)
    between_neighbours = np.mean([np.square(np.diff(values, axis=axis)).mean() for axis in (1, 2)])
    shuffled = np.random.default_rng(0).permutation(values.reshape(len(values), -1), axis=1)
    between_any = np.square(np.diff(shuffled)).mean()
    return bool(between_neighbours < (1 - SMOOTHNESS) * between_any)
