"""All that resuming decides: whether anything is left to do, from which state, and what of the run must be kept.

Training past a finished run's end leaves the run as it was in RUN/earlier/step-N.
"""

import filecmp
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ivae_da.data import Dataset, Source
from ivae_da.errors import UserError
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.reading import read_as_run
from ivae_da.runs.record import RunRecord
from ivae_da.runs.trained import Trained
from ivae_da.settings.choices import Choices
from ivae_da.settings.data import SIDE_FILES
from ivae_da.settings.models import Settings
from ivae_da.system.files import atomic_write
from ivae_da.training.processes import ProcessGroup
from ivae_da.training.starting import Plan, Request
from ivae_da.training.trainer import Trainer

MOVABLE = ("device", "compile", "data_dir", "keys", "join", *SIDE_FILES)  # the fingerprint guards those of the data
BUDGET = ("steps", "minutes")


def plan_resumed(request: Request, group: ProcessGroup) -> Plan | Trained:
    """The plan, or the run itself if it is finished."""
    folder, own = request.folder, request.own
    if folder is None and group.leads:
        raise UserError("resuming needs the run's folder; give it with --out")
    record = group.as_leader(lambda: _changed_record(cast(RunFolder, folder), request.chosen, request.options))
    record.require_own(augment=own.augment)
    if group.size == 1 and folder and _is_finished(folder, record):
        return _finished(folder, record, request)
    start, data = None, _own_data(record, request.data)
    if record.init and group.as_leader(lambda: folder is not None and not folder.checkpoint.exists()):
        start = Trained.open(RunFolder(record.init), own)
    return Plan(record=record, data=data, own=own, folder=folder, start=start, resumes=True)


def _changed_record(folder: RunFolder, chosen: Choices, options: Choices) -> RunRecord:
    """The run's record, with the few changes that resuming allows."""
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


def _is_finished(folder: RunFolder, record: RunRecord) -> bool:
    """Whether the folder's weights are whole, and already those that the record's budget leads to."""
    if not folder.checkpoint.exists() or not _has_weights(folder) or _kept_copy(folder):
        return False
    with folder.reading_checkpoint() as state:
        return _is_spent(state, record.config) or bool(state.get("watch", {}).get("collapsed"))


def _has_weights(folder: RunFolder) -> bool:
    with suppress(UserError):
        return bool(folder.read_tensors())
    return False


def _finished(folder: RunFolder, record: RunRecord, request: Request) -> Trained:
    """The data is read only to store its new place, or for figures that a kill cut short."""
    trained, stored = Trained.open(folder, request.own), folder.read_record()
    with folder.locked():
        if request.data is not None or record.options != stored.options or not folder.has_figures:
            trained.data = _own_data(record, request.data)
            trained.record = replace(trained.record, data=record.data, options=record.options)
        if (record.data, record.options) != (stored.data, stored.options):
            folder.write_record(trained.record)
    return trained


def _own_data(record: RunRecord, data: Source | None) -> Dataset:
    dataset = read_as_run(record, data, own=True)
    if dataset.fingerprint != record.fingerprint:
        raise UserError(f"{dataset.origin} is not the data that this run started on; give that with --data")
    record.data = dataset.location or record.data
    return dataset


def restore(folder: RunFolder, record: RunRecord, trainer: Trainer) -> dict[str, Any] | None:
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
    budget: dict[str, Any] = {"steps": record.config.steps, "minutes": record.config.minutes}
    config = replace(stored.config, **budget)
    if config != stored.config:
        if state and _is_spent(state, config):
            raise UserError(f"{folder.path} has already trained for {trainer.step:,} steps; ask for more, or for none")
        _keep_copy(folder, trainer.step)
        kept = {name for name in stored.chosen if name not in budget}
        record.chosen = sorted(kept | {name for name, value in budget.items() if value is not None})
    if replace(record, config=config) != stored:  # or the data has moved
        folder.write_record(replace(record, config=config))
    return state


def _is_spent(state: dict[str, Any], settings: Settings) -> bool:
    """Whether a checkpoint has used up this budget."""
    if settings.minutes is None:
        return state["step"] >= (settings.steps or 0)
    return max(state["seconds"] / 60, state.get("spent", 0.0)) >= settings.minutes


def _kept_copy(folder: RunFolder) -> RunFolder | None:
    """The earlier run that has the folder's present weights, which means that further training is under way."""
    for path in folder.earlier.glob("step-*") if folder.weights.exists() else []:
        copy = RunFolder(path)
        if copy.config.exists() and filecmp.cmp(copy.weights, folder.weights, shallow=False):
            return copy
    return None


def _keep_copy(folder: RunFolder, step: int) -> None:
    if _has_weights(folder) and _kept_copy(folder) is None:
        copy = RunFolder(folder.earlier / f"step-{step}")
        for file in (folder.weights, folder.checkpoint):
            with file.open("rb") as source, atomic_write(copy.path / file.name) as target:
                shutil.copyfileobj(source, target)
        copy.write_record(folder.read_record())  # last, since it marks a whole copy


def retire(folder: RunFolder) -> Path | None:
    """Move all that describes the present weights to their copy, before new weights replace them."""
    if (copy := _kept_copy(folder)) is None:
        return None
    for path in (
        *folder.path.glob("check*.json"),
        folder.names,
        folder.kinds,
        folder.earlier_kinds,
        folder.kinds_result,
        folder.contrast,
        folder.timing,
        folder.halves,
        folder.path / "report.html",
    ):
        if path.exists():
            shutil.rmtree(copy.path / path.name, ignore_errors=True)
            path.replace(copy.path / path.name)
    if not copy.figures.exists() and folder.figures.exists():
        folder.figures.replace(copy.figures)
        folder.figures.mkdir()
        if (copy.figures / "preview.png").exists():
            shutil.copy(copy.figures / "preview.png", folder.figures)
    return copy.path
