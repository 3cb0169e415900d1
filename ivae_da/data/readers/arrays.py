"""Containers of named arrays, in memory or as `.npy` and `.npz` files, and the role of each array."""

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
from ivae_da.data.records import Records, rules_of
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions

DSPRITES_FACTORS = ["colour", "shape", "scale", "orientation", "pos_x", "pos_y"]
SPLIT_ORDER = ("", "train", "val", "test")

Fetch = Callable[[str, str], Any]  # from a key and its role, to an array or `OnDisk`

Shapes = Mapping[str, tuple[int, ...]]
Roles = dict[str, dict[str, str]]  # by role, then by split ("" for none), the stored key

ALIASES = {
    "x": ("x", "images", "imgs", "image", "img"),
    "y": ("y", "labels", "label", "targets", "target"),
    "a": ("a",),
    "z": ("z", "latents_values"),
    "z_names": ("z_names",),
}
CLASS_NAMES = ("y_names", "classes", "class_names", "label_names", "target_names")
SPLITS = {"train": "train|training", "val": "val|valid|validation", "test": "test|testing"}
DOMINANCE = 4  # the one large array has this many times the values of any other


def library(name: str, extra: str) -> ModuleType:
    """One that only some formats need."""
    try:
        return import_module(name)
    except ImportError as error:
        raise UserError(
            f"this kind of file needs the extra `{extra}`; run `pip install {name.partition('.')[0]}`"
        ) from error


def with_gaps(values: Any) -> np.ndarray:
    """For labels and measurements, where a masked entry is a missing one."""
    return np.where(values.mask, np.array(None), values.data) if np.ma.is_masked(values) else as_array(values)


def as_array(values: Any) -> np.ndarray:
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


def read_mapping(arrays: Mapping[str, Any], options: DataOptions) -> Records:
    shapes = {
        str(key): tuple(getattr(value, "shape", [len(value)] if isinstance(value, Sized) else []))
        for key, value in arrays.items()
    }
    return read_container(shapes, lambda key, role: (with_gaps if role == "y" else as_array)(arrays[key]), options)


def read_container(shapes: Shapes, fetch: Fetch, options: DataOptions) -> Records:
    """Only the arrays that have a role are fetched. Validation and test rows are held out."""
    roles = assign_roles(shapes, options)
    splits = sorted(roles["x"], key=SPLIT_ORDER.index)
    items = {split: fetch(roles["x"][split], "x") for split in splits}
    used = set(roles["x"].values())

    def joined(role: str) -> Any:
        keys = roles.get(role, {})
        if "" in keys and ("" not in splits or role == "z_names"):  # one for all the splits
            used.add(keys[""])
            return fetch(keys[""], role)
        parts = {split: fetch(keys[split], role) for split in splits if split in keys}
        used.update(keys[split] for split in parts)
        for split in splits if parts and len(splits) > 1 else []:
            part, items_key = parts.get(split), roles["x"][split]
            if part is None and role == "y" and all(each.size == len(each) for each in parts.values()):
                continue
            if part is None:
                raise UserError(f"{items_key} has no {role}; give one for every split, or choose arrays with --keys")
            if part.shape[:1] != items[split].shape[:1]:
                raise UserError(f"{keys[split]} has shape {part.shape}, but {items_key} has {items[split].shape}")
        if 0 < len(parts) < len(splits):  # a split without labels
            return np.concatenate([parts.get(split, np.full(len(items[split]), None)).ravel() for split in splits])
        return _concatenated({keys[split]: part for split, part in parts.items()}) if parts else None

    x = _concatenated({roles["x"][split]: part for split, part in items.items()})
    records = Records(x, joined("y"), a=joined("a"), z=joined("z"), groups=joined("groups"), heeded={"keys"})
    records.masks = joined("masks")
    if splits[0] in ("", "train"):
        records.test_rows = sum(len(items[split]) for split in splits[1:])
    key = next((key for key in CLASS_NAMES if key in shapes), None)
    if key and records.y is not None and rules_of(options).knows_instruments:
        with suppress(UserError):  # a pickle, which stays closed
            records.label_names = _label_names(records.y, as_text(np.ravel(fetch(key, "y"))).tolist())
        used.update([key] if records.label_names else [])
    if (names := joined("z_names")) is not None:
        records.z_names = as_text(names.ravel()).tolist()
    elif "latents_values" in used and records.z is not None and records.z.shape[1:] == (len(DSPRITES_FACTORS),):
        first = int(np.ptp(records.z[:, 0]) == 0)  # the colour is always white
        records.z, records.z_names = records.z[:, first:], DSPRITES_FACTORS[first:]
    for key in (key for key in shapes if shapes[key] == (len(x),) and key not in roles.get("y", {}).values()):
        with suppress(ValueError):  # a pickle, which stays closed
            records.extras[key] = fetch(key, "y")
    chosen = [f"{role} from {', '.join(keys.values())}" for role, keys in roles.items() if set(keys.values()) <= used]
    records.notes.append(f"read {'; '.join(chosen)}")
    if unused := [key for key in shapes if key not in used]:
        records.notes.append(f"unused keys: {', '.join(unused)}; give one a role with --keys")
    return records


def _label_names(y: np.ndarray, names: list[str]) -> dict[int, str] | None:
    """Return the name of each label, which counts from 0, or from 1 as in MATLAB. None if the names do not fit."""
    if y.dtype.kind in "SU" or len(set(names)) < len(names) or "" in names:
        return None
    is_one_hot = y.ndim == 2 and y.shape[1] == len(names) > 1
    cells = [] if is_one_hot else y.ravel().tolist()
    labels = {cell for cell in cells if isinstance(cell, int | float) and cell >= 0}
    fitting = (dict(enumerate(names, first)) for first in (0, 1))
    return next((numbered for numbered in fitting if labels <= numbered.keys()), None)


