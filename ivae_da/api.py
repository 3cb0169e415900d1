"""`fit` and `load`, which both return a `Run`."""

import os
import sys
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from torch import nn

from ivae_da import data as datasets
from ivae_da.augment import Policy
from ivae_da.augment.pairs import Augment
from ivae_da.config import DEFAULT_DATA, DataOptions, split_settings
from ivae_da.data import Dataset, Source
from ivae_da.data.loading import locate
from ivae_da.defaults import resolve
from ivae_da.errors import UserError, require_choice
from ivae_da.run import Run
from ivae_da.training.folder import RunFolder
from ivae_da.training.job import train
from ivae_da.training.record import RunRecord

MOVABLE = (
    "device",
    "compile",
    "data_dir",
    "groups",
)  # may differ on resuming; the fingerprint guards the last two


def load_data(data: Source, **options: Any) -> Dataset:
    """Read a name, a path, an array or a mapping of arrays, with the data options that `fit` takes."""
    for name in options:
        require_choice("data option", name, [spec.name for spec in fields(DataOptions)])
    return datasets.load_data(data, split_settings(options)[1])


def fit(
    data: Source | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    augment: Augment | None = None,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train a model.

    Arguments:
        data: A name, a path, an array or tensor, or a mapping with the keys of an `.npz`.
        out: The run folder. Without one there are no checkpoints, and `Run.save` keeps the result.
        resume: Go on with the run in `out`, with its stored settings.
        augment: Maps one float item, such as a (C, H, W) tensor, to a random view of it.
        encoder: Maps a batch of items to (B, 2 latents) values, the means and then the log-scales, or to a pair of them.
        decoder: Maps (B, latents) to a batch of items; images should lie in [0, 1].
        settings: The flags of `ivae-da train`, such as model="flow" or image_size=32.
    """
    if isinstance(policy := settings.get("policy"), Policy):
        settings["policy"] = policy.text
    config, options = split_settings(settings)
    folder = None if out is None else RunFolder(out)
    leads = os.environ.get("RANK", "0") == "0"
    if resume:
        record = _stored_record(folder, {**asdict(config), **asdict(options)}, settings)
        record.require_own(augment=augment)
        dataset = record.read_data(data)
        if dataset.fingerprint != record.fingerprint:
            raise UserError(f"{dataset.origin} is not the data that this run started on; give that data with --data")
    else:
        if folder and leads:
            folder.require_unused()
        data = DEFAULT_DATA if data is None else data
        options = _with_absolute_paths(options)
        dataset = datasets.load_data(data, options)
        own = [
            name
            for name, part in {"augment": augment, "encoder": encoder, "decoder": decoder}.items()
            if part is not None
        ]
        trained_on = dataset.part(config.part, options.split_seed) if config.part else dataset
        config = resolve(config, trained_on, "augment" in own, bool({"encoder", "decoder"} & set(own)))
        record = RunRecord(
            config,
            options,
            locate(data),
            dataset.fingerprint,
            dataset.shape,
            dataset.classes,
            dataset.padding,
            own,
        )

    blueprint, pairs = record.blueprint(encoder, decoder), record.pairs(dataset, augment)
    if leads and not quiet:
        print(pairs.data.describe(), file=sys.stderr)
    representation, summary = train(record, blueprint, pairs, folder, resume, quiet)
    run = Run(record, blueprint, representation, summary, folder if leads else None, dataset, augment)
    if folder and leads:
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
    folder = RunFolder(run)
    record = folder.read_record()
    blueprint = record.blueprint(encoder, decoder)
    representation = blueprint.build()
    return Run(record, blueprint, representation, folder.read_weights(representation), folder, None, augment)


def _with_absolute_paths(options: DataOptions) -> DataOptions:
    groups = locate(Path(options.groups)) if options.groups and Path(options.groups).is_file() else options.groups
    return replace(options, data_dir=options.data_dir and locate(Path(options.data_dir)), groups=groups)


def _stored_record(folder: RunFolder | None, values: dict[str, Any], given: dict[str, Any]) -> RunRecord:
    if folder is None:
        raise UserError("resuming needs the run's folder; give it with --out")
    record = folder.read_record()
    stored = record.settings()
    changed = {name: values[name] for name in given if given[name] is not None and values[name] != stored[name]}
    for name in changed.keys() - set(MOVABLE):
        raise UserError(
            f"--resume keeps the stored settings, where {name} is {stored[name]}; drop {name}, or start a new run"
        )
    config, options = split_settings({**asdict(record.config), **asdict(record.options), **changed})
    return replace(record, config=config, options=options)
