"""Second-order warps, which change one part of the image against another. Each is undone by its negative."""

from torch import Tensor

from ivae_da.augment.term import Places, Warp


def _level(places: Places) -> Tensor:
    """From -1 at the top edge to 1 at the bottom, and no further."""
    return (places.y * (2 / places.height)).clamp(-1, 1)


def _bend(places: Places, share: Tensor) -> Places:
    """The top and bottom edges move right by a share of the width, and the middle stays."""
    return places.at(x=places.x - share * places.width * _level(places).square())


def _taper(places: Places, amount: Tensor) -> Places:
    """The top edge widens by exp(amount), and the bottom edge narrows as much."""
    return places.at(x=places.x * (amount * _level(places)).exp())


def _waist(places: Places, share: Tensor) -> Places:
    """The middle row moves down by a share of the height, and the edges stay, so the top half grows."""
    level, moved = _level(places), 2 * share
    return places.at(y=places.y + ((level - moved) / (1 - moved * level) - level) * (places.height / 2))


TERMS = [
    Warp(name="waist", bounds=(-0.45, 0.45), effect=_waist, affine=False),
    Warp(name="taper", bounds=(-3, 3), effect=_taper, affine=False),
    Warp(name="bend", bounds=(-1, 1), effect=_bend, affine=False),
]
