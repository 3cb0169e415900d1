"""Find independent sources among latents, where the kinds (clusters) or the sources' own distributions tell them apart.

The prior takes the sources as independent within each kind. Each has the density exp(-|z / spread|^power), with a
spread of its own in each kind. Two sources can be told apart if their spreads vary differently between the kinds, which
is the paper's theorem with the kind as the condition. They also can if one of them is not Gaussian, which is ICA.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

POWERS = (1.0, 1.5, 2.0, 3.0, 5.0)  # the powers that are tried: 1 is Laplace's density, 2 a Gaussian, and 5 nearly flat
GAUSSIAN_LOGIT = -1.1  # its sigmoid is a quarter, and the power 2 lies a quarter of the way from 1 to 5
ITERATIONS = 150  # the most iterations of L-BFGS
MIN_KIND_SIZE = 20  # the fewest members with which a kind gets spreads of its own
CLIPPED_DEVIATIONS = 4.0  # values are clipped here before they are correlated, so that no outlier decides the result
SMOOTHING = 1e-4  # is added to z^2, so that |z|^power has a gradient at 0


def within(values: Tensor, kinds: Tensor, columns: Tensor | bool = True) -> Tensor:
    """Subtract from each row of values (N, n) the mean of its kind (N,).

    `columns` may be a mask (n,). The columns that it does not mark then stay as they are.
    """
    members = functional.one_hot(kinds).to(values)
    means = members.T @ values / members.sum(0).clamp_min(1)[:, None]
    return values - members @ means * columns


def _membership(kinds: Tensor) -> Tensor:
    """Return a matrix (K, N) that is 1 where an item belongs to a kind. The small kinds are merged into one."""
    is_large = kinds.bincount()[kinds] >= MIN_KIND_SIZE
    _, merged = kinds.where(is_large, -1).unique(return_inverse=True)
    return functional.one_hot(merged).T.double()


def _mean_in_own_kind(values: Tensor, members: Tensor) -> Tensor:
    """Replace each row of values (N, n) by the mean of its kind, given the membership (K, N)."""
    return members.T @ (members @ values / members.sum(1, keepdim=True))


def excess_kurtosis(z: Tensor, kinds: Tensor) -> float:
    """Return the mean excess kurtosis of latents (N, n), with each kind standardised first. A Gaussian has 0."""
    squares = within(z.double(), kinds).square()
    variances = _mean_in_own_kind(squares, _membership(kinds))
    return float((squares / variances.clamp_min(1e-20)).square().mean()) - 3


def _log_density(z: Tensor, members: Tensor, powers: Tensor) -> Tensor:
    """Return the prior's log density of each centred value (N, n), at the spreads that fit its kind best."""
    raised = (z.square() + SMOOTHING) ** (powers / 2)
    raised_spreads = powers * _mean_in_own_kind(raised, members)  # spread^power, at its maximum likelihood
    return -raised / raised_spreads - raised_spreads.log() / powers - torch.lgamma(1 + 1 / powers) - math.log(2)


def unmixing(z: Tensor, kinds: Tensor) -> Tensor:
    """Return the matrix W (n, n) under which the prior fits the sources `z @ W` best, for latents (N, n) in kinds (N,).

    W and each source's power are fitted by maximum likelihood, starting from the present axes and from Gaussians.
    """
    z = within(z.double(), kinds)
    members = _membership(kinds)
    scales = z.std(0).clamp_min(1e-12)
    matrix = torch.eye(z.shape[1], dtype=torch.float64, requires_grad=True)
    power_logits = torch.full_like(scales, GAUSSIAN_LOGIT).requires_grad_()
    optimiser = torch.optim.LBFGS([matrix, power_logits], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    @torch.enable_grad()
    def loss() -> Tensor:
        powers = POWERS[0] + (POWERS[-1] - POWERS[0]) * power_logits.sigmoid()
        value = -_log_density(z / scales @ matrix, members, powers).sum(1).mean() - matrix.slogdet().logabsdet
        optimiser.zero_grad()
        value.backward()
        return value

    optimiser.step(loss)
    return matrix.detach() / scales[:, None]


@dataclass
class Separation:
    """The evidence that every two latents are separate sources. Each field is a symmetric matrix (n, n).

    Attributes:
        gains: How much better the prior fits the two latents than their sum and difference, in nats for each item.
        errors: The standard errors of the gains.
        coupling: The root mean square of their correlation in each kind, beyond chance. It is 0 for true sources.
    """

    gains: Tensor
    errors: Tensor
    coupling: Tensor


def separation(z: Tensor, kinds: Tensor) -> Separation:
    """Measure how well every two latents (N, n) are told apart as sources, given each item's kind (N,)."""
    z = within(z.double(), kinds)
    z = z / z.std(0).clamp_min(1e-12)
    items, count = z.shape
    members = _membership(kinds)
    sizes = members.sum(1)
    stds_in_kind = members.T @ (members @ z.square() / sizes[:, None] + 1e-20).sqrt()
    standard = (z / stds_in_kind).clamp(-CLIPPED_DEVIATIONS, CLIPPED_DEVIATIONS)
    as_they_are = _best_log_density(z, members)

    gains, errors, coupling = torch.zeros(3, count, count, dtype=torch.float64)
    for i, j in itertools.combinations(range(count), 2):
        mixed = torch.stack([z[:, i] + z[:, j], z[:, i] - z[:, j]], 1) / 2**0.5
        item_gains = as_they_are[:, i] + as_they_are[:, j] - _best_log_density(mixed, members).sum(1)
        gains[i, j] = gains[j, i] = item_gains.mean()
        errors[i, j] = errors[j, i] = item_gains.std() / items**0.5

        correlations = members @ (standard[:, i] * standard[:, j]) / sizes
        beyond_chance = correlations.square() - 1 / sizes
        coupling[i, j] = coupling[j, i] = (beyond_chance @ sizes / items).clamp_min(0).sqrt()
    return Separation(gains, errors, coupling)


def _best_log_density(z: Tensor, members: Tensor) -> Tensor:
    """Return the log density of each value (N, n), under whichever of `POWERS` fits its column best."""
    by_power = torch.stack([_log_density(z, members, torch.tensor(power)) for power in POWERS])
    best_powers = by_power.mean(1).argmax(0)
    return by_power[best_powers, :, torch.arange(z.shape[1])].T
