"""How a new run starts: afresh, or from another run's weights."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from ivae_da.augment import Policy
from ivae_da.data import Dataset, Source, load_data
from ivae_da.data.conforming import conform
from ivae_da.data.loading import locate
from ivae_da.errors import UserError
from ivae_da.models.builder import MIN_TRAINED, Builder, resolve
from ivae_da.runs.folder import RunFolder, digest
from ivae_da.runs.reading import read_as_run, read_new, split_of
from ivae_da.runs.record import Own, RunRecord
from ivae_da.runs.trained import Trained
from ivae_da.settings import DEFAULT_DATA
from ivae_da.settings.choices import Choices
from ivae_da.settings.data import DataOptions
from ivae_da.settings.models import TrainingSettings, parse_part
from ivae_da.training.processes import ProcessGroup
from ivae_da.version import VERSION

INHERITED = ("policy", "views", "batch_size", "weight_decay")  # of the settings of training
ADJUSTABLE = ("axes", "axes_blur", "beta", "pull", "kinds")  # of the model's own
GENTLER = 3


@dataclass(kw_only=True)
class Request:
    """What the caller of `fit` asked for. `chosen` are the model's settings, and `options` the data's."""

    data: Source | None
    chosen: Choices
    options: Choices
    own: Own
    folder: RunFolder | None


@dataclass(kw_only=True)
class Plan:
    """What training is to do. `start` gives the first weights, unless a checkpoint does."""

    record: RunRecord
    data: Dataset
    own: Own
    folder: RunFolder | None = None
    start: Trained | None = None
    resumes: bool = False
    is_half: bool = False


def plan_new(request: Request, start: Trained | None, group: ProcessGroup) -> Plan:
    if request.folder:
        group.as_leader(request.folder.require_unused)
    Policy(request.chosen.get("policy", "none"))  # a mistyped policy should not wait for a download
    if start is None:
        data = read_new(DEFAULT_DATA if request.data is None else request.data, request.options)
        record = _new_record(data, request.chosen, request.own)
    else:
        data = _fine_tuning_data(start, request.data, request.options)
        record = _fine_tuning_record(start, data, request.chosen, request.own)
    return Plan(record=record, data=data, own=request.own, folder=request.folder, start=start)


def plan_half(trained: Trained, data: Dataset, number: int) -> Plan:
    """With the run's settings and steps but another seed, on one half of the run's own rows."""
    config = trained.record.config
    trained.record.require_own(augment=trained.augment)
    part, parts = parse_part(config.part or "1/1")
    config = replace(config, part=f"{part + (number - 1) * parts}/{2 * parts}", seed=(config.seed + number) % 2**31)
    if trained.steps is not None:
        config = replace(config, steps=trained.steps, minutes=None)
    if config.device != "cpu":  # the run may come from another machine
        config = replace(config, device="auto")
    fresh = replace(trained.builder, settings=config).afresh()
    record = replace(trained.record, config=config, data=data.location, fingerprint=data.fingerprint, init=None)
    record.ancestors, record.beginnings, record.version = [], beginnings(fresh), VERSION
    if len(record.pairs(data, fresh).data.train) < MIN_TRAINED:
        raise UserError(f"{data.origin} has too few training items or groups to divide in halves")
    return Plan(record=record, data=data, own=Own(trained.augment, fresh.encoder, fresh.decoder), is_half=True)


def beginnings(builder: Builder) -> list[str]:
    """Two runs that have one of these in common share weights."""
    own = [digest(weights) for module in builder.own_modules if (weights := module.state_dict())]
    return [f"seed {builder.settings.weight_seed}", *own]


def _new_record(data: Dataset, chosen: Choices, own: Own, inherited: Choices | None = None) -> RunRecord:
    trained_on = data.part(chosen["part"], data.options.split_seed) if "part" in chosen else data
    settings = {**(inherited or {}), **chosen}
    builder = resolve(settings, trained_on, own.augment is not None, own.encoder, own.decoder)
    return RunRecord(
        config=builder.settings,
        chosen=sorted(chosen),
        options=data.options,
        data=data.location,
        fingerprint=data.fingerprint,
        preprocessing=builder.preprocessing,
        classes=data.classes,
        own=[name for name, part in own._asdict().items() if part is not None],
        beginnings=beginnings(builder),
        split=split_of(data),
    )


def _fine_tuning_data(start: Trained, data: Source | None, options: Choices) -> Dataset:
    """New data is read on its own terms, and then brought to the size, channels and columns of the run."""
    fitted = start.record.preprocessing
    if data is None:
        return read_as_run(start.record, **options)
    usual: dict[str, Any] = {"vectors": True}
    if fitted.is_images:
        usual = {"image_size": f"{fitted.shape[1]}x{fitted.shape[2]}", "stretch": start.record.options.stretch}
    return conform(load_data(data, DataOptions(**{**usual, **options}), given=options), fitted)


def _fine_tuning_record(start: Trained, data: Dataset, chosen: Choices, own: Own) -> RunRecord:
    """The networks are the run's. The length of training follows from the new data, at a lower rate."""
    before, training = asdict(start.record.config), {spec.name for spec in fields(TrainingSettings)}
    fixed = before.keys() - training - set(ADJUSTABLE) | ({"policy"} if start.representation.pinned else set())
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
