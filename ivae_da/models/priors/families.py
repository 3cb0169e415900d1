"""Exponential families for one latent: p(z) is proportional to Q(z) exp(T(z) . lambda)."""

import math
from abc import ABC, abstractmethod

import pyro.distributions as dist
import torch
from torch import Tensor


class Family(ABC):
    """Members are named by a location and a scale, of which a family may fix one."""

    kinds: tuple[str, ...]  # of the k sufficient statistics
    has_location = False
    has_scale = True

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.TorchDistribution:
        return dist.Normal(loc, scale)

    def estimate(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The location and scale that fit `samples`, shaped (B, K, n)."""
        loc, freedom = samples.mean(1), samples.shape[1] - 1
        if not self.has_location:
            loc, freedom = torch.zeros_like(loc), freedom + 1
        return loc, ((samples - loc[:, None]).square().sum(1) / freedom + 1e-12).sqrt()

    @abstractmethod
    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        """lambda, shaped (..., n, k)."""

    @abstractmethod
    def statistics(self, z: Tensor) -> Tensor:
        """T(z), shaped (..., n, k)."""

    @abstractmethod
    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        """R, shaped (..., n, k, k), with R^T R = Cov T(z). R d(lambda) measures a change in deviations."""


class Gaussian(Family):
    kinds = ("z", "z^2")
    has_location = True

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return torch.stack([loc / scale**2, -0.5 / scale**2], -1)

    def statistics(self, z: Tensor) -> Tensor:
        return torch.stack([z, z**2], -1)

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        entries = [scale, 2 * loc * scale, torch.zeros_like(scale), math.sqrt(2) * scale**2]
        return torch.stack(entries, -1).unflatten(-1, (2, 2))


class GaussianMean(Family):
    kinds = ("z",)
    has_location = True
    has_scale = False

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (loc / scale**2)[..., None]

    def statistics(self, z: Tensor) -> Tensor:
        return z[..., None]

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return scale[..., None, None]


class GaussianVariance(Family):
    kinds = ("z^2",)

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (-0.5 / scale**2)[..., None]

    def statistics(self, z: Tensor) -> Tensor:
        return (z**2)[..., None]

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (math.sqrt(2) * scale**2)[..., None, None]


class Laplace(Family):
    kinds = ("|z|",)

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.TorchDistribution:
        return dist.Laplace(loc, scale)

    def estimate(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        scale = samples.abs().mean(1) + 1e-6
        return torch.zeros_like(scale), scale

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (-1 / scale)[..., None]

    def statistics(self, z: Tensor) -> Tensor:
        return z.abs()[..., None]

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return scale[..., None, None]


FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "gaussian-mean": GaussianMean(),
    "gaussian-variance": GaussianVariance(),
    "laplace": Laplace(),
}
