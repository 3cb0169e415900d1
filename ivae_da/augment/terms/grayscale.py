"""Take the colour out."""

import torch
from torch import Tensor

from ivae_da.augment.term import Recolour
from ivae_da.data.pixels import grey


def _grayscale(images: Tensor, on: Tensor) -> Tensor:
    return torch.lerp(images, grey(images), on)


TERMS = [Recolour(name="grayscale", switch=True, effect=_grayscale, inverse=None)]
