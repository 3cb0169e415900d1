"""Apply terms to a whole batch, with its own parameters for each image: one bilinear warp, and then the colours.

All the terms that move pixels are composed into one map, from each pixel of the view to the place that it reads. So the
image is interpolated only once. This is the hot path of training.
"""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.elastic import displacement
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import MODE_DRAWS, Parameters, Places, Recolour, Warp, arange_like

Step = tuple[Warp, list[Tensor]]  # a term and the arguments of its effect, each with a row for each image
LATTICE = (14, 14)  # the rows and columns of the points at which an elastic warp is computed


def warp(images: Tensor, parameters: Parameters, padding: str = "zeros") -> Tensor:
    """Apply to images (B, C, H, W) those of the parameters that move pixels."""
    return resample(images, warp_steps(parameters), padding)


def recolour(images: Tensor, parameters: Parameters) -> Tensor:
    """Apply to images (B, C, H, W) those of the parameters that change the pixels' values, apart from noise."""
    for term in terms_among(parameters, Recolour):
        images = term.effect(images, parameters[term.name].to(images.dtype).view(-1, 1, 1, 1))
    return images


def warp_steps(parameters: Parameters) -> list[Step]:
    """Return the steps that lead from a view's pixel back to the place that it reads: the terms, last applied first."""
    return [(term, _effect_arguments(term, parameters)) for term in reversed(terms_among(parameters, Warp))]


def _effect_arguments(term: Warp, parameters: Parameters) -> list[Tensor]:
    if term.name == "elastic":
        return [displacement(parameters["elastic"][:, None] * parameters[MODE_DRAWS])]
    return [parameters[name] for name in (term.name, *term.companions)]


def resample(images: Tensor, steps: list[Step], padding: str = "zeros", mode: str = "bilinear") -> Tensor:
    """Warp images (B, C, H, W) by these steps. `padding` and `mode` are as in torch's `grid_sample`."""
    if not steps:
        return images
    height, width = images.shape[2:]
    places = source_places(steps, height, width, unit=(2 / width, 2 / height))
    return read_from(images, places, padding, mode)


def source_places(steps: list[Step], height: int, width: int, unit: tuple[float, float] = (1.0, 1.0)) -> Tensor:
    """Return the x and y that each pixel reads, shaped (B, 2, H W).

    They are in pixels from the centre, times `unit`, which has a factor for x and one for y.
    """
    non_affine = {term.name for term, _ in steps if not term.affine}
    if non_affine == {"elastic"}:  # it is smooth, so a coarse lattice is enough
        return at_every_pixel(places_on(LATTICE, steps, height, width, unit), height, width)
    return places_on((height, width), steps, height, width, unit)


def places_on(
    lattice: tuple[int, int], steps: list[Step], height: int, width: int, unit: tuple[float, float]
) -> Tensor:
    """Return the x and y that each point of a lattice reads, shaped (B, 2, rows x columns), as in `source_places`.

    The lattice has (rows, columns) evenly spaced points, which run from the image's first pixel to its last.
    """
    _, first_arguments = steps[0]
    like = first_arguments[0]  # gives the batch's size, dtype and device
    rows, columns = lattice
    xs = _evenly_spaced(like, columns, width)
    ys = _evenly_spaced(like, rows, height)

    # Start from the identity map, and compose coefficients for as long as the terms are affine (see `Places`).
    x, y, one = like.new_ones(3).diag()[:, None].expand(3, like.shape[0], 3)
    places = Places(x, y, one, height, width)
    are_points = False
    for term, values in steps:
        if not term.affine and not are_points:
            x, y = _at_points(torch.stack([places.x, places.y]), xs, ys)
            places = Places(x, y, x.new_ones(1), height, width)
            are_points = True
        arguments = [value[:, None] if value.ndim == 1 else value for value in values]
        places = term.effect(places, *arguments)
    scaled = torch.stack([places.x * unit[0], places.y * unit[1]], 1)
    return scaled if are_points else _at_points(scaled, xs, ys)


def _evenly_spaced(like: Tensor, count: int, side: int) -> Tensor:
    """Return `count` places from a side's first pixel to its last, in pixels from the centre."""
    return arange_like(like, count) * ((side - 1) / (count - 1)) - (side - 1) / 2


def _at_points(coefficients: Tensor, xs: Tensor, ys: Tensor) -> Tensor:
    """Evaluate a x + b y + c on the grid of `xs` and `ys`, from coefficients (..., 3) to values (..., points)."""
    a, b, c = coefficients[..., None].unbind(-2)
    # Adding a row to a column is far faster on a CPU than `affine_grid`.
    row = (a * xs)[..., None, :]
    column = (b * ys + c)[..., None]
    return (row + column).flatten(-2)


def at_every_pixel(places: Tensor, height: int, width: int) -> Tensor:
    """Interpolate places (B, 2, points) on `LATTICE` to places (B, 2, H W) for every pixel.

    The interpolation is linear, so the affine part of the warp stays exact.
    """
    batch = places.shape[0]
    rows, columns = LATTICE
    down = _interpolation_weights(places, rows, height)
    across = _interpolation_weights(places, columns, width)
    # Two products take a fraction of the time of `interpolate`. x and y stay side by side, as `grid_sample` wants them.
    full_rows = places.mT.reshape(batch, rows, -1) @ torch.kron(across, across.new_ones(2).diag())
    return torch.bmm(down.T.expand(batch, -1, -1), full_rows).view(batch, -1, 2).mT


def _interpolation_weights(like: Tensor, count: int, side: int) -> Tensor:
    """Return the weights (count, side) that interpolate linearly from `count` lattice points to `side` pixels."""
    pixels = arange_like(like, side) * ((count - 1) / (side - 1))  # in steps of the lattice
    distances = (pixels - arange_like(like, count)[:, None]).abs()
    return (1 - distances).clamp_min(0)


def read_from(images: Tensor, places: Tensor, padding: str, mode: str = "bilinear") -> Tensor:
    """Sample images (B, C, H, W) at places (B, 2, H W), which run from -1 to 1 between the images' edges."""
    grid = places.to(images.dtype).unflatten(2, images.shape[2:]).permute(0, 2, 3, 1)
    return sample_at(images, grid, padding, mode)


def sample_at(images: Tensor, grid: Tensor, padding: str, mode: str = "bilinear") -> Tensor:
    """Sample images (B, C, H, W) at a grid (B, H, W, 2) of places (x, y), which run from -1 to 1."""
    height, width = images.shape[2:]
    if padding == "border" and images.device.type == "mps":
        # MPS lacks this padding, so we clamp the places to the centres of the outermost pixels ourselves.
        x = grid[..., 0].clamp(1 / width - 1, 1 - 1 / width)
        y = grid[..., 1].clamp(1 / height - 1, 1 - 1 / height)
        grid = torch.stack([x, y], 3)
        padding = "zeros"
    return functional.grid_sample(images, grid, mode, padding_mode=padding, align_corners=False)
