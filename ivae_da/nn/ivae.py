"""The identifiable VAE (Khemakhem et al., 2020), and the beta-TCVAE that it is compared with."""

import math

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from ivae_da.errors import UserError
from ivae_da.nn.distributions import AdditiveNoise, Likelihood, Posterior, divergence
from ivae_da.nn.networks import joined, over_rows
from ivae_da.nn.param_store import register_parameters
from ivae_da.nn.priors import Prior, StandardPrior
from ivae_da.nn.views import in_shape, views_per_condition

MIXTURE_SIZE = 64  # posteriors that stand for q(z) in the total correlation, whose cost is the square of this


class IVAE(nn.Module):
    """A VAE whose prior is conditioned on x, which is the clean item or a label.

        z ~ p(z | x)        view = decoder(z) + noise        q(z | view) = N(encoder(view))

    The encoder sees the view alone, so it cannot copy the prior.

    Arguments:
        encoder: Maps B items to (B, 2 n): n means and then n log-scales, to which -2 is added. It may give the two as a
            pair. With n * n further outputs the posterior has a full covariance.
        decoder: Maps latents (B, n) to the means of B items.
        prior: p(z | x), over n latents.
        likelihood: The noise about the decoder's means.
        beta: The weight of the divergence. With a `StandardPrior`, a weight above 1 gives a beta-VAE.
    """

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, prior: Prior, likelihood: Likelihood, beta: float = 1.0
    ) -> None:
        super().__init__()
        if beta <= 0:
            raise UserError(f"beta must be above 0, not {beta}")
        self.encoder = encoder
        self.decoder = decoder
        self.prior = prior
        self.likelihood = likelihood
        self.beta = beta

    def loss(self, x: Tensor, views: Tensor, draws: Tensor | None = None) -> dict[str, Tensor]:
        """Return the terms of minus the ELBO for one view: -E log p(view | z) + beta KL(q(z | view) || p(z | x)).

        Arguments:
            x: B conditions.
            views: K views of each, shaped (B K, ...).
            draws: Standard normal draws (B K, n) from which z is made. By default fresh ones.
        """
        count = views_per_condition(x, views)
        posterior = self._posterior_in_prior_axes(views)
        z = posterior.at(draws)
        prior, likelihood = self.prior(x, count), self._likelihood_at(z)
        terms = {
            "divergence": self.beta * divergence(posterior, prior, z),
            "reconstruction": -likelihood.log_prob(in_shape(views, likelihood.event_shape)),
            **self._penalties(posterior, z, count),
        }
        return {name: term.mean() for name, term in terms.items()}

    def model(self, x: Tensor, views: Tensor | None = None) -> None:
        """Run the Pyro model for B conditions and their views (B K, ...), with the sites "z", "mean" and "view".

        Without `views` it draws one for each condition.
        """
        register_parameters(self)
        count = views_per_condition(x, views)
        with pyro.plate("views", len(x) * count, dim=-1):
            with poutine.scale(scale=self.beta):
                z = pyro.sample("z", self.prior(x, count))
            likelihood = self._likelihood_at(z)
            pyro.deterministic("mean", likelihood.mean, likelihood.event_dim)
            pyro.sample("view", likelihood, obs=None if views is None else in_shape(views, likelihood.event_shape))

    def guide(self, x: Tensor, views: Tensor) -> None:
        """Run the Pyro guide, which draws "z" (B K, n) from q(z | view) for B conditions' views (B K, ...)."""
        register_parameters(self)
        count = views_per_condition(x, views)
        posterior = self._posterior_in_prior_axes(views)
        with pyro.plate("views", len(views), dim=-1):
            with poutine.scale(scale=self.beta):
                z = pyro.sample("z", posterior)
            for name, penalty in self._penalties(posterior, z, count).items():
                pyro.factor(name, penalty, has_rsample=True)

    def posterior(self, items: Tensor) -> Posterior:
        """Return q(z | item) for B items, as a distribution over (B, n)."""
        return Posterior.from_outputs(joined(self.encoder(items)), self.prior.size)

    def encode(self, items: Tensor) -> Tensor:
        """Return the posterior's means (B, n) for B items."""
        return joined(self.encoder(items))[:, : self.prior.size]

    def decode(self, z: Tensor) -> Tensor:
        """Return the means of the items for latents (..., n)."""
        return over_rows(self.decoder, z)

    def _posterior_in_prior_axes(self, views: Tensor) -> Posterior:
        posterior = self.posterior(views)
        return posterior if self.prior.basis is None else posterior.times(self.prior.basis, self.prior.log_volume())

    def _likelihood_at(self, z: Tensor) -> AdditiveNoise:
        """Return p(view | z) for latents (..., n) in the prior's axes."""
        mean = self.decode(self.prior.to_raw(z))
        return self.likelihood(mean, item_dims=mean.ndim - z.ndim + 1)

    def _penalties(self, posterior: Posterior, z: Tensor, count: int) -> dict[str, Tensor]:
        """Return the terms, each shaped (..., B count), that a subclass adds to minus the ELBO."""
        return {}


class BetaTCVAE(IVAE):
    """A VAE with a standard normal prior, in whose divergence the total correlation counts `beta` times.

    It is the baseline of Chen et al. (2018). The other arguments are those of `IVAE`, and `latents` is n.
    """

    def __init__(
        self, encoder: nn.Module, decoder: nn.Module, latents: int, likelihood: Likelihood, beta: float = 6.0
    ) -> None:
        super().__init__(encoder, decoder, StandardPrior(latents), likelihood)
        self.extra_weight = beta - 1  # the divergence holds the total correlation once already

    def _penalties(self, posterior: Posterior, z: Tensor, count: int) -> dict[str, Tensor]:
        def in_groups(values: Tensor) -> tuple[Tensor, ...]:
            """Split (..., B count, n) into groups (..., count, MIXTURE_SIZE, n) that hold one view of each item."""
            return values.unflatten(-2, (-1, count)).transpose(-2, -3).split(MIXTURE_SIZE, -2)

        groups = zip(in_groups(z), in_groups(posterior.loc), in_groups(posterior.stddev))
        estimate = torch.cat([total_correlation(*group) for group in groups], -1)
        return {"total_correlation": self.extra_weight * estimate.mT.flatten(-2)}


def total_correlation(z: Tensor, loc: Tensor, scale: Tensor) -> Tensor:
    """Estimate log q(z) - sum_i log q(z_i) at each of B draws, where q is the mixture of the B posteriors.

    The draws `z` and the posteriors' `loc` and `scale` are shaped (..., B, n), and the result (..., B).
    """
    count, latents = z.shape[-2:]
    loc, scale = loc[..., None, :, :], scale[..., None, :, :]
    log_density = -0.5 * ((z[..., None, :] - loc) / scale).square() - scale.log()  # (..., draw, posterior, latent)
    joint = log_density.sum(-1).logsumexp(-1)
    marginals = log_density.logsumexp(-2).sum(-1)
    return joint - marginals + (latents - 1) * math.log(count)
