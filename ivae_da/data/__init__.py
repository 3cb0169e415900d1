"""Turn a name, a path or data in memory into a `Dataset` of tensors.

`load_data` takes these steps:

1. One of the `readers` returns `Records`, which hold the arrays as they were stored.
2. Files that are the channels of one item are merged, and the table of --metadata is joined.
3. `assemble` converts the arrays, numbers the labels and chooses the held-out rows.
4. Masks and exclusions are applied.
"""

import os
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor

from ivae_da.data import labels, pixels, readers
from ivae_da.data.assembling import assemble, numbered_labels
from ivae_da.data.dataset import Dataset
from ivae_da.data.excluding import without_listed
from ivae_da.data.file_names import is_image_name, matched_names
from ivae_da.data.masks import with_masks
from ivae_da.data.metadata import column_named, read_metadata, read_tables
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.readers import arrays, channels, named
from ivae_da.data.records import Records, RunOptions, follows, reading_of
from ivae_da.data.rules import Rule
from ivae_da.errors import UserError, listed, reading
from ivae_da.files import readable, whole_path
from ivae_da.settings import NONE, DataOptions

Pictures = Image.Image | Sequence[Any] | torch.utils.data.Dataset
Source = str | os.PathLike[str] | np.ndarray | Tensor | Mapping[str, Any] | Pictures | Dataset  # or a DataFrame

