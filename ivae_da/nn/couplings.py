"""Invertible layers that preserve volume, each with a Jacobian of determinant 1 or -1, and stacks of them."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.nn.networks import Network, mlp, soft_clamp, zero_last_layer

MAX_LOG_SCALE = 2.0  # of one coupling, so that a stack of them cannot overflow

VECTOR_COUPLINGS = 6
GIN_STAGES = ((4, 16), (4, 32))  # the convolutional couplings and their width, after each downsampling
GIN_DENSE_COUPLINGS = 2


class Bijection(nn.Module):
    """An invertible map of a batch that preserves volume. A subclass defines `forward` and `inverse`."""

    def inverse(self, y: Tensor) -> Tensor:
        """Return the batch that `forward` maps to `y`."""
        raise NotImplementedError


class Chain(Bijection):
    """The bijection that applies these layers one after the other."""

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


def scale_and_shift(outputs: Tensor) -> tuple[Tensor, Tensor]:
    """Split a network's outputs (B, 2 n, ...) into scales whose product along dimension 1 is 1, and shifts."""
    log_scale, shift = outputs.chunk(2, 1)
    log_scale = soft_clamp(log_scale, MAX_LOG_SCALE)
    return (log_scale - log_scale.mean(1, keepdim=True)).exp(), shift


class GINCoupling(Bijection):
    """Two affine couplings along dimension 1, whose log-scales sum to zero (Sorrenson et al., 2020).

    Arguments:
        split: The number of channels in the head. The others are the tail.
        first: Maps the head to a log-scale for each channel of the tail, and then a shift for each.
        second: Does the same for the head, from the new tail.
    """

    def __init__(self, split: int, first: nn.Module, second: nn.Module) -> None:
        super().__init__()
        self.split = split
        self.first = first
        self.second = second

    def forward(self, x: Tensor) -> Tensor:
        head, tail = x.split([self.split, x.shape[1] - self.split], 1)
        scale, shift = scale_and_shift(self.first(head))
        tail = tail * scale + shift
        scale, shift = scale_and_shift(self.second(tail))
        return torch.cat([head * scale + shift, tail], 1)

    def inverse(self, y: Tensor) -> Tensor:
        head, tail = y[:, : self.split], y[:, self.split :]
        scale, shift = scale_and_shift(self.second(tail))
        head = (head - shift) / scale
        scale, shift = scale_and_shift(self.first(head))
        return torch.cat([head, (tail - shift) / scale], 1)


class Shuffle(Bijection):
    """A permutation of dimension 1, which is saved with the weights."""

    order: Tensor

    def __init__(self, order: Tensor) -> None:
        super().__init__()
        self.register_buffer("order", order)

    def forward(self, x: Tensor) -> Tensor:
        return x.index_select(1, self.order)

    def inverse(self, y: Tensor) -> Tensor:
        return y.index_select(1, self.order.argsort())


class Downsample(Bijection):
    """Turns each 2 x 2 block of pixels into four channels, from (B, C, H, W) to (B, 4 C, H / 2, W / 2)."""

    def forward(self, x: Tensor) -> Tensor:
        return functional.pixel_unshuffle(x, 2)

    def inverse(self, y: Tensor) -> Tensor:
        return functional.pixel_shuffle(y, 2)


class Flatten(Bijection):
    """Turns items (B, *shape) into vectors."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1)

    def inverse(self, y: Tensor) -> Tensor:
        return y.reshape(-1, *self.shape)


def conv_subnet(inputs: int, outputs: int, width: int) -> nn.Module:
    """Build the three convolutions of one of GIN's couplings, from `inputs` to `outputs` channels."""
    return nn.Sequential(
        nn.Conv2d(inputs, width, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(width, width, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(width, outputs, 3, padding=1),
    )


def _couplings(count: int, size: int, subnet: Callable[[int, int], nn.Module], amp: bool | None) -> list[Bijection]:
    """Build `count` couplings of `size` channels that start as the identity, each followed by a random permutation."""
    head = size // 2
    tail = size - head
    layers: list[Bijection] = []
    for _ in range(count):
        first = Network(zero_last_layer(subnet(head, 2 * tail)), amp)
        second = Network(zero_last_layer(subnet(tail, 2 * head)), amp)
        layers += [GINCoupling(head, first, second), Shuffle(torch.randperm(size))]
    return layers


def dense_couplings(
    count: int, size: int, width: int, depth: int, amp: bool | None, activation: type[nn.Module] = nn.SiLU
) -> list[Bijection]:
    """Build `count` couplings of vectors with `size` values, each followed by a random permutation."""

    def subnet(inputs: int, outputs: int) -> nn.Module:
        return mlp(inputs, width, depth, outputs, activation=activation)

    return _couplings(count, size, subnet, amp)


def vector_bijection(size: int, width: int = 64, depth: int = 2, amp: bool | None = False) -> Bijection:
    """Build six dense couplings of vectors (B, size), whose networks have `depth` hidden layers of `width` units.

    With `amp` those networks train in bfloat16.
    """
    return Chain(*dense_couplings(VECTOR_COUPLINGS, size, width, depth, amp))


def gin_bijection(shape: tuple[int, ...], width: int = 392, depth: int = 2, amp: bool | None = False) -> Bijection:
    """Build GIN's network for EMNIST, from images (B, C, H, W) to latents (B, C H W). Sides must be multiples of 4.

    `width` and `depth` are those of the dense couplings' networks. With `amp` the networks train in bfloat16.
    """
    layers: list[Bijection] = []
    for count, conv_width in GIN_STAGES:
        shape = (shape[0] * 4, shape[1] // 2, shape[2] // 2)
        layers += [Downsample(), *_couplings(count, shape[0], partial(conv_subnet, width=conv_width), amp)]
    return Chain(*layers, Flatten(shape), *dense_couplings(GIN_DENSE_COUPLINGS, math.prod(shape), width, depth, amp))
