"""The first and second moments of the views of images.

T(x) is a random view of the image x, and D = C H W is the number of values in an image.
"""

import math

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Recolour
from ivae_da.errors import UserError
from ivae_da.machine import seeded
from ivae_da.moments.operator import blocks, by_pixel, operators, transposed
from ivae_da.moments.quadrature import NODES, quadrature

MAX_DENSE_VALUES = 8192  # the largest D for which a (D, D) matrix is formed
MAX_FACTOR_VALUES = 1 << 28  # the most values that `covariance_factor` may return
VALUES_AT_ONCE = 1 << 20  # images are warped in chunks of this many values


def require_images(images: Tensor) -> tuple[int, ...]:
    """Return the shape (C, H, W) of float images (N, C, H, W), and refuse any other tensor."""
    if images.ndim != 4 or not images.is_floating_point() or not len(images):
        raise UserError(f"give float images shaped (N, C, H, W), not {images.dtype} of shape {tuple(images.shape)}")
    return tuple(images.shape[1:])


def require_dense(shape: tuple[int, ...]) -> int:
    """Return D for images of shape (C, H, W), and refuse them if a (D, D) matrix would be too large."""
    size = math.prod(shape)
    if size > MAX_DENSE_VALUES:
        raise UserError(
            f"images of shape {shape} have {size:,} values, over the limit of {MAX_DENSE_VALUES:,} for a dense "
            "second moment; shrink them (--image-size), or use the low-rank eigen_images"
        )
    return size


def noise_variance(policy: Policy, shape: tuple[int, ...]) -> float:
    """Return the variance that the term `noise` adds to each pixel, averaged over the policy's alternatives."""
    alternatives = quadrature(policy, shape, nodes=1)
    return sum(alternative.noise**2 * float(alternative.weights.sum()) for alternative in alternatives)


def mean_and_variance(images: Tensor, policy: Policy, nodes: int = NODES) -> tuple[Tensor, Tensor]:
    """Return each image's mean view E[T(x)], and the variance of each pixel over its views. Both are (N, C, H, W).

    Arguments:
        images: Float images x, shaped (N, C, H, W).
        policy: The distribution of the augmentation T.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    shape = require_images(images)
    images_at_once = max(1, VALUES_AT_ONCE // math.prod(shape))
    mean = torch.empty_like(images)
    variance = torch.empty_like(images)
    for start in range(0, len(images), images_at_once):
        rows = slice(start, start + images_at_once)
        clean = by_pixel(images[rows])
        # These are moments of the change from the clean image. That is small, so the variance loses few digits.
        mean_change = torch.zeros_like(clean)
        mean_square = torch.zeros_like(clean)
        for operator in operators(policy, shape, images.dtype, nodes):
            change = operator(clean) - clean
            mean_change.add_(change, alpha=operator.weight)
            mean_square.addcmul_(change, change, value=operator.weight)
        mean[rows] = clean + mean_change
        variance[rows] = (mean_square - mean_change**2).clamp_min(0)
    return mean, variance.add_(noise_variance(policy, shape))


def covariance_factor(images: Tensor, policy: Policy, nodes: int = NODES) -> tuple[Tensor, Tensor]:
    """Return the mean views (N, C, H, W) of images, and a factor F (N, K, D) of each one's covariance.

    F has a row for each of the K nodes, and F^T F is the covariance of the image's views before any noise is added.
    """
    shape = require_images(images)
    count = sum(len(alternative.weights) for alternative in quadrature(policy, shape, nodes))
    if count * images.numel() > MAX_FACTOR_VALUES:
        raise UserError(
            f"{count:,} nodes for {len(images)} images of shape {shape} are over the limit of "
            f"{MAX_FACTOR_VALUES:,} values; use fewer images or fewer nodes"
        )
    views = images.new_empty(count, *images.shape)
    weights = images.new_empty(count)
    clean = by_pixel(images)
    for node, operator in enumerate(operators(policy, shape, images.dtype, nodes)):
        views[node] = operator(clean)
        weights[node] = operator.weight
    mean = torch.tensordot(weights, views, 1)
    factor = views.sub_(mean).flatten(2).mul_(weights.sqrt()[:, None, None])  # in place, since it may be huge
    return mean, factor.transpose(0, 1)


def covariance(image: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """Return the covariance Cov[T(x)] of one image's views, shaped (D, D), where D = C H W is at most 8,192.

    Arguments:
        image: One float image x, shaped (C, H, W).
        policy: The distribution of the augmentation T.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    shape = require_images(image[None])
    require_dense(shape)
    _, (factor,) = covariance_factor(image[None], policy, nodes)
    result = factor.T @ factor
    result.diagonal().add_(noise_variance(policy, shape))
    return result


