"""Losses in expectation over a policy's views: exact for a linear model, and to second order for any other."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.errors import UserError, require_choice
from ivae_da.machine import require_seed
from ivae_da.moments.operator import by_pixel, operators
from ivae_da.moments.quadrature import NODES
from ivae_da.moments.statistics import (
    VALUES_AT_ONCE,
    covariance_factor,
    leading_directions,
    mean_and_variance,
    noise_variance,
    require_dense,
    require_images,
    second_moment,
)
from ivae_da.settings import RIDGE


@dataclass
class LinearModel:
    """x -> W x + b, with `weight` W shaped (outputs, C H W) and `bias` b shaped (outputs,)."""

    weight: Tensor
    bias: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        return images.flatten(1) @ self.weight.T + self.bias

    def accuracy(self, images: Tensor, labels: Tensor) -> float:
        """The percentage of images whose largest output is their label."""
        return 100 * int((self(images).argmax(1) == labels).sum()) / len(labels)


def regulariser(model: LinearModel, images: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """tr(W^T W Cov[T(x)]), averaged over images: what augmenting adds to the loss of the mean view."""
    mean = mean_and_variance(images, policy, nodes)[0].flatten(1)
    spread = second_moment(images, policy, nodes) - mean.T @ mean / len(mean)
    return (model.weight @ spread * model.weight).sum()


def expected_loss(model: LinearModel, images: Tensor, targets: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """E |y - W T(x) - b|^2, averaged over images. `targets` y is shaped (N, outputs)."""
    _require_targets(images, targets)
    mean = mean_and_variance(images, policy, nodes)[0]
    return (targets - model(mean)).square().sum(1).mean() + regulariser(model, images, policy, nodes)


def loss_variance(model: LinearModel, images: Tensor, targets: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """The variance of each image's squared loss over its views, shaped (N,)."""
    shape = _require_targets(images, targets)
    gram = model.weight @ model.weight.T
    step = max(1, VALUES_AT_ONCE // math.prod(shape))
    variances = []
    for chunk, wanted in zip(images.split(step), targets.split(step)):
        clean = by_pixel(chunk)
        first, second = torch.zeros(2, len(chunk), dtype=torch.float64)
        for operator in operators(policy, shape, images.dtype, nodes):
            error = wanted - model(operator(clean))
            # Added noise makes the loss a quadratic form in a Gaussian, whose moments are known.
            noise = operator.noise**2
            loss = error.square().sum(1).double() + noise * gram.trace()
            spread = 4 * noise * (error @ gram * error).sum(1) + 2 * noise**2 * gram.square().sum()
            first += operator.weight * loss
            second += operator.weight * (loss**2 + spread)
        variances.append((second - first**2).clamp_min(0))
    return torch.cat(variances).to(images.dtype)


def views_needed(variances: Tensor, precision: float, confidence: float = 0.95) -> int:
    """Views of each image that put the sampled mean loss within `precision` of the expected loss.

    Arguments:
        variances: From `loss_variance`, for the images that the mean is over.
        confidence: The chance of being that close, by the normal approximation.
    """
    if not (precision > 0 and 0 < confidence < 1):
        raise UserError("precision must be above 0, and confidence between 0 and 1")
    deviations = NormalDist().inv_cdf((1 + confidence) / 2)
    return max(1, math.ceil(float(variances.sum()) / len(variances) ** 2 * (deviations / precision) ** 2))


def fit_expected(
    images: Tensor, targets: Tensor, policy: Policy, ridge: float = RIDGE, nodes: int = NODES
) -> LinearModel:
    """Minimise the sum over images of E |y - W T(x) - b|^2, plus ridge |W|^2."""
    shape = _require_targets(images, targets)
    second = second_moment(images, policy, nodes)
    # T is linear, so a weighted sum of mean views is the mean view of the weighted sum.
    sums = (_with_ones(targets).T @ images.flatten(1)).view(-1, *shape)
    cross = mean_and_variance(sums, policy, nodes)[0].flatten(1)
    return solve(second * len(images), cross, targets, ridge)


def fit_sampled(
    images: Tensor, targets: Tensor, policy: Policy, samples: int, ridge: float = RIDGE, seed: int = 0
) -> LinearModel:
    """The same as `fit_expected`, with the mean over `samples` random views in place of the expectation."""
    if samples < 1:
        raise UserError(f"samples must be at least 1, not {samples}")
    require_seed(seed)
    generator = torch.Generator().manual_seed(seed)
    second, cross = sampled_sums(images, targets, policy, samples, generator)
    return solve(second / samples, cross / samples, targets, ridge)


def sampled_sums(
    images: Tensor, targets: Tensor, policy: Policy, samples: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Sums over images and views of a a^T and of (y, 1) a^T."""
    size = require_dense(_require_targets(images, targets))
    second = torch.zeros(size, size, dtype=torch.float64)
    cross = torch.zeros(targets.shape[1] + 1, size, dtype=torch.float64)
    for chunk, wanted in zip(images.split(2048), _with_ones(targets).split(2048)):
        for _ in range(samples):
            views = policy(chunk, generator).flatten(1)
            second += views.T @ views
            cross += wanted.T @ views
    return second, cross


def solve(second: Tensor, cross: Tensor, targets: Tensor, ridge: float) -> LinearModel:
    """The normal equations, from sums over images of E[a a^T] and of (y, 1) E[a]^T. The bias is free."""
    if not 0 <= ridge < math.inf:
        raise UserError(f"the ridge must be 0 or more, not {ridge}")
    cross, total = cross[:-1].double(), cross[-1].double()
    mean, mean_target = total / len(targets), targets.double().mean(0)
    scatter = second.double() - total.outer(mean)
    scatter.diagonal().add_(ridge)
    cross = cross - mean_target.outer(total)
    root, failed = torch.linalg.cholesky_ex(scatter)
    if ridge and not failed:
        weight = torch.cholesky_solve(cross.T, root).T
    else:  # the solution of least norm, ignoring directions that hold only rounding error
        weight = cross @ torch.linalg.pinv(scatter, rtol=10 * torch.finfo(targets.dtype).eps, hermitian=True)
    return LinearModel(weight.to(targets.dtype), (mean_target - weight @ mean).to(targets.dtype))


def _with_ones(targets: Tensor) -> Tensor:
    return torch.cat([targets, torch.ones_like(targets[:, :1])], 1)


def _require_targets(images: Tensor, targets: Tensor) -> tuple[int, ...]:
    shape = require_images(images)
    if targets.ndim != 2 or len(targets) != len(images) or targets.dtype != images.dtype:
        raise UserError(f"targets must be {images.dtype} of shape ({len(images)}, outputs); one-hot encode labels")
    return shape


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
