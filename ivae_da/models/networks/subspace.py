"""Dense networks on the views' principal components. They start as PCA, so training can only add to it."""

import math
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data import as_float
from ivae_da.identify.pca import PCA
from ivae_da.models.networks.layers import Networks, Resize, coarse_shape, mlp, zero_last_layer

COMPONENTS = 256
FITTED_VIEWS = 3072
WHITENING = 0.25  # the power of its standard deviation that divides a component; 1 would drown the leading ones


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
