"""What TensorBoard shows as training goes on. It works on a copy of the model, so it cannot change the result."""

import copy
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis.pictures import spectrum_chart
from ivae_da.data.dataset import as_float
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.figures.canvas import as_tiles, drawn, mosaic
from ivae_da.figures.traversals import Traversal, sweep
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.machine import seeded
from ivae_da.models.axes import fit_axes
from ivae_da.models.base import Model, needs
from ivae_da.models.latents import TOP
from ivae_da.models.ranks import data_tangents, informative_in_prior_axes, measure_ranks
from ivae_da.models.summary import summarise
from ivae_da.models.theorem import Condition, jacobian_condition
from ivae_da.training.trainer import Trainer

WATCHED, PROJECTED = 2000, 1000
AXES_STEPS = 100
SHOWN = 12
TRAVERSED = 4
SPRITE_SIDE = 32
LOG = "events.out.tfevents."


class Monitor:
    """TensorBoard forgets what an earlier log holds beyond `step`. Each write is flushed, so a full disk shows."""

    def __init__(self, folder: Path, step: int, pairs: Pairs) -> None:
        from torch.utils.tensorboard import SummaryWriter  # only training with a folder needs it

        earlier = sorted(folder.glob(f"{LOG}*"))
        self.folder, self.writer, data = folder, SummaryWriter(str(folder), purge_step=step + 1), pairs.data
        _keep_logs_in_order(folder, earlier)
        few = replace(data, train=data.pick("train", WATCHED), test=data.pick("test", WATCHED))
        self.data, self.pairs = data, replace(pairs, data=few)
        self.previous: Tensor | None = None

    def close(self) -> None:
        self.writer.close()

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.writer.add_scalar(tag, value, step)
        self.writer.flush()

    def log_step(self, trainer: Trainer, terms: dict[str, float], held_out: dict[str, float], rate: float) -> None:
        values = _loss_tags("train", terms) | (_loss_tags("held_out", held_out) if held_out else {})
        values |= {"speed/views_per_second": rate, "speed/learning_rate": trainer.learning_rate()}
        self.scalars(trainer.step, values)

    def snapshot(self, trainer: Trainer) -> None:
        """Of a model in training, in roughly fitted axes. The ranks of a slow prior would take a tenth of its time."""
        model = copy.deepcopy(trainer.model).cpu().eval()
        with seeded(0):
            fit_axes(model, self.pairs, replace(model.settings, steps=AXES_STEPS, minutes=None))
            summarise(model, self.pairs.data)
        self.show(trainer.step, model, with_ranks="prior" in model.parts and not model.prior.slow)

    def show(self, step: int, model: Model, with_ranks: bool = True) -> None:
        rows, active = self.pairs.data.test[:SHOWN], int(model.summary.informative.sum())
        with seeded(0):
            ranks = _ranks(model, self.pairs) if with_ranks else None
            if ranks:
                self._show_condition(step, jacobian_condition(model, self.data))
            self.scalars(step, {"latents/active": active} | (ranks or {}) | self._agreement(model))
            views = self.pairs.draw(rows, 1, as_float).views[:, 0]
        pictures = _decoded(model, views) or {}
        pictures["data/augmented_pairs"] = _above(self.data.items(rows), views)
        pictures["latents/spectrum"] = np.asarray(drawn(spectrum_chart(model)))
        for tag, picture in pictures.items():
            self.writer.add_image(tag, picture, step, dataformats="HWC")
        self.writer.flush()

    def _show_condition(self, step: int, condition: Condition) -> None:
        self.writer.add_text("theorem/condition_iii", str(condition), step)
        if condition.rank is not None:
            self.scalars(step, {"theorem/condition_iii_rank": condition.rank})

    def project(self, model: Model) -> None:
        """The latents for the projector, with a label and a square thumbnail for each."""
        data, rows = self.data, model.rows(self.data, "test", PROJECTED)
        labels = data.label_names(rows) or [
            str(data.file_names[row] if data.file_names else row) for row in rows.tolist()
        ]
        tiles = torch.from_numpy(as_tiles(data.items(rows).numpy()))
        thumbnails = functional.adaptive_avg_pool2d(tiles, min(SPRITE_SIDE, max(tiles.shape[2:])))
        shutil.rmtree(self.folder / "00000", ignore_errors=True)  # an earlier one's files
        labels = [" ".join(label.split()) or "-" for label in labels]
        self.writer.add_embedding(model.embed(data.take(rows))[:, :TOP], labels, thumbnails, tag="latents")

    def _agreement(self, model: Model) -> dict[str, float]:
        """MCC with the last snapshot, which shows the latents settling, and with the true latents if known."""
        data = self.pairs.data
        rows = data.test[: row_budget(data.shape, WATCHED)]
        z = model.embed(data.seen_in_truth(rows))[:, :TOP]
        references = {"previous": self.previous, "truth": None if data.z is None else data.z[rows, 0]}
        self.previous = z
        values: dict[str, float] = {}
        for name, reference in references.items():
            if reference is not None and len(z) >= MIN_ROWS:
                with warnings.catch_warnings(action="ignore"):
                    agreement = mcc(z, reference)
                values |= {f"mcc/strong_{name}": agreement.strong, f"mcc/weak_{name}": agreement.weak}
        return values


def _keep_logs_in_order(folder: Path, earlier: list[Path]) -> None:
    """TensorBoard reads logs by name, which is the second and then the process, so the new one may not come last."""
    if max(folder.glob(f"{LOG}*")) in earlier:
        for place, log in enumerate(earlier):
            log.rename(folder / f"{LOG}{place:010d}")


@needs("prior")
def _ranks(model: Model, pairs: Pairs) -> dict[str, float]:
    ranks = measure_ranks(model, pairs, informative_in_prior_axes(model, pairs), data_tangents(model, pairs, 1))
    of_prior = {"rank/tangent": ranks.tangent, "rank/variability": ranks.variability}
    values = {tag: float(rank.effective) for tag, rank in of_prior.items() if rank}
    return values | {"rank/needed": ranks.variability.needed}


@needs("decoder")
def _decoded(model: Model, views: Tensor) -> dict[str, np.ndarray]:
    summary = model.summary
    tags = {i: f"latent_{i + 1}" for i in range(min(TRAVERSED, len(summary.spectrum)))}
    tags |= {place: name for name, place in model.pinned.items()}
    stds = summary.stds if model.classes else summary.spectrum.expand_as(summary.stds)
    items = sweep(model.render, summary.centres, stds, list(tags))
    traversal = Traversal(items, list(tags), list(tags.values()), summary.row_names)
    pictures = {f"traversals/{tag}": traversal.grid(position) for position, tag in enumerate(tags.values())}
    return pictures | {"data/reconstructions": _above(views, model.reconstruct(views, model.settings.latents))}


def _loss_tags(split: str, terms: dict[str, float]) -> dict[str, float]:
    return {f"{split}/{name}": value for name, value in {**terms, "loss": sum(terms.values())}.items()}


def _above(top: Tensor, bottom: Tensor) -> np.ndarray:
    tiles = as_tiles(torch.cat([top, bottom]).numpy())
    return mosaic(tiles.reshape(2, -1, *tiles.shape[1:]))
