"""Choose the reader for a source, and turn its records into a `Dataset`."""

import os
import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from ivae_da.data import labels, pixels, readers, splits
from ivae_da.data.conversion import convert
from ivae_da.data.dataset import Dataset
from ivae_da.data.groups import find_groups
from ivae_da.data.metadata import column_named, matched_names, read_metadata
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.readers import arrays, named
from ivae_da.data.readers.columns import listed
from ivae_da.data.records import Records, RunOptions
from ivae_da.data.restricting import masked, without_listed
from ivae_da.errors import UserError, reading
from ivae_da.settings.data import DataOptions
from ivae_da.system.files import readable

Pictures = Image.Image | Sequence[Any] | torch.utils.data.Dataset
Source = str | os.PathLike[str] | np.ndarray | Tensor | Mapping[str, Any] | Pictures | Dataset  # or a DataFrame

PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")
MASK_SUFFIX = re.compile(r"(?i)[_-](cp_)?(masks?|seg)$")
FOR_IMAGES = ("image_size", "pixel_range", "background", "transpose")
NEEDS = {
    **dict.fromkeys(FOR_IMAGES, "images, or rows of as many values as an image has"),
    "vectors": "flat rows",
    "data_dir": "the name of a set that is downloaded",
    "keys": "a file of named arrays, or a table",
    "columns": "a table with a header",
    "label_column": "a table, or --metadata (for an array's key, use --keys y=)",
}


