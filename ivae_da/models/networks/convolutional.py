"""Strided convolutions around a dense core."""

import math

from torch import Tensor, nn

from ivae_da.models.networks.layers import Networks, Squashed, mlp, zero_last_layer

CONV_CHANNELS = 16
CONV_CORE_SIDE = 8
TINT_GAIN = 10.0  # brings an image's mean tint to about unit size


class ConvolutionalNetworks(Networks):
    def encoder(self, width: int, depth: int, outputs: int) -> nn.Module:
        colours, sizes = self.shape[0], halvings(*self.shape[1:])
        layers: list[nn.Module] = []
        for _ in sizes[1:]:
            layers += [
                nn.Conv2d(CONV_CHANNELS if layers else colours, CONV_CHANNELS, 5, stride=2, padding=2),
                nn.SiLU(),
            ]
        core = mlp(CONV_CHANNELS * math.prod(sizes[-1]), width, depth, outputs, normalised=True)
        encoder = nn.Sequential(*layers, nn.Flatten(), core)
        return Shortcut(encoder, Tint(), nn.Linear(colours, outputs)) if colours > 1 else encoder

    def decoder(self, width: int, depth: int) -> nn.Module:
        colours, sizes = self.shape[0], halvings(*self.shape[1:])
        core = (CONV_CHANNELS, *sizes[-1])
        layers = [mlp(self.latents, width, depth, math.prod(core), normalised=True), nn.Unflatten(1, core)]
        for target in reversed(sizes[:-1]):
            kernel = (4 - target[0] % 2, 4 - target[1] % 2)  # 4 doubles a side, and 3 gives one less
            outputs = colours if target == sizes[0] else CONV_CHANNELS
            upsample = nn.ConvTranspose2d(CONV_CHANNELS, outputs, kernel, stride=2, padding=1)
            layers += [nn.GroupNorm(1, CONV_CHANNELS), nn.SiLU(), upsample]
        network: nn.Module = nn.Sequential(*layers)
        if colours > 1:
            network = Shortcut(network, nn.Linear(self.latents, colours), nn.Unflatten(1, (colours, 1, 1)))
        return Squashed(network, self.mean)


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
