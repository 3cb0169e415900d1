"""A small U-Net, whose blocks are modulated by a vector. It is sized to learn much in minutes on a CPU."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.nn.networks import zero_last_layer

EMBEDDING = 128  # the size of the vector that modulates the blocks
SUMMARY_CHANNELS = 16  # of the coarsest grid, which go through dense layers


class Block(nn.Module):
    """A residual block of one 3 x 3 and one 1 x 1 convolution. The embedding scales and shifts what lies between."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(channels, channels, 3, padding=1)
        self.modulation = zero_last_layer(nn.Linear(EMBEDDING, 2 * channels))
        self.mixing = zero_last_layer(nn.Conv2d(channels, channels, 1))

    def forward(self, grid: Tensor, embedding: Tensor) -> Tensor:
        """Map a grid (B, channels, H, W) to one of the same shape, under an embedding (B, EMBEDDING)."""
        scale, shift = self.modulation(embedding)[:, :, None, None].chunk(2, 1)
        normalised = functional.layer_norm(grid.movedim(1, 3), grid.shape[1:2]).movedim(3, 1)
        return grid + self.mixing(functional.silu(torch.addcmul(shift, self.spatial(normalised), 1 + scale)))


class Overview(nn.Module):
    """Dense layers across the whole coarsest grid, by which distant parts of a picture agree with each other."""

    def __init__(self, channels: int, sides: Sequence[int]) -> None:
        super().__init__()
        size = SUMMARY_CHANNELS * math.prod(sides)
        self.read = nn.Sequential(
            nn.Conv2d(channels, SUMMARY_CHANNELS, 1), nn.Flatten(), nn.Linear(size, EMBEDDING), nn.SiLU()
        )
        self.write = nn.Sequential(
            nn.Linear(EMBEDDING, size),
            nn.Unflatten(1, (SUMMARY_CHANNELS, *sides)),
            nn.Conv2d(SUMMARY_CHANNELS, channels, 1),
        )

    def forward(self, grid: Tensor, embedding: Tensor) -> tuple[Tensor, Tensor]:
        """Add a summary of the grid (B, channels, H, W) to the embedding, and that back to the grid. Return both."""
        embedding = embedding + self.read(grid)
        return grid + self.write(embedding), embedding


class UNet(nn.Module):
    """A map from a grid (B, inputs, H, W) and a condition (B, conditions) to a grid (B, outputs, H, W).

    Arguments:
        sides: H and W, which must be halved without a remainder from each level to the next.
        widths: The channels at each level, from the finest.
    """

    def __init__(self, inputs: int, outputs: int, conditions: int, sides: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(conditions, EMBEDDING), nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU()
        )
        self.first = nn.Conv2d(inputs, widths[0], 1)
        self.places = nn.Parameter(torch.zeros(1, widths[0], *sides))  # tells each place of the grid where it is
        self.blocks_down = nn.ModuleList(map(Block, widths))
        self.halvings = nn.ModuleList(nn.Conv2d(fine, coarse, 2, 2) for fine, coarse in pairwise(widths))
        self.overview = Overview(widths[-1], [side >> len(self.halvings) for side in sides])
        self.doublings = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in pairwise(widths))
        self.blocks_up = nn.ModuleList(map(Block, widths))
        self.last = zero_last_layer(nn.Conv2d(widths[0], outputs, 1))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def hidden_weights(self) -> list[nn.Parameter]:
        """Return the matrices and kernels of the hidden layers, which are those that suit Muon."""
        at_the_ends = {self.places, *nn.ModuleList([self.embed[0], self.first, self.last]).parameters()}
        return [weight for weight in self.parameters() if weight.ndim > 1 and weight not in at_the_ends]

    def forward(self, grid: Tensor, condition: Tensor) -> Tensor:
        embedding = self.embed(condition)
        grid = self.blocks_down[0](self.first(grid) + self.places, embedding)
        skipped = []
        for halving, block in zip(self.halvings, self.blocks_down[1:]):
            skipped.append(grid)
            grid = block(halving(grid), embedding)
        grid, embedding = self.overview(grid, embedding)
        grid = self.blocks_up[-1](grid, embedding)
        for level in reversed(range(len(skipped))):
            grid = self.blocks_up[level](self.doublings[level](grid) + skipped[level], embedding)
        return self.last(grid)
