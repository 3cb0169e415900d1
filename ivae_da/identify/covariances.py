"""Axes that are fixed by covariances alone, whichever linear map the latents came through."""

import itertools
import math

import torch
from torch import Tensor

RIDGE = 1e-6  # every direction gets this share of the others' variance, so that one can divide by a constant one
SWEEPS = 12  # the passes that `joint_diagonaliser` makes over all pairs of axes


def second_moment(rows: Tensor) -> Tensor:
    """Return the mean outer product (n, n) of rows (N, n), made positive definite."""
    moment = rows.T @ rows / len(rows)
    return moment + (RIDGE * moment.diagonal().mean() + 1e-20) * torch.eye(len(moment))


def ratio_axes(signal: Tensor, noise: Tensor) -> Tensor:
    """Solve the generalised eigenproblem of two covariances (n, n).

    The result W (n, n) has an axis in each column. Along each, the noise has unit variance. The signal's variance falls
    from the first column to the last.
    """
    whitener = torch.linalg.cholesky(noise).inverse().T
    return whitener @ torch.linalg.eigh(whitener.T @ signal @ whitener).eigenvectors.flip(1)


def logarithm(matrix: Tensor) -> Tensor:
    """Return the matrix logarithm of a covariance (n, n), in which ratios of variances are differences."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(RIDGE * values[-1] + 1e-30).log() @ vectors.T


def joint_diagonaliser(matrices: Tensor) -> Tensor:
    """Find the rotation R (n, n) that leaves least off the diagonals of R^T A R, for symmetric A (K, n, n).

    It takes Jacobi's rotations, two axes at a time (Cardoso and Souloumiac, 1996). Two axes that tie in one matrix
    are told apart by the others.
    """
    size = matrices.shape[1]
    rotation = torch.eye(size, dtype=matrices.dtype)
    for _ in range(SWEEPS):
        for i, j in itertools.combinations(range(size), 2):
            pair = rotation[:, [i, j]]
            rotation[:, [i, j]] = pair @ _jacobi_rotation(pair.T @ matrices @ pair)
    return rotation


def _jacobi_rotation(blocks: Tensor) -> Tensor:
    """Return the rotation (2, 2) that leaves the least sum of squares off the diagonals of blocks (K, 2, 2)."""
    gaps = blocks[:, 0, 0] - blocks[:, 1, 1]
    couplings = 2 * blocks[:, 0, 1]
    angle = math.atan2(2 * gaps @ couplings, gaps @ gaps - couplings @ couplings) / 4
    cos, sin = math.cos(angle), math.sin(angle)
    return blocks.new_tensor([[cos, -sin], [sin, cos]])


def varimax(loadings: Tensor) -> Tensor:
    """Find the rotation R (n, n) under which each column of `loadings @ R` (D, n) is large in few rows (Kaiser, 1958).

    Varimax maximises the variance of the squared loadings. Those are the diagonals of the rows' outer products, so it
    is a joint diagonalisation of the centred outer products.
    """
    outer_products = loadings[:, :, None] * loadings[:, None]
    return joint_diagonaliser(outer_products - outer_products.mean(0))
