"""The conditional prior p(z | x): independent latents, each from an exponential family."""

from collections.abc import Callable
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from ivae_da.networks.layers import soft_clamp
from ivae_da.priors.families import Family, Gaussian

MAX_LOG_SCALE = 8.0


class Prior(nn.Module):
    """Call it on a batch of conditions (data points or labels) for a distribution over (B, n).

    The distribution, lambda and T all live in the prior's own axes, `factorised(z)`.
    They are the model's raw axes unless the prior has a learned `basis`.
    """

    basis: Tensor | None
    slow = False  # whether one lambda takes several passes through the model

    def __init__(self, family: Family, size: int, learn_basis: bool = False) -> None:
        super().__init__()
        self.family, self.size = family, size
        self.basis = nn.Parameter(torch.eye(size)) if learn_basis else None

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        # Whether training learned a basis depended on the axes, which may have been refitted since.
        if (f"{prefix}basis" in state) != (self.basis is not None):
            self.basis = nn.Parameter(torch.eye(self.size)) if self.basis is None else None
        super()._load_from_state_dict(state, prefix, *rest)

    def factorised(self, z: Tensor) -> Tensor:
        return z[..., : self.size] if self.basis is None else z[..., : self.size] @ self.basis

    def to_raw(self, z: Tensor) -> Tensor:
        return z if self.basis is None else z @ torch.linalg.inv_ex(self.basis).inverse

    def raw_mean(self, condition: Tensor) -> Tensor:
        return self.to_raw(self.location_and_scale(condition)[0])

    def log_volume(self) -> Tensor | float:
        return 0.0 if self.basis is None else torch.linalg.slogdet(self.basis).logabsdet

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        raise NotImplementedError

    def forward(self, condition: Tensor) -> dist.TorchDistribution:
        return self.family.distribution(*self.location_and_scale(condition)).to_event(1)

    def natural_parameters(self, condition: Tensor) -> Tensor:
        """lambda(x), shaped (B, n, k)."""
        return self.family.natural(*self.location_and_scale(condition))

    def statistics(self, z: Tensor) -> Tensor:
        """T(z), shaped (B, n, k)."""
        return self.family.statistics(z)

    def log_prob_of_views(self, condition: Tensor, z: Tensor) -> Tensor:
        """log p(z | x) for the raw latents (B, K, n) of K views of each condition."""
        return self(condition).log_prob(self.factorised(z).transpose(0, 1)).T + self.log_volume()


class NetworkPrior(Prior):
    """`network` maps a condition to n locations and n log-scales; the family uses what it needs."""

    def __init__(self, family: Family, size: int, network: nn.Module, learn_basis: bool = False) -> None:
        super().__init__(family, size, learn_basis)
        self.network = network

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        loc, log_scale = self.network(condition).chunk(2, -1)
        return (
            loc if self.family.has_location else torch.zeros_like(loc),
            soft_clamp(log_scale, MAX_LOG_SCALE).exp() if self.family.has_scale else torch.ones_like(loc),
        )


class StandardPrior(Prior):
    """Standard normal latents, whatever the condition."""

    def __init__(self, size: int) -> None:
        super().__init__(Gaussian(), size)

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        loc = condition.new_zeros(len(condition), self.size)
        return loc, torch.ones_like(loc)


class RefittedPrior(Prior):
    """A trained prior's locations in a new basis, with scales of its own from `network`.

    Arguments:
        raw_location: The trained prior's mean in raw axes, as a function of the condition.
    """

    basis: Tensor

    def __init__(self, family: Family, size: int, network: nn.Module, raw_location: Callable[[Tensor], Tensor]) -> None:
        super().__init__(family, size, learn_basis=True)
        self.network, self.raw_location = network, raw_location

    def scale(self, condition: Tensor) -> Tensor:
        return soft_clamp(self.network(condition), MAX_LOG_SCALE).exp()

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        return self.raw_location(condition) @ self.basis, self.scale(condition)
