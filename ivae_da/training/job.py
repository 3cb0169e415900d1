"""A whole training job: claim the folder, train or resume, fix the axes, and write the results."""

import copy
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.data import Dataset
from ivae_da.errors import TrainingFailed, TrainingStopped
from ivae_da.figures.canvas import save
from ivae_da.figures.examples import preview_figure
from ivae_da.figures.text import save_key
from ivae_da.models.axes import FEWEST_ROWS, fit_axes
from ivae_da.models.builder import Builder
from ivae_da.models.recipes import suggest
from ivae_da.models.representation import Representation
from ivae_da.runs.aligning import warn_of_copies
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.kinds import fit_kinds
from ivae_da.runs.record import RunRecord
from ivae_da.runs.summary import Outcome, Summary, calibrated, measure_outcome, summarise
from ivae_da.runs.trained import Trained, training_hashes
from ivae_da.settings.models import Settings
from ivae_da.system.files import write_array, write_bytes
from ivae_da.system.seeding import seeded
from ivae_da.training import resuming
from ivae_da.training.devices import describe, prepare_device
from ivae_da.training.events import EventLog
from ivae_da.training.loop import Loop
from ivae_da.training.monitor import Monitor
from ivae_da.training.processes import ProcessGroup
from ivae_da.training.starting import Plan
from ivae_da.training.trainer import Trainer
from ivae_da.training.watch import Watch, is_small, watched_data


def train(plan: Plan, group: ProcessGroup, quiet: bool, began: float | None = None) -> Trained:
    """Only the group's leader prints, and has a folder. Minutes count from a command's start, if it `began` earlier."""
    record, folder, quiet = plan.record, plan.folder if group.leads else None, quiet or not group.leads
    builder = record.builder(plan.own.encoder, plan.own.decoder)
    pairs = record.pairs(plan.data, builder, plan.own.augment)
    device = prepare_device(record.config, pairs.data.shape, builder.warps, group)
    representation = builder.build(pairs.data)
    initial_spectrum = _initial_spectrum(representation, pairs, record.config)
    if plan.start:
        _take_weights(representation, plan.start, record.classes)
    watched = watched_data(pairs.data, record.config)
    trainer = Trainer(representation, replace(pairs, data=watched), record.config, group, device)
    watch = Watch(trainer, watched, is_small(pairs.data))
    with seeded(0, device):
        trainer.batch()  # a faulty augment of the user's should fail before a folder is made
    if not quiet:
        print(pairs.data.describe(), *_recipe(record, pairs.data), sep="\n  ", file=sys.stderr)
        print(f"  device: {describe(device, group)}", file=sys.stderr)

    with ExitStack() as stack:
        state = group.as_leader(lambda: _claim(stack, folder, plan, trainer))
        if state and not group.leads:
            trainer.restore(state)
        watch.restore(state or {})
        stack.enter_context(_stopping_if_unwritable(folder))
        monitor = None
        if folder:
            log = stack.enter_context(closing(EventLog(folder.events, trainer.step)))
            monitor = Monitor(log, builder, pairs, initial_spectrum)
            preview = save(preview_figure(pairs.data), folder.figures / "preview.png")
            save_key(pairs.data.classes, folder.figures)
            if not quiet:
                print(f"  preview: {preview}", file=sys.stderr)
        if began is not None:
            (trainer.lead,) = group.largest(time.monotonic() - began)
        Loop(trainer, watch, folder, monitor, quiet).run()
        summary, seen = _conclude(trainer, watch, pairs, initial_spectrum), _seen(plan, pairs.data)
        kinds, config = None, record.config
        if not plan.is_half and (config.kinds or not record.classes or "shape" in representation.roles):
            kinds = fit_kinds(representation, summary, pairs.data, config.kinds)
            kinds.excluded = plan.data.excluded_names()
        if folder and monitor:
            if (kept := resuming.retire(folder)) and not quiet:
                print(f"The run as it was, with its checks, names and figures: {kept}", file=sys.stderr)
            monitor.show(trainer.step, representation, summary)
            monitor.project(representation, pairs.data)
            write_array(folder.seen, seen)
            if kinds:
                write_bytes(folder.kinds, kinds.to_bytes())
            folder.write_weights(representation, summary)  # last, since they mark the run as finished

    if group.leads and summary.outcome:
        _warn_of_failure(summary.outcome, builder, pairs.data)
        if not plan.is_half:
            warn_of_copies(representation, pairs.data)
    builder, representation = builder.detached(representation)
    return Trained(
        record=record,
        builder=builder,
        representation=representation,
        summary=summary,
        steps=trainer.step,
        data=plan.data,
        augment=plan.own.augment,
        folder=folder,
        given_names=folder.read_names() if folder else {},
        kinds=kinds,
        seen=seen,
    )


