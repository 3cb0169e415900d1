"""Read items that come one by one: a list of images, arrays or paths, or a torch `Dataset`."""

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
from ivae_da.data.readers.arrays import as_array, assign_roles
from ivae_da.data.readers.opening import pictures_in
from ivae_da.data.readers.pictures import Picture, from_pillow
from ivae_da.data.readers.stacking import stack_pictures
from ivae_da.data.readers.tiff import Siblings
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.settings import DataOptions


def is_item(value: Any) -> bool:
    """Return whether a value is a whole item. Hugging Face's sets store an image's file as {"bytes": ...}."""
    is_file = isinstance(value, Mapping) and isinstance(value.get("bytes"), bytes)
    return is_file or isinstance(value, Image.Image | np.ndarray | Tensor)


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


class _Entries:
    """A set whose entries are items, (item, label) pairs or mappings. What else they hold is noted as they are read.

    Attributes:
        labels: The label of each entry that has one, by its place.
        has_keys: Whether entries are mappings, to which --keys applies.
        has_unused_parts: Whether entries hold more than an item and a label.
    """

    def __init__(self, dataset: Any, options: DataOptions) -> None:
        self.entries = list(dataset) if hasattr(dataset, "__iter__") else dataset
        self.options = options
        self.labels: dict[int, Any] = {}
        self.has_keys = False
        self.has_unused_parts = False
        self.siblings = Siblings()

    def item(self, place: int) -> Any:
        """Return an entry's item, and note its label."""
        entry = self.entries[place]
        if isinstance(entry, Mapping) and not is_item(entry):
            roles = assign_roles({key: np.shape(value) for key, value in entry.items()}, self.options, per_item=True)
            self.has_keys = True
            self.has_unused_parts |= len(entry) > len(roles.keys() & {"x", "y"})
            entry = tuple(entry[roles[role][""]] for role in ("x", "y") if role in roles)
        starts_with_item = isinstance(entry, tuple | list) and entry and (is_item(entry[0]) or _is_path(entry[0]))
        if not starts_with_item:
            return entry
        item, *rest = entry
        if rest and as_array(rest[0]).size == 1:
            self.labels[place] = as_array(rest.pop(0)).item()
        self.has_unused_parts |= bool(rest)
        return item

    def pictures(self, place: int) -> Iterable[Picture]:
        """Return the pictures of an entry whose item is a path, a PIL image or the bytes of a file."""
        item = self.item(place)
        if _is_path(item):
            return pictures_in(Path(item).expanduser(), self.siblings)
        if isinstance(item, Image.Image):
            return [from_pillow(item)]
        if is_item(item) and isinstance(item, Mapping):
            return pictures_in(io.BytesIO(item["bytes"]), self.siblings)
        raise UserError(f"it is a {type(item).__name__}, among images or paths; give items of one kind")


def read_items(dataset: Any, options: DataOptions) -> Records:
    """Read a sequence of entries. Each image is brought to its size as it comes, so large ones never fill memory."""
    if isinstance(dataset, torch.utils.data.DataLoader):
        raise UserError("a DataLoader gives batches, and not items; pass its .dataset")
    entries = _Entries(dataset, options)
    places = range(len(entries.entries))
    if not places:
        raise UserError("it is empty; give at least one item")
    first = entries.item(0)
    if _is_path(first):
        files = [(readable(str(entries.item(place))), partial(entries.pictures, place)) for place in places]
        records = stack_pictures(files, options)
    elif isinstance(first, Image.Image | Mapping):
        records = stack_pictures([(f"item {place}", partial(entries.pictures, place)) for place in places], options)
        records.file_names = None
    else:
        check_bytes((len(places),), as_array(first).nbytes)
        arrays = (as_array(entries.item(place)) for place in places)
        records = Records(as_array([array.tolist() if array.dtype == object else array for array in arrays]))

    if len(entries.labels) == len(places):
        records.y = np.array([entries.labels[place] for place in records.sources or places])
    classes = getattr(dataset, "classes", None)  # as torchvision's sets have
    if isinstance(classes, list):
        records.label_names = dict(enumerate(map(str, classes)))
    if entries.has_keys:
        records.heeded.add("keys")
    if entries.has_unused_parts:
        records.notes.append("each entry's parts other than its item and one label are ignored")
    return records
