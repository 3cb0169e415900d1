"""What TensorBoard shows of a model in training. A snapshot works on a copy of the model, so it changes no result."""

import copy
import math
import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis.pictures import spectrum_chart
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import row_budget
from ivae_da.data.pairs import Pairs
from ivae_da.figures.canvas import as_tiles, drawn
from ivae_da.figures.traversals import Traversal, sweep
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.machine import seeded
from ivae_da.models.axes import fit_axes
from ivae_da.models.base import Model
from ivae_da.models.latent_model import needs
from ivae_da.models.latents import TOP
from ivae_da.models.ranks import leading_ranks
from ivae_da.models.summary import summarise
from ivae_da.models.theorem import jacobian_condition
from ivae_da.models.using import drawn_from_prior, log_likelihoods
from ivae_da.training.log import Log, picture_of_rows
from ivae_da.training.trainer import Trainer

SNAPSHOT_ROWS = 2000  # how many rows of each split a snapshot uses
SNAPSHOT_AXES_STEPS = 100  # a snapshot's axes get the effort that follows a training of this many steps
MEASURED_ITEMS = 128  # for the bits per dimension and the prior's scales
SHOWN_ITEMS = 12  # in the pictures of views, reconstructions and samples
SAMPLES = 3  # for each of those
TRAVERSED_LATENTS = 4  # the first so many latents get a traversal, as every pinned latent does
HISTOGRAM_LATENTS = 8
PIXEL_STEPS = 255  # from black to white
PROJECTED_ITEMS = 1000
THUMBNAIL_SIDE = 32  # pixels, at most, in the projector
PROJECTOR_FOLDER = "00000"  # where TensorBoard puts an embedding that has no step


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
        self.show(trainer.step, model)

    def finish(self, step: int, model: Model) -> None:
        """Show the finished model, with how its training ended, and give its latents to the projector."""
        self.show(step, model)
        outcome = model.summary.outcome
        assert outcome is not None
        values = {"final/steps": step, "final/training_seconds": outcome.seconds}
        if outcome.error is not None and outcome.pca_error:
            values["final/held_out_error_over_pca"] = outcome.error / outcome.pca_error
        self.log_scalars(step, {tag: value for tag, value in values.items() if value is not None})
        self.project(model)

    @torch.no_grad()
    def show(self, step: int, model: Model) -> None:
        """Log the measures and the pictures of a model whose axes are fitted."""
        data = self.pairs.data
        rows = data.test[: row_budget(data.shape, SNAPSHOT_ROWS)]
        z = model.embed(data.items_of_true_latents(rows))[:, :TOP]
        values: dict[str, float] = {"latents/number_above_noise": int(model.summary.informative.sum())}
        histograms = {f"latents/latent_{place + 1}": latent for place, latent in enumerate(z.T[:HISTOGRAM_LATENTS])}
        with seeded(0):
            values |= self._agreement_tags(z, rows)
            if "prior" in model.parts:
                values |= self._log_theorem(step, model) | (_likelihood_tags(model, data) or {})
                _, scales = model.fitted_prior.location_and_scale(_conditions(model, data, MEASURED_ITEMS))
                histograms["prior/log10_of_scales"] = scales.log10()
            views = self.pairs.draw(rows[:SHOWN_ITEMS], 1, as_float).views[:, 0]
            pictures = _decoder_pictures(model, data, views) or {}
        pictures["data/items_above_their_views"] = picture_of_rows(data.items(rows[:SHOWN_ITEMS]), views)
        pictures["latents/spectrum"] = np.asarray(drawn(spectrum_chart(model)))

        for tag, numbers in histograms.items():
            self.writer.add_histogram(tag, numbers.nan_to_num(), step, bins="sqrt")
        for tag, picture in pictures.items():
            self.writer.add_image(tag, picture, step, dataformats="HWC")
        self.log_scalars(step, values)

    def project(self, model: Model) -> None:
        """Give TensorBoard's projector the latents of held-out items, with a label and a square thumbnail for each."""
        data = self.data
        rows = model.rows(data, "test", PROJECTED_ITEMS)
        tiles = torch.from_numpy(as_tiles(data.items(rows).numpy()))
        thumbnails = functional.adaptive_avg_pool2d(tiles, min(THUMBNAIL_SIDE, max(tiles.shape[2:])))
        shutil.rmtree(self.folder / PROJECTOR_FOLDER, ignore_errors=True)  # left by an earlier end of this run
        latents = model.embed(data.take(rows))[:, :TOP]
        self.writer.add_embedding(latents, _projector_labels(data, rows), thumbnails, tag="latents")

    def _log_theorem(self, step: int, model: Model) -> dict[str, float]:
        """Log condition (iii) in words, and return each rank of lambda by its tag, as a share of the needed rank."""
        condition = jacobian_condition(model, self.data)
        self.writer.add_text("theorem/condition_iii", str(condition), step)
        ranks = leading_ranks(model, self.pairs, points=1)
        by_name = {"across_items": ranks.variability, "along_the_data": ranks.tangent}
        shares = {name: rank.effective / rank.needed for name, rank in by_name.items() if rank}
        if condition.rank is not None and condition.needed:
            shares["jacobian"] = condition.rank / condition.needed
        return {f"share_of_full_rank/{name}": share for name, share in shares.items()}

    def _agreement_tags(self, z: Tensor, rows: Tensor) -> dict[str, float]:
        """Return the MCC of these rows' latents (N, n) with the last snapshot's, and with any true ones, by its tag."""
        truth, previous = self.pairs.data.z, self.previous_latents
        self.previous_latents = z
        values: dict[str, float] = {}
        if len(z) < MIN_ROWS:
            return values
        with warnings.catch_warnings(action="ignore"):  # about latents that are constant
            if previous is not None:
                values["mcc/with_previous_snapshot"] = mcc(z, previous).strong
            if truth is not None:
                agreement = mcc(z, truth[rows, 0])
                values |= {"mcc/with_truth": agreement.strong, "mcc/with_truth_after_cca": agreement.weak}
        return values


