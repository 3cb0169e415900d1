"""Models that are written as a Pyro model and guide. Their parameters live in the module, not in Pyro's store."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import pyro
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import kl_divergence

from ivae_da.models.base import Batch, Model


class PyroModel(Model):
    """The loss is minus the ELBO, summed over every site of `model` and `guide`, with `poutine.scale` as a weight.

    A site's term is logged under its entry in `term_names`, or else under its own name.
    """

    term_names: ClassVar[dict[str, str]] = {}

    def model(self, batch: Batch) -> None:
        raise NotImplementedError

    def guide(self, batch: Batch) -> None:
        raise NotImplementedError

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
