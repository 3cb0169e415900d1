"""Read data as a run's own data was read, and recognise that data when it has moved or lost some files."""

import hashlib
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ivae_da.data import Source, load_data, locate, with_tables
from ivae_da.data.conversion import conform, in_fitted_range
from ivae_da.data.dataset import Dataset
from ivae_da.data.excluding import without_listed
from ivae_da.data.joining import ORDER
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.readers.named import NAMES
from ivae_da.data.stored import Items
from ivae_da.errors import UserError
from ivae_da.files import is_absolute_path
from ivae_da.settings import BESIDE, SIDE_FILES, Choices, DataOptions, split_data_choices
from ivae_da.store.record import RunRecord

COMPARED_ITEMS = 512  # whose appearance is compared with that of the training data
SPLIT_OPTIONS = ("groups", "same", "split_seed")  # which decide what is held out
MAX_EXAMPLES = 16  # of the user's own items in one figure
NEARBY_LEVELS = 3  # of folders above a run, in which its data is sought after a move


def read_new(source: Source, options: Choices) -> Dataset:
    """Read data on its own terms, for a run that does not exist yet."""
    if isinstance(source, Dataset):
        require_read_with(source, dict(options))
    return load_data(source, DataOptions(**options))


def read_as_run(record: RunRecord, source: Source | None = None, own: bool = False, **changes: Any) -> Dataset:
    """Read the run's own data, or another source, with the run's preprocessing and options.

    Arguments:
        own: Whether the source is known to be the run's own data, in another place.
        changes: The data options that are to differ from the run's. None unsets one.
    """
    if source is None:
        return _read_from_its_place(record, changes)
    fitted = record.preprocessing
    given = located(split_data_choices(changes))
    if isinstance(source, Dataset):
        return _adapted(source, fitted, given)

    is_own = own or (record.data is not None and (locate(source) == record.data or _has_moved_to(record, source)))
    options = _options_for(record.options, is_own, changes | given)
    is_split_alike = all(getattr(options, name) == getattr(record.options, name) for name in SPLIT_OPTIONS)
    is_split_stored = is_own and is_split_alike and record.split is not None
    # groups=None says that the split is not wanted. But a run from memory knows its own data only with the split.
    is_split_unwanted = "groups" in changes and changes["groups"] is None and record.data is not None
    read = partial(load_data, source, fitted=fitted, seeks_copies=not (is_split_stored or is_split_unwanted))

    whole = replace(options, exclude=None)  # items are left out last, once the split is settled
    try:
        data = read(whole, given=given)
    except UserError:
        if is_own and record.options.metadata and "metadata" in given:
            data = _read_with_both_tables(read, record.options, whole, given)
        elif not is_own and options.keys and "keys" not in changes:  # other data may have other keys
            data = read(replace(whole, keys=None), given=given)
        else:
            raise
    if data.whole_frame and not is_own:
        with suppress(UserError):  # that frame may be over the limit
            data.unclipped = _uncut_items(source, whole, replace(fitted, reading=data.reading), data.whole_frame)
    data = conform(data, fitted)
    data.conforms_to = fitted
    if is_own:
        return _as_trained(record, data, options.exclude, is_split_alike)
    fitted.warn_if_unlike(data.items(data.pick("all", COMPARED_ITEMS)), data.origin)
    return without_listed(data, options.exclude) if options.exclude else data


def _read_from_its_place(record: RunRecord, changes: dict[str, Any]) -> Dataset:
    if record.data is None:
        raise UserError("this run was trained on arrays in memory; give the data again")
    try:
        return read_as_run(record, record.data, **changes)
    except UserError as error:
        if record.data in NAMES or Path(record.data).exists():
            raise
        raise UserError(f"{error}. If the run's data has moved, give it with --data") from error


def _adapted(data: Dataset, fitted: Preprocessing, given: dict[str, Any]) -> Dataset:
    """Bring data that has been read already to a run's form. Of the options, only tables can still be applied."""
    tables = {name: given.get(name) for name in ("metadata", "join", "exclude")}
    require_read_with(data, {name: value for name, value in given.items() if name not in tables})
    for name in ("metadata", "exclude"):
        if tables[name] == getattr(data.options, name):  # it has been applied already
            tables[name] = None
    return conform(in_fitted_range(with_tables(data, **tables), fitted), fitted)


def _options_for(trained: DataOptions, is_own: bool, changes: dict[str, Any]) -> DataOptions:
    """Return a run's options with the user's changes, and without those that do not carry over to this data."""
    dropped = {} if is_own else only_for_own_data(trained)
    has_other_table = not is_own or changes.get("metadata") not in (None, trained.metadata)
    if trained.join == ORDER and has_other_table:
        dropped["join"] = None  # that was said of one table
    return replace(trained, **(dropped | changes))