IMAGE_OPTIONS = ("image_size", "pixel_range", "background", "transpose", "stretch")
# The options that only some sources take, and what each needs.
OPTION_NEEDS = {
    **dict.fromkeys(IMAGE_OPTIONS, "images, or rows of as many values as an image has"),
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

    Arguments:
        fitted: A run's preprocessing. Nothing that the run's training data settled is then inferred again.
        given: The options that the user gave for this very data, which are refused if they do not apply to it.
            By default these are all of the options, or none if they are a run's.
        seeks_copies: Whether the default split keeps near copies together. Without that it is by rows, which saves
            time where the split is not used.
    """
    if isinstance(source, Dataset):
        return source
    options = options or DataOptions()
    origin = readable(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the array"
    if given is None:
        given = () if fitted else list(vars(options))
    if fitted and "image_size" in given and not fitted.reading.mixed_sizes:  # the user wants it to fit the frame
        fitted = replace(fitted, reading=replace(fitted.reading, scale=None))
    settled = _for_run(options, fitted) if fitted else options

    with reading(origin):
        records = _with_channels(_read(source, settled), settled)
        if not fitted and not options.size and (sizing := records.sizing or _sizing_of_array(records)):
            options = settled = replace(options, **sizing)
            records.notes.append(f"the images are brought to {options.image_size} pixels; --image-size chooses")
        records.reading.rules = reading_of(settled).rules
        if settled.metadata:
            or_order = not follows(settled, Rule.REFUSE_JOIN_BY_ORDER) and "metadata" not in given
            columns, note = read_metadata(settled.metadata, records, settled.join, or_order)
            records.metadata |= columns
            records.notes.append(note)
        if settled.label_column:
            _take_labels_from(settled.label_column, records, settled)
        data = assemble(records, settled, fitted, origin, seeks_copies)
        data = replace(data, location=locate(source), options=options)
        _require_heeded([name for name in _options_in_use(options) if name in given], records, data)
        data = with_masks(data, records, settled)
    return without_listed(data, options.exclude) if options.exclude else data


def locate(source: Source) -> str | None:
    """Return the name or absolute path under which the source can be found again, or None for data in memory."""
    if isinstance(source, str) and source in named.NAMES:
        return source
    return whole_path(Path(source)) if isinstance(source, str | os.PathLike) else None


def with_tables(
    data: Dataset, metadata: str | None = None, join: str | None = None, exclude: str | None = None
) -> Dataset:
    """Join a table of metadata to data that has been read already, and leave out the items that `exclude` lists."""
    if metadata:
        # The columns of an earlier table must not decide how this one is joined.
        items = replace(data, metadata={}) if data.options.metadata else data
        columns, note = read_metadata(metadata, items, join)
        options = replace(data.options, metadata=metadata, join=join)
        data = replace(data, metadata=data.metadata | columns, notes=[*data.notes, note], options=options)
    return without_listed(data, exclude) if exclude else data


def with_labels(data: Dataset, y: ArrayLike) -> Dataset:
    """Return the same data with these labels (N,), which may be numbers or text, or one-hot rows (N, classes)."""
    numbers, classes = numbered_labels(Records(np.empty(0)), arrays.with_gaps(y), len(data), None)
    return replace(data, y=numbers, classes=classes)


def _for_run(options: DataOptions, fitted: Preprocessing) -> RunOptions:
    """Add to the options what the run's training data settled."""
    kept_last_channel = fitted.shape[0] in (2, 4)
    changes: dict[str, Any] = {
        "background": options.background or (None if kept_last_channel else fitted.background),
        "vectors": options.vectors or not fitted.is_images,
    }
    return RunOptions(**(vars(options) | changes), fitted=fitted)


def _read(source: Any, options: DataOptions) -> Records:
    if not isinstance(source, str | os.PathLike):
        return readers.read_object(source, options)
    if source in named.NAMES:
        return replace(named.read_named(str(source), options), heeded=set() if source == "sample" else {"data_dir"})
    path = Path(source).expanduser()
    if not path.exists() or source == "":
        raise UserError(f"no such file, folder or name; the names are {', '.join(named.NAMES)}")
    return readers.read_path(path, options)


def _sizing_of_array(records: Records) -> dict[str, Any]:
    """Return the options that bring an array of large images to a usable size, if it needs any."""
    shape = records.x.shape
    if len(shape) not in (3, 4) or 0 in shape:
        return {}
    is_channels_last = len(shape) == 4 and not (records.channels_first or pixels.channels_first(shape))
    return pixels.sizing_for(np.array([shape[1:3] if is_channels_last else shape[-2:]]))


def _with_channels(records: Records, options: DataOptions) -> Records:
    """Merge the files that are the channels of one item: by the columns of --metadata, or else by their names."""
    names = records.file_names
    if records.sources is None or not names or records.reading.channels:
        return records
    with reading(options.metadata):
        tables = read_tables(Path(options.metadata).expanduser()) if options.metadata else {}
    for table in tables.values():
        files = {column: cells for column, cells in table.items() if is_image_name(cells[0])}
        if len(files) < 2:
            continue
        table_rows = {column: matched_names(names, list(cells)) for column, cells in files.items()}
        chosen = channels.channel_columns({column: files[column] for column in files if table_rows[column]}, options)
        if chosen:
            places = {name: place for place, name in enumerate(names)}
            rows = np.full((len(files[chosen[0]]), len(chosen)), channels.MISSING)
            for channel, column in enumerate(chosen):
                rows[list(table_rows[column].values()), channel] = [places[name] for name in table_rows[column]]
            return channels.merged(records, rows, chosen)
    return channels.by_markers(records, options)


def _take_labels_from(column: str, records: Records, options: DataOptions) -> None:
    """Make the column of --label-column the records' labels, if it is among their metadata."""
    cells = column_named(records.metadata, column)
    if cells is None:
        if options.metadata:
            raise UserError(f"--label-column {column!r} is not among the columns {listed(list(records.metadata))}")
        return
    records.y = cells
    records.labels_are_names = False
    records.heeded.add("label_column")
    if options.metadata:
        records.label_names = None
        if follows(options, Rule.MERGE_METADATA_SPELLINGS):
            records.y = labels.one_spelling(cells)
            records.labels_are_names = "-1" not in records.y  # -1 still means no label


def _options_in_use(options: DataOptions) -> list[str]:
    """Return the names of the options that ask for something. `--channels none` suits any source."""
    return [name for name, value in vars(options).items() if value and (name, value) != ("channels", NONE)]


def _require_heeded(given: list[str], records: Records, data: Dataset) -> None:
    """Refuse an option that did nothing, since the user meant something by it."""
    heeded = records.heeded | (set(IMAGE_OPTIONS) if data.is_images else {"vectors"})
    if "vectors" in given:
        heeded.add("image_size")  # which --vectors overrules
    for name in given:
        if name in OPTION_NEEDS and name not in heeded:
            raise UserError(f"--{name.replace('_', '-')} does not apply: it needs {OPTION_NEEDS[name]}; drop it")
