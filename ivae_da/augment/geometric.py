"""The terms that move pixels, in the order in which they are applied."""

import torch
from torch import Tensor

from ivae_da.augment.distributions import Uniform
from ivae_da.augment.elastic import deform
from ivae_da.augment.term import Places, Term, Warp


def _horizontal(places: Places, on: Tensor) -> Places:
    """Mirror the image, left to right or top to bottom."""
    return places.at(x=places.x * (1 - 2 * on))


def _vertical(places: Places, on: Tensor) -> Places:
    return places.at(y=places.y * (1 - 2 * on))


def _crop(places: Places, share: Tensor, across: Tensor, down: Tensor) -> Places:
    """Keep a share of each side, at a uniform place, and enlarge it to full size."""
    slack = (1 - share) / 2 * places.one
    return places.at(places.x * share + across * places.width * slack, places.y * share + down * places.height * slack)


CROP_PLACE = {"crop_x": Uniform(-1, 1), "crop_y": Uniform(-1, 1)}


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


def _zoom(places: Places, factor: Tensor) -> Places:
    """Enlarge the image by a factor."""
    return places.at(places.x / factor, places.y / factor)


def _widen(places: Places, factor: Tensor) -> Places:
    """Widen or heighten the image by a factor."""
    return places.at(x=places.x / factor)


def _heighten(places: Places, factor: Tensor) -> Places:
    return places.at(y=places.y / factor)


def _lean(places: Places, degrees: Tensor) -> Places:
    """Lean the top to the right, or lift the right side, by an angle in degrees."""
    return places.at(x=places.x + degrees.deg2rad().tan() * places.y)


def _lift(places: Places, degrees: Tensor) -> Places:
    return places.at(y=places.y + degrees.deg2rad().tan() * places.x)


def _rotate(places: Places, degrees: Tensor) -> Places:
    """Turn the image anticlockwise, in degrees."""
    angle = degrees.deg2rad()
    cos, sin = angle.cos(), angle.sin()
    return places.at(cos * places.x - sin * places.y, sin * places.x + cos * places.y)


def _right(places: Places, share: Tensor) -> Places:
    """Move the image right or down, by a share of its side."""
    return places.at(x=places.x - share * places.width * places.one)


def _down(places: Places, share: Tensor) -> Places:
    return places.at(y=places.y - share * places.height * places.one)


WARPS: list[Term] = [
    Warp(name="hflip", switch=True, effect=_horizontal, inverse=torch.clone),
    Warp(name="vflip", switch=True, effect=_vertical, inverse=torch.clone),
    Warp(name="crop", neutral=1.0, bounds=(0.01, 1), effect=_crop, inverse=None, companions=CROP_PLACE),
    Warp(name="elastic", bounds=(0, 2), least=0.0, effect=deform, inverse=None, affine=False),
    Warp(name="waist", bounds=(-0.45, 0.45), effect=_waist, affine=False),
    Warp(name="taper", bounds=(-3, 3), effect=_taper, affine=False),
    Warp(name="bend", bounds=(-1, 1), effect=_bend, affine=False),
    Warp(name="zoom", neutral=1.0, bounds=(0.01, 100), effect=_zoom, inverse=torch.reciprocal),
    Warp(name="stretch_x", neutral=1.0, bounds=(0.01, 100), effect=_widen, inverse=torch.reciprocal),
    Warp(name="stretch_y", neutral=1.0, bounds=(0.01, 100), effect=_heighten, inverse=torch.reciprocal),
    Warp(name="shear_x", bounds=(-80, 80), effect=_lean),
    Warp(name="shear_y", bounds=(-80, 80), effect=_lift),
    Warp(name="rotate", effect=_rotate),
    Warp(name="translate_x", bounds=(-1, 1), effect=_right),
    Warp(name="translate_y", bounds=(-1, 1), effect=_down),
]
