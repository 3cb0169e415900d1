"""The VAE, as a Pyro model and guide. Its parameters live in the module, not in Pyro's global store."""

from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn
from torch.distributions import kl_divergence

from ivae_da.models.base import Model
from ivae_da.models.layers import soft_clamp
from ivae_da.models.noise import Noise
from ivae_da.models.posterior import Posterior
from ivae_da.models.prior import MAX_LOG_SCALE, Prior

LOG_SCALE_START = -2.0  # a narrow first posterior lets the decoder see the latents from the first step


class VAE(Model):
    """z ~ p(z | x), a = decoder(z) + noise, with the guide q(z | a) seeing the view alone.

    Arguments:
        encoder: Gives n means and n log-scales, and for a full covariance n n more values.
    """

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, prior: Prior, noise: Noise, shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.prior, self.noise, self.shape = encoder, decoder, prior, noise, shape
        self.latents = self.code = prior.size
        self.noise_shape = (prior.size,)

    def model(self, condition: Tensor, views: Tensor, noise: Tensor | None = None) -> None:
        prior = self.prior(condition)
        with pyro.plate("points", len(condition), dim=-1), pyro.plate("views", views.shape[1], dim=-2):
            z = self.prior.to_raw(pyro.sample("z", prior))
            decoded = self.decoder(z.flatten(0, 1)).reshape(*z.shape[:2], -1)
            pyro.sample("a", self.noise(decoded), obs=views.transpose(0, 1).flatten(2))

    def guide(self, condition: Tensor, views: Tensor, noise: Tensor | None = None) -> None:
        outputs = self.encoder(views.flatten(0, 1)).unflatten(0, views.shape[:2]).transpose(0, 1)
        posterior = self.posterior(outputs, None if noise is None else noise.transpose(0, 1))
        if self.prior.basis is not None:
            posterior = posterior.times(self.prior.basis, self.prior.log_volume())
        with pyro.plate("points", len(condition), dim=-1), pyro.plate("views", views.shape[1], dim=-2):
            pyro.sample("z", posterior)

    def forward(self, condition: Tensor, views: Tensor, noise: Tensor) -> dict[str, Tensor]:
        # Pyro's ELBO classes return one number and wait for the device, so read the traces directly.
        guide: Any = poutine.trace(self.guide).get_trace(condition, views, noise)
        sites: Any = poutine.trace(poutine.replay(self.model, guide)).get_trace(condition, views).nodes
        return {
            "reconstruction": -sites["a"]["fn"].log_prob(sites["a"]["value"]).mean(),
            "divergence": kl_divergence(guide.nodes["z"]["fn"], sites["z"]["fn"]).mean(),
        }

    def posterior(self, outputs: Tensor, noise: Tensor | None = None) -> Posterior:
        n = self.latents
        loc, log_scale, mixing = outputs.split([n, n, outputs.shape[-1] - 2 * n], -1)
        log_scale = soft_clamp(log_scale + LOG_SCALE_START, MAX_LOG_SCALE)
        root = log_scale.exp()
        if mixing.shape[-1]:
            unit = mixing.unflatten(-1, (n, n)).tril(-1) + torch.eye(n, dtype=loc.dtype, device=loc.device)
            root = unit * root[..., None, :]
        return Posterior(loc, root, log_scale.sum(-1), noise)

    def encode(self, items: Tensor) -> Tensor:
        return self.encoder(items)[:, : self.latents]

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z).reshape(-1, *self.shape)

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        return self.posterior(self.encoder(items)).times(matrix, 0.0).stddev.square().mean(0).sqrt()
