"""A linear model's squared loss in expectation over a policy's views, and the fit that minimises it.

T(x) is a random view of the image x, and D = C H W is the number of values in an image. The loss is quadratic in the
view, so its expectation needs only the first two moments of T(x).
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.errors import UserError
from ivae_da.machine import require_seed
from ivae_da.moments.operator import by_pixel, operators
from ivae_da.moments.quadrature import NODES
from ivae_da.moments.statistics import VALUES_AT_ONCE, mean_and_variance, require_dense, require_images, second_moment
from ivae_da.settings import RIDGE

IMAGES_AT_ONCE = 2048  # the images whose views are drawn together


@dataclass
class LinearModel:
    """The model x -> W x + b. Call it on images (N, C, H, W) for their outputs (N, outputs).

    Attributes:
        weight: W, shaped (outputs, C H W).
        bias: b, shaped (outputs,).
    """

    weight: Tensor
    bias: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        return images.flatten(1) @ self.weight.T + self.bias

    def accuracy(self, images: Tensor, labels: Tensor) -> float:
        """Return the percentage of images (N, C, H, W) whose largest output is the one that their label (N,) names."""
        return 100 * int((self(images).argmax(1) == labels).sum()) / len(labels)


def regulariser(model: LinearModel, images: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """Return the penalty that augmenting adds to the mean view's loss: tr(W^T W Cov[T(x)]), averaged over images.

    The result is a scalar, and is differentiable in W.

    Arguments:
        model: The linear model, whose weight is W.
        images: Float images x, shaped (N, C, H, W).
        policy: The distribution of the augmentation T.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    means = _mean_views(images, policy, nodes).flatten(1)
    mean_covariance = second_moment(images, policy, nodes) - means.T @ means / len(means)
    return (model.weight @ mean_covariance * model.weight).sum()


