"""Any container of named arrays, in memory or in a file."""

from collections.abc import Callable, Mapping, Sized
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import torch

from ivae_da.data.labels import as_text
from ivae_da.data.limits import check_bytes
from ivae_da.data.readers.keys import Shapes, assign_roles
from ivae_da.data.records import Records
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

DSPRITES_FACTORS = ["colour", "shape", "scale", "orientation", "pos_x", "pos_y"]
SPLIT_ORDER = ("", "train", "val", "test")

Fetch = Callable[[str, str], Any]  # from a key and its role, to an array or `OnDisk`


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
