"""The conditional prior p(z | x): independent latents, each proportional to Q(z) exp(T(z) . lambda(x))."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from ivae_da.augment import Policy
from ivae_da.machine import seeded
from ivae_da.nn.couplings import Bijection
from ivae_da.nn.networks import soft_clamp

MAX_LOG_SCALE = 8.0
FISHER_DRAWS = 256


class Family(ABC):
    """Members are named by a location and a scale, of which a family may fix one."""

    has_location = False
    has_scale = True

    @property
    def kinds(self) -> Sequence[str]:
        """The names of the k sufficient statistics."""
        return [f"T{i + 1}" for i in range(self.statistics(torch.ones(1)).shape[-1])]

    def distribution(self, loc: Tensor, scale: Tensor) -> torch.distributions.Distribution:
        return dist.Normal(loc, scale)

    def estimate(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The location and scale that fit `samples`, shaped (B, K, n)."""
        loc, freedom = samples.mean(1), samples.shape[1] - 1
        if not self.has_location:
            loc, freedom = torch.zeros_like(loc), freedom + 1
        return loc, ((samples - loc[:, None]).square().sum(1) / freedom + 1e-12).sqrt()

    @abstractmethod
    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        """lambda, shaped (..., n, k)."""

    @abstractmethod
    def statistics(self, z: Tensor) -> Tensor:
        """T(z), shaped (..., n, k)."""

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        """R, shaped (..., n, k, k), with R^T R = Cov T(z). R d(lambda) measures a change in deviations."""
        with seeded(0):
            drawn = self.statistics(self.distribution(loc, scale).sample((FISHER_DRAWS,))).movedim(0, -2)
        return torch.linalg.qr(drawn - drawn.mean(-2, keepdim=True), mode="r").R / math.sqrt(FISHER_DRAWS - 1)


class Gaussian(Family):
    kinds = ("z", "z^2")
    has_location = True

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return torch.stack([loc / scale**2, -0.5 / scale**2], -1)

    def statistics(self, z: Tensor) -> Tensor:
        return torch.stack([z, z**2], -1)

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        entries = [scale, 2 * loc * scale, torch.zeros_like(scale), math.sqrt(2) * scale**2]
        return torch.stack(entries, -1).unflatten(-1, (2, 2))


class GaussianMean(Family):
    kinds = ("z",)
    has_location = True
    has_scale = False

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (loc / scale**2)[..., None]

    def statistics(self, z: Tensor) -> Tensor:
        return z[..., None]

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return scale[..., None, None]


class GaussianVariance(Family):
    kinds = ("z^2",)

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (-0.5 / scale**2)[..., None]

    def statistics(self, z: Tensor) -> Tensor:
        return (z**2)[..., None]

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (math.sqrt(2) * scale**2)[..., None, None]


class Laplace(Family):
    kinds = ("|z|",)

    def distribution(self, loc: Tensor, scale: Tensor) -> dist.TorchDistribution:
        return dist.Laplace(loc, scale)

    def estimate(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        scale = samples.abs().mean(1) + 1e-6
        return torch.zeros_like(scale), scale

    def natural(self, loc: Tensor, scale: Tensor) -> Tensor:
        return (-1 / scale)[..., None]

    def statistics(self, z: Tensor) -> Tensor:
        return z.abs()[..., None]

    def fisher_root(self, loc: Tensor, scale: Tensor) -> Tensor:
        return scale[..., None, None]


FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "gaussian-mean": GaussianMean(),
    "gaussian-variance": GaussianVariance(),
    "laplace": Laplace(),
}


class Prior(nn.Module):
    """Call it on a batch of conditions (data points or labels) for a distribution over (B, n).

    The distribution, lambda and T all live in the prior's own axes, `factorised(z)`.
    They are the model's raw axes unless the prior has a learned `basis`.
    """

    basis: Tensor | None
    has_own_axes = True  # whether it prefers its axes to other linear maps of them
    slow = False  # whether one lambda takes a pass or more through the whole model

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
        return dist.Independent(self.family.distribution(*self.location_and_scale(condition)), 1)

    def draw(self, condition: Tensor, count: int) -> Tensor:
        """Draw the raw latents (count, B, n) of views of each condition."""
        return self.to_raw(self(condition).sample((count,)))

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


class LabelTable(nn.Module):
    """One learned row for each label, or a single row that ignores the condition."""

    def __init__(self, rows: int, outputs: int) -> None:
        super().__init__()
        self.rows = nn.Parameter(torch.zeros(rows, outputs))

    def forward(self, condition: Tensor) -> Tensor:
        return self.rows.expand(len(condition), -1) if len(self.rows) == 1 else self.rows.index_select(0, condition)


class ViewsPrior(Prior):
    """The moments of the latents over several views of x, as GIN takes them over a class.

    Arguments:
        encode_views: Maps x to the latents (B, K, n) of a fixed set of its views.
    """

    slow = True

    def __init__(self, family: Family, size: int, encode_views: Callable[[Tensor], Tensor]) -> None:
        super().__init__(family, size)
        self.encode_views = encode_views

    def _fit(self, z: Tensor) -> tuple[Tensor, Tensor]:
        loc, scale = self.family.estimate(z)
        return loc, scale if self.family.has_scale else torch.ones_like(scale)

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        return self._fit(self.encode_views(condition))

    def log_prob_of_views(self, condition: Tensor, z: Tensor) -> Tensor:
        """In training the step's own views give the moments, at no extra cost."""
        return self.family.distribution(*self._fit(z)).log_prob(z.transpose(0, 1)).sum(-1).T


def encode_fixed_views(bijection: Bijection, policy: Policy, count: int, noise: float, items: Tensor) -> Tensor:
    """The latents (B, count, n) of the same seeded views of each item: a differentiable function of it."""
    generator = torch.Generator().manual_seed(0)
    drawn = policy.draw(count, generator)
    std = (noise**2 + drawn.pop("noise", torch.zeros(count)) ** 2).sqrt().view(count, *[1] * (items.ndim - 1))
    added = (std * torch.randn(count, *items.shape[1:], generator=generator)).to(items)
    parameters = {name: torch.cat([values.to(items)] * len(items)) for name, values in drawn.items()}
    views = policy.apply(items.repeat_interleave(count, 0), parameters).unflatten(0, (-1, count))
    return bijection((views + added).flatten(0, 1)).unflatten(0, (-1, count))
