"""The conditional prior p(z | x): independent latents from an exponential family, whose lambda depends on x."""

from collections.abc import Callable
from functools import partial
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from ivae_da.augment import Policy
from ivae_da.errors import UserError
from ivae_da.nn.families import Family, Gaussian
from ivae_da.nn.networks import joined, soft_clamp
from ivae_da.nn.views import for_each_view

MAX_LOG_SCALE = 8.0  # log-scales are kept within this of zero, so that no density overflows


class Prior(nn.Module):
    """A prior p(z | x). Call it on B conditions, which are items or labels, for a distribution over (B, n).

    A subclass defines `location_and_scale`. The latents are independent in the prior's own axes. Those are the raw axes
    of the encoder and the decoder, unless the prior learns a `basis`.

    Arguments:
        family: The exponential family of each latent.
        size: The number of latents, n.
        learn_basis: Whether to learn a matrix (n, n) from the raw axes to the prior's own.

    Attributes:
        has_own_axes: Whether the prior prefers its axes to other linear maps of them.
        is_invertible: Whether lambda is an invertible function of x whatever the weights are.
        slow: Whether computing lambda takes a pass or more through the whole model.
    """

    basis: Tensor | None
    has_own_axes = True
    is_invertible = False
    slow = False

    def __init__(self, family: Family, size: int, learn_basis: bool = False) -> None:
        super().__init__()
        self.family = family
        self.size = size
        self.basis = nn.Parameter(torch.eye(size)) if learn_basis else None

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        """Return each latent's location and scale, both shaped (B, n), for B conditions."""
        raise NotImplementedError

    def forward(self, condition: Tensor, views: int = 1) -> dist.TorchDistribution:
        """Return p(z | x) for this many views of each of B conditions, as a distribution over (B views, n)."""
        loc, scale = self.location_and_scale(condition)
        return dist.Independent(self.family.distribution(for_each_view(loc, views), for_each_view(scale, views)), 1)

    def natural_parameters(self, condition: Tensor) -> Tensor:
        """Return lambda(x), shaped (B, n, k), for B conditions."""
        return self.family.natural(*self.location_and_scale(condition))

    def statistics(self, z: Tensor) -> Tensor:
        """Return T(z), shaped (B, n, k), for latents (B, n) in the prior's own axes."""
        return self.family.statistics(z)

    def factorised(self, z: Tensor) -> Tensor:
        """Map raw latents to the prior's own axes (..., n). Any latents beyond the first n are dropped."""
        z = z[..., : self.size]
        return z if self.basis is None else z @ self.basis

    def to_raw(self, z: Tensor) -> Tensor:
        """Map latents (..., n) from the prior's own axes to the raw ones."""
        return z if self.basis is None else z @ torch.linalg.inv_ex(self.basis).inverse

    def log_volume(self) -> Tensor | float:
        """Return log |det| of the map from the raw axes to the prior's own."""
        return 0.0 if self.basis is None else torch.linalg.slogdet(self.basis).logabsdet

    def raw_mean(self, condition: Tensor) -> Tensor:
        """Return the prior's location (B, n) in the raw axes."""
        return self.to_raw(self.location_and_scale(condition)[0])

    def draw(self, condition: Tensor, count: int) -> Tensor:
        """Draw the raw latents (count, B, n) of `count` views of each condition."""
        return self.to_raw(self(condition).sample((count,)))

    def log_prob_of_views(self, condition: Tensor, z: Tensor) -> Tensor:
        """Return log p(z | x), shaped (B, K), for the raw latents (B, K, n) of K views of each condition."""
        return self(condition).log_prob(self.factorised(z).transpose(0, 1)).T + self.log_volume()

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        # Whether training learned a basis depended on the axes, which may have been refitted since.
        if f"{prefix}basis" not in state:
            self.basis = None
        elif self.basis is None:
            self.basis = nn.Parameter(torch.eye(self.size))
        super()._load_from_state_dict(state, prefix, *rest)


