"""The VAE whose prior is conditioned on the clean data point."""

import math
from typing import ClassVar

import pyro
from torch import Tensor, nn

from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.models.base import Batch
from ivae_da.models.builder import Builder
from ivae_da.models.conditional import ConditionalBuilder
from ivae_da.models.elbo import PyroModel, view_plates
from ivae_da.models.networks.layers import Network, Networks
from ivae_da.models.noise import Noise, first_scale
from ivae_da.models.posterior import Posterior, posterior_from
from ivae_da.models.priors.conditional import Prior

MAX_FULL_COVARIANCE = 16


class VAE(PyroModel):
    """z ~ p(z | x), a = decoder(z) + noise, with the guide q(z | a) seeing the view alone.

    Arguments:
        encoder: Gives n means and n log-scales, and for a full covariance n n more values.
    """

    term_names: ClassVar = {"a": "reconstruction", "z": "divergence"}

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, noise: Noise, prior: Prior, shape: tuple[int, ...]
    ) -> None:
        super().__init__()
        self.encoder, self.decoder, self.prior, self.noise, self.shape = encoder, decoder, prior, noise, shape
        self.latents = self.code = prior.size
        self.noise_shape = (prior.size,)

    def model(self, batch: Batch) -> None:
        prior = self.prior(batch.condition)
        with view_plates(batch):
            z = self.prior.to_raw(self.sample_latents(prior))
            decoded = self.decoder(z.flatten(0, 1)).reshape(*z.shape[:2], -1)
            observed = batch.views.transpose(0, 1).flatten(2)
            pyro.sample("a", self.noise(decoded), obs=observed)

    def guide(self, batch: Batch) -> None:
        outputs = self.encoder(batch.views.flatten(0, 1)).unflatten(0, batch.views.shape[:2]).transpose(0, 1)
        posterior = posterior_from(outputs, self.latents, batch.noise.transpose(0, 1))
        if self.prior.basis is not None:
            posterior = posterior.times(self.prior.basis, self.prior.log_volume())
        with view_plates(batch):
            self.regularise(posterior, self.sample_latents(posterior))

    def sample_latents(self, distribution: pyro.distributions.TorchDistribution) -> Tensor:
        return pyro.sample("z", distribution)

    def regularise(self, posterior: Posterior, z: Tensor) -> None:
        """A subclass adds its penalties here, with `pyro.factor`."""

    def encode(self, items: Tensor) -> Tensor:
        return self.encoder(items)[:, : self.latents]

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z).reshape(-1, *self.shape)

    def posterior(self, items: Tensor) -> Posterior:
        return posterior_from(self.encoder(items), self.latents)


def autoencoder(builder: Builder, networks: Networks, extra_outputs: int = 0) -> tuple[Network, Network, Noise]:
    """The encoder, decoder and noise of any VAE. Without a `noise` setting, the scale is learned."""
    settings, n = builder.settings, builder.network_latents
    scales = 1 if builder.is_images else math.prod(builder.shape)
    return (
        Network(builder.encoder or builder.new_encoder(networks, 2 * n + extra_outputs), settings.amp),
        Network(builder.decoder or builder.new_decoder(networks), settings.amp),
        Noise(settings.likelihood, settings.noise or first_scale(networks), scales if settings.noise is None else 0),
    )


class VAEBuilder(ConditionalBuilder):
    def check(self, data: Dataset, own_views: bool) -> None:
        if self.settings.prior == "views":
            raise UserError("--prior views needs --model flow")
        super().check(data, own_views)

    def model(self, data: Dataset | None) -> VAE:
        n, networks = self.settings.latents, self.networks(data)
        full_covariance = not self.is_images and n <= MAX_FULL_COVARIANCE and self.encoder is None
        parts = autoencoder(self, networks, n * n if full_covariance else 0)
        prior = self.network_prior(networks, learn_basis=full_covariance and self.settings.axes == "likelihood")
        return VAE(*parts, prior, self.shape)
