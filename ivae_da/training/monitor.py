"""What TensorBoard shows as training goes on. It works on a copy, so it cannot change the result."""

import copy
import warnings
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.data import Dataset, as_float
from ivae_da.figures.canvas import as_tiles, drawn, mosaic
from ivae_da.figures.plots import spectrum_figure
from ivae_da.figures.traversals import Traversal, sweep
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.models.axes import fit_axes
from ivae_da.models.builder import Builder
from ivae_da.models.ranks import data_tangents, informative_in_prior_axes, measure_ranks
from ivae_da.models.representation import Representation
from ivae_da.runs.summary import TOP, Summary, summarise
from ivae_da.system.seeding import seeded
from ivae_da.training.events import EventLog
from ivae_da.training.trainer import Trainer

ROWS, PROJECTED = 2000, 1000
AXES_STEPS = 100
SHOWN = 12
TRAVERSED = 4


class Monitor:
    def __init__(self, log: EventLog, builder: Builder, pairs: Pairs, initial_spectrum: Tensor) -> None:
        data = pairs.data
        self.log, self.builder, self.initial_spectrum = log, builder, initial_spectrum
        self.pairs = replace(pairs, data=replace(data, train=data.pick("train", ROWS), test=data.pick("test", ROWS)))
        self.previous: Tensor | None = None

    def log_step(
        self, trainer: Trainer, terms: dict[str, float], held_out: dict[str, float], views_per_second: float
    ) -> None:
        values = _loss_tags("train", terms) | (_loss_tags("held_out", held_out) if held_out else {})
        values |= {"speed/views_per_second": views_per_second, "speed/learning_rate": trainer.learning_rate()}
        self.log.scalars(trainer.step, values)

    def snapshot(self, trainer: Trainer) -> None:
        """Of a model in training, in roughly fitted axes."""
        model = copy.deepcopy(trainer.representation).cpu().eval()
        with seeded(0):
            fit_axes(model, self.pairs, replace(self.builder.settings, steps=AXES_STEPS, minutes=None))
            self.show(trainer.step, model, summarise(model, self.pairs.data, self.initial_spectrum))

    def show(self, step: int, model: Representation, summary: Summary) -> None:
        data = self.pairs.data
        with seeded(0):
            checked, tangents = informative_in_prior_axes(model, self.pairs), data_tangents(model, self.pairs, 1)
            ranks = measure_ranks(model, self.pairs, checked, self.builder.condition, tangents)
            values = {f"rank/{name}": float(rank.effective) for name, rank in vars(ranks).items() if rank}
            values |= {
                "rank/needed": ranks.variability.needed,
                "latents/active": int(summary.informative.sum()),
            }
            self.log.scalars(step, values | self._agreement(model))

            rows = data.test[:SHOWN]
            items, views = data.items(rows), self.pairs.draw(rows, 1, as_float).views[:, 0]
        tags = {i: f"latent_{i + 1}" for i in range(min(TRAVERSED, len(summary.spectrum)))}
        tags |= {place: name for name, place in model.pinned.items()}
        items_along = sweep(
            model.decode, summary.centres, summary.steps("class" if data.classes else "data"), list(tags)
        )
        traversal = Traversal(items_along, list(tags), list(tags.values()), summary.row_names)
        pictures = {f"traversals/{tag}": (traversal.grid(position)) for position, tag in enumerate(tags.values())}
        pictures["data/augmented_pairs"] = _above(items, views)
        pictures["data/reconstructions"] = _above(views, model.reconstruct(views, self.builder.settings.latents))
        pictures["latents/spectrum"] = np.asarray(drawn(spectrum_figure(*summary.curves(), model.pinned)))
        self.log.pictures(step, pictures)

    def project(self, representation: Representation, data: Dataset) -> None:
        rows, names = representation.rows(data, "test", PROJECTED), data.file_names or range(len(data))
        labels = data.label_names(rows) or [str(names[row]) for row in rows.tolist()]
        self.log.project(representation.encode(data.take(rows))[:, :TOP], data.items(rows), labels)

    def _agreement(self, model: Representation) -> dict[str, float]:
        """MCC with the last snapshot, which shows the latents settling, and with the true latents if known."""
        data = self.pairs.data
        rows = data.test[: model.row_budget(ROWS)]
        z = model.encode(data.seen_in_truth(rows))[:, :TOP]
        references = {"previous": self.previous, "truth": None if data.z is None else data.z[rows, 0]}
        self.previous = z
        values: dict[str, float] = {}
        for name, reference in references.items():
            if reference is not None and len(z) >= MIN_ROWS:
                with warnings.catch_warnings(action="ignore"):
                    agreement = mcc(z, reference)
                values |= {f"mcc/strong_{name}": agreement.strong, f"mcc/weak_{name}": agreement.weak}
        return values


def _loss_tags(split: str, terms: dict[str, float]) -> dict[str, float]:
    return {f"{split}/{name}": value for name, value in {**terms, "loss": sum(terms.values())}.items()}


def _above(top: Tensor, bottom: Tensor) -> np.ndarray:
    tiles = as_tiles(torch.cat([top, bottom]).numpy())
    return mosaic(tiles.reshape(2, -1, *tiles.shape[1:]))
