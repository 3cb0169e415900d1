"""Apply terms to a whole batch, with its own parameters for each image: one bilinear warp, then the colours."""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Parameters, Places, Recolour, Warp, counting

Step = tuple[Warp, list[Tensor]]  # a term and its effect's arguments, each shaped (B,)


def warp_steps(parameters: Parameters) -> list[Step]:
    """The steps from a view's pixel to the place that it reads: the terms, last applied first."""
    return [
        (term, [parameters[name] for name in (term.name, *term.companions)])
        for term in reversed(terms_among(parameters, Warp))
    ]


def source_places(steps: list[Step], height: int, width: int, unit: tuple[float, float] = (1.0, 1.0)) -> Tensor:
    """The x and y that each pixel reads, shaped (B, 2, H W), in pixels from the centre times `unit`."""
    first = steps[0][1][0]
    x, y, one = first.new_ones(3).diag()[:, None].expand(3, first.shape[0], 3)
    places, by_pixel = Places(x, y, one, height, width), False
    for term, values in steps:
        if not term.affine and not by_pixel:
            x, y = (_at_pixels(each, height, width) for each in (places.x, places.y))
            places, by_pixel = Places(x, y, x.new_ones(1), height, width), True
        places = term.effect(places, *(value[:, None] for value in values))
    scaled = torch.stack([places.x * unit[0], places.y * unit[1]], 1)
    return scaled if by_pixel else _at_pixels(scaled, height, width)


def _at_pixels(coefficients: Tensor, height: int, width: int) -> Tensor:
    """a x + b y + c at each pixel, from (..., 3). A row plus a column is far faster on a CPU than affine_grid."""
    a, b, c = coefficients[..., None].unbind(-2)
    x, y = (counting(a, side) - (side - 1) / 2 for side in (width, height))
    return ((a * x)[..., None, :] + (b * y + c)[..., None]).flatten(-2)


def resample(images: Tensor, steps: list[Step], padding: str = "zeros", mode: str = "bilinear") -> Tensor:
    if not steps:
        return images
    count, _, height, width = images.shape
    planes = source_places(steps, height, width, (2 / width, 2 / height)).to(images.dtype)
    return sample_at(images, planes.view(count, 2, height, width).permute(0, 2, 3, 1), padding, mode)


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
