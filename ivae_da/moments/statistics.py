"""First and second moments of the views of images."""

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

MAX_DENSE_VALUES = 8192
MAX_FACTOR_VALUES = 1 << 28
VALUES_AT_ONCE = 1 << 20


def require_images(images: Tensor) -> tuple[int, ...]:
    if images.ndim != 4 or not images.is_floating_point() or not len(images):
        raise UserError(f"give float images shaped (N, C, H, W), not {images.dtype} of shape {tuple(images.shape)}")
    return tuple(images.shape[1:])


def require_dense(shape: tuple[int, ...]) -> int:
    if (size := math.prod(shape)) > MAX_DENSE_VALUES:
        raise UserError(
            f"images of shape {shape} have {size:,} values, over the limit of {MAX_DENSE_VALUES:,} for a dense "
            "second moment; shrink them (--image-size), or use the low-rank eigen_images"
        )
    return size


def noise_variance(policy: Policy, shape: tuple[int, ...]) -> float:
    return sum(nodes.noise**2 * float(nodes.weights.sum()) for nodes in quadrature(policy, shape, 1))


def mean_and_variance(images: Tensor, policy: Policy, nodes: int = NODES) -> tuple[Tensor, Tensor]:
    """E[T(x)] and the variance of each of its pixels, both shaped like `images`."""
    shape = require_images(images)
    step = max(1, VALUES_AT_ONCE // math.prod(shape))
    mean, variance = torch.empty_like(images), torch.empty_like(images)
    for start in range(0, len(images), step):
        clean = by_pixel(images[start : start + step])
        first, second = torch.zeros_like(clean), torch.zeros_like(clean)
        for operator in operators(policy, shape, images.dtype, nodes):
            change = operator(clean) - clean  # small, so that the variance does not cancel
            first.add_(change, alpha=operator.weight)
            second.addcmul_(change, change, value=operator.weight)
        mean[start : start + step] = clean + first
        variance[start : start + step] = (second - first**2).clamp_min(0)
    return mean, variance.add_(noise_variance(policy, shape))


def covariance_factor(images: Tensor, policy: Policy, nodes: int = NODES) -> tuple[Tensor, Tensor]:
    """The mean view, and F shaped (N, nodes, C H W) with F^T F the covariance before any noise."""
    shape = require_images(images)
    count = sum(len(alternative.weights) for alternative in quadrature(policy, shape, nodes))
    if count * images.numel() > MAX_FACTOR_VALUES:
        raise UserError(
            f"{count:,} nodes for {len(images)} images of shape {shape} are over the limit of "
            f"{MAX_FACTOR_VALUES:,} values; use fewer images or fewer nodes"
        )
    views, weights, clean = images.new_empty(count, *images.shape), images.new_empty(count), by_pixel(images)
    for i, operator in enumerate(operators(policy, shape, images.dtype, nodes)):
        views[i], weights[i] = operator(clean), operator.weight
    mean = torch.tensordot(weights, views, 1)
    return mean, views.sub_(mean).flatten(2).mul_(weights.sqrt()[:, None, None]).transpose(0, 1)


def covariance(image: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """The (D, D) covariance of the views of one image (C, H, W), where D = C H W."""
    shape = require_images(image[None])
    require_dense(shape)
    factor = covariance_factor(image[None], policy, nodes)[1][0]
    result = factor.T @ factor
    result.diagonal().add_(noise_variance(policy, shape))
    return result


def leading_directions(factor: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The largest eigenvalues of F^T F, and their eigenvectors as rows."""
    count = min(count, *factor.shape)
    if min(factor.shape) <= 4 * count + 64:
        _, values, vectors = torch.linalg.svd(factor, full_matrices=False)
        return values[:count] ** 2, vectors[:count]
    with seeded(0):
        _, values, vectors = torch.svd_lowrank(factor, q=2 * count + 32, niter=6)
    return values[:count] ** 2, vectors.T[:count]


def eigen_images(image: Tensor, policy: Policy, count: int = 8, nodes: int = NODES) -> tuple[Tensor, Tensor]:
    """The covariance's leading eigenvalues (count,) and eigenvectors (count, C, H, W), without forming it.

    Fewer come back when the policy has fewer than `count` outcomes.
    """
    values, vectors = leading_directions(covariance_factor(image[None], policy, nodes)[1][0], count)
    return values + noise_variance(policy, tuple(image.shape)), vectors.reshape(-1, *image.shape)


def second_moment(images: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """The (D, D) mean over images of E[T(x) T(x)^T], as E[M G M^T] with G = X^T X / N."""
    shape = require_images(images)
    size = require_dense(shape)
    flat = images.flatten(1)
    gram = flat.T @ flat / len(flat)
    if terms_among(policy.parameters, Recolour):
        gram = by_pixel(gram.view(size, *shape))
        total = torch.zeros_like(gram)
        for operator in operators(policy, shape, images.dtype, nodes):
            total.add_(operator(transposed(operator(gram))), alpha=operator.weight)
    else:
        total = torch.zeros_like(gram)
        for block in blocks(policy, shape, images.dtype, nodes):
            block.add_warped(total, gram, shape)
    total = total.reshape(size, size)
    result = total.tril() + total.tril(-1).T
    result.diagonal().add_(noise_variance(policy, shape))
    return result


def pair_covariance(images: Tensor, policy: Policy, nodes: int = NODES) -> Tensor:
    """The (D, D) mean over images of E[(T(x) - x) (T(x) - x)^T] / 2: how a view strays from its clean image."""
    flat, mean = images.flatten(1), mean_and_variance(images, policy, nodes)[0].flatten(1)
    mixed = mean.T @ flat / len(flat)
    return (second_moment(images, policy, nodes) - mixed - mixed.T + flat.T @ flat / len(flat)) / 2
