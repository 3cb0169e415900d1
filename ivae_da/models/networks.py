"""Encoders and decoders: dense, on a coarse grid, on principal components, or convolutional."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data.dataset import Dataset, as_float
from ivae_da.identify.pca import PCA
from ivae_da.machine import uses_bfloat16

# A sigmoid reaches black only at minus infinity, where a Laplace likelihood drives it for good.
STRETCH = 0.003
COARSE_SIDE = 32

COMPONENTS = 256
FITTED_VIEWS = 3072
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


class OnComponents(nn.Module):
    """`basis` maps flat coarse images to their components, and `units` brings those to a size near 1."""

    mean: Tensor
    basis: Tensor
    stds: Tensor
    units: Tensor

    def __init__(self, pca: PCA, latents: int, network: nn.Sequential) -> None:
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

    def __init__(self, pca: PCA, shape: tuple[int, ...], latents: int, network: nn.Sequential) -> None:
        super().__init__(pca, latents, network)
        self.shrink = Resize(shape, coarse_shape(shape))

    def forward(self, images: Tensor) -> Tensor:
        components = (self.shrink(images).flatten(1) - self.mean) @ self.basis
        outputs, count = self.network(components / self.units), len(self.stds)
        return outputs + functional.pad(components[:, :count] / self.stds, (0, outputs.shape[1] - count))


class SubspaceDecoder(OnComponents):
    def __init__(self, pca: PCA, shape: tuple[int, ...], latents: int, network: nn.Sequential) -> None:
        super().__init__(pca, latents, network)
        self.coarse, self.enlarge = coarse_shape(shape), Resize(coarse_shape(shape), shape)

    def forward(self, z: Tensor) -> Tensor:
        components = self.network(z) * self.units + functional.pad(z * self.stds, (0, len(self.units) - z.shape[1]))
        return self.enlarge(torch.addmm(self.mean, components, self.basis.T).view(-1, *self.coarse))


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
