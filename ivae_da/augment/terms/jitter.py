"""Brightness, contrast and saturation, as factors with torchvision's meaning."""

import torch
from torch import Tensor

from ivae_da.augment.term import Recolour
from ivae_da.data.pixels import grey


def _contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(grey(images).mean((1, 2, 3), keepdim=True), images, factor)


def _saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(grey(images), images, factor)


TERMS = [
    Recolour(name="brightness", neutral=1.0, least=0.0, effect=torch.mul, inverse=torch.reciprocal),
    Recolour(name="contrast", neutral=1.0, least=0.0, effect=_contrast, inverse=torch.reciprocal),
    Recolour(
        name="saturation", neutral=1.0, least=0.0, needs_colour=True, effect=_saturation, inverse=torch.reciprocal
    ),
]
