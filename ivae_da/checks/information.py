"""How much each latent of a view tells about the condition: the clean item, or its label."""

import math

import torch
from torch import Tensor
from torch.distributions import Normal

from ivae_da.checks.subject import Evidence, Inquiry, Result
from ivae_da.models.base import Model
from ivae_da.models.latent_model import needs

PAIRS = 1000  # the most held-out pairs that are used. Each is scored under the condition of every other
CHUNK = 64  # conditions that go through the prior at once


@needs("prior")
def check_information(inquiry: Inquiry) -> Result:
    """Estimate each listed latent's mutual information with the condition, on held-out pairs."""
    condition, views, _ = inquiry.subject.pairs.draw(inquiry.rows[:PAIRS], 1, inquiry.model.prepare)
    nats = mutual_information(inquiry.model, condition, views[:, 0], inquiry.listed)
    return Result(evidence=Evidence(information=dict(zip(inquiry.listed, nats))))


@torch.no_grad()
def mutual_information(model: Model, condition: Tensor, views: Tensor, latents: list[int]) -> list[float]:
    """Estimate E log [p(z_i | x) / mean_j p(z_i | x_j)] in nats, for each of these delivered latents.

    `condition` and `views` are prepared, and both (N, ...). The estimate cannot exceed log N. A delivered latent mixes
    the prior's latents, so its conditional is taken to be the Gaussian with the same mean and variance.
    """
    prior = model.fitted_prior
    conditionals = [prior(chunk) for chunk in condition.split(CHUNK)]
    mean = torch.cat([part.mean for part in conditionals])
    variance = torch.cat([part.variance for part in conditionals])

    def delivered(z: Tensor) -> Tensor:
        return model.from_prior_axes(z)[:, latents]

    mixing = delivered(torch.eye(prior.size)) - delivered(torch.zeros(1, prior.size))
    location = delivered(mean)
    scale = (variance @ mixing**2).sqrt().clamp_min(1e-12)
    z = model.axes(model.encode(views))[:, latents]
    nats = []
    for i in range(len(latents)):
        if not mixing[:, i].any():  # a flow's residual, which the prior does not condition
            nats.append(0.0)
            continue
        log_density = Normal(location[:, i], scale[:, i]).log_prob(z[:, i, None])  # (views, conditions)
        estimate = float((log_density.diagonal() - log_density.logsumexp(1)).mean()) + math.log(len(z))
        nats.append(max(0.0, estimate))
    return nats
