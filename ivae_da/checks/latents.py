"""The table of latents, with how much each tells about the condition."""

import math

import torch
from torch import Tensor
from torch.distributions import Normal

from ivae_da.checks.findings import Check, Latent
from ivae_da.checks.subject import MAX_LISTED, Inquiry
from ivae_da.models.representation import Representation
from ivae_da.runs.summary import TOP


def list_latents(inquiry: Inquiry, check: Check) -> None:
    subject, summary = inquiry.subject, inquiry.summary
    informative = summary.informative.tolist()
    listed = [i for i in range(len(informative)) if i < TOP or informative[i] or i in subject.trained.pinned.values()][
        :MAX_LISTED
    ]
    condition, views, _ = subject.pairs.draw(inquiry.rows[:1000], 1, subject.trained.prepare)
    information = mutual_information(subject.trained, condition, views[:, 0], listed)
    names = {place: name for name, place in subject.trained.pinned.items()}
    roles = subject.trained.roles
    check.latents = [
        Latent(
            i,
            float(summary.spectrum[i]),
            informative[i],
            nats,
            pinned=names.get(i),
            role=roles[i],
            does=summary.shape_names.get(i),
        )
        for i, nats in zip(listed, information)
    ]


@torch.no_grad()
def mutual_information(
    representation: Representation, condition: Tensor, views: Tensor, latents: list[int]
) -> list[float]:
    """E log p(z_i | x) / mean_j p(z_i | x_j) in nats, for the given delivered latents; at most log of the rows.

    A delivered latent mixes the prior's, so its conditional is taken as the Gaussian with its mean and variance.
    """
    prior, axes = representation.prior, representation.axes
    fitted = [prior(chunk) for chunk in condition.split(64)]
    mean, variance = torch.cat([part.mean for part in fitted]), torch.cat([part.variance for part in fitted])

    def delivered(z: Tensor) -> Tensor:
        return representation.from_prior_axes(z)[:, latents]

    mixing = delivered(torch.eye(prior.size)) - delivered(torch.zeros(1, prior.size))
    loc, scale = delivered(mean), (variance @ mixing**2).sqrt()
    z = axes(representation.model.encode(views))[:, latents]
    result = []
    for i in range(len(latents)):
        if not mixing[:, i].any():  # a flow's residual, which the prior does not condition
            result.append(0.0)
            continue
        log_density = Normal(loc[:, i], scale[:, i].clamp_min(1e-12)).log_prob(z[:, i, None])
        result.append(max(0.0, float((log_density.diagonal() - log_density.logsumexp(1)).mean()) + math.log(len(z))))
    return result
