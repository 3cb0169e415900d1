"""Give each named factor the latent that follows it, and test whether chance could explain the match."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError
from ivae_da.identify.agreement import as_columns, correlations, renumbered, standardised

STRONG = 0.5  # the least absolute correlation at which a factor may give its name to a latent
PERMUTATIONS = 200  # how often a factor's values are shuffled, to see what chance gives
MIN_VALUES = 6  # a factor that is known for fewer items is not scored
UNRELATED_WEIGHT = 1e-6  # in the matching, so that a factor at chance takes only a latent that no other factor wants


@dataclass
class FactorMatch:
    """A factor, and the latent that follows it.

    Attributes:
        factor: The factor's name.
        latent: The latent's column, counted from 0.
        correlation: Their Pearson correlation, with its sign. For a factor of categories it is the correlation ratio,
            which has no sign.
        is_category: Whether the factor's values are categories, and not numbers.
    """

    factor: str
    latent: int
    correlation: float
    is_category: bool = False

    @property
    def strength(self) -> str:
        """The correlation in words, such as "r = +0.83", or "explains 70%" for categories."""
        if self.is_category:
            return f"explains {self.correlation**2:.0%}"
        return f"r = {self.correlation:+.2f}"


def match_factors(
    latents: ArrayLike, factors: Mapping[str, ArrayLike], labels: ArrayLike | None = None
) -> list[FactorMatch]:
    """Give each factor a latent of its own, so that the sum of their absolute correlations is greatest.

    The matches come in the order of the factors. If there are more factors than latents, some get none.

    Arguments:
        latents: Shaped (N, n).
        factors: The values (N,) of each factor, by its name, such as those of `image_factors`.
        labels: Each item's class, shaped (N,). If they are given, the class means are first subtracted from both the
            latents and the factors, so that a latent gains nothing by telling the classes apart.
    """
    z = as_columns(latents)
    columns = [as_columns(values) for values in factors.values()]
    if not columns or any(column.shape != (len(z), 1) for column in columns):
        raise UserError(f"give one or more factors, each with one value for each of the {len(z)} items")
    if labels is not None and np.shape(labels) != (len(z),):
        raise UserError(f"the labels have shape {tuple(np.shape(labels))}; give one for each of the {len(z)} items")
    measured = _without_class_means(np.column_stack(columns), labels)
    correlation = correlations(measured, _without_class_means(z, labels))
    names = list(factors)
    return [
        FactorMatch(names[factor], int(latent), float(correlation[factor, latent]))
        for factor, latent in zip(*linear_sum_assignment(-abs(correlation)))
    ]


def mean_correlation(matches: list[FactorMatch]) -> float:
    """Return the mean absolute correlation of some matches."""
    return float(np.mean([abs(match.correlation) for match in matches]))


@dataclass
class Association:
    """How closely each latent follows one factor, beside what chance gives.

    Attributes:
        factor: The factor's name.
        scores: Each latent's correlation with the factor (n,), or for categories its correlation ratio.
        items: The number of items for which the factor is known.
        chance: The highest absolute score that any latent reached with the factor's values shuffled.
        is_category: Whether the factor's values are categories, and not numbers.
        latent: The latent that was assigned to the factor, or None if the other factors took them all.
    """

    factor: str
    scores: np.ndarray
    items: int
    chance: float
    is_category: bool = False
    latent: int | None = None

    @property
    def strength(self) -> float:
        """The absolute score of the assigned latent, or 0 if there is none."""
        return 0.0 if self.latent is None else abs(float(self.scores[self.latent]))

    @property
    def match(self) -> FactorMatch | None:
        """The match with the assigned latent, if that is both strong and beyond chance."""
        if self.latent is None or self.strength < STRONG or self.strength <= self.chance:
            return None
        return FactorMatch(self.factor, self.latent, float(self.scores[self.latent]), self.is_category)


def associate(
    latents: Tensor, factors: Mapping[str, np.ndarray], labels: Tensor | None = None, shuffles: int = PERMUTATIONS
) -> list[Association]:
    """Score every latent against each factor with a permutation test, and assign each factor a latent of its own.

    Arguments:
        latents: Shaped (N, n).
        factors: The values (N,) of each factor, by its name. They are either numbers, with NaN for a missing one, or
            categories as strings, with "" for a missing one.
        labels: Each item's class (N,). If they are given, the class means are first subtracted from the latents and
            from the factors that are numbers.
        shuffles: The number of permutations.
    """
    z = _without_class_means(latents.double().numpy(), labels)
    associations = [_associate_one(z, name, values, labels, shuffles) for name, values in factors.items()]
    costs = [-abs(association.scores) * _matching_weight(association) for association in associations]
    for factor, latent in zip(*linear_sum_assignment(costs)):
        associations[factor].latent = int(latent)
    return associations


def _associate_one(z: np.ndarray, name: str, values: np.ndarray, labels: Tensor | None, shuffles: int) -> Association:
    """Score latents (N, n) against one factor's values (N,), both as they are and shuffled."""
    is_category = values.dtype.kind in "UO"
    is_known = values != "" if is_category else ~np.isnan(values)
    items = int(is_known.sum())
    if items < MIN_VALUES:
        return Association(name, np.zeros(z.shape[1]), items, chance=1.0)

    if is_category:
        known = renumbered(values[is_known])
        score = _correlation_ratios
    else:
        known = _without_class_means(values, labels)[is_known]
        score = _pearson_correlations
    random = np.random.default_rng(0)
    orders = np.stack([known, *(random.permutation(known) for _ in range(shuffles))])
    scores = score(orders, standardised(z[is_known]))
    chance = float(abs(scores[1:]).max(initial=0)) + 1e-9  # so that rounding cannot turn a tie into a win
    return Association(name, scores[0], items, chance, is_category)


def _matching_weight(association: Association) -> float:
    is_beyond_chance = abs(association.scores).max() > association.chance
    return 1.0 if is_beyond_chance else UNRELATED_WEIGHT


def _without_class_means(values: np.ndarray, labels: ArrayLike | None) -> np.ndarray:
    """Return a float64 copy of values (N, ...), less the mean of each row's class if there are labels (N,)."""
    centred = values.astype(np.float64)
    if labels is not None:
        classes = as_array(labels)
        for label in np.unique(classes):
            is_member = classes == label
            centred[is_member] -= centred[is_member].mean(0)
    return centred


def _pearson_correlations(orders: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the correlations (S, n) of S orders (S, N) of a factor's values with standardised latents (N, n)."""
    return standardised(orders.T).T @ z / len(z)


def _correlation_ratios(orders: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Return the correlation ratios (S, n) of S orders (S, N) of a factor's categories with standardised latents.

    A ratio is the square root of the share of a latent's variance that lies between the categories.
    """
    sizes = np.bincount(orders[0])[:, None]
    ones = np.ones(len(z))
    rows = np.arange(len(z))
    shares = []
    for categories in orders:
        sums = sparse.coo_array((ones, (categories, rows))) @ z
        shares.append((sums**2 / sizes).sum(0) / len(z))
    return np.sqrt(shares)
