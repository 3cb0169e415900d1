"""One bilinear warp for a whole batch, with its own parameters for each image."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.term import Parameters, Places, Warp
from ivae_da.augment.terms import terms_among

Step = tuple[Warp, list[Tensor]]  # a term and its effect's arguments, each shaped (B,)


def warp_steps(parameters: Parameters) -> list[Step]:
    """The steps from a view's pixel to the place that it reads: the terms, last applied first."""
    return [
        (term, [parameters[name] for name in (term.name, *term.companions)])
        for term in reversed(terms_among(parameters, Warp))
    ]


@lru_cache(maxsize=8)
def pixel_centres(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The rows x, y and 1, shaped (3, H W)."""
    y, x = torch.meshgrid(
        *(torch.arange(side, dtype=dtype, device=device) - (side - 1) / 2 for side in (height, width)),
        indexing="ij",
    )
    return torch.stack([x, y, torch.ones_like(x)]).flatten(1)


def source_places(steps: list[Step], height: int, width: int, unit: tuple[float, float] = (1.0, 1.0)) -> Tensor:
    """The x and y that each pixel reads, shaped (B, 2, H W), in pixels from the centre times `unit`."""
    first = steps[0][1][0]
    x, y, one = torch.eye(3, dtype=first.dtype, device=first.device)[:, None].expand(3, len(first), 3)
    places, centres = Places(x, y, one, height, width), pixel_centres(height, width, first.dtype, first.device)
    by_pixel = False
    for term, values in steps:
        if not term.affine and not by_pixel:
            places, by_pixel = Places(places.x @ centres, places.y @ centres, centres[2, :1], height, width), True
        places = term.effect(places, *(value[:, None] for value in values))
    scaled = torch.stack([places.x * unit[0], places.y * unit[1]], 1)
    # One large product is several times faster on a CPU than affine_grid's many small ones.
    return scaled if by_pixel else (scaled.view(-1, 3) @ centres).view(len(first), 2, -1)


def resample(images: Tensor, steps: list[Step], padding: str = "zeros") -> Tensor:
    if not steps:
        return images
    count, _, height, width = images.shape
    planes = source_places(steps, height, width, (2 / width, 2 / height)).to(images.dtype)
    grid = planes.view(count, 2, height, width).permute(0, 2, 3, 1)
    if padding == "border" and images.device.type == "mps":  # its grid_sample lacks this mode
        grid = torch.stack([grid[..., i].clamp(1 / n - 1, 1 - 1 / n) for i, n in enumerate((width, height))], 3)
        padding = "zeros"
    return functional.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def warp(images: Tensor, parameters: Parameters, padding: str = "zeros") -> Tensor:
    return resample(images, warp_steps(parameters), padding)
