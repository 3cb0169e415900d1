"""The likelihood p(view | z), and the VAE's Gaussian posterior q(z | view) with its exact divergence."""

import math
from collections.abc import Sequence

import torch
from pyro.distributions import TorchDistribution, constraints
from torch import Tensor, nn
from torch.distributions import Independent, Laplace, MultivariateNormal, Normal, kl_divergence, register_kl

from ivae_da.errors import UserError, require_choice
from ivae_da.nn.networks import soft_clamp
from ivae_da.nn.priors import MAX_LOG_SCALE

MIN_SCALE = 3e-3  # is added to a learned scale of the noise, which would otherwise fall to zero on blank pixels
LOG_SCALE_START = -2.0  # a narrow first posterior lets the decoder see the latents from the first step
FIXED_DRAWS = 8


class Likelihood(nn.Module):
    """The noise in view = f(z) + noise. Call it on the means f(z) for the distribution of the views.

    Both laws have a characteristic function without zeros, as the theorem's condition (i) asks.

    Arguments:
        law: "gaussian" or "laplace". Laplace noise keeps strokes sharp.
        scale: The scale of the noise, or where a learned one starts.
        learned: How many scales to learn: 0, 1 for all of an item's values, or one for each value.
    """

    log_scale: Tensor

    def __init__(self, law: str = "gaussian", scale: float = 0.1, learned: int = 0) -> None:
        super().__init__()
        require_choice("law", law, ("gaussian", "laplace"))
        self.law = law
        self.min_scale = MIN_SCALE if learned else 0.0
        log_scale = torch.full((learned or 1,), math.log(scale))
        if learned:
            self.log_scale = nn.Parameter(log_scale)
        else:
            self.register_buffer("log_scale", log_scale)

    @property
    def scale(self) -> Tensor:
        """The scale of the noise, shaped (1,) or with one for each of an item's values."""
        return self.log_scale.exp() + self.min_scale

    def forward(self, mean: Tensor, item_dims: int = 1) -> "AdditiveNoise":
        """Return the distribution of items about `mean` (..., *item), where an item has `item_dims` dimensions."""
        return AdditiveNoise(self.law, mean, self.scale, item_dims)


class AdditiveNoise(TorchDistribution):
    """Independent Gaussian or Laplace noise about `loc`, whose last `item_dims` dimensions are one event.

    `scale` is shaped (1,), or (D,) for events of D values. torch's own classes would first broadcast it to the whole
    batch, which costs several passes over that.
    """

    arg_constraints = {}  # noqa: RUF012
    has_rsample = True

    def __init__(self, law: str, loc: Tensor, scale: Tensor, item_dims: int = 1) -> None:
        self.law = law
        self.loc = loc
        self.scale = scale
        super().__init__(torch.Size(loc.shape[:-item_dims]), torch.Size(loc.shape[-item_dims:]))

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.real, self.event_dim)

    @property
    def mean(self) -> Tensor:
        return self.loc

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "AdditiveNoise":
        loc = self.loc.expand(*batch_shape, *self.event_shape)
        return AdditiveNoise(self.law, loc, self.scale, self.event_dim)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        scale = self.scale.expand(self.event_shape.numel()).view(self.event_shape)
        law = Normal if self.law == "gaussian" else Laplace
        return law(self.loc, scale).rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        errors = (value - self.loc).flatten(-self.event_dim)
        scale = self.scale.expand(self.event_shape.numel())
        if self.law == "gaussian":
            return errors.square() @ (-0.5 / scale**2) - (math.sqrt(2 * math.pi) * scale).log().sum()
        return errors.abs() @ (-1 / scale) - (2 * scale).log().sum()


