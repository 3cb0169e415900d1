"""Independent sources among latents, where the kinds or the sources' own shapes tell them apart.

In each kind, the prior takes the sources as independent, each with a spread of its own there and a density
exp(-|z / spread|^power). Two sources are fixed if their spreads vary differently between the kinds, which is the
theorem with the kind as the condition, or if one of them is not Gaussian, which is ICA.
"""

import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

POWERS = (1.0, 1.5, 2.0, 3.0, 5.0)
ITERATIONS = 150
FEWEST = 20  # members, for a kind to have spreads of its own
OUTLIER = 4.0  # deviations


def within(values: Tensor, kinds: Tensor, columns: Tensor | bool = True) -> Tensor:
    """Each row less its kind's mean, in all columns or in those that are marked."""
    members = functional.one_hot(kinds).to(values)
    return values - members @ (members.T @ values / members.sum(0).clamp_min(1)[:, None]) * columns


def _members(kinds: Tensor) -> Tensor:
    """Shaped (K, N), with the small kinds as one."""
    merged = kinds.where(kinds.bincount()[kinds] >= FEWEST, -1).unique(return_inverse=True)[1]
    return functional.one_hot(merged).T.double()


def excess_kurtosis(z: Tensor, kinds: Tensor) -> float:
    """Return the mean over the columns of z (N, n), with each kind brought to unit variance. A Gaussian has 0."""
    squares, members = within(z.double(), kinds).square(), _members(kinds)
    variances = members.T @ (members @ squares / members.sum(1, keepdim=True))
    return float((squares / variances.clamp_min(1e-20)).square().mean()) - 3


def _log_density(z: Tensor, members: Tensor, powers: Tensor) -> Tensor:
    """Of each value (N, n), at the spreads that fit its kind best."""
    raised = (z.square() + 1e-4) ** (powers / 2)
    sizes = powers * (members.T @ (members @ raised / members.sum(1, keepdim=True)))
    return -raised / sizes - sizes.log() / powers - torch.lgamma(1 + 1 / powers) - math.log(2)


def unmixing(z: Tensor, kinds: Tensor) -> Tensor:
    """The matrix W under which the prior fits z W best, by maximum likelihood from the present axes."""
    z, members = within(z.double(), kinds), _members(kinds)
    scales = z.std(0).clamp_min(1e-12)
    turn = torch.eye(z.shape[1], dtype=torch.float64, requires_grad=True)
    shapes = torch.full_like(scales, -1.1).requires_grad_()  # which gives a Gaussian
    optimiser = torch.optim.LBFGS([turn, shapes], max_iter=ITERATIONS, line_search_fn="strong_wolfe")

    @torch.enable_grad()
    def loss() -> Tensor:
        powers = POWERS[0] + (POWERS[-1] - POWERS[0]) * shapes.sigmoid()
        value = -_log_density(z / scales @ turn, members, powers).sum(1).mean() - turn.slogdet().logabsdet
        optimiser.zero_grad()
        value.backward()
        return value

    optimiser.step(loss)
    return turn.detach() / scales[:, None]


@dataclass
class Separation:
    """For every two latents (n, n).

    Attributes:
        gains: How much better the prior fits them than their sum and difference, in nats, with its standard `errors`.
        coupling: The root mean square of their correlation in each kind, beyond chance. It is 0 for true sources.
    """

    gains: Tensor
    errors: Tensor
    coupling: Tensor


def separation(z: Tensor, kinds: Tensor) -> Separation:
    z, members = within(z.double(), kinds), _members(kinds)
    z, count = z / z.std(0).clamp_min(1e-12), z.shape[1]

    def best(values: Tensor) -> Tensor:
        fits = torch.stack([_log_density(values, members, torch.tensor(power)) for power in POWERS])
        return fits[fits.mean(1).argmax(0), :, torch.arange(values.shape[1])].T

    found, apart = Separation(*torch.zeros(3, count, count, dtype=torch.float64)), best(z)
    sizes = members.sum(1)
    standard = (z / (members.T @ (members @ z.square() / sizes[:, None] + 1e-20).sqrt())).clamp(-OUTLIER, OUTLIER)
    for i, j in itertools.combinations(range(count), 2):
        gains = apart[:, i] + apart[:, j] - best(torch.stack([z[:, i] + z[:, j], z[:, i] - z[:, j]], 1) / 2**0.5).sum(1)
        squares = (members @ (standard[:, i] * standard[:, j]) / sizes).square() - 1 / sizes
        values = gains.mean(), gains.std() / len(z) ** 0.5, (squares @ sizes / len(z)).clamp_min(0).sqrt()
        for matrix, value in zip(vars(found).values(), values):
            matrix[i, j] = matrix[j, i] = value
    return found
