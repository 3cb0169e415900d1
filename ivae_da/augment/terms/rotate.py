"""Turn the image anticlockwise, in degrees."""

from torch import Tensor

from ivae_da.augment.term import Places, Warp


def _rotate(places: Places, degrees: Tensor) -> Places:
    angle = degrees.deg2rad()
    cos, sin = angle.cos(), angle.sin()
    return places.at(cos * places.x - sin * places.y, sin * places.x + cos * places.y)


TERMS = [Warp(name="rotate", effect=_rotate)]
