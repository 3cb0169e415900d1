"""Fix the linear freedom that training leaves in the latents, from nothing but what training saw.

A method is a function of `(model, pairs, settings)`, listed in `settings.AXES`.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import cast

import numpy as np
import torch
from scipy import linalg
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.pairs import Pairs
from ivae_da.identify.geometry import Geometry, measure_geometry
from ivae_da.identify.invariants import from_group_means
from ivae_da.machine import seeded
from ivae_da.models.base import ROWS, SUMMARISED, Model
from ivae_da.models.latents import CONTENT, MARGIN, POSE, SHAPE
from ivae_da.models.modes import shape_axes
from ivae_da.models.shape import ShapeVAE
from ivae_da.models.vae import PyroModel
from ivae_da.nn.priors import RefittedPrior
from ivae_da.settings import AXES, Settings

VARYING_WEIGHT = 0.25
MIN_STEPS, MAX_STEPS, BATCH = 20, 3000, 1024  # of the likelihood's fit; a shorter training gets a shorter one
FEWEST_ROWS, ROWS_A_STEP = 1000, 10


def fit_axes(model: Model, pairs: Pairs, settings: Settings) -> None:
    """Set the delivered axes, and order them by their standard deviation over clean training items."""
    order = model.axes.order
    resolve_name(AXES[settings.axes])(model, pairs, settings)
    if settings.axes == "motions":  # which orders its latents by how they vary within kinds
        return
    order.copy_(torch.arange(len(order)))
    order.copy_(spectrum_of(model, pairs.data).argsort(descending=True, stable=True))
    table = model.latents
    if (table.role == SHAPE).any():  # too many to mix: pose comes first, then shape with its finest last, then content
        table["group"] = table.role.map([POSE, SHAPE, CONTENT].index)
        table["mode"] = table.raw * (table.role == SHAPE) * (settings.axes != "local")  # by their spread within kinds
        order.copy_(torch.tensor(table.sort_values(["group", "is_fine", "mode"]).raw.tolist()))


def spectrum_of(model: Model, data: Dataset) -> Tensor:
    return model.embed(data.take(model.rows(data, "train", SUMMARISED))).std(0)


def fit_principal(model: Model, pairs: Pairs, settings: Settings) -> None:
    """The directions in which the latents change the decoded item most. Those of shape may be turned further."""
    _deliver(model, pairs.data, settings, Geometry.principal)


def fit_common(model: Model, pairs: Pairs, settings: Settings) -> None:
    """Principal axes that count most what a latent does alike in every picture.

    E[J^T J] is E[J]^T E[J] plus the part of J that varies between pictures. That part depends on how each run
    happens to curve its latents, so giving it less weight makes the axes repeat better.
    """
    _deliver(model, pairs.data, settings, Geometry.principal, varying=VARYING_WEIGHT)


def fit_pairs(model: Model, pairs: Pairs, settings: Settings) -> None:
    """From what the items of one thing share most, to what varies most between them."""
    data, content = pairs.data, model.raw_columns(CONTENT)
    assert data.identities is not None
    rows = data.pick("train", ROWS)
    z = model.embed(data.subset(rows), raw=True)[:, content].double()
    inside = from_group_means(z, data.identities[rows])
    total = torch.atleast_2d(z.T.cov())
    ridge = (1e-3 * total.diagonal().mean() + 1e-20) * torch.eye(len(total))
    basis = linalg.eigh(total + ridge, inside.T @ inside / max(len(inside), 1) + 2 * ridge)[1]
    _deliver(model, data, settings, lambda _: torch.from_numpy(basis))


def fit_raw(model: Model, pairs: Pairs, settings: Settings) -> None:
    """The model's own axes."""
    model.axes.centre.zero_()
    model.axes.matrix.copy_(torch.eye(len(model.axes.matrix)))


def fit_likelihood(model: Model, pairs: Pairs, settings: Settings) -> None:
    """Those in which the views' latents are independent, given the condition."""
    assert model.refitted_prior is not None
    steps = MAX_STEPS if settings.steps is None else min(MAX_STEPS, max(settings.steps, MIN_STEPS))
    basis = _fit_basis(model, model.refitted_prior, pairs, steps).double()
    _deliver(model, pairs.data, settings, lambda _: basis)