def expected_loss(model: LinearModel, images: Tensor, targets: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """Return the expected squared loss E |y - W T(x) - b|^2, averaged over images.

    It is the loss of the mean view plus `regulariser`. The result is a scalar, and is differentiable in W and b.

    Arguments:
        model: The linear model, with the weight W and the bias b.
        images: Float images x, shaped (N, C, H, W).
        targets: y, shaped (N, outputs), with the images' dtype. For classes, use one-hot rows.
        policy: The distribution of the augmentation T.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    _require_targets(images, targets)
    loss_of_means = (targets - model(_mean_views(images, policy, nodes))).square().sum(1).mean()
    return loss_of_means + regulariser(model, images, policy, nodes)


def loss_variance(model: LinearModel, images: Tensor, targets: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """Return the variance of each image's squared loss |y - W T(x) - b|^2 over its views, shaped (N,).

    Arguments:
        model: The linear model, with the weight W and the bias b.
        images: Float images x, shaped (N, C, H, W).
        targets: y, shaped (N, outputs), with the images' dtype.
        policy: The distribution of the augmentation T.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    shape = _require_targets(images, targets)
    gram = model.weight @ model.weight.T
    images_at_once = max(1, VALUES_AT_ONCE // math.prod(shape))
    variances = []
    for chunk, chunk_targets in zip(images.split(images_at_once), targets.split(images_at_once)):
        clean = by_pixel(chunk)
        mean_loss, mean_square = torch.zeros(2, len(chunk), dtype=torch.float64)
        for operator in operators(policy, shape, images.dtype, nodes):
            error = chunk_targets - model(operator(clean))
            # Added noise makes the loss a quadratic form in a Gaussian, whose mean and variance are known.
            noise = operator.noise**2
            node_mean = error.square().sum(1).double() + noise * gram.trace()
            node_variance = 4 * noise * (error @ gram * error).sum(1) + 2 * noise**2 * gram.square().sum()
            mean_loss += operator.weight * node_mean
            mean_square += operator.weight * (node_mean**2 + node_variance)
        variances.append((mean_square - mean_loss**2).clamp_min(0))
    return torch.cat(variances).to(images.dtype)


def views_needed(variances: Tensor, precision: float, confidence: float = 0.95) -> int:
    """Return how many views of each image put the sampled mean loss within `precision` of the expected loss.

    Arguments:
        variances: The result (N,) of `loss_variance`, for the images that the mean is over.
        precision: The largest error that is accepted, in the unit of the loss.
        confidence: The chance of being that close, by the normal approximation.
    """
    if not (precision > 0 and 0 < confidence < 1):
        raise UserError("precision must be above 0, and confidence between 0 and 1")
    deviations = NormalDist().inv_cdf((1 + confidence) / 2)
    variance_with_one_view = float(variances.sum()) / len(variances) ** 2
    return max(1, math.ceil(variance_with_one_view * (deviations / precision) ** 2))


def fit_expected(
    images: Tensor, targets: Tensor, policy: Policy, ridge: float = RIDGE, nodes: int = NODES
) -> LinearModel:
    """Fit a linear model as if on infinitely many views of each image, in closed form.

    It minimises the sum over images of E |y - W T(x) - b|^2, plus ridge |W|^2. The bias b is not penalised.

    Arguments:
        images: Float images x, shaped (N, C, H, W).
        targets: y, shaped (N, outputs), with the images' dtype. For classes, use one-hot rows.
        policy: The distribution of the augmentation T.
        ridge: The weight of the penalty. It stands beside the summed loss, so it counts for less with more images.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    shape = _require_targets(images, targets)
    second = second_moment(images, policy, nodes)
    # T is linear, so a weighted sum of mean views is the mean view of the weighted sum.
    weighted_sums = (_with_ones(targets).T @ images.flatten(1)).view(-1, *shape)
    cross = _mean_views(weighted_sums, policy, nodes).flatten(1)
    return solve(second * len(images), cross, targets, ridge)


def fit_sampled(
    images: Tensor, targets: Tensor, policy: Policy, samples: int, ridge: float = RIDGE, seed: int = 0
) -> LinearModel:
    """Fit a linear model as `fit_expected` does, with the mean over random views in place of the expectation.

    Arguments:
        images: Float images, shaped (N, C, H, W).
        targets: Shaped (N, outputs), with the images' dtype. For classes, use one-hot rows.
        policy: The distribution of the augmentation.
        samples: The number of views that are drawn of each image.
        ridge: The weight of the penalty on the squared weights, beside the loss summed over images.
        seed: The seed of the views.
    """
    if samples < 1:
        raise UserError(f"samples must be at least 1, not {samples}")
    require_seed(seed)
    generator = torch.Generator().manual_seed(seed)
    second, cross = sampled_sums(images, targets, policy, samples, generator)
    return solve(second / samples, cross / samples, targets, ridge)


def sampled_sums(
    images: Tensor, targets: Tensor, policy: Policy, samples: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Draw `samples` views a of each image, and return the sums of a a^T (D, D) and of (y, 1) a^T (outputs + 1, D)."""
    size = require_dense(_require_targets(images, targets))
    second = torch.zeros(size, size, dtype=torch.float64)
    cross = torch.zeros(targets.shape[1] + 1, size, dtype=torch.float64)
    for chunk, chunk_targets in zip(images.split(IMAGES_AT_ONCE), _with_ones(targets).split(IMAGES_AT_ONCE)):
        for _ in range(samples):
            views = policy(chunk, generator).flatten(1)
            second += views.T @ views
            cross += chunk_targets.T @ views
    return second, cross


def solve(second: Tensor, cross: Tensor, targets: Tensor, ridge: float) -> LinearModel:
    """Solve the normal equations of a ridge regression of the targets y on the views a. The bias is not penalised.

    Arguments:
        second: The sum over images of E[a a^T], shaped (D, D).
        cross: The sum over images of (y, 1) E[a]^T, shaped (outputs + 1, D). Its last row is the sum of the mean views.
        targets: y, shaped (N, outputs).
        ridge: The weight of the penalty on the squared weights.
    """
    if not 0 <= ridge < math.inf:
        raise UserError(f"the ridge must be 0 or more, not {ridge}")
    # Centring both sides takes the bias out of the equations.
    view_sum = cross[-1].double()
    mean_view = view_sum / len(targets)
    mean_target = targets.double().mean(0)
    centred_cross = cross[:-1].double() - mean_target.outer(view_sum)
    scatter = second.double() - view_sum.outer(mean_view)
    scatter.diagonal().add_(ridge)

    root, failed = torch.linalg.cholesky_ex(scatter)
    if ridge and not failed:
        weight = torch.cholesky_solve(centred_cross.T, root).T
    else:  # take the solution of least norm, and ignore directions that hold only rounding error
        rounding = 10 * torch.finfo(targets.dtype).eps
        weight = centred_cross @ torch.linalg.pinv(scatter, rtol=rounding, hermitian=True)
    bias = mean_target - weight @ mean_view
    return LinearModel(weight.to(targets.dtype), bias.to(targets.dtype))


def _mean_views(images: Tensor, policy: Policy, nodes: int) -> Tensor:
    mean, _ = mean_and_variance(images, policy, nodes)
    return mean


def _with_ones(targets: Tensor) -> Tensor:
    """Append a column of ones, from (N, outputs) to (N, outputs + 1)."""
    return torch.cat([targets, torch.ones_like(targets[:, :1])], 1)


def _require_targets(images: Tensor, targets: Tensor) -> tuple[int, ...]:
    """Return the images' shape (C, H, W), and refuse images or targets that cannot be fitted."""
    shape = require_images(images)
    if targets.ndim != 2 or len(targets) != len(images) or targets.dtype != images.dtype:
        raise UserError(f"targets must be {images.dtype} of shape ({len(images)}, outputs); one-hot encode labels")
    return shape
