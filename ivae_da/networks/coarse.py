"""Dense networks on a coarse grid. The sigmoid comes after the enlargement, so edges stay sharp at any size."""

import math

from torch import nn

from ivae_da.networks.base import Networks
from ivae_da.networks.layers import Squashed, mlp
from ivae_da.networks.resizing import Resize, coarse_shape


class CoarseNetworks(Networks):
    def encoder(self, width: int, depth: int, outputs: int) -> nn.Module:
        coarse = coarse_shape(self.shape)
        core = mlp(math.prod(coarse), width, depth, outputs, normalised=True)
        return nn.Sequential(Resize(self.shape, coarse), nn.Flatten(), core)

    def decoder(self, width: int, depth: int) -> nn.Module:
        coarse = coarse_shape(self.shape)
        core = mlp(self.latents, width, depth, math.prod(coarse), normalised=True)
        return Squashed(nn.Sequential(core, nn.Unflatten(1, coarse), Resize(coarse, self.shape)), self.mean)
