"""Fix the linear map that training leaves open in the latents, from nothing but what training saw.

Each value of `--axes` is a function of `(model, pairs, settings)`, listed in `settings.AXES`. It returns `FittedAxes`,
and changes nothing.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import cast

import torch
from scipy import linalg
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.pairs import Pairs
from ivae_da.identify.geometry import Geometry, measure_geometry
from ivae_da.identify.invariants import from_group_means
from ivae_da.models.latent_model import ROWS, SUMMARISED, FittedAxes, LatentModel
from ivae_da.models.latents import CONTENT, POSE, SHAPE
from ivae_da.models.modes import ShapeAxes, ShapeVariation, found_modes, local_modes, principal_modes
from ivae_da.nn import ShapeVAE
from ivae_da.settings import AXES, Settings

VARYING_WEIGHT = 0.25  # in `common` axes, of the part of the Jacobian that varies between pictures
FEWEST_ROWS = 1000  # on which axes are fitted
MOST_ROWS_OF_SHAPE = 10_000  # for the axes of the shape model, which is slow to encode
ROWS_PER_STEP = 10  # of that fit, for each step of training


def fit_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> None:
    """Fit the axes that the settings ask for, and make the model deliver its latents in them."""
    fitted = resolve_name(AXES[settings.axes])(model, pairs, settings)
    model.take_axes(fitted)
    if fitted.order is None:
        model.axes.order.copy_(_usual_order(model, pairs.data, keeps_modes_in_order=settings.axes != "local"))


def _usual_order(model: LatentModel, data: Dataset, keeps_modes_in_order: bool) -> Tensor:
    """Order the latents by their spread. With latents of shape, the pose comes first, then shape, then content.

    Modes that are kept in order are already sorted by their spread within kinds.
    """
    by_spread = spectrum_of(model, data).argsort(descending=True, stable=True)
    if not len(model.raw_columns(SHAPE)):
        return by_spread
    latents = model.raw_latents

    def rank(column: int) -> tuple[int, bool, int]:
        latent = latents[column]
        mode = column if latent.role == SHAPE and keeps_modes_in_order else 0
        return [POSE, SHAPE, CONTENT].index(latent.role), latent.is_fine, mode

    return torch.tensor(sorted(by_spread.tolist(), key=rank))


def spectrum_of(model: LatentModel, data: Dataset) -> Tensor:
    """Return each delivered latent's standard deviation (n,) over clean training items."""
    return model.embed(data.take(model.rows(data, "train", SUMMARISED))).std(0)


def rows_for_axes(settings: Settings) -> int:
    """Return how many items the axes are fitted on. A short training gets a short fit."""
    earned = ROWS_PER_STEP * (settings.steps or 0) if settings.minutes is None else ROWS * settings.minutes
    most = MOST_ROWS_OF_SHAPE if settings.axes in ("found", "local") else ROWS
    return min(most, max(FEWEST_ROWS, int(earned)))


def raw_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Return the model's own axes."""
    size = len(model.axes.matrix)
    return FittedAxes(torch.zeros(size), torch.eye(size))


def principal_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Find the directions in which the latents change the decoded item most."""
    return scaled_axes(model, pairs.data, settings, Geometry.principal)


def common_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Find principal axes that count most what a latent does alike in every picture.

    E[J^T J] is E[J]^T E[J] plus the part of J that varies between pictures. That part depends on how each run
    happens to curve its latents, so giving it less weight makes the axes repeat better.
    """
    return scaled_axes(model, pairs.data, settings, Geometry.principal, varying_weight=VARYING_WEIGHT)


def independent_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Find the axes in which the latents are most nearly independent, by ICA that starts from the principal axes."""
    return scaled_axes(model, pairs.data, settings, Geometry.independent)


def found_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Find principal axes, with the leading modes of shape unmixed into independent sources."""
    return scaled_axes(model, pairs.data, settings, Geometry.principal, shape_axes=found_modes)


def local_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Find principal axes, with those of shape turned towards fixed local motions."""
    return scaled_axes(model, pairs.data, settings, Geometry.principal, shape_axes=local_modes)


def pairs_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Find the directions that the items of one identity share most, for how much they vary between identities."""
    data = pairs.data
    assert data.identities is not None
    rows = data.pick("train", ROWS)
    z = model.embed(data.subset(rows), raw=True)[:, model.raw_columns(CONTENT)].double()
    deviations = from_group_means(z, data.identities[rows])
    total = torch.atleast_2d(z.T.cov())
    inside = deviations.T @ deviations / max(len(deviations), 1)
    ridge = (1e-3 * total.diagonal().mean() + 1e-20) * torch.eye(len(total))
    _, basis = linalg.eigh(total + ridge, inside + 2 * ridge)
    return scaled_axes(model, data, settings, lambda _: torch.from_numpy(basis))


def scaled_axes(
    model: LatentModel,
    data: Dataset,
    settings: Settings,
    content_axes: Callable[[Geometry], Tensor],
    shape_axes: Callable[[ShapeVariation], ShapeAxes] = principal_modes,
    varying_weight: float = 1.0,
) -> FittedAxes:
    """Return axes in which a unit step of any latent changes the blurred item by unit length.

    Content, shape and pose are never mixed with each other. The content is centred, and the pose only gets lengths.

    Arguments:
        content_axes: Chooses the directions of the content, from how it varies and what it does to the item.
        shape_axes: Does the same for the latents of shape, if the model has any.
        varying_weight: The weight of the part of the decoder's Jacobian that varies between items.
    """
    items = data.take(model.rows(data, "train", rows_for_axes(settings)))
    raw, blur = model.embed(items, raw=True), settings.axes_blur
    content, shape, pose = model.raw_columns(CONTENT), model.raw_columns(SHAPE), model.raw_columns(POSE)
    centre, matrix = torch.zeros(len(model.axes.matrix)), torch.eye(len(model.axes.matrix))

    geometry = measure_geometry(raw, content, lambda z: model.scaling.standardised(model.draw(z)), blur)
    geometry.metric = (geometry.mean_jacobian @ geometry.mean_jacobian.T).lerp(geometry.metric, varying_weight)
    centre[content] = geometry.code.mean(0).float()
    matrix[content[:, None], content] = geometry.normalised(content_axes(geometry)).float()
    if len(pose):
        matrix[pose, pose] = (
            measure_geometry(raw[:FEWEST_ROWS], pose, model.decode, blur).metric.diagonal().sqrt().float()
        )
    if not len(shape):
        return FittedAxes(centre, matrix)
    modes = shape_axes(ShapeVariation.measure(model, cast(ShapeVAE, model.module), items, raw, blur))
    matrix[shape[:, None], shape] = modes.matrix.float()
    return FittedAxes(centre, matrix, sources=modes.sources)
