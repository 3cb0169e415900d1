"""The ordinary networks inside the models."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

CONV_CHANNELS = 16
CONV_CORE_SIDE = 8
TINT_GAIN = 10.0  # brings an image's mean tint to about unit size
# A sigmoid reaches black only at minus infinity, where a Laplace likelihood drives it for good.
STRETCH = 0.003


def soft_clamp(values: Tensor, bound: float) -> Tensor:
    return bound * torch.tanh(values / bound)


def mlp(inputs: int, width: int, depth: int, outputs: int, normalised: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs] + [width] * depth):
        layers += [nn.Linear(before, after), *[nn.LayerNorm(after)] * normalised, nn.SiLU()]
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def zero_last_layer(network: nn.Module) -> nn.Module:
    *_, last = (layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d | nn.ConvTranspose2d))
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
    return network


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


def image_encoder(shape: tuple[int, ...], width: int, depth: int, outputs: int, conv: bool) -> nn.Module:
    channels, sizes = shape[0], halvings(*shape[1:]) if conv else [(shape[1], shape[2])]
    layers: list[nn.Module] = []
    for _ in sizes[1:]:
        layers += [nn.Conv2d(channels, CONV_CHANNELS, 5, stride=2, padding=2), nn.SiLU()]
        channels = CONV_CHANNELS
    core = mlp(channels * math.prod(sizes[-1]), width, depth, outputs, normalised=True)
    encoder = nn.Sequential(*layers, nn.Flatten(), core)
    return Shortcut(encoder, Tint(), nn.Linear(shape[0], outputs)) if conv and shape[0] > 1 else encoder


class ImageDecoder(nn.Module):
    """Latents to images in about [0, 1]. With a zero last layer it gives `mean_image`."""

    offset: Tensor

    def __init__(self, mean_image: Tensor, latents: int, width: int, depth: int, conv: bool) -> None:
        super().__init__()
        colours, *size = mean_image.shape
        sizes = halvings(*size) if conv else [(size[0], size[1])]
        core = (CONV_CHANNELS if conv else colours, *sizes[-1])
        layers = [mlp(latents, width, depth, math.prod(core), normalised=True), nn.Unflatten(1, core)]
        for target in reversed(sizes[:-1]):
            kernel = (4 - target[0] % 2, 4 - target[1] % 2)  # 4 doubles a side, and 3 gives one less
            outputs = colours if target == sizes[0] else CONV_CHANNELS
            upsample = nn.ConvTranspose2d(CONV_CHANNELS, outputs, kernel, stride=2, padding=1)
            layers += [nn.GroupNorm(1, CONV_CHANNELS), nn.SiLU(), upsample]
        self.network: nn.Module = nn.Sequential(*layers)
        if conv and colours > 1:
            self.network = Shortcut(self.network, nn.Linear(latents, colours), nn.Unflatten(1, (colours, 1, 1)))
        self.register_buffer("offset", mean_image.logit(eps=0.02))

    def forward(self, z: Tensor) -> Tensor:
        return (self.network(z) + self.offset).sigmoid_() * (1 + 2 * STRETCH) - STRETCH


class Network(nn.Module):
    """Holds one of a model's networks, ours or the user's. With `amp` it trains in bfloat16."""

    def __init__(self, body: nn.Module, amp: bool = False) -> None:
        super().__init__()
        self.body, self.amp = body, amp

    def forward(self, inputs: Tensor) -> Tensor:
        if self.amp and self.training:
            with torch.autocast(inputs.device.type, torch.bfloat16):
                return self._joined(inputs).float()
        return self._joined(inputs)

    def _joined(self, inputs: Tensor) -> Tensor:
        outputs = self.body(inputs)
        return torch.cat(list(outputs), 1) if isinstance(outputs, tuple | list) else outputs
