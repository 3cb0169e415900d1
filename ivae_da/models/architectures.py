"""The values of `--architecture`: each makes a model's encoder and decoder, to suit its settings and its data."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from pkgutil import resolve_name

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data.dataset import Dataset, as_float
from ivae_da.identify.pca import PCA
from ivae_da.models.latent_model import LatentModel
from ivae_da.nn import autoencoders
from ivae_da.nn.autoencoders import Components, SubspaceDecoder, SubspaceEncoder
from ivae_da.nn.distributions import MIN_SCALE
from ivae_da.nn.networks import Negative, Resize, coarse_shape, mlp
from ivae_da.settings import ARCHITECTURES

START_NOISE = 0.13  # the scale at which learned noise starts, on vectors
START_SHARE = 0.35  # the same on images, as a share of the pixels' standard deviation
COMPONENTS = 256  # that the networks of `--architecture pca` work on, unless there are many latents
FITTED_VIEWS = 3072  # to which those components are fitted


class Networks(ABC):
    """Makes one model's networks, which have this many latents.

    Without `data` they are only good for loading weights into.
    """

    def __init__(self, model: LatentModel, latents: int, data: Dataset | None) -> None:
        self.settings = model.settings
        self.shape = model.shape
        self.policy = model.policy
        self.latents = latents
        self.data = data

    @abstractmethod
    def bare_encoder(self, outputs: int, width: int, depth: int) -> nn.Module:
        """Build a network from items to (B, outputs), of which the first `latents` say where an item lies."""

    @abstractmethod
    def decoder(self) -> nn.Module:
        """Build the network from the latents to items."""

    def encoder(self, outputs: int) -> nn.Module:
        """Build the model's encoder, from items to (B, outputs). On images it has one hidden layer fewer."""
        depth = self.settings.depth
        if len(self.shape) == 3:
            depth = max(1, depth - 1)
        return self._on_ink(self.bare_encoder(outputs, self.settings.width, depth))

    def conditioner(self, outputs: int) -> nn.Module:
        """Build the prior's network, from clean items to (B, outputs). On images it is smaller than the encoder."""
        width, depth = self.settings.width, self.settings.depth
        if len(self.shape) == 3:
            width, depth = max(1, width // 2), min(depth, 2)
        return self._on_ink(self.bare_encoder(outputs, width, depth))

    def _on_ink(self, encoder: nn.Module) -> nn.Module:
        return nn.Sequential(Negative(), encoder) if self.settings.invert else encoder

    @cached_property
    def mean(self) -> Tensor:
        """The mean training item."""
        if self.data is None:
            return torch.zeros(self.shape)
        return self.data.items(self.data.pick("train", 1024)).mean(0)

    def first_noise_scale(self) -> float:
        """Return where a learned scale of the noise starts. It moves slowly, so on images it starts near its end."""
        if self.data is None or not self.data.is_images:
            return START_NOISE
        images = self.data.items(self.data.pick("train", 256))
        return max(MIN_SCALE, START_SHARE * float(images.var(0).mean().sqrt()))


def networks_for(model: LatentModel, latents: int, data: Dataset | None) -> Networks:
    """Return the maker of the networks that the model's settings ask for. A flow of couplings gets dense ones."""
    maker = resolve_name(ARCHITECTURES.get(model.settings.architecture, ARCHITECTURES["dense"]))
    return maker(model, latents, data)


class DenseNetworks(Networks):
    """Dense layers on all of an item's values."""

    def bare_encoder(self, outputs: int, width: int, depth: int) -> nn.Module:
        return autoencoders.dense_encoder(self.shape, outputs, width, depth)

    def decoder(self) -> nn.Module:
        return autoencoders.dense_decoder(self.latents, self.mean, self.settings.width, self.settings.depth)


class CoarseNetworks(Networks):
    """Dense layers on a coarse grid."""

    def bare_encoder(self, outputs: int, width: int, depth: int) -> nn.Module:
        return autoencoders.coarse_encoder(self.shape, outputs, width, depth)

    def decoder(self) -> nn.Module:
        return autoencoders.coarse_decoder(self.latents, self.mean, self.settings.width, self.settings.depth)


class ConvolutionalNetworks(Networks):
    """Convolutions around a dense core."""

    def bare_encoder(self, outputs: int, width: int, depth: int) -> nn.Module:
        return autoencoders.conv_encoder(self.shape, outputs, width, depth)

    def decoder(self) -> nn.Module:
        return autoencoders.conv_decoder(self.latents, self.mean, self.settings.width, self.settings.depth)


class SubspaceNetworks(Networks):
    """Dense layers on the principal components of the views, which start as PCA."""

    def bare_encoder(self, outputs: int, width: int, depth: int) -> nn.Module:
        network = mlp(len(self.components.stds), width, depth, outputs, normalised=True)
        return SubspaceEncoder(self.components, self.shape, self.latents, network)

    def decoder(self) -> nn.Module:
        outputs = len(self.components.stds)
        network = mlp(self.latents, self.settings.width, self.settings.depth, outputs, normalised=True)
        return SubspaceDecoder(self.components, self.shape, self.latents, network)

    @cached_property
    def components(self) -> Components:
        """The components of views on the coarse grid, padded with empty ones where the views have too few."""
        size = math.prod(coarse_shape(self.shape))
        count = max(self.latents, min(size, max(COMPONENTS, 4 * self.latents)))
        if self.data is None:
            return Components(torch.zeros(size), torch.zeros(size, count), torch.ones(count))
        pca = PCA.fit(self._coarse_views(self.data), count, passes=2)
        missing = (0, count - len(pca.stds))
        stds = functional.pad(pca.stds, missing).clamp_min(0.01 * float(pca.stds[0]) + 1e-6)
        return Components(pca.mean, functional.pad(pca.directions, missing), stds)

    def _coarse_views(self, data: Dataset) -> Tensor:
        shrink = Resize(self.shape, coarse_shape(self.shape))
        views = []
        for rows in data.train[torch.randint(len(data.train), (FITTED_VIEWS,))].split(256):
            views.append(shrink(self.policy(data.items(rows)) if data.a is None else as_float(data.a[rows, 0])))
        return torch.cat(views)
