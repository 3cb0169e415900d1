"""The functions that users call. `fit` and `load` return a `Run`, and the others serve the commands that need none."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

import ivae_da.data
from ivae_da.analysis.policies import draw_views, moments_of, regress
from ivae_da.augment import Policy
from ivae_da.checks.arrays import check_latents
from ivae_da.data import Source
from ivae_da.data.columns import column
from ivae_da.data.conversion import conform
from ivae_da.data.dataset import Dataset
from ivae_da.data.pairs import Augment
from ivae_da.data.readers import images, pictures
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.files import whole_path
from ivae_da.models.custom import Custom, CustomPrior, Loss
from ivae_da.processes import ProcessGroup, joined_group
from ivae_da.report.drawing import draw_items
from ivae_da.run import Run
from ivae_da.settings import PIXELS, split_choices, split_data_choices
from ivae_da.store.commands import data_settings, read_settings
from ivae_da.store.folder import RunFolder
from ivae_da.store.reading import located, only_for_own_data, read_new
from ivae_da.store.record import RunRecord
from ivae_da.training import train
from ivae_da.training.resuming import is_finished, resumed_data, resumed_record, update_finished
from ivae_da.training.starting import begin

__all__ = [
    "IMAGE_FORMATS",
    "check_latents",
    "data_settings_of",
    "draw_items",
    "draw_views",
    "files_read",
    "fit",
    "load",
    "load_data",
    "load_data_like",
    "moments_of",
    "read_settings",
    "regress",
    "require_columns",
]

IMAGE_FORMATS = canvas.FORMATS  # in which a figure can be saved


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
    """Train a model on some data, and return the run.

    Arguments:
        data: A name, a path, an array or tensor, a mapping with the keys of an `.npz`, a DataFrame, a torch
            `Dataset`, or a list of images or paths.
        out: The run folder. Without one there are no checkpoints, and `Run.save` keeps the result.
        resume: Go on with the run in `out`, with its stored settings. More `steps` or `minutes` extend it.
        init: Start from the weights of this run, which is only read.
        augment: A function from one float item, such as a (C, H, W) tensor, to a random view of it.
        encoder: A module from a batch of items to the means and then the log-scales, as (B, 2 latents) or as a pair.
            Your networks are trained in place, and the run keeps copies of its own.
        decoder: A module from (B, latents) to a batch of items. Images should lie in [0, 1].
        prior: As `--prior`; or your own lambda(x), which maps a batch of conditions to the locations and then the
            log-scales; or your own `Family`; or those two as a pair.
        loss: A further term of the loss. It takes the model and the step's batch, and gives one number as a tensor.
        backbone: As `--backbone`, or any module from a batch of images in [0, 1] to their features. It stays frozen.
        quiet: Print nothing while training.
        began: A `time.monotonic()` from which `minutes` count. They then cover reading and figures too.
        settings: The flags of `ivae-da train`, such as model="flow" or image_size=32.
    """
    # Text and paths are settings, which the run stores. Objects are custom parts, which it does not.
    if isinstance(prior, str):
        settings["prior"] = prior
        prior = None
    if isinstance(backbone, str | Path):
        settings["backbone"] = _backbone_setting(backbone)
        backbone = None
    if isinstance(settings.get("policy"), Policy):
        settings["policy"] = settings["policy"].text
    chosen, options = split_choices(settings)
    options = located(options)
    custom = Custom(augment, encoder, decoder, prior, loss, backbone)
    folder = None if out is None else RunFolder(out)

    with joined_group() as group:
        if resume:
            record = resumed_record(folder, chosen, options, group)
            record.require_custom(augment=augment, loss=loss)
            if init is not None and not record.ancestors:
                raise UserError("--resume goes on with a run that started from no other; drop --init")
            if folder and group.size == 1 and is_finished(folder, record):
                return _open_finished(folder, record, data, custom, quiet)
            init = _init_to_resume_from(folder, record, group)
            dataset = resumed_data(record, data)
            start = _open_init(init, custom)
        else:
            start = _open_init(init, custom)
            if folder:
                group.as_leader(folder.require_unused)
            dataset, record = begin(data, chosen, options, custom, start)
        run = Run.untrained(record, custom, data=dataset, folder=folder if group.leads else None)
        train(run, group, start=start, resume=resume, quiet=quiet, began=began)

    if run.folder:
        run.draw_figures(run.folder.figures)
    return run


def _backbone_setting(backbone: str | Path) -> str:
    """Return a backbone's name as it is, and its path as an absolute one."""
    is_path = isinstance(backbone, Path) or (backbone != PIXELS and Path(backbone).expanduser().exists())
    return whole_path(Path(backbone)) if is_path else str(backbone)


