"""The VAE's Gaussian posterior q(z | a), and its exact divergence from a factorised prior."""

from collections.abc import Sequence

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor
from torch.distributions import Independent, MultivariateNormal, Normal, kl_divergence, register_kl

from ivae_da.models.networks.layers import soft_clamp
from ivae_da.models.priors.conditional import MAX_LOG_SCALE

LOG_SCALE_START = -2.0  # a narrow first posterior lets the decoder see the latents from the first step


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
