"""Training a run: claim its folder, take the steps or solve for it, fix the axes, measure the model, and write it."""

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

from ivae_da.analysis.duplicates import warn_of_copies
from ivae_da.analysis.kinds import KINDS_FILE, Kinds, fit_kinds, kept_kinds
from ivae_da.augment.pairs import Pairs
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.errors import TrainingFailed, TrainingStopped, UserError
from ivae_da.figures import canvas
from ivae_da.figures.examples import preview_figure
from ivae_da.identify.clustering import Mixture
from ivae_da.models.axes import FEWEST_ROWS, fit_axes, spectrum_of
from ivae_da.models.base import Model
from ivae_da.models.choosing import choose_model
from ivae_da.models.features import Features
from ivae_da.models.latents import Outcome
from ivae_da.models.recipes import suggest
from ivae_da.models.shape import ShapeVAE
from ivae_da.models.summary import measure_outcome, summarise
from ivae_da.settings import Choices, FeatureSettings, Settings, with_preset
from ivae_da.store import SEEN_FILE, AnyRun, BaseRun, training_hashes
from ivae_da.store.folder import RunFolder
from ivae_da.store.record import RunRecord
from ivae_da.training.devices import ProcessGroup, agreed_device, describe, prepare_device
from ivae_da.training.finishing import finish
from ivae_da.training.loop import Findings, Loop, Watch, is_small, watched_data
from ivae_da.training.monitor import Monitor
from ivae_da.training.solving import Solver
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
    model, pairs, quiet = run.model, run.pairs(cast(Dataset, run.data)), quiet or not group.leads
    with ExitStack() as stack:
        if isinstance(model, Features):
            monitor, searched = _solve(stack, run, model, pairs, group, resume, quiet), None
        else:
            monitor, searched = _descend(stack, run, pairs, group, start, resume, quiet, began)
        files = {SEEN_FILE: _seen(pairs.data, start)}
        if not is_half and (model.settings.kinds or not model.classes or searched or isinstance(model, Features)):
            files[KINDS_FILE] = _kinds(model, pairs.data, searched).to_bytes()
        _write(run, files, monitor, quiet)
    if group.leads:
        _warn_of_failure(model, pairs.data)
        if not is_half:
            warn_of_copies(model, pairs.data)
    run.detach_own_networks()


def _solve(
    stack: ExitStack, run: BaseRun, model: Features, pairs: Pairs, group: ProcessGroup, resume: bool, quiet: bool
) -> Monitor | None:
    """The closed form. It has no checkpoint, since the cache keeps all that takes time."""
    began, folder, model.device = time.monotonic(), run.folder, agreed_device(model.settings.device, False, group)
    solver = Solver(model.initialise(pairs.data), pairs)
    # A faulty part fails here, before a folder is made.
    model.features(pairs.draw(pairs.data.train[:2], 1, as_float).condition)
    _introduce(run, pairs.data, f"{describe(model.device, group)}{', in bfloat16' * model.in_bfloat16}", quiet)
    group.as_leader(lambda: folder and _claim(stack, folder, run.record, None, resume))
    monitor = _open_monitor(stack, folder, 0, pairs, quiet) if folder else None
    try:
        solver.share_pass(group, quiet)
    except KeyboardInterrupt:
        going_on = f"; go on with {folder.resume_command}" if folder else ""
        raise TrainingStopped(f"stopped, and the features so far are kept{going_on}", 130) from None
    solver.fit()
    run.steps, cast(Outcome, model.summary.outcome).seconds = 0, time.monotonic() - began
    return monitor


