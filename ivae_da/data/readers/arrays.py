"""Read containers of named arrays, in memory or as `.npy` and `.npz` files, and give each array its role.

The roles are x for the items, y for their labels, a for the user's own views, z and z_names for true latents, and the
groups and the masks.
"""

import math
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ivae_da.data.labels import as_text
from ivae_da.data.limits import check_bytes, is_large
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.records import Records, follows
from ivae_da.data.rules import Rule
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions

Fetch = Callable[[str, str], Any]  # from a key and its role, to an array or `OnDisk`
Shapes = Mapping[str, tuple[int, ...]]  # of a container's arrays, by their keys
Roles = dict[str, dict[str, str]]  # the stored keys, by role and then by split ("" for none)

# The keys under which each role is sought, its own name first.
ALIASES = {
    "x": ("x", "images", "imgs", "image", "img"),
    "y": ("y", "labels", "label", "targets", "target"),
    "a": ("a",),
    "z": ("z", "latents_values"),
    "z_names": ("z_names",),
}
CLASS_NAMES = ("y_names", "classes", "class_names", "label_names", "target_names")
SPLITS = {"train": "train|training", "val": "val|valid|validation", "test": "test|testing"}
SPLIT_ORDER = ("", "train", "val", "test")
DSPRITES_FACTORS = ["colour", "shape", "scale", "orientation", "pos_x", "pos_y"]
DOMINANCE = 4  # an array with this many times the values of any other is taken for the items
LISTED_KEYS = 20  # in a message


def library(name: str, extra: str) -> ModuleType:
    """Import a module that only some formats need, or say which of this package's extras installs it."""
    try:
        return import_module(name)
    except ImportError as error:
        raise UserError(
            f"this kind of file needs the extra `{extra}`; run `pip install {name.partition('.')[0]}`"
        ) from error


def as_array(values: Any) -> np.ndarray:
    """Return a tensor, a list or the like as a NumPy array. Refuse masked values and ragged lists."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        raise UserError(
            f"{np.ma.count_masked(values):,} values are masked; fill them with .filled(), or drop their rows"
        )
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise UserError("the items have different shapes; give one array") from error


def with_gaps(values: Any) -> np.ndarray:
    """Return labels or measurements as a NumPy array, with None for a masked entry."""
    return np.where(values.mask, np.array(None), values.data) if np.ma.is_masked(values) else as_array(values)


def read_mapping(arrays: Mapping[str, Any], options: DataOptions) -> Records:
    """Read a dict of arrays, tensors or lists."""

    def shape_of(value: Any) -> tuple[int, ...]:
        if hasattr(value, "shape"):
            return tuple(value.shape)
        return (len(value),) if isinstance(value, Sized) else ()

    def fetch(key: str, role: str) -> np.ndarray:
        return with_gaps(arrays[key]) if role == "y" else as_array(arrays[key])

    return read_container({str(key): shape_of(value) for key, value in arrays.items()}, fetch, options)


def read_container(shapes: Shapes, fetch: Fetch, options: DataOptions) -> Records:
    """Read any container of named arrays, fetching only those that are of use. Validation and test rows come last."""
    roles = assign_roles(shapes, options)
    container = _Container(roles, fetch)
    records = Records(
        container.joined_items(),
        container.joined("y"),
        a=container.joined("a"),
        z=container.joined("z"),
        groups=container.joined("groups"),
        masks=container.joined("masks"),
        test_rows=container.test_rows,
        heeded={"keys"},
    )
    used = container.used

    names_key = next((key for key in CLASS_NAMES if key in shapes), None)
    if names_key and records.y is not None and follows(options, Rule.READ_CLASS_NAMES):
        with suppress(UserError):  # a pickle, which stays closed
            records.label_names = _label_names(records.y, as_text(np.ravel(fetch(names_key, "y"))).tolist())
        if records.label_names:
            used.add(names_key)

    z_names = container.joined("z_names")
    if z_names is not None:
        records.z_names = as_text(z_names.ravel()).tolist()
    elif "latents_values" in used and records.z is not None and records.z.shape[1:] == (len(DSPRITES_FACTORS),):
        first = 1 if np.ptp(records.z[:, 0]) == 0 else 0  # in dSprites itself, the colour is always white
        records.z, records.z_names = records.z[:, first:], DSPRITES_FACTORS[first:]

    for key, shape in shapes.items():
        if shape == (len(records),) and key not in roles.get("y", {}).values():
            with suppress(ValueError):  # a pickle, which stays closed
                records.extras[key] = fetch(key, "y")

    chosen = [f"{role} from {', '.join(keys.values())}" for role, keys in roles.items() if set(keys.values()) <= used]
    records.notes.append(f"read {'; '.join(chosen)}")
    if unused := [key for key in shapes if key not in used]:
        records.notes.append(f"unused keys: {', '.join(unused)}; give one a role with --keys")
    return records


class _Container:
    """The arrays of each role, with their splits joined in one order. It notes in `used` which keys it has fetched."""

    def __init__(self, roles: Roles, fetch: Fetch) -> None:
        self.roles = roles
        self.fetch = fetch
        self.splits = sorted(roles["x"], key=SPLIT_ORDER.index)
        self.items = {split: fetch(roles["x"][split], "x") for split in self.splits}
        self.used = set(roles["x"].values())

    @property
    def test_rows(self) -> int:
        """The number of validation and test rows, which are held out if there are training rows too."""
        if self.splits[0] not in ("", "train"):
            return 0
        return sum(len(self.items[split]) for split in self.splits[1:])

    def joined_items(self) -> Any:
        return _concatenated({self.roles["x"][split]: items for split, items in self.items.items()})

    def joined(self, role: str) -> Any:
        """Return a role's array for all the items, or None if it has none."""
        keys = self.roles.get(role, {})
        if "" in keys and ("" not in self.splits or role == "z_names"):  # one array serves all the splits
            self.used.add(keys[""])
            return self.fetch(keys[""], role)
        parts = {split: self.fetch(keys[split], role) for split in self.splits if split in keys}
        if not parts:
            return None
        self.used.update(keys[split] for split in parts)
        if len(self.splits) > 1:
            self._require_matching(role, parts)
        if len(parts) < len(self.splits):  # a split without labels
            filled = [parts.get(split, np.full(len(self.items[split]), None)) for split in self.splits]
            return np.concatenate([part.ravel() for part in filled])
        return _concatenated({keys[split]: part for split, part in parts.items()})

    def _require_matching(self, role: str, parts: dict[str, Any]) -> None:
        """Refuse parts that do not have a row for each item of each split. Only plain labels may lack a split."""
        for split, items in self.items.items():
            items_key = self.roles["x"][split]
            if split not in parts:
                if role == "y" and all(part.size == len(part) for part in parts.values()):
                    continue
                raise UserError(f"{items_key} has no {role}; give one for every split, or choose arrays with --keys")
            if parts[split].shape[:1] != items.shape[:1]:
                key = self.roles[role][split]
                raise UserError(f"{key} has shape {parts[split].shape}, but {items_key} has {items.shape}")


