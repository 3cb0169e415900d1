"""Invertible layers that preserve volume, each with a Jacobian of determinant 1 or -1, and their stacks."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.nn.networks import Network, mlp, soft_clamp, zero_last_layer

CLAMP = 2.0

VECTOR_COUPLINGS = 6
GIN_STAGES = ((4, 16), (4, 32))  # convolutional couplings and their width, after each downsampling
GIN_DENSE_COUPLINGS = 2


class Bijection(nn.Module):
    def inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError


class Chain(Bijection):
    def __init__(self, *layers: Bijection) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x)
        return x

    def inverse(self, y: Tensor) -> Tensor:
        for layer in reversed(self.layers):
            y = layer.inverse(y)  # type: ignore[operator]
        return y


class GINCoupling(Bijection):
    """Two affine couplings along dimension 1 whose log-scales sum to zero (Sorrenson et al., 2020).

    Arguments:
        first: From the first `split` channels to a log-scale and a shift for each of the rest.
        second: From the rest to a log-scale and a shift for each of the first `split`.
    """

    def __init__(self, split: int, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.split, self.first, self.second = split, first, second

    @staticmethod
    def _affine(outputs: Tensor) -> tuple[Tensor, Tensor]:
        log_scale, shift = outputs.chunk(2, 1)
        log_scale = soft_clamp(log_scale, CLAMP)
        return (log_scale - log_scale.mean(1, keepdim=True)).exp(), shift

    def forward(self, x: Tensor) -> Tensor:
        head, tail = x.split([self.split, x.shape[1] - self.split], 1)
        scale, shift = self._affine(self.first(head))
        tail = tail * scale + shift
        scale, shift = self._affine(self.second(tail))
        return torch.cat([head * scale + shift, tail], 1)

    def inverse(self, y: Tensor) -> Tensor:
        head, tail = y[:, : self.split], y[:, self.split :]
        scale, shift = self._affine(self.second(tail))
        head = (head - shift) / scale
        scale, shift = self._affine(self.first(head))
        return torch.cat([head, (tail - shift) / scale], 1)


class Shuffle(Bijection):
    """A permutation of dimension 1, saved with the weights."""

    order: Tensor

    def __init__(self, order: Tensor) -> None:
        super().__init__()
        self.register_buffer("order", order)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.order)

    def inverse(self, y: Tensor) -> Tensor:
        return y.index_select(1, self.order.argsort())


class Downsample(Bijection):
    """Each 2x2 block of pixels becomes four channels."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.pixel_unshuffle(x, 2)

    def inverse(self, y: Tensor) -> Tensor:
        return functional.pixel_shuffle(y, 2)


class Flatten(Bijection):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)

    def inverse(self, y: Tensor) -> Tensor:
        return y.reshape(-1, *self.shape)


class Bottleneck(Bijection):
    """Two additive couplings that gather an image into its first `code` latents.

    A fixed reflection moves the image's finest cosine patterns, which hold almost nothing,
    into the first `code` places. The first coupling adds the encoder's summary of the rest to
    them. The second subtracts the decoder's picture from the rest, which leaves a residual.
    """

    GAIN = 0.03  # a small code keeps its traces out of the decoded image; the networks work at order 1

    mirrors: Tensor
    start: Tensor

    def __init__(self, encoder: nn.Module, decoder: nn.Module, mean_image: Tensor, code: int) -> None:
        super().__init__()
        self.encoder, self.decoder, self.code, self.shape = encoder, decoder, code, tuple(mean_image.shape)
        self.register_buffer("mirrors", _swapping_mirrors(_finest_cosines(self.shape, code)).float())
        self.register_buffer("start", mean_image.flatten().clone())

    def _reflect(self, x: Tensor) -> Tensor:
        return torch.addmm(x, x @ self.mirrors, self.mirrors.T, alpha=-2)

    def _summary(self, rest: Tensor) -> Tensor:
        image = functional.pad(rest, (self.code, 0)).view(-1, *self.shape)
        return self.GAIN * self.encoder(image)[:, : self.code]

    def _picture(self, code: Tensor) -> Tensor:
        return self._reflect(self.decoder(code / self.GAIN).flatten(1) - self.start)[:, self.code :]

    def forward(self, x: Tensor) -> Tensor:
        code, rest = self._reflect(x.flatten(1)).split([self.code, math.prod(self.shape) - self.code], 1)
        code = code + self._summary(rest)
        return torch.cat([code, rest - self._picture(code)], 1)

    def inverse(self, y: Tensor) -> Tensor:
        code = y[:, : self.code]
        rest = y[:, self.code :] + self._picture(code)
        return self._reflect(torch.cat([code - self._summary(rest), rest], 1)).view(-1, *self.shape)

    def residual_centre(self) -> Tensor:
        """Where the residual lies when the decoder's picture is perfect."""
        return self._reflect(self.start[None])[0, self.code :]


