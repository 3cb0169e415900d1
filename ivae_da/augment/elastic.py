"""The term `elastic`: a smooth random displacement that has no affine part.

The displacement is a Gaussian process, cut down to its widest modes. A mode is a fixed pattern that moves pixels either
across or down, and a view weighs each mode by a Gaussian draw. The patterns are given at the nodes of a square lattice
that spans the image, in coordinates from -1 to 1.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.term import Places

NODES = 15  # the nodes along each side of the lattice
LENGTH_SCALE = 0.5  # of the Gaussian process: the distance over which displacements are alike
CENTRE_WIDTH = 0.55  # the modes are chosen under a Gaussian weight this wide, since objects lie in the middle
ORDER = 5  # the most sign changes that a pattern has, across and down together
AFFINE_MODES = 6  # the modes with under two sign changes, which shift, stretch or shear, and are left out
MODES = (ORDER + 1) * (ORDER + 2) - AFFINE_MODES  # each pattern gives two modes: one moves across, and one down
INVERSION_STEPS = 2  # the fixed-point steps by which `restore` inverts a displacement


@cache
def mode_shapes() -> Tensor:
    """Return the modes' patterns (MODES / 2, NODES, NODES), widest first. Their weighted squares sum to 1."""
    line = torch.linspace(-1, 1, NODES, dtype=torch.float64)
    line_weights = (-0.5 * (line / CENTRE_WIDTH) ** 2).softmax(0)
    waves = _waves(line, line_weights)
    # In two dimensions the eigenvalues come in equal pairs, whose eigenvectors differ between machines. Products of
    # one-dimensional waves do not.
    products = [waves[i].outer(waves[order - i]) for order in range(2, ORDER + 1) for i in range(order + 1)]
    weights = line_weights.outer(line_weights)
    shapes = without_affine(torch.stack(products), weights)
    return (shapes / (shapes.square() * weights).sum().sqrt()).float()


def _waves(line: Tensor, weights: Tensor) -> Tensor:
    """Return the leading eigenfunctions (ORDER + 1, NODES) of the process on a line, each scaled by its deviation."""
    kernel = (-0.5 * ((line[:, None] - line) / LENGTH_SCALE) ** 2).exp()
    root = weights.sqrt()
    values, vectors = torch.linalg.eigh(root[:, None] * kernel * root)
    values, vectors = values.flip(-1), vectors.flip(-1)  # largest first
    functions = (vectors * vectors[-1].sign() / root[:, None]).T  # each ends positive, which fixes its sign
    return functions[: ORDER + 1] * values[: ORDER + 1, None].sqrt()


def without_affine(fields: Tensor, weights: Tensor) -> Tensor:
    """Subtract from each field (..., H, W) the plane that fits it best, by least squares under the weights (H, W)."""
    ys, xs = (torch.linspace(-1, 1, side, dtype=fields.dtype) for side in weights.shape)
    y, x = torch.meshgrid(ys, xs, indexing="ij")
    planes = torch.stack([x, y, torch.ones_like(x)]).flatten(1)
    weighted = planes * weights.flatten()
    coefficients = fields.flatten(-2) @ weighted.T @ torch.linalg.pinv(planes @ weighted.T)
    return fields - (coefficients @ planes).view_as(fields)


def displacement(modes: Tensor, shapes: Tensor | None = None) -> Tensor:
    """Return the displacement across and down at each node (B, 2, NODES, NODES), in shares of the sides.

    Arguments:
        modes: The weights (B, M) of the first M modes. Even columns move across, and odd columns down.
        shapes: The patterns (M / 2 or more, NODES, NODES). By default they are `mode_shapes()`.
    """
    if shapes is None:
        shapes = mode_shapes().to(modes)
    # Contiguous weights (B, 2, M / 2) make this one matrix product, and not one for each image.
    by_axis = modes.unflatten(1, (-1, 2)).mT.contiguous()
    return (by_axis @ shapes[: by_axis.shape[2]].flatten(1)).unflatten(2, (NODES, NODES))


def _displacement_at(places: Places, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """Interpolate the nodes' displacement at these places, in pixels. Beyond the edge it is that of the edge."""
    scaled = torch.stack([places.x * (2 / places.width), places.y * (2 / places.height)], 1)
    grid = scaled.clamp(-1, 1).mT[:, None]
    across, down = functional.grid_sample(nodes, grid.to(nodes.dtype), align_corners=True)[:, :, 0].unbind(1)
    return across * places.width, down * places.height


def deform(places: Places, nodes: Tensor) -> Places:
    """Return the places that a view reads from, if the image is displaced by `nodes` (B, 2, NODES, NODES)."""
    across, down = _displacement_at(places, nodes)
    return places.at(places.x - across, places.y - down)


def restore(places: Places, nodes: Tensor) -> Places:
    """Invert `deform` approximately, by fixed-point steps."""
    guess = places
    for _ in range(INVERSION_STEPS):
        across, down = _displacement_at(guess, nodes)
        guess = places.at(places.x + across, places.y + down)
    return guess
