"""The parts that all the networks share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn

from ivae_da.data import Dataset

# A sigmoid reaches black only at minus infinity, where a Laplace likelihood drives it for good.
STRETCH = 0.003
COARSE_SIDE = 32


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


class Negative(nn.Module):
    """Light paper is a large offset, under which a dense network learns slowly."""

    def forward(self, images: Tensor) -> Tensor:
        return 1 - images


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


class Networks(ABC):
    """Makes one model's networks. Without `data` they are only good for loading weights into.

    Arguments:
        augment: Maps items to the views that the networks will be trained on.
    """

    def __init__(
        self, shape: tuple[int, ...], latents: int, data: Dataset | None, augment: Callable[[Tensor], Tensor]
    ) -> None:
        self.shape, self.latents, self.data, self.augment = shape, latents, data, augment

    @cached_property
    def mean(self) -> Tensor:
        if self.data is None:
            return torch.zeros(self.shape)
        return self.data.items(self.data.pick("train", 1024)).mean(0)

    @abstractmethod
    def encoder(self, width: int, depth: int, outputs: int) -> nn.Module:
        """From items to `outputs` values, of which the first `latents` say where an item lies."""

    @abstractmethod
    def decoder(self, width: int, depth: int) -> nn.Module:
        """From the latents to items."""
