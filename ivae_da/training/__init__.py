"""Training a run: claim its folder, take the steps, fix the axes, measure the model, and write it."""

import copy
import io
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any, cast

import numpy as np
from torch import Tensor

from ivae_da.analysis.kinds import KINDS_FILE, fit_kinds, kept_kinds
from ivae_da.analysis.outliers import warn_of_copies
from ivae_da.augment.pairs import Pairs
from ivae_da.data.dataset import Dataset
from ivae_da.errors import TrainingFailed, TrainingStopped, UserError
from ivae_da.figures import canvas
from ivae_da.figures.examples import preview_figure
from ivae_da.models.axes import FEWEST_ROWS, fit_axes, spectrum_of
from ivae_da.models.base import Model
from ivae_da.models.latents import SHAPE, Outcome
from ivae_da.models.recipes import suggest
from ivae_da.models.summary import measure_outcome, summarise
from ivae_da.settings import Choices
from ivae_da.store import SEEN_FILE, AnyRun, BaseRun, training_hashes
from ivae_da.store.folder import RunFolder
from ivae_da.store.record import RunRecord
from ivae_da.training.devices import ProcessGroup, describe, prepare_device
from ivae_da.training.loop import Findings, Loop, Watch, is_small, watched_data
from ivae_da.training.monitor import Monitor
from ivae_da.training.starting import restore_checkpoint, retire
from ivae_da.training.trainer import Trainer


def train(
    run: BaseRun,
    group: ProcessGroup,
    *,
    start: BaseRun | None = None,
    resume: bool = False,
    is_half: bool = False,
    quiet: bool = False,
    began: float | None = None,
) -> None:
    """Only the group's leader prints, and has a folder.

    Arguments:
        run: With its data, and a model that is not yet initialised.
        start: It gives the first weights, unless a checkpoint does.
        is_half: Whether it is only to be compared with, and so needs no kinds.
        began: When the command began, if its minutes count from then.
    """
    model, folder, quiet = run.model, run.folder, quiet or not group.leads
    pairs, device = run.pairs(cast(Dataset, run.data)), prepare_device(model, group)
    data, settings = pairs.data, model.settings
    model.initialise(data)
    model.summary.initial_spectrum = _initial_spectrum(model, pairs)
    if start:
        _take_weights(model, start.model)
    watched = watched_data(data, settings)
    trainer = Trainer(model, replace(pairs, data=watched), group, device, run.loss)
    watch = Watch(trainer, watched, is_small(data))
    trainer.try_own_code()  # before a folder is made
    if not quiet:
        lines = [data.describe(), *_recipe(run.record, data), f"device: {describe(device, group)}"]
        print(*lines, sep="\n  ", file=sys.stderr)

    with ExitStack() as stack:
        if state := group.as_leader(lambda: folder and _claim(stack, folder, run.record, trainer, resume)):
            watch.findings = Findings(**state["watch"])
            if not group.leads:
                trainer.restore(state)
        monitor = _open_monitor(stack, folder, trainer.step, pairs, quiet) if folder else None
        if began is not None:
            (trainer.lead,) = group.largest(time.monotonic() - began)

        Loop(trainer, watch, folder, monitor, quiet).run()

        run.steps = trainer.step
        _conclude(trainer, watch, pairs)
        files = {SEEN_FILE: _seen(data, start)}
        if not is_half and (settings.kinds or not model.classes or (model.latents.role == SHAPE).any()):
            files[KINDS_FILE] = fit_kinds(model, data, settings.kinds).to_bytes()
        if folder and monitor:
            _make_room(run, folder, quiet)
            monitor.show(trainer.step, model)
            monitor.project(model)
        run.write(files)
        if folder:
            folder.write_weights(model)  # last, since they mark the run as finished

    if group.leads:
        _warn_of_failure(model, data)
        if not is_half:
            warn_of_copies(model, data)
    run.detach_own_networks()


def _conclude(trainer: Trainer, watch: Watch, pairs: Pairs) -> None:
    """Bring the best weights to the CPU, fit their axes, and measure them."""
    kept_step, model = watch.keep_best(), trainer.model.cpu().eval()
    _settle(model, pairs)
    outcome = model.summary.outcome = measure_outcome(model, pairs.data)
    outcome.steps, outcome.seconds = trainer.step, trainer.seconds
    outcome.kept_step, outcome.collapsed = kept_step, watch.findings.collapsed


