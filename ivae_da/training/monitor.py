"""What TensorBoard shows as training goes on. A snapshot works on a copy of the model, so it changes no result."""

import copy
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis.pictures import spectrum_chart
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.figures.canvas import as_tiles, drawn, mosaic
from ivae_da.figures.traversals import Traversal, sweep
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.machine import seeded
from ivae_da.models.axes import fit_axes
from ivae_da.models.base import Model
from ivae_da.models.latent_model import needs
from ivae_da.models.latents import TOP
from ivae_da.models.ranks import data_tangents, informative_in_prior_axes, measure_ranks
from ivae_da.models.summary import summarise
from ivae_da.models.theorem import Condition, jacobian_condition
from ivae_da.training.stepper import Stepper
from ivae_da.training.trainer import Trainer

SNAPSHOT_ROWS = 2000  # how many rows of each split a snapshot uses
SNAPSHOT_AXES_STEPS = 100  # a snapshot's axes get the effort that follows a training of this many steps
SHOWN_ITEMS = 12  # in the pictures of views and of reconstructions
TRAVERSED_LATENTS = 4  # the first so many latents get a traversal, as every pinned latent does
PROJECTED_ITEMS = 1000
THUMBNAIL_SIDE = 32  # pixels, at most, in the projector
LOG_PREFIX = "events.out.tfevents."  # of the names of TensorBoard's files
PROJECTOR_FOLDER = "00000"  # where TensorBoard puts an embedding that has no step


class Log:
    """A TensorBoard log of a training's steps. Every write is flushed, so that a full disk shows at once."""

    def __init__(self, folder: Path, step: int) -> None:
        """Open a log that goes on after `step`. TensorBoard forgets what earlier logs hold beyond that step."""
        from torch.utils.tensorboard import SummaryWriter  # imported late, since only a run with a folder needs it

        earlier_logs = sorted(folder.glob(f"{LOG_PREFIX}*"))
        self.folder = folder
        self.writer = SummaryWriter(str(folder), purge_step=step + 1)
        _keep_logs_in_order(folder, earlier_logs)

    def close(self) -> None:
        """Close the log's file."""
        self.writer.close()

    def log_scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Log each value under its tag."""
        for tag, value in values.items():
            self.writer.add_scalar(tag, value, step)
        self.writer.flush()

    def log_step(
        self, trainer: Stepper, terms: dict[str, float], held_out: dict[str, float], views_per_second: float
    ) -> None:
        """Log the terms of the training loss, those of the held-out loss if there are any, and the speed."""
        values = _loss_tags("train", terms)
        if held_out:
            values |= _loss_tags("held_out", held_out)
        values["speed/views_per_second"] = views_per_second
        values["speed/learning_rate"] = trainer.learning_rate()
        self.log_scalars(trainer.step, values)

    def snapshot(self, trainer: Any) -> None:
        """Show what the trainer has learned so far."""
        raise NotImplementedError


class Monitor(Log):
    """A model's TensorBoard log.

    Attributes:
        data: All of the run's data.
        pairs: The few rows on which snapshots are measured.
        previous_latents: The held-out latents (N, n) at the last snapshot.
    """

    def __init__(self, folder: Path, step: int, pairs: Pairs) -> None:
        super().__init__(folder, step)
        data = pairs.data
        few = replace(data, train=data.pick("train", SNAPSHOT_ROWS), test=data.pick("test", SNAPSHOT_ROWS))
        self.data = data
        self.pairs = replace(pairs, data=few)
        self.previous_latents: Tensor | None = None

    def snapshot(self, trainer: Trainer) -> None:
        """Show a copy of the model that is being trained, in roughly fitted axes."""
        model = copy.deepcopy(trainer.model).cpu().eval()
        with seeded(0):
            fit_axes(model, self.pairs, replace(model.settings, steps=SNAPSHOT_AXES_STEPS, minutes=None))
            summarise(model, self.pairs.data)
        with_ranks = "prior" in model.parts and not model.prior.slow  # a slow prior's would take a tenth of the time
        self.show(trainer.step, model, with_ranks)

    def show(self, step: int, model: Model, with_ranks: bool = True) -> None:
        """Log the measures and the pictures of a model whose axes are fitted."""
        rows = self.pairs.data.test[:SHOWN_ITEMS]
        with seeded(0):
            values: dict[str, float] = {"latents/active": int(model.summary.informative.sum())}
            if with_ranks and (ranks := _rank_tags(model, self.pairs)):
                self._log_condition(step, jacobian_condition(model, self.data))
                values |= ranks
            self.log_scalars(step, values | self._agreement_tags(model))
            views = self.pairs.draw(rows, 1, as_float).views[:, 0]
        pictures = _decoder_pictures(model, views) or {}
        pictures["data/augmented_pairs"] = two_rows(self.data.items(rows), views)
        pictures["latents/spectrum"] = np.asarray(drawn(spectrum_chart(model)))
        for tag, picture in pictures.items():
            self.writer.add_image(tag, picture, step, dataformats="HWC")
        self.writer.flush()

    def project(self, model: Model) -> None:
        """Give TensorBoard's projector the latents of held-out items, with a label and a square thumbnail for each."""
        data = self.data
        rows = model.rows(data, "test", PROJECTED_ITEMS)
        tiles = torch.from_numpy(as_tiles(data.items(rows).numpy()))
        thumbnails = functional.adaptive_avg_pool2d(tiles, min(THUMBNAIL_SIDE, max(tiles.shape[2:])))
        shutil.rmtree(self.folder / PROJECTOR_FOLDER, ignore_errors=True)  # left by an earlier end of this run
        latents = model.embed(data.take(rows))[:, :TOP]
        self.writer.add_embedding(latents, _projector_labels(data, rows), thumbnails, tag="latents")

    def _log_condition(self, step: int, condition: Condition) -> None:
        """Log whether the Jacobian of lambda has full rank, which is condition (iii) of the theorem."""
        self.writer.add_text("theorem/condition_iii", str(condition), step)
        if condition.rank is not None:
            self.log_scalars(step, {"theorem/condition_iii_rank": condition.rank})

    def _agreement_tags(self, model: Model) -> dict[str, float]:
        """Return the MCC with the last snapshot, which shows the latents settling, and with any true latents."""
        data = self.pairs.data
        rows = data.test[: row_budget(data.shape, SNAPSHOT_ROWS)]
        z = model.embed(data.items_of_true_latents(rows))[:, :TOP]
        references = {"previous": self.previous_latents, "truth": None if data.z is None else data.z[rows, 0]}
        self.previous_latents = z
        values: dict[str, float] = {}
        for name, reference in references.items():
            if reference is not None and len(z) >= MIN_ROWS:
                with warnings.catch_warnings(action="ignore"):
                    agreement = mcc(z, reference)
                values |= {f"mcc/strong_{name}": agreement.strong, f"mcc/weak_{name}": agreement.weak}
        return values


