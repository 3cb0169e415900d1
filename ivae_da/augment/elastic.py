"""The term `elastic`: a smooth random displacement, which has no affine part.

It is a Gaussian process, cut to its widest modes. They are given on a lattice that spans the image, from -1 to 1.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.term import Places

NODES = 15  # of the lattice, along each side
LENGTH = 0.5  # over which displacements are alike
CENTRE = 0.55  # the width of the weight under which the modes are chosen, since objects lie in the middle
ORDER = 5  # the most sign changes that a mode has, across and down together
MODES = (ORDER + 1) * (ORDER + 2) - 6  # each shape counts twice: it moves across, or down


@cache
def mode_shapes() -> Tensor:
    """Shaped (MODES / 2, NODES, NODES), widest first. Under the weight, their squares sum to 1."""
    line = torch.linspace(-1, 1, NODES, dtype=torch.float64)
    weight = (-0.5 * (line / CENTRE) ** 2).softmax(0)
    kernel = (-0.5 * ((line[:, None] - line) / LENGTH) ** 2).exp()
    values, vectors = (each.flip(-1) for each in torch.linalg.eigh(weight.sqrt()[:, None] * kernel * weight.sqrt()))
    # In two dimensions eigenvalues come in equal pairs, so only products of these are the same on every machine.
    waves = (vectors * vectors[-1].sign() / weight.sqrt()[:, None]).T[: ORDER + 1] * values[: ORDER + 1, None].sqrt()
    products = [waves[i].outer(waves[order - i]) for order in range(2, ORDER + 1) for i in range(order + 1)]
    weights = weight.outer(weight)
    shapes = without_affine(torch.stack(products), weights)
    return (shapes / (shapes.square() * weights).sum().sqrt()).float()


def without_affine(fields: Tensor, weights: Tensor) -> Tensor:
    """Fields (..., H, W), less the planes that fit them best under the weights (H, W)."""
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, side, dtype=fields.dtype) for side in weights.shape), indexing="ij")
    planes = torch.stack([x, y, torch.ones_like(x)]).flatten(1)
    weighted = planes * weights.flatten()
    return fields - (fields.flatten(-2) @ weighted.T @ torch.linalg.pinv(planes @ weighted.T) @ planes).view_as(fields)


def displacement(modes: Tensor, shapes: Tensor | None = None) -> Tensor:
    """Across and down at each node (B, 2, NODES, NODES), from the first so many modes (B, M)."""
    shapes = mode_shapes().to(modes) if shapes is None else shapes
    by_axis = modes.unflatten(1, (-1, 2)).mT.contiguous()  # for one product, and not one for each image
    return (by_axis @ shapes[: by_axis.shape[2]].flatten(1)).unflatten(2, (NODES, NODES))


def _moved(places: Places, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The displacement at these places in pixels, from one in shares of the sides. Beyond the edge it stays."""
    grid = torch.stack([places.x * (2 / places.width), places.y * (2 / places.height)], 1).clamp(-1, 1).mT[:, None]
    across, down = functional.grid_sample(nodes, grid.to(nodes.dtype), align_corners=True)[:, :, 0].unbind(1)
    return across * places.width, down * places.height


def deform(places: Places, nodes: Tensor) -> Places:
    across, down = _moved(places, nodes)
    return places.at(places.x - across, places.y - down)


def restore(places: Places, nodes: Tensor) -> Places:
    """The inverse of `deform`, by two fixed-point steps."""
    guess = places
    for _ in range(2):
        across, down = _moved(guess, nodes)
        guess = places.at(places.x + across, places.y + down)
    return guess
