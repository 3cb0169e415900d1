"""Names, paths and arrays in; a `Dataset` of tensors out. `load_data` chooses the reader and assembles the result."""

import os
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
from ivae_da.data.excluding import without_listed
from ivae_da.data.joining import is_image_name, matched_names
from ivae_da.data.masks import with_masks
from ivae_da.data.metadata import column_named, columns_named, find_groups, read_metadata, read_tables
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.readers import arrays, channels, named
from ivae_da.data.records import Records, RunOptions, rules_of
from ivae_da.errors import UserError, listed, reading
from ivae_da.files import readable, whole_path
from ivae_da.settings import NONE, DataOptions

Pictures = Image.Image | Sequence[Any] | torch.utils.data.Dataset
Source = str | os.PathLike[str] | np.ndarray | Tensor | Mapping[str, Any] | Pictures | Dataset  # or a DataFrame

FOR_IMAGES = ("image_size", "pixel_range", "background", "transpose", "stretch")
NEEDS = {
    **dict.fromkeys(FOR_IMAGES, "images, or rows of as many values as an image has"),
    "vectors": "flat rows",
    "data_dir": "the name of a set that is downloaded",
    "keys": "a file of named arrays, or a table",
    "columns": "a table with a header",
    "header": "a table of numbers",
    "channels": "image files",
    "label_column": "a table, or --metadata (for an array's key, use --keys y=)",
}


