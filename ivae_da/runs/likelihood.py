"""How likely an item is under a run, and how sure its latents are.

The trained prior needs a condition, which a lone item lacks. In its place stands a mixture of Gaussians, with one
for each class or cluster of the run's summary.
"""

import math

import torch
from torch import Tensor
from torch.distributions import Normal

from ivae_da.data.stored import Items
from ivae_da.models.representation import Representation
from ivae_da.runs.summary import Summary


def log_likelihood(representation: Representation, summary: Summary, items: Items) -> Tensor:
    """In nats, for images in [0, 1] and for vectors in their own units."""
    axes, model = representation.axes, representation.model
    scales = summary.stds.hypot(summary.floor).clamp_min(1e-12)
    log_volume = axes.matrix.double().slogdet().logabsdet + representation.scaling.matrix.double().slogdet().logabsdet

    def log_prior(raw: Tensor, count: int) -> Tensor:
        """Of the first `count` raw latents."""
        places = axes.order.argsort()[:count]
        z, components = axes(raw)[:, places], zip(summary.centres[:, places], scales[:, places])
        parts = [Normal(loc, scale, validate_args=False).log_prob(z).sum(1) for loc, scale in components]
        return torch.stack(parts).logsumexp(0) - math.log(len(parts)) + float(log_volume)

    return representation.in_chunks(lambda chunk: model.log_density(representation.prepare(chunk), log_prior), items)


def uncertainty(representation: Representation, summary: Summary, items: Items) -> Tensor:
    axes, model = representation.axes, representation.model
    stds = representation.in_chunks(
        lambda chunk: model.uncertainty(representation.prepare(chunk), axes.matrix)[:, axes.order], items
    )
    return stds if summary.strays is None else stds.where(summary.strays == 0, summary.strays)
