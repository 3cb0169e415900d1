"""Measure a trained model on its data, so that it needs the data no more."""

import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import UNLABELLED
from ivae_da.data.limits import chunk_rows
from ivae_da.identify.factors import STRONG, FactorMatch, associate, image_factors, is_line_art, is_shown
from ivae_da.identify.invariants import from_group_means
from ivae_da.identify.pca import SCORED, baseline_pca, k_means
from ivae_da.models.base import FLOOR_ROWS, SUMMARISED, Model, needs
from ivae_da.models.drawn_names import drawn_names
from ivae_da.models.latents import TOP, Outcome, Summary
from ivae_da.models.motions import shape_names

MAX_COMPONENTS = 256
MAX_CLASS_ROWS = 64
MIN_MEMBERS = 5
CLUSTERS = 10


@torch.no_grad()
def summarise(model: Model, data: Dataset) -> None:
    """Give the model its `summary`, of the training items."""
    rows = model.rows(data, "train", SUMMARISED)
    z, few, axes = model.embed(data.take(rows)), rows[:FLOOR_ROWS], model.axes
    directions = model.summary.kind_directions
    points = z[:, : min(TOP, model.settings.latents)] if directions is None else z @ directions
    names, groups = _clusters(z, points) if data.y is None else _classes(model, data, data.y, rows, z)
    model.summary = Summary(
        spectrum=z.std(0),
        initial_spectrum=model.summary.initial_spectrum,
        floor=model.noise_floor(model.prepare(data.take(few[: 4 * chunk_rows(data.shape)])), axes.matrix)[axes.order],
        centres=torch.stack([group.mean(0) for group in groups]),
        stds=torch.stack([(group if len(group) > 2 else z).std(0) for group in groups]),
        row_names=names,
        factors=[],
        kind_directions=directions,
        backbone=model.summary.backbone,
        shape_names=shape_names(model, data.take(few)),
        column_stds=None if data.is_images else data.items(data.pick("train", FLOOR_ROWS)).std(0),
    )
    if data.identities is not None and "decoder" in model.parts:
        varies = from_group_means(z, data.identities[rows]).square().mean(0) > z.var(0) / 2
        model.summary.within = varies.nonzero()[:, 0].tolist()
    if data.is_images and is_line_art(data.examples()):
        found = associate(z[:FLOOR_ROWS, :TOP], image_factors(data.take(few)), None if data.y is None else data.y[few])
        model.summary.factors = borne_out(model, [each.match for each in found if each.match])
    if model.settings.axes == "motions":
        model.summary.shape_names = drawn_names(model)


@needs("decoder")
def shows(model: Model, match: FactorMatch) -> bool:
    """Whether the latent's pictures change as this measurement of ink says."""
    return is_shown(model.render, model.summary.centres, model.summary.stds, match)


def borne_out(model: Model, matches: list[FactorMatch]) -> list[FactorMatch]:
    """Those of these matches with ink that the model's own pictures show."""
    informative = model.summary.informative
    shown = [
        each for each in matches if abs(each.correlation) >= STRONG and informative[each.latent] and shows(model, each)
    ]
    return shown if shown and is_line_art(model.render(model.summary.centres)) else []


@torch.no_grad()
def measure_outcome(model: Model, data: Dataset) -> Outcome:
    """A flow is exact with all its latents, whatever it has learned, so it gets only the informative ones."""
    wanted = max(1, int(model.summary.informative.sum())) if model.invertible else model.compared
    pca, items = baseline_pca(data, min(wanted, MAX_COMPONENTS)), data.items(model.rows(data, "test", SCORED))
    count, pca_error = len(pca.stds), float(pca.errors(items).mean())
    return Outcome(error=mean_error(model, items, count), pca_error=pca_error, count=count, items=len(data.train))


@needs("decoder")
def mean_error(model: Model, items: Tensor, count: int) -> float:
    return float(model.errors(items, count).mean())


def _classes(model: Model, data: Dataset, y: Tensor, rows: Tensor, z: Tensor) -> tuple[list[str], list[Tensor]]:
    commonest = (
        y[y != UNLABELLED].bincount().argsort(descending=True, stable=True)[:MAX_CLASS_ROWS].sort().values.tolist()
    )
    groups = []
    for label in commonest:
        members = z[y[rows] == label]
        if len(members) < MIN_MEMBERS:  # too rare among these items, so use the class's others too
            members = model.embed(data.take((y == label).nonzero()[:256, 0]))
        groups.append(members)
    return [data.classes[label] for label in commonest], groups


def _clusters(z: Tensor, points: Tensor) -> tuple[list[str], list[Tensor]]:
    found = torch.from_numpy(k_means(points.numpy(), min(CLUSTERS, max(1, len(z) // MIN_MEMBERS))))
    groups = [z[found == cluster] for cluster in found.unique()]
    return [f"cluster {i + 1}" for i in range(len(groups))], groups
