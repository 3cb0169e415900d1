"""Going on with a stored run: from its checkpoint, with a larger budget, or with files that have moved."""

from dataclasses import replace
from typing import Any, cast

from ivae_da.data import Source
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models.backbones import require_weights
from ivae_da.processes import ProcessGroup
from ivae_da.settings import SIDE_FILES, Choices, DecoderSettings, Settings
from ivae_da.store import BaseRun
from ivae_da.store.folder import RunFolder
from ivae_da.store.reading import read_as_run
from ivae_da.store.record import RunRecord
from ivae_da.training.earlier import copy_of_present_weights, has_whole_weights, keep_earlier_run
from ivae_da.training.trainer import Trainer

# Resuming may change only the budget, and where things run or are found. Checksums guard what is found there.
BUDGET = ("steps", "minutes")
MOVABLE = ("device", "compile", "backbone", "data_dir", "keys", "join", *SIDE_FILES)


def resumed_record(folder: RunFolder | None, chosen: Choices, options: Choices, group: ProcessGroup) -> RunRecord:
    """Return the stored record, with the `chosen` settings and data `options`. Refuse any that resuming must keep."""
    if folder is None and group.leads:
        raise UserError("resuming needs the run's folder; give it with --out")
    return group.as_leader(lambda: _changed_record(cast(RunFolder, folder), chosen, options))


def _changed_record(folder: RunFolder, chosen: Choices, options: Choices) -> RunRecord:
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
    changes = dict(chosen)
    if any(name in chosen for name in BUDGET):  # a budget in steps replaces one in minutes, and the other way round
        changes = {"steps": None, "minutes": None, **chosen}
    return replace(record, config=replace(record.config, **changes), options=replace(record.options, **options))


def resumed_data(record: RunRecord, data: Source | None) -> Dataset:
    """Read the run's training data, from `data` or else from its stored place, and note that place in the record."""
    dataset = read_as_run(record, data, own=True)
    if dataset.fingerprint != record.fingerprint:
        raise UserError(f"{dataset.origin} is not the data that this run started on; give that with --data")
    record.data = dataset.location or record.data
    return dataset


def is_finished(folder: RunFolder, record: RunRecord) -> bool:
    """Return whether the folder's weights are whole, and are already those to which the record's budget leads."""
    if not record.config.takes_steps:
        return has_whole_weights(folder)
    if not folder.checkpoint.exists() or not has_whole_weights(folder):
        return False
    if copy_of_present_weights(folder):  # further training has begun, and has not yet replaced them
        return False
    with folder.reading_checkpoint() as state:
        return has_used_budget(state, cast(Settings, record.config)) or bool(state["watch"].get("collapsed"))


def update_finished(run: BaseRun, folder: RunFolder, record: RunRecord, data: Source | None) -> None:
    """Store in a finished run the new places of its data and its backbone, which `record` and `data` give.

    The data is read only if it may have moved, or if the run was killed before it had drawn its figures.
    """
    stored = folder.read_record()
    with folder.locked():
        if data is not None or record.options != stored.options or not folder.has_figures:
            run.data = resumed_data(record, data)
            run.record = replace(run.record, data=record.data, options=record.options)
        settings = record.settings()
        has_backbone = "backbone" in settings
        if has_backbone:
            place: dict[str, Any] = {"backbone": settings["backbone"]}
            run.record = replace(run.record, config=replace(run.record.config, **place))
            run.model.settings = cast(Settings, run.record.config)
        data_has_moved = record.data != stored.data or record.options != stored.options
        if run.record != stored and (has_backbone or data_has_moved):
            folder.write_record(run.record)


def restore_checkpoint(folder: RunFolder, record: RunRecord, trainer: Trainer) -> dict[str, Any] | None:
    """Restore the trainer from the folder's checkpoint, and return that, or None if there is none yet.

    A new budget, or a new place of the data, is stored in the folder.
    """
    state = None
    if folder.checkpoint.exists():
        with folder.reading_checkpoint() as state:
            trainer.restore(state)
    elif folder.weights.exists():
        raise UserError(
            f"{folder.path} is finished and has no {folder.checkpoint.name}, so there is nothing to resume; "
            f"to train on from its weights, use --init {folder.path}"
        )

    # Of the settings, only the budget is stored anew. Another device, say, serves for this one command.
    stored = folder.read_record()
    budget: dict[str, Any] = {"steps": trainer.settings.steps, "minutes": trainer.settings.minutes}
    settings = replace(cast(Settings, stored.config), **budget)
    if settings != stored.config:
        if state and has_used_budget(state, settings):
            raise UserError(f"{folder.path} has already trained for {trainer.step:,} steps; ask for more, or for none")
        keep_earlier_run(folder, trainer.step)
        other_choices = {name for name in stored.chosen if name not in budget}
        record.chosen = sorted(other_choices | {name for name, value in budget.items() if value is not None})
    updated = replace(record, config=settings)
    if updated != stored:
        folder.write_record(updated)
    return state


def has_used_budget(checkpoint: dict[str, Any], settings: Settings | DecoderSettings) -> bool:
    """Return whether the checkpoint has used up the steps or the minutes of these settings."""
    if settings.minutes is None:
        return checkpoint["step"] >= (settings.steps or 0)
    return max(checkpoint["seconds"] / 60, checkpoint["spent"]) >= settings.minutes
