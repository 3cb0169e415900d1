"""A flow made of an encoder and a decoder, which gathers an image into a few latents."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.nn.couplings import Bijection

CODE_GAIN = 0.03  # a small code keeps its traces out of the decoded image, while the networks work at a size near 1


class Bottleneck(Bijection):
    """Two additive couplings that map images (B, C, H, W) to latents (B, C H W): a small code, and then a residual.

    A fixed reflection moves the image's finest cosine patterns, which hold almost nothing, into the code's places. Then

        code = finest patterns + encoder(rest)        residual = rest - decoder(code)

    Arguments:
        encoder: Maps images to (B, code) or more, of which the first `code` are used.
        decoder: Maps the code (B, code) to images.
        mean_image: Is subtracted from the decoder's pictures, shaped (C, H, W).
        code: The number of latents in the code.
    """

    mirrors: Tensor
    start: Tensor

    def __init__(self, encoder: nn.Module, decoder: nn.Module, mean_image: Tensor, code: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.decoder = decoder
        self.code = code
        self.shape = tuple(mean_image.shape)
        self.register_buffer("mirrors", _swapping_mirrors(_finest_cosines(self.shape, code)).float())
        self.register_buffer("start", mean_image.flatten().clone())

    def forward(self, x: Tensor) -> Tensor:
        finest, rest = self._reflect(x.flatten(1)).split([self.code, math.prod(self.shape) - self.code], 1)
        code = finest + self._encoded(rest)
        return torch.cat([code, rest - self._decoded(code)], 1)

    def inverse(self, y: Tensor) -> Tensor:
        code, residual = y[:, : self.code], y[:, self.code :]
        rest = residual + self._decoded(code)
        finest = code - self._encoded(rest)
        return self._reflect(torch.cat([finest, rest], 1)).view(-1, *self.shape)

    def residual_centre(self) -> Tensor:
        """Return where the residual lies when the decoder's picture is perfect, shaped (C H W - code,)."""
        return self._reflect(self.start[None])[0, self.code :]

    def _reflect(self, x: Tensor) -> Tensor:
        return torch.addmm(x, x @ self.mirrors, self.mirrors.T, alpha=-2)

    def _encoded(self, rest: Tensor) -> Tensor:
        image = functional.pad(rest, (self.code, 0)).view(-1, *self.shape)
        return CODE_GAIN * self.encoder(image)[:, : self.code]

    def _decoded(self, code: Tensor) -> Tensor:
        return self._reflect(self.decoder(code / CODE_GAIN).flatten(1) - self.start)[:, self.code :]


def _finest_cosines(shape: tuple[int, ...], count: int) -> Tensor:
    """Return the `count` cosine patterns of highest frequency, as orthonormal columns (C H W, count)."""
    frequencies = torch.cartesian_prod(*(torch.arange(side, dtype=torch.float64) / side for side in shape))
    finest = frequencies[frequencies.square().sum(1).argsort(descending=True, stable=True)[:count]]
    waves = [(math.pi * along.outer(torch.arange(side) + 0.5)).cos() for along, side in zip(finest.T, shape)]
    return functional.normalize(torch.einsum("kc,kh,kw->chwk", *waves).flatten(0, 2), dim=0)


def _swapping_mirrors(columns: Tensor) -> Tensor:
    """Return orthonormal V such that I - 2 V V^T swaps the span of `columns` with that of the first coordinates."""
    count = columns.shape[1]
    left, _, right = torch.linalg.svd(columns[:count])
    mirrors = columns @ right.T
    mirrors[:count] += left
    return functional.normalize(mirrors, dim=0)