class NetworkPrior(Prior):
    """A prior whose lambda(x) is a network.

    Arguments:
        family: The exponential family of each latent.
        size: The number of latents, n.
        network: Maps B conditions to (B, 2 n): n locations and then n log-scales, of which the family uses what it
            needs. It may give the two as a pair.
        learn_basis: Whether to learn a matrix (n, n) from the raw axes to the prior's own.
    """

    def __init__(self, family: Family, size: int, network: nn.Module, learn_basis: bool = False) -> None:
        super().__init__(family, size, learn_basis)
        self.network = network

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        outputs = joined(self.network(condition))
        if outputs.shape[-1] != 2 * self.size:
            raise UserError(
                f"the prior's network must give {self.size} locations and then {self.size} log-scales, "
                f"but gave {outputs.shape[-1]} values"
            )
        loc, log_scale = outputs.chunk(2, -1)
        if not self.family.has_location:
            loc = torch.zeros_like(loc)
        if not self.family.has_scale:
            return loc, torch.ones_like(loc)
        return loc, soft_clamp(log_scale, MAX_LOG_SCALE).exp()


class LabelTable(nn.Module):
    """The network of a prior that is conditioned on labels: it maps B labels to their learned rows (B, outputs).

    A table of a single row ignores its condition.
    """

    def __init__(self, rows: int, outputs: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.zeros(rows, outputs))

    def forward(self, condition: Tensor) -> Tensor:
        if len(self.rows) == 1:
            return self.rows.expand(len(condition), -1)
        if condition.is_floating_point() or condition.ndim != 1:
            raise UserError(f"labels must be whole numbers (B,), not {condition.dtype} {tuple(condition.shape)}")
        return self.rows.index_select(0, condition)


class StandardPrior(Prior):
    """A standard normal prior of `size` latents, whatever the condition. With it, an `IVAE` is a plain VAE."""

    def __init__(self, size: int) -> None:
        super().__init__(Gaussian(), size)

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        dtype = condition.dtype if condition.is_floating_point() else None
        loc = torch.zeros(len(condition), self.size, dtype=dtype, device=condition.device)
        return loc, torch.ones_like(loc)


class RefittedPrior(Prior):
    """A trained prior in a new basis: it keeps that prior's locations, and has scales of its own.

    Arguments:
        network: Maps B conditions to the log-scales (B, n).
        raw_location: Maps B conditions to the trained prior's locations (B, n), in the raw axes.
    """

    basis: Tensor

    def __init__(self, family: Family, size: int, network: nn.Module, raw_location: Callable[[Tensor], Tensor]) -> None:
        super().__init__(family, size, learn_basis=True)
        self.network = network
        self.raw_location = raw_location

    def scale(self, condition: Tensor) -> Tensor:
        """Return each latent's scale (B, n)."""
        return soft_clamp(self.network(condition), MAX_LOG_SCALE).exp()

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        return self.raw_location(condition) @ self.basis, self.scale(condition)


class ViewsPrior(Prior):
    """A flow's prior with no weights: the moments of the latents over several views of x, as GIN's over a class.

    Arguments:
        flow: Maps items to their latents (B, size).
        policy: Makes the views.
        count: The number of views from which the moments are taken.
        noise: The deviation of the Gaussian noise that is added to each view.
    """

    slow = True

    def __init__(self, family: Family, size: int, flow: nn.Module, policy: Policy, count: int, noise: float) -> None:
        super().__init__(family, size)
        self.encode = partial(flow)  # a partial is no submodule, so the flow's weights are stored once
        self.policy = policy
        self.count = count
        self.noise = noise

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        views = self._fixed_views(condition)
        return self._moments(self.encode(views.flatten(0, 1)).unflatten(0, (-1, self.count)))

    def log_prob_of_views(self, condition: Tensor, z: Tensor) -> Tensor:
        """Return log p(z | x), shaped (B, K), with the moments of these very views, which cost nothing more."""
        return self.family.distribution(*self._moments(z)).log_prob(z.transpose(0, 1)).sum(-1).T

    def _moments(self, z: Tensor) -> tuple[Tensor, Tensor]:
        loc, scale = self.family.estimate(z)
        return loc, scale if self.family.has_scale else torch.ones_like(scale)

    def _fixed_views(self, items: Tensor) -> Tensor:
        """Return views (B, count, ...) that are seeded alike for every item, so that lambda is a function of x."""
        generator = torch.Generator().manual_seed(0)
        drawn = self.policy.draw(self.count, generator)
        policy_noise = drawn.pop("noise", torch.zeros(self.count))
        deviation = (self.noise**2 + policy_noise**2).sqrt().view(self.count, *[1] * (items.ndim - 1))
        noise = deviation * torch.randn(self.count, *items.shape[1:], generator=generator)
        parameters = {name: torch.cat([values.to(items)] * len(items)) for name, values in drawn.items()}
        views = self.policy.apply(items.repeat_interleave(self.count, 0), parameters)
        return views.unflatten(0, (-1, self.count)) + noise.to(items)
