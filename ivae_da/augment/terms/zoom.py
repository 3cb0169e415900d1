"""Enlarge the image by a factor."""

import torch
from torch import Tensor

from ivae_da.augment.term import Places, Warp


def _zoom(places: Places, factor: Tensor) -> Places:
    return places.at(places.x / factor, places.y / factor)


TERMS = [Warp(name="zoom", neutral=1.0, bounds=(0.01, 100), effect=_zoom, inverse=torch.reciprocal)]
