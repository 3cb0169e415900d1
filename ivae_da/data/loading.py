"""Choose the reader for a source, and turn its records into a `Dataset`."""

import csv
import os
import sys
import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from ivae_da.data import labels, pixels, readers, splits
from ivae_da.data.conversion import convert
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import check_bytes
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.readers import arrays, frames, named, objects
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.files import readable
from ivae_da.settings.data import DataOptions

Pictures = Image.Image | Sequence[Any] | torch.utils.data.Dataset
Source = str | os.PathLike[str] | np.ndarray | Tensor | Mapping[str, Any] | Pictures | Dataset  # or a DataFrame

PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")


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


def load_data(source: Source, options: DataOptions | None = None, fitted: Preprocessing | None = None) -> Dataset:
    """Read a named set, a path, or data in memory.

    With `fitted`, nothing that a run's training data settled is inferred again.
    """
    if isinstance(source, Dataset):
        return source
    options = options or DataOptions()
    origin = readable(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the array"
    settled = options
    if fitted:
        background = options.background or (None if fitted.shape[0] in (2, 4) else fitted.background)
        settled = replace(options, background=background, vectors=options.vectors or not fitted.is_images)
    with reading(origin):
        data = _assemble(_read(source, settled), settled, fitted, origin)
    return replace(data, location=locate(source), options=options)


def locate(source: Source) -> str | None:
    """A name or absolute path under which the source can be found again, if there is one."""
    if isinstance(source, str) and source in named.NAMES:
        return source
    return str(Path(source).expanduser().resolve()) if isinstance(source, str | os.PathLike) else None


def _read(source: Any, options: DataOptions) -> Records:
    if not isinstance(source, str | os.PathLike):
        return _read_object(source, options)
    if source in named.NAMES:
        return named.read_named(str(source), options)
    path = Path(source).expanduser()
    if path.is_dir() and source != "":
        return readers.read_folder(path, options)
    if not path.exists() or source == "":
        raise UserError(f"no such file, folder or name; the names are {', '.join(named.NAMES)}")
    if path.suffix.lower() in PICKLES:
        raise UserError("it is a pickle, which can run code and is never loaded; save its arrays as an .npz")
    if path.suffix.lower() not in readers.FILE_READERS:
        raise UserError(
            f"unknown kind of file; give {', '.join(sorted(readers.FILE_READERS))}, or a folder of images or IDX files"
        )
    return readers.FILE_READERS[path.suffix.lower()](path, options)


def _read_object(source: Any, options: DataOptions) -> Records:
    if isinstance(source, Mapping):
        return arrays.read_mapping(source, options)
    if "pandas" in sys.modules and isinstance(source, sys.modules["pandas"].DataFrame):
        return frames.read_frame(source, options)
    if isinstance(source, Image.Image):
        return objects.read_items([source], options)
    if hasattr(source, "toarray"):  # SciPy's sparse arrays
        check_bytes(source.shape, 4)
        return Records(source.toarray())
    if hasattr(source, "__array__") and getattr(getattr(source, "dtype", None), "kind", "f") not in "OU":
        return Records(arrays.as_array(source))
    if not hasattr(source, "__iter__") and not (hasattr(source, "__getitem__") and hasattr(source, "__len__")):
        raise UserError(f"a {type(source).__name__} is no data; give a path, an array, images or a table")
    return objects.read_items(source, options)


def with_labels(data: Dataset, y: ArrayLike) -> Dataset:
    numbers, classes = labels.numbered(_column("y", arrays.as_array(y), len(data)), {})
    return replace(data, y=numbers, classes=classes)


def _assemble(records: Records, options: DataOptions, fitted: Preprocessing | None, origin: str) -> Dataset:
    x, a, pixel_ranges = convert(records, options, fitted, origin)
    count = len(x)
    groups = None
    if options.groups:
        names, groups = np.unique(
            _column("groups", splits.find_groups(records, options.groups), count), return_inverse=True
        )
        if len(names) < 2:
            raise UserError(f"--groups {options.groups!r} gives one group; holding some out takes two or more")
        records.notes.append(f"{len(names)} groups, each wholly trained on or wholly held out")
    held_out = torch.from_numpy(splits.held_out_mask(count, records.test_rows, groups, options))
    y, classes = (None, []) if records.y is None else _labels(records, records.y, count)
    z = None if records.z is None else _true_latents(records.z, count, 1 if a is None else a.shape[1])
    if z is not None and records.z_names and not len(records.z_names) == len(set(records.z_names)) == z.shape[2]:
        raise UserError(f"z_names must give each of z's {z.shape[2]} columns a name of its own")
    return Dataset(
        x,
        train=(~held_out).nonzero()[:, 0],
        test=held_out.nonzero()[:, 0],
        y=y,
        classes=classes,
        a=a,
        z=z,
        z_names=None if z is None else records.z_names,
        groups=None if groups is None else torch.from_numpy(groups),
        file_names=records.file_names,
        columns=records.columns if x.ndim == 2 else None,
        origin=origin,
        notes=records.notes,
        pixel_ranges=pixel_ranges,
        background=next(iter(records.backgrounds)) if len(records.backgrounds) == 1 else None,
    )


def _true_latents(z: np.ndarray, count: int, views: int) -> Tensor:
    z = z[:, None] if z.ndim == 1 else z
    if z.shape[:-1] not in ((count,), (count, views)):
        raise UserError(f"z has shape {z.shape}; give one row of true latents for each of the {count} items")
    return pixels.to_vectors(z).reshape(count, -1, z.shape[-1])


def _column(name: str, values: np.ndarray, count: int) -> np.ndarray:
    if values.shape not in ((count,), (count, 1)):
        raise UserError(f"{name} has shape {values.shape}; give one entry for each of the {count} items")
    return values.reshape(count)


def _labels(records: Records, y: np.ndarray, count: int) -> tuple[Tensor | None, list[str]]:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim == 2 and y.shape[1] > 1 and len(y) == count:
        records.notes.append(f"the labels are not used, since each item has {y.shape[1]} of them")
        return None, []
    numbers, classes = labels.numbered(_column("y", y, count), records.label_names or {}, records.labels_are_names)
    if unlabelled := count if numbers is None else int((numbers == labels.UNLABELLED).sum()):
        records.notes.append(f"{unlabelled:,} items have no label")
    return numbers, classes
