"""Any model's loss in expectation over a policy's views, by a second-order Taylor expansion about the mean view."""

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
    """Estimate any model's expected loss over the views, as L(f(m)) + tr(H C) / 2 averaged over images.

    m and C are the mean and the covariance of an image's views, and H is the loss's Hessian at m. The trace is a sum of
    Hessian-vector products along the rows of a square root of C, so H is never formed. The result is a scalar, and is
    differentiable in the model's parameters. For a linear model with a squared loss it is exact.

    Arguments:
        model: f, which takes a batch (B, C, H, W). It must treat the rows separately, so put batch norm and dropout in
            eval mode.
        loss: L, called as `loss(outputs, targets)`. It returns the batch's mean, or one value for each row.
        images: Float images, shaped (N, C, H, W), on the model's device.
        targets: Whatever `loss` takes, shaped (N, ...).
        policy: The distribution of the augmentation.
        form: `full` takes the Hessian of L(f(.)). `gauss-newton` takes J^T H_L J, where J is f's Jacobian and H_L the
            Hessian of L alone, which drops f's own curvature.
        rank: Keep only this many leading directions of C, to save time and memory. By default all are kept.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    require_choice("form", form, ("full", "gauss-newton"))
    shape = require_images(images)
    if len(targets) != len(images) or (rank is not None and rank < 1):
        raise UserError("give one target for each image, and a rank of at least 1")
    estimates = []
    for image, target in zip(images, targets):
        mean, (factor,) = covariance_factor(image[None].detach().cpu(), policy, nodes)
        root = _square_root(factor, noise_variance(policy, shape), shape, rank)
        directions = root.reshape(-1, *shape).to(images.device)
        # With one copy of the mean view for each direction, a single backward pass gives all the products.
        mean_copies = mean.to(images.device).expand_as(directions).clone()
        target_copies = target.expand(len(directions), *target.shape)
        estimates.append(_estimate(model, loss, mean_copies, directions, target_copies, form))
    return torch.stack(estimates).mean()


def _square_root(factor: Tensor, noise: float, shape: tuple[int, ...], rank: int | None) -> Tensor:
    """Return rows R (at most D, D) for which R^T R is the covariance F^T F + noise I, or its leading part."""
    if rank is not None:
        values, vectors = leading_directions(factor, rank)
        return (values + noise).sqrt()[:, None] * vectors
    if noise:
        factor = torch.cat([factor, noise**0.5 * torch.eye(require_dense(shape), dtype=factor.dtype)])
    if len(factor) > factor.shape[1]:  # D rows are enough, and each row costs a pass through the model
        return torch.linalg.qr(factor, mode="r").R
    return factor


@torch.enable_grad()
def _estimate(
    model: Callable[[Tensor], Tensor],
    loss: Callable[[Tensor, Tensor], Tensor],
    points: Tensor,
    directions: Tensor,
    targets: Tensor,
    form: str,
) -> Tensor:
    """Return one image's loss at its mean view, plus half the sum of v^T H v over the `directions` v (K, C, H, W).

    `points` and `targets` hold K copies of the mean view and of its target.
    """
    outputs = model(points.requires_grad_())
    value = loss(outputs, targets).mean()
    if form == "gauss-newton":
        variable = outputs
        directions = _push_forward(outputs, points, directions)
    else:
        variable = points
    slope = _gradient(value * len(points), variable)  # the mean divided each copy's loss by K
    # Passing `directions` as weights keeps them constant in this derivative, though J v depends on `variable`.
    curvature = (_gradient(slope, variable, directions) * directions).sum()
    return value + curvature / 2


def _push_forward(outputs: Tensor, points: Tensor, directions: Tensor) -> Tensor:
    """Return J v for each direction v, as the derivative of the linear map u -> J^T u, which any model allows."""
    probe = torch.zeros_like(outputs, requires_grad=True)
    pulled_back = _gradient((outputs * probe).sum(), points)
    return _gradient((pulled_back * directions).sum(), probe)


def _gradient(value: Tensor, variable: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return a gradient that can be differentiated again, and is zero if `value` does not depend on `variable`."""
    if not value.requires_grad:
        return torch.zeros_like(variable)
    return torch.autograd.grad(value, variable, weights, create_graph=True, materialize_grads=True)[0]