def load_data(
    source: Source,
    options: DataOptions | None = None,
    fitted: Preprocessing | None = None,
    given: Container[str] | None = None,
    seeks_copies: bool = True,
) -> Dataset:
    """Read a named set, a path, or data in memory.

    With `fitted`, nothing that a run's training data settled is inferred again, and the options are the run's:
    only those that were `given` for this data have to apply to it. Without `seeks_copies`, the split is by rows,
    which saves time where it is not used.
    """
    if isinstance(source, Dataset):
        return source
    options = settled = options or DataOptions()
    origin = readable(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the array"
    if fitted:
        background = options.background or (None if fitted.shape[0] in (2, 4) else fitted.background)
        if "image_size" in (given or ()) and not fitted.reading.mixed_sizes:  # it asks for this data to fit the frame
            fitted = replace(fitted, reading=replace(fitted.reading, scale=None))
        changes: dict[str, Any] = {"background": background, "vectors": options.vectors or not fitted.is_images}
        settled = RunOptions(**(vars(options) | changes), fitted=fitted)
    with reading(origin):
        records = _with_channels(_read(source, settled), settled)
        if sizing := {} if fitted or options.size else records.sizing or _sizing(records):
            options = settled = replace(options, **sizing)
            records.notes.append(f"the images are brought to {options.image_size} pixels; --image-size chooses")
        records.reading.rules = rules = rules_of(settled)
        _add_metadata(records, settled, or_order=not rules.needs_keys and "metadata" not in (given or ()))
        data = replace(
            _assemble(records, settled, fitted, origin, seeks_copies), location=locate(source), options=options
        )
        asked = [name for name, value in vars(options).items() if value and (name, value) != ("channels", NONE)]
        _require_heeded([name for name in asked if (not fitted if given is None else name in given)], records, data)
        data = with_masks(data, records, settled)
    return without_listed(data, options.exclude) if options.exclude else data


def _sizing(records: Records) -> dict[str, Any]:
    """For an array of images."""
    if len(shape := records.x.shape) not in (3, 4) or 0 in shape:
        return {}
    is_last = len(shape) == 4 and not (records.channels_first or pixels.channels_first(shape))
    return pixels.sizing_for(np.array([shape[1:3] if is_last else shape[-2:]]))


def _with_channels(records: Records, options: DataOptions) -> Records:
    """Files are the channels of one item by the columns of the table, or else by their names."""
    names = records.file_names
    if records.sources is None or not names or records.reading.channels:
        return records
    with reading(options.metadata):
        tables = read_tables(Path(options.metadata).expanduser()) if options.metadata else {}
    for table in tables.values():
        files = {name: cells for name, cells in table.items() if is_image_name(cells[0])}
        found = {name: matched_names(names, list(cells)) for name, cells in files.items()} if len(files) > 1 else {}
        if chosen := channels.channel_columns({name: files[name] for name in found if found[name]}, options):
            rows = np.full((len(files[chosen[0]]), len(chosen)), channels.MISSING)
            places = {name: place for place, name in enumerate(names)}
            for channel, column in enumerate(chosen):
                rows[list(found[column].values()), channel] = [places[name] for name in found[column]]
            return channels.merged(records, rows, chosen)
    return channels.by_markers(records, options)


def _require_heeded(given: list[str], records: Records, data: Dataset) -> None:
    """An option that did nothing is refused, since the user meant something by it."""
    heeded = records.heeded | (set(FOR_IMAGES) if data.is_images else {"vectors"})
    heeded |= {"image_size"} if "vectors" in given else set()  # which overrules it
    for name in given:
        if name in NEEDS and name not in heeded:
            raise UserError(f"--{name.replace('_', '-')} does not apply: it needs {NEEDS[name]}; drop it")


def with_tables(
    data: Dataset, metadata: str | None = None, join: str | None = None, exclude: str | None = None
) -> Dataset:
    """These options can be applied to data that has been read already."""
    if metadata:
        columns, note = read_metadata(metadata, replace(data, metadata={}) if data.options.metadata else data, join)
        options = replace(data.options, metadata=metadata, join=join)
        data = replace(data, metadata=data.metadata | columns, notes=[*data.notes, note], options=options)
    return without_listed(data, exclude) if exclude else data


def _add_metadata(records: Records, options: DataOptions, or_order: bool) -> None:
    if options.metadata:
        columns, note = read_metadata(options.metadata, records, options.join, or_order)
        records.metadata |= columns
        records.notes.append(note)
    if options.label_column and (cells := column_named(records.metadata, options.label_column)) is not None:
        records.y, records.labels_are_names = cells, False
        if options.metadata:
            records.label_names = None
        if options.metadata and records.reading.rules.merges_spellings:  # of which -1 is still none
            records.y = labels.one_spelling(cells)
            records.labels_are_names = "-1" not in records.y
        records.heeded.add("label_column")
    elif options.label_column and options.metadata:
        raise UserError(
            f"--label-column {options.label_column!r} is not among the columns {listed(list(records.metadata))}"
        )


def locate(source: Source) -> str | None:
    """A name or absolute path under which the source can be found again, if there is one."""
    if isinstance(source, str) and source in named.NAMES:
        return source
    return whole_path(Path(source)) if isinstance(source, str | os.PathLike) else None


def _read(source: Any, options: DataOptions) -> Records:
    if not isinstance(source, str | os.PathLike):
        return readers.read_object(source, options)
    if source in named.NAMES:
        return replace(named.read_named(str(source), options), heeded=set() if source == "sample" else {"data_dir"})
    path = Path(source).expanduser()
    if not path.exists() or source == "":
        raise UserError(f"no such file, folder or name; the names are {', '.join(named.NAMES)}")
    return readers.read_path(path, options)


def with_labels(data: Dataset, y: ArrayLike) -> Dataset:
    numbers, classes = _labels(Records(np.empty(0)), arrays.with_gaps(y), len(data), None)
    return replace(data, y=numbers, classes=classes)


def _assemble(
    records: Records, options: DataOptions, fitted: Preprocessing | None, origin: str, seeks_copies: bool
) -> Dataset:
    x, a, pixel_ranges, unclipped = convert(records, options, fitted, origin)
    count = len(x)
    y, classes = (None, []) if records.y is None else _labels(records, records.y, count, fitted)
    things = _things(records, y, options.same, must_exist=fitted is None) if options.same else None
    groups, names, held_out = None, np.empty(0), None
    if options.groups:
        names, groups = np.unique(find_groups(records, options), return_inverse=True)
        if len(names) < 2:
            raise UserError(f"--groups {options.groups!r} gives one group; holding some out takes two or more")
        records.notes.append(f"{len(names)} groups, each wholly trained on or wholly held out")
    elif things is not None and not records.test_rows:
        names, groups = np.unique(things, return_inverse=True)
    elif seeks_copies and not records.test_rows and records.reading.rules.keeps_copies_together:
        is_sampled = not isinstance(x, Tensor) and records.digests is None
        held_out = None if is_sampled else splits.held_out_with_copies(x, options)
        if held_out is None and records.digests is not None and len(set(records.digests.tolist())) > 2:
            held_out = splits.held_out_mask(count, 0, records.digests, options)  # at least the exact copies
    is_held_out = torch.from_numpy(
        splits.held_out_mask(count, records.test_rows, groups, options) if held_out is None else held_out
    )
    z = None if records.z is None else _true_latents(records.z, count, 1 if a is None else a.shape[1])
    if z is not None and records.z_names and not len(records.z_names) == len(set(records.z_names)) == z.shape[2]:
        raise UserError(f"z_names must give each of z's {z.shape[2]} columns a name of its own")
    return Dataset(
        x,
        train=(~is_held_out).nonzero()[:, 0],
        test=is_held_out.nonzero()[:, 0],
        y=y,
        classes=classes,
        a=a,
        z=z,
        z_names=None if z is None else records.z_names,
        groups=None if groups is None else torch.from_numpy(groups),
        group_names=labels.as_cells(names).tolist(),
        identities=None if things is None else torch.from_numpy(np.unique(things, return_inverse=True)[1]),
        z_of_views=records.z is not None and records.z.ndim == 3,
        keeps_copies_together=held_out is not None,
        reading=records.reading,
        file_names=records.file_names,
        other_names=records.other_names,
        digests=records.digests,
        unclipped=unclipped,
        whole_frame=records.whole_frame,
        columns=records.columns if x.ndim == 2 else None,
        origin=origin,
        notes=records.notes,
        metadata=records.metadata,
        extras=records.extras,
        pixel_ranges=pixel_ranges,
        background=next(iter(records.backgrounds)) if len(records.backgrounds) == 1 else None,
    )


def _things(records: Records, y: Tensor | None, same: str, must_exist: bool) -> np.ndarray | None:
    """Each item's name in the columns of --same. One with an empty cell is a thing of its own."""
    known = {name: labels.as_cells(cells) for name, cells in records.extras.items()}
    known |= (
        {} if y is None else {"label": np.where(y == labels.UNLABELLED, "", y.numpy().astype(str))}
    ) | records.metadata
    if (names := columns_named(known, same)) is None:
        if not must_exist:
            return None
        choices = f"choose from {listed(list(known))}" if known else "give a table with --metadata"
        raise UserError(f"--same {same!r} is no column; {choices}")
    things = np.array([name or f"row {row}" for row, name in enumerate(names)], object)
    if must_exist and not 3 <= (count := len(set(things))) <= len(things) - 2:
        raise UserError(
            f"--same {same!r} makes {count:,} things of {len(things):,} items; it takes three or more, and items "
            "that share one"
        )
    records.notes.append(f"{len(set(things)):,} things, whose items are views of each other")
    return things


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
    y = _column("y", y, count)
    is_text = y.dtype.kind in "SUO" and any(isinstance(cell, str | bytes) for cell in y)
    y = labels.one_spelling(y) if is_text and records.reading.rules.knows_instruments else y
    numbers, classes = labels.numbered(y, records.label_names or {}, records.labels_are_names)
    if labels.marks_no_label(classes) and not records.labels_are_names and not (fitted and fitted.minus_one_is_class):
        numbers, classes = labels.without_class(cast(Tensor, numbers), classes, "-1")
        records.notes.append("a label of -1 is taken as no label")
    if unlabelled := count if numbers is None else int((numbers == labels.UNLABELLED).sum()):
        records.notes.append(f"{unlabelled:,} items have no label")
    return numbers, classes
