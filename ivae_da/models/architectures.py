"""The architectures."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data.dataset import Dataset, as_float
from ivae_da.identify.pca import PCA
from ivae_da.nn.distributions import MIN_SCALE, START_NOISE, START_SHARE
from ivae_da.nn.networks import (
    CONV_CHANNELS,
    Resize,
    Shortcut,
    Squashed,
    SubspaceDecoder,
    SubspaceEncoder,
    Tint,
    coarse_shape,
    halvings,
    mlp,
)

COMPONENTS = 256
FITTED_VIEWS = 3072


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


class DenseNetworks(Networks):
    def encoder(self, width: int, depth: int, outputs: int) -> nn.Module:
        if len(self.shape) == 1:
            return mlp(self.shape[0], width, depth, outputs)
        return nn.Sequential(nn.Flatten(), mlp(math.prod(self.shape), width, depth, outputs, normalised=True))

    def decoder(self, width: int, depth: int) -> nn.Module:
        if len(self.shape) == 1:
            return mlp(self.latents, width, depth, self.shape[0])
        core = mlp(self.latents, width, depth, math.prod(self.shape), normalised=True)
        return Squashed(nn.Sequential(core, nn.Unflatten(1, self.shape)), self.mean)


class CoarseNetworks(Networks):
    """On a coarse grid. The sigmoid comes after the enlargement, so edges stay sharp at any size."""

    def encoder(self, width: int, depth: int, outputs: int) -> nn.Module:
        coarse = coarse_shape(self.shape)
        core = mlp(math.prod(coarse), width, depth, outputs, normalised=True)
        return nn.Sequential(Resize(self.shape, coarse), nn.Flatten(), core)

    def decoder(self, width: int, depth: int) -> nn.Module:
        coarse = coarse_shape(self.shape)
        core = mlp(self.latents, width, depth, math.prod(coarse), normalised=True)
        return Squashed(nn.Sequential(core, nn.Unflatten(1, coarse), Resize(coarse, self.shape)), self.mean)


class SubspaceNetworks(Networks):
    @cached_property
    def pca(self) -> PCA:
        """On the coarse grid, padded with empty components where the views have too few."""
        size = math.prod(coarse_shape(self.shape))
        count = max(self.latents, min(size, max(COMPONENTS, 4 * self.latents)))
        if self.data is None:
            return PCA(torch.zeros(size), torch.zeros(size, count), torch.ones(count))
        data, shrink = self.data, Resize(self.shape, coarse_shape(self.shape))
        rows = data.train[torch.randint(len(data.train), (FITTED_VIEWS,))].split(256)
        views = (self.augment(data.items(part)) if data.a is None else as_float(data.a[part, 0]) for part in rows)
        pca = PCA.fit(torch.cat([shrink(chunk) for chunk in views]), count, passes=2)
        missing = (0, count - len(pca.stds))
        stds = functional.pad(pca.stds, missing).clamp_min(0.01 * float(pca.stds[0]) + 1e-6)
        return PCA(pca.mean, functional.pad(pca.directions, missing), stds)

    def encoder(self, width: int, depth: int, outputs: int) -> nn.Module:
        return SubspaceEncoder(self.pca, self.shape, self.latents, mlp(len(self.pca.stds), width, depth, outputs, True))

    def decoder(self, width: int, depth: int) -> nn.Module:
        return SubspaceDecoder(
            self.pca, self.shape, self.latents, mlp(self.latents, width, depth, len(self.pca.stds), True)
        )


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


def first_scale(networks: Networks) -> float:
    """Where a learned scale starts. It moves slowly, so on images it starts near the error that it will end at."""
    data = networks.data
    if data is None or not data.is_images:
        return START_NOISE
    return max(MIN_SCALE, START_SHARE * float(data.items(data.pick("train", 256)).var(0).mean().sqrt()))
