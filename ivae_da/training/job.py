"""A whole training job: claim the folder, train or resume, fix the axes, and write the results."""

import copy
import sys
import warnings
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.axes import fit_axes
from ivae_da.checks.outcome import Outcome, measure_outcome
from ivae_da.checks.summary import TOP, Summary, held_out_rows, spectrum, summarise
from ivae_da.data import Dataset
from ivae_da.errors import TrainingFailed, TrainingStopped, UserError
from ivae_da.figures.canvas import save
from ivae_da.figures.examples import preview_figure
from ivae_da.figures.text import save_key
from ivae_da.models.builder import Builder
from ivae_da.models.representation import Representation
from ivae_da.runs import earlier
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.record import RunRecord
from ivae_da.runs.trained import Trained
from ivae_da.seeding import seeded
from ivae_da.settings.models import Settings
from ivae_da.training.devices import describe, prepare_device
from ivae_da.training.events import EventLog, write_projector
from ivae_da.training.loop import Loop
from ivae_da.training.monitor import Monitor
from ivae_da.training.processes import ProcessGroup
from ivae_da.training.trainer import Trainer
from ivae_da.training.watch import Watch

PROJECTED = 2500


def train(
    record: RunRecord,
    builder: Builder,
    pairs: Pairs,
    group: ProcessGroup,
    folder: RunFolder | None,
    resume: bool,
    quiet: bool,
    start: Trained | None = None,
) -> tuple[Representation, Summary]:
    """Only the group's leader has a `folder`. `start` gives the first weights."""
    config, data = record.config, pairs.data
    device = prepare_device(config, data.shape, group)
    with ExitStack() as stack:
        representation = builder.build(data)
        initial_spectrum = _initial_spectrum(representation, pairs, config)
        if start:
            _take_weights(representation, start, record.classes)
        trainer = Trainer(representation, pairs, config, group, device)
        watch = Watch(trainer, data)
        with seeded(0, trainer.device):
            trainer.batch()  # a faulty augment of the user's should fail before a folder is made
        if not quiet:
            print(f"{data.describe()}\n  device: {describe(device, group)}", file=sys.stderr)
        state = group.as_leader(lambda: _claim(stack, folder, record, trainer, resume))
        if state and not group.leads:
            trainer.restore(state)
        watch.restore(state or {})
        try:
            monitor = None
            if folder:
                preview = save(preview_figure(data), folder.figures / "preview.png")
                save_key(data.classes, folder.figures)
                monitor = Monitor(EventLog(folder.events, trainer.step), builder, pairs, initial_spectrum)
                if not quiet:
                    print(f"  preview: {preview}", file=sys.stderr)
            Loop(trainer, watch, folder, monitor, quiet).run()
            kept_step = watch.keep_best()
            representation = representation.cpu().eval()
            fit_axes(representation, pairs, config)
            summary = summarise(representation, data, initial_spectrum)
            outcome = measure_outcome(representation, data, config.latents, int(summary.informative.sum()))
            summary.outcome = replace(
                outcome,
                steps=trainer.step,
                seconds=trainer.seconds,
                kept_step=kept_step,
                collapsed=watch.findings.collapsed,
            )
            if folder:
                if (kept := earlier.retire(folder)) and not quiet:
                    print(f"The run as it was, with its checks, names and figures: {kept}", file=sys.stderr)
                folder.write_weights(representation, summary)
                _project(folder, representation, pairs)
        except OSError as error:
            if folder is None:
                raise
            raise TrainingStopped(
                f"cannot write to {folder.path} ({error.strerror or error}). The last good checkpoint is kept; "
                f"make room, then go on with `ivae-da train --out {folder.path} --resume`"
            ) from error
    if group.leads:
        _warn_of_failure(summary.outcome, builder, data)
    return representation, summary


def _take_weights(representation: Representation, start: Trained, classes: list[str]) -> None:
    """A prior for other classes than these starts afresh."""
    weights = start.representation.model.state_dict()
    if start.builder.condition == "label" and start.record.classes != classes:
        weights |= representation.model.prior.state_dict(prefix="prior.")
    representation.model.load_state_dict(weights)
    representation.scaling.load_state_dict(start.representation.scaling.state_dict())


def _initial_spectrum(representation: Representation, pairs: Pairs, settings: Settings) -> Tensor:
    untrained, axes = copy.deepcopy(representation), "raw" if settings.axes == "raw" else "principal"
    fit_axes(untrained, pairs, replace(settings, axes=axes, steps=0, minutes=None))
    return spectrum(untrained, pairs.data)


def _warn_of_failure(outcome: Outcome, builder: Builder, data: Dataset) -> None:
    if outcome.collapsed:
        problem = f"training collapsed to one picture for every item, and was stopped at step {outcome.steps:,}"
    elif data.is_images and outcome.error > outcome.pca_error:
        problem = "the model explains held-out images worse than PCA does"
    else:
        return
    warnings.warn(f"{problem}; {builder.remedy(data)}", TrainingFailed, stacklevel=4)


def _claim(
    stack: ExitStack, folder: RunFolder | None, record: RunRecord, trainer: Trainer, resume: bool
) -> dict[str, Any] | None:
    """Lock the folder until `stack` closes. Start it, or restore its checkpoint and return that."""
    if folder is None:
        return None
    stack.enter_context(folder.locked())
    if not resume:
        folder.require_unused()
        folder.write_record(record)
        return None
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
        if state and earlier.is_spent(state, config):
            raise UserError(f"{folder.path} has already trained for {trainer.step:,} steps; ask for more, or for none")
        earlier.keep_copy(folder, trainer.step)
        kept = {name for name in stored.chosen if name not in budget}
        record.chosen = sorted(kept | {name for name, value in budget.items() if value is not None})
    if replace(record, config=config) != stored:  # or the data has moved
        folder.write_record(replace(record, config=config))
    return state


def _project(folder: RunFolder, representation: Representation, pairs: Pairs) -> None:
    data = pairs.data
    rows = held_out_rows(representation, data, PROJECTED)
    names = data.file_names or range(len(data))
    labels = data.label_names(rows) or [str(names[row]) for row in rows.tolist()]
    write_projector(
        folder.events, representation.encode(data.take(rows))[:, :TOP].numpy(), data.items(rows).numpy(), labels
    )
