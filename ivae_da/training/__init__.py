"""Training a run: claim its folder, take the steps or solve for it, fix the axes, measure the model, and write it."""

import io
import sys
import warnings
from contextlib import ExitStack
from dataclasses import replace
from typing import cast

import numpy as np

from ivae_da.analysis.duplicates import warn_of_copies
from ivae_da.analysis.kinds import KINDS_FILE, Kinds, fit_kinds, kept_kinds
from ivae_da.data.dataset import Dataset
from ivae_da.errors import TrainingFailed, UserError
from ivae_da.identify.clustering import Mixture
from ivae_da.models.base import Model
from ivae_da.models.latents import Outcome
from ivae_da.processes import ProcessGroup
from ivae_da.settings import Choices
from ivae_da.store import SEEN_FILE, AnyRun, BaseRun, training_hashes
from ivae_da.store.folder import RunFolder
from ivae_da.training.job import RunJob
from ivae_da.training.monitor import Monitor
from ivae_da.training.starting import retire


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
        job = RunJob(stack, run, pairs, group, start, resume, quiet, began)
        searched = model.fit(job)
        run.steps = cast(Outcome, model.summary.outcome).steps
        files = {SEEN_FILE: _seen(pairs.data, start)}
        if not is_half and (model.settings.kinds or not model.classes or searched or model.always_finds_kinds):
            files[KINDS_FILE] = _kinds(model, pairs.data, searched).to_bytes()
        _write(run, files, job.monitor, quiet)
    if group.leads:
        _warn_of_failure(model, pairs.data)
        if not is_half:
            warn_of_copies(model, pairs.data)
    run.detach_own_networks()


def _write(run: BaseRun, files: dict[str, bytes], monitor: Monitor | None, quiet: bool) -> None:
    model, folder = run.model, run.folder
    if folder and monitor:
        _make_room(run, folder, quiet)
        monitor.show(run.steps or 0, model)
        monitor.project(model)
    run.write(files)
    if folder:
        folder.write_weights(model)  # last, since they mark the run as finished


def _make_room(run: BaseRun, folder: RunFolder, quiet: bool) -> None:
    """What the folder keeps of earlier weights goes with those."""
    if (earlier := retire(folder)) and not quiet:
        print(f"The run as it was, with its checks, names and figures: {earlier}", file=sys.stderr)
    run.files = folder.read_kept()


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
    pairs = run.pairs(data)
    if model.settings.axes == "pairs":
        model.check(pairs.data, run.augment is not None or data.a is not None)
    searched = model.refit(old, pairs, None if run.record.ancestors else run.steps, fit_kinds)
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
