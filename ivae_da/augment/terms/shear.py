"""Lean the top to the right, or lift the right side, by an angle in degrees."""

from torch import Tensor

from ivae_da.augment.term import Places, Warp


def _lean(places: Places, degrees: Tensor) -> Places:
    return places.at(x=places.x + degrees.deg2rad().tan() * places.y)


def _lift(places: Places, degrees: Tensor) -> Places:
    return places.at(y=places.y + degrees.deg2rad().tan() * places.x)


TERMS = [Warp(name="shear_x", bounds=(-80, 80), effect=_lean), Warp(name="shear_y", bounds=(-80, 80), effect=_lift)]
