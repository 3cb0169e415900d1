"""How far two sets of latents, or two divisions into kinds (clusters), agree on the same items."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError

MIN_ROWS = 6  # the fewest items that can be scored: three to fit on, and three to score on
MAX_GROUP_SIZE = 6  # the most latents that `repeat_together` takes as one group
RELATIVE_NOISE = 1e-6  # a singular value below this share of the largest is float32's rounding, with a margin
SINGULAR_CONDITION = 1e16  # the condition number that is reported for a singular map; float64 resolves no more


@dataclass
class Agreement:
    """How well n latents agree with m others, as `mcc` measures it on held-out items.

    Attributes:
        strong: The mean correlation of the latents, matched one to one. It is 1 if they differ only in order, sign,
            scale and offset.
        weak: The mean correlation after CCA. It is 1 if they differ by any invertible linear map.
        per_latent: Each latent's correlation with its partner, shaped (n,). It is 0 for a latent without one.
        matches: The column of each latent's partner, shaped (n,). It is -1 for a latent without one.
        correlation: The signed correlation of each latent with each of the others, shaped (n, m).
    """

    strong: float
    weak: float
    per_latent: np.ndarray
    matches: np.ndarray
    correlation: np.ndarray


@dataclass
class LinearRelation:
    """How well one model's statistics are a linear map of another's, as `linear_relation` measures it.

    Attributes:
        r_squared: For each type of statistic, such as z and z^2, the held-out R squared averaged over the latents.
        condition_number: That of the fitted matrix A, on standardised statistics. It is 1 for a permutation,
            and huge if A cannot be inverted.
    """

    r_squared: list[float]
    condition_number: float


def as_columns(values: ArrayLike) -> np.ndarray:
    """Copy values (N, ...) into a float64 array (N, columns), and refuse anything but finite numbers."""
    try:
        array = as_array(values).astype(np.float64)
    except (ValueError, TypeError) as error:
        raise UserError(f"give numbers ({error}); turn words into the numbers of their classes first") from error
    if array.ndim == 0 or not array.size or not np.isfinite(array).all():
        raise UserError("give an array of finite numbers with one row for each item")
    return array.reshape(len(array), -1)


def require_same_items(first: np.ndarray, second: np.ndarray) -> None:
    """Refuse two arrays that differ in their number of rows, or have too few to be scored."""
    if len(first) != len(second) or len(first) < MIN_ROWS:
        raise UserError(f"give the same {MIN_ROWS} or more items in both arrays, not {len(first)} and {len(second)}")


def standardised(columns: np.ndarray) -> np.ndarray:
    """Give each column of an array (N, n) the mean 0 and the variance 1. A constant column becomes exactly 0."""
    centred = columns - columns.mean(0)
    std = centred.std(0)
    varies = std > 1e-12 * np.abs(columns).max(0)  # centring a constant leaves rounding errors
    return np.divide(centred, std, out=np.zeros_like(centred), where=varies)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Pearson correlations (n, m) between the columns of two arrays (N, n) and (N, m)."""
    return standardised(first).T @ standardised(second) / len(first)