def _concatenated(parts: dict[str, Any]) -> Any:
    """Join arrays, given by their keys, along their first axis. If any is on the disk, so is the result."""
    (first_key, first), *rest = parts.items()
    if not rest:
        return first
    for key, part in rest:
        if not part.ndim or first.shape[1:] != part.shape[1:]:
            raise UserError(f"{first_key} has shape {first.shape}, but {key} has {part.shape}")
        if part.ndim > 1 and (first.dtype.kind == "f") != (part.dtype.kind == "f"):
            raise UserError(f"{first_key} is {first.dtype}, but {key} is {part.dtype}; save both alike")
    if any(isinstance(part, OnDisk) for part in parts.values()):
        return OnDisk([piece for part in parts.values() for piece in getattr(part, "parts", [part])])
    check_bytes((sum(map(len, parts.values())), *first.shape[1:]), first.itemsize)
    return np.concatenate(list(parts.values()))


def _label_names(y: np.ndarray, names: list[str]) -> dict[int, str] | None:
    """Return the name of each label, which counts from 0, or from 1 as in MATLAB. None if the names do not fit."""
    if y.dtype.kind in "SU" or len(set(names)) < len(names) or "" in names:
        return None
    is_one_hot = y.ndim == 2 and y.shape[1] == len(names) > 1
    cells = [] if is_one_hot else y.ravel().tolist()
    labels = {cell for cell in cells if isinstance(cell, int | float) and cell >= 0}
    for first in (0, 1):
        numbered = dict(enumerate(names, first))
        if labels <= numbered.keys():
            return numbered
    return None