def _keep_logs_in_order(folder: Path, earlier_logs: list[Path]) -> None:
    """Rename the earlier logs if the new one does not sort after them.

    TensorBoard reads logs in the order of their names. A name holds the time in whole seconds and then the process,
    so that order can be wrong.
    """
    if max(folder.glob(f"{LOG_PREFIX}*")) in earlier_logs:
        for place, log in enumerate(earlier_logs):
            log.rename(folder / f"{LOG_PREFIX}{place:010d}")


def _loss_tags(split: str, terms: dict[str, float]) -> dict[str, float]:
    """Return the terms of a loss and their sum, by their tags."""
    return {f"{split}/{name}": value for name, value in {**terms, "loss": sum(terms.values())}.items()}


@needs("prior")
def _rank_tags(model: Model, pairs: Pairs) -> dict[str, float]:
    """Return the prior's effective ranks, and the rank that the theorem needs, by their tags."""
    ranks = measure_ranks(model, pairs, informative_in_prior_axes(model, pairs), data_tangents(model, pairs, 1))
    by_tag = {"rank/tangent": ranks.tangent, "rank/variability": ranks.variability}
    values = {tag: float(rank.effective) for tag, rank in by_tag.items() if rank}
    return values | {"rank/needed": ranks.variability.needed}


@needs("decoder")
def _decoder_pictures(model: Model, views: Tensor) -> dict[str, np.ndarray]:
    """Return the pictures (H, W, C) of some traversals, and of the reconstructions of `views`, by their tags."""
    summary = model.summary
    names = {place: f"latent_{place + 1}" for place in range(min(TRAVERSED_LATENTS, len(summary.spectrum)))}
    names |= {place: name for name, place in model.pinned.items()}
    stds = summary.stds if model.classes else summary.spectrum.expand_as(summary.stds)
    items = sweep(model.render, summary.centres, stds, list(names))
    traversal = Traversal(items, list(names), list(names.values()), summary.row_names)
    pictures = {f"traversals/{name}": traversal.grid(position) for position, name in enumerate(names.values())}
    pictures["data/reconstructions"] = two_rows(views, model.reconstruct(views, model.settings.latents))
    return pictures


def two_rows(top: Tensor, bottom: Tensor) -> np.ndarray:
    """Return one picture (H, W, C) with the items `top` (N, ...) in a row above the items `bottom` (N, ...)."""
    tiles = as_tiles(torch.cat([top, bottom]).numpy())
    return mosaic(tiles.reshape(2, -1, *tiles.shape[1:]))


def _projector_labels(data: Dataset, rows: Tensor) -> list[str]:
    """Name each row by its class, or else by its file, or else by its number."""
    labels = data.label_names(rows)
    if not labels:
        labels = [str(data.file_names[row] if data.file_names else row) for row in rows.tolist()]
    # The projector reads them from a table, where a tab, a line break or an empty line would shift the rest.
    return [" ".join(label.split()) or "-" for label in labels]
