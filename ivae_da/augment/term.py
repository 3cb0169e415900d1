"""What a term of a policy declares about itself, and the distributions of its values.

A distribution is given by its quantile function, which maps levels from 0 to 1 to values. So the sampler can feed it
random levels, and the moments quasi-random ones.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

GAUSSIAN_TAIL = 1e-7  # the probability that is cut from each tail, which keeps a draw within 5.2 deviations


@dataclass(frozen=True)
class Uniform:
    """The uniform distribution from `low` to `high`."""

    low: float
    high: float

    def quantile(self, level: Tensor) -> Tensor:
        """Map levels from 0 to 1 to values of the same shape."""
        return self.low + (self.high - self.low) * level


@dataclass(frozen=True)
class Gaussian:
    """A normal distribution, with its far tails cut off so that every value is finite."""

    mean: float
    std: float

    def quantile(self, level: Tensor) -> Tensor:
        """Map levels from 0 to 1 to values of the same shape."""
        level = level.clamp(GAUSSIAN_TAIL, 1 - GAUSSIAN_TAIL)
        # torch.special.ndtri computes the same, but MPS lacks it.
        return self.mean + self.std * math.sqrt(2) * torch.erfinv(2 * level - 1)


@dataclass(frozen=True)
class Discrete:
    """A choice among `values`, whose probabilities are `weights`."""

    values: tuple[float, ...]
    weights: tuple[float, ...]

    @staticmethod
    def of(*values: float) -> "Discrete":
        """Return the distribution in which these values are equally likely."""
        return Discrete(values, (1 / len(values),) * len(values))

    def quantile(self, level: Tensor) -> Tensor:
        """Map levels from 0 to 1 to values of the same shape."""
        result = torch.full_like(level, self.values[0])
        weight_below = 0.0
        for value, previous_weight in zip(self.values[1:], self.weights):
            weight_below += previous_weight
            result = torch.where(level >= weight_below, value, result)
        return result


Distribution = Uniform | Gaussian | Discrete


def support(distribution: Distribution) -> tuple[float, float]:
    """Return the least and the greatest value of a distribution."""
    if isinstance(distribution, Discrete):
        return min(distribution.values), max(distribution.values)
    low, high = distribution.quantile(torch.tensor([0.0, 1.0], dtype=torch.float64)).tolist()
    return low, high


# The parameters of B views, by name. Each is shaped (B,), except for the draws below. A missing one does nothing.
Parameters = Mapping[str, Tensor]

# `elastic` and `deform` are strengths. Each multiplies standard normal draws (B, M), which weigh its M patterns.
MODE_DRAWS = "elastic_modes"
DRAWS_OF = {"elastic": MODE_DRAWS, "deform": "deform_weights"}  # the name of each such term's draws


@dataclass(frozen=True)
class Places:
    """Places in a batch of images, in pixels from the centre, with y pointing down.

    They come in two forms, and an affine term's effect works on both with the same code:

    - As points: `x` and `y` are shaped (B, points), and `one` is 1.
    - As an affine map of the pixel (u, v), which is far cheaper: `x` is shaped (B, 3) and holds a, b and c in
      x = a u + b v + c, and `y` likewise. `one` is then (0, 0, 1), the coefficients of the constant 1.

    So an effect must multiply any constant that it adds by `one`. `height` and `width` are the images', in pixels.
    """

    x: Tensor
    y: Tensor
    one: Tensor
    height: int
    width: int

    def at(self, x: Tensor | None = None, y: Tensor | None = None) -> "Places":
        """Return a copy with a new `x`, a new `y`, or both."""
        return replace(self, x=self.x if x is None else x, y=self.y if y is None else y)


@dataclass(frozen=True, kw_only=True)
class Term:
    """One parameter of an augmentation, such as `rotate`.

    Attributes:
        name: What a policy's text calls it.
        unit: The unit of the latent that measures it. A factor is measured by its logarithm.
        neutral: The value that does nothing.
        bounds: The least and the greatest value that a policy may give it.
        least: The floor of a range that is written as one number, so that `brightness=1.5` starts at 0.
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
    """A term that moves pixels.

    Attributes:
        effect: Called as `effect(places, value)`, with values shaped (B, 1). It maps places in the view to the places
            in the original that they read from. So it is the inverse of the motion that one sees.
        affine: Whether the effect is an affine map, and so works on both forms of `Places`.
    """

    effect: Callable[..., Places]
    affine: bool = True


@dataclass(frozen=True, kw_only=True)
class Recolour(Term):
    """A term that changes the values of pixels, and moves none.

    Attributes:
        effect: Called as `effect(images, value)`, with values shaped (B, 1, 1, 1). It returns the new images, and
            must not clip them if the term is `linear`.
    """

    effect: Callable[[Tensor, Tensor], Tensor]


def arange_like(like: Tensor, count: int) -> Tensor:
    """Return 0, 1, ..., count - 1 with the dtype and device of `like`.

    `torch.arange` would do, but an exported model would then be tied to the device that it was exported on.
    """
    return like.new_ones(count).cumsum(0) - 1
