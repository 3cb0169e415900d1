"""`fit` and `load`, which both return a `Run`."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from ivae_da import data as datasets
from ivae_da import starting
from ivae_da.augment import Policy
from ivae_da.augment.pairs import Augment
from ivae_da.data import Dataset, Source
from ivae_da.data.loading import locate
from ivae_da.run import Run
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.reading import require_read_with
from ivae_da.runs.record import RunRecord
from ivae_da.runs.trained import Trained
from ivae_da.settings import DEFAULT_DATA
from ivae_da.settings.choices import Choices, split_choices, split_data_choices
from ivae_da.settings.data import DataOptions
from ivae_da.training.job import train
from ivae_da.training.processes import joined_group


def load_data(data: Source, **options: Any) -> Dataset:
    """Read anything that `fit` takes as its data, with the same data options."""
    chosen = _located(split_data_choices(options))
    if isinstance(data, Dataset):
        require_read_with(data, chosen)
    return datasets.load_data(data, DataOptions(**chosen))


def fit(
    data: Source | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    init: str | Path | Run | None = None,
    augment: Augment | None = None,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a model.

    Arguments:
        data: A name, a path, an array or tensor, a mapping with the keys of an `.npz`, a DataFrame, a torch
            `Dataset`, or a list of images or paths.
        out: The run folder. Without one there are no checkpoints, and `Run.save` keeps the result.
        resume: Go on with the run in `out`, with its stored settings. More `steps` or `minutes` extend it.
        init: Start from this run's weights. It is only read.
        augment: Maps one float item, such as a (C, H, W) tensor, to a random view of it.
        encoder: Maps a batch of items to the means and then the log-scales, as (B, 2 latents) or as a pair.
        decoder: Maps (B, latents) to a batch of items; images should lie in [0, 1].
            Both are trained in place, and the run keeps copies of its own.
        settings: The flags of `ivae-da train`, such as model="flow" or image_size=32.
    """
    if isinstance(policy := settings.get("policy"), Policy):
        settings["policy"] = policy.text
    chosen, options = split_choices(settings)
    folder, modules = None if out is None else RunFolder(out), {"encoder": encoder, "decoder": decoder}
    own, start = {"augment": augment, **modules}, None
    with joined_group() as group:
        if resume:
            record = group.as_leader(lambda: starting.stored_record(folder, chosen, _located(options)))
            record.require_own(augment=augment)
            if group.size == 1 and folder and starting.is_finished(folder, record):
                return _finished(Trained.open(folder, encoder, decoder, augment), record, data, quiet)
            dataset = starting.resumed_data(record, data)
            if record.init and group.as_leader(lambda: folder is not None and not folder.checkpoint.exists()):
                start = _opened(record.init, modules)
        else:
            if folder:
                group.as_leader(folder.require_unused)
            Policy(chosen.get("policy", "none"))  # a mistyped policy should not wait for a download
            if init is None:
                dataset = load_data(DEFAULT_DATA if data is None else data, **options)
                record = starting.new_record(dataset, chosen, own)
            else:
                start = _opened(init, modules)
                dataset = starting.fine_tuning_data(start, data, _located(options))
                record = starting.fine_tuning_record(start, dataset, chosen, own)
        folder, quiet = (folder, quiet) if group.leads else (None, True)
        builder = record.builder(**modules)
        pairs = record.pairs(dataset, builder.condition, augment)
        representation, summary = train(record, builder, pairs, group, folder, resume, quiet, start)
    builder, representation = builder.detached(representation)
    run = Run(
        Trained(
            record=record,
            builder=builder,
            representation=representation,
            summary=summary,
            data=dataset,
            augment=augment,
            folder=folder,
        )
    )
    if folder:
        run.draw_figures(folder.figures)
    return run


def load(
    run: str | Path,
    *,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    augment: Augment | None = None,
) -> Run:
    """Open a run folder. If it was trained with your own encoder or decoder, pass fresh ones to fill.

    Only `check` uses `augment`; without it, clean items stand in for your views.
    """
    return Run(Trained.open(RunFolder(run), encoder, decoder, augment))


def _opened(run: str | Path | Run, modules: dict[str, Any]) -> Trained:
    if isinstance(run, Run):
        run._trained.record.require_own(**modules)
        return run._trained
    return Trained.open(RunFolder(run), **modules)


def _finished(trained: Trained, record: RunRecord, data: Source | None, quiet: bool) -> Run:
    """The run as it is. The data is read only to store its new place, or to draw figures that a kill cut short."""
    assert trained.folder is not None
    folder, stored = trained.folder, trained.record
    lacks_figures = not (folder.figures / "sheet-1.png").exists()
    with folder.locked():
        if data is not None or record.options != stored.options or lacks_figures:
            trained.data = starting.resumed_data(record, data)
            trained.record = replace(record, config=stored.config)
        if trained.record != stored:
            folder.write_record(trained.record)
    run = Run(trained)
    if lacks_figures:
        run.draw_figures(folder.figures)
    if not quiet:
        outcome = trained.summary.outcome
        remedy = "it collapsed" if outcome and outcome.collapsed else "a larger --steps or --minutes goes on from there"
        print(f"Nothing left to do: {folder.path} ended at step {trained.steps:,}, and {remedy}", file=sys.stderr)
    return run


def _located(options: Choices) -> dict[str, Any]:
    """With absolute paths, which let a run find its data from any working folder."""
    located = dict(options)
    if "data_dir" in options:
        located["data_dir"] = locate(Path(options["data_dir"]))
    if "groups" in options and Path(options["groups"]).is_file():
        located["groups"] = locate(Path(options["groups"]))
    return located