def _standardised_pair(first: ArrayLike, second: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Check and standardise two arrays on the same items, and warn if a column is constant."""
    a = standardised(as_columns(first))
    b = standardised(as_columns(second))
    require_same_items(a, b)
    if not (a.any(0).all() and b.any(0).all()):
        warnings.warn("a latent is constant; it counts as uncorrelated with everything", stacklevel=3)
    return a, b


def _random_halves(count: int, seed: int) -> list[np.ndarray]:
    """Split `count` rows at random into those to fit on and those to score on."""
    return np.array_split(np.random.default_rng(seed).permutation(count), 2)


def mcc(first: ArrayLike, second: ArrayLike, seed: int = 0) -> Agreement:
    """Measure the mean correlation coefficient (MCC) between two sets of latents of the same items.

    The strong MCC is the mean Pearson correlation after the latents are matched one to one. The weak MCC is that after
    canonical correlation analysis (CCA). Both are means over min(n, m) pairs. The matching, the signs and the CCA are
    fitted on a random half of the items and scored on the other half. So unrelated latents score near 0, however many
    there are.

    Arguments:
        first: Latents, shaped (N, n).
        second: Other latents, or the true sources, shaped (N, m).
        seed: The seed of the split into halves.
    """
    a, b = _standardised_pair(first, second)
    fit, score = _random_halves(len(a), seed)
    fitted = correlations(a[fit], b[fit])
    scored = correlations(a[score], b[score])
    latents, partners = linear_sum_assignment(-np.abs(fitted))

    per_latent = np.zeros(a.shape[1])
    per_latent[latents] = np.sign(fitted[latents, partners]) * scored[latents, partners]
    matches = np.full(a.shape[1], -1)
    matches[latents] = partners
    strong = per_latent[latents].mean()
    weak = _summed_canonical_correlations(a, b, fit, score) / len(latents)
    return Agreement(float(strong), float(weak), per_latent, matches, scored)


def _summed_canonical_correlations(a: np.ndarray, b: np.ndarray, fit: np.ndarray, score: np.ndarray) -> float:
    """Fit CCA on the rows `fit`, and sum the correlations of its pairs on the rows `score`."""
    white_a = a @ _whitener(a[fit])
    white_b = b @ _whitener(b[fit])
    cross = (white_a[fit] - white_a[fit].mean(0)).T @ white_b[fit]
    left, _, right = np.linalg.svd(cross, full_matrices=False)
    return np.trace(correlations(white_a[score] @ left, white_b[score] @ right.T))


def _whitener(columns: np.ndarray) -> np.ndarray:
    """Return the matrix (n, rank) that makes columns (N, n) uncorrelated and equally wide."""
    _, values, directions = np.linalg.svd(columns - columns.mean(0), full_matrices=False)
    kept = values > RELATIVE_NOISE * values[0]
    return directions[kept].T / values[kept]


def repeats_through_halves(ours: ArrayLike, first: ArrayLike, second: ArrayLike) -> Agreement:
    """Measure how well a run's latents (N, n) repeat in two runs that were trained on disjoint halves of its data.

    The run shares items with each half, so agreeing with a half proves little. A latent's two partners must also agree
    with each other. So `per_latent` is the least of those three correlations. The other fields are those of `mcc`
    against the first half.
    """
    with_first = mcc(ours, first)
    with_second = mcc(ours, second)
    between_halves = abs(correlations(as_columns(first), as_columns(second)))
    between_partners = between_halves[with_first.matches, with_second.matches]
    with_first.per_latent = np.minimum.reduce([with_first.per_latent, with_second.per_latent, between_partners])
    return with_first


def matched(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Match two sets of latents (N, n) one to one. Return their column (n,) for each of ours, and its sign (n,)."""
    correlation = correlations(ours, theirs)
    rows, columns = linear_sum_assignment(-np.abs(correlation))
    return columns, np.where(correlation[rows, columns] < 0, -1, 1)


def repeat_together(fitted: Sequence[np.ndarray], scored: Sequence[np.ndarray], latent: int, least: float) -> list[int]:
    """Find the few other latents with which one latent spans the same space in two runs. The list may be empty.

    The group grows by whichever latent is most mixed with its members, until a linear map of the first run's members
    predicts every member in the second run.

    Arguments:
        fitted: Both runs' latents (N, n) of the items on which the map is fitted, with their columns matched.
        scored: Both runs' latents (M, n) of the items on which the map is scored.
        latent: The column from which the group starts.
        least: The correlation that each member's prediction must reach.
    """
    squared = correlations(*fitted) ** 2
    mixing = squared + squared.T
    group = [latent]
    while len(group) < min(MAX_GROUP_SIZE, len(mixing)):
        with_group = mixing[group].sum(0)
        with_group[group] = -1  # a member cannot join again
        group.append(int(with_group.argmax()))
        first, second = (standardised(latents[:, group]) for latents in fitted)
        weights = np.linalg.lstsq(first, second, rcond=None)[0]
        predicted = standardised(scored[0][:, group]) @ weights
        if correlations(predicted, scored[1][:, group]).diagonal().min() >= least:
            return sorted(group[1:])
    return []


def explained(latents: ArrayLike, by: ArrayLike) -> np.ndarray:
    """Return the share (n,) of the variance of each latent (N, n) that a linear map of other values (N, m) explains.

    It is the adjusted R squared, so what chance would explain does not count.
    """
    targets = standardised(as_columns(latents))
    inputs = standardised(as_columns(by))
    weights, _, rank, _ = np.linalg.lstsq(inputs, targets, rcond=RELATIVE_NOISE)
    degrees_of_freedom = max(len(targets) - 1 - rank, 1)
    unexplained = np.square(targets - inputs @ weights).sum(0) / degrees_of_freedom
    return (targets.var(0) - unexplained).clip(0, 1)


def linear_relation(first: ArrayLike, second: ArrayLike, seed: int = 0) -> LinearRelation:
    """Test whether two models' sufficient statistics differ only by a linear map: T(z) = A T'(z') + c.

    That is the conclusion of the paper's Theorem 1. A and c are fitted by least squares on a random half of the items,
    and scored on the other half.

    Arguments:
        first: One model's statistics T(z), shaped (N, n, s) for s statistics of each latent, such as z and z^2. With
            one statistic, the shape may be (N, n).
        second: The other model's statistics T'(z') of the same items, shaped (N, m, s) or (N, m).
        seed: The seed of the split into halves.
    """
    shape = as_array(first).shape
    statistics = shape[2] if len(shape) == 3 else 1
    a, b = _standardised_pair(first, second)
    fit, score = _random_halves(len(a), seed)
    inputs = np.column_stack([b, np.ones(len(b))])
    weights = np.linalg.lstsq(inputs[fit], a[fit], rcond=RELATIVE_NOISE)[0]

    error = np.square(a[score] - inputs[score] @ weights).mean(0)
    variance = a[score].var(0)
    r_squared = 1 - np.divide(error, variance, out=np.ones_like(variance), where=variance > 0)
    matrix = weights[:-1]  # the last row is c
    return LinearRelation(r_squared.reshape(-1, statistics).mean(0).tolist(), _condition_number(matrix))


def _condition_number(matrix: np.ndarray) -> float:
    """Return the largest singular value over the smallest. It stays finite, so that it can be stored as JSON."""
    values = np.linalg.svd(matrix, compute_uv=False)
    if not values[0]:
        return SINGULAR_CONDITION
    return float(values[0] / max(values[-1], 1 / SINGULAR_CONDITION * values[0]))


def accuracy(kinds: ArrayLike, labels: ArrayLike) -> float:
    """Return the clustering accuracy: the share of items whose kind (cluster) stands for their label.

    Kinds are assigned to labels one to one, in the way that gives the highest share.

    Arguments:
        kinds: Each item's kind, shaped (N,), as numbers or words.
        labels: Each item's true class, shaped (N,), as numbers or words.
    """
    found = as_array(kinds).ravel()
    true = as_array(labels).ravel()
    if len(found) != len(true) or not len(found):
        raise UserError(f"give a kind and a label for each item, not {len(found)} and {len(true)}")
    counts = sparse.coo_array((np.ones(len(found)), (renumbered(found), renumbered(true)))).toarray()
    return float(counts[linear_sum_assignment(-counts)].sum() / len(found))


def renumbered(labels: np.ndarray) -> np.ndarray:
    """Replace labels (N,) by the numbers 0, 1, 2, ... with no gaps, in their sorted order."""
    return np.unique(labels, return_inverse=True)[1]