def leading_directions(factor: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return the largest eigenvalues (count,) of F^T F for a factor F (K, D), and their eigenvectors (count, D)."""
    count = min(count, *factor.shape)
    sketch_rank = 2 * count + 32  # the spare directions make the randomised method accurate in the leading ones
    if min(factor.shape) <= 2 * sketch_rank:  # so small that the randomised method would save little
        _, values, vectors = torch.linalg.svd(factor, full_matrices=False)
        return values[:count] ** 2, vectors[:count]
    with seeded(0):
        _, values, vectors = torch.svd_lowrank(factor, q=sketch_rank, niter=6)
    return values[:count] ** 2, vectors.T[:count]


def eigen_images(image: Tensor, policy: Policy, count: int = 8, nodes: int = NODES) -> tuple[Tensor, Tensor]:
    """Return the leading eigenvalues (count,) and eigenvectors (count, C, H, W) of the covariance of an image's views.

    These are the ways in which the views differ most. The covariance itself is never formed, so the image may be large.

    Arguments:
        image: One float image, shaped (C, H, W).
        policy: The distribution of the augmentation.
        count: How many to return. Fewer come back if the policy has fewer outcomes.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    _, (factor,) = covariance_factor(image[None], policy, nodes)
    values, vectors = leading_directions(factor, count)
    return values + noise_variance(policy, tuple(image.shape)), vectors.reshape(-1, *image.shape)


def second_moment(images: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """Return the mean over images of E[T(x) T(x)^T], shaped (D, D), where D = C H W is at most 8,192.

    A view is a matrix M times the image, so this is E[M G M^T] with G = X^T X / N. Once G is formed, the time does
    not depend on the number of images.

    Arguments:
        images: Float images x, shaped (N, C, H, W).
        policy: The distribution of the augmentation T.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    shape = require_images(images)
    size = require_dense(shape)
    flat = images.flatten(1)
    gram = flat.T @ flat / len(flat)
    if terms_among(policy.parameters, Recolour):
        # A change of colour is no sparse matrix, so treat G's rows as images: map them, transpose, and map them again.
        gram = by_pixel(gram.view(size, *shape))
        total = torch.zeros_like(gram)
        for operator in operators(policy, shape, images.dtype, nodes):
            total.add_(operator(transposed(operator(gram))), alpha=operator.weight)
    else:
        total = torch.zeros_like(gram)
        for block in blocks(policy, shape, images.dtype, nodes):
            block.add_warped(total, gram, shape)
    total = total.reshape(size, size)
    result = total.tril() + total.tril(-1).T  # `add_warped` fills only the lower triangle
    result.diagonal().add_(noise_variance(policy, shape))
    return result


def pair_covariance(images: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """Return the mean over images of E[(T(x) - x) (T(x) - x)^T] / 2, shaped (D, D), where D = C H W is at most 8,192.

    It is the covariance within the pairs of an image and its view, so it says how a view strays from its clean image.

    Arguments:
        images: Float images x, shaped (N, C, H, W).
        policy: The distribution of the augmentation T.
        nodes: The number of Sobol points for the terms that cannot be summed exactly.
    """
    flat = images.flatten(1)
    mean_views, _ = mean_and_variance(images, policy, nodes)
    cross = mean_views.flatten(1).T @ flat / len(flat)
    gram = flat.T @ flat / len(flat)
    return (second_moment(images, policy, nodes) - cross - cross.T + gram) / 2
