"""The families that train `nn.IVAE`: the iVAE, and the two baselines. Also what every family of VAEs shares."""

import math
from typing import Any, cast

import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models.architectures import Networks, networks_for
from ivae_da.models.base import Batch, Model
from ivae_da.models.conditional import ConditionalModel
from ivae_da.models.latent_model import LogPrior
from ivae_da.nn import IVAE, BetaTCVAE, EquivariantVAE, Likelihood, Prior, StandardPrior
from ivae_da.nn.distributions import Posterior, fixed_draws
from ivae_da.nn.networks import Network
from ivae_da.settings import BetaSettings, Choices

MAX_FULL_COVARIANCE = 16  # latents of vectors, up to which the posterior has a full covariance
VAE_CITED = "a variational autoencoder (Kingma and Welling, 2014)"


class VariationalModel(Model):
    """A family whose module has an encoder with a Gaussian posterior, a decoder and a likelihood."""

    encoder_outputs = (2,)
    module: IVAE | EquivariantVAE

    def check(self, data: Dataset, custom_views: bool) -> None:
        if self.settings.noise == 0:
            raise UserError(
                "in a VAE, --noise is the scale of the likelihood, which has no density at 0, and no noise is added to "
                "the items; drop it, or use --model flow"
            )
        super().check(data, custom_views)

    def autoencoder(self, networks: Networks, extra_outputs: int = 0) -> tuple[Network, Network, Likelihood]:
        """Build the encoder, the decoder and the likelihood. Without a `noise` setting, its scale is learned."""
        settings = self.settings
        encoder = self.custom.encoder or networks.encoder(2 * self.network_latents + extra_outputs)
        decoder = self.custom.decoder or networks.decoder()
        if settings.noise:
            likelihood = Likelihood(settings.likelihood, settings.noise)
        else:
            scales = 1 if self.is_images else math.prod(self.shape)
            likelihood = Likelihood(settings.likelihood, networks.first_noise_scale(), scales)
        return Network(encoder, settings.amp), Network(decoder, settings.amp, self.shape), likelihood

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        x, views, _, draws = batch.flat()
        return cast(IVAE, self.module).loss(x, views, draws)

    @property
    def noise_shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return (self.network_latents,)

    @property
    def prior(self) -> Prior:  # type: ignore[override]
        """The trained prior."""
        return self.module.prior

    def encode(self, items: Tensor) -> Tensor:
        return self.module.encode(items)

    def decode(self, z: Tensor) -> Tensor:
        """Return the prepared items for raw latents (B, n)."""
        return self.module.decode(z)

    def decode_as_trained(self, z: Tensor) -> Tensor:
        """Return the likelihood's means for raw latents (B, n), which `decode` may draw more finely."""
        return self.decode(z)

    def posterior(self, items: Tensor) -> Posterior:
        return self.module.posterior(items)

    def log_density(self, items: Tensor, log_prior: LogPrior) -> Tensor:
        """Return the ELBO (B,), with no weight on any term."""
        posterior, latents = self.posterior(items), self.settings.latents
        log_joints = []
        for draw in fixed_draws(latents):
            z = posterior.loc + posterior.full_root() @ draw
            likelihood = self.module.likelihood(self.decode_as_trained(z), len(self.shape))
            log_joints.append(likelihood.log_prob(items) + log_prior(z, latents))
        return torch.stack(log_joints).mean(0) + posterior.log_volume + latents * math.log(2 * math.pi * math.e) / 2

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        return self.posterior(items).times(matrix, 0.0).stddev

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Return the posterior's typical deviation (n,)."""
        return self.uncertainty(items, matrix).square().mean(0).sqrt()

    def stated_noise(self) -> tuple[str, float]:
        likelihood = self.module.likelihood
        return likelihood.law.capitalize(), float(likelihood.scale.detach().mean())


class IVAEModel(ConditionalModel, VariationalModel):
    """`--model vae`: the VAE whose prior is conditioned on the clean item or on its label."""

    about = "An identifiable VAE"
    axes_methods = ("principal", "common", "independent", "likelihood", "pairs", "raw")

    @property
    def method(self) -> str:  # type: ignore[override]
        """The model and its prior in a few words, with references."""
        return VAE_CITED + self.prior_words

    def check(self, data: Dataset, custom_views: bool) -> None:
        if self.settings.preset:
            raise UserError(f"--preset {self.settings.preset} is a flow; drop it or --model")
        if self.settings.prior != "network":
            raise UserError(f"--prior {self.settings.prior} needs --model flow")
        super().check(data, custom_views)

    def build(self, data: Dataset | None) -> None:
        latents = self.settings.latents
        networks = networks_for(self, latents, data)
        # A diagonal posterior favours orthogonal decoders, which the sources of vectors need not have.
        has_full_covariance = not self.is_images and latents <= MAX_FULL_COVARIANCE and self.custom.encoder is None
        encoder, decoder, likelihood = self.autoencoder(networks, latents**2 if has_full_covariance else 0)
        prior = self.network_prior(networks, learn_basis=has_full_covariance and self.settings.axes == "likelihood")
        self.module = IVAE(encoder, decoder, prior, likelihood)


class BaselineModel(VariationalModel):
    """A baseline, with no views, a standard normal prior, raw axes, and a term that counts `beta` times."""

    settings: BetaSettings
    usual_beta: float

    @classmethod
    def defaults(cls, data: Dataset, chosen: Choices) -> dict[str, Any]:
        return super().defaults(data, chosen) | {"policy": "none", "beta": cls.usual_beta}

    def remedy(self, data: Dataset) -> str:
        if self.settings.beta > 1:
            return "a high --beta costs error by design, so lower it if that matters"
        return super().remedy(data)


class BetaVAEModel(BaselineModel):
    """`--model beta-vae`, which weights the whole divergence from the prior."""

    about = "A beta-VAE"
    method = "a beta-VAE (Higgins et al., 2017)"
    usual_beta = 4.0

    def build(self, data: Dataset | None) -> None:
        latents = self.settings.latents
        encoder, decoder, likelihood = self.autoencoder(networks_for(self, latents, data))
        self.module = IVAE(encoder, decoder, StandardPrior(latents), likelihood, self.settings.beta)


class BetaTCVAEModel(BaselineModel):
    """`--model beta-tcvae`, which weights only the total correlation within that divergence."""

    about = "A beta-TCVAE"
    method = "a beta-TCVAE (Chen et al., 2018)"
    usual_beta = 6.0

    def build(self, data: Dataset | None) -> None:
        latents = self.settings.latents
        encoder, decoder, likelihood = self.autoencoder(networks_for(self, latents, data))
        self.module = BetaTCVAE(encoder, decoder, latents, likelihood, self.settings.beta)
