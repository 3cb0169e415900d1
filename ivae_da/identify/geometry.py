"""What latents do to the decoded item: the principal axes that follow from it, and whether it is readable."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import cosine_similarity, interpolate

from ivae_da.data.dataset import as_float
from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError
from ivae_da.identify.agreement import as_columns
from ivae_da.images import blurred
from ivae_da.settings import AXES_BLUR

ROWS_A_POINT, FEWEST_POINTS = 10, 16
VALUES_AT_ONCE = 1 << 20

TOP_READ = 24
BUMPS, RIDGE = 7, 1e-3
SHARED, MOVES = 0.85, 0.2


@dataclass
class Geometry:
    """Some latents (N, n), with E[J^T J] and E[J]^T for the blurred decoder as a function of them."""

    code: Tensor
    metric: Tensor
    mean_jacobian: Tensor

    def principal(self) -> Tensor:
        """The map that whitens by the metric, then takes the principal components."""
        root = torch.linalg.cholesky(self.metric)
        return root @ torch.linalg.eigh(torch.atleast_2d((self.code @ root).T.cov())).eigenvectors.flip(1)

    def normalised(self, matrix: Tensor) -> Tensor:
        """The same axes, in which a unit step changes the decoded item by unit length, with repeatable signs."""
        directions = matrix.inverse()
        lengths = (directions @ self.metric * directions).sum(1).sqrt()
        return matrix * lengths * torch.where((directions @ self.mean_jacobian).pow(3).sum(1) < 0, -1, 1)


@torch.no_grad()
def measure_geometry(z: Tensor, columns: Tensor, decode: Callable[[Tensor], Tensor], blur: float) -> Geometry:
    """Of these columns of `z`, by central differences at a tenth of its rows."""
    points, size = z[: max(FEWEST_POINTS, len(z) // ROWS_A_POINT)], len(columns)
    steps = 0.02 * points[:, columns].std(0).clamp_min(1e-3)
    offsets = (columns[:, None] == torch.arange(z.shape[1])) * steps[:, None]
    metric, mean = torch.zeros(size, size, dtype=torch.float64), torch.zeros(())
    for chunk in points.split(max(1, VALUES_AT_ONCE // (size * decode(points[:1]).numel()))):
        after, before = (decode((chunk[:, None] + side).flatten(0, 1)) for side in (offsets, -offsets))
        transposed = blurred(after - before, blur).reshape(len(chunk), size, -1) / (2 * steps[:, None])
        metric += (transposed @ transposed.mT).double().sum(0) / len(points)
        mean = mean + transposed.sum(0).double() / len(points)
    # The ridge keeps the map invertible when the decoder ignores a latent.
    return Geometry(z[:, columns].double(), metric + (1e-6 * metric.trace() / size + 1e-20) * torch.eye(size), mean)


def principal_axes(latents: ArrayLike, decode: Callable[[Tensor], ArrayLike], blur: float = AXES_BLUR) -> np.ndarray:
    """The matrix W for which `latents @ W` is in the axes of `--axes principal`. It gives any model our axes.

    Arguments:
        latents: Of training items in random order, shaped (N, n).
        decode: Maps a float32 tensor (B, n) to images (B, C, H, W) or vectors (B, D).
        blur: As `--axes-blur`.
    """
    z = torch.from_numpy(as_columns(latents)).float()
    geometry = measure_geometry(z, torch.arange(z.shape[1]), lambda rows: torch.as_tensor(decode(rows)).float(), blur)
    return geometry.normalised(geometry.principal()).float().numpy()


@dataclass
class Readable:
    """For each latent, `shared` is how well the other classes foretell its change, and `moves` how large that is."""

    shared: np.ndarray
    moves: np.ndarray

    @property
    def count(self) -> int:
        return int(((self.shared >= SHARED) & (self.moves >= MOVES)).sum())


@torch.no_grad()
def readable(
    latents: ArrayLike, labels: ArrayLike, decode: Callable[[Tensor], ArrayLike], images: ArrayLike, top: int = TOP_READ
) -> Readable:
    """Score the `top` latents, from each class's mean code and in units of its standard deviations.

    Arguments:
        latents: Of held-out items, shaped (N, n), with their `labels`.
        decode: Maps a float32 tensor (B, n) to images (B, C, H, W).
        images: The items themselves, whose mean pixel is the unit of `moves`.
    """
    z, classes = torch.from_numpy(as_columns(latents)).float(), as_array(labels)
    groups = [z[classes == label] for label in np.unique(classes)] if len(classes) == len(z) else []
    if len(groups := [group for group in groups if len(group) > 1]) < 2:
        raise UserError("give a label for each row of latents, and two or more classes with two or more items each")
    means, stds = (torch.stack([take(group, 0) for group in groups]) for take in (torch.mean, torch.std))

    def pictures(latent: int, reach: float) -> Tensor:
        return torch.as_tensor(decode(means + reach * stds * (torch.arange(z.shape[1]) == latent))).clamp(0, 1).float()

    motion = SharedMotion(pictures(0, 0))
    shared, moves, unit = [], [], float(as_float(torch.as_tensor(as_array(images))).float().mean())
    for latent in range(min(top, z.shape[1])):
        shared.append(motion.foretold(pictures(latent, 0.5) - pictures(latent, -0.5)))
        moves.append(float((pictures(latent, 2) - pictures(latent, -2)).abs().mean()) / unit)
    return Readable(np.array(shared), np.array(moves))


class SharedMotion:
    """Explains changes of K pictures (K, C, H, W) as one smooth motion of them all, with thickening and brightening."""

    def __init__(self, pictures: Tensor) -> None:
        pictures = _blurred(pictures)
        bumps = _bumps(*pictures.shape[2:])[:, None]
        y, x = (each[:, None] for each in torch.gradient(pictures, dim=(2, 3)))
        self.slopes = torch.cat([x, y], 1).double()
        self.terms = torch.cat([bumps * x, bumps * y, torch.hypot(x, y), pictures[:, None]], 1).flatten(2).double()
        normals = self.terms @ self.terms.mT
        others = normals.sum(0) - normals
        ridge = RIDGE * others.diagonal(0, 1, 2)[:, :-2].mean(1).clamp_min(1e-20)
        self.others = others + ridge[:, None, None] * torch.eye(others.shape[1])  # the normal equations, less each one

    def foretold(self, changes: Tensor) -> float:
        """Return the mean cosine between each picture's change and what the motion of the others predicts."""
        changes = _blurred(changes).flatten(1).double()
        moments = self.terms @ changes[..., None]
        weights = torch.linalg.solve(self.others, moments.sum(0) - moments)
        return float(cosine_similarity((self.terms.mT @ weights)[..., 0], changes, eps=1e-12).mean())

    def likeness(self, changes: Tensor, field: Tensor) -> float:
        """Return the mean cosine between each picture's change and what the displacement `field` (2, h, w) does."""
        field = interpolate(field[None], self.slopes.shape[-2:], mode="bilinear")[:, :, None]
        moved = -(field * self.slopes).sum(1).flatten(1)
        return float(cosine_similarity(moved, _blurred(changes).flatten(1).double(), eps=1e-12).mean())


def _blurred(images: Tensor) -> Tensor:
    return blurred(images, 1 / min(images.shape[2:]))


def _bumps(height: int, width: int) -> Tensor:
    """Return Gaussian bumps (BUMPS^2, H, W) on a lattice."""
    down, across = (
        (-0.5 * ((torch.arange(side) + 0.5) * BUMPS / side - torch.arange(BUMPS)[:, None] - 0.5).square()).exp()
        for side in (height, width)
    )
    return torch.einsum("ih,jw->ijhw", down, across).flatten(0, 1)
