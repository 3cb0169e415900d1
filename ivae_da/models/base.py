"""What the training loop and every tool downstream need from a model."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ivae_da.augment.pose import Pose
from ivae_da.models.priors.conditional import Prior

LogPrior = Callable[[Tensor, int], Tensor]  # the log-density of the first so many of the raw latents

DRAWS = 8


def fixed_noise(*shape: int) -> Tensor:
    """Standard normal draws (DRAWS, ...) in opposite pairs. Every item gets the same, whatever is read with it."""
    noise = torch.randn(DRAWS // 2, *shape, generator=torch.Generator().manual_seed(0))
    noise = noise / noise.square().mean(0).sqrt()
    return torch.cat([noise, -noise])


class Batch(NamedTuple):
    """One step's inputs. The caller draws the noise, so a batch gives the same gradient however it is shared out.

    Attributes:
        condition: B data points or labels.
        views: Shaped (B, K, ...).
        parameters: The policy's parameters for those views, each shaped (B, K).
        noise: Standard normal draws, shaped (B, K, *noise_shape).
    """

    condition: Tensor
    views: Tensor
    parameters: dict[str, Tensor]
    noise: Tensor


class Model(nn.Module):
    """A generative model of the views a of a data point x.

    Attributes:
        latents: How many values `encode` returns.
        code: How many of them, from the first, the fitted axes cover.
        pinned: The names of the code's last latents, which follow the policy's parameters and are never mixed.
        noise_shape: The standard normal draws that one view consumes.
        invertible: Whether `decode` undoes `encode` exactly.
    """

    prior: Prior
    space: Pose  # only with pinned latents
    latents: int
    code: int
    noise_shape: tuple[int, ...]
    invertible = False
    pinned: Sequence[str] = ()

    @property
    def free(self) -> int:
        return self.code - len(self.pinned)

    @property
    def content(self) -> int:
        """How many latents, from the first, no warp stands for. Those of shape lie between them and the pinned ones."""
        return self.free - (self.space.deformations if self.pinned else 0)

    def difference(self, end: Tensor, start: Tensor) -> Tensor:
        """Between raw latents. An angle takes the shorter way round."""
        change = end - start
        if self.pinned and self.space.is_circular:
            angle = self.free + list(self.pinned).index("rotate")
            change[:, angle] = (change[:, angle] + 1) % 2 - 1
        return change

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The named terms of the loss, in nats a view. Training minimises their sum."""
        raise NotImplementedError

    def encode(self, items: Tensor) -> Tensor:
        raise NotImplementedError

    def decode(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def draw(self, z: Tensor) -> Tensor:
        """The item before its pinned latents act on it."""
        return self.decode(z)

    def log_density(self, items: Tensor, log_prior: LogPrior) -> Tensor:
        """log p(item) under another prior, or a lower bound on it."""
        raise NotImplementedError

    def uncertainty(self, items: Tensor, matrix: Tensor) -> Tensor:
        """Each item's standard deviation in each latent, with the code times `matrix`."""
        raise NotImplementedError

    def noise_floor(self, items: Tensor, matrix: Tensor) -> Tensor:
        """The standard deviation that each latent would show if it carried nothing, with the code times `matrix`."""
        raise NotImplementedError

    def prior_noise_floor(self, items: Tensor, basis: Tensor, delivered: Tensor) -> Tensor:
        """The same for the prior's latents, which are the raw ones times `basis`. `delivered` is the axes' matrix."""
        return self.noise_floor(items, basis)[: self.prior.size]