def only_for_own_data(options: DataOptions) -> dict[str, Any]:
    """Return the changes that take from a run's options all that holds for its own data alone.

    Other data has no rows in the run's tables, none of their columns, and other masks, even under the same names.
    """
    changes: dict[str, Any] = {"exclude": None, "metadata": None}
    if options.metadata:
        changes |= {"label_column": None, "same": None}
    groups = options.groups or ""
    is_pattern = "(" in groups  # which applies to any file names
    if (options.metadata and not is_pattern) or is_absolute_path(groups):
        changes["groups"] = None
    if is_absolute_path(options.masks or ""):
        changes["masks"] = BESIDE
    return changes


def _read_with_both_tables(
    read: Callable[..., Dataset], trained: DataOptions, options: DataOptions, given: dict[str, Any]
) -> Dataset:
    """Read with the run's own table, which may be the only one that has its groups, and then join the new table."""
    with_own_table = replace(options, metadata=trained.metadata, join=trained.join)
    return with_tables(read(with_own_table, given=given.keys() - {"metadata"}), options.metadata, options.join)


def _uncut_items(source: Source, options: DataOptions, fitted: Preprocessing, frame: tuple[int, ...]) -> Items:
    """Read images again at the run's scale, but in a frame that holds each of them whole."""
    larger = replace(options, image_size="x".join(map(str, frame)), groups=None)
    with warnings.catch_warnings(action="ignore"):
        data = load_data(source, larger, fitted, seeks_copies=False)
    return data.x if data.unclipped is None else data.unclipped


def read_again(record: RunRecord, data: Dataset, reader: RunRecord) -> Dataset:
    """Read the rows that the run `reader` has read as the run `record` reads them.

    Options that the user changed stay changed, and so does the split.
    """
    reads_alike = (reader.options, reader.preprocessing) == (record.options, record.preprocessing)
    if data.location is None or reads_alike:
        return read_as_run(record, data)
    usual = asdict(reader.options)
    changes = {
        name: value for name, value in asdict(data.options).items() if value != usual[name] or name in SPLIT_OPTIONS
    }
    again = read_as_run(record, data.location, **changes)
    if len(again) != len(data):
        raise UserError(f"{data.origin} has changed since it was read; read it again")
    return again


def read_examples(source: Source, record: RunRecord) -> tuple[Tensor, list[str]]:
    """Read one or a few of the user's items (M, ...) in the run's size and colours, and return their names too."""
    shape = record.preprocessing.shape
    if isinstance(source, np.ndarray | Tensor) and _is_one_item(source.shape, shape):
        source = source[None]
    changes: dict[str, Any] = {}
    if not isinstance(source, Dataset):
        size = f"{shape[1]}x{shape[2]}" if len(shape) == 3 else None
        changes = {"image_size": size, "groups": None, "transpose": None, "masks": None}
    data = read_as_run(record, source, **changes)
    if len(data) > MAX_EXAMPLES:
        raise UserError(f"{data.origin} holds {len(data)} items; give at most {MAX_EXAMPLES}")
    return data.items(slice(None)), data.file_names or [""] * len(data)


def _is_one_item(shape: tuple[int, ...], item_shape: tuple[int, ...]) -> bool:
    """Return whether an array of this shape is one item, and not several, for a run with items of `item_shape`."""
    if len(item_shape) == 1:
        return len(shape) == 1
    if len(shape) == 3:  # (C, H, W) or (H, W, C), or else several grey images
        return shape[0] in (1, 3, item_shape[0]) or shape[2] in (1, 3, 4, item_shape[0])
    return len(shape) == 2


def require_read_with(data: Dataset, options: dict[str, Any]) -> None:
    """Refuse options that differ from those with which this data has been read."""
    for name, value in options.items():
        if value != getattr(data.options, name):
            raise UserError(f"{name} has no effect on data that is already loaded; give it to load_data")


def located(options: Choices) -> dict[str, Any]:
    """Return data options with absolute paths, which let a run find its data from any working folder."""
    absolute = dict(options)
    if "data_dir" in options:
        absolute["data_dir"] = locate(Path(options["data_dir"]))
    for name in SIDE_FILES:
        if options.get(name) and Path(options[name]).expanduser().exists():
            absolute[name] = locate(Path(options[name]))
    return absolute


# Finding the run's own data


def has_own_data(record: RunRecord) -> bool:
    """Return whether something lies in the place of the run's data, so that it can be had without a download."""
    return record.data == "sample" or bool(record.data and Path(record.data).exists())


