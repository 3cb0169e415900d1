"""Distributions of one augmentation parameter.

Each is given by its quantile function, so random and quasi-random points serve alike.
"""

import math
from dataclasses import dataclass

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
