"""Arrays in memory, and the keys by which any container names its arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ivae_da.data.limits import check_bytes
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions

KEYS = ("x", "y", "a", "z", "z_names")
SPLITS = ("", "_train", "_test")


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise UserError("the items have different shapes; give one array") from error


def read_mapping(arrays: Mapping[str, Any], options: DataOptions) -> Records:
    keys = standard_keys(list(arrays), options.groups)
    return join_splits({key: as_array(arrays[stored]) for key, stored in keys.items()}, options.groups)


def standard_keys(stored: list[str], groups: str | None) -> dict[str, str]:
    """Map the keys we use to the keys as stored."""
    names = (*KEYS, groups) if groups else KEYS
    wanted = {(name + split).lower(): name + split for name in names for split in SPLITS}
    keys = {wanted[key.lower()]: key for key in stored if key.lower() in wanted}
    if "x" in keys or "x_train" in keys:
        return keys
    if len(stored) == 1:
        return {"x": stored[0]}
    raise UserError(f"it has the keys {stored}; name the items x, or x_train and x_test")


def join_splits(arrays: dict[str, np.ndarray], groups: str | None) -> Records:
    splits = [""] if "x" in arrays else [split for split in SPLITS[1:] if "x" + split in arrays]

    def joined(name: str) -> np.ndarray | None:
        if not any(name + split in arrays for split in splits):
            return arrays.get(name)
        for split in splits:
            if name + split not in arrays:
                raise UserError(f"{name}{split} is missing; give {name} for both splits or for neither")
            part, items = arrays[name + split], arrays["x" + split]
            if part.ndim == 0 or part.shape[:1] != items.shape[:1]:
                raise UserError(f"{name}{split} has shape {part.shape}, but x{split} has {items.shape}")
        first, *rest = (arrays[name + split] for split in splits)
        if not rest:
            return first
        if first.shape[1:] != rest[0].shape[1:]:
            raise UserError(f"{name}_train has shape {first.shape}, but {name}_test has {rest[0].shape}")
        if name == "x" and (first.dtype.kind == "f") != (rest[0].dtype.kind == "f"):
            raise UserError(f"x_train is {first.dtype}, but x_test is {rest[0].dtype}; save both alike")
        check_bytes((len(first) + len(rest[0]), *first.shape[1:]), first.itemsize)
        return np.concatenate([first, *rest])

    x = joined("x")
    assert x is not None
    test_rows = len(arrays["x_test"]) if "_test" in splits else 0
    names = arrays.get("z_names")
    return Records(
        x,
        joined("y"),
        a=joined("a"),
        z=joined("z"),
        z_names=None
        if names is None
        else [name.decode() if isinstance(name, bytes) else str(name) for name in names.ravel().tolist()],
        groups=joined(groups) if groups else None,
        test_rows=test_rows,
    )
