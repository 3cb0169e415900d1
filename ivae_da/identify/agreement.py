"""How far two sets of latents, or two divisions into kinds, agree on the same items."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError

MIN_ROWS = 6
MOST_TOGETHER = 6
RELATIVE_NOISE = 1e-6  # float32's rounding, with a margin


@dataclass
class Agreement:
    """`correlation` is (n, m). `matches[i]` is latent i's partner or -1, and `per_latent[i]` their correlation."""

    strong: float
    weak: float
    per_latent: np.ndarray
    matches: np.ndarray
    correlation: np.ndarray


@dataclass
class LinearRelation:
    """The fit T = T' A^T + c on standardised statistics: mean held-out R squared for each kind, and cond(A)."""

    r_squared: list[float]
    condition_number: float


def as_columns(values: ArrayLike) -> np.ndarray:
    try:
        array = as_array(values).astype(np.float64)
    except (ValueError, TypeError) as error:
        raise UserError(f"give numbers ({error}); turn words into the numbers of their classes first") from error
    if array.ndim == 0 or not array.size or not np.isfinite(array).all():
        raise UserError("give an array of finite numbers with one row for each item")
    return array.reshape(len(array), -1)


def standardised(columns: np.ndarray) -> np.ndarray:
    """Unit variance, and exactly zero where a column is constant."""
    centred = columns - columns.mean(0)
    std = centred.std(0)
    varies = std > 1e-12 * np.abs(columns).max(0)
    return np.divide(centred, std, out=np.zeros_like(centred), where=varies)


def correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return standardised(first).T @ standardised(second) / len(first)


