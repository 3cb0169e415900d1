"""How closely each factor follows a latent of its own, and how closely chance alone would let it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ivae_da.identify.agreement import standardised
from ivae_da.identify.factors import STRONG, FactorMatch

PERMUTATIONS = 200
MIN_VALUES = 6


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