def assign_roles(shapes: Shapes, options: DataOptions, per_item: bool = False) -> Roles:
    """Give the keys their roles: by --keys, else by their usual names, and else the items by their size.

    With `per_item`, the shapes are those of one item's parts.
    """
    given = options.chosen_keys
    wanted = {
        **ALIASES,
        **{role: (key,) for role, key in (("groups", options.groups), ("masks", options.masks)) if key},
    }
    roles: Roles = {}
    for role, aliases in wanted.items():
        if role not in given:
            roles[role] = next(filter(None, (in_splits(shapes, name) for name in aliases)), {})
        elif given[role] in shapes:
            roles[role] = {"": given[role]}
        elif given[role]:  # an empty key leaves the role unused
            roles[role] = in_splits(shapes, given[role])
            if not roles[role]:
                raise UserError(f"it has no key {given[role]!r}; it has {_listed(shapes)}")
    if not roles.get("x"):
        roles["x"] = {"": _largest(shapes)}
    item_keys = roles["x"].values()
    counts = {side for key in item_keys for side in (*shapes[key][:1], *shapes[key][-1:])}  # MATLAB's items run last

    def fits(role: str, key: str) -> bool:
        """Check a key's shape if it is only an alias, since `labels` may also hold the names of the classes."""
        if key in item_keys:
            return False
        is_alias = role not in given and any(alias in key.lower() for alias in ALIASES.get(role, ())[1:])
        return per_item or not is_alias or (len(shapes[key]) <= 2 and not counts.isdisjoint(shapes[key]))

    return {
        role: keys
        for role, keys in roles.items()
        if role == "x" or (keys and all(fits(role, key) for key in keys.values()))
    }


def in_splits(shapes: Shapes, name: str) -> dict[str, str]:
    """Return the keys of one name by their splits, as in x, x_train, train_x, or train/x in a file with groups."""
    stem = re.escape(name)
    patterns = {split: rf"{stem}[_/-]?({words})|({words})[_/-]?{stem}" for split, words in SPLITS.items()}
    found = {}
    for split, pattern in {"": stem, **patterns}.items():
        if keys := [key for key in shapes if re.fullmatch(pattern, key, re.IGNORECASE)]:
            found[split] = name if name in keys else keys[0]
    if "" in found and "train" in found:  # the whole, and its parts again
        return {"": found[""]}
    return found


def _largest(shapes: Shapes) -> str:
    """Return the key of the only array, or of the one that is the largest by far."""
    keys = sorted(shapes, key=lambda key: -math.prod(shapes[key]))
    if len(keys) == 1:
        return keys[0]
    if keys:
        largest, second = shapes[keys[0]], shapes[keys[1]]
        if len(largest) > 1 and math.prod(largest) >= DOMINANCE * math.prod(second):
            return keys[0]
    raise UserError(f"it has the keys {_listed(shapes)}; name the items x, or say which they are with --keys x=KEY")


def _listed(shapes: Shapes) -> str:
    return ", ".join(f"{key!r} {shape}" for key, shape in list(shapes.items())[:LISTED_KEYS]) or "none"


def open_npy(path: Path) -> np.ndarray:
    """Map an .npy file without reading it, so that an array past the limits is refused at once."""
    with _refusing_pickles():
        return np.lib.format.open_memmap(path, "r")


def load_npy(path: Path) -> np.ndarray:
    """Read an .npy file into memory."""
    array = open_npy(path)
    check_bytes(array.shape, array.itemsize)
    return np.array(array)


def read_npy(path: Path, options: DataOptions) -> Records:
    """Read an .npy file of items. One that is too large for memory stays on the disk."""
    array = open_npy(path)
    check_item_shape(array.shape, options)
    return Records(OnDisk([array]) if is_large(array.shape, array.dtype) else load_npy(path))


def read_npz(path: Path, options: DataOptions) -> Records:
    """Read an .npz file, unpacking only the arrays that are of use."""
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        shapes = {key: _member_shape(archive, name) for key, name in members.items()}

        def fetch(key: str, role: str) -> np.ndarray:
            value_bytes = archive.getinfo(members[key]).file_size // max(1, math.prod(shapes[key]))
            check_bytes(shapes[key], max(1, value_bytes))
            if role == "x" and len(shapes[key]) > 1:
                check_item_shape(shapes[key], options)
            with archive.open(members[key]) as file, _refusing_pickles():
                return np.lib.format.read_array(file, allow_pickle=False)

        return read_container(shapes, fetch, options)


def _member_shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """Read a member's shape from its header. `np.load` would unpack all of it, at about 0.2 GB a second."""
    if not name.endswith(".npy"):
        return ()
    with archive.open(name) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)[0]
        return np.lib.format.read_array_header_2_0(file)[0]


@contextmanager
def _refusing_pickles() -> Iterator[None]:
    """Turn NumPy's refusal of an array of objects into a message for the user."""
    try:
        yield
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise UserError(
            "it holds pickled objects, which are never loaded; save arrays of numbers or strings"
        ) from error
