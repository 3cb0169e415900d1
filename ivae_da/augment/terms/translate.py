"""Move the image right or down, by a share of its side."""

from torch import Tensor

from ivae_da.augment.term import Places, Warp


def _right(places: Places, share: Tensor) -> Places:
    return places.at(x=places.x - share * places.width * places.one)


def _down(places: Places, share: Tensor) -> Places:
    return places.at(y=places.y - share * places.height * places.one)


TERMS = [
    Warp(name="translate_x", bounds=(-1, 1), effect=_right),
    Warp(name="translate_y", bounds=(-1, 1), effect=_down),
]
