"""Models that are written as a Pyro model and guide. Their parameters live in the module, not in Pyro's store."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import pyro
import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import kl_divergence

from ivae_da.models.base import Batch, LogPrior, Model, fixed_noise
from ivae_da.models.noise import Noise
from ivae_da.models.posterior import Posterior


class PyroModel(Model):
    """The loss is minus the ELBO, summed over every site of `model` and `guide`, with `poutine.scale` as a weight.

    A site's term is logged under its entry in `term_names`, or else under its own name.
    """

    noise: Noise
    term_names: ClassVar[dict[str, str]] = {}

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
        posterior, terms = self.posterior(items), []
        for noise in fixed_noise(self.latents):
            z = posterior.loc + posterior.full_root() @ noise
            terms.append(
                self.noise(self.decode_as_trained(z).flatten(1)).log_prob(items.flatten(1)) + log_prior(z, self.latents)
            )
        return torch.stack(terms).mean(0) + posterior.log_volume + self.latents * math.log(2 * math.pi * math.e) / 2

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        return self.posterior(items).times(matrix, 0.0).stddev

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        return self.uncertainty(items, matrix).square().mean(0).sqrt()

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
