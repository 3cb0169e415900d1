"""The ranks in the conditions for identifiability. They are computed in float64, against stated floors.

lambda(x) stands for the natural parameters of the prior, as a function of its condition x.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# The numerical rank counts singular values above this share of the largest. Float32 weights resolve no less.
NUMERICAL = 1e-6
# The effective rank counts singular values that are above this share of the largest, and above this value itself.
EFFECTIVE = 0.01
TANGENT_SHARE = 0.95  # the share of a neighbourhood's variance that its tangent directions hold
MIN_NEIGHBOURHOODS = 8  # a neighbourhood holds at most an eighth of the data, so that it stays local
DIFFERENCE_STEP = 1e-4  # the step of a central difference, in standard deviations of the latent

Function = Callable[[Tensor], Tensor]


@dataclass
class Rank:
    """The rank of a matrix that a condition for identifiability needs to be full.

    Attributes:
        needed: The rank that the condition asks for.
        numerical: The number of singular values above 1e-6 of the largest. Even a random network tends to reach the
            full numerical rank.
        effective: The number of singular values above 1% of the largest and above 0.01. This one says how many
            directions are strong enough to matter.
        singular_values: All the singular values, from the largest.
    """

    needed: int
    numerical: int
    effective: int
    singular_values: list[float]


def _rank(matrix: Tensor, needed: int) -> Rank:
    values = torch.linalg.svdvals(matrix.detach().double())
    largest = values[0]
    numerical = int((values > (NUMERICAL * largest).clamp_min(1e-12)).sum())
    effective = int((values > EFFECTIVE * largest.clamp_min(1)).sum())
    return Rank(needed, numerical, effective, values.tolist())


def _fullness(rank: Rank) -> tuple[int, int]:
    """Return the key by which ranks are compared: the effective rank, and then the numerical one."""
    return rank.effective, rank.numerical


@torch.enable_grad()
def jacobian(function: Function, point: Tensor) -> Tensor:
    """Return the Jacobian (outputs, inputs) of a function of batches, at one point that has no batch dimension.

    The batch holds one copy of the point for each output. Copy i is asked only for output i, so a single backward pass
    gives every row.
    """
    outputs = function(point[None]).numel()
    copies = point.expand(outputs, *point.shape).clone().requires_grad_()
    total = function(copies).flatten(1).diagonal().sum()
    if not total.requires_grad:  # the function ignores its input
        return torch.zeros_like(copies).flatten(1)
    return torch.autograd.grad(total, copies, materialize_grads=True)[0].flatten(1)


def jacobian_rank(
    function: Function, points: Tensor, tangents: list[Tensor] | None = None, metrics: Tensor | None = None
) -> Rank:
    """Return the rank of the Jacobian d lambda / dx, at whichever of the points it is highest.

    Condition (iii) of the paper's Theorem 1 asks that this rank equal the number L of lambda's values. It need only
    hold at one point.

    Arguments:
        function: lambda, a differentiable map from a batch of conditions (B, ...) to their natural parameters (B, ...).
            It must treat the rows separately, so put batch norm and dropout in eval mode.
        points: The conditions x at which to look, shaped (P, ...), with D values each.
        tangents: For each point, the directions (d, D) in which x may move, as `local_tangents` gives them. By default
            x may move in every direction, even off the data.
        metrics: For each point, a matrix that the Jacobian is multiplied by from the left, shaped (P, L, L). It puts a
            change of lambda into the units in which the effective rank's floor of 0.01 is meant.
    """
    matrices = [jacobian(function, point) for point in points]
    if tangents is not None:
        matrices = [matrix @ directions.to(matrix).T for matrix, directions in zip(matrices, tangents)]
    if metrics is not None:
        matrices = [metric @ matrix for metric, matrix in zip(metrics, matrices)]
    return max((_rank(matrix, needed=len(matrix)) for matrix in matrices), key=_fullness)


def local_tangents(data: Tensor, points: Tensor, neighbours: int = 256) -> list[Tensor]:
    """Return, for each point, the directions (d, D) in which the data varies around it. Pass them to `jacobian_rank`.

    They are the principal directions that hold 95% of the variance among the point's nearest neighbours, each scaled
    by its standard deviation. Their number d differs from point to point.

    Arguments:
        data: The items among which neighbours are sought, shaped (N, ...), with D values each.
        points: The points, shaped (P, ...), with D values each.
        neighbours: The size of a neighbourhood. It is cut to an eighth of the data.
    """
    flat = data.flatten(1)
    count = min(neighbours, max(2, len(flat) // MIN_NEIGHBOURHOODS))
    neighbourhoods = torch.cdist(points.flatten(1).to(flat), flat).topk(count, largest=False).indices
    tangents = []
    for rows in neighbourhoods:
        patch = flat[rows].double()
        centred = (patch - patch.mean(0)) / (count - 1) ** 0.5
        directions, stds, _ = torch.linalg.svd(centred.T, full_matrices=False)  # a tall matrix takes half the time
        variances = stds.square()
        kept = int((variances.cumsum(0) < TANGENT_SHARE * variances.sum()).sum()) + 1
        tangents.append(stds[:kept, None] * directions.T[:kept])
    return tangents


def variability_rank(natural_parameters: Tensor) -> Rank:
    """Return the rank of the differences lambda(x_l) - lambda(x_0) between conditions (Khemakhem et al., 2020).

    Their theorem needs this rank to equal the number of lambda's values, which takes one more condition than that.

    Arguments:
        natural_parameters: lambda under each of L conditions, such as labels, shaped (L, ...).
    """
    flat = torch.as_tensor(natural_parameters).flatten(1).double()
    # Differences from the mean span the same space, and favour no condition.
    differences = (flat - flat.mean(0)) / len(flat) ** 0.5
    return _rank(differences, needed=flat.shape[1])


@torch.no_grad()
def forward_jacobian(function: Function, point: Tensor, steps: Tensor) -> Tensor:
    """Return the transposed Jacobian (n, outputs) at a point (n,), by central differences with these steps (n,).

    That is cheap when there are few inputs, and works for a module that cannot be differentiated.
    """
    offsets = torch.diag(steps).to(point)
    after, before = function(torch.cat([point + offsets, point - offsets])).flatten(1).chunk(2)
    return (after - before) / (2 * steps[:, None])


def injectivity_rank(decoder: Function, points: Tensor, stds: Tensor) -> Rank:
    """Return the rank of a decoder's Jacobian, at whichever of the latent points (P, n) it is lowest.

    A decoder that is one to one has the rank n everywhere. Each latent is measured in its standard deviation, which
    `stds` (n,) gives.
    """
    matrices = [forward_jacobian(decoder, point, DIFFERENCE_STEP * stds) * stds[:, None] for point in points]
    return min((_rank(matrix, needed=points.shape[1]) for matrix in matrices), key=_fullness)
