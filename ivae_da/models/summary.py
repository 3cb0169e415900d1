"""Measure a trained model on its data, so that its figures need the data no more."""

import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import UNLABELLED
from ivae_da.data.limits import chunk_rows
from ivae_da.identify.factors import STRONG, FactorMatch, associate, image_factors, is_line_art, is_shown
from ivae_da.identify.invariants import from_group_means
from ivae_da.identify.pca import SCORED_ITEMS, baseline_pca, k_means
from ivae_da.models.drawn_names import drawn_names
from ivae_da.models.latent_model import FLOOR_ROWS, SUMMARISED, LatentModel, needs
from ivae_da.models.latents import TOP, Outcome, Summary

MAX_COMPONENTS = 256  # of the PCA that a model is compared with
MAX_CLASS_ROWS = 64  # the commonest classes that get a row in the figures
MIN_MEMBERS = 5  # from which a row's mean is taken
CLUSTERS = 10  # that give the rows, for data without labels


@torch.no_grad()
def summarise(model: LatentModel, data: Dataset) -> None:
    """Give the model its `summary` of the training items, in the delivered axes."""
    rows = model.rows(data, "train", SUMMARISED)
    z, few = model.embed(data.take(rows)), rows[:FLOOR_ROWS]
    row_names, groups = _clusters(model, z) if data.y is None else _classes(model, data, data.y, rows, z)
    floor = model.noise_floor(model.prepare(data.take(few[: 4 * chunk_rows(data.shape)])), model.axes.matrix)
    model.summary = Summary(
        spectrum=z.std(0),
        initial_spectrum=model.summary.initial_spectrum,
        floor=floor[model.axes.order],
        centres=torch.stack([group.mean(0) for group in groups]),
        stds=torch.stack([group.std(0) if len(group) > 2 else z.std(0) for group in groups]),
        row_names=row_names,
        factors=[],
        kind_directions=model.summary.kind_directions,
        backbone=model.summary.backbone,
        shape_names=model.names_of_shapes(data.take(few)),
        column_stds=None if data.is_images else data.items(data.pick("train", FLOOR_ROWS)).std(0),
    )
    if data.identities is not None and "decoder" in model.parts:
        varies_within = from_group_means(z, data.identities[rows]).square().mean(0) > z.var(0) / 2
        model.summary.within = varies_within.nonzero()[:, 0].tolist()
    if data.is_images and is_line_art(data.examples()):
        labels = None if data.y is None else data.y[few]
        associations = associate(z[:FLOOR_ROWS, :TOP], image_factors(data.take(few)), labels)
        model.summary.factors = borne_out(model, [found.match for found in associations if found.match])
    if model.settings.axes == "motions":
        model.summary.shape_names = drawn_names(model)


@needs("decoder")
def shows(model: LatentModel, match: FactorMatch) -> bool:
    """Say whether the latent's pictures change as its match with a measurement of ink says."""
    return is_shown(model.render, model.summary.centres, model.summary.stds, match)


def borne_out(model: LatentModel, matches: list[FactorMatch]) -> list[FactorMatch]:
    """Keep the matches with measurements of ink that are strong, and that the model's own pictures show."""
    informative = model.summary.informative
    shown = [
        match
        for match in matches
        if abs(match.correlation) >= STRONG and informative[match.latent] and shows(model, match)
    ]
    return shown if shown and is_line_art(model.render(model.summary.centres)) else []


@torch.no_grad()
def measure_outcome(model: LatentModel, data: Dataset) -> Outcome:
    """Measure the held-out error of the model, and of PCA with as many components.

    A flow is exact with all its latents, whatever it has learned, so it gets only the informative ones.
    """
    wanted = max(1, int(model.summary.informative.sum())) if model.invertible else model.compared
    pca = baseline_pca(data, min(wanted, MAX_COMPONENTS))
    items, count = data.items(model.rows(data, "test", SCORED_ITEMS)), len(pca.stds)
    error = float(model.errors(items, count).mean()) if "decoder" in model.parts else None
    return Outcome(error=error, pca_error=float(pca.errors(items).mean()), count=count, items=len(data.train))


def _classes(model: LatentModel, data: Dataset, y: Tensor, rows: Tensor, z: Tensor) -> tuple[list[str], list[Tensor]]:
    """Return the names of the commonest classes, and their members' latents. `z` holds the latents of `rows`."""
    by_size = y[y != UNLABELLED].bincount().argsort(descending=True, stable=True)
    commonest = sorted(by_size[:MAX_CLASS_ROWS].tolist())
    groups = []
    for label in commonest:
        members = z[y[rows] == label]
        if len(members) < MIN_MEMBERS:  # too rare among these rows, so use the class's other items too
            members = model.embed(data.take((y == label).nonzero()[:256, 0]))
        groups.append(members)
    return [data.classes[label] for label in commonest], groups


def _clusters(model: LatentModel, z: Tensor) -> tuple[list[str], list[Tensor]]:
    """Return the names of some clusters of the latents z, and their members' latents."""
    directions = model.summary.kind_directions
    points = z[:, : min(TOP, model.settings.latents)] if directions is None else z @ directions
    found = torch.from_numpy(k_means(points.numpy(), min(CLUSTERS, max(1, len(z) // MIN_MEMBERS))))
    groups = [z[found == cluster] for cluster in found.unique()]
    return [f"cluster {number}" for number in range(1, len(groups) + 1)], groups
