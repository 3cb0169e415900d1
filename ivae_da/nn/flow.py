"""Volume-preserving flows under a conditional prior. Their likelihood is exact."""

import math

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor, nn

from ivae_da.augment import Policy
from ivae_da.augment.coordinates import ViewCoordinates
from ivae_da.augment.term import Parameters
from ivae_da.errors import UserError
from ivae_da.nn.couplings import Bijection
from ivae_da.nn.distributions import Likelihood
from ivae_da.nn.networks import over_rows
from ivae_da.nn.param_store import register_parameters
from ivae_da.nn.priors import Prior
from ivae_da.nn.shared_prior import SharedPrior
from ivae_da.nn.views import views_per_condition


class Flow(nn.Module):
    """A flow z = g(view + noise) whose determinant is 1 or -1, so that log p(view | x) = log p(z | x).

    The prior may cover only the first latents, which are the code. The others are then the residual.

    Arguments:
        bijection: g, which maps B items to their latents (B, D), where D is the number of values in an item.
        shape: The shape of one item, (C, H, W) or (D,).
        prior: p(code | x).
        noise: The deviation of the Gaussian noise that is added to each view.
        residual: The law of the residual, whatever x is. It is needed if the prior has fewer than D latents.
        residual_centre: Where the residual lies, shaped (D - prior.size,). By default at zero.
    """

    residual_centre: Tensor

    def __init__(
        self,
        bijection: Bijection,
        shape: tuple[int, ...],
        prior: Prior,
        noise: float = 0.01,
        residual: Likelihood | None = None,
        residual_centre: Tensor | None = None,
    ) -> None:
        super().__init__()
        others = math.prod(shape) - prior.size
        if others < 0 or (others > 0) != (residual is not None):
            raise UserError(
                f"the flow has {math.prod(shape)} latents and its prior {prior.size}; "
                "give a prior of them all, or a prior of fewer and a `residual` for the others"
            )
        self.bijection = bijection
        self.shape = tuple(shape)
        self.prior = prior
        self.noise = noise
        self.residual = residual
        self.register_buffer("residual_centre", torch.zeros(others) if residual_centre is None else residual_centre)

    def loss(
        self, x: Tensor, views: Tensor, parameters: Parameters | None = None, draws: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the terms of -log p(view + noise | x) = -log p(code | x) - log p(residual), for one view.

        Arguments:
            x: B conditions.
            views: K views of each, shaped (B K, *shape).
            parameters: Those of the views. Only a `PaperFlow` with a policy uses them.
            draws: Standard normal draws of the views' shape, from which the noise is made. By default fresh ones.
        """
        count = views_per_condition(x, views)
        code, residual = self._split(self.encode(self._noisy(views, draws)))
        code = code.unflatten(0, (len(x), count))
        terms = {"prior": -self.prior.log_prob_of_views(x, code).mean()}
        if self.residual is not None:
            terms["residual"] = -self.residual(self.residual_centre).log_prob(residual).mean()
        return terms

    def model(self, x: Tensor, views: Tensor | None = None, parameters: Parameters | None = None) -> None:
        """Run the Pyro model, with the sites "z", "mean" and "view", and "residual" if the flow has one.

        The arguments are those of `loss`. Without `views` (B K, *shape) it draws one for each of the B conditions.
        "mean" is the decoded z, and carries no gradient.
        """
        register_parameters(self)
        count = views_per_condition(x, views)
        with pyro.plate("views", len(x) * count, dim=-1):
            z = self.prior.to_raw(pyro.sample("z", self._prior_given(x, count, parameters)))
            if self.residual is not None:
                z = torch.cat([z, pyro.sample("residual", self.residual(self.residual_centre))], -1)
            with torch.no_grad():  # the loss does not depend on it
                mean = pyro.deterministic("mean", self.decode(z), len(self.shape))
            # The view is a function of z, so all of its density lies in z's, and its own site is masked out. With a
            # plain False for the mask, `render_model` would not see that the view depends on z.
            never = torch.tensor(False, device=x.device)
            pyro.sample("view", dist.Delta(mean, event_dim=len(self.shape)).mask(never), obs=views)

    def guide(self, x: Tensor, views: Tensor, parameters: Parameters | None = None) -> None:
        """Run the Pyro guide, which puts "z" at g(view + noise) for each of the views (B K, *shape).

        The ELBO is then the exact log-likelihood.
        """
        register_parameters(self)
        with pyro.plate("views", len(x) * views_per_condition(x, views), dim=-1):
            standard = dist.Normal(torch.zeros_like(views), 1.0).to_event(len(self.shape))
            draws = pyro.sample("draws", standard.mask(False), infer={"is_auxiliary": True})
            code, residual = self._split(over_rows(self.encode, self._noisy(views, draws), len(self.shape)))
            log_density = code.new_zeros(code.shape[:-1]) - self.prior.log_volume()
            pyro.sample("z", dist.Delta(self.prior.factorised(code), log_density, event_dim=1))
            if self.residual is not None:
                pyro.sample("residual", dist.Delta(residual, event_dim=1))

    def encode(self, items: Tensor) -> Tensor:
        """Return the latents (B, D) of items (B, *shape)."""
        return self.bijection(items)

    def decode(self, z: Tensor) -> Tensor:
        """Return the items (..., *shape) that have the latents (..., D)."""
        return over_rows(self.bijection.inverse, z)

    def transform(self) -> "FlowTransform":
        """Return `decode` as a transform for a `TransformedDistribution` of Pyro or torch. Its `inv` is `encode`."""
        return FlowTransform(self.bijection, self.shape)

    def _noisy(self, items: Tensor, draws: Tensor | None = None) -> Tensor:
        return torch.add(items, torch.randn_like(items) if draws is None else draws, alpha=self.noise)

    def _split(self, z: Tensor) -> list[Tensor]:
        """Split latents (..., D) into the code and the residual."""
        return z.split([self.prior.size, z.shape[-1] - self.prior.size], -1)

    def _prior_given(self, x: Tensor, count: int, parameters: Parameters | None) -> dist.TorchDistribution:
        return self.prior(x, count)


class PaperFlow(Flow):
    """The paper's flow, under which a view's latents lie about those of its clean item x.

        p(view | x, w) = N(g(view); g(x) + w M, diag(s^2))

    w holds the coordinates of the view's parameters. M and s are learned, and are the same for all items. The clean
    item gets noise as its views do.

    Arguments:
        bijection: g, such as `multiscale_bijection(shape)`.
        shape: The shape of one item.
        policy: The policy that makes the views. Without it there is no shift w M, and views need no parameters.
        noise: The deviation of the Gaussian noise that is added to each item and each view.
    """

    prior: SharedPrior

    def __init__(
        self, bijection: Bijection, shape: tuple[int, ...], policy: Policy | None = None, noise: float = 0.03
    ) -> None:
        coordinates = None if policy is None else ViewCoordinates.of(policy, shape)
        super().__init__(bijection, shape, SharedPrior(math.prod(shape), bijection, noise, coordinates), noise)

    def loss(
        self, x: Tensor, views: Tensor, parameters: Parameters | None = None, draws: Tensor | None = None
    ) -> dict[str, Tensor]:
        """Return the one term -log p(view | x, w), averaged over every pair among an item and its views.

        With one view of each item that is the Pyro model's loss. More views give more pairs for the same work.

        Arguments:
            x: B clean items.
            views: K views of each, shaped (B K, *shape).
            parameters: Those of the views, as `Policy.draw` gives them.
            draws: Standard normal draws (B, 1 + K, *shape) for the noise of each item and then of its views. By default
                fresh ones.
        """
        groups = torch.cat([x[:, None], views.unflatten(0, (len(x), views_per_condition(x, views)))], 1)
        z = over_rows(self.encode, self._noisy(groups, draws), len(self.shape))
        return {"prior": -self.prior.log_prob_of_group(z, parameters).mean()}

    def guide(self, x: Tensor, views: Tensor, parameters: Parameters | None = None) -> None:
        self.prior.require_parameters(parameters)
        super().guide(x, views, parameters)

    def _prior_given(self, x: Tensor, count: int, parameters: Parameters | None) -> dist.TorchDistribution:
        return self.prior.given(self._noisy(x), count, parameters)


class FlowTransform(dist.TransformModule):
    """A flow's map from latents (..., D) to items (..., *shape), as a transform that Pyro and torch accept."""

    bijective = True
    domain = dist.constraints.real_vector

    def __init__(self, bijection: Bijection, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.bijection = bijection
        self.shape = shape
        self.codomain = dist.constraints.independent(dist.constraints.real, len(shape))

    def _call(self, z: Tensor) -> Tensor:
        return over_rows(self.bijection.inverse, z)

    def _inverse(self, items: Tensor) -> Tensor:
        return over_rows(self.bijection, items, len(self.shape))

    def log_abs_det_jacobian(self, z: Tensor, items: Tensor) -> Tensor:
        """Return zeros (...), since the flow preserves volume."""
        return z.new_zeros(z.shape[:-1])

    def forward_shape(self, shape: tuple[int, ...]) -> torch.Size:
        """Return the shape of the items for latents of this shape."""
        return torch.Size([*shape[:-1], *self.shape])

    def inverse_shape(self, shape: tuple[int, ...]) -> torch.Size:
        """Return the shape of the latents for items of this shape."""
        return torch.Size([*shape[: -len(self.shape)], math.prod(self.shape)])
