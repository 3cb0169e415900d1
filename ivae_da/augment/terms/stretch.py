"""Widen or heighten the image by a factor."""

import torch
from torch import Tensor

from ivae_da.augment.term import Places, Warp


def _widen(places: Places, factor: Tensor) -> Places:
    return places.at(x=places.x / factor)


def _heighten(places: Places, factor: Tensor) -> Places:
    return places.at(y=places.y / factor)


TERMS = [
    Warp(name="stretch_x", neutral=1.0, bounds=(0.01, 100), effect=_widen, inverse=torch.reciprocal),
    Warp(name="stretch_y", neutral=1.0, bounds=(0.01, 100), effect=_heighten, inverse=torch.reciprocal),
]
