"""The equivariant model with one part taken out.

Importing this lists the two as models, and it runs as `ivae-da` does.
"""

import sys

from torch import Tensor, nn

from ivae_da.augment.pose import Pose
from ivae_da.cli import main
from ivae_da.models.base import Batch
from ivae_da.models.equivariant import EquivariantBuilder, EquivariantVAE
from ivae_da.models.networks.layers import Networks
from ivae_da.settings.models import MODELS, EquivariantSettings, ModelEntry

PAIR_TERMS = ("divergence", "pose", "orientation")


class WithoutPairs(EquivariantVAE):
    """It sees the same views, and nothing ties them to their clean image. It still pays for reading that image."""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {name: term for name, term in super().forward(batch).items() if name not in PAIR_TERMS}


class WithoutPairsBuilder(EquivariantBuilder):
    kind = WithoutPairs


class Unwarped(Pose):
    def apply_to(self, images: Tensor, pose: Tensor, mode: str = "bilinear") -> Tensor:
        return images

    def undo(self, images: Tensor, pose: Tensor) -> Tensor:
        return images


class WithoutWarp(EquivariantVAE):
    """theta is still in the prior, but a plain decoder draws the view from all the latents."""

    def draw(self, z: Tensor) -> Tensor:
        return self.decoder(z).reshape(-1, *self.shape)


class WithoutWarpBuilder(EquivariantBuilder):
    kind = WithoutWarp

    @property
    def space(self) -> Pose:
        return Unwarped(self.policy, self.shape, self.settings.compass)

    def new_decoder(self, networks: Networks) -> nn.Module:
        plain = type(networks)(self.shape, self.settings.latents, networks.data, networks.augment)
        return super().new_decoder(plain)


MODELS["no-pairs"] = ModelEntry(EquivariantSettings, f"{__name__}:WithoutPairsBuilder")
MODELS["no-warp"] = ModelEntry(EquivariantSettings, f"{__name__}:WithoutWarpBuilder")

if __name__ == "__main__":
    sys.exit(main())