def _descend(
    stack: ExitStack,
    run: BaseRun,
    pairs: Pairs,
    group: ProcessGroup,
    start: BaseRun | None,
    resume: bool,
    quiet: bool,
    began: float | None,
) -> tuple[Monitor | None, Mixture | None]:
    model, folder, device = run.model, run.folder, prepare_device(run.model, group)
    data, settings = pairs.data, model.settings
    model.initialise(data)
    model.summary.initial_spectrum = _initial_spectrum(model, pairs)
    if start:
        _take_weights(model, start.model)
    watched = watched_data(data, settings)
    trainer = Trainer(model, replace(pairs, data=watched), group, device, run.loss)
    watch = Watch(trainer, watched, is_small(data))
    trainer.try_own_code()  # before a folder is made
    _introduce(run, data, describe(device, group), quiet)

    if state := group.as_leader(lambda: folder and _claim(stack, folder, run.record, trainer, resume)):
        watch.findings = Findings(**state["watch"])
        if not group.leads:
            trainer.restore(state)
    monitor = _open_monitor(stack, folder, trainer.step, pairs, quiet) if folder else None
    if began is not None:
        (trainer.lead,) = group.largest(time.monotonic() - began)

    Loop(trainer, watch, folder, monitor, quiet).run()

    run.steps = trainer.step
    return monitor, _conclude(run, trainer, watch, pairs)


def _write(run: BaseRun, files: dict[str, bytes], monitor: Monitor | None, quiet: bool) -> None:
    model, folder = run.model, run.folder
    if folder and monitor:
        _make_room(run, folder, quiet)
        monitor.show(run.steps or 0, model)
        monitor.project(model)
    run.write(files)
    if folder:
        folder.write_weights(model)  # last, since they mark the run as finished


def _conclude(run: BaseRun, trainer: Trainer, watch: Watch, pairs: Pairs) -> Mixture | None:
    """Bring the best weights to the CPU, fit their axes, and measure them."""
    kept_step, model = watch.keep_best(), trainer.model.cpu().eval()
    searched = _settle(model, pairs, run)
    outcome = model.summary.outcome = measure_outcome(model, pairs.data)
    outcome.steps, outcome.seconds = trainer.step, trainer.seconds
    outcome.kept_step, outcome.collapsed = kept_step, watch.findings.collapsed
    return searched


def _make_room(run: BaseRun, folder: RunFolder, quiet: bool) -> None:
    """What the folder keeps of earlier weights goes with those."""
    if (earlier := retire(folder)) and not quiet:
        print(f"The run as it was, with its checks, names and figures: {earlier}", file=sys.stderr)
    run.files = folder.read_kept()


def _settle(model: Model, pairs: Pairs, run: BaseRun) -> Mixture | None:
    """Fit the axes of a trained model, and measure its latents in them. Return any kinds that it looked for."""
    steps = None if run.record.ancestors else run.steps
    searched = finish(model, pairs, steps) if isinstance(model, ShapeVAE) else None
    fit_axes(model, pairs, model.settings)
    summarise(model, pairs.data)
    model.calibrate(pairs)
    return searched


def _kinds(model: Model, data: Dataset, searched: Mixture | None) -> Kinds:
    """The evidence for their number is that from before the templates, which draw each kind together."""
    if searched is None:
        return fit_kinds(model, data, model.settings.kinds)
    kinds = fit_kinds(model, data, searched.count)
    return replace(kinds, found=replace(kinds.found, trials=searched.trials, was_given=searched.was_given))


def with_new_axes(run: AnyRun, data: Dataset, changes: Choices) -> AnyRun:
    """A copy with no folder, whose axes are fitted again on the training data, with these settings changed."""
    if foreign := changes.keys() - run.record.settings().keys():
        raise UserError(f"this run's model has no setting {min(foreign)}; drop it")
    old, model = run.model, run.model.another(replace(run.model.settings, **changes))
    model.check_architecture()
    model.check_axes()
    if data.fingerprint != run.record.fingerprint:
        raise UserError(f"{data.origin} is not the data that this run was trained on; give that as `data`")
    pairs, searched = run.pairs(data), None
    if model.settings.axes == "pairs":
        model.check(pairs.data, run.augment is not None or data.a is not None)
    if isinstance(model, Features):
        Solver(model.initialise(pairs.data), pairs).fit()
    else:
        _take_weights(model.initialise(pairs.data), old)
        searched = _settle(model, pairs, run)
    model.summary.initial_spectrum, model.summary.outcome = old.summary.initial_spectrum, old.summary.outcome
    files = {name: content for name, content in run.files.items() if name == SEEN_FILE}
    if kinds := kept_kinds(run):
        count = kinds.found.count if kinds.found.was_given else None
        if (count, kinds.size, kinds.pose) == (model.settings.kinds, False, False):
            kinds = _kinds(model, pairs.data, searched)
        else:
            kinds = fit_kinds(model, pairs.data, count, kinds.size, kinds.pose)
        files[KINDS_FILE] = kinds.to_bytes()
    record = replace(run.record, config=model.settings, chosen=sorted({*run.record.chosen, *changes}))
    return replace(run, record=record, model=model, data=data, folder=None, files=files, halves={})


