"""Fully connected networks. On images they have layer normalisation and end in a sigmoid."""

import math

from torch import nn

from ivae_da.models.networks.layers import Networks, Resize, Squashed, coarse_shape, mlp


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
