"""Readers for `.npy`, `.npz` and arrays in memory."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from numpy.lib import format as npy

from ivae_da.config import DataOptions
from ivae_da.data.limits import check_bytes
from ivae_da.data.pixels import check_item_shape
from ivae_da.data.records import Records
from ivae_da.errors import UserError

KEYS = ("x", "y", "a", "z")
SPLITS = ("", "_train", "_test")


def as_array(values: Any) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise UserError("the items have different shapes; give one array") from error


def read_array(file: IO[bytes], options: DataOptions | None = None) -> np.ndarray:
    """Read one array, refusing from its header. With `options` it must hold images or vectors."""
    version = npy.read_magic(file)
    shape, _, dtype = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(file)
    if dtype.hasobject:
        raise UserError("it holds pickled objects, which are never loaded; save arrays of numbers or strings")
    check_bytes(shape, dtype.itemsize)
    if options is not None:
        check_item_shape(shape, options)
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def read_npy(path: Path, options: DataOptions) -> Records:
    with path.open("rb") as file:
        return Records(read_array(file, options))


def read_npz(path: Path, options: DataOptions) -> Records:
    with zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        keys = _standard_keys(list(members), options.groups)
        arrays = {}
        for key, stored in keys.items():
            with archive.open(members[stored]) as file:
                arrays[key] = read_array(file, options if key.partition("_")[0] == "x" else None)
    return _join_splits(arrays, options.groups)


def read_mapping(arrays: Mapping[str, Any], options: DataOptions) -> Records:
    keys = _standard_keys(list(arrays), options.groups)
    return _join_splits({key: as_array(arrays[stored]) for key, stored in keys.items()}, options.groups)


def _standard_keys(stored: list[str], groups: str | None) -> dict[str, str]:
    """Map the keys we use to the keys as stored."""
    names = (*KEYS, groups) if groups else KEYS
    wanted = {(name + split).lower(): name + split for name in names for split in SPLITS}
    keys = {wanted[key.lower()]: key for key in stored if key.lower() in wanted}
    if "x" in keys or "x_train" in keys:
        return keys
    if len(stored) == 1:
        return {"x": stored[0]}
    raise UserError(f"it has the keys {stored}; name the items x, or x_train and x_test")


def _join_splits(arrays: dict[str, np.ndarray], groups: str | None) -> Records:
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
    return Records(x, joined("y"), joined("a"), joined("z"), joined(groups) if groups else None, test_rows=test_rows)
