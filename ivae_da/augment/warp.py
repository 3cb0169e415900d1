"""Apply terms to a whole batch, with its own parameters for each image: one bilinear warp, then the colours."""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.elastic import displacement
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import MODE_DRAWS, Parameters, Places, Recolour, Warp, counting

Step = tuple[Warp, list[Tensor]]  # a term and its effect's arguments, with a row for each image
LATTICE = (14, 14)


def warp_steps(parameters: Parameters) -> list[Step]:
    """The steps from a view's pixel to the place that it reads: the terms, last applied first."""
    return [(term, _arguments(term, parameters)) for term in reversed(terms_among(parameters, Warp))]


def _arguments(term: Warp, parameters: Parameters) -> list[Tensor]:
    if term.name == "elastic":
        return [displacement(parameters["elastic"][:, None] * parameters[MODE_DRAWS])]
    return [parameters[name] for name in (term.name, *term.companions)]


def source_places(steps: list[Step], height: int, width: int, unit: tuple[float, float] = (1.0, 1.0)) -> Tensor:
    """The x and y that each pixel reads, shaped (B, 2, H W), in pixels from the centre times `unit`."""
    if {term.name for term, _ in steps if not term.affine} != {"elastic"}:
        return places_on((height, width), steps, height, width, unit)
    return at_every_pixel(places_on(LATTICE, steps, height, width, unit), height, width)


def places_on(
    lattice: tuple[int, int], steps: list[Step], height: int, width: int, unit: tuple[float, float]
) -> Tensor:
    """The same for a lattice that runs from the first pixel to the last."""
    first = steps[0][1][0]
    x, y, one = first.new_ones(3).diag()[:, None].expand(3, first.shape[0], 3)
    xs, ys = (
        counting(first, count) * ((side - 1) / (count - 1)) - (side - 1) / 2
        for count, side in zip(lattice[::-1], (width, height))
    )
    places, by_point = Places(x, y, one, height, width), False
    for term, values in steps:
        if not term.affine and not by_point:
            x, y = _at_points(torch.stack([places.x, places.y]), xs, ys)
            places, by_point = Places(x, y, x.new_ones(1), height, width), True
        places = term.effect(places, *(value[:, None] if value.ndim == 1 else value for value in values))
    scaled = torch.stack([places.x * unit[0], places.y * unit[1]], 1)
    return scaled if by_point else _at_points(scaled, xs, ys)


def at_every_pixel(places: Tensor, height: int, width: int) -> Tensor:
    """A smooth warp is worked out on `LATTICE` alone, and filled in linearly, which leaves its affine part exact."""
    down, across = (
        (1 - (counting(places, side) * ((count - 1) / (side - 1)) - counting(places, count)[:, None]).abs()).clamp_min(
            0
        )
        for count, side in zip(LATTICE, (height, width))
    )
    # Two products take a fraction of the time of `interpolate`. x and y stay side by side, as `grid_sample` likes.
    rows = places.mT.reshape(places.shape[0], LATTICE[0], -1) @ torch.kron(across, across.new_ones(2).diag())
    return torch.bmm(down.T.expand(places.shape[0], -1, -1), rows).view(places.shape[0], -1, 2).mT


def _at_points(coefficients: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """a x + b y + c at each point, from (..., 3). A row plus a column is far faster on a CPU than affine_grid."""
    a, b, c = coefficients[..., None].unbind(-2)
    return ((a * xs)[..., None, :] + (b * ys + c)[..., None]).flatten(-2)


def resample(images: Tensor, steps: list[Step], padding: str = "zeros", mode: str = "bilinear") -> Tensor:
    if not steps:
        return images
    height, width = images.shape[2:]
    return read_from(images, source_places(steps, height, width, (2 / width, 2 / height)), padding, mode)


def read_from(images: Tensor, places: Tensor, padding: str, mode: str = "bilinear") -> Tensor:
    """`places` (B, 2, H W) run from -1 to 1."""
    return sample_at(images, places.to(images.dtype).unflatten(2, images.shape[2:]).permute(0, 2, 3, 1), padding, mode)


def sample_at(images: Tensor, grid: Tensor, padding: str, mode: str = "bilinear") -> Tensor:
    """`grid` holds places (x, y) from -1 to 1, shaped (B, H, W, 2)."""
    height, width = images.shape[2:]
    if padding == "border" and images.device.type == "mps":  # its grid_sample lacks this mode
        grid = torch.stack([grid[..., i].clamp(1 / n - 1, 1 - 1 / n) for i, n in enumerate((width, height))], 3)
        padding = "zeros"
    return functional.grid_sample(images, grid, mode, padding_mode=padding, align_corners=False)


def warp(images: Tensor, parameters: Parameters, padding: str = "zeros") -> Tensor:
    return resample(images, warp_steps(parameters), padding)


def recolour(images: Tensor, parameters: Parameters) -> Tensor:
    for term in terms_among(parameters, Recolour):
        images = term.effect(images, parameters[term.name].to(images.dtype).view(-1, 1, 1, 1))
    return images
