"""The parts that all the networks share."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

# A sigmoid reaches black only at minus infinity, where a Laplace likelihood drives it for good.
STRETCH = 0.003


def soft_clamp(values: Tensor, bound: float) -> Tensor:
    return bound * torch.tanh(values / bound)


def mlp(inputs: int, width: int, depth: int, outputs: int, normalised: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for before, after in pairwise([inputs] + [width] * depth):
        layers += [nn.Linear(before, after), *([nn.LayerNorm(after)] if normalised else []), nn.SiLU()]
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


class Network(nn.Module):
    """Holds one of a model's networks, ours or the user's. With `amp` it trains in bfloat16."""

    def __init__(self, body: nn.Module, amp: bool = False) -> None:
        super().__init__()
        self.body, self.amp = body, amp
        self.compiled: Callable[[Tensor], Tensor] | None = None

    def compile_for_training(self) -> None:
        self.compiled = torch.compile(self._joined)

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.training:
            return self._joined(inputs)
        run = self.compiled or self._joined
        if not self.amp:
            return run(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            return run(inputs).float()

    def _joined(self, inputs: Tensor) -> Tensor:
        outputs = self.body(inputs)
        return torch.cat(list(outputs), 1) if isinstance(outputs, tuple | list) else outputs
