"""How a new run starts: with fresh weights, or by fine-tuning those of another run (`--init`)."""

from dataclasses import asdict, replace
from typing import Any

from ivae_da.augment import Policy
from ivae_da.data import Source, load_data, locate
from ivae_da.data.columns import ignored_columns
from ivae_da.data.conversion import conform
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models import image_size_for, new_model
from ivae_da.models.custom import Custom
from ivae_da.settings import DEFAULT_DATA, Choices, DataOptions
from ivae_da.store import BaseRun, beginnings
from ivae_da.store.reading import read_as_run, read_new, split_of
from ivae_da.store.record import RunRecord

# What fine-tuning does with the settings of the run that it starts from. Any setting that is in neither set describes
# the networks, and cannot change.
INHERITED = {  # these keep that run's value, unless the user chooses another
    *("policy", "views", "batch_size", "weight_decay", "optimiser"),
    *("axes", "axes_blur", "beta", "pull"),
}
DECIDED_AFRESH = {  # these are decided as for a new run, except that the learning rate is lower
    *("seed", "part", "steps", "minutes", "learning_rate", "schedule", "validation"),
    *("device", "amp", "compile", "kinds"),
}
FINE_TUNING_SLOWDOWN = 3  # the learning rate is that of the first run, divided by this


def begin(
    source: Source | None, chosen: Choices, options: Choices, custom: Custom, start: BaseRun | None
) -> tuple[Dataset, RunRecord]:
    """Read the data of a new run, and return it with the run's record, whose settings are filled in to suit it.

    Arguments:
        source: The data. None stands for the default data set, or for the data of `start`.
        chosen: The settings that the user gave.
        options: The options for reading the data that the user gave.
        custom: The user's networks and functions.
        start: The run whose weights are to be fine-tuned, if any.
    """
    Policy(chosen.get("policy", "none"))  # parsed now, so that a mistyped policy does not wait for a download
    if start is None:
        data = _new_data(DEFAULT_DATA if source is None else source, chosen, options, custom)
        return data, _new_record(data, chosen, custom)
    if not start.record.config.takes_steps:
        raise UserError("--init has nothing to tune in a run of --model features; train a new one on the new data")
    data = _fine_tuning_data(start, source, options)
    return data, _fine_tuning_record(start, data, chosen, custom)


def _new_data(source: Source, chosen: Choices, options: Choices, custom: Custom) -> Dataset:
    """Read the data. If its images are too large for the model and the user gave no size, read them again smaller."""
    data = read_new(source, options)
    may_resize = data.is_images and "image_size" not in options and not isinstance(source, Dataset)
    if may_resize and (size := image_size_for(chosen, data, custom)):
        data = read_new(source, {**options, "image_size": size, "stretch": data.options.stretch})
        data.notes.append(f"the images are brought to {size} pixels; --image-size chooses")
    return data


def _new_record(data: Dataset, chosen: Choices, custom: Custom, inherited: Choices | None = None) -> RunRecord:
    """Return the record of an untrained run. A setting is the `chosen` one, or the `inherited` one, or a default."""
    trained_on = data.part(chosen["part"], data.options.split_seed) if "part" in chosen else data
    settings = {**(inherited or {}), **chosen}
    ignored_columns(data, settings.get("ignore"))  # a mistyped column should not wait for the backbone's download
    model = new_model(settings, trained_on, custom)
    return RunRecord(
        config=model.settings,
        chosen=sorted(chosen.keys() & asdict(model.settings).keys()),
        options=data.options,
        data=data.location,
        fingerprint=data.fingerprint,
        preprocessing=model.preprocessing,
        classes=data.classes,
        own=custom.given,
        beginnings=beginnings(model),
        counts={
            "items": len(data),
            "held_out": len(data.test),
            "excluded": len(data) - len(data.rows()),
            "groups": len(data.group_names),
        },
        excluded_for=data.excluded_for,
        split=split_of(data),
    )


def _fine_tuning_data(start: BaseRun, source: Source | None, options: Choices) -> Dataset:
    """Read new data on its own terms, and then bring it to the size, the channels and the columns of `start`."""
    if source is None:
        return read_as_run(start.record, **options)
    preprocessing = start.record.preprocessing
    defaults: dict[str, Any]
    if preprocessing.is_images:
        _, height, width = preprocessing.shape
        defaults = {"image_size": f"{height}x{width}", "stretch": start.record.options.stretch}
    else:
        defaults = {"vectors": True}
    data = load_data(source, DataOptions(**{**defaults, **options}), given=options)
    return conform(data, preprocessing)


def _fine_tuning_record(start: BaseRun, data: Dataset, chosen: Choices, custom: Custom) -> RunRecord:
    """Return the record of a run with the networks of `start`, a lower learning rate, and a length to suit the data."""
    before = asdict(start.record.config)
    fixed = {name: value for name, value in before.items() if name not in INHERITED | DECIDED_AFRESH}
    if start.model.pinned:  # each pinned latent stands for a term of the policy
        fixed["policy"] = before["policy"]
    for name in sorted(fixed.keys() & chosen.keys()):
        if chosen[name] != fixed[name]:
            raise UserError(f"--init keeps the run's networks, where {name} is {fixed[name]}; drop {name}")

    inherited = {
        name: value
        for name, value in before.items()
        if name not in DECIDED_AFRESH and name != "preset" and value is not None
    }
    inherited["learning_rate"] = before["learning_rate"] / FINE_TUNING_SLOWDOWN
    if custom.augment is not None or data.a is not None:  # the views come from elsewhere
        inherited["policy"] = "none"
    record = _new_record(data, chosen, custom, inherited)
    return replace(
        record,
        # A default may have replaced a fixed None, which is a value too: it stands for a noise that is learned.
        config=replace(record.config, **fixed),
        init=locate(start.folder.path) if start.folder else None,
        ancestors=[*start.record.ancestors, start.digest],
        beginnings=start.record.beginnings,
    )
