"""Choose the reader for a source, and turn its records into a `Dataset`."""

import csv
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ivae_da.config import DataOptions
from ivae_da.data import arrays, idx, images, named, pixels, splits, tabular
from ivae_da.data.dataset import Dataset
from ivae_da.data.records import Records
from ivae_da.errors import UserError

Source = str | os.PathLike[str] | np.ndarray | Tensor | Mapping[str, Any] | Dataset

READERS = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    **dict.fromkeys((".csv", ".tsv", ".txt"), tabular.read_csv),
    **dict.fromkeys(images.SUFFIXES, images.read_image_file),
}


@contextmanager
def reading(origin: object) -> Iterator[None]:
    """Turn every failure to read into one message that names the source."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{origin}: {error}") from error
    except OSError as error:
        raise UserError(f"{origin}: cannot be read ({error.strerror or error}); check the path") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, csv.Error, tokenize.TokenError) as error:
        raise UserError(f"{origin}: damaged or truncated ({error}); save or fetch it again") from error


def load_data(source: Source, options: DataOptions | None = None) -> Dataset:
    """Read a named set, a path, an array, or a mapping with the keys of an `.npz`."""
    if isinstance(source, Dataset):
        return source
    options = options or DataOptions()
    origin = os.fspath(source) if isinstance(source, str | os.PathLike) else "the array"
    with reading(origin):
        return _assemble(_read(source, options), options, origin)


def locate(source: Source) -> str | None:
    """A name or absolute path under which the source can be found again, if there is one."""
    if isinstance(source, str) and source in named.NAMES:
        return source
    return str(Path(source).expanduser().resolve()) if isinstance(source, str | os.PathLike) else None


def _read(source: Any, options: DataOptions) -> Records:
    if isinstance(source, Mapping):
        return arrays.read_mapping(source, options)
    if not isinstance(source, str | os.PathLike):
        return Records(arrays.as_array(source))
    if source in named.NAMES:
        return named.read_named(str(source), options)
    path = Path(source).expanduser()
    if path.is_dir() and source != "":
        return (idx.read_idx_folder if idx.find_images(path) else images.read_image_folder)(path, options)
    if not path.exists() or source == "":
        raise UserError(f"no such file, folder or name; the names are {', '.join(named.NAMES)}")
    if path.suffix.lower() not in READERS:
        raise UserError("unknown kind of file; give .npy, .npz, .csv, an image, or a folder of images or IDX files")
    return READERS[path.suffix.lower()](path, options)


def _assemble(records: Records, options: DataOptions, origin: str) -> Dataset:
    pixels.check_item_shape(records.x.shape, options)
    count = len(records.x)
    given = [records.x] if records.a is None else [records.x, _flat_views(records.a, records.x.shape)]
    if records.x.ndim == 2:
        x, *views = map(pixels.to_vectors, given)
    else:
        limits = pixels.pixel_range(given, options)
        records.notes.insert(0, f"{records.x.dtype} pixels, with {limits[0]:g} as black and {limits[1]:g} as white")
        if records.transposed if options.transpose is None else options.transpose:
            given = [pixels.transposed(array) for array in given]
        x, *views = (pixels.to_images(array, limits, options) for array in given)
    a = views[0].unflatten(0, (count, -1)) if views else None

    groups = None
    if options.groups:
        names, groups = np.unique(
            _column("groups", splits.find_groups(records, options.groups), count), return_inverse=True
        )
        if len(names) < 2:
            raise UserError(f"--groups {options.groups!r} gives one group; holding some out takes two or more")
        records.notes.append(f"{len(names)} groups, each wholly trained on or wholly held out")
    held_out = torch.from_numpy(splits.held_out_mask(count, records.test_rows, groups, options))
    y, classes = (None, []) if records.y is None else _labels(records.y, records.label_names or {}, count)
    return Dataset(
        x,
        train=(~held_out).nonzero()[:, 0],
        test=held_out.nonzero()[:, 0],
        y=y,
        classes=classes,
        a=a,
        z=None if records.z is None else _true_latents(records.z, count, 1 if a is None else a.shape[1]),
        groups=None if groups is None else torch.from_numpy(groups),
        file_names=records.file_names,
        columns=records.columns if x.ndim == 2 else None,
        origin=origin,
        notes=records.notes,
    )


def _flat_views(a: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if a.size == 0 or (a.shape != shape and a.shape[:1] + a.shape[2:] != shape):
        raise UserError(f"a has shape {a.shape}, but x has {shape}; views are shaped (N, ...) or (N, K, ...)")
    return a.reshape(-1, *shape[1:])


def _true_latents(z: np.ndarray, count: int, views: int) -> Tensor:
    z = z[:, None] if z.ndim == 1 else z
    if z.shape[:-1] not in ((count,), (count, views)):
        raise UserError(f"z has shape {z.shape}; give one row of true latents for each of the {count} items")
    return pixels.to_vectors(z).reshape(count, -1, z.shape[-1])


def _column(name: str, values: np.ndarray, count: int) -> np.ndarray:
    if values.shape not in ((count,), (count, 1)):
        raise UserError(f"{name} has shape {values.shape}; give one entry for each of the {count} items")
    return values.reshape(count)


def _labels(y: np.ndarray, names: dict[int, str], count: int) -> tuple[Tensor, list[str]]:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    y = _column("y", y, count)
    if y.dtype.kind in "SUO":
        y = np.char.decode(y, "utf-8") if y.dtype.kind == "S" else y.astype(str)
        if np.char.isdecimal(y).all() and np.char.str_len(y).max() < 16:
            y = y.astype(np.int64)  # so that 10 sorts after 9
    elif y.dtype.kind == "f":
        if not np.isfinite(y).all():
            raise UserError("y holds NaN or infinite values; label every item, or leave y out")
        y = y if (y % 1).any() else y.astype(np.int64)
    distinct, numbers = np.unique(y, return_inverse=True)
    return torch.from_numpy(numbers), [names.get(value, str(value)) for value in distinct.tolist()]
