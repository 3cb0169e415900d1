"""What a term of a policy declares about itself, and the distributions of its values.

Each is given by its quantile function, so random and quasi-random points serve alike.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

TAIL = 1e-7  # keeps a Gaussian draw finite, within 5.2 deviations


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def quantile(self, level: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * level


@dataclass(frozen=True)
class Gaussian:
    mean: float
    std: float

    def quantile(self, level: Tensor) -> Tensor:
        # torch.special.ndtri says the same, but MPS lacks it.
        return self.mean + self.std * math.sqrt(2) * torch.erfinv(2 * level.clamp(TAIL, 1 - TAIL) - 1)


@dataclass(frozen=True)
class Discrete:
    values: tuple[float, ...]
    weights: tuple[float, ...]

    @staticmethod
    def of(*values: float) -> "Discrete":
        return Discrete(values, (1 / len(values),) * len(values))

    def quantile(self, level: Tensor) -> Tensor:
        result, below = torch.full_like(level, self.values[0]), 0.0
        for value, weight in zip(self.values[1:], self.weights):
            below += weight
            result = torch.where(level >= below, value, result)
        return result


Distribution = Uniform | Gaussian | Discrete


def support(distribution: Distribution) -> tuple[float, float]:
    if isinstance(distribution, Discrete):
        return min(distribution.values), max(distribution.values)
    low, high = distribution.quantile(torch.tensor([0.0, 1.0], dtype=torch.float64)).tolist()
    return low, high


Parameters = Mapping[str, Tensor]  # each shaped (B,), but for the modes; a missing one does nothing
MODE_DRAWS = "elastic_modes"  # the standard normal draws (B, M) that go with the strength `elastic`
DRAWS_OF = {"elastic": MODE_DRAWS, "deform": "deform_weights"}  # the terms that come with such draws


@dataclass(frozen=True)
class Places:
    """Places in a batch of images, in pixels from the centre, with y pointing down.

    `x` and `y` have a column for each pixel, and `one` is then 1. Affine terms also work on the three
    coefficients of (x, y, 1), which is far cheaper; `one` is then the coefficients of the constant.
    """

    x: Tensor
    y: Tensor
    one: Tensor
    height: int
    width: int

    def at(self, x: Tensor | None = None, y: Tensor | None = None) -> "Places":
        return replace(self, x=self.x if x is None else x, y=self.y if y is None else y)


@dataclass(frozen=True, kw_only=True)
class Term:
    """One parameter of an augmentation.

    Attributes:
        unit: Of its latent. A factor counts by its logarithm.
        neutral: The value that does nothing.
        bounds: The values that a policy may reach.
        least: Where a range that is written as one number stops.
        switch: Whether the value is 0 or 1, and the policy gives the chance of 1.
        inverse: Maps a value to the one that undoes it, if there is one.
        linear: Whether the view is linear in the image, as the analytic moments need. A clipped view is not.
        needs_colour: Whether it does nothing to a grey image.
        companions: Further parameters that are drawn with this one, and follow it in the effect's arguments.
    """

    name: str
    unit: str = "log factor"
    neutral: float = 0.0
    bounds: tuple[float, float] = (-1e6, 1e6)
    least: float = -torch.inf
    switch: bool = False
    inverse: Callable[[Tensor], Tensor] | None = torch.neg
    linear: bool = True
    needs_colour: bool = False
    companions: Mapping[str, Distribution] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Warp(Term):
    """`effect(places, value)` gives the places that the view's pixels read from. Values are shaped (B, 1)."""

    effect: Callable[..., Places]
    affine: bool = True


@dataclass(frozen=True, kw_only=True)
class Recolour(Term):
    """`effect(images, value)` leaves the geometry alone and does not clip. Values are shaped (B, 1, 1, 1)."""

    effect: Callable[[Tensor, Tensor], Tensor]


def counting(like: Tensor, count: int) -> Tensor:
    """0, 1, 2, ... beside `like`. An export would fix the device of `torch.arange` for good."""
    return like.new_ones(count).cumsum(0) - 1
