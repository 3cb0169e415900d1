"""The three ways in which training starts: afresh, from a run's checkpoint, or from another run's weights."""

from dataclasses import asdict, fields, replace
from typing import Any

from ivae_da.data import Dataset, Source, load_data
from ivae_da.data.conforming import conform
from ivae_da.data.loading import locate
from ivae_da.errors import UserError
from ivae_da.models.resolving import resolve
from ivae_da.runs.earlier import is_spent, kept_copy
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.reading import read_as_run
from ivae_da.runs.record import RunRecord
from ivae_da.runs.trained import Trained
from ivae_da.settings.choices import Choices
from ivae_da.settings.data import DataOptions
from ivae_da.settings.training import TrainingSettings

MOVABLE = ("device", "compile", "data_dir", "groups", "keys")  # the fingerprint guards the last three
BUDGET = ("steps", "minutes")
INHERITED = ("policy", "views", "batch_size", "weight_decay")  # of the settings of training
ADJUSTABLE = ("axes", "axes_blur", "beta", "pull")  # of the model's own
GENTLER = 3


def new_record(data: Dataset, chosen: Choices, own: dict[str, Any], inherited: Choices | None = None) -> RunRecord:
    trained_on = data.part(chosen["part"], data.options.split_seed) if "part" in chosen else data
    settings = {**(inherited or {}), **chosen}
    builder = resolve(settings, trained_on, own["augment"] is not None, own["encoder"], own["decoder"])
    return RunRecord(
        config=builder.settings,
        chosen=sorted(chosen),
        options=data.options,
        data=data.location,
        fingerprint=data.fingerprint,
        preprocessing=builder.preprocessing,
        classes=data.classes,
        own=[name for name, part in own.items() if part is not None],
    )


def stored_record(folder: RunFolder | None, chosen: Choices, options: Choices) -> RunRecord:
    """The run's record, with the few changes that resuming allows."""
    if folder is None:
        raise UserError("resuming needs the run's folder; give it with --out")
    record = folder.read_record()
    stored = record.settings()
    for name, value in {**chosen, **options}.items():
        if value != stored.get(name) and name not in (*MOVABLE, *BUDGET):
            raise UserError(
                f"--resume keeps the stored settings, where {name} is {stored.get(name)}; "
                f"drop {name}, or start a new run"
            )
    changes = {**dict.fromkeys(BUDGET), **chosen} if chosen.keys() & set(BUDGET) else chosen
    return replace(record, config=replace(record.config, **changes), options=replace(record.options, **options))


def is_finished(folder: RunFolder, record: RunRecord) -> bool:
    """Whether the folder's weights are already those that the record's budget leads to."""
    if not (folder.weights.exists() and folder.checkpoint.exists()) or kept_copy(folder):
        return False
    with folder.reading_checkpoint() as state:
        return is_spent(state, record.config) or bool(state.get("watch", {}).get("collapsed"))


def resumed_data(record: RunRecord, data: Source | None) -> Dataset:
    dataset = read_as_run(record, data)
    if dataset.fingerprint != record.fingerprint:
        raise UserError(f"{dataset.origin} is not the data that this run started on; give that with --data")
    record.data = dataset.location or record.data
    return dataset


def fine_tuning_data(start: Trained, data: Source | None, options: Choices) -> Dataset:
    """New data is read on its own terms, and then brought to the size, channels and columns of the run."""
    fitted = start.record.preprocessing
    if data is None:
        return read_as_run(start.record, **options)
    usual: dict[str, Any] = {"vectors": True}
    if fitted.is_images:
        usual = {"image_size": f"{fitted.shape[1]}x{fitted.shape[2]}"}
    return conform(load_data(data, DataOptions(**{**usual, **options})), fitted)


def fine_tuning_record(start: Trained, data: Dataset, chosen: Choices, own: dict[str, Any]) -> RunRecord:
    """The networks are the run's. The length of training follows from the new data, at a lower rate."""
    before, training = asdict(start.record.config), {spec.name for spec in fields(TrainingSettings)}
    fixed = before.keys() - training - set(ADJUSTABLE) | ({"policy"} if start.representation.pinned else set())
    for name in sorted(fixed & chosen.keys()):
        if chosen[name] != before[name]:
            raise UserError(f"--init keeps the run's networks, where {name} is {before[name]}; drop {name}")
    inherited = {name: value for name, value in before.items() if name not in training or name in INHERITED}
    inherited |= {"learning_rate": before["learning_rate"] / GENTLER, "preset": None}
    if own["augment"] is not None or data.a is not None:
        inherited["policy"] = "none"
    record = new_record(data, chosen, own, {name: value for name, value in inherited.items() if value is not None})
    exact = {name: before[name] for name in fixed}  # None is a value too: a noise that is learned
    return replace(
        record,
        config=replace(record.config, **exact),
        init=locate(start.folder.path) if start.folder else None,
        ancestors=[*start.record.ancestors, start.digest],
    )
