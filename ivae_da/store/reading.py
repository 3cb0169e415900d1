"""Read data as a run's own was read."""

import hashlib
import warnings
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
from ivae_da.data.readers.named import NAMES
from ivae_da.errors import UserError
from ivae_da.files import is_whole_path
from ivae_da.settings import BESIDE, SIDE_FILES, Choices, DataOptions, split_data_choices
from ivae_da.store.record import RunRecord

COMPARED_ITEMS = 512
SPLITTING = ("groups", "same", "split_seed")
MAX_EXAMPLES = 16
NEARBY = 3  # folders above a run, in which its data is sought after a move


def read_as_run(record: RunRecord, source: Source | None = None, own: bool = False, **changes: Any) -> Dataset:
    """The run's own data, or other data, read with its preprocessing and with its options but for `changes`.

    `own` says that the source is the run's own data, in another place.
    """
    if source is None:
        if record.data is None:
            raise UserError("this run was trained on arrays in memory; give the data again")
        try:
            return read_as_run(record, record.data, **changes)
        except UserError as error:
            if record.data in NAMES or Path(record.data).exists():
                raise
            raise UserError(f"{error}. If the run's data has moved, give it with --data") from error
    fitted, given = record.preprocessing, located(split_data_choices(changes))
    if isinstance(source, Dataset):
        late = {name: given.pop(name, None) for name in ("metadata", "join", "exclude")}
        require_read_with(source, given)
        late |= {name: None for name in ("metadata", "exclude") if late[name] == getattr(source.options, name)}
        return conform(in_fitted_range(with_tables(source, **late), fitted), fitted)
    is_own = own or (record.data is not None and (locate(source) == record.data or _has_moved_to(record, source)))
    usual = {} if is_own else only_for_own_data(record.options)
    if record.options.join == ORDER and (not is_own or given.get("metadata") not in (None, record.options.metadata)):
        usual["join"] = None  # that was said of one table
    options = replace(record.options, **usual | changes | given)
    is_split_alike = all(getattr(options, name) == getattr(record.options, name) for name in SPLITTING)
    # groups=None says that the split is not wanted. But a run from memory knows its own data only with it.
    is_unwanted = changes.get("groups", "") is None and record.data is not None
    seeks_copies = not (is_unwanted or (is_own and is_split_alike and record.split is not None))
    read = partial(load_data, source, fitted=fitted, seeks_copies=seeks_copies)
    whole = replace(options, exclude=None)
    try:
        data = read(whole, given=given)
    except UserError:
        if is_own and record.options.metadata and "metadata" in given:  # the run's groups may be in its own table only
            earlier = replace(whole, metadata=record.options.metadata, join=record.options.join)
            data = with_tables(read(earlier, given=given.keys() - {"metadata"}), whole.metadata, whole.join)
        elif not is_own and options.keys and "keys" not in changes:  # other data, other keys
            data = read(replace(whole, keys=None), given=given)
        else:
            raise
    if data.whole_frame and not is_own:
        with suppress(UserError), warnings.catch_warnings(action="ignore"):  # that frame may be over the limit
            larger = replace(whole, image_size="x".join(map(str, data.whole_frame)), groups=None)
            uncut = load_data(source, larger, replace(fitted, reading=data.reading), seeks_copies=False)
            data.unclipped = uncut.x if uncut.unclipped is None else uncut.unclipped
    data = conform(data, fitted)
    if is_own:
        return _as_trained(record, data, options.exclude, is_split_alike)
    fitted.warn_if_unlike(data.items(data.pick("all", COMPARED_ITEMS)), data.origin)
    return without_listed(data, options.exclude) if options.exclude else data


def only_for_own_data(options: DataOptions) -> dict[str, Any]:
    """Other data has no rows in the run's tables, none of their columns, and other masks, even under the same names."""
    changes: dict[str, Any] = dict.fromkeys(("exclude", "metadata"))
    if options.metadata:
        changes |= {"label_column": None, "same": None}
    if (options.metadata and "(" not in (options.groups or "")) or is_whole_path(options.groups or ""):
        changes["groups"] = None
    return changes | ({"masks": BESIDE} if is_whole_path(options.masks or "") else {})


def _has_moved_to(record: RunRecord, source: Source) -> bool:
    """If the run's data is gone from its place and this is the very same, the record takes the new place."""
    place = locate(source)
    if place is None or not is_whole_path(record.data or "") or Path(record.data or "").exists():
        return False
    if is_same := find_training_data(replace(record, data=place)) is not None:
        record.data = place
    return is_same


def nearby(text: str, folder: Path) -> str:
    """A path that is gone may have moved along with the run in this folder."""
    path, above = Path(text), folder.resolve().parents[:NEARBY]
    if not is_whole_path(text) or path.exists():
        return text
    places = (each.joinpath(*path.parts[1:][-depth:]) for each in above for depth in range(1, NEARBY + 1))
    return str(next(filter(Path.exists, places), path))


def relocated(record: RunRecord, folder: Path) -> RunRecord:
    """A run that has moved apart from its data, or stored whole paths, finds that very data if it lies close by."""
    moved = record.with_paths(lambda path: nearby(path, folder))
    is_moved = (moved.data, moved.options) != (record.data, record.options)
    return replace(moved, init=record.init) if is_moved and find_training_data(moved) else record


def split_of(data: Dataset) -> np.ndarray | None:
    """For `RunRecord.split`."""
    if data.is_sampled or not (data.file_names or data.keeps_copies_together):
        return None
    return np.column_stack([_keys(data), np.isin(np.arange(len(data)), data.test.numpy())])


