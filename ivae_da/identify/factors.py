"""Measurements with names, and the latents that follow them. They are never used in training."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from ivae_da.data.dataset import as_float
from ivae_da.data.preprocessing import DARK, border_level
from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError
from ivae_da.identify.agreement import as_columns, correlations

STYLE = ("slant", "width", "height", "thickness")
STRONG = 0.5


@dataclass
class FactorMatch:
    """`latent` counts from 0, and `correlation` keeps its sign. For categories it is the ratio, which has none."""

    factor: str
    latent: int
    correlation: float
    is_category: bool = False

    @property
    def strength(self) -> str:
        return f"explains {self.correlation**2:.0%}" if self.is_category else f"r = {self.correlation:+.2f}"


def image_factors(images: ArrayLike) -> dict[str, np.ndarray]:
    """Slant, width, height, thickness and position of images (N, C, H, W), from ink-weighted moments.

    Ink is brightness on a black background, and otherwise the distance from the background's level.
    """
    parts = [_measure(as_float(chunk).float()) for chunk in torch.tensor(as_array(images)).split(512)]
    return {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}


def _measure(images: torch.Tensor) -> dict[str, torch.Tensor]:
    level = border_level(images)
    ink = (images.mean(1) - (level * (level >= DARK))[:, None, None]).abs()
    total = ink.sum((1, 2)).clamp_min(1e-9)

    def mean(values: torch.Tensor) -> torch.Tensor:
        return (ink * values).sum((1, 2)) / total

    y, x = torch.arange(ink.shape[1])[:, None], torch.arange(ink.shape[2])
    centre_x, centre_y = mean(x), mean(y)
    dx, dy = x - centre_x[:, None, None], y - centre_y[:, None, None]
    var_x, var_y, cov = mean(dx * dx), mean(dy * dy).clamp_min(1e-9), mean(dx * dy)
    edge = torch.hypot(ink.diff(dim=2)[:, :-1], ink.diff(dim=1)[:, :, :-1]).sum((1, 2))
    return {
        "slant": cov / var_y,
        "width": (var_x - cov**2 / var_y).clamp_min(0).sqrt(),
        "height": var_y.sqrt(),
        "thickness": total / edge.clamp_min(1e-3),
        "x position": centre_x,
        "y position": centre_y,
    }


def match_factors(
    latents: ArrayLike, factors: Mapping[str, ArrayLike], labels: ArrayLike | None = None
) -> list[FactorMatch]:
    """Give each factor a latent of its own, maximising the summed absolute correlation.

    With `labels`, class means are first removed from both, so that class identity does not count.
    """
    z, columns = as_columns(latents), [as_columns(values) for values in factors.values()]
    if not columns or any(column.shape != (len(z), 1) for column in columns):
        raise UserError(f"give one or more factors, each with one value for each of the {len(z)} items")
    measured = np.column_stack(columns)
    if labels is not None:
        classes = as_array(labels)
        for members in (classes == label for label in np.unique(classes)):
            z[members] -= z[members].mean(0)
            measured[members] -= measured[members].mean(0)
    matrix, names = correlations(measured, z), list(factors)
    return [FactorMatch(names[i], int(j), float(matrix[i, j])) for i, j in zip(*linear_sum_assignment(-abs(matrix)))]


def mean_correlation(matches: list[FactorMatch]) -> float:
    return float(np.mean([abs(match.correlation) for match in matches]))
