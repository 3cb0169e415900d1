"""The noise in a = f(z) + noise, and the VAE's Gaussian posterior q(z | a) with its exact divergence.

Both kinds of noise have a characteristic function without zeros.
"""

import math
from collections.abc import Sequence

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn
from torch.distributions import Independent, MultivariateNormal, Normal, kl_divergence, register_kl

from ivae_da.nn.networks import soft_clamp
from ivae_da.nn.priors import MAX_LOG_SCALE

DRAWS = 8
MIN_SCALE = 3e-3
START_NOISE = 0.13
START_SHARE = 0.35  # of the pixels' standard deviation

LOG_SCALE_START = -2.0  # a narrow first posterior lets the decoder see the latents from the first step


def fixed_noise(*shape: int) -> Tensor:
    """Standard normal draws (DRAWS, ...) in opposite pairs. Every item gets the same, whatever is read with it."""
    noise = torch.randn(DRAWS // 2, *shape, generator=torch.Generator().manual_seed(0))
    noise = noise / noise.square().mean(0).sqrt()
    return torch.cat([noise, -noise])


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


class Posterior(TorchDistribution):
    """The law of loc + root @ e for standard normal e, whose draw is made with the given `noise`.

    Arguments:
        root: A square root of the covariance: (B, n, n), or (B, n) for a diagonal one.
        log_volume: log |det root|, shaped (B,).
    """

    arg_constraints = {"loc": constraints.real_vector}  # noqa: RUF012
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, loc: Tensor, root: Tensor, log_volume: Tensor, noise: Tensor | None = None) -> None:
        self.loc, self.root, self.log_volume, self.noise = loc, root, log_volume, noise
        self.is_diagonal = root.ndim == loc.ndim
        super().__init__(loc.shape[:-1], loc.shape[-1:])

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> TorchDistribution:
        return self if tuple(batch_shape) == self.batch_shape else super().expand(torch.Size(batch_shape))

    @property
    def stddev(self) -> Tensor:
        return self.root if self.is_diagonal else self.root.norm(dim=-1)

    def full_root(self) -> Tensor:
        return self.root.diag_embed() if self.is_diagonal else self.root

    def times(self, matrix: Tensor, log_volume: Tensor | float) -> "Posterior":
        """The law of z @ matrix."""
        return Posterior(self.loc @ matrix, matrix.T @ self.full_root(), self.log_volume + log_volume, self.noise)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        noise = self.noise
        if noise is None or sample_shape:
            noise = torch.randn(*sample_shape, *self.loc.shape, dtype=self.loc.dtype, device=self.loc.device)
        return self.loc + (self.root * noise if self.is_diagonal else (self.root * noise[..., None, :]).sum(-1))

    def log_prob(self, value: Tensor) -> Tensor:
        root = self.full_root()
        return MultivariateNormal(self.loc, root @ root.mT).log_prob(value)


def posterior_from(outputs: Tensor, n: int, noise: Tensor | None = None) -> Posterior:
    """An encoder's outputs are n means and n log-scales, and for a full covariance n n more values."""
    loc, log_scale, mixing = outputs.split([n, n, outputs.shape[-1] - 2 * n], -1)
    log_scale = soft_clamp(log_scale + LOG_SCALE_START, MAX_LOG_SCALE)
    root = log_scale.exp()
    if mixing.shape[-1]:
        unit = mixing.unflatten(-1, (n, n)).tril(-1) + torch.eye(n, dtype=loc.dtype, device=loc.device)
        root = unit * root[..., None, :]
    return Posterior(loc, root, log_scale.sum(-1), noise)


@register_kl(Posterior, Independent)
def _divergence(posterior: Posterior, prior: Independent) -> Tensor:
    """Against independent latents, the marginals' divergences plus the posterior's total correlation."""
    std = posterior.stddev
    marginals = kl_divergence(Normal(posterior.loc, std), prior.base_dist).sum(-1)
    return marginals if posterior.is_diagonal else marginals + std.log().sum(-1) - posterior.log_volume
