"""`fit` and `load`, which both return a `Run`."""

from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from torch import nn

from ivae_da import data as datasets
from ivae_da.augment import Policy
from ivae_da.augment.pairs import Augment
from ivae_da.config import DEFAULT_DATA, Config, DataOptions, split_settings
from ivae_da.data import Dataset, Source
from ivae_da.data.loading import locate
from ivae_da.defaults import resolve
from ivae_da.errors import UserError, require_choice
from ivae_da.run import Run
from ivae_da.training.folder import RunFolder
from ivae_da.training.job import train
from ivae_da.training.record import RunRecord
from ivae_da.training.team import joined_team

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
        encoder: Maps a batch of items to the means and then the log-scales, as (B, 2 latents) or as a pair.
        decoder: Maps (B, latents) to a batch of items; images should lie in [0, 1].
        settings: The flags of `ivae-da train`, such as model="flow" or image_size=32.
    """
    if isinstance(policy := settings.get("policy"), Policy):
        settings["policy"] = policy.text
    config, options = split_settings(settings)
    folder = None if out is None else RunFolder(out)
    with joined_team() as team:
        if resume:
            record = team.as_leader(lambda: _stored_record(folder, {**asdict(config), **asdict(options)}, settings))
            record.require_own(augment=augment)
            dataset = record.read_data(data)
            if dataset.fingerprint != record.fingerprint:
                raise UserError(f"{dataset.origin} is not the data that this run started on; give that with --data")
        else:
            if folder:
                team.as_leader(folder.require_unused)
            parts = {"augment": augment, "encoder": encoder, "decoder": decoder}
            own = [name for name, part in parts.items() if part is not None]
            record, dataset = _new_record(DEFAULT_DATA if data is None else data, config, options, own)
        folder, quiet = (folder, quiet) if team.leads else (None, True)
        blueprint = record.blueprint(encoder, decoder)
        representation, summary = train(record, blueprint, record.pairs(dataset, augment), team, folder, resume, quiet)
    run = Run(record, blueprint, representation, summary, folder, dataset, augment)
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
    folder = RunFolder(run)
    record = folder.read_record()
    blueprint = record.blueprint(encoder, decoder)
    representation = blueprint.build()
    return Run(record, blueprint, representation, folder.read_weights(representation), folder, None, augment)


def _new_record(source: Source, config: Config, options: DataOptions, own: list[str]) -> tuple[RunRecord, Dataset]:
    # Absolute paths let the run find its data from any working folder.
    groups = locate(Path(options.groups)) if options.groups and Path(options.groups).is_file() else options.groups
    options = replace(options, data_dir=options.data_dir and locate(Path(options.data_dir)), groups=groups)
    Policy(config.policy or "none")  # a mistyped policy should not wait for a download
    data = datasets.load_data(source, options)
    trained_on = data.part(config.part, options.split_seed) if config.part else data
    config = resolve(config, trained_on, "augment" in own, bool({"encoder", "decoder"} & set(own)))
    return RunRecord(
        config, options, locate(source), data.fingerprint, data.shape, data.classes, data.padding, own, data.columns
    ), data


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