def _conditions(model: Model, data: Dataset, count: int) -> Tensor:
    """Return what the prior sees of the first held-out items."""
    rows = data.test[:count]
    return data.y[rows] if model.condition == "label" and data.y is not None else model.prepare(data.take(rows))


@needs("likelihood")
def _likelihood_tags(model: Model, data: Dataset) -> dict[str, float]:
    """Return the held-out bits per dimension, or for a VAE an upper bound on them.

    As is usual, images get uniform noise of one grey level, so that the bits are those of their 8-bit pixels.
    """
    items, levels = data.items(data.test[:MEASURED_ITEMS]), 1
    if data.is_images:
        items, levels = items + (torch.rand_like(items) - 0.5) / PIXEL_STEPS, PIXEL_STEPS
    nats = -float(log_likelihoods(model, items).mean()) / math.prod(data.shape)
    return {"held_out/bits_per_dimension": nats / math.log(2) + math.log2(levels)}


@needs("decoder")
def _decoder_pictures(model: Model, data: Dataset, views: Tensor) -> dict[str, np.ndarray]:
    """Return the pictures (H, W, C) of some traversals, of samples, and of `views` rebuilt, by their tags."""
    summary, count = model.summary, model.settings.latents
    names = {place: f"latent_{place + 1}" for place in range(min(TRAVERSED_LATENTS, len(summary.spectrum)))}
    names |= {place: name for name, place in model.pinned.items()}
    stds = summary.stds if model.classes else summary.spectrum.expand_as(summary.stds)
    items = sweep(model.render, summary.centres, stds, list(names))
    traversal = Traversal(items, list(names), list(names.values()), summary.row_names)
    pictures = {f"traversals/{name}": traversal.grid(position) for position, name in enumerate(names.values())}
    pictures[f"reconstructions/views_above_those_from_{count}_latents"] = picture_of_rows(
        views, model.reconstruct(views, count)
    )
    if "prior" in model.parts:
        samples = drawn_from_prior(model, _conditions(model, data, SHOWN_ITEMS), SAMPLES)
        clean = data.items(data.test[:SHOWN_ITEMS])
        pictures["samples/items_above_draws_from_their_prior"] = picture_of_rows(clean, *samples.unbind(1))
    return pictures


def _projector_labels(data: Dataset, rows: Tensor) -> list[str]:
    """Name each row by its class, or else by its file, or else by its number."""
    labels = data.label_names(rows)
    if not labels:
        labels = [str(data.file_names[row] if data.file_names else row) for row in rows.tolist()]
    # The projector reads them from a table, where a tab, a line break or an empty line would shift the rest.
    return [" ".join(label.split()) or "-" for label in labels]
