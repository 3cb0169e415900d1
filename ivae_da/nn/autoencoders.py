"""Encoders and decoders: dense, on a coarse grid, convolutional, or starting from principal components.

In all of them `shape` is that of one item, and the dense part has `depth` hidden layers of `width` units.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.nn.networks import Resize, coarse_shape, mlp, zero_last_layer

OVERSHOOT = 0.003  # beyond 0 and 1. A plain sigmoid reaches black only at minus infinity, where Laplace noise drives it
WHITENING = 0.25  # the power of its standard deviation that divides a component; 1 would drown the leading ones
CONV_CHANNELS = 16
CONV_CORE_SIDE = 8  # images are halved until they have no more pixels than a square of this side
TINT_GAIN = 10.0  # brings an image's mean tint to about unit size


class Squashed(nn.Module):
    """Turns a network's outputs into images in about [0, 1]. Where the network gives zeros, it gives `mean_image`."""

    offset: Tensor

    def __init__(self, network: nn.Module, mean_image: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("offset", mean_image.logit(eps=0.02))

    def forward(self, z: Tensor) -> Tensor:
        return (self.network(z) + self.offset).sigmoid_() * (1 + 2 * OVERSHOOT) - OVERSHOOT


def dense_encoder(shape: tuple[int, ...], outputs: int, width: int = 256, depth: int = 2) -> nn.Module:
    """Build a dense network from images (B, C, H, W) or vectors (B, D) to (B, outputs)."""
    if len(shape) == 1:
        return mlp(shape[0], width, depth, outputs)
    return nn.Sequential(nn.Flatten(), mlp(math.prod(shape), width, depth, outputs, normalised=True))


def dense_decoder(latents: int, mean_item: Tensor, width: int = 256, depth: int = 3) -> nn.Module:
    """Build a dense network from (B, latents) to items shaped like `mean_item`.

    Images (C, H, W) start near `mean_item` and stay within about [0, 1]. Vectors (D,) have no bounds.
    """
    if mean_item.ndim == 1:
        return mlp(latents, width, depth, len(mean_item))
    core = mlp(latents, width, depth, mean_item.numel(), normalised=True)
    return Squashed(nn.Sequential(core, nn.Unflatten(1, mean_item.shape)), mean_item)


def coarse_encoder(shape: tuple[int, ...], outputs: int, width: int, depth: int) -> nn.Module:
    """Build a dense network from images (B, C, H, W), which it sees on the coarse grid, to (B, outputs)."""
    coarse = coarse_shape(shape)
    core = mlp(math.prod(coarse), width, depth, outputs, normalised=True)
    return nn.Sequential(Resize(shape, coarse), nn.Flatten(), core)


def coarse_decoder(latents: int, mean_image: Tensor, width: int, depth: int) -> nn.Module:
    """Build a dense network from (B, latents) to images, which it draws on the coarse grid and then enlarges.

    The sigmoid comes after the enlargement, so edges stay sharp at any size.
    """
    shape = tuple(mean_image.shape)
    coarse = coarse_shape(shape)
    core = mlp(latents, width, depth, math.prod(coarse), normalised=True)
    return Squashed(nn.Sequential(core, nn.Unflatten(1, coarse), Resize(coarse, shape)), mean_image)


def conv_encoder(shape: tuple[int, ...], outputs: int, width: int = 256, depth: int = 2) -> nn.Module:
    """Build strided convolutions and a dense core, from images (B, C, H, W) to (B, outputs)."""
    colours, sizes = shape[0], _halvings(*shape[1:])
    layers: list[nn.Module] = []
    for _ in sizes[1:]:
        inputs = CONV_CHANNELS if layers else colours
        layers += [nn.Conv2d(inputs, CONV_CHANNELS, 5, stride=2, padding=2), nn.SiLU()]
    core = mlp(CONV_CHANNELS * math.prod(sizes[-1]), width, depth, outputs, normalised=True)
    encoder = nn.Sequential(*layers, nn.Flatten(), core)
    return Shortcut(encoder, Tint(), nn.Linear(colours, outputs)) if colours > 1 else encoder


def conv_decoder(latents: int, mean_image: Tensor, width: int = 256, depth: int = 3) -> nn.Module:
    """Build a dense core and transposed convolutions, from (B, latents) to images like `mean_image` (C, H, W)."""
    colours, sizes = mean_image.shape[0], _halvings(*mean_image.shape[1:])
    core_shape = (CONV_CHANNELS, *sizes[-1])
    layers = [mlp(latents, width, depth, math.prod(core_shape), normalised=True), nn.Unflatten(1, core_shape)]
    for target in reversed(sizes[:-1]):
        kernel = (4 - target[0] % 2, 4 - target[1] % 2)  # 4 doubles a side, and 3 gives one less
        outputs = colours if target == sizes[0] else CONV_CHANNELS
        upsample = nn.ConvTranspose2d(CONV_CHANNELS, outputs, kernel, stride=2, padding=1)
        layers += [nn.GroupNorm(1, CONV_CHANNELS), nn.SiLU(), upsample]
    network: nn.Module = nn.Sequential(*layers)
    if colours > 1:
        network = Shortcut(network, nn.Linear(latents, colours), nn.Unflatten(1, (colours, 1, 1)))
    return Squashed(network, mean_image)


def _halvings(height: int, width: int) -> list[tuple[int, int]]:
    """List the sizes of an image on its way down to the dense core. It is halved at least once."""
    sizes = [(height, width)]
    while len(sizes) == 1 or height * width > CONV_CORE_SIDE**2:
        height, width = (height + 1) // 2, (width + 1) // 2
        sizes.append((height, width))
    return sizes


class Shortcut(nn.Module):
    """Adds to `body` a second path, which starts at zero.

    Convolutions alone can learn shape and never colour, which leaves every picture grey. A linear path for the overall
    tint, in both encoder and decoder, lets colour claim its latents.
    """

    def __init__(self, body: nn.Module, *path: nn.Module) -> None:
        super().__init__()
        self.path = zero_last_layer(nn.Sequential(*path))
        self.body = body  # registered last, for `zero_last_layer` to find

    def forward(self, inputs: Tensor) -> Tensor:
        return self.body(inputs) + self.path(inputs)


class Tint(nn.Module):
    """Measures how far each channel's mean lies from the image's mean grey, from (B, C, H, W) to (B, C)."""

    def forward(self, images: Tensor) -> Tensor:
        means = images.mean((2, 3))
        return TINT_GAIN * (means - means.mean(1, keepdim=True))


class Components(NamedTuple):
    """The k principal components of flat coarse images of D values.

    Attributes:
        mean: The mean image, shaped (D,).
        directions: Orthonormal columns (D, k).
        stds: The components' standard deviations (k,), the largest first.
    """

    mean: Tensor
    directions: Tensor
    stds: Tensor


class OnComponents(nn.Module):
    """PCA with `latents` components, plus a network on all the components that starts at zero.

    Attributes:
        basis: Maps flat coarse images to their components.
        stds: The standard deviations of the leading components, which the latents start as.
        units: Divide the components, to bring them to a size near 1 for the network.
    """

    mean: Tensor
    basis: Tensor
    stds: Tensor
    units: Tensor

    def __init__(self, components: Components, latents: int, network: nn.Sequential) -> None:
        super().__init__()
        units = components.stds**WHITENING
        self.register_buffer("mean", components.mean.clone())
        self.register_buffer("basis", components.directions.clone())
        self.register_buffer("stds", components.stds[:latents].clone())
        self.register_buffer("units", units * (components.stds / units).square().mean().sqrt())
        self.network = zero_last_layer(network)


class SubspaceEncoder(OnComponents):
    """Maps images (B, C, H, W) to outputs, of which the first start as the whitened leading components."""

    def __init__(self, components: Components, shape: tuple[int, ...], latents: int, network: nn.Sequential) -> None:
        super().__init__(components, latents, network)
        self.shrink = Resize(shape, coarse_shape(shape))

    def forward(self, images: Tensor) -> Tensor:
        components = (self.shrink(images).flatten(1) - self.mean) @ self.basis
        outputs = self.network(components / self.units)
        latents = len(self.stds)
        return outputs + functional.pad(components[:, :latents] / self.stds, (0, outputs.shape[1] - latents))


class SubspaceDecoder(OnComponents):
    """Maps latents (B, n) to images (B, C, H, W). It starts as the inverse of PCA."""

    def __init__(self, components: Components, shape: tuple[int, ...], latents: int, network: nn.Sequential) -> None:
        super().__init__(components, latents, network)
        self.coarse = coarse_shape(shape)
        self.enlarge = Resize(self.coarse, shape)

    def forward(self, z: Tensor) -> Tensor:
        components = self.network(z) * self.units + functional.pad(z * self.stds, (0, len(self.units) - z.shape[1]))
        return self.enlarge(torch.addmm(self.mean, components, self.basis.T).view(-1, *self.coarse))