def _init_to_resume_from(folder: RunFolder | None, record: RunRecord, group: ProcessGroup) -> str | None:
    """Return the run that this one started from, if it stopped before its first checkpoint and so needs that again."""
    if record.init and group.as_leader(lambda: folder is not None and not folder.checkpoint.exists()):
        return record.init
    return None


def _open_init(init: str | Path | Run | None, custom: Custom) -> Run | None:
    if isinstance(init, Run):
        init.record.require_custom(encoder=custom.encoder, decoder=custom.decoder, prior=custom.prior)
        return init
    return None if init is None else Run.open(RunFolder(init), custom)


def _open_finished(folder: RunFolder, record: RunRecord, data: Source | None, custom: Custom, quiet: bool) -> Run:
    """Open a run that has nothing left to train. Draw any figures that it lacks, and say how it ended."""
    run = Run.open(folder, custom)
    update_finished(run, folder, record, data)
    if not folder.has_figures:
        run.draw_figures(folder.figures)
    if quiet:
        return run
    if not record.config.takes_steps:
        ending = "is finished"
    elif run.outcome and run.outcome.collapsed:
        ending = f"ended at step {run.steps:,}, and it collapsed"
    else:
        ending = f"ended at step {run.steps:,}, and a larger --steps or --minutes goes on from there"
    print(f"Nothing left to do: {folder.path} {ending}", file=sys.stderr)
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
    """Open a run folder, and return the run. The folder stores no code, so pass any custom parts again.

    Arguments:
        run: The folder.
        encoder: A fresh module like the one that you trained, to be filled with the stored weights.
        decoder: The same for your decoder.
        augment: Your function that makes views. Only `check` uses it. Without it, clean items stand in for the views.
        prior: A fresh prior like the one that you trained.
        loss: Your further term of the loss. Only `check(repeat=True)` uses it.
        backbone: The very module that you trained with, since a backbone's weights are not stored.
    """
    return Run.open(RunFolder(run), Custom(augment, encoder, decoder, prior, loss, backbone))


def load_data(data: Source, **options: Any) -> Dataset:
    """Read anything that `fit` takes as its data, with the same data options, such as `image_size` or `metadata`.

    The result has the items `x` (N, ...), any labels `y` (N,) with their `classes`, the `file_names`, and the rows
    `train` and `test`. Its `items(rows)` gives items as floats. Every call that takes data takes it too.
    """
    return read_new(data, located(split_data_choices(options)))


def load_data_like(data: Source, like: Dataset) -> Dataset:
    """Read other data as `like` was read: at its size, and with its channels, columns and range of pixels."""
    fitted = like.preprocessing()
    options = replace(like.options, **only_for_own_data(like.options))
    return conform(ivae_da.data.load_data(data, replace(options, groups=None), fitted), fitted)


def data_settings_of(run: str | Path) -> dict[str, Any]:
    """Return the `data` of the run in this folder and its data options, as keywords of `fit`."""
    return data_settings(RunFolder(run).read_record())


def require_columns(data: Dataset, names: Iterable[str], flag: str) -> None:
    """Raise `UserError` unless each name is a column of the data. The message says that it was given as `flag`."""
    for name in names:
        column(data, name.strip(), flag)


def files_read(source: str | Path, suffix: str) -> list[Path]:
    """Return the files that reading `source` would open: the file itself, or a folder's images with this suffix."""
    source, suffix = Path(source).expanduser(), suffix.lower()
    if source.is_dir() and suffix in pictures.SUFFIXES:
        files = [source / name for name in images.walk(source) if name.lower().endswith(suffix)]
    else:
        files = [source]
    return [file for file in files if file.is_file()]