def _recipe(record: RunRecord, data: Dataset) -> list[str]:
    config, suggestion = record.config, suggest(data)
    reason = suggestion.reason
    if "recipe" in record.chosen or config.recipe != suggestion.recipe:
        reason = "you chose it" if "recipe" in record.chosen else "the run that it starts from has it"
    lines = [f"recipe: {config.recipe}, since {reason}"] if config.recipe else []
    return lines + (["the networks read the negative, and draw dark on light"] if config.invert else [])


def _claim(stack: ExitStack, folder: RunFolder | None, plan: Plan, trainer: Trainer) -> dict[str, Any] | None:
    """Lock the folder until `stack` closes. Start it, or restore its checkpoint and return that."""
    if folder is None:
        return None
    stack.enter_context(folder.locked())
    if plan.resumes:
        return resuming.restore(folder, plan.record, trainer)
    folder.require_unused()
    folder.write_record(plan.record)
    folder.keep_tables(plan.record.options)
    return None


@contextmanager
def _stopping_if_unwritable(folder: RunFolder | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if folder is None:
            raise
        raise TrainingStopped(
            f"cannot write to {folder.path} ({error.strerror or error}). The last good checkpoint is kept; "
            f"make room, then go on with {folder.resume_command}"
        ) from error


def _conclude(trainer: Trainer, watch: Watch, pairs: Pairs, initial_spectrum: Tensor) -> Summary:
    """Bring the best weights to the CPU, fit their axes, and measure them."""
    kept_step, settings = watch.keep_best(), trainer.settings
    representation = trainer.representation.cpu().eval()
    fit_axes(representation, pairs, settings)
    summary = calibrated(summarise(representation, pairs.data, initial_spectrum), representation, pairs)
    summary.outcome = replace(
        measure_outcome(representation, pairs.data, settings.latents, int(summary.informative.sum())),
        steps=trainer.step,
        seconds=trainer.seconds,
        kept_step=kept_step,
        collapsed=watch.findings.collapsed,
    )
    return summary


def _seen(plan: Plan, data: Dataset) -> np.ndarray:
    earlier = plan.start.seen_hashes() if plan.start else None
    return training_hashes(data) if earlier is None else np.union1d(earlier, training_hashes(data))


def _take_weights(representation: Representation, start: Trained, classes: list[str]) -> None:
    """A prior for other classes than these starts afresh."""
    weights = start.representation.model.state_dict()
    if start.builder.condition == "label" and start.record.classes != classes:
        weights |= representation.model.prior.state_dict(prefix="prior.")
    representation.model.load_state_dict(weights)
    representation.scaling.load_state_dict(start.representation.scaling.state_dict())


def _initial_spectrum(representation: Representation, pairs: Pairs, settings: Settings) -> Tensor:
    pairs = replace(pairs, data=replace(pairs.data, train=pairs.data.pick("train", FEWEST_ROWS)))
    untrained, axes = copy.deepcopy(representation), "raw" if settings.axes == "raw" else "principal"
    fit_axes(untrained, pairs, replace(settings, axes=axes, steps=0, minutes=None))
    return untrained.spectrum(pairs.data)


def _warn_of_failure(outcome: Outcome, builder: Builder, data: Dataset) -> None:
    if outcome.collapsed:
        problem = f"training collapsed to one picture for every item, and was stopped at step {outcome.steps:,}"
    elif data.is_images and outcome.error > outcome.pca_error:
        problem = "the model explains held-out images worse than PCA does"
    else:
        return
    warnings.warn(f"{problem}; {builder.remedy(data)}", TrainingFailed, stacklevel=5)
