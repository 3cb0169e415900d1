"""One fit of a run's model: the device, the folder, TensorBoard and the loop, as the model asks for them."""

import copy
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ivae_da.analysis.kinds import Kinds, fit_kinds
from ivae_da.data.dataset import Dataset
from ivae_da.data.pairs import Pairs
from ivae_da.errors import TrainingStopped
from ivae_da.figures import canvas
from ivae_da.figures.examples import preview_figure
from ivae_da.models.axes import FEWEST_ROWS, fit_axes, spectrum_of
from ivae_da.models.base import Model
from ivae_da.models.choosing import choose_model
from ivae_da.models.job import Descent
from ivae_da.processes import ProcessGroup
from ivae_da.settings import with_preset
from ivae_da.store import BaseRun
from ivae_da.store.folder import RunFolder
from ivae_da.store.record import RunRecord
from ivae_da.training.devices import agreed_device, describe, prepare_device
from ivae_da.training.loop import Findings, Loop, Watch, is_small, watched_data
from ivae_da.training.monitor import Monitor
from ivae_da.training.starting import restore_checkpoint
from ivae_da.training.trainer import Trainer


@dataclass
class RunJob:
    """The `Job` that a run gives its model. What it opens stays open until `stack` closes."""

    stack: ExitStack
    run: BaseRun
    pairs: Pairs
    group: ProcessGroup
    start: BaseRun | None
    resume: bool
    quiet: bool
    began: float | None
    monitor: Monitor | None = None

    def find_kinds(self, model: Model, data: Dataset, count: int | None) -> Kinds:
        return fit_kinds(model, data, count)

    @property
    def is_fine_tuning(self) -> bool:
        return bool(self.run.record.ancestors)

    @property
    def resume_command(self) -> str | None:
        return self.run.folder.resume_command if self.run.folder else None

    def choose_device(self) -> torch.device:
        return agreed_device(self.run.model.settings.device, False, self.group)

    def begin(self, device: torch.device, in_bfloat16: bool) -> None:
        stack, run, folder = self.stack, self.run, self.run.folder
        precision = ", in bfloat16" if in_bfloat16 else ""
        _introduce(run, self.pairs.data, describe(device, self.group) + precision, self.quiet)
        self.group.as_leader(lambda: folder and _claim(stack, folder, run.record, None, self.resume))
        self.monitor = _open_monitor(stack, folder, 0, self.pairs, self.quiet) if folder else None

    def descend(self) -> Descent:
        stack, run, pairs, group = self.stack, self.run, self.pairs, self.group
        model, folder, data, device = run.model, run.folder, pairs.data, prepare_device(run.model, group)
        model.initialise(data)
        model.summary.initial_spectrum = _initial_spectrum(model, pairs)
        if self.start:
            model.start_from(self.start.model)
        watched = watched_data(data, model.settings)
        trainer = Trainer(model, replace(pairs, data=watched), group, device, run.loss)
        watch = Watch(trainer, watched, is_small(data))
        trainer.try_own_code()  # before a folder is made
        _introduce(run, data, describe(device, group), self.quiet)

        if state := group.as_leader(lambda: folder and _claim(stack, folder, run.record, trainer, self.resume)):
            watch.findings = Findings(**state["watch"])
            if not group.leads:
                trainer.restore(state)
        self.monitor = _open_monitor(stack, folder, trainer.step, pairs, self.quiet) if folder else None
        if self.began is not None:
            (trainer.lead,) = group.largest(time.monotonic() - self.began)

        Loop(trainer, watch, folder, self.monitor, self.quiet).run()

        kept_step = watch.keep_best()
        model.cpu().eval()
        return Descent(trainer.step, trainer.seconds, kept_step, watch.findings.collapsed)


def _initial_spectrum(model: Model, pairs: Pairs) -> Tensor:
    pairs = replace(pairs, data=replace(pairs.data, train=pairs.data.pick("train", FEWEST_ROWS)))
    untrained, axes = copy.deepcopy(model), "raw" if model.settings.axes in ("raw", "motions") else "principal"
    fit_axes(untrained, pairs, replace(model.settings, axes=axes, steps=0, minutes=None))
    return spectrum_of(untrained, pairs.data)


def _introduce(run: BaseRun, data: Dataset, device: str, quiet: bool) -> None:
    if quiet:
        return
    record, config = run.record, run.record.config
    lines = [data.describe()]
    if "model" not in record.chosen and not record.ancestors:
        asked = with_preset({name: getattr(config, name) for name in record.chosen})
        choice = choose_model(asked, data, run.model.custom._replace(augment=run.augment, loss=run.loss))
        fallback = f", but the {choice.model} model cannot take these settings" * (choice.model != config.model)
        lines.append(f"model: {config.model}, since {choice.reason}{fallback}")
    lines += run.model.announce(data, record.chosen)
    print(*lines, f"device: {device}", sep="\n  ", file=sys.stderr)


def _claim(
    stack: ExitStack, folder: RunFolder, record: RunRecord, trainer: Trainer | None, resume: bool
) -> dict[str, Any] | None:
    """Lock the folder until `stack` closes. Start it, or restore its checkpoint and return that."""
    stack.enter_context(folder.locked())
    if resume and trainer is None:
        folder.write_record(record)  # its data or its backbone may have moved
        return None
    if resume and trainer:
        return restore_checkpoint(folder, record, trainer)
    folder.require_unused()
    folder.write_record(record)
    folder.keep_tables(record.options)
    return None


def _open_monitor(stack: ExitStack, folder: RunFolder, step: int, pairs: Pairs, quiet: bool) -> Monitor:
    stack.enter_context(_stopping_if_unwritable(folder))
    monitor = stack.enter_context(closing(Monitor(folder.events, step, pairs)))
    preview = canvas.save(preview_figure(pairs.data), folder.figures / "preview.png")
    canvas.save_key(pairs.data.classes, folder.figures)
    if not quiet:
        print(f"  preview: {preview}", file=sys.stderr)
    return monitor


@contextmanager
def _stopping_if_unwritable(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TrainingStopped(
            f"cannot write to {folder.path} ({error.strerror or error}). The last good checkpoint is kept; "
            f"make room, then go on with {folder.resume_command}"
        ) from error
