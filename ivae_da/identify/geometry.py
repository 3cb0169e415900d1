"""What latents do to the decoded item, and the principal axes that follow from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.identify.agreement import as_columns
from ivae_da.settings import AXES_BLUR

ROWS_A_POINT = 10
VALUES_AT_ONCE = 1 << 20


@dataclass
class Geometry:
    """All the latents (N, m), and E[J^T J] and E[J]^T for the blurred decoder as a function of the first n."""

    latents: Tensor
    metric: Tensor
    mean_jacobian: Tensor
    blur: float

    @property
    def code(self) -> Tensor:
        return self.latents[:, : len(self.metric)].double()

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
def measure_geometry(z: Tensor, size: int, decode: Callable[[Tensor], Tensor], blur: float) -> Geometry:
    """Of the first `size` columns of `z`, by central differences at a tenth of its rows."""
    points = z[: max(16, len(z) // ROWS_A_POINT)]
    steps = 0.02 * points[:, :size].std(0).clamp_min(1e-3)
    offsets = torch.eye(size, z.shape[1]) * steps[:, None]
    metric, mean = torch.zeros(size, size, dtype=torch.float64), torch.zeros(())
    for chunk in points.split(max(1, VALUES_AT_ONCE // (size * decode(points[:1]).numel()))):
        after, before = (decode((chunk[:, None] + side).flatten(0, 1)) for side in (offsets, -offsets))
        transposed = blurred(after - before, blur).reshape(len(chunk), size, -1) / (2 * steps[:, None])
        metric += (transposed @ transposed.mT).double().sum(0) / len(points)
        mean = mean + transposed.sum(0).double() / len(points)
    # The ridge keeps the map invertible when the decoder ignores a latent.
    return Geometry(z, metric + (1e-6 * metric.trace() / size + 1e-20) * torch.eye(size), mean, blur)


def blurred(items: Tensor, share: float) -> Tensor:
    """Images blurred by a share of the side, so that moving a stroke counts for more than roughening its edge."""
    if items.ndim != 4 or not share:
        return items
    offsets = [torch.arange(side)[:, None] - torch.arange(side) for side in items.shape[2:]]
    down, across = ((-0.5 * (offset / (share * min(items.shape[2:]))) ** 2).softmax(1) for offset in offsets)
    return down @ items @ across.T


def principal_axes(latents: ArrayLike, decode: Callable[[Tensor], ArrayLike], blur: float = AXES_BLUR) -> np.ndarray:
    """The matrix W for which `latents @ W` is in the axes of `--axes principal`. It gives any model our axes.

    Arguments:
        latents: Of training items in random order, shaped (N, n).
        decode: Maps a float32 tensor (B, n) to images (B, C, H, W) or vectors (B, D).
        blur: As `--axes-blur`.
    """
    z = torch.from_numpy(as_columns(latents)).float()
    geometry = measure_geometry(z, z.shape[1], lambda rows: torch.as_tensor(decode(rows)).float(), blur)
    return geometry.normalised(geometry.principal()).float().numpy()