def _make_room(run: BaseRun, folder: RunFolder, quiet: bool) -> None:
    """What the folder keeps of earlier weights goes with those."""
    if (earlier := retire(folder)) and not quiet:
        print(f"The run as it was, with its checks, names and figures: {earlier}", file=sys.stderr)
    run.files = folder.read_kept()


def _settle(model: Model, pairs: Pairs) -> None:
    """Fit the axes of a trained model, and measure its latents in them."""
    fit_axes(model, pairs, model.settings)
    summarise(model, pairs.data)
    model.calibrate(pairs)


def with_new_axes(run: AnyRun, data: Dataset, changes: Choices) -> AnyRun:
    """A copy with no folder, whose axes are fitted again on the training data, with these settings changed."""
    old, model = run.model, run.model.another(replace(run.model.settings, **changes))
    model.check_architecture()
    model.check_axes()
    if data.fingerprint != run.record.fingerprint:
        raise UserError(f"{data.origin} is not the data that this run was trained on; give that as `data`")
    pairs = run.pairs(data)
    _take_weights(model.initialise(pairs.data), old)
    _settle(model, pairs)
    model.summary.initial_spectrum, model.summary.outcome = old.summary.initial_spectrum, old.summary.outcome
    files = {name: content for name, content in run.files.items() if name == SEEN_FILE}
    if kinds := kept_kinds(run):
        count = kinds.found.count if kinds.found.was_given else None
        files[KINDS_FILE] = fit_kinds(model, pairs.data, count, kinds.size, kinds.pose).to_bytes()
    record = replace(run.record, config=model.settings, chosen=sorted({*run.record.chosen, *changes}))
    return replace(run, record=record, model=model, data=data, folder=None, files=files, halves={})


def _initial_spectrum(model: Model, pairs: Pairs) -> Tensor:
    pairs = replace(pairs, data=replace(pairs.data, train=pairs.data.pick("train", FEWEST_ROWS)))
    untrained, axes = copy.deepcopy(model), "raw" if model.settings.axes == "raw" else "principal"
    fit_axes(untrained, pairs, replace(model.settings, axes=axes, steps=0, minutes=None))
    return spectrum_of(untrained, pairs.data)


def _take_weights(model: Model, start: Model) -> None:
    """A prior for other classes than these starts afresh."""
    weights = start.weights()
    if start.condition == "label" and start.classes != model.classes:
        weights |= model.prior.state_dict(prefix="prior.")
    model.load_weights(weights)
    model.scaling.load_state_dict(start.scaling.state_dict())


def _recipe(record: RunRecord, data: Dataset) -> list[str]:
    config, suggestion = record.config, suggest(data)
    reason = suggestion.reason
    if "recipe" in record.chosen or config.recipe != suggestion.recipe:
        reason = "you chose it" if "recipe" in record.chosen else "the run that it starts from has it"
    lines = [f"recipe: {config.recipe}, since {reason}"] if config.recipe else []
    return lines + (["the networks read the negative, and draw dark on light"] if config.invert else [])


def _claim(
    stack: ExitStack, folder: RunFolder, record: RunRecord, trainer: Trainer, resume: bool
) -> dict[str, Any] | None:
    """Lock the folder until `stack` closes. Start it, or restore its checkpoint and return that."""
    stack.enter_context(folder.locked())
    if resume:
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


def _seen(data: Dataset, start: BaseRun | None) -> bytes:
    earlier, hashes = start.seen if start else None, training_hashes(data)
    np.save(file := io.BytesIO(), hashes if earlier is None else np.union1d(earlier, hashes))
    return file.getvalue()


def _warn_of_failure(model: Model, data: Dataset) -> None:
    outcome = cast(Outcome, model.summary.outcome)
    if outcome.collapsed:
        problem = f"training collapsed to one picture for every item, and was stopped at step {outcome.steps:,}"
    elif data.is_images and outcome.error is not None and outcome.error > outcome.pca_error:
        problem = "the model explains held-out images worse than PCA does"
    else:
        return
    warnings.warn(f"{problem}; {model.remedy(data)}", TrainingFailed, stacklevel=4)
