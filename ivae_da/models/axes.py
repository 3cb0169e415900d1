"""Fix the linear freedom that training leaves in the latents, from nothing but what training saw.

A method is a function of `(representation, pairs, settings)`, listed in `settings.models.AXES`.
"""

from dataclasses import replace
from pkgutil import resolve_name

import torch
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.data import Dataset
from ivae_da.identify.geometry import Geometry, measure_geometry
from ivae_da.models.local import local_count, shape_axes
from ivae_da.models.priors.conditional import RefittedPrior
from ivae_da.models.representation import ROWS, Representation
from ivae_da.settings.models import AXES, Settings
from ivae_da.system.seeding import seeded

VARYING_WEIGHT = 0.25
MIN_STEPS, MAX_STEPS, BATCH = 20, 3000, 1024  # of the likelihood's fit; a shorter training gets a shorter one
FEWEST_ROWS, ROWS_A_STEP = 1000, 10


def fit_axes(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    """Set the delivered axes, and order them by their standard deviation over clean training items."""
    order = representation.axes.order
    resolve_name(AXES[settings.axes])(representation, pairs, settings)
    order.copy_(torch.arange(len(order)))
    order.copy_(representation.spectrum(pairs.data).argsort(descending=True, stable=True))
    model = representation.model
    if model.content < model.free:  # pose, then the local latents of shape, the others, and content
        is_local = (order >= model.content) & (order < model.content + local_count(model))
        order.copy_(
            order[
                (2 * (order < model.content) + (order < model.free).long() * 2 - is_local.long()).argsort(stable=True)
            ]
        )


def fit_principal(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    """The directions in which the latents change the decoded item most."""
    geometry = geometry_of(representation, pairs.data, settings)
    set_axes(representation, geometry, geometry.principal())


def fit_common(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    """Principal axes that count most what a latent does alike in every picture.

    E[J^T J] is E[J]^T E[J] plus the part of J that varies between pictures. That part depends on how each run
    happens to curve its latents, so giving it less weight makes the axes repeat better.
    """
    geometry = geometry_of(representation, pairs.data, settings)
    common = geometry.mean_jacobian @ geometry.mean_jacobian.T
    geometry = replace(geometry, metric=common.lerp(geometry.metric, VARYING_WEIGHT))
    set_axes(representation, geometry, geometry.principal())


def fit_local(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    """Principal axes of the content, and axes of shape that each move one part of the picture."""
    geometry = geometry_of(representation, pairs.data, settings)
    set_axes(representation, geometry, geometry.principal(), local=True)


def fit_raw(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    """The model's own axes."""
    axes = representation.axes
    axes.centre.zero_()
    axes.matrix.copy_(torch.eye(len(axes.matrix)))


def fit_likelihood(representation: Representation, pairs: Pairs, settings: Settings) -> None:
    """Those in which the views' latents are independent, given the condition."""
    assert representation.refitted_prior is not None
    steps = MAX_STEPS if settings.steps is None else min(MAX_STEPS, max(settings.steps, MIN_STEPS))
    basis = _fit_basis(representation, representation.refitted_prior, pairs, steps)
    set_axes(representation, geometry_of(representation, pairs.data, settings), basis.double())


def _fit_basis(representation: Representation, prior: RefittedPrior, pairs: Pairs, steps: int) -> Tensor:
    """Fit W and the prior's scales by the likelihood of (z - mean(x)) W, with the encoder frozen."""
    with seeded(0):
        with torch.no_grad():
            rows = pairs.data.pick("train", representation.row_budget(50_000))
            condition, views, _ = pairs.draw(rows, 1, representation.prepare)
            z = torch.cat([representation.model.encode(chunk)[:, : prior.size] for chunk in views[:, 0].split(1024)])
            residual = z - torch.cat([prior.raw_location(chunk) for chunk in condition.split(1024)])
            trained = representation.model.prior
            start = trained.factorised(torch.eye(prior.size))
            values, vectors = torch.linalg.eigh((residual @ start).double().T @ (residual @ start).double() / len(z))
            start = start @ (vectors / values.clamp_min(1e-8 * values[-1] + 1e-20).sqrt() @ vectors.T).float()
            residual = residual @ start
        turn = torch.eye(prior.size, requires_grad=True)
        optimiser = torch.optim.Adam([turn, *prior.network.parameters()], 1e-2, fused=True)
        for step in range(steps):
            optimiser.param_groups[0]["lr"] = 1e-2 * (1 - step / steps)
            batch = torch.randint(len(z), (min(BATCH, len(z) // 4 + 2),))
            with torch.enable_grad():
                scale = prior.scale(condition[batch])
                fitted = prior.family.distribution(torch.zeros_like(scale), scale)
                loss = -fitted.log_prob(residual[batch] @ turn).sum(1).mean() - turn.slogdet().logabsdet
                optimiser.zero_grad()
                loss.backward()
            optimiser.step()
    with torch.no_grad():
        return prior.basis.copy_(start @ turn).detach()


def geometry_of(representation: Representation, data: Dataset, settings: Settings) -> Geometry:
    """Of the latents that axes may mix. A very short training gets a fit on fewer rows."""
    earned = ROWS * settings.minutes if settings.minutes is not None else ROWS_A_STEP * (settings.steps or 0)
    rows = min(ROWS, max(FEWEST_ROWS, int(earned)))
    raw = representation.encode(data.take(data.pick("train", representation.row_budget(rows))), raw=True)
    model, scaling = representation.model, representation.scaling
    return measure_geometry(raw, model.content, lambda z: scaling.standardised(model.draw(z)), settings.axes_blur)


def set_axes(representation: Representation, geometry: Geometry, matrix: Tensor, local: bool = False) -> None:
    """Deliver these axes, centred, with lengths and signs from the decoder. Pinned latents only get a length."""
    model, axes = representation.model, representation.axes
    content, free = model.content, model.free
    axes.centre[:content] = geometry.code.mean(0)
    axes.matrix[:content, :content] = geometry.normalised(matrix)
    if model.pinned:
        reverse = geometry.latents[:FEWEST_ROWS].flip(1)  # which puts them first
        pinned = measure_geometry(reverse, len(model.pinned), lambda z: model.decode(z.flip(1)), geometry.blur)
        axes.matrix[free:, free:] = torch.diag(pinned.metric.diagonal().flip(0).sqrt())
    if content < free:
        axes.matrix[content:free, content:free] = shape_axes(model, geometry.latents, geometry.blur, local)
