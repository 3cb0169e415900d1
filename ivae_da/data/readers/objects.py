"""Items that come one by one: a list of images, arrays or paths, or a torch `Dataset`."""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from ivae_da.data.limits import check_bytes
from ivae_da.data.readers import pictures
from ivae_da.data.readers.arrays import as_array
from ivae_da.data.readers.keys import assign_roles
from ivae_da.data.readers.stacking import Opener, stack_pictures
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.settings.data import DataOptions


def is_item(value: Any) -> bool:
    """Whether a table's cell holds a whole item. Hugging Face's sets store an image's file as {"bytes": ...}."""
    is_file = isinstance(value, Mapping) and isinstance(value.get("bytes"), bytes)
    return is_file or isinstance(value, Image.Image | np.ndarray | Tensor)


def read_dataset(dataset: Any, options: DataOptions) -> Records:
    """Each entry is an item, an (item, label) pair, or a mapping with the usual keys. It is read once, whole."""
    is_indexed = hasattr(dataset, "__len__") and not hasattr(dataset, "__iter__")
    entries: Iterable[Any] = (dataset[i] for i in range(len(dataset))) if is_indexed else dataset
    items, labels, notes = [], [], set()
    for entry in entries:
        if isinstance(entry, Mapping) and not is_item(entry):
            roles = assign_roles({key: np.shape(value) for key, value in entry.items()}, options)
            entry = tuple(entry[roles[role][""]] for role in ("x", "y") if role in roles)
        is_pair = isinstance(entry, tuple | list) and bool(entry) and (is_item(entry[0]) or isinstance(entry[0], str))
        item, *rest = entry if is_pair else [entry]
        if rest and np.size(as_array(rest[0])) == 1:
            labels.append(as_array(rest.pop(0)).item())
        if rest:
            notes.add("each entry's parts other than its item and one label are ignored")
        items.append(item)
        if hasattr(item, "nbytes"):
            check_bytes((len(items),), item.nbytes)
    records = read_items(items, options)
    records.y = np.array(labels) if len(labels) == len(items) else None
    if isinstance(classes := getattr(dataset, "classes", None), list):  # as torchvision's sets have
        records.label_names = dict(enumerate(map(str, classes)))
    records.notes += notes
    return records


def read_items(items: list[Any], options: DataOptions) -> Records:
    if not items:
        raise UserError("it is empty; give at least one item")
    if not isinstance(items[0], Image.Image | Mapping | str | os.PathLike):
        arrays = [as_array(item.tolist() if getattr(item, "dtype", None) == object else item) for item in items]
        return Records(as_array(arrays))
    records = stack_pictures([_opener(item, number) for number, item in enumerate(items)], options)
    if not all(isinstance(item, str | os.PathLike) for item in items):
        records.file_names = None
    return records


def _opener(item: Any, number: int) -> tuple[str, Opener]:
    if isinstance(item, str | os.PathLike):
        return readable(os.fspath(item)), lambda: pictures.from_path(Path(item).expanduser())
    if isinstance(item, Image.Image):
        return f"image {number}", lambda: [pictures.from_pillow(item)]
    if is_item(item) and isinstance(item, Mapping):
        return f"image {number}", lambda: pictures.from_file(io.BytesIO(item["bytes"]))
    raise UserError(f"item {number} is a {type(item).__name__}, among images or paths; give items of one kind")
