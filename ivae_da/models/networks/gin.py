"""Stacks of GIN couplings, for vectors and for images."""

from functools import partial

import torch
from torch import nn

from ivae_da.models.networks.couplings import Bijection, Chain, Downsample, Flatten, GINCoupling, Shuffle
from ivae_da.models.networks.layers import Network, mlp, zero_last_layer

VECTOR_COUPLINGS = 6
GIN_STAGES = ((4, 16), (4, 32))  # convolutional couplings and their width, after each downsampling
GIN_DENSE_COUPLINGS = 2


def _dense_subnet(inputs: int, outputs: int, width: int, depth: int) -> nn.Module:
    return mlp(inputs, width, depth, outputs)


def conv_subnet(inputs: int, outputs: int, width: int) -> nn.Module:
    sizes = ((inputs, width), (width, width), (width, outputs))
    first, middle, last = (nn.Conv2d(before, after, 3, padding=1) for before, after in sizes)
    return nn.Sequential(first, nn.ReLU(), middle, nn.ReLU(), last)


def _couplings(count: int, size: int, subnet: partial[nn.Module], amp: bool) -> list[Bijection]:
    head, tail = size // 2, size - size // 2
    layers: list[Bijection] = []
    for _ in range(count):
        first, second = (Network(zero_last_layer(subnet(a, 2 * b)), amp) for a, b in ((head, tail), (tail, head)))
        layers += [GINCoupling(head, first, second), Shuffle(size)]
    return layers


def vector_bijection(size: int, width: int, depth: int, amp: bool = False) -> Bijection:
    return Chain(*_couplings(VECTOR_COUPLINGS, size, partial(_dense_subnet, width=width, depth=depth), amp))


def gin_bijection(shape: tuple[int, ...], width: int, depth: int, amp: bool = False) -> Bijection:
    """GIN's EMNIST architecture. Both sides must be multiples of 4."""
    layers: list[Bijection] = []
    for count, conv_width in GIN_STAGES:
        shape = (shape[0] * 4, shape[1] // 2, shape[2] // 2)
        layers += [Downsample(), *_couplings(count, shape[0], partial(conv_subnet, width=conv_width), amp)]
    dense = partial(_dense_subnet, width=width, depth=depth)
    return Chain(*layers, Flatten(shape), *_couplings(GIN_DENSE_COUPLINGS, torch.Size(shape).numel(), dense, amp))
