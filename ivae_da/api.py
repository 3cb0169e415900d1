"""`fit` and `load`, which both return a `Run`."""

import sys
from pathlib import Path
from typing import Any

from torch import nn

from ivae_da.augment import Policy
from ivae_da.augment.pairs import Augment
from ivae_da.data import Dataset, Source
from ivae_da.errors import UserError
from ivae_da.run import Run
from ivae_da.runs.folder import RunFolder
from ivae_da.runs.reading import located, read_new
from ivae_da.runs.record import Own
from ivae_da.runs.trained import Trained
from ivae_da.settings.choices import split_choices, split_data_choices
from ivae_da.training.job import train
from ivae_da.training.processes import joined_group
from ivae_da.training.resuming import plan_resumed
from ivae_da.training.starting import Plan, Request, plan_new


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
    return fit_as_asked(data, out, settings, Own(augment, encoder, decoder), resume, init, quiet)


def fit_as_asked(
    data: Source | None,
    out: str | Path | None,
    settings: dict[str, Any],
    own: Own,
    resume: bool,
    init: str | Path | Run | None,
    quiet: bool = False,
    began: float | None = None,
) -> Run:
    """The body of `fit`. The command line adds when it `began`, since its minutes are those of the whole command."""
    chosen, options = split_choices(settings)
    folder = None if out is None else RunFolder(out)
    request = Request(data=data, chosen=chosen, options=located(options), own=own, folder=folder)
    with joined_group() as group:
        plan = plan_resumed(request, group) if resume else plan_new(request, _opened(init, own), group)
        if init is not None and not plan.record.ancestors:
            raise UserError("--resume goes on with a run that started from no other; drop --init")
        trained = train(plan, group, quiet, began) if isinstance(plan, Plan) else plan
    run, was_finished = Run(trained), trained is plan
    if trained.folder and not (was_finished and trained.folder.has_figures):
        run.draw_figures(trained.folder.figures)
    if was_finished and not quiet:
        collapsed = run.outcome and run.outcome.collapsed
        remedy = "it collapsed" if collapsed else "a larger --steps or --minutes goes on from there"
        print(f"Nothing left to do: {out} ended at step {trained.steps:,}, and {remedy}", file=sys.stderr)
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
    return Run(Trained.open(RunFolder(run), Own(augment, encoder, decoder)))


def _opened(run: str | Path | Run | None, own: Own) -> Trained | None:
    if isinstance(run, Run):
        run._trained.record.require_own(encoder=own.encoder, decoder=own.decoder)
        return run._trained
    return None if run is None else Trained.open(RunFolder(run), own)
