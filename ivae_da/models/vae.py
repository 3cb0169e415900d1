"""The VAE whose prior is conditioned on the clean item, the baselines with no condition, and what all VAEs share."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.distributions import TorchDistribution
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import kl_divergence

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models.architectures import Networks, first_scale
from ivae_da.models.base import Batch, LogPrior, Model
from ivae_da.models.conditional import Conditional
from ivae_da.nn.distributions import Noise, Posterior, fixed_noise, posterior_from
from ivae_da.nn.networks import Network
from ivae_da.nn.priors import Prior, StandardPrior
from ivae_da.settings import BetaSettings, Choices

MAX_FULL_COVARIANCE = 16
CITED = "a variational autoencoder (Kingma and Welling, 2014)"

GROUP = 64  # the estimate's cost is the square of this


class PyroModel(Model):
    """A Pyro model and guide, whose parameters live in the module and not in Pyro's store.

    The loss is minus the ELBO, summed over every site of `model` and `guide`, with `poutine.scale` as a weight.
    A site's term is logged under its entry in `term_names`, or else under its own name.
    """

    noise: Noise
    encoder_outputs = (2,)
    term_names: ClassVar[dict[str, str]] = {}

    def autoencoder(self, networks: Networks, extra_outputs: int = 0) -> tuple[Network, Network, Noise]:
        """The encoder, the decoder and the noise. Without a `noise` setting, its scale is learned."""
        settings, scales = self.settings, 1 if self.is_images else math.prod(self.shape)
        encoder = self.custom.encoder or self.new_encoder(networks, 2 * self.network_latents + extra_outputs)
        decoder = self.custom.decoder or networks.decoder(settings.width, settings.depth)
        noise = Noise(settings.likelihood, settings.noise or first_scale(networks), 0 if settings.noise else scales)
        return Network(encoder, settings.amp), Network(decoder, settings.amp), noise

    def model(self, batch: Batch) -> None:
        raise NotImplementedError

    def guide(self, batch: Batch) -> None:
        raise NotImplementedError

    def posterior(self, items: Tensor) -> Posterior:
        """q(z | item), in raw axes."""
        raise NotImplementedError

    def decode_as_trained(self, z: Tensor) -> Tensor:
        """The likelihood's centre, which `decode` may draw more finely."""
        return self.decode(z)

    def log_density(self, items: Tensor, log_prior: LogPrior) -> Tensor:
        """The ELBO, with no weight on any term."""
        posterior, n, terms = self.posterior(items), self.settings.latents, []
        for noise in fixed_noise(n):
            z = posterior.loc + posterior.full_root() @ noise
            terms.append(self.noise(self.decode_as_trained(z).flatten(1)).log_prob(items.flatten(1)) + log_prior(z, n))
        return torch.stack(terms).mean(0) + posterior.log_volume + n * math.log(2 * math.pi * math.e) / 2

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        return self.posterior(items).times(matrix, 0.0).stddev

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        return self.uncertainty(items, matrix).square().mean(0).sqrt()

    def stated_noise(self) -> tuple[str, float]:
        return self.settings.likelihood.capitalize(), float(
            self.noise.log_scale.detach().exp().mean()
        ) + self.noise.least

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        # Pyro's ELBO classes return one number and wait for the device, so read the traces directly.
        guide_trace = poutine.trace(self.guide).get_trace(batch)
        guide = _sample_sites(guide_trace)
        model = _sample_sites(poutine.trace(poutine.replay(self.model, guide_trace)).get_trace(batch))
        costs = [(site, _cost(site, guide.get(name))) for name, site in model.items()]
        costs += [(site, site["fn"].log_prob(site["value"])) for name, site in guide.items() if name not in model]
        terms: dict[str, Tensor] = {}
        for site, cost in costs:
            name = self.term_names.get(site["name"], site["name"])
            term = cost.sum() * (site["scale"] / batch.views.shape[:2].numel())
            terms[name] = terms[name] + term if name in terms else term
        return terms


@contextmanager
def view_plates(batch: Batch) -> Iterator[None]:
    """Sites inside have the batch shape (K, B)."""
    with pyro.plate("points", len(batch.views), dim=-1), pyro.plate("views", batch.views.shape[1], dim=-2):
        yield


def _sample_sites(trace: poutine.Trace) -> dict[str, Any]:
    nodes: dict[str, Any] = trace.nodes
    return {name: site for name, site in nodes.items() if site["type"] == "sample" and not site_is_subsample(site)}


def _cost(site: dict[str, Any], guided: dict[str, Any] | None) -> Tensor:
    """-log p of an observation. For a latent, the exact divergence where torch has one, and else its estimate."""
    if guided is None:
        return -site["fn"].log_prob(site["value"])
    try:
        return kl_divergence(guided["fn"], site["fn"])
    except NotImplementedError:
        return guided["fn"].log_prob(guided["value"]) - site["fn"].log_prob(site["value"])


class PlainVAE(PyroModel):
    """z ~ p(z | condition), a = decoder(z) + noise, with the guide q(z | a) seeing the view alone."""

    term_names: ClassVar = {"a": "reconstruction", "z": "divergence"}

    def assemble(self, parts: tuple[Network, Network, Noise], prior: Prior) -> None:
        self.encoder, self.decoder, self.prior, self.noise = *parts[:2], prior, parts[2]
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
        posterior = posterior_from(outputs, self.prior.size, batch.noise.transpose(0, 1))
        if self.prior.basis is not None:
            posterior = posterior.times(self.prior.basis, self.prior.log_volume())
        with view_plates(batch):
            self.regularise(posterior, self.sample_latents(posterior))

    def sample_latents(self, distribution: pyro.distributions.TorchDistribution) -> Tensor:
        return pyro.sample("z", distribution)

    def regularise(self, posterior: Posterior, z: Tensor) -> None:
        """A subclass adds its penalties here, with `pyro.factor`."""

    def encode(self, items: Tensor) -> Tensor:
        return self.encoder(items)[:, : self.prior.size]

    def decode(self, z: Tensor) -> Tensor:
        return self.decoder(z).reshape(-1, *self.shape)

    def posterior(self, items: Tensor) -> Posterior:
        return posterior_from(self.encoder(items), self.prior.size)


class VAE(Conditional, PlainVAE):
    about = "A VAE"
    axes_methods = ("principal", "common", "likelihood", "pairs", "raw")

    @property
    def method(self) -> str:  # type: ignore[override]
        return CITED + self.conditioning

    def check(self, data: Dataset, own_views: bool) -> None:
        if self.settings.preset:
            raise UserError(f"--preset {self.settings.preset} is a flow; drop it or --model")
        if self.settings.prior != "network":
            raise UserError(f"--prior {self.settings.prior} needs --model flow")
        super().check(data, own_views)

    def build(self, data: Dataset | None) -> None:
        n, networks = self.settings.latents, self.networks(data)
        full_covariance = not self.is_images and n <= MAX_FULL_COVARIANCE and self.custom.encoder is None
        parts = self.autoencoder(networks, n * n if full_covariance else 0)
        self.assemble(parts, self.network_prior(networks, full_covariance and self.settings.axes == "likelihood"))


class WeightedVAE(PlainVAE):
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
