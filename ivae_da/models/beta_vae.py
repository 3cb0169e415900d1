"""The baselines, beta-VAE (Higgins et al., 2017) and beta-TCVAE (Chen et al., 2018): no views, and raw axes."""

import math
from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor

from ivae_da.data import Dataset
from ivae_da.models.builder import Builder
from ivae_da.models.posterior import Posterior
from ivae_da.models.priors.conditional import StandardPrior
from ivae_da.models.recipes import data_defaults
from ivae_da.models.vae import VAE, autoencoder
from ivae_da.settings.choices import Choices
from ivae_da.settings.models import BetaSettings

GROUP = 64  # the estimate's cost is the square of this


class WeightedVAE(VAE):
    def __init__(self, *parts: Any, beta: float) -> None:
        super().__init__(*parts)
        self.beta = beta


class BetaVAE(WeightedVAE):
    """The divergence from the prior counts `beta` times."""

    def sample_latents(self, distribution: TorchDistribution) -> Tensor:
        with poutine.scale(scale=self.beta):
            return super().sample_latents(distribution)


class BetaVAEBuilder(Builder[BetaSettings]):
    kind: ClassVar[type[WeightedVAE]] = BetaVAE
    beta: ClassVar[float] = 4.0

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        return {**data_defaults(data, chosen), "policy": "none", "axes": "raw", "beta": cls.beta}

    def remedy(self, data: Dataset) -> str:
        return (
            "a high --beta costs error by design, so lower it if that matters"
            if self.settings.beta > 1
            else super().remedy(data)
        )

    def model(self, data: Dataset | None) -> VAE:
        prior = StandardPrior(self.settings.latents)
        return self.kind(*autoencoder(self, self.networks(data)), prior, self.shape, beta=self.settings.beta)


class BetaTCVAE(WeightedVAE):
    """Of the divergence, only the total correlation counts `beta` times."""

    def regularise(self, posterior: Posterior, z: Tensor) -> None:
        groups = zip(*(values.split(GROUP, 1) for values in (z, posterior.loc, posterior.stddev)))
        estimate = torch.cat([total_correlation(*group) for group in groups], 1)
        pyro.factor("total_correlation", (self.beta - 1) * estimate, has_rsample=True)


def total_correlation(z: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    """log q(z) - sum_i log q(z_i) at each draw, where q is the mixture of the B posteriors. All are (..., B, n)."""
    loc, scale = loc[..., None, :, :], scale[..., None, :, :]
    log_density = -0.5 * ((z[..., None, :] - loc) / scale).square() - scale.log()
    count, latents = z.shape[-2:]
    joint, marginals = log_density.sum(-1).logsumexp(-1), log_density.logsumexp(-2).sum(-1)
    return joint - marginals + (latents - 1) * math.log(count)


class BetaTCVAEBuilder(BetaVAEBuilder):
    kind = BetaTCVAE
    beta = 6.0
