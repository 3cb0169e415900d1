"""Principal axes under the decoder's metric, which are the same whatever linear map the latents came through.

J is the Jacobian of the decoded item, after a blur, with respect to the latents. Under the metric E[J^T J], the length
of a step in the latents is the typical size of the change that it makes to the item.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.identify.agreement import as_columns
from ivae_da.identify.sources import unmixing
from ivae_da.images import blurred
from ivae_da.settings import AXES_BLUR

ROWS_PER_POINT = 10  # the Jacobian is taken at one point for this many rows of latents
UNMIXED_ROWS = 5000
FEWEST_POINTS = 16  # but at no fewer points than this
DIFFERENCE_STEP = 0.02  # the step of a central difference, in standard deviations of the latent
VALUES_AT_ONCE = 1 << 20  # the most values that one call of the decoder returns


@dataclass
class Geometry:
    """Some latents, and how the decoded item of D values changes with them.

    Attributes:
        code: The latents, shaped (N, n).
        metric: E[J^T J], shaped (n, n).
        mean_jacobian: E[J]^T, shaped (n, D). Row i is the mean change that latent i makes to the item.
    """

    code: Tensor
    metric: Tensor
    mean_jacobian: Tensor

    def principal(self) -> Tensor:
        """Return the matrix W (n, n) for which `code @ W` holds the principal components under the metric."""
        root = torch.linalg.cholesky(self.metric)  # after this map, the metric is the Euclidean one
        covariance = torch.atleast_2d((self.code @ root).T.cov())
        return root @ torch.linalg.eigh(covariance).eigenvectors.flip(1)

    def independent(self) -> Tensor:
        """Return the matrix W (n, n) for which `code @ W` holds independent components, by maximum likelihood."""
        start = self.principal()
        components = self.code[:UNMIXED_ROWS] @ start
        return start @ unmixing(components, torch.zeros(len(components), dtype=torch.long))

    def normalised(self, matrix: Tensor) -> Tensor:
        """Rescale the axes W (n, n) so that a unit step along each changes the decoded item by unit length.

        Each axis gets the sign under which its mean change is skewed upwards, so that signs repeat between runs.
        """
        directions = matrix.inverse()  # row i is the step in the latents that raises the new latent i by 1
        lengths = (directions @ self.metric * directions).sum(1).sqrt()
        skews = (directions @ self.mean_jacobian).pow(3).sum(1)
        return matrix * lengths * torch.where(skews < 0, -1, 1)


@torch.no_grad()
def measure_geometry(z: Tensor, columns: Tensor, decode: Callable[[Tensor], Tensor], blur: float) -> Geometry:
    """Measure the geometry of some of the latents, by central differences at the first tenth of the rows.

    Arguments:
        z: All the latents, shaped (N, m), in a random order of the items.
        columns: The indices (n,) of the latents to measure.
        decode: Maps latents (B, m) to images (B, C, H, W) or vectors (B, D).
        blur: The deviation of the blur on images, as a share of their side.
    """
    points = z[: max(FEWEST_POINTS, len(z) // ROWS_PER_POINT)]
    size = len(columns)
    steps = DIFFERENCE_STEP * points[:, columns].std(0).clamp_min(1e-3)
    offsets = torch.where(columns[:, None] == torch.arange(z.shape[1]), steps[:, None], 0)  # (n, m)
    points_at_once = max(1, VALUES_AT_ONCE // (size * decode(points[:1]).numel()))

    metric = torch.zeros(size, size, dtype=torch.float64)
    mean_jacobian = torch.zeros(())
    for chunk in points.split(points_at_once):
        after = decode((chunk[:, None] + offsets).flatten(0, 1))
        before = decode((chunk[:, None] - offsets).flatten(0, 1))
        jacobians = blurred(after - before, blur).reshape(len(chunk), size, -1) / (2 * steps[:, None])  # each is J^T
        metric += (jacobians @ jacobians.mT).double().sum(0) / len(points)
        mean_jacobian = mean_jacobian + jacobians.sum(0).double() / len(points)
    ridge = 1e-6 * metric.trace() / size + 1e-20  # keeps the metric invertible when the decoder ignores a latent
    return Geometry(z[:, columns].double(), metric + ridge * torch.eye(size), mean_jacobian)


def principal_axes(latents: ArrayLike, decode: Callable[[Tensor], ArrayLike], blur: float = AXES_BLUR) -> np.ndarray:
    """Return the matrix W (n, n) that puts any model's latents into the axes of `--axes principal`, as `latents @ W`.

    These are the principal components under the metric E[J^T J], where J is the Jacobian of the decoded item. So the
    first axis is the one along which the decoded items vary most, and a unit step along any axis changes the item by
    unit length. Two models whose latents differ by an invertible linear map get the same axes.

    Arguments:
        latents: The latents of training items, shaped (N, n). Give them in a random order, since the Jacobian is taken
            at the first tenth of them.
        decode: Maps a float32 tensor of latents (B, n) to images (B, C, H, W) or vectors (B, D).
        blur: Images are blurred first by a Gaussian whose deviation is this share of their side, as with
            `--axes-blur`. Moving a stroke then counts for more than roughening its edge. Vectors are not blurred.
    """

    def decode_to_tensor(rows: Tensor) -> Tensor:
        return torch.as_tensor(decode(rows)).float()

    z = torch.from_numpy(as_columns(latents)).float()
    geometry = measure_geometry(z, torch.arange(z.shape[1]), decode_to_tensor, blur)
    return geometry.normalised(geometry.principal()).float().numpy()