def _prepared(first: ArrayLike, second: ArrayLike, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Both arrays standardised, then the rows to fit on and the rows to score on."""
    a, b = standardised(as_columns(first)), standardised(as_columns(second))
    if len(a) != len(b) or len(a) < MIN_ROWS:
        raise UserError(f"give the same {MIN_ROWS} or more items in both arrays, not {len(a)} and {len(b)}")
    if not (a.any(0).all() and b.any(0).all()):
        warnings.warn("a latent is constant; it counts as uncorrelated with everything", stacklevel=3)
    fit, score = np.array_split(np.random.default_rng(seed).permutation(len(a)), 2)
    return a, b, fit, score


def _whitener(columns: np.ndarray) -> np.ndarray:
    _, values, directions = np.linalg.svd(columns - columns.mean(0), full_matrices=False)
    kept = values > RELATIVE_NOISE * values[0]
    return directions[kept].T / values[kept]


def mcc(first: ArrayLike, second: ArrayLike, seed: int = 0) -> Agreement:
    """The mean Pearson correlation after matching latents one to one (strong) and after CCA (weak).

    Matching, signs and CCA are fitted on a random half of the rows and scored on the other,
    so unrelated latents score near 0 however many there are.

    Arguments:
        first: Latents shaped (N, n).
        second: Latents of the same items, shaped (N, m). Means are over min(n, m) pairs.
    """
    a, b, fit, score = _prepared(first, second, seed)
    fitted, scored = correlations(a[fit], b[fit]), correlations(a[score], b[score])
    rows, columns = linear_sum_assignment(-np.abs(fitted))
    per_latent, matches = np.zeros(a.shape[1]), np.full(a.shape[1], -1)
    per_latent[rows], matches[rows] = np.sign(fitted[rows, columns]) * scored[rows, columns], columns

    white_a, white_b = a @ _whitener(a[fit]), b @ _whitener(b[fit])
    left, _, right = np.linalg.svd((white_a[fit] - white_a[fit].mean(0)).T @ white_b[fit], full_matrices=False)
    weak = np.trace(correlations(white_a[score] @ left, white_b[score] @ right.T)) / len(rows)
    return Agreement(float(per_latent[rows].mean()), float(weak), per_latent, matches, scored)


def repeats_through_halves(ours: ArrayLike, first: ArrayLike, second: ArrayLike) -> Agreement:
    """A run shares rows with each of its halves, so a latent's two matches must also agree with each other."""
    one, two = mcc(ours, first), mcc(ours, second)
    between = abs(correlations(as_columns(first), as_columns(second)))[one.matches, two.matches]
    one.per_latent = np.minimum.reduce([one.per_latent, two.per_latent, between])
    return one


def matched(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For as many latents of the same items: which of theirs is each of ours, and with what sign."""
    found = correlations(ours, theirs)
    rows, columns = linear_sum_assignment(-np.abs(found))
    return columns, np.where(found[rows, columns] < 0, -1, 1)


def repeat_together(fitted: Sequence[np.ndarray], scored: Sequence[np.ndarray], latent: int, least: float) -> list[int]:
    """The few others with which a latent spans the same space in two runs, or none.

    Each argument holds both runs' latents, in matching order. In such a group, every member is foretold from the other
    run's members with a correlation of `least`, on the items that are `scored`.
    """
    blending, group = correlations(*fitted) ** 2, [latent]
    while len(group) < min(MOST_TOGETHER, len(blending)):
        ties = (blending + blending.T)[group].sum(0)
        ties[group] = -1
        group.append(int(ties.argmax()))
        first, second = (standardised(each[:, group]) for each in fitted)
        weights = np.linalg.lstsq(first, second, rcond=None)[0]
        if correlations(standardised(scored[0][:, group]) @ weights, scored[1][:, group]).diagonal().min() >= least:
            return sorted(group[1:])
    return []


def explained(latents: ArrayLike, by: ArrayLike) -> np.ndarray:
    """The share of each latent's variance that a linear map of other values explains, beyond chance."""
    targets, inputs = standardised(as_columns(latents)), standardised(as_columns(by))
    weights, _, rank, _ = np.linalg.lstsq(inputs, targets, rcond=RELATIVE_NOISE)
    left = np.square(targets - inputs @ weights).sum(0) / max(len(targets) - 1 - rank, 1)
    return (targets.var(0) - left).clip(0, 1)


def linear_relation(first: ArrayLike, second: ArrayLike, seed: int = 0) -> LinearRelation:
    """Theorem 1's conclusion, T(z) = A T'(z') + c, fitted by least squares.

    Arguments:
        first: Sufficient statistics shaped (N, n, k), or (N, n) for one kind.
        second: The other model's statistics for the same items.
    """
    kinds = as_array(first).shape[2] if as_array(first).ndim == 3 else 1
    a, b, fit, score = _prepared(first, second, seed)
    inputs = np.column_stack([b, np.ones(len(b))])
    weights = np.linalg.lstsq(inputs[fit], a[fit], rcond=RELATIVE_NOISE)[0]
    error, total = np.square(a[score] - inputs[score] @ weights).mean(0), a[score].var(0)
    r_squared = 1 - np.divide(error, total, out=np.ones_like(total), where=total > 0)
    values = np.linalg.svd(weights[:-1], compute_uv=False)
    condition = values[0] / max(values[-1], 1e-16 * values[0]) if values[0] else 1e16
    return LinearRelation(r_squared.reshape(-1, kinds).mean(0).tolist(), float(condition))


def accuracy(kinds: ArrayLike, labels: ArrayLike) -> float:
    """The share of items whose kind matches their label, under the best one-to-one assignment."""
    first, second = as_array(kinds).ravel(), as_array(labels).ravel()
    if len(first) != len(second) or not len(first):
        raise UserError(f"give a kind and a label for each item, not {len(first)} and {len(second)}")
    rows, columns = (np.unique(each, return_inverse=True)[1] for each in (first, second))
    counts = sparse.coo_array((np.ones(len(rows)), (rows, columns))).toarray()
    return float(counts[linear_sum_assignment(-counts)].sum() / len(first))
