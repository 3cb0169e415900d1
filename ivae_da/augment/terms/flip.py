"""Mirror the image, left to right or top to bottom."""

import torch
from torch import Tensor

from ivae_da.augment.term import Places, Warp


def _horizontal(places: Places, on: Tensor) -> Places:
    return places.at(x=places.x * (1 - 2 * on))


def _vertical(places: Places, on: Tensor) -> Places:
    return places.at(y=places.y * (1 - 2 * on))


TERMS = [
    Warp(name="hflip", switch=True, effect=_horizontal, inverse=torch.clone),
    Warp(name="vflip", switch=True, effect=_vertical, inverse=torch.clone),
]
