"""Axes that are fixed by covariances alone, whichever linear map the latents came through."""

import itertools
import math

import torch
from torch import Tensor

RIDGE = 1e-6  # of the mean variance, so that a direction in which nothing varies can be divided by
SWEEPS = 12


def second_moment(rows: Tensor) -> Tensor:
    """Return the mean outer product (n, n) of rows (N, n), made positive definite."""
    moment = rows.T @ rows / len(rows)
    return moment + (RIDGE * moment.diagonal().mean() + 1e-20) * torch.eye(len(moment))


def ratio_axes(signal: Tensor, noise: Tensor) -> Tensor:
    """Solve the generalised eigenproblem of two covariances (n, n).

    In the returned axes W, the noise has unit variance and the signal falls from the first column to the last.
    """
    whitener = torch.linalg.cholesky(noise).inverse().T
    return whitener @ torch.linalg.eigh(whitener.T @ signal @ whitener).eigenvectors.flip(1)


def logarithm(matrix: Tensor) -> Tensor:
    """Return the matrix logarithm of a covariance, in which ratios of variances are differences."""
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp_min(RIDGE * values[-1] + 1e-30).log() @ vectors.T


def joint_diagonaliser(matrices: Tensor) -> Tensor:
    """Find the rotation R (n, n) that leaves least off the diagonals of R^T A R, for symmetric A (K, n, n).

    It takes Jacobi's rotations, two axes at a time (Cardoso and Souloumiac, 1996). Two axes that tie in one matrix
    are told apart by the others.
    """
    size = matrices.shape[1]
    rotation = torch.eye(size, dtype=matrices.dtype)
    for _, (i, j) in itertools.product(range(SWEEPS), itertools.combinations(range(size), 2)):
        pair = rotation[:, [i, j]]
        blocks = pair.T @ matrices @ pair
        gaps, couplings = blocks[:, 0, 0] - blocks[:, 1, 1], 2 * blocks[:, 0, 1]
        angle = math.atan2(2 * gaps @ couplings, gaps @ gaps - couplings @ couplings) / 4
        cos, sin = math.cos(angle), math.sin(angle)
        rotation[:, [i, j]] = pair @ pair.new_tensor([[cos, -sin], [sin, cos]])
    return rotation


def varimax(loadings: Tensor) -> Tensor:
    """Find the rotation R (n, n) under which each column of `loadings @ R` is large in few rows (Kaiser, 1958)."""
    squares = loadings[:, :, None] * loadings[:, None]
    return joint_diagonaliser(squares - squares.mean(0))
