"""The second-order estimate of any model's expected loss."""

from collections.abc import Callable

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.errors import UserError, require_choice
from ivae_da.moments.quadrature import NODES
from ivae_da.moments.statistics import (
    covariance_factor,
    leading_directions,
    noise_variance,
    require_dense,
    require_images,
)


def taylor_loss(
    model: Callable[[Tensor], Tensor],
    loss: Callable[[Tensor, Tensor], Tensor],
    images: Tensor,
    targets: Tensor,
    policy: Policy,
    form: str = "full",
    rank: int | None = None,
    nodes: int = NODES,
) -> Tensor:
    """L(f(m)) + tr(H C) / 2 averaged over images, where m and C are the mean and covariance of the views.

    The trace is a sum of Hessian-vector products along the rows of a square root of C, so
    H is never formed. The result is differentiable in the model's parameters.

    Arguments:
        model: f. It must treat a batch's rows separately, so put batch norm and dropout in eval mode.
        loss: L, called as loss(outputs, targets). It returns the batch's mean, or one value a row.
        form: `full` for the Hessian of L(f(.)); `gauss-newton` for J^T H_L J, which drops f's own curvature.
        rank: Keep only this many leading directions of C, to save time and memory.
    """
    require_choice("form", form, ("full", "gauss-newton"))
    shape = require_images(images)
    if len(targets) != len(images) or (rank is not None and rank < 1):
        raise UserError("give one target for each image, and a rank of at least 1")
    estimates = []
    for image, target in zip(images, targets):
        mean, factor = covariance_factor(image[None].detach().cpu(), policy, nodes)
        root = _square_root(factor[0], noise_variance(policy, shape), shape, rank)
        directions = root.reshape(-1, *shape).to(images.device)
        points = mean.to(images.device).expand_as(directions).clone()
        wanted = target.expand(len(points), *target.shape)
        estimates.append(_estimate(model, loss, points, directions, wanted, form))
    return torch.stack(estimates).mean()


def _square_root(factor: Tensor, noise: float, shape: tuple[int, ...], rank: int | None) -> Tensor:
    """Rows R with R^T R the covariance, or its leading part."""
    if rank is not None:
        values, vectors = leading_directions(factor, rank)
        return (values + noise).sqrt()[:, None] * vectors
    if noise:
        factor = torch.cat([factor, noise**0.5 * torch.eye(require_dense(shape), dtype=factor.dtype)])
    return torch.linalg.qr(factor, mode="r").R if len(factor) > factor.shape[1] else factor


@torch.enable_grad()
def _estimate(
    model: Callable[[Tensor], Tensor],
    loss: Callable[[Tensor, Tensor], Tensor],
    points: Tensor,
    directions: Tensor,
    targets: Tensor,
    form: str,
) -> Tensor:
    outputs = model(points.requires_grad_())
    value = loss(outputs, targets).mean()
    variable = points
    if form == "gauss-newton":
        # J v, as the derivative of the linear map u -> J^T u: this works for any differentiable model.
        probe = torch.zeros_like(outputs, requires_grad=True)
        directions = _gradient((_gradient((outputs * probe).sum(), points) * directions).sum(), probe)
        variable = outputs
    slope = _gradient(value * len(points), variable)
    # Weighting by `directions` outside the derivative keeps it constant with respect to `variable`.
    return value + (_gradient(slope, variable, directions) * directions).sum() / 2


def _gradient(value: Tensor, variable: Tensor, weights: Tensor | None = None) -> Tensor:
    if not value.requires_grad:
        return torch.zeros_like(variable)
    return torch.autograd.grad(value, variable, weights, create_graph=True, materialize_grads=True)[0]
