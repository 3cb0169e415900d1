"""How a new run starts: afresh, or from another run's weights."""

from dataclasses import asdict, fields, replace
from typing import Any

from ivae_da.augment import Policy
from ivae_da.data import Source, load_data, locate
from ivae_da.data.conversion import conform
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models import new_model
from ivae_da.models.own import Own
from ivae_da.settings import DEFAULT_DATA, Choices, DataOptions, TrainingSettings
from ivae_da.store import BaseRun, beginnings
from ivae_da.store.reading import read_as_run, read_new, split_of
from ivae_da.store.record import RunRecord

INHERITED = ("policy", "views", "batch_size", "weight_decay")  # of the settings of training
ADJUSTABLE = ("axes", "axes_blur", "beta", "pull", "kinds")  # of the model's own
GENTLER = 3


def begin(
    source: Source | None, chosen: Choices, options: Choices, own: Own, start: BaseRun | None
) -> tuple[Dataset, RunRecord]:
    """Read the data, and fill in the settings to suit it."""
    Policy(chosen.get("policy", "none"))  # a mistyped policy should not wait for a download
    if start is None:
        data = read_new(DEFAULT_DATA if source is None else source, options)
        return data, _new_record(data, chosen, own)
    data = _fine_tuning_data(start, source, options)
    return data, _fine_tuning_record(start, data, chosen, own)


def _new_record(data: Dataset, chosen: Choices, own: Own, inherited: Choices | None = None) -> RunRecord:
    trained_on = data.part(chosen["part"], data.options.split_seed) if "part" in chosen else data
    settings = {**(inherited or {}), **chosen}
    model = new_model(settings, trained_on, own)
    return RunRecord(
        config=model.settings,
        chosen=sorted(chosen),
        options=data.options,
        data=data.location,
        fingerprint=data.fingerprint,
        preprocessing=model.preprocessing,
        classes=data.classes,
        own=own.given,
        beginnings=beginnings(model),
        split=split_of(data),
    )


def _fine_tuning_data(start: BaseRun, data: Source | None, options: Choices) -> Dataset:
    """New data is read on its own terms, and then brought to the size, channels and columns of the run."""
    fitted = start.record.preprocessing
    if data is None:
        return read_as_run(start.record, **options)
    usual: dict[str, Any] = {"vectors": True}
    if fitted.is_images:
        usual = {"image_size": f"{fitted.shape[1]}x{fitted.shape[2]}", "stretch": start.record.options.stretch}
    return conform(load_data(data, DataOptions(**{**usual, **options}), given=options), fitted)


def _fine_tuning_record(start: BaseRun, data: Dataset, chosen: Choices, own: Own) -> RunRecord:
    """The networks are the run's. The length of training follows from the new data, at a lower rate."""
    before, training = asdict(start.record.config), {spec.name for spec in fields(TrainingSettings)}
    fixed = before.keys() - training - set(ADJUSTABLE) | ({"policy"} if start.model.pinned else set())
    for name in sorted(fixed & chosen.keys()):
        if chosen[name] != before[name]:
            raise UserError(f"--init keeps the run's networks, where {name} is {before[name]}; drop {name}")
    inherited = {name: value for name, value in before.items() if name not in training or name in INHERITED}
    inherited |= {"learning_rate": before["learning_rate"] / GENTLER, "preset": None, "kinds": None}
    if own.augment is not None or data.a is not None:
        inherited["policy"] = "none"
    record = _new_record(data, chosen, own, {name: value for name, value in inherited.items() if value is not None})
    exact = {name: before[name] for name in fixed}  # None is a value too: a noise that is learned
    return replace(
        record,
        config=replace(record.config, **exact),
        init=locate(start.folder.path) if start.folder else None,
        ancestors=[*start.record.ancestors, start.digest],
        beginnings=start.record.beginnings,
    )
