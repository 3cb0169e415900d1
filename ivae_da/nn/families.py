"""The exponential families of the prior. Each latent has a density proportional to Q(z) exp(T(z) . lambda)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import pyro.distributions as dist
import torch
from torch import Tensor

from ivae_da.machine import seeded

FISHER_DRAWS = 256  # from which the Fisher information is estimated, for a family that gives no closed form


class Family(ABC):
    """An exponential family for one latent, with k sufficient statistics T and k natural parameters lambda.

    A location and a scale name each member. A subclass defines `statistics` and `natural`, and `distribution` unless
    its members are Gaussian.

    Attributes:
        has_location: Whether the condition sets the location. Otherwise the location is 0.
        has_scale: Whether the condition sets the scale. Otherwise the scale is 1.
    """

    has_location = False
    has_scale = True

    @property
    def statistic_names(self) -> Sequence[str]:
        """The names of the k sufficient statistics."""
        count = self.statistics(torch.ones(1)).shape[-1]
        return [f"T{number}" for number in range(1, count + 1)]

    def distribution(self, loc: Tensor, scale: Tensor) -> torch.distributions.Distribution:
        """Return the members with these locations and scales, both shaped (..., n)."""
        return dist.Normal(loc, scale)

    @abstractmethod
    def statistics(self, z: Tensor) -> Tensor:
        """Return the sufficient statistics T(z), shaped (..., n, k), of the latents (..., n)."""

    @abstractmethod
    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        """Return the natural parameters lambda, shaped (..., n, k), for locations and scales (..., n)."""

    def estimate(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """Fit a location and a scale, both (B, n), to each of B sets of K samples (B, K, n)."""
        loc, degrees_of_freedom = samples.mean(1), samples.shape[1] - 1
        if not self.has_location:
            loc, degrees_of_freedom = torch.zeros_like(loc), samples.shape[1]
        variance = (samples - loc[:, None]).square().sum(1) / degrees_of_freedom
        return loc, (variance + 1e-12).sqrt()

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        """Return a square root R of the Fisher information, shaped (..., n, k, k), so that R^T R = Cov T(z).

        R times a change of lambda gives that change in standard deviations of the latent.
        """
        with seeded(0):
            z = self.distribution(loc, scale).sample((FISHER_DRAWS,))
            statistics = self.statistics(z).movedim(0, -2)
        centred = statistics - statistics.mean(-2, keepdim=True)
        return torch.linalg.qr(centred, mode="r").R / math.sqrt(FISHER_DRAWS - 1)


class Gaussian(Family):
    """Gaussians whose mean and variance both depend on the condition, so T(z) = (z, z^2)."""

    statistic_names = ("z", "z^2")
    has_location = True

    def statistics(self, z: Tensor) -> Tensor:
        return torch.stack([z, z**2], -1)

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return torch.stack([loc / scale**2, -0.5 / scale**2], -1)

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        entries = [scale, 2 * loc * scale, torch.zeros_like(scale), math.sqrt(2) * scale**2]
        return torch.stack(entries, -1).unflatten(-1, (2, 2))


class GaussianMean(Family):
    """Gaussians of which only the mean depends on the condition, so T(z) = z."""

    statistic_names = ("z",)
    has_location = True
    has_scale = False

    def statistics(self, z: Tensor) -> Tensor:
        return z[..., None]

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (loc / scale**2)[..., None]

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return scale[..., None, None]


class GaussianVariance(Family):
    """Gaussians about zero whose variance depends on the condition, so T(z) = z^2."""

    statistic_names = ("z^2",)

    def statistics(self, z: Tensor) -> Tensor:
        return (z**2)[..., None]

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (-0.5 / scale**2)[..., None]

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (math.sqrt(2) * scale**2)[..., None, None]


class Laplace(Family):
    """Laplace distributions about zero whose scale depends on the condition, so T(z) = |z|."""

    statistic_names = ("|z|",)

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.TorchDistribution:
        return dist.Laplace(loc, scale)

    def statistics(self, z: Tensor) -> Tensor:
        return z.abs()[..., None]

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (-1 / scale)[..., None]

    def estimate(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        scale = samples.abs().mean(1) + 1e-6
        return torch.zeros_like(scale), scale

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return scale[..., None, None]


FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "gaussian-mean": GaussianMean(),
    "gaussian-variance": GaussianVariance(),
    "laplace": Laplace(),
}