def load_data(
    source: Source,
    options: DataOptions | None = None,
    fitted: Preprocessing | None = None,
    given: Container[str] | None = None,
) -> Dataset:
    """Read a named set, a path, or data in memory.

    With `fitted`, nothing that a run's training data settled is inferred again, and the options are the run's:
    only those that were `given` for this data have to apply to it.
    """
    if isinstance(source, Dataset):
        return source
    options = settled = options or DataOptions()
    origin = readable(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the array"
    if fitted:
        background = options.background or (None if fitted.shape[0] in (2, 4) else fitted.background)
        changes: dict[str, Any] = {"background": background, "vectors": options.vectors or not fitted.is_images}
        settled = RunOptions(**(vars(options) | changes), fitted=fitted)
    with reading(origin):
        records = _read(source, settled)
        _add_metadata(records, settled)
        data = _assemble(records, settled, fitted, origin)
        _require_heeded(
            [
                name
                for name, value in vars(options).items()
                if value and (not fitted if given is None else name in given)
            ],
            records,
            data,
        )
        if options.masks:
            data = masked(data, _masks(records, data, options.masks, options))
    if options.exclude:
        data = without_listed(data, Path(options.exclude).expanduser())
    return replace(data, location=locate(source), options=options)


def _require_heeded(given: list[str], records: Records, data: Dataset) -> None:
    """An option that did nothing is refused, since the user meant something by it."""
    heeded = records.heeded | (set(FOR_IMAGES) if data.is_images else {"vectors"})
    heeded |= {"image_size"} if "vectors" in given else set()  # which overrules it
    for name in given:
        if name in NEEDS and name not in heeded:
            raise UserError(f"--{name.replace('_', '-')} does not apply: it needs {NEEDS[name]}; drop it")


def _masks(records: Records, data: Dataset, where: str, options: DataOptions) -> Tensor:
    """True inside, shaped (N, H, W). Whatever is not black is inside."""
    if not data.is_images:
        raise UserError("--masks does not apply: it needs images; drop it")
    if records.masks is None and not Path(where).expanduser().exists():
        raise UserError(f"--masks {where!r} is no key of this data, nor a folder; give this data's own masks")
    alike = DataOptions(image_size=f"{data.shape[1]}x{data.shape[2]}", transpose=options.transpose, background="black")
    masks = load_data(where if records.masks is None else records.masks > 0, alike)
    rows: Sequence[int] = range(len(masks))
    if masks.file_names and data.file_names:
        found = matched_names(
            data.file_names, [MASK_SUFFIX.sub("", name.rpartition(".")[0]) for name in masks.file_names]
        )
        if lost := [name for name in data.file_names if name not in found]:
            raise UserError(f"{len(lost):,} items have no mask of their name in {where}: {listed(lost)}")
        rows = [found[name] for name in data.file_names]
    if len(rows) != len(data):
        raise UserError(f"--masks {where!r} has {len(rows):,} masks for {len(data):,} items")
    levels = masks.take(torch.tensor(rows)).amax(1)
    return levels > levels.amax((1, 2), keepdim=True) / 2


def with_tables(data: Dataset, metadata: str | None = None, exclude: str | None = None) -> Dataset:
    """These two options can be applied to data that has been read already."""
    if metadata:
        data = replace(
            data,
            metadata=data.metadata | read_metadata(metadata, data.file_names, len(data)),
            options=replace(data.options, metadata=metadata),
        )
    return (
        replace(without_listed(data, Path(exclude)), options=replace(data.options, exclude=exclude))
        if exclude
        else data
    )


def _add_metadata(records: Records, options: DataOptions) -> None:
    if options.metadata:
        columns = read_metadata(options.metadata, records.file_names, len(records.x))
        records.metadata |= columns
        records.notes.append(f"metadata: {listed(list(columns))}")
    if options.label_column and (cells := column_named(records.metadata, options.label_column)) is not None:
        records.y, records.labels_are_names, records.label_names = (
            cells,
            False,
            records.label_names if not options.metadata else None,
        )
        records.heeded.add("label_column")
    elif options.label_column and options.metadata:
        raise UserError(
            f"--label-column {options.label_column!r} is not among the columns {listed(list(records.metadata))}"
        )


def locate(source: Source) -> str | None:
    """A name or absolute path under which the source can be found again, if there is one."""
    if isinstance(source, str) and source in named.NAMES:
        return source
    return str(Path(source).expanduser().resolve()) if isinstance(source, str | os.PathLike) else None


def _read(source: Any, options: DataOptions) -> Records:
    if not isinstance(source, str | os.PathLike):
        return readers.read_object(source, options)
    if source in named.NAMES:
        return replace(named.read_named(str(source), options), heeded=set() if source == "sample" else {"data_dir"})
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


def with_labels(data: Dataset, y: ArrayLike) -> Dataset:
    numbers, classes = _labels(Records(np.empty(0)), arrays.with_gaps(y), len(data), None)
    return replace(data, y=numbers, classes=classes)


def _assemble(records: Records, options: DataOptions, fitted: Preprocessing | None, origin: str) -> Dataset:
    x, a, pixel_ranges = convert(records, options, fitted, origin)
    count = len(x)
    groups = None
    if options.groups:
        names, groups = np.unique(_column("groups", find_groups(records, options.groups), count), return_inverse=True)
        if len(names) < 2:
            raise UserError(f"--groups {options.groups!r} gives one group; holding some out takes two or more")
        records.notes.append(f"{len(names)} groups, each wholly trained on or wholly held out")
    held_out = torch.from_numpy(splits.held_out_mask(count, records.test_rows, groups, options))
    y, classes = (None, []) if records.y is None else _labels(records, records.y, count, fitted)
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
        metadata=records.metadata,
        extras=records.extras,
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


def _labels(
    records: Records, y: np.ndarray, count: int, fitted: Preprocessing | None
) -> tuple[Tensor | None, list[str]]:
    if y.ndim == 2 and y.shape[1] > 1 and np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all():
        y = y.argmax(1)
    if y.ndim == 2 and y.shape[1] > 1 and len(y) == count:
        records.notes.append(f"the labels are not used, since each item has {y.shape[1]} of them")
        return None, []
    numbers, classes = labels.numbered(_column("y", y, count), records.label_names or {}, records.labels_are_names)
    if labels.marks_no_label(classes) and not records.labels_are_names and not (fitted and fitted.minus_one_is_class):
        numbers, classes = labels.without_class(cast(Tensor, numbers), classes, "-1")
        records.notes.append("a label of -1 is taken as no label")
    if unlabelled := count if numbers is None else int((numbers == labels.UNLABELLED).sum()):
        records.notes.append(f"{unlabelled:,} items have no label")
    return numbers, classes
