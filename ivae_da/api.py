"""`fit` and `load`, which both return a `Run`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from ivae_da import data as datasets
from ivae_da.augment import Policy
from ivae_da.augment.pairs import Augment
from ivae_da.data import Dataset, Source
from ivae_da.data.loading import locate
from ivae_da.errors import UserError
from ivae_da.models.resolving import resolve
from ivae_da.run import Run
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.reading import read_as_run, require_read_with
from ivae_da.runs.record import RunRecord
from ivae_da.runs.trained import Trained
from ivae_da.settings import DEFAULT_DATA
from ivae_da.settings.choices import Choices, split_choices, split_data_choices
from ivae_da.settings.data import DataOptions
from ivae_da.training.job import train
from ivae_da.training.processes import joined_group

MOVABLE = ("device", "compile", "data_dir", "groups")  # may differ on resuming; the fingerprint guards the last two


def load_data(data: Source, **options: Any) -> Dataset:
    """Read a name, a path, an array or a mapping of arrays, with the data options that `fit` takes."""
    chosen = _located(split_data_choices(options))
    if isinstance(data, Dataset):
        require_read_with(data, chosen)
    return datasets.load_data(data, DataOptions(**chosen))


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
            Both are trained in place, and the run keeps copies of its own.
        settings: The flags of `ivae-da train`, such as model="flow" or image_size=32.
    """
    if isinstance(policy := settings.get("policy"), Policy):
        settings["policy"] = policy.text
    chosen, options = split_choices(settings)
    folder, modules = None if out is None else RunFolder(out), {"encoder": encoder, "decoder": decoder}
    with joined_group() as group:
        if resume:
            record = group.as_leader(lambda: _stored_record(folder, chosen, _located(options)))
            record.require_own(augment=augment)
            dataset = read_as_run(record, data)
            if dataset.fingerprint != record.fingerprint:
                raise UserError(f"{dataset.origin} is not the data that this run started on; give that with --data")
            record.data = dataset.location or record.data
        else:
            if folder:
                group.as_leader(folder.require_unused)
            Policy(chosen.get("policy", "none"))  # a mistyped policy should not wait for a download
            dataset = load_data(DEFAULT_DATA if data is None else data, **options)
            record = _new_record(dataset, chosen, {"augment": augment, **modules})
        folder, quiet = (folder, quiet) if group.leads else (None, True)
        builder = record.builder(**modules)
        pairs = record.pairs(dataset, builder.condition, augment)
        representation, summary = train(record, builder, pairs, group, folder, resume, quiet)
    builder, representation = builder.detached(representation)
    run = Run(
        Trained(
            record=record,
            builder=builder,
            representation=representation,
            summary=summary,
            data=dataset,
            augment=augment,
        ),
        folder,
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
    folder = RunFolder(run)
    record = folder.read_record()
    builder = record.builder(encoder, decoder)
    representation = builder.build()
    summary = folder.read_weights(representation)
    builder, representation = builder.detached(representation)
    return Run(
        Trained(
            record=record, builder=builder, representation=representation, summary=summary, data=None, augment=augment
        ),
        folder,
    )


def _located(options: Choices) -> dict[str, Any]:
    """With absolute paths, which let a run find its data from any working folder."""
    located = dict(options)
    if "data_dir" in options:
        located["data_dir"] = locate(Path(options["data_dir"]))
    if "groups" in options and Path(options["groups"]).is_file():
        located["groups"] = locate(Path(options["groups"]))
    return located


def _new_record(data: Dataset, chosen: Choices, own: dict[str, Any]) -> RunRecord:
    trained_on = data.part(chosen["part"], data.options.split_seed) if "part" in chosen else data
    builder = resolve(chosen, trained_on, own["augment"] is not None, own["encoder"], own["decoder"])
    return RunRecord(
        config=builder.settings,
        chosen=sorted(chosen),
        options=data.options,
        data=data.location,
        fingerprint=data.fingerprint,
        preprocessing=builder.preprocessing,
        classes=data.classes,
        own=[name for name, part in own.items() if part is not None],
    )


def _stored_record(folder: RunFolder | None, chosen: Choices, options: Choices) -> RunRecord:
    if folder is None:
        raise UserError("resuming needs the run's folder; give it with --out")
    record = folder.read_record()
    stored = record.settings()
    for name, value in {**chosen, **options}.items():
        if value != stored.get(name) and name not in MOVABLE:
            raise UserError(
                f"--resume keeps the stored settings, where {name} is {stored.get(name)}; "
                f"drop {name}, or start a new run"
            )
    return replace(record, config=replace(record.config, **chosen), options=replace(record.options, **options))
