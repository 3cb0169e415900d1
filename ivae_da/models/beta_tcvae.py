"""beta-TCVAE (Chen et al., 2018), as a baseline: of the divergence, only the total correlation counts `beta` times."""

import math

import pyro
import torch
from torch import Tensor

from ivae_da.models.beta_vae import BetaVAEBuilder, WeightedVAE
from ivae_da.models.posterior import Posterior

GROUP = 64  # the estimate's cost is the square of this


class BetaTCVAE(WeightedVAE):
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
