"""A prior that needs no network of its own: the flow's latents over several views give its parameters."""

from collections.abc import Callable

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.networks.couplings import Bijection
from ivae_da.priors.conditional import Prior
from ivae_da.priors.families import Family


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
    parameters = {name: values.to(items).repeat(len(items)) for name, values in drawn.items()}
    views = policy.apply(items.repeat_interleave(count, 0), parameters).unflatten(0, (-1, count))
    return bijection((views + added).flatten(0, 1)).unflatten(0, (-1, count))
