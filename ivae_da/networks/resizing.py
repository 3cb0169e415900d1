"""Large images are read and drawn on a coarser grid, which costs far less and loses only the finest detail."""

import math

import torch
from torch import Tensor, nn

COARSE_SIDE = 32


def coarse_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0], *(min(side, COARSE_SIDE) for side in shape[1:]))


class Resize(nn.Module):
    """Between two sizes, keeping exactly the cosine patterns that fit in both."""

    down: Tensor
    across: Tensor

    def __init__(self, before: tuple[int, ...], after: tuple[int, ...]) -> None:
        super().__init__()
        self.changes = before != after
        self.register_buffer("down", _resampling(before[1], after[1]), persistent=False)
        self.register_buffer("across", _resampling(before[2], after[2]).T.contiguous(), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return self.down @ (images @ self.across) if self.changes else images


def _resampling(before: int, after: int) -> Tensor:
    """The (after, before) matrix that does it along one side."""
    frequencies = torch.arange(min(before, after), dtype=torch.float64)
    read, drawn = (
        (math.pi * frequencies.outer((torch.arange(side) + 0.5).double() / side)).cos() for side in (before, after)
    )
    return (drawn.T @ (read / read.square().sum(1, keepdim=True))).float()