def _concatenated(parts: dict[str, Any]) -> Any:
    (first_key, first), *rest = parts.items()
    for key, part in rest:
        if not part.ndim or first.shape[1:] != part.shape[1:]:
            raise UserError(f"{first_key} has shape {first.shape}, but {key} has {part.shape}")
        if part.ndim > 1 and (first.dtype.kind == "f") != (part.dtype.kind == "f"):
            raise UserError(f"{first_key} is {first.dtype}, but {key} is {part.dtype}; save both alike")
    if not rest:
        return first
    if any(isinstance(part, OnDisk) for part in parts.values()):
        return OnDisk([each for part in parts.values() for each in getattr(part, "parts", [part])])
    check_bytes((sum(map(len, parts.values())), *first.shape[1:]), first.itemsize)
    return np.concatenate(list(parts.values()))


def assign_roles(shapes: Shapes, options: DataOptions, per_item: bool = False) -> Roles:
    """By --keys, else by the usual names, else by size. With `per_item`, the shapes are those of one item."""
    given = options.chosen_keys
    wanted = {**ALIASES, **{role: (key,) for role in ("groups", "masks") if (key := getattr(options, role))}}
    roles: Roles = {}
    for role, aliases in wanted.items():
        if role in given and given[role] in shapes:
            roles[role] = {"": given[role]}
        elif given.get(role) != "":
            found = (in_splits(shapes, name) for name in ([given[role]] if role in given else aliases))
            roles[role] = next(filter(None, found), {})
        if given.get(role) and not roles[role]:
            raise UserError(f"it has no key {given[role]!r}; it has {_listed(shapes)}")
    if not roles.get("x"):
        roles["x"] = {"": _largest(shapes)}
    items = roles["x"].values()
    lengths = {side for key in items for side in (*shapes[key][:1], *shapes[key][-1:])}

    def fits(role: str, key: str) -> bool:
        """A key that is only an alias may mean something else, such as the names of the classes."""
        is_alias = role not in given and any(alias in key.lower() for alias in ALIASES.get(role, ())[1:])
        return key not in items and (
            per_item or not is_alias or (len(shapes[key]) <= 2 and bool(lengths & set(shapes[key])))
        )

    return {
        role: keys
        for role, keys in roles.items()
        if role == "x" or (keys and all(fits(role, key) for key in keys.values()))
    }


def in_splits(shapes: Shapes, name: str) -> dict[str, str]:
    """As in x, x_train, train_x, or train/x in a file with groups."""
    stem, found = re.escape(name), {}
    patterns = {split: rf"{stem}[_/-]?({words})|({words})[_/-]?{stem}" for split, words in SPLITS.items()}
    for split, pattern in {"": stem, **patterns}.items():
        if keys := [key for key in shapes if re.fullmatch(pattern, key, re.IGNORECASE)]:
            found[split] = name if name in keys else keys[0]
    if "" in found and "train" in found:  # the whole, and its parts again
        return {"": found[""]}
    return found


def _largest(shapes: Shapes) -> str:
    keys = sorted(shapes, key=lambda key: -math.prod(shapes[key]))
    if len(keys) == 1 or (
        keys and len(shapes[keys[0]]) > 1 and math.prod(shapes[keys[0]]) >= DOMINANCE * math.prod(shapes[keys[1]])
    ):
        return keys[0]
    raise UserError(f"it has the keys {_listed(shapes)}; name the items x, or say which they are with --keys x=KEY")


def _listed(shapes: Shapes) -> str:
    return ", ".join(f"{key!r} {shape}" for key, shape in list(shapes.items())[:20]) or "none"


def open_npy(path: Path) -> np.ndarray:
    """Mapped and not read, so that an array past the limits is refused at once."""
    with _refusing_pickles():
        return np.lib.format.open_memmap(path, "r")


def load_npy(path: Path) -> np.ndarray:
    array = open_npy(path)
    check_bytes(array.shape, array.itemsize)
    return np.array(array)


def read_npy(path: Path, options: DataOptions) -> Records:
    array = open_npy(path)
    check_item_shape(array.shape, options)
    return Records(OnDisk([array]) if is_large(array.shape, array.dtype) else load_npy(path))


def read_npz(path: Path, options: DataOptions) -> Records:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        shapes = {key: _shape(archive, name) for key, name in members.items()}

        def fetch(key: str, role: str) -> np.ndarray:
            size = math.prod(shapes[key])
            check_bytes(shapes[key], max(1, archive.getinfo(members[key]).file_size // max(size, 1)))
            if role == "x" and len(shapes[key]) > 1:
                check_item_shape(shapes[key], options)
            with archive.open(members[key]) as file, _refusing_pickles():
                return np.lib.format.read_array(file, allow_pickle=False)

        return read_container(shapes, fetch, options)


def _shape(archive: zipfile.ZipFile, name: str) -> tuple[int, ...]:
    """`np.load` gives a member's shape only by unpacking all of it, at about 0.2 GB a second, used or not."""
    if not name.endswith(".npy"):
        return ()
    with archive.open(name) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)[
            0
        ]


@contextmanager
def _refusing_pickles() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "object" not in str(error).lower():
            raise
        raise UserError(
            "it holds pickled objects, which are never loaded; save arrays of numbers or strings"
        ) from error
