"""beta-VAE (Higgins et al., 2017), as a baseline: a standard prior, no views and raw axes."""

from typing import Any, ClassVar

from pyro import poutine
from pyro.distributions import TorchDistribution
from torch import Tensor

from ivae_da.data import Dataset
from ivae_da.models.builder import Builder
from ivae_da.models.defaults import data_defaults
from ivae_da.models.vae import VAE, autoencoder
from ivae_da.priors.conditional import StandardPrior
from ivae_da.settings.choices import Choices
from ivae_da.settings.models import BetaSettings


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
