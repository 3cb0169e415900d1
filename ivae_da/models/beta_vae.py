"""The baselines, beta-VAE (Higgins et al., 2017) and beta-TCVAE (Chen et al., 2018): no views, and raw axes."""

import math
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.models.distributions import Posterior
from ivae_da.models.priors import StandardPrior
from ivae_da.models.vae import PlainVAE
from ivae_da.settings import BetaSettings, Choices

GROUP = 64  # the estimate's cost is the square of this


class WeightedVAE(PlainVAE):
    """With a standard normal prior, and a term that counts `beta` times."""

    settings: BetaSettings
    usual_beta: float

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        return super().defaults(data, chosen) | {"policy": "none", "beta": cls.usual_beta}

    def remedy(self, data: Dataset) -> str:
        if self.settings.beta > 1:
            return "a high --beta costs error by design, so lower it if that matters"
        return super().remedy(data)

    def build(self, data: Dataset | None) -> None:
        self.assemble(self.autoencoder(self.networks(data)), StandardPrior(self.settings.latents))


class BetaVAE(WeightedVAE):
    """The whole divergence from the prior is weighted."""

    about, method, usual_beta = "A beta-VAE", "a beta-VAE (Higgins et al., 2017)", 4.0

    def sample_latents(self, distribution: TorchDistribution) -> Tensor:
        with poutine.scale(scale=self.settings.beta):
            return super().sample_latents(distribution)


class BetaTCVAE(WeightedVAE):
    """Of the divergence, only the total correlation is weighted."""

    about, method, usual_beta = "A beta-TCVAE", "a beta-TCVAE (Chen et al., 2018)", 6.0

    def regularise(self, posterior: Posterior, z: Tensor) -> None:
        groups = zip(*(values.split(GROUP, 1) for values in (z, posterior.loc, posterior.stddev)))
        estimate = torch.cat([total_correlation(*group) for group in groups], 1)
        pyro.factor("total_correlation", (self.settings.beta - 1) * estimate, has_rsample=True)


def total_correlation(z: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    """log q(z) - sum_i log q(z_i) at each draw, where q is the mixture of the B posteriors. All are (..., B, n)."""
    loc, scale = loc[..., None, :, :], scale[..., None, :, :]
    log_density = -0.5 * ((z[..., None, :] - loc) / scale).square() - scale.log()
    count, latents = z.shape[-2:]
    joint, marginals = log_density.sum(-1).logsumexp(-1), log_density.logsumexp(-2).sum(-1)
    return joint - marginals + (latents - 1) * math.log(count)
