"""The noise in a = f(z) + noise. Both kinds have a characteristic function without zeros."""

import math
from collections.abc import Sequence

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn

from ivae_da.models.networks.layers import Networks

MIN_SCALE = 3e-3
START_NOISE = 0.13
START_SHARE = 0.35  # of the pixels' standard deviation


def first_scale(networks: Networks) -> float:
    """Where a learned scale starts. It moves slowly, so on images it starts near the error that it will end at."""
    data = networks.data
    if data is None or not data.is_images:
        return START_NOISE
    return max(MIN_SCALE, START_SHARE * float(data.items(data.pick("train", 256)).var(0).mean().sqrt()))


class Residual(TorchDistribution):
    """Independent Gaussian or Laplace noise about `loc` (B, D), with a scale of shape () or (D,).

    torch's own classes broadcast the scale to (B, D) first, which costs several passes over the batch.
    """

    arg_constraints = {"scale": constraints.positive}  # noqa: RUF012
    support = constraints.real_vector

    def __init__(self, kind: str, loc: Tensor, scale: Tensor) -> None:
        self.kind, self.loc, self.scale = kind, loc, scale
        super().__init__(loc.shape[:-1], loc.shape[-1:])

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Residual":
        same = tuple(batch_shape) == self.batch_shape
        return self if same else Residual(self.kind, self.loc.expand(*batch_shape, -1), self.scale)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        family = torch.distributions.Normal if self.kind == "gaussian" else torch.distributions.Laplace
        return family(self.loc, self.scale).sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        scale = self.scale.expand(self.event_shape)
        if self.kind == "gaussian":
            return (value - self.loc).square() @ (-0.5 / scale**2) - (math.sqrt(2 * math.pi) * scale).log().sum()
        return (value - self.loc).abs() @ (-1 / scale) - (2 * scale).log().sum()


class Noise(nn.Module):
    """Call it on the noiseless values (B, D) for their distribution. `learned` scales may be 0, 1 or D."""

    log_scale: Tensor

    def __init__(self, kind: str, scale: float, learned: int = 0) -> None:
        super().__init__()
        self.kind, self.least = kind, MIN_SCALE if learned else 0.0
        log_scale = torch.full((learned or 1,), math.log(scale))
        if learned:
            self.log_scale = nn.Parameter(log_scale)
        else:
            self.register_buffer("log_scale", log_scale)

    def forward(self, loc: Tensor) -> Residual:
        return Residual(self.kind, loc, self.log_scale.exp() + self.least)
