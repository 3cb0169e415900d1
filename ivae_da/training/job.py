"""One fit of a run's model: it provides the device, the run folder, TensorBoard and the loop when the model asks."""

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
from ivae_da.files import shown
from ivae_da.models.axes import FEWEST_ROWS, fit_axes, spectrum_of
from ivae_da.models.base import Model
from ivae_da.models.choosing import choose_model
from ivae_da.models.job import Descent
from ivae_da.processes import ProcessGroup
from ivae_da.settings import with_preset
from ivae_da.store import BaseRun
from ivae_da.store.folder import RunFolder
from ivae_da.training.devices import agreed_device, describe_device, prepare_device
from ivae_da.training.loop import Loop, Watch, WatchState, is_small, watched_data
from ivae_da.training.monitor import Monitor
from ivae_da.training.resuming import restore_checkpoint
from ivae_da.training.trainer import Trainer


@dataclass
class RunJob:
    """The `Job` that a run gives to `Model.fit`. That protocol documents the public methods, and `train` the fields.

    Attributes:
        stack: Holds the folder's lock and TensorBoard's log open until `train` has written the run.
        monitor: TensorBoard's log, once training has begun in a run that has a folder.
    """

    stack: ExitStack
    run: BaseRun
    pairs: Pairs
    group: ProcessGroup
    start: BaseRun | None
    resume: bool
    quiet: bool
    began: float | None
    monitor: Monitor | None = None

    @property
    def is_fine_tuning(self) -> bool:
        return bool(self.run.record.ancestors)

    @property
    def resume_command(self) -> str | None:
        return self.run.folder.resume_command if self.run.folder else None

    def find_kinds(self, data: Dataset, count: int | None) -> Kinds:
        return fit_kinds(self.run.model, data, count)

    def choose_device(self) -> torch.device:
        return agreed_device(self.run.model.settings.device, self.group)

    def begin(self, device: torch.device, in_bfloat16: bool) -> None:
        self._introduce(device, in_bfloat16)
        self.group.as_leader(self._claim_folder)
        self._open_monitor(step=0)

    def descend(self) -> Descent:
        model, data = self.run.model, self.pairs.data
        device = prepare_device(model, self.group)
        self._initialise_model()
        watched = watched_data(data, model.settings)
        trainer = Trainer(model, replace(self.pairs, data=watched), self.group, device, self.run.loss)
        watch = Watch(trainer, watched, keeps_best=is_small(data))
        trainer.try_custom_code()  # so that a fault in it leaves no folder behind
        self._introduce(device)

        checkpoint = self.group.as_leader(lambda: self._claim_folder(trainer))
        if checkpoint:
            watch.state = WatchState(**checkpoint["watch"])
            if not self.group.leads:  # the leader restored its own trainer as it read the checkpoint
                trainer.restore(checkpoint)
        self._open_monitor(trainer.step)
        if self.began is not None:
            (trainer.startup_seconds,) = self.group.largest(time.monotonic() - self.began)

        Loop(trainer, watch, self.run.folder, self.monitor, self.quiet).run()

        kept_step = watch.restore_best()
        model.cpu().eval()
        return Descent(trainer.step, trainer.seconds, kept_step, watch.state.collapsed)

    def _initialise_model(self) -> None:
        """Give the model its first weights, which are those of `start` when fine-tuning."""
        model = self.run.model
        model.initialise(self.pairs.data)
        model.summary.initial_spectrum = _initial_spectrum(model, self.pairs)
        if self.start:
            model.start_from(self.start.model)

    def _introduce(self, device: torch.device, in_bfloat16: bool = False) -> None:
        """Print what the data is, what was decided for the user, and where the work runs."""
        if self.quiet:
            return
        record, data = self.run.record, self.pairs.data
        lines = [data.describe()]
        if "model" not in record.chosen and not self.is_fine_tuning:
            lines.append(self._reason_for_model())
        lines += self.run.model.announce(data, record.chosen)
        precision = ", in bfloat16" if in_bfloat16 else ""
        lines.append(f"device: {describe_device(device, self.group)}{precision}")
        print("\n  ".join(lines), file=sys.stderr)

    def _reason_for_model(self) -> str:
        """Say why this model was chosen for a user who named none."""
        run, config = self.run, self.run.record.config
        asked = with_preset({name: getattr(config, name) for name in run.record.chosen})
        custom = run.model.custom._replace(augment=run.augment, loss=run.loss)
        choice = choose_model(asked, self.pairs.data, custom)
        reason = f"model: {config.model}, since {choice.reason}"
        if choice.model != config.model:
            reason += f", but the {choice.model} model cannot take these settings"
        return reason

    def _claim_folder(self, trainer: Trainer | None = None) -> dict[str, Any] | None:
        """Lock the run's folder, if it has one, and start it or resume it. Only the group's leader calls this.

        Return the checkpoint that was restored into `trainer`, if any. A model with a closed form has no trainer.
        """
        folder, record = self.run.folder, self.run.record
        if folder is None:
            return None
        self.stack.enter_context(folder.locked())
        if not self.resume:
            folder.require_unused()
            folder.write_record(record)
            folder.keep_tables(record.options)
            return None
        if trainer is None:
            folder.write_record(record)  # its data or its backbone may have moved
            return None
        return restore_checkpoint(folder, record, trainer)

    def _open_monitor(self, step: int) -> None:
        """Open TensorBoard's log after `step`, and save a preview of the data, if the run has a folder."""
        folder, data = self.run.folder, self.pairs.data
        if folder is None:
            return
        self.stack.enter_context(stopping_if_unwritable(folder))
        self.monitor = self.stack.enter_context(closing(Monitor(folder.events, step, self.pairs)))
        self.monitor.log_settings(folder.path.resolve().name, self.run.record.with_paths(shown).settings())
        preview = canvas.save(preview_figure(data), folder.figures / "preview.png")
        canvas.save_key(data.classes, folder.figures)
        if not self.quiet:
            print(f"  preview: {preview}", file=sys.stderr)


def _initial_spectrum(model: Model, pairs: Pairs) -> Tensor:
    """Return the spectrum (n,) of the untrained model's latents, in axes that are fitted quickly on a few rows."""
    few = replace(pairs.data, train=pairs.data.pick("train", FEWEST_ROWS))
    untrained = copy.deepcopy(model)
    axes = "raw" if model.settings.axes in ("raw", "motions") else "principal"
    fit_axes(untrained, replace(pairs, data=few), replace(model.settings, axes=axes, steps=0, minutes=None))
    return spectrum_of(untrained, few)


@contextmanager
def stopping_if_unwritable(folder: RunFolder) -> Iterator[None]:
    """Turn a failed write, as on a full disk, into a message that says how to go on."""
    try:
        yield
    except OSError as error:
        raise TrainingStopped(
            f"cannot write to {folder.path} ({error.strerror or error}). The last good checkpoint is kept; "
            f"make room, then go on with {folder.resume_command}"
        ) from error