def _initial_spectrum(model: Model, pairs: Pairs) -> Tensor:
    pairs = replace(pairs, data=replace(pairs.data, train=pairs.data.pick("train", FEWEST_ROWS)))
    untrained, axes = copy.deepcopy(model), "raw" if model.settings.axes in ("raw", "motions") else "principal"
    fit_axes(untrained, pairs, replace(model.settings, axes=axes, steps=0, minutes=None))
    return spectrum_of(untrained, pairs.data)


def _take_weights(model: Model, start: Model) -> None:
    """A prior starts afresh if it was for other classes, or shifted by the parameters of another policy."""
    weights = start.weights()
    is_shifted = getattr(start.settings, "prior", None) == "shifted"
    if (start.condition == "label" and start.classes != model.classes) or (
        is_shifted and start.policy.text != model.policy.text
    ):
        weights = {name: weight for name, weight in weights.items() if not name.startswith("prior.")}
        weights |= model.prior.state_dict(prefix="prior.")
    model.load_weights(weights)
    model.scaling.load_state_dict(start.scaling.state_dict())


def _introduce(run: BaseRun, data: Dataset, device: str, quiet: bool) -> None:
    if quiet:
        return
    record, config = run.record, run.record.config
    lines = [data.describe()]
    if "model" not in record.chosen and not record.ancestors:
        asked = with_preset({name: getattr(config, name) for name in record.chosen})
        choice = choose_model(asked, data, run.model.own._replace(augment=run.augment, loss=run.loss))
        fallback = f", but the {choice.model} model cannot take these settings" * (choice.model != config.model)
        lines.append(f"model: {config.model}, since {choice.reason}{fallback}")
    if isinstance(config, FeatureSettings):
        lines += [f"backbone: {config.backbone}, at {config.backbone_size} pixels", f"policy: {config.policy}"]
    else:
        lines += _recipe(record, config, data)
    print(*lines, f"device: {device}", sep="\n  ", file=sys.stderr)


def _recipe(record: RunRecord, config: Settings, data: Dataset) -> list[str]:
    suggestion = suggest(data)
    reason = suggestion.reason
    if "recipe" in record.chosen or config.recipe != suggestion.recipe:
        reason = "you chose it" if "recipe" in record.chosen else "the run that it starts from has it"
    lines = [f"recipe: {config.recipe}, since {reason}"] if config.recipe else []
    lines += [f"policy: {config.policy}"] if data.is_images and "policy" not in record.chosen else []
    return lines + (["the networks read the negative, and draw dark on light"] if config.invert else [])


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


def _seen(data: Dataset, start: BaseRun | None) -> bytes:
    earlier, hashes = start.seen if start else None, training_hashes(data)
    np.save(file := io.BytesIO(), hashes if earlier is None else np.union1d(earlier, hashes))
    return file.getvalue()


def _warn_of_failure(model: Model, data: Dataset) -> None:
    outcome = cast(Outcome, model.summary.outcome)
    if outcome.collapsed:
        problem = f"training collapsed to one picture for every item, and was stopped at step {outcome.steps:,}"
    elif data.is_images and (outcome.error or 0) > (outcome.pca_error or 0):
        problem = "the model explains held-out images worse than PCA does"
    else:
        return
    warnings.warn(f"{problem}; {model.remedy(data)}", TrainingFailed, stacklevel=4)
