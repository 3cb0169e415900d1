"""How training starts: afresh, from another run's weights, or from the run's own checkpoint.

Training past a finished run's end leaves the run as it was in RUN/earlier/step-N.
"""

import filecmp
import shutil
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from ivae_da.augment import Policy
from ivae_da.data import Source, load_data, locate
from ivae_da.data.columns import ignored_columns
from ivae_da.data.conversion import conform
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.files import atomic_write
from ivae_da.models import image_size_for, new_model
from ivae_da.models.backbones import require_weights
from ivae_da.models.custom import Custom
from ivae_da.processes import ProcessGroup
from ivae_da.settings import DEFAULT_DATA, SIDE_FILES, Choices, DataOptions, Settings
from ivae_da.store import SEEN_FILE, BaseRun, beginnings
from ivae_da.store.folder import RunFolder
from ivae_da.store.reading import read_as_run, read_new, split_of
from ivae_da.store.record import RunRecord
from ivae_da.training.trainer import Trainer

INHERITED = ("policy", "views", "batch_size", "weight_decay", "optimiser")
OF_TRAINING = {
    *INHERITED,
    *("seed", "part", "steps", "minutes", "learning_rate", "schedule", "validation", "device", "amp", "compile"),
}
ADJUSTABLE = ("axes", "axes_blur", "beta", "pull", "kinds")  # of the model's own
GENTLER = 3

MOVABLE = ("device", "compile", "backbone", "data_dir", "keys", "join", *SIDE_FILES)  # checksums guard the places
BUDGET = ("steps", "minutes")


def begin(
    source: Source | None, chosen: Choices, options: Choices, own: Custom, start: BaseRun | None
) -> tuple[Dataset, RunRecord]:
    """Read the data, and fill in the settings to suit it."""
    Policy(chosen.get("policy", "none"))  # a mistyped policy should not wait for a download
    if start is None:
        data = read_new(DEFAULT_DATA if source is None else source, options)
        may_resize = data.is_images and "image_size" not in options and not isinstance(source, Dataset)
        if may_resize and (size := image_size_for(chosen, data, own)):
            resized = {**options, "image_size": size, "stretch": data.options.stretch}
            data = read_new(DEFAULT_DATA if source is None else source, resized)
            data.notes.append(f"the images are brought to {size} pixels; --image-size chooses")
        return data, _new_record(data, chosen, own)
    if not start.record.config.takes_steps:
        raise UserError("--init has nothing to tune in a run of --model features; train a new one on the new data")
    data = _fine_tuning_data(start, source, options)
    return data, _fine_tuning_record(start, data, chosen, own)