def _fit_basis(model: Model, prior: RefittedPrior, pairs: Pairs, steps: int) -> Tensor:
    """Fit W and the prior's scales by the likelihood of (z - mean(x)) W, with the encoder frozen."""
    with seeded(0):
        with torch.no_grad():
            rows = model.rows(pairs.data, "train", 50_000)
            condition, views, _ = pairs.draw(rows, 1, model.prepare)
            z = torch.cat([model.encode(chunk)[:, : prior.size] for chunk in views[:, 0].split(1024)])
            residual = z - torch.cat([prior.raw_location(chunk) for chunk in condition.split(1024)])
            start, same_sort = _live_and_dead(model, z, views[:FEWEST_ROWS, 0])
            start = start @ torch.block_diag(*(_whitening(residual @ start[:, each]) for each in same_sort))
            residual = residual @ start
        may_mix = torch.block_diag(*(torch.ones(len(each), len(each)) for each in same_sort))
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
            turn.grad = cast(Tensor, turn.grad) * may_mix
            optimiser.step()
    with torch.no_grad():
        return prior.basis.copy_(start @ turn).detach()


def _live_and_dead(model: Model, z: Tensor, items: Tensor) -> tuple[Tensor, list[Tensor]]:
    """Return first axes (n, n), and their columns in groups: those in use, and any that the VAE left unused.

    An unused direction is all noise. Mixed into the others, it would drown them all.
    """
    columns = torch.arange(z.shape[1])
    if isinstance(model, PyroModel):
        roots = model.posterior(items).full_root().double()
        ratios, axes = map(torch.from_numpy, linalg.eigh(np.atleast_2d(z.double().T.cov()), (roots @ roots.mT).mean(0)))
        if 0 < (dead := int((ratios <= MARGIN**2).sum())) < len(columns):
            return axes.flip(1).float(), [columns[:-dead], columns[-dead:]]
    return model.prior.factorised(torch.eye(len(columns))), [columns]


def _whitening(rows: Tensor) -> Tensor:
    """Return the symmetric matrix that gives these rows a second moment of 1 in every direction."""
    values, vectors = torch.linalg.eigh(rows.double().T @ rows.double() / len(rows))
    return (vectors / values.clamp_min(1e-8 * values[-1] + 1e-20).sqrt() @ vectors.T).float()


def earned_rows(settings: Settings) -> int:
    """Return how many items the axes are fitted on. A short training gets a short fit."""
    earned = ROWS * settings.minutes if settings.minutes is not None else ROWS_A_STEP * (settings.steps or 0)
    return min(ROWS, max(FEWEST_ROWS, int(earned)))


def _deliver(
    model: Model,
    data: Dataset,
    settings: Settings,
    choose: Callable[[Geometry], Tensor],
    varying: float = 1.0,
) -> None:
    """The content gets the chosen axes, centred, with lengths and signs from the decoder. A pose only gets lengths."""
    items = data.take(model.rows(data, "train", earned_rows(settings)))
    raw = model.embed(items, raw=True)
    axes, blur, (content, shape, pose) = model.axes, settings.axes_blur, map(model.raw_columns, (CONTENT, SHAPE, POSE))
    geometry = measure_geometry(raw, content, lambda z: model.scaling.standardised(model.draw(z)), blur)
    geometry.metric = (geometry.mean_jacobian @ geometry.mean_jacobian.T).lerp(geometry.metric, varying)
    axes.centre[content] = geometry.code.mean(0).float()
    axes.matrix[content[:, None], content] = geometry.normalised(choose(geometry)).float()
    if len(pose):
        lengths = measure_geometry(raw[:FEWEST_ROWS], pose, model.decode, blur).metric.diagonal().sqrt()
        axes.matrix[pose, pose] = lengths.float()
    if isinstance(model, ShapeVAE):
        axes.matrix[shape[:, None], shape] = shape_axes(model, items, raw, settings.axes, blur).float()
