"""The shape model without its pairs. Importing this lists it as the model `no-pairs`."""

from torch import Tensor

from ivae_da.models.base import Batch
from ivae_da.models.shape import ShapeModel
from ivae_da.settings import MODELS, EquivariantSettings, ModelEntry

PAIR_TERMS = ("divergence", "pose", "orientation", "pairs")


class WithoutPairs(ShapeModel):
    """The shape model without the terms that tie a view to its clean image. It still sees the same views."""

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {name: term for name, term in super().forward(batch).items() if name not in PAIR_TERMS}


MODELS["no-pairs"] = ModelEntry(EquivariantSettings, f"{__name__}:WithoutPairs")