def _new_record(data: Dataset, chosen: Choices, own: Custom, inherited: Choices | None = None) -> RunRecord:
    trained_on = data.part(chosen["part"], data.options.split_seed) if "part" in chosen else data
    settings = {**(inherited or {}), **chosen}
    ignored_columns(data, settings.get("ignore"))  # a mistyped column should not wait for the backbone's download
    model = new_model(settings, trained_on, own)
    return RunRecord(
        config=model.settings,
        chosen=sorted(chosen.keys() & asdict(model.settings).keys()),
        options=data.options,
        data=data.location,
        fingerprint=data.fingerprint,
        preprocessing=model.preprocessing,
        classes=data.classes,
        own=own.given,
        beginnings=beginnings(model),
        counts={
            "items": len(data),
            "held_out": len(data.test),
            "excluded": len(data) - len(data.rows()),
            "groups": len(data.group_names),
        },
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


def _fine_tuning_record(start: BaseRun, data: Dataset, chosen: Choices, own: Custom) -> RunRecord:
    """The networks are the run's. The length of training follows from the new data, at a lower rate."""
    before, training = asdict(start.record.config), OF_TRAINING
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


def resumed_record(folder: RunFolder | None, chosen: Choices, options: Choices, group: ProcessGroup) -> RunRecord:
    if folder is None and group.leads:
        raise UserError("resuming needs the run's folder; give it with --out")
    return group.as_leader(lambda: _changed_record(cast(RunFolder, folder), chosen, options))


def _changed_record(folder: RunFolder, chosen: Choices, options: Choices) -> RunRecord:
    """The run's record, with the few changes that resuming allows."""
    record = folder.read_record()
    stored = record.settings()
    for name, value in {**chosen, **options}.items():
        if name not in stored:
            raise UserError(f"this run's model has no setting {name}; drop it")
        if value != stored[name] and name not in (*MOVABLE, *BUDGET):
            raise UserError(
                f"--resume keeps the stored settings, where {name} is {stored[name]}; drop {name}, or start a new run"
            )
    if "backbone" in chosen and chosen["backbone"] != stored["backbone"]:
        require_weights(chosen["backbone"], stored["backbone_sha256"])
    changes = {**dict.fromkeys(BUDGET), **chosen} if chosen.keys() & set(BUDGET) else chosen
    return replace(record, config=replace(record.config, **changes), options=replace(record.options, **options))


def is_finished(folder: RunFolder, record: RunRecord) -> bool:
    """Whether the folder's weights are whole, and already those that the record's budget leads to."""
    if not record.config.takes_steps:
        return _has_weights(folder)
    if not folder.checkpoint.exists() or not _has_weights(folder) or _kept_copy(folder):
        return False
    with folder.reading_checkpoint() as state:
        return _is_spent(state, cast(Settings, record.config)) or bool(state["watch"].get("collapsed"))


def _has_weights(folder: RunFolder) -> bool:
    with suppress(UserError):
        return bool(folder.read_tensors())
    return False


def update_finished(run: BaseRun, folder: RunFolder, record: RunRecord, data: Source | None) -> None:
    """The data is read only to store its new place, or for figures that a kill cut short."""
    stored = folder.read_record()
    with folder.locked():
        if data is not None or record.options != stored.options or not folder.has_figures:
            run.data = resumed_data(record, data)
            run.record = replace(run.record, data=record.data, options=record.options)
        if moved := {name: each for name, each in record.settings().items() if name == "backbone"}:
            run.record = replace(run.record, config=replace(run.record.config, **moved))
            run.model.settings = cast(Settings, run.record.config)
        if run.record != stored and (moved or (record.data, record.options) != (stored.data, stored.options)):
            folder.write_record(run.record)


def resumed_data(record: RunRecord, data: Source | None) -> Dataset:
    dataset = read_as_run(record, data, own=True)
    if dataset.fingerprint != record.fingerprint:
        raise UserError(f"{dataset.origin} is not the data that this run started on; give that with --data")
    record.data = dataset.location or record.data
    return dataset


def restore_checkpoint(folder: RunFolder, record: RunRecord, trainer: Trainer) -> dict[str, Any] | None:
    """Give the trainer its checkpoint, if there is one yet, and return that. A new budget or place is stored."""
    state = None
    if folder.checkpoint.exists():
        with folder.reading_checkpoint() as state:
            trainer.restore(state)
    elif folder.weights.exists():
        raise UserError(
            f"{folder.path} is finished and has no {folder.checkpoint.name}, so there is nothing to resume; "
            f"to train on from its weights, use --init {folder.path}"
        )
    stored = folder.read_record()
    budget: dict[str, Any] = {"steps": trainer.settings.steps, "minutes": trainer.settings.minutes}
    config = replace(cast(Settings, stored.config), **budget)
    if config != stored.config:
        if state and _is_spent(state, config):
            raise UserError(f"{folder.path} has already trained for {trainer.step:,} steps; ask for more, or for none")
        _keep_earlier(folder, trainer.step)
        kept = {name for name in stored.chosen if name not in budget}
        record.chosen = sorted(kept | {name for name, value in budget.items() if value is not None})
    if replace(record, config=config) != stored:  # or the data has moved
        folder.write_record(replace(record, config=config))
    return state


def _is_spent(state: dict[str, Any], settings: Settings) -> bool:
    """Whether a checkpoint has used up this budget."""
    if settings.minutes is None:
        return state["step"] >= (settings.steps or 0)
    return max(state["seconds"] / 60, state["spent"]) >= settings.minutes


def _kept_copy(folder: RunFolder) -> RunFolder | None:
    """The earlier run that has the folder's present weights, which means that further training is under way."""
    for path in folder.earlier.glob("step-*") if folder.weights.exists() else []:
        copy = RunFolder(path)
        if copy.config.exists() and filecmp.cmp(copy.weights, folder.weights, shallow=False):
            return copy
    return None


def _keep_earlier(folder: RunFolder, step: int) -> None:
    """Before more steps, keep the run as it is, or what is left of it if its weights were lost."""
    copy = RunFolder(folder.earlier / f"step-{step}")
    if _has_weights(folder):
        if _kept_copy(folder) is None:
            for file in (folder.weights, folder.checkpoint):
                with file.open("rb") as source, atomic_write(copy.path / file.name) as target:
                    shutil.copyfileobj(source, target)
            copy.write_record(folder.read_record())  # last, since it marks a whole copy
    elif folder.kept_files():  # a run that never finished has none
        _move_results(folder, copy)


def _move_results(folder: RunFolder, copy: RunFolder) -> None:
    copy.path.mkdir(parents=True, exist_ok=True)
    kept = {path.relative_to(folder.path).parts[0] for path in folder.kept_files()} - {SEEN_FILE}
    for path in (*map(folder.path.joinpath, kept), folder.kinds_table, folder.timing, folder.halves, folder.report):
        if path.exists():
            shutil.rmtree(copy.path / path.name, ignore_errors=True)
            path.replace(copy.path / path.name)
    if not copy.figures.exists() and folder.figures.exists():
        folder.figures.replace(copy.figures)
        folder.figures.mkdir()
        if (copy.figures / "preview.png").exists():
            shutil.copy(copy.figures / "preview.png", folder.figures)


def retire(folder: RunFolder) -> Path | None:
    """Move all that describes the present weights to their copy, before new weights replace them."""
    if (copy := _kept_copy(folder)) is None:
        return None
    _move_results(folder, copy)
    return copy.path
