"""Items that come one by one: a list of images, arrays or paths, or a torch `Dataset`."""

import io
import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ivae_da.data.limits import check_bytes
from ivae_da.data.readers import pictures
from ivae_da.data.readers.arrays import as_array, assign_roles
from ivae_da.data.readers.pictures import Siblings, pictures_in
from ivae_da.data.readers.stacking import stack_pictures
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.settings import DataOptions


def is_item(value: Any) -> bool:
    """Whether a table's cell holds a whole item. Hugging Face's sets store an image's file as {"bytes": ...}."""
    is_file = isinstance(value, Mapping) and isinstance(value.get("bytes"), bytes)
    return is_file or isinstance(value, Image.Image | np.ndarray | Tensor)


class _Entries:
    """The items of a set whose entries are items, (item, label) pairs or mappings. It notes each label on the way."""

    def __init__(self, dataset: Any, options: DataOptions) -> None:
        self.entries, self.options = list(dataset) if hasattr(dataset, "__iter__") else dataset, options
        self.labels: dict[int, Any] = {}
        self.has_more, self.has_keys, self.siblings = False, False, Siblings()

    def item(self, place: int) -> Any:
        entry = self.entries[place]
        if isinstance(entry, Mapping) and not is_item(entry):
            roles = assign_roles({key: np.shape(value) for key, value in entry.items()}, self.options, per_item=True)
            self.has_keys = True
            self.has_more |= len(entry) > len(roles.keys() & {"x", "y"})
            entry = tuple(entry[roles[role][""]] for role in ("x", "y") if role in roles)
        is_pair = isinstance(entry, tuple | list) and bool(entry) and (is_item(entry[0]) or _is_path(entry[0]))
        item, *rest = entry if is_pair else [entry]
        if rest and as_array(rest[0]).size == 1:
            self.labels[place] = as_array(rest.pop(0)).item()
        self.has_more |= bool(rest)
        return item


def read_items(dataset: Any, options: DataOptions) -> Records:
    """Each image is brought to its size as it comes, so large ones are never all in memory."""
    if isinstance(dataset, torch.utils.data.DataLoader):
        raise UserError("a DataLoader gives batches, and not items; pass its .dataset")
    entries = _Entries(dataset, options)
    if not (places := range(len(entries.entries))):
        raise UserError("it is empty; give at least one item")
    first = entries.item(0)
    if _is_path(first):
        paths = [readable(str(entries.item(place))) for place in places]
        records = stack_pictures([(path, partial(_pictures, entries, i)) for i, path in enumerate(paths)], options)
    elif isinstance(first, Image.Image | Mapping):
        records = stack_pictures([(f"item {i}", partial(_pictures, entries, i)) for i in places], options)
        records.file_names = None
    else:
        check_bytes((len(places),), as_array(first).nbytes)
        arrays = (as_array(entries.item(place)) for place in places)
        records = Records(as_array([array.tolist() if array.dtype == object else array for array in arrays]))
    if len(entries.labels) == len(places):
        records.y = np.array([entries.labels[place] for place in records.sources or places])
    if isinstance(classes := getattr(dataset, "classes", None), list):  # as torchvision's sets have
        records.label_names = dict(enumerate(map(str, classes)))
    if entries.has_keys:
        records.heeded.add("keys")
    if entries.has_more:
        records.notes.append("each entry's parts other than its item and one label are ignored")
    return records


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _pictures(entries: _Entries, place: int) -> Iterable[pictures.Picture]:
    item = entries.item(place)
    if _is_path(item):
        return pictures_in(Path(item).expanduser(), entries.siblings)
    if isinstance(item, Image.Image):
        return [pictures.from_pillow(item)]
    if is_item(item) and isinstance(item, Mapping):
        return pictures_in(io.BytesIO(item["bytes"]), entries.siblings)
    raise UserError(f"it is a {type(item).__name__}, among images or paths; give items of one kind")