def data_at_hand(record: RunRecord) -> Dataset | None:
    """Read what lies in the place of the run's data, if that can be done without a download."""
    with suppress(UserError):
        return read_as_run(record) if has_own_data(record) else None
    return None


def find_training_data(record: RunRecord) -> Dataset | None:
    """Return the very data that the run was trained on, if it is still where it was."""
    with suppress(UserError), warnings.catch_warnings(action="ignore"):
        data = read_as_run(record)
        if data.fingerprint == record.fingerprint:
            return data
    return None


def has_changed(record: RunRecord, data: Dataset) -> bool:
    """Return whether this is the run's own source, read in the same way, and yet not what it was trained on."""
    same_source = data.location is not None and data.location == record.data and data.options == record.options
    return same_source and data.fingerprint != record.fingerprint


def _has_moved_to(record: RunRecord, source: Source) -> bool:
    """Return whether the run's data is gone from its place and this is the very same. If so, record the new place."""
    place = locate(source)
    is_gone = record.data is not None and is_absolute_path(record.data) and not Path(record.data).exists()
    if place is None or not is_gone or find_training_data(replace(record, data=place)) is None:
        return False
    record.data = place
    return True


def nearby(text: str, folder: Path) -> str:
    """Return where a path that is gone may have moved along with the run in `folder`, or else the path itself."""
    path = Path(text)
    if not is_absolute_path(text) or path.exists():
        return text
    for ancestor in folder.resolve().parents[:NEARBY_LEVELS]:
        for depth in range(1, NEARBY_LEVELS + 1):
            place = ancestor.joinpath(*path.parts[1:][-depth:])
            if place.exists():
                return str(place)
    return str(path)


def relocated(record: RunRecord, folder: Path) -> RunRecord:
    """Return the record with new paths, if its data is gone from its place and that very data lies near `folder`."""
    moved = record.with_paths(lambda path: nearby(path, folder))
    is_moved = (moved.data, moved.options) != (record.data, record.options)
    return replace(moved, init=record.init) if is_moved and find_training_data(moved) else record


# Keeping the run's own split


def split_of(data: Dataset) -> np.ndarray | None:
    """Return what `RunRecord.split` stores: for each item (N, 2), its key and whether it is held out.

    Return None where the seed alone gives the split again, or where the items are too many to go through.
    """
    if data.is_sampled or not (data.file_names or data.keeps_copies_together):
        return None
    return np.column_stack([_keys(data), np.isin(np.arange(len(data)), data.test.numpy())])


def _keys(data: Dataset) -> np.ndarray:
    """Return a hash (N,) of each item's content and its name."""
    contents = data.hashes(torch.arange(len(data))) if data.digests is None else data.digests
    if not data.file_names:
        return contents
    names = [hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest() for name in data.file_names]
    return contents ^ np.frombuffer(b"".join(names), "<i8")


def _rows_in_training(split: np.ndarray, data: Dataset) -> np.ndarray | None:
    """Return the row (N,) that each item had in training, if these are the same items, or named ones less a few."""
    if data.is_sampled or len(data) > len(split):
        return None
    keys = _keys(data)
    if np.array_equal(keys, split[:, 0]):
        return np.arange(len(data))
    rows = {key: row for row, key in enumerate(split[:, 0].tolist())}
    if not data.file_names or not rows.keys() >= set(keys.tolist()):
        return None
    return np.array([rows[key] for key in keys.tolist()])


def _as_trained(record: RunRecord, data: Dataset, exclude: str | None, is_split_alike: bool) -> Dataset:
    """Give the run's own data the split and the exclusions that it had in training, and a further list's too.

    Where files have only been deleted, the rest are still the run's own data.
    """
    first_rows = None if record.split is None else _rows_in_training(record.split, data)
    has_shrunk = False
    if record.split is not None and first_rows is not None:
        has_shrunk = len(data) < len(record.split)
        if is_split_alike:
            is_held_out = torch.from_numpy(record.split[first_rows, 1] == 1)
            train, test = (~is_held_out).nonzero()[:, 0], is_held_out.nonzero()[:, 0]
            data = replace(data, train=train, test=test, keeps_copies_together=data.groups is None)

    # A list may name files that are gone, unless the items are known to be all there.
    listed_rows = first_rows if has_shrunk else None
    if first_rows is None and data.file_names:
        listed_rows = np.arange(len(data))
    for path in dict.fromkeys([record.options.exclude, exclude]):
        if path:
            data = without_listed(data, path, listed_rows)
    if has_shrunk and data.options == record.options:
        data.fingerprint = record.fingerprint
    return data
