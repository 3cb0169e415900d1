"""The ranks in the identifiability conditions, in float64 and against stated floors."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

NUMERICAL = 1e-6  # of the largest singular value: float32 weights resolve no less
EFFECTIVE = 0.01  # of the largest singular value, and also as an absolute value
TANGENT_SHARE = 0.95

Function = Callable[[Tensor], Tensor]


@dataclass
class Rank:
    """Of a matrix that must have rank `needed`, at the best of the points tried, or at the worst for a decoder."""

    needed: int
    numerical: int
    effective: int
    singular_values: list[float]


def _rank(matrices: list[Tensor], needed: int, choose: Callable = max) -> Rank:
    ranks = []
    for matrix in matrices:
        values = torch.linalg.svdvals(matrix.detach().double())
        numerical = int((values > (NUMERICAL * values[0]).clamp_min(1e-12)).sum())
        effective = int((values > EFFECTIVE * values[0].clamp_min(1)).sum())
        ranks.append(Rank(needed, numerical, effective, values.tolist()))
    return choose(ranks, key=lambda rank: (rank.effective, rank.numerical))


@torch.enable_grad()
def jacobian(function: Function, point: Tensor) -> Tensor:
    """Shaped (outputs, inputs), from one backward pass over copies of the point."""
    outputs = function(point[None]).numel()
    copies = point.expand(outputs, *point.shape).clone().requires_grad_()
    diagonal = function(copies).flatten(1).diagonal().sum()
    if not diagonal.requires_grad:
        return torch.zeros_like(copies).flatten(1)
    return torch.autograd.grad(diagonal, copies, materialize_grads=True)[0].flatten(1)


def jacobian_rank(
    function: Function, points: Tensor, tangents: list[Tensor] | None = None, metrics: Tensor | None = None
) -> Rank:
    """Condition (iii): the row rank of d(lambda)/dx, which need only be full at one point.

    Arguments:
        function: lambda, from a batch (B, ...) to (B, ...), treating the rows separately.
        points: Where to look, shaped (P, ...).
        tangents: For each point, the directions (d, D) that x may move in; see `local_tangents`.
        metrics: For each point, a matrix that puts a change of lambda in the units of the floor.
    """
    matrices = [jacobian(function, point) for point in points]
    if tangents is not None:
        matrices = [matrix @ directions.to(matrix).T for matrix, directions in zip(matrices, tangents)]
    if metrics is not None:
        matrices = [metric @ matrix for metric, matrix in zip(metrics, matrices)]
    return _rank(matrices, len(matrices[0]))


def local_tangents(data: Tensor, points: Tensor, neighbours: int = 256) -> list[Tensor]:
    """The principal directions that hold 95% of the variance among each point's neighbours, scaled by their spread."""
    flat = data.flatten(1)
    count = min(neighbours, max(2, len(flat) // 8))
    tangents = []
    for nearest in torch.cdist(points.flatten(1).to(flat), flat).topk(count, largest=False).indices:
        patch = flat[nearest].double()
        centred = (patch - patch.mean(0)) / (count - 1) ** 0.5
        directions, values, _ = torch.linalg.svd(centred.T, full_matrices=False)  # a tall matrix takes half the time
        kept = int((values.square().cumsum(0) < TANGENT_SHARE * values.square().sum()).sum()) + 1
        tangents.append(values[:kept, None] * directions.T[:kept])
    return tangents


def variability_rank(natural_parameters: Tensor) -> Rank:
    """The rank of lambda(x_l) - lambda(x_0) over L conditions (Khemakhem et al., 2020), from (L, ...)."""
    flat = torch.as_tensor(natural_parameters).flatten(1).double()
    # Differences from the mean span the same space, and favour no point.
    return _rank([(flat - flat.mean(0)) / len(flat) ** 0.5], flat.shape[1])


@torch.no_grad()
def forward_jacobian(function: Function, point: Tensor, steps: Tensor) -> Tensor:
    """Shaped (inputs, outputs), by central differences: cheap for few inputs, and valid for any module."""
    offsets = torch.diag(steps).to(point)
    after, before = function(torch.cat([point + offsets, point - offsets])).flatten(1).chunk(2)
    return (after - before) / (2 * steps[:, None])


def injectivity_rank(decoder: Function, points: Tensor, stds: Tensor) -> Rank:
    """The rank of a decoder's Jacobian at the worst of `points` (P, n), for steps of the latents' `stds`."""
    matrices = [forward_jacobian(decoder, point, 1e-4 * stds) * stds[:, None] for point in points]
    return _rank(matrices, points.shape[1], min)