class Posterior(TorchDistribution):
    """A Gaussian, as the law of loc + root @ e for standard normal e.

    Arguments:
        loc: The means, shaped (B, n).
        root: A square root of the covariance: (B, n, n), or (B, n) for a diagonal one.
        log_volume: log |det root|, shaped (B,).
    """

    arg_constraints = {"loc": constraints.real_vector}  # noqa: RUF012
    support = constraints.real_vector
    has_rsample = True

    def __init__(self, loc: Tensor, root: Tensor, log_volume: Tensor) -> None:
        self.loc = loc
        self.root = root
        self.log_volume = log_volume
        self.is_diagonal = root.ndim == loc.ndim
        super().__init__(loc.shape[:-1], loc.shape[-1:])

    @staticmethod
    def from_outputs(outputs: Tensor, latents: int) -> "Posterior":
        """Read an encoder's outputs (B, 2 n): n means and n log-scales. A full covariance takes n * n more."""
        if outputs.shape[-1] not in (2 * latents, 2 * latents + latents**2):
            raise UserError(
                f"the encoder must give {latents} means and then {latents} log-scales, "
                f"but gave {outputs.shape[-1]} values"
            )
        loc, log_scale, mixing = outputs.split([latents, latents, outputs.shape[-1] - 2 * latents], -1)
        log_scale = soft_clamp(log_scale + LOG_SCALE_START, MAX_LOG_SCALE)
        root = log_scale.exp()
        if mixing.shape[-1]:
            identity = torch.eye(latents, dtype=loc.dtype, device=loc.device)
            unit_triangle = mixing.unflatten(-1, (latents, latents)).tril(-1) + identity
            root = unit_triangle * root[..., None, :]
        return Posterior(loc, root, log_scale.sum(-1))

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def stddev(self) -> Tensor:
        return self.root if self.is_diagonal else self.root.norm(dim=-1)

    def full_root(self) -> Tensor:
        """Return the square root of the covariance as matrices (B, n, n), even if it is diagonal."""
        return self.root.diag_embed() if self.is_diagonal else self.root

    def times(self, matrix: Tensor, log_volume: Tensor | float) -> "Posterior":
        """Return the law of z @ matrix, for a matrix (n, n) whose log |det| is `log_volume`."""
        return Posterior(self.loc @ matrix, matrix.T @ self.full_root(), self.log_volume + log_volume)

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "Posterior":
        root_shape = self.root.shape[len(self.batch_shape) :]
        loc, root = self.loc.expand(*batch_shape, -1), self.root.expand(*batch_shape, *root_shape)
        return Posterior(loc, root, self.log_volume.expand(*batch_shape))

    def at(self, draws: Tensor | None) -> Tensor:
        """Return the sample (B, n) that the standard normal `draws` (B, n) give. With None, fresh ones are drawn."""
        if draws is None:
            return self.rsample()
        if self.is_diagonal:
            return self.loc + self.root * draws
        return self.loc + (self.root * draws[..., None, :]).sum(-1)

    def rsample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:  # type: ignore[override]
        return self.at(torch.randn(*sample_shape, *self.loc.shape, dtype=self.loc.dtype, device=self.loc.device))

    def log_prob(self, value: Tensor) -> Tensor:
        if self.is_diagonal:
            return Normal(self.loc, self.root).log_prob(value).sum(-1)
        return MultivariateNormal(self.loc, self.root @ self.root.mT).log_prob(value)


@register_kl(Posterior, Independent)
def _divergence(posterior: Posterior, prior: Independent) -> Tensor:
    """Return KL(posterior || independent latents): the marginals' divergences plus the total correlation."""
    stddev = posterior.stddev
    marginals = kl_divergence(Normal(posterior.loc, stddev), prior.base_dist).sum(-1)
    if posterior.is_diagonal:
        return marginals
    return marginals + stddev.log().sum(-1) - posterior.log_volume


def divergence(posterior: Posterior, prior: torch.distributions.Distribution, z: Tensor) -> Tensor:
    """Return KL(posterior || prior), shaped (B,): exactly where torch has a formula, and else from the sample z."""
    try:
        return kl_divergence(posterior, prior)
    except NotImplementedError:
        return posterior.log_prob(z) - prior.log_prob(z)


def fixed_draws(*shape: int) -> Tensor:
    """Return standard normal draws (8, *shape), in opposite pairs and the same in every call.

    An estimate from them gives an item the same result whatever other items are read with it.
    """
    draws = torch.randn(FIXED_DRAWS // 2, *shape, generator=torch.Generator().manual_seed(0))
    draws = draws / draws.square().mean(0).sqrt()
    return torch.cat([draws, -draws])
