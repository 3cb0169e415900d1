"""Measurements with names, which latents follow them, and when one may name its latent. None is used in training."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ivae_da.data.dataset import as_float
from ivae_da.data.preprocessing import DARK, border_level, border_pixels
from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError
from ivae_da.identify.agreement import as_columns, correlations, standardised
from ivae_da.images import blurred

STYLE = ("slant", "width", "height", "thickness")
STRONG = 0.5

PERMUTATIONS = 200
MIN_VALUES = 6

NEAR = 0.1  # of the background's level
MIN_PLAIN = 0.85  # of the border's pixels
MIN_CONTRAST = 0.4
MAX_SHADED, MAX_SHADED_COLOURS = 0.25, 0.1  # a coloured object on a plain background is still a photograph
STEP, BLUR = 0.25, 1 / 28
MIN_LIKENESS, MIN_SHIFT_LIKENESS = 0.35, 0.9  # there are many ways to grow wider, and one to move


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


@dataclass
class Association:
    """`scores` has one for each latent: a correlation, or for categories the correlation ratio.

    Attributes:
        chance: The highest score that any latent reached with the factor's values shuffled.
        latent: Its own, if one was left.
    """

    factor: str
    scores: np.ndarray
    items: int
    chance: float
    is_category: bool = False
    latent: int | None = None

    @property
    def strength(self) -> float:
        return 0.0 if self.latent is None else abs(float(self.scores[self.latent]))

    @property
    def match(self) -> FactorMatch | None:
        """The match, if it is both strong and beyond chance."""
        if self.latent is None or self.strength < STRONG or self.strength <= self.chance:
            return None
        return FactorMatch(self.factor, self.latent, float(self.scores[self.latent]), self.is_category)


def associate(
    latents: Tensor, factors: Mapping[str, np.ndarray], labels: Tensor | None = None, shuffles: int = PERMUTATIONS
) -> list[Association]:
    """A factor is numbers, with NaN for a missing one, or categories, with "". `labels` removes class means first."""
    z, found = _within(latents.double().numpy(), labels), []
    for name, values in factors.items():
        is_category = values.dtype.kind == "U"
        present = values != "" if is_category else ~np.isnan(values)
        if present.sum() < MIN_VALUES:
            found.append(Association(name, np.zeros(z.shape[1]), int(present.sum()), 1.0))
            continue
        known = np.unique(values[present], return_inverse=True)[1] if is_category else _within(values, labels)[present]
        random = np.random.default_rng(0)
        orders = np.stack([known, *(random.permutation(known) for _ in range(shuffles))])
        scores = (_correlation_ratios if is_category else _correlations)(orders, standardised(z[present]))
        found.append(
            Association(name, scores[0], len(known), float(abs(scores[1:]).max(initial=0)) + 1e-9, is_category)
        )
    for row, latent in zip(*linear_sum_assignment([-abs(each.scores) * _counts(each) for each in found])):
        found[row].latent = int(latent)
    return found


def _counts(association: Association) -> float:
    """An unrelated factor takes only a latent that no other wants."""
    return 1.0 if abs(association.scores).max() > association.chance else 1e-6


def _within(values: np.ndarray, labels: Tensor | None) -> np.ndarray:
    centred = values.astype(np.float64)
    for members in [] if labels is None else (labels.numpy() == label for label in np.unique(labels)):
        centred[members] -= centred[members].mean(0)
    return centred


def _correlations(orders: np.ndarray, z: np.ndarray) -> np.ndarray:
    return standardised(orders.T).T @ z / len(z)


def _correlation_ratios(orders: np.ndarray, z: np.ndarray) -> np.ndarray:
    """The root of the share of each latent's variance that lies between the categories."""
    sizes, places = np.bincount(orders[0])[:, None], np.arange(len(z))
    sums = (sparse.coo_array((np.ones(len(z)), (order, places))) @ z for order in orders)
    return np.sqrt([(each**2 / sizes).sum(0) / len(z) for each in sums])


def is_line_art(images: Tensor) -> bool:
    """A plain background, and pixels that are mostly either background or full ink."""
    level = border_level(images)
    is_plain = ((border_pixels(images) - level[:, None]).abs() < NEAR).float().mean() >= MIN_PLAIN
    ink = (images - level[:, None, None, None]).abs()
    full = ink.amax((1, 2, 3), keepdim=True)
    shaded = ((ink / full.clamp_min(1e-6) - 0.5).abs() < 0.35).float().mean()
    most = MAX_SHADED if images.shape[1] == 1 else MAX_SHADED_COLOURS
    return bool(is_plain and full.median() >= MIN_CONTRAST and shaded <= most)


def is_shown(decode: Callable[[Tensor], Tensor], starts: Tensor, stds: Tensor, match: FactorMatch) -> bool:
    least = MIN_SHIFT_LIKENESS if match.factor.endswith("position") else MIN_LIKENESS
    return _likeness(decode, starts, stds, match) >= least


def _likeness(decode: Callable[[Tensor], Tensor], starts: Tensor, stds: Tensor, match: FactorMatch) -> float:
    """The mean cosine between what a small step of the latent does to each start's picture, and what its name says."""
    step = STEP * stds * (torch.arange(starts.shape[1]) == match.latent)
    pictures = [decode(starts + side * step) for side in (-1, 1)]
    level = border_level(pictures[0])[:, None, None, None]
    before, after = (blurred((each - level).abs().mean(1, keepdim=True), BLUR)[:, 0] for each in pictures)
    named = _changes((before + after) / 2)[match.factor] * match.correlation
    return float(cosine_similarity((after - before).flatten(1), named.flatten(1), eps=1e-12).mean())


def _changes(ink: Tensor) -> dict[str, Tensor]:
    """How pictures (N, H, W) begin to change as each measurement grows."""
    down, right = torch.gradient(ink, dim=(1, 2))
    weights = ink / ink.sum((1, 2), keepdim=True).clamp_min(1e-9)
    y, x = (
        place - (weights * place).sum((1, 2), keepdim=True)
        for place in (torch.arange(ink.shape[1])[:, None], torch.arange(ink.shape[2]))
    )
    return {
        "slant": -y * right,
        "width": -x * right,
        "height": -y * down,
        "thickness": torch.hypot(down, right),
        "x position": -right,
        "y position": -down,
    }
