"""The term `deform`: a smooth random displacement that is a sum of cosine patterns, sampled bicubically.

Unlike `elastic`, it includes shifts, stretches and shears. A bilinear warp blurs a view by an amount that depends on
the displacement, which a flow would have to model too, so this term has a warp of its own.
"""

import math
from functools import cache

import torch
from torch import Tensor

from ivae_da.augment.warp import sample_at

ORDER = 5  # the most sign changes that a pattern has, across and down together
WEIGHTS = (ORDER + 1) * (ORDER + 2)  # the number of weights: each pattern has one to move across, and one down
FALL_OFF = 0.3  # a pattern with k sign changes is weaker by k to this power


@cache
def cosine_fields(height: int, width: int, device: torch.device) -> Tensor:
    """Return the displacement (across, down) of every pixel under each weight, shaped (WEIGHTS, H, W, 2)."""
    down = _cosines(height)
    across = _cosines(width)
    patterns = torch.stack(
        [down[i].outer(across[j]) / max(1, i + j) ** FALL_OFF for i in range(ORDER + 1) for j in range(ORDER + 1 - i)]
    )
    # Each pattern gives two fields: (pattern, 0) and (0, pattern).
    fields = torch.einsum("phw,ab->pahwb", patterns, torch.eye(2))
    return fields.flatten(0, 1).contiguous().to(device)


def _cosines(side: int) -> Tensor:
    """Return cosine waves (ORDER + 1, side) along a line of pixels. Row k changes its sign k times."""
    centres = (torch.arange(side) + 0.5) / side
    return (math.pi * torch.arange(ORDER + 1.0).outer(centres)).cos()


def deformed(images: Tensor, weights: Tensor, padding: str) -> Tensor:
    """Deform images (B, C, H, W) by `weights` (B, WEIGHTS), which are in shares of the sides, and clip them."""
    height, width = images.shape[2:]
    ys, xs = ((2 * torch.arange(side).to(images) + 1) / side - 1 for side in (height, width))
    unmoved = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), 2)
    fields = cosine_fields(height, width, images.device).to(images.dtype)
    # A side spans 2 units of the grid, and a pixel reads from the direction opposite to its motion: hence the -2.
    places = torch.addmm(unmoved.flatten(), weights.to(images.dtype), fields.flatten(1), alpha=-2)
    return sample_at(images, places.view(-1, height, width, 2), padding, "bicubic").clamp(0, 1)
