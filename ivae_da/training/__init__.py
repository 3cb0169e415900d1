"""Training a run: fit its model, find its kinds (clusters), and write the results.

A training passes through these functions, each of which calls the next:

1. `api.fit` reads the data and settles the settings, with `starting.py` or `resuming.py`.
2. `train`, below, gives the model a job, and writes the run once the model is fitted.
3. `Model.fit` decides how the model is fitted. A model with a closed form solves it there, and takes no steps.
4. `RunJob.descend`, in `job.py`, prepares the device, the run folder and TensorBoard.
5. `Loop.run`, in `loop.py`, repeats the step, and decides when to log, to save and to stop.
6. `Stepper.advance`, in `stepper.py`, takes one gradient step on the loss that `Trainer`, in `trainer.py`, gives.

`decoding.py` trains a decoder for a finished features run, with the last two of those.
"""

import io
import sys
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from ivae_da.analysis.duplicates import warn_of_copies
from ivae_da.analysis.kinds import Kinds, fit_kinds, kept_kinds
from ivae_da.data.dataset import Dataset
from ivae_da.errors import TrainingFailed, UserError
from ivae_da.identify.clustering import Mixture
from ivae_da.models.base import Model
from ivae_da.models.latents import Outcome
from ivae_da.processes import ProcessGroup
from ivae_da.settings import Choices
from ivae_da.store import AnyRun, BaseRun, training_hashes
from ivae_da.store.folder import KINDS_FILE, SEEN_FILE
from ivae_da.training.earlier import retire_results
from ivae_da.training.job import RunJob
from ivae_da.training.monitor import Monitor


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
    """Fit the run's model in place, and write the run to its folder if it has one.

    Arguments:
        run: A run that holds its data, and a model that is not yet initialised.
        group: The processes that share the work. Only their leader prints, and only its run has a folder.
        start: The run whose weights are fine-tuned. A checkpoint takes precedence over it.
        resume: Whether to go on from the checkpoint in the run's folder.
        is_half: Whether the run only serves as a comparison for another, and so needs no kinds.
        quiet: Whether to print nothing.
        began: The `time.monotonic()` at which the command began, if the run's minutes count from then.
    """
    model = run.model
    pairs = run.pairs(cast(Dataset, run.data))
    quiet = quiet or not group.leads
    with ExitStack() as stack:
        job = RunJob(stack, run, pairs, group, start, resume, quiet, began)
        searched_kinds = model.fit(job)
        run.steps = cast(Outcome, model.summary.outcome).steps
        files = {SEEN_FILE: _seen_file(pairs.data, start)}
        needs_kinds = model.settings.kinds or not model.classes or searched_kinds or model.always_finds_kinds
        if needs_kinds and not is_half:
            files[KINDS_FILE] = _default_kinds(model, pairs.data, searched_kinds).to_bytes()
        _write_run(run, files, job.monitor, quiet)
    if group.leads:
        _warn_of_failure(model, pairs.data)
        if not is_half:
            warn_of_copies(model, pairs.data)
    run.detach_custom_networks()


def with_new_axes(run: AnyRun, data: Dataset, changes: Choices) -> AnyRun:
    """Return a copy of a trained run whose axes are fitted again, with some settings changed.

    `data` must be the run's training data. The copy has no folder. Its kinds are found again in the new axes, and it
    keeps no other result that depends on the axes.
    """
    if unknown := changes.keys() - run.record.settings().keys():
        raise UserError(f"this run's model has no setting {min(unknown)}; drop it")
    trained = run.model
    model = trained.another(replace(trained.settings, **changes))
    model.check_architecture()
    model.check_axes()
    if data.fingerprint != run.record.fingerprint:
        raise UserError(f"{data.origin} is not the data that this run was trained on; give that as `data`")
    pairs = run.pairs(data)
    if model.settings.axes == "pairs":
        has_custom_views = run.augment is not None or data.a is not None
        model.check(pairs.data, has_custom_views)

    is_fine_tuned = bool(run.record.ancestors)
    searched_kinds = model.refit(trained, pairs, None if is_fine_tuned else run.steps, partial(fit_kinds, model))
    model.summary.initial_spectrum = trained.summary.initial_spectrum
    model.summary.outcome = trained.summary.outcome

    files = {name: content for name, content in run.files.items() if name == SEEN_FILE}
    if old_kinds := kept_kinds(run):
        files[KINDS_FILE] = _kinds_like(old_kinds, model, pairs.data, searched_kinds).to_bytes()
    record = replace(run.record, config=model.settings, chosen=sorted({*run.record.chosen, *changes}))
    return replace(run, record=record, model=model, data=data, folder=None, files=files, halves={})


def _default_kinds(model: Model, data: Dataset, searched: Mixture | None) -> Kinds:
    """Find the kinds that the model's settings ask for.

    `searched` holds any kinds that the model found while it was fitted. They decide the number of kinds, and give the
    evidence for it: the model has since drawn each kind together around a template, which would inflate new evidence.
    """
    if searched is None:
        return fit_kinds(model, data, model.settings.kinds)
    kinds = fit_kinds(model, data, searched.count)
    found = replace(kinds.found, trials=searched.trials, scores=searched.scores, was_given=searched.was_given)
    return replace(kinds, found=found)


def _kinds_like(old: Kinds, model: Model, data: Dataset, searched: Mixture | None) -> Kinds:
    """Find the model's kinds with the options with which the `old` kinds were found."""
    count = old.found.count if old.found.was_given else None
    if count == model.settings.kinds and not old.size and not old.pose:
        return _default_kinds(model, data, searched)
    return fit_kinds(model, data, count, old.size, old.pose)


def _seen_file(data: Dataset, start: BaseRun | None) -> bytes:
    """Return the content of `SEEN_FILE`: the hashes of the training items, and of those that `start` was trained on."""
    hashes = training_hashes(data)
    inherited = start.seen if start else None
    if inherited is not None:
        hashes = np.union1d(inherited, hashes)
    file = io.BytesIO()
    np.save(file, hashes)
    return file.getvalue()


def _write_run(run: BaseRun, files: dict[str, bytes], monitor: Monitor | None, quiet: bool) -> None:
    """Show the finished model in TensorBoard, and write the run's `files` and weights."""
    folder = run.folder
    if folder and monitor:
        # If a finished run was trained further, its results describe the old weights, and must move away with them.
        earlier = retire_results(folder)
        if earlier and not quiet:
            print(f"The run as it was, with its checks, names and figures: {earlier}", file=sys.stderr)
        run.files = folder.read_kept()
        monitor.finish(run.steps or 0, run.model)
    for name, content in files.items():
        run.results.write(name, content)
    if folder:
        folder.write_weights(run.model)  # last, since they mark the run as finished


def _warn_of_failure(model: Model, data: Dataset) -> None:
    """Warn the caller of `fit` if training collapsed, or did worse than PCA."""
    outcome = cast(Outcome, model.summary.outcome)
    if outcome.collapsed:
        problem = f"training collapsed to one picture for every item, and was stopped at step {outcome.steps:,}"
    elif data.is_images and (outcome.error or 0) > (outcome.pca_error or 0):
        problem = "the model explains held-out images worse than PCA does"
    else:
        return
    warnings.warn(f"{problem}; {model.remedy(data)}", TrainingFailed, stacklevel=4)
