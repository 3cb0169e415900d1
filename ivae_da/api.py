"""`fit` and `load`, which both return a `Run`."""

import sys
from pathlib import Path
from typing import Any

from torch import nn

from ivae_da.augment import Policy
from ivae_da.data import Source
from ivae_da.data.dataset import Dataset
from ivae_da.data.pairs import Augment
from ivae_da.errors import UserError
from ivae_da.files import whole_path
from ivae_da.models.custom import Custom, CustomPrior, Loss
from ivae_da.processes import joined_group
from ivae_da.run import Run
from ivae_da.settings import PIXELS, split_choices, split_data_choices
from ivae_da.store.folder import RunFolder
from ivae_da.store.reading import located, read_new
from ivae_da.store.record import RunRecord
from ivae_da.training import train
from ivae_da.training.starting import begin, is_finished, resumed_data, resumed_record, update_finished


def load_data(data: Source, **options: Any) -> Dataset:
    """Read anything that `fit` takes as its data, with the same data options."""
    return read_new(data, located(split_data_choices(options)))


def fit(
    data: Source | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    init: str | Path | Run | None = None,
    augment: Augment | None = None,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    prior: str | CustomPrior | None = None,
    loss: Loss | None = None,
    backbone: str | Path | nn.Module | None = None,
    quiet: bool = False,
    began: float | None = None,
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
        prior: Your own lambda(x), which maps a batch of conditions to the locations and then the log-scales; your own
            `Family`; or both, as a pair. Your networks are trained in place, and the run keeps copies of its own.
        loss: A further term of the loss. It takes the model and the step's batch, and gives one number as a tensor.
        backbone: As `--backbone`, or any module from a batch of images in [0, 1] to their features. It stays frozen.
        began: A `time.monotonic()` from which `minutes` count. They then cover reading and figures too.
        settings: The flags of `ivae-da train`, such as model="flow" or image_size=32.
    """
    if isinstance(prior, str):
        settings["prior"], prior = prior, None
    if isinstance(backbone, str | Path):
        is_path = isinstance(backbone, Path) or (backbone != PIXELS and Path(backbone).expanduser().exists())
        settings["backbone"], backbone = whole_path(Path(backbone)) if is_path else backbone, None
    if isinstance(policy := settings.get("policy"), Policy):
        settings["policy"] = policy.text
    chosen, options = split_choices(settings)
    own, options = Custom(augment, encoder, decoder, prior, loss, backbone), located(options)
    folder = None if out is None else RunFolder(out)

    with joined_group() as group:
        if resume:
            record = resumed_record(folder, chosen, options, group)
            record.require_own(augment=augment, loss=loss)
            if init is not None and not record.ancestors:
                raise UserError("--resume goes on with a run that started from no other; drop --init")
            if folder and group.size == 1 and is_finished(folder, record):
                return _finished(folder, record, data, own, quiet)
            needs_start = record.init and group.as_leader(lambda: folder and not folder.checkpoint.exists())
            dataset, start = resumed_data(record, data), _opened(record.init if needs_start else None, own)
        else:
            start = _opened(init, own)
            if folder:
                group.as_leader(folder.require_unused)
            dataset, record = begin(data, chosen, options, own, start)
        run = Run.untrained(record, own, data=dataset, folder=folder if group.leads else None)
        train(run, group, start=start, resume=resume, quiet=quiet, began=began)

    if run.folder:
        run.draw_figures(run.folder.figures)
    return run


def load(
    run: str | Path,
    *,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
    augment: Augment | None = None,
    prior: CustomPrior | None = None,
    loss: Loss | None = None,
    backbone: nn.Module | None = None,
) -> Run:
    """Open a run folder. If it was trained with your own encoder, decoder or prior, pass fresh ones to fill.
    A `backbone` of your own is not stored, so pass the very one.

    Only `check` uses `augment`, and `loss` only to repeat. Without `augment`, clean items stand in for your views.
    """
    return Run.open(RunFolder(run), Custom(augment, encoder, decoder, prior, loss, backbone))


def _opened(run: str | Path | Run | None, own: Custom) -> Run | None:
    if isinstance(run, Run):
        run.record.require_own(encoder=own.encoder, decoder=own.decoder, prior=own.prior)
        return run
    return None if run is None else Run.open(RunFolder(run), own)


def _finished(folder: RunFolder, record: RunRecord, data: Source | None, own: Custom, quiet: bool) -> Run:
    run = Run.open(folder, own)
    update_finished(run, folder, record, data)
    if not folder.has_figures:
        run.draw_figures(folder.figures)
    if not quiet:
        collapsed = run.outcome and run.outcome.collapsed
        remedy = "it collapsed" if collapsed else "a larger --steps or --minutes goes on from there"
        ended = f"ended at step {run.steps:,}, and {remedy}" if record.config.takes_steps else "is finished"
        print(f"Nothing left to do: {folder.path} {ended}", file=sys.stderr)
    return run
