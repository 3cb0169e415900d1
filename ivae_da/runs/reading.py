"""Read data as a run's own was read."""

import warnings
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ivae_da.data import Dataset, Source, load_data
from ivae_da.data.conforming import conform, in_fitted_range
from ivae_da.data.loading import locate, with_tables
from ivae_da.errors import UserError
from ivae_da.runs.record import RunRecord
from ivae_da.settings.choices import Choices, split_data_choices
from ivae_da.settings.data import SIDE_FILES, DataOptions

COMPARED_ITEMS = 512
SPLITTING = ("groups", "split_seed")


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
            raise UserError(f"{error}. If the run's data has moved, give it with --data") from error
    is_own = own or (record.data is not None and locate(source) == record.data)
    fitted = record.preprocessing
    if isinstance(source, Dataset):
        given = located(split_data_choices(changes))
        late = {
            name: given.pop(name)
            for name in ("metadata", "exclude")
            if given.get(name) not in (None, getattr(source.options, name))
        }
        require_read_with(source, given)
        return conform(in_fitted_range(with_tables(source, **late), fitted), fitted)
    given = located(split_data_choices(changes))
    options = replace(record.options, **({} if is_own else _only_for_own_data(record.options)) | changes | given)
    try:
        data = conform(load_data(source, options, fitted, given), fitted)
    except UserError:
        if is_own or not options.keys or "keys" in changes:
            raise
        data = conform(load_data(source, replace(options, keys=None), fitted, given), fitted)  # other data, other keys
    if not is_own:
        fitted.warn_if_unlike(data.items(data.pick("all", COMPARED_ITEMS)), data.origin)
    return data


def _only_for_own_data(options: DataOptions) -> dict[str, Any]:
    """Other data has no rows in the run's tables, and so none of the columns that were named in them."""
    return dict.fromkeys(("exclude", "metadata", *(("label_column", "groups") if options.metadata else ())))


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