def _keys(data: Dataset) -> np.ndarray:
    """Each stands for an item's content and its name."""
    names = [hashlib.blake2b(name.encode(errors="replace"), digest_size=8).digest() for name in data.file_names or []]
    contents = data.hashes(torch.arange(len(data))) if data.digests is None else data.digests
    return contents ^ (np.frombuffer(b"".join(names), "<i8") if names else 0)


def _first_rows(stored: np.ndarray | None, data: Dataset) -> np.ndarray | None:
    """The row that each item had in training, if these are the same items, or named ones less a few."""
    if stored is None or data.is_sampled or len(data) > len(stored):
        return None
    if np.array_equal(keys := _keys(data), stored[:, 0]):
        return np.arange(len(data))
    places = {key: row for row, key in enumerate(stored[:, 0].tolist())} if data.file_names else {}
    return np.array([places[key] for key in keys.tolist()]) if places.keys() >= set(keys.tolist()) else None


def _as_trained(record: RunRecord, data: Dataset, exclude: str | None, is_split_alike: bool) -> Dataset:
    """Where files have only been deleted, the rest are still the run's own data, with the split that they had."""
    stored, first_rows = record.split, _first_rows(record.split, data)
    if stored is not None and first_rows is not None and is_split_alike:
        held_out = torch.from_numpy(stored[first_rows, 1] == 1)
        train, test = (~held_out).nonzero()[:, 0], held_out.nonzero()[:, 0]
        data = replace(data, train=train, test=test, keeps_copies_together=data.groups is None)
    has_shrunk = stored is not None and first_rows is not None and len(data) < len(stored)
    may_have_shrunk = np.arange(len(data)) if data.file_names and first_rows is None else None
    for path in filter(None, dict.fromkeys([record.options.exclude, exclude])):  # a further list adds to the run's
        data = without_listed(data, path, first_rows if has_shrunk else may_have_shrunk)
    if has_shrunk and data.options == record.options:
        data.fingerprint = record.fingerprint
    return data


def read_again(record: RunRecord, data: Dataset, reader: RunRecord) -> Dataset:
    """The rows that another run has read, as this one reads them. Options that the user changed stay changed."""
    reads_alike = (reader.options, reader.preprocessing) == (record.options, record.preprocessing)
    if data.location is None or reads_alike:
        return read_as_run(record, data)
    options, usual = asdict(data.options), asdict(reader.options)
    changes = {name: value for name, value in options.items() if value != usual[name] or name in SPLITTING}
    again = read_as_run(record, data.location, **changes)
    if len(again) != len(data):
        raise UserError(f"{data.origin} has changed since it was read; read it again")
    return again


def find_training_data(record: RunRecord) -> Dataset | None:
    """The very data that the run was trained on, if it is still where it was."""
    with suppress(UserError), warnings.catch_warnings(action="ignore"):
        data = read_as_run(record)
        if data.fingerprint == record.fingerprint:
            return data
    return None


def has_changed(record: RunRecord, data: Dataset) -> bool:
    """Whether this is the run's own source, read in the same way, and yet not what it was trained on."""
    same_source = data.location is not None and data.location == record.data and data.options == record.options
    return same_source and data.fingerprint != record.fingerprint


def require_read_with(data: Dataset, options: dict[str, Any]) -> None:
    for name, value in options.items():
        if value != getattr(data.options, name):
            raise UserError(f"{name} has no effect on data that is already loaded; give it to load_data")


def read_new(source: Source, options: Choices) -> Dataset:
    """Data on its own terms, for no run yet."""
    if isinstance(source, Dataset):
        require_read_with(source, dict(options))
    return load_data(source, DataOptions(**options))


def located(options: Choices) -> dict[str, Any]:
    """With absolute paths, which let a run find its data from any working folder."""
    absolute = dict(options)
    if "data_dir" in options:
        absolute["data_dir"] = locate(Path(options["data_dir"]))
    for name in SIDE_FILES:
        if options.get(name) and Path(options[name]).expanduser().exists():
            absolute[name] = locate(Path(options[name]))
    return absolute


def has_own_data(record: RunRecord) -> bool:
    """Whether it can be had without a download."""
    return record.data == "sample" or bool(record.data and Path(record.data).exists())


def data_at_hand(record: RunRecord) -> Dataset | None:
    """What lies in the place of the run's data, if that can be read without a download."""
    with suppress(UserError):
        return read_as_run(record) if has_own_data(record) else None
    return None


def read_examples(source: Source, record: RunRecord) -> tuple[Tensor, list[str]]:
    """A few of the user's items with their names, brought to the run's size and colours."""
    shape = record.preprocessing.shape
    if isinstance(source, np.ndarray | Tensor):
        has_channels = source.ndim == 3 and (
            source.shape[0] in (1, 3, shape[0]) or source.shape[2] in (1, 3, 4, shape[0])
        )
        is_single = source.ndim == 1 if len(shape) == 1 else source.ndim == 2 or has_channels
        source = source[None] if is_single else source
    size = f"{shape[1]}x{shape[2]}" if len(shape) == 3 else None
    changes: dict[str, Any] = (
        {} if isinstance(source, Dataset) else {"image_size": size, "groups": None, "transpose": None, "masks": None}
    )
    data = read_as_run(record, source, **changes)
    if len(data) > MAX_EXAMPLES:
        raise UserError(f"{data.origin} holds {len(data)} items; give at most {MAX_EXAMPLES}")
    return data.items(slice(None)), data.file_names or [""] * len(data)
