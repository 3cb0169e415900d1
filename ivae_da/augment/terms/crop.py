"""Keep a share of each side, at a uniform place, and enlarge it to full size."""

from torch import Tensor

from ivae_da.augment.distributions import Uniform
from ivae_da.augment.term import Places, Warp


def _crop(places: Places, share: Tensor, across: Tensor, down: Tensor) -> Places:
    slack = (1 - share) / 2 * places.one
    return places.at(places.x * share + across * places.width * slack, places.y * share + down * places.height * slack)


PLACE = {"crop_x": Uniform(-1, 1), "crop_y": Uniform(-1, 1)}
TERMS = [Warp(name="crop", neutral=1.0, bounds=(0.01, 1), effect=_crop, inverse=None, companions=PLACE)]
