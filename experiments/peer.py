"""The peer: GIN's EMNIST architecture from the FrEIA package, trained on labels (Sorrenson et al., 2020)."""

from functools import partial

import torch
from FrEIA import framework, modules
from torch import Tensor, nn

from ivae_da.data import Dataset
from ivae_da.models.networks.gin import conv_subnet
from ivae_da.models.networks.layers import zero_last_layer

BATCH, LEARNING_RATE, NOISE, CLAMP = 240, 3e-4, 0.01, 2.0


def _dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 392), nn.ReLU(), nn.Linear(392, 392), nn.ReLU(), nn.Linear(392, outputs))


class Peer:
    def __init__(self, data: Dataset) -> None:
        self.data, self.network = data, framework.SequenceINN(*data.shape)
        torch.manual_seed(0)
        stages = [(modules.IRevNetDownsampling, 4, partial(conv_subnet, width=width)) for width in (16, 32)]
        for reshape, count, subnet in [*stages, (modules.Flatten, 2, _dense)]:
            self.network.append(reshape)
            for _ in range(count):
                self.network.append(
                    modules.GINCouplingBlock,
                    subnet_constructor=lambda *sizes, make=subnet: zero_last_layer(make(*sizes)),
                    clamp=CLAMP,
                )
                self.network.append(modules.PermuteRandom, seed=len(self.network))
        self.optimiser = torch.optim.Adam(
            [each for each in self.network.parameters() if each.requires_grad], LEARNING_RATE
        )

    def step(self) -> None:
        """The Gaussian likelihood with each class's own batch mean and variance."""
        assert self.data.y is not None
        rows = self.data.train[torch.randint(len(self.data.train), (BATCH,))]
        images, labels = self.data.items(rows), self.data.y[rows]
        z = self.network(images + NOISE * torch.randn_like(images))[0]
        groups = [z[labels == label] for label in labels.unique()]
        loss = torch.stack([len(group) * group.std(0).log().mean() for group in groups if len(group) > 1]).sum() / BATCH
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    @torch.no_grad()
    def encode(self, images: Tensor) -> Tensor:
        return torch.cat([self.network(chunk)[0] for chunk in images.split(500)])

    @torch.no_grad()
    def decode(self, z: Tensor) -> Tensor:
        return self.network(z, rev=True)[0]
