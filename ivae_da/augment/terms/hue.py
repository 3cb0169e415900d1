"""Rotate each colour about the grey axis; a third of a turn takes red to green."""

import math

from torch import Tensor

from ivae_da.augment.term import Recolour


def _turn(images: Tensor, turns: Tensor) -> Tensor:
    angle, level = 2 * math.pi * turns, images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return level + angle.cos() * (images - level) + angle.sin() * across


TERMS = [Recolour(name="hue", effect=_turn, needs_colour=True)]
