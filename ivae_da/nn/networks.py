"""Encoders and decoders: dense, on a coarse grid, on principal components, or convolutional."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.machine import uses_bfloat16

# A sigmoid reaches black only at minus infinity, where a Laplace likelihood drives it for good.
STRETCH = 0.003
COARSE_SIDE = 32

WHITENING = 0.25  # the power of its standard deviation that divides a component; 1 would drown the leading ones

CONV_CHANNELS = 16
CONV_CORE_SIDE = 8
TINT_GAIN = 10.0  # brings an image's mean tint to about unit size


def soft_clamp(values: Tensor, bound: float) -> Tensor:
    return bound * torch.tanh(values / bound)


def mlp(
    inputs: int, width: int, depth: int, outputs: int, normalised: bool = False, activation: type[nn.Module] = nn.SiLU
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs] + [width] * depth):
        layers += [nn.Linear(before, after), *([nn.LayerNorm(after)] if normalised else []), activation()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def zero_last_layer(network: nn.Module) -> nn.Module:
    *_, last = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d))
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
    return network


class Squashed(nn.Module):
    """Latents to images in about [0, 1]. Where `network` gives zeros, it gives `mean_image`."""

    offset: Tensor

    def __init__(self, network: nn.Module, mean_image: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("offset", mean_image.logit(eps=0.02))

    def forward(self, z: Tensor) -> Tensor:
        return (self.network(z) + self.offset).sigmoid_() * (1 + 2 * STRETCH) - STRETCH


class Negative(nn.Module):
    """Light paper is a large offset, under which a dense network learns slowly."""

    def forward(self, images: Tensor) -> Tensor:
        return 1 - images


class Network(nn.Module):
    """Holds one of a model's networks, ours or the user's. With `amp` it trains in bfloat16."""

    def __init__(self, body: nn.Module, amp: bool | None = False) -> None:
        super().__init__()
        self.body, self.amp = body, amp
        self.compiled: Callable[[Tensor], Tensor] | None = None

    def compile_for_training(self) -> None:
        self.compiled = torch.compile(self._joined)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return self._joined(inputs)
        run = self.compiled or self._joined
        if not uses_bfloat16(self.amp, inputs.device):
            return run(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return run(inputs).float()

    def _joined(self, inputs: Tensor) -> Tensor:
        outputs = self.body(inputs)
        return torch.cat(list(outputs), 1) if isinstance(outputs, tuple | list) else outputs


def coarse_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (shape[0], *(min(side, COARSE_SIDE) for side in shape[1:]))


class Resize(nn.Module):
    """Between two sizes, keeping exactly the cosine patterns that fit in both. A coarse grid costs far less."""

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


class Components(Protocol):
    mean: Tensor
    directions: Tensor
    stds: Tensor


class OnComponents(nn.Module):
    """`basis` maps flat coarse images to their components, and `units` brings those to a size near 1."""

    mean: Tensor
    basis: Tensor
    stds: Tensor
    units: Tensor

    def __init__(self, pca: "Components", latents: int, network: nn.Sequential) -> None:
        super().__init__()
        units = pca.stds**WHITENING
        units = units * (pca.stds / units).square().mean().sqrt()
        for name, values in {
            "mean": pca.mean,
            "basis": pca.directions,
            "stds": pca.stds[:latents],
            "units": units,
        }.items():
            self.register_buffer(name, values.clone())
        self.network = zero_last_layer(network)


class SubspaceEncoder(OnComponents):
    """Its first outputs start as the leading components, whitened, and the others as zero."""

    def __init__(self, pca: "Components", shape: tuple[int, ...], latents: int, network: nn.Sequential) -> None:
        super().__init__(pca, latents, network)
        self.shrink = Resize(shape, coarse_shape(shape))

    def forward(self, images: Tensor) -> Tensor:
        components = (self.shrink(images).flatten(1) - self.mean) @ self.basis
        outputs, count = self.network(components / self.units), len(self.stds)
        return outputs + functional.pad(components[:, :count] / self.stds, (0, outputs.shape[1] - count))


class SubspaceDecoder(OnComponents):
    def __init__(self, pca: "Components", shape: tuple[int, ...], latents: int, network: nn.Sequential) -> None:
        super().__init__(pca, latents, network)
        self.coarse, self.enlarge = coarse_shape(shape), Resize(coarse_shape(shape), shape)

    def forward(self, z: Tensor) -> Tensor:
        components = self.network(z) * self.units + functional.pad(z * self.stds, (0, len(self.units) - z.shape[1]))
        return self.enlarge(torch.addmm(self.mean, components, self.basis.T).view(-1, *self.coarse))


def halvings(height: int, width: int) -> list[tuple[int, int]]:
    """The sizes of an image on its way down to the dense core."""
    sizes = [(height, width)]
    while len(sizes) == 1 or math.prod(sizes[-1]) > CONV_CORE_SIDE**2:
        sizes.append(((sizes[-1][0] + 1) // 2, (sizes[-1][1] + 1) // 2))
    return sizes


class Shortcut(nn.Module):
    """`body` plus a path that starts at zero.

    Convolutions alone can learn shape and never colour, which leaves every picture grey. A linear path
    for the overall tint, in both encoder and decoder, lets colour claim its latents.
    """

    def __init__(self, body: nn.Module, *path: nn.Module) -> None:
        super().__init__()
        self.path = zero_last_layer(nn.Sequential(*path))
        self.body = body  # registered last, for `zero_last_layer` to find

    def forward(self, inputs: Tensor) -> Tensor:
        return self.body(inputs) + self.path(inputs)


class Tint(nn.Module):
    """How far each channel's mean lies from the image's mean grey."""

    def forward(self, images: Tensor) -> Tensor:
        means = images.mean((2, 3))
        return TINT_GAIN * (means - means.mean(1, keepdim=True))
