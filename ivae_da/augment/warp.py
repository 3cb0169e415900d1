"""One bilinear warp for a whole batch, with its own parameters for each image."""

from collections.abc import Mapping
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

Parameters = Mapping[str, Tensor]  # each shaped (B,); a missing one does nothing


def source_map(parameters: Parameters, height: int, width: int) -> Tensor:
    """The (B, 3, 2) map from an output pixel's (x, y, 1) to the place (x, y) that it reads.

    Both are in pixels from the centre, with y pointing down. The image undergoes flip,
    crop, zoom, shear, rotate and translate in that order, so they are undone in reverse.
    """
    any_value = next(iter(parameters.values()))
    x, y, one = torch.eye(3, dtype=any_value.dtype, device=any_value.device)[:, None].expand(3, len(any_value), 3)
    value = {name: values[:, None] for name, values in parameters.items()}
    if "translate_x" in value:
        x = x - value["translate_x"] * width * one
    if "translate_y" in value:
        y = y - value["translate_y"] * height * one
    if "rotate" in value:
        angle = value["rotate"].deg2rad()
        cos, sin = angle.cos(), angle.sin()
        x, y = cos * x - sin * y, sin * x + cos * y
    if "shear_y" in value:
        y = y + value["shear_y"].deg2rad().tan() * x
    if "shear_x" in value:
        x = x + value["shear_x"].deg2rad().tan() * y
    if "zoom" in value:
        x, y = x / value["zoom"], y / value["zoom"]
    if "crop" in value:
        slack = (1 - value["crop"]) / 2 * one
        x = x * value["crop"] + value["crop_x"] * width * slack
        y = y * value["crop"] + value["crop_y"] * height * slack
    if "hflip" in value:
        x = x * (1 - 2 * value["hflip"])
    if "vflip" in value:
        y = y * (1 - 2 * value["vflip"])
    return torch.stack([x, y], 2)


@lru_cache(maxsize=8)
def pixel_centres(height: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Rows of (x, y, 1), shaped (H W, 3)."""
    y, x = torch.meshgrid(
        *(torch.arange(side, dtype=dtype, device=device) - (side - 1) / 2 for side in (height, width)),
        indexing="ij",
    )
    return torch.stack([x, y, torch.ones_like(x)], 2).view(-1, 3)


def warp(images: Tensor, parameters: Parameters, padding: str = "zeros") -> Tensor:
    count, _, height, width = images.shape
    to_x, to_y = source_map(parameters, height, width).to(images.dtype).unbind(2)
    maps = torch.stack([to_x * (2 / width), to_y * (2 / height)], 1).view(-1, 3)
    # One large product is several times faster on a CPU than affine_grid's many small ones.
    planes = maps @ pixel_centres(height, width, images.dtype, images.device).T
    grid = planes.view(count, 2, height, width).permute(0, 2, 3, 1)
    if padding == "border":  # clamping does the same as grid_sample's own mode, which MPS lacks
        grid = torch.stack([grid[..., i].clamp(1 / n - 1, 1 - 1 / n) for i, n in enumerate((width, height))], 3)
    return functional.grid_sample(images, grid, align_corners=False)
