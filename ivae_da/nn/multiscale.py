"""The multiscale flow: convolutions set an image's fine detail aside, and dense couplings work on the coarse rest."""

import math

import torch
from torch import Tensor, nn

from ivae_da.errors import UserError
from ivae_da.nn.couplings import (
    Bijection,
    Chain,
    Downsample,
    Flatten,
    GINCoupling,
    Shuffle,
    dense_couplings,
    scale_and_shift,
)
from ivae_da.nn.networks import Network, zero_last_layer

COARSE_VALUES = 256  # an image is halved until it has no more values than this, or an odd side
CONV_COUPLINGS = 2
CONV_WIDTH = 16
DENSE_COUPLINGS = 3
HAAR = torch.tensor([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]) / 2  # which is its own inverse


def multiscale_bijection(
    shape: tuple[int, ...], width: int = 256, depth: int = 1, amp: bool | None = False
) -> Bijection:
    """Build the paper's flow, from images (B, C, H, W) with even sides to latents (B, C H W).

    The latents of the coarsest scale come first, and those of the fine detail after them. `width` and `depth` are those
    of the dense couplings' networks. With `amp` the networks train in bfloat16.
    """
    if len(shape) != 3 or shape[1] % 2 or shape[2] % 2:
        raise UserError(f"the multiscale flow takes images (C, H, W) with even sides, not {tuple(shape)}")
    *finer, coarsest = scales_of(shape)
    size = math.prod(coarsest)
    couplings = dense_couplings(DENSE_COUPLINGS, size, width, depth, amp, nn.ReLU)
    bijection: Bijection = Chain(Flatten(coarsest), Shuffle(torch.randperm(size)), *couplings)
    for scale in reversed(finer):
        bijection = Scale(scale, bijection, amp)
    return bijection


def scales_of(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """List the shapes (C, H, W) from the image's own to the coarsest. The image is halved at least once."""
    channels, height, width = shape
    halved = (channels, height // 2, width // 2)
    is_last = math.prod(halved) <= COARSE_VALUES or halved[1] % 2 or halved[2] % 2
    return [shape, halved] if is_last else [shape, *scales_of(halved)]


class Scale(Bijection):
    """One scale of the flow. It maps images (B, C, H, W) to the latents of the halved image and then of the detail.

    Couplings first act between the four pixels of each 2 x 2 block. The Haar wavelet then splits each block into its
    mean and three details, which are shifted and scaled by what the means predict of them.

    Arguments:
        coarser: The bijection from the halved image to its latents.
    """

    haar: Tensor

    def __init__(self, shape: tuple[int, ...], coarser: Bijection, amp: bool | None) -> None:
        super().__init__()
        channels, height, width = shape
        # Rows and columns of a block take turns. With random orders, whether a seed learns depends on its draw.
        by_place = torch.arange(4 * channels).view(channels, 4).T.flatten()
        rows_to_columns = torch.arange(4 * channels).view(2, 2, channels).transpose(0, 1).flatten()
        layers: list[Bijection] = [Downsample()]
        for order in [by_place] + [rows_to_columns] * (CONV_COUPLINGS - 1):
            first = _conv_network(2 * channels, 4 * channels, amp)
            second = _conv_network(2 * channels, 4 * channels, amp)
            layers += [Shuffle(order), GINCoupling(2 * channels, first, second)]
        self.blocks = Chain(*layers)
        self.coarser = coarser
        self.predictor = _conv_network(channels, 6 * channels, amp)
        self.halved = (channels, height // 2, width // 2)
        self.register_buffer("haar", HAAR.clone(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        means, details = self._wavelet(self.blocks(x)).split([1, 3], 1)
        means = means.reshape(-1, *self.halved)
        scale, shift = scale_and_shift(self.predictor(means).flatten(1))
        return torch.cat([self.coarser(means), (details.flatten(1) + shift) * scale], 1)

    def inverse(self, y: Tensor) -> Tensor:
        coarse, details = y.tensor_split([math.prod(self.halved)], 1)
        means = self.coarser.inverse(coarse)
        scale, shift = scale_and_shift(self.predictor(means).flatten(1))
        blocks = self._wavelet(torch.cat([means.flatten(1), details / scale - shift], 1))
        return self.blocks.inverse(blocks.view(len(y), -1, *self.halved[1:]))

    def _wavelet(self, blocks: Tensor) -> Tensor:
        """Map the four pixels of each block to its mean and three details, or back, shaped (B, 4, blocks)."""
        return self.haar @ blocks.reshape(-1, 4, math.prod(self.halved))


class ChannelsLast(Network):
    """A network that convolves with the channels last in memory, and gives them first, where arithmetic is faster."""

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.clone(memory_format=torch.channels_last)).contiguous()


def _conv_network(inputs: int, outputs: int, amp: bool | None) -> Network:
    first = nn.Conv2d(inputs, CONV_WIDTH, 3, padding=1)
    last = nn.Conv2d(CONV_WIDTH, outputs, 3, padding=1)
    return ChannelsLast(zero_last_layer(nn.Sequential(first, nn.ReLU(inplace=True), last)), amp)