def _finest_cosines(shape: tuple[int, ...], count: int) -> Tensor:
    """The `count` cosine patterns of highest frequency, as orthonormal columns."""
    frequencies = torch.cartesian_prod(*(torch.arange(side, dtype=torch.float64) / side for side in shape))
    finest = frequencies[frequencies.square().sum(1).argsort(descending=True, stable=True)[:count]]
    waves = [(math.pi * f.outer(torch.arange(side) + 0.5)).cos() for f, side in zip(finest.T, shape)]
    return functional.normalize(torch.einsum("kc,kh,kw->chwk", *waves).flatten(0, 2), dim=0)


def _swapping_mirrors(columns: Tensor) -> Tensor:
    """Orthonormal V such that I - 2 V V^T swaps the span of `columns` with that of the first coordinates."""
    count = columns.shape[1]
    left, _, right = torch.linalg.svd(columns[:count])
    mirrors = columns @ right.T
    mirrors[:count] += left
    return functional.normalize(mirrors, dim=0)


def conv_subnet(inputs: int, outputs: int, width: int) -> nn.Module:
    sizes = ((inputs, width), (width, width), (width, outputs))
    first, middle, last = (nn.Conv2d(before, after, 3, padding=1) for before, after in sizes)
    return nn.Sequential(first, nn.ReLU(), middle, nn.ReLU(), last)


def _couplings(count: int, size: int, subnet: Callable[[int, int], nn.Module], amp: bool | None) -> list[Bijection]:
    head, tail = size // 2, size - size // 2
    layers: list[Bijection] = []
    for _ in range(count):
        first, second = (Network(zero_last_layer(subnet(a, 2 * b)), amp) for a, b in ((head, tail), (tail, head)))
        layers += [GINCoupling(head, first, second), Shuffle(torch.randperm(size))]
    return layers


def dense_couplings(
    count: int, size: int, width: int, depth: int, amp: bool | None, activation: type[nn.Module] = nn.SiLU
) -> list[Bijection]:
    """Build `count` couplings of vectors with `size` values, each followed by a random permutation."""
    return _couplings(count, size, lambda inputs, outputs: mlp(inputs, width, depth, outputs, False, activation), amp)


def vector_bijection(size: int, width: int, depth: int, amp: bool | None = False) -> Bijection:
    return Chain(*dense_couplings(VECTOR_COUPLINGS, size, width, depth, amp))


def gin_bijection(shape: tuple[int, ...], width: int, depth: int, amp: bool | None = False) -> Bijection:
    """GIN's EMNIST architecture. Both sides must be multiples of 4."""
    layers: list[Bijection] = []
    for count, conv_width in GIN_STAGES:
        shape = (shape[0] * 4, shape[1] // 2, shape[2] // 2)
        layers += [Downsample(), *_couplings(count, shape[0], partial(conv_subnet, width=conv_width), amp)]
    return Chain(*layers, Flatten(shape), *dense_couplings(GIN_DENSE_COUPLINGS, math.prod(shape), width, depth, amp))
