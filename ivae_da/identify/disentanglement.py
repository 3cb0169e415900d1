"""The field's scores of latents (N, n) against true factors (N, k), as Locatello et al. (2019) computed them.

A factor with few distinct values counts as those classes. Any other is cut into 20 classes of equal size.
"""

import math
import warnings
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from ivae_da.errors import UserError
from ivae_da.identify.agreement import MIN_ROWS, as_columns, correlations

BINS = 20
MAX_CLASSES, MIN_CLASS_SIZE = 256, 4
TRAINED, TESTED = 10_000, 5000
VOTE_BATCH, FEWEST_VOTERS = 64, 16
ACTIVE = 0.05  # a latent with a smaller standard deviation gets no vote
QUICK_ITEMS, QUICK_ROUNDS = 1500, 10
TITLES = {"mig": "MIG", "dci": "DCI", "sap": "SAP", "factor_vae_score": "FactorVAE score", "rank_mcc": "rank MCC"}


@dataclass
class DCI:
    """`importance` is shaped (n, k). With one factor `disentanglement` is NaN, since any code would score 1."""

    disentanglement: float
    completeness: float
    informativeness: float
    importance: np.ndarray


def mig(latents: ArrayLike, factors: ArrayLike, seed: int = 0) -> float:
    """The mutual information gap (Chen et al., 2018), on up to 10,000 items with each latent in 20 equal-width bins.

    For each factor, the largest mutual information with a latent less the second largest, over the factor's entropy.
    """
    z, classes = (each[:TRAINED] for each in _shuffled(latents, factors, seed))
    bins = [np.digitize(column, np.histogram_bin_edges(column, BINS)[1:-1]) for column in z.T]
    return float(
        np.mean(
            [
                _gap([_information(each, factor) for each in bins]) / _entropy(np.bincount(factor))
                for factor in classes.T
            ]
        )
    )


def dci(latents: ArrayLike, factors: ArrayLike, seed: int = 0, rounds: int = 100) -> DCI:
    """Disentanglement, completeness and informativeness (Eastwood and Williams, 2018), by gradient-boosted trees.

    Arguments:
        rounds: Of boosting. Each grows a tree for every class of every factor, so 100 can take minutes.
    """
    from sklearn.ensemble import GradientBoostingClassifier

    (z, classes), (z_test, classes_test) = _split(*_shuffled(latents, factors, seed))
    importance, accuracies = np.zeros((z.shape[1], classes.shape[1])), []
    for k, (factor, truth) in enumerate(zip(classes.T, classes_test.T)):
        with warnings.catch_warnings(action="ignore"):  # of classes with few items, and of trees that cannot split
            trees = GradientBoostingClassifier(n_estimators=rounds, random_state=seed).fit(z, _two_or_more(factor))
            importance[:, k] = np.nan_to_num(trees.feature_importances_).clip(0)
        accuracies.append(trees.score(z_test, truth))
    disentanglement = _concentration(importance) if classes.shape[1] > 1 else math.nan
    return DCI(disentanglement, _concentration(importance.T), float(np.mean(accuracies)), importance)


def sap(latents: ArrayLike, factors: ArrayLike, seed: int = 0) -> float:
    """Separated attribute predictability (Kumar et al., 2018), by a linear SVC with C = 0.01 on one latent at a time.

    For each factor, the best latent's held-out accuracy less the second best's.
    """
    from sklearn.svm import LinearSVC

    (z, classes), (z_test, classes_test) = _split(*_shuffled(latents, factors, seed))
    classifier = LinearSVC(C=0.01, class_weight="balanced", dual=False)
    with warnings.catch_warnings(action="ignore"):
        gaps = [
            _gap(
                [
                    classifier.fit(z[:, [i]], _two_or_more(factor)).score(z_test[:, [i]], truth)
                    for i in range(z.shape[1])
                ]
            )
            for factor, truth in zip(classes.T, classes_test.T)
        ]
    return float(np.mean(gaps))


def factor_vae_score(latents: ArrayLike, factors: ArrayLike, seed: int = 0) -> float:
    """The accuracy of Kim and Mnih's (2018) vote: which factor is fixed, given the latent that varies least?

    Each vote draws 64 items that share one factor's class. 10,000 votes fit the rule and 5,000 test it, on other items.
    """
    z, classes = _shuffled(latents, factors, seed)
    active = z.std(0) >= ACTIVE
    if not active.any():
        return 0.0
    random, parts = np.random.default_rng(seed), _split(z[:, active] / z[:, active].std(0), classes)
    fitted, tested = (_votes(*part, count, random) for part, count in zip(parts, (TRAINED, TESTED)))
    return float(tested[fitted.argmax(0), np.arange(fitted.shape[1])].sum() / max(tested.sum(), 1))


def rank_mcc(latents: ArrayLike, factors: ArrayLike) -> float:
    """The mean absolute Spearman correlation of each factor with a latent of its own."""
    from scipy.stats import rankdata

    z, values = _checked(latents, factors)
    matrix = np.abs(correlations(rankdata(values, axis=0), rankdata(z, axis=0)))
    return float(matrix[linear_sum_assignment(-matrix)].sum() / values.shape[1])


def leakage(latents: ArrayLike, of_views: ArrayLike) -> float:
    """The mean squared change from an item's latents to its view's, over twice their total variance."""
    clean, seen = as_columns(latents), as_columns(of_views)
    change, variance = np.square(seen - clean).sum(1).mean(), 2 * clean.var(0).sum()
    return float(change / variance if variance > 1e-12 * change else change > 0)  # constant latents relate to nothing


def all_scores(latents: ArrayLike, factors: ArrayLike) -> dict[str, float]:
    """By the keys of `TITLES`. To take seconds, the two that fit classifiers get 1,500 items, and DCI 10 rounds."""
    z, values = _checked(latents, factors)
    few = np.random.default_rng(0).permutation(len(z))[:QUICK_ITEMS]
    scores = {
        "mig": mig(z, values),
        "dci": dci(z[few], values[few], rounds=QUICK_ROUNDS).disentanglement,
        "sap": sap(z[few], values[few]),
        "factor_vae_score": factor_vae_score(z, values),
        "rank_mcc": rank_mcc(z, values),
    }
    return {key: score for key, score in scores.items() if not math.isnan(score)}


def _checked(latents: ArrayLike, factors: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Without the factors that are constant."""
    z, values = as_columns(latents), as_columns(factors)
    if len(z) != len(values) or len(z) < MIN_ROWS:
        raise UserError(f"give the same {MIN_ROWS} or more items in both arrays, not {len(z)} and {len(values)}")
    if not np.ptp(values, axis=0).any():
        raise UserError("every factor is constant; give one that varies")
    return z, values[:, np.ptp(values, axis=0) > 0]


def _shuffled(latents: ArrayLike, factors: ArrayLike, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The latents and each factor's classes, in a random order of the items."""
    z, values = _checked(latents, factors)
    order = np.random.default_rng(seed).permutation(len(z))
    return z[order], np.column_stack([_classes(column) for column in values.T])[order]


def _classes(values: np.ndarray) -> np.ndarray:
    distinct, numbers = np.unique(values, return_inverse=True)
    if len(distinct) <= max(BINS, min(MAX_CLASSES, len(values) // MIN_CLASS_SIZE)):
        return numbers
    return np.searchsorted(np.quantile(values, np.arange(1, BINS) / BINS), values)


def _split(z: np.ndarray, classes: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    cut = min(TRAINED, 2 * len(z) // 3)
    return [(z[rows], classes[rows]) for rows in (slice(cut), slice(cut, cut + TESTED))]


def _two_or_more(classes: np.ndarray) -> np.ndarray:
    """A classifier refuses a single class, which a rare value's absence can leave."""
    return classes if np.ptp(classes) else np.append(classes[:-1], -1)


def _votes(z: np.ndarray, classes: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """How often each latent varied least while each factor was fixed, shaped (k, n)."""
    votes = np.zeros((classes.shape[1], z.shape[1]))
    for k, factor in enumerate(classes.T):
        groups = [z[factor == value] for value in np.flatnonzero(np.bincount(factor) > 1)]
        # In a few items another factor is often fixed by chance, so small classes vote together, each about its mean.
        small = [members - members.mean(0) for members in groups if len(members) < FEWEST_VOTERS]
        pools = [members for members in groups if len(members) >= FEWEST_VOTERS]
        for members in pools + ([np.concatenate(small)] if small else []):
            batches = random.integers(len(members), size=(-(-count * len(members) // classes.size), VOTE_BATCH))
            votes[k] += np.bincount(members[batches].var(1).argmin(1), minlength=z.shape[1])
    return votes


def _entropy(weights: np.ndarray) -> float:
    shares = weights[weights > 0] / weights.sum()
    return float(-(shares * np.log(shares)).sum())


def _information(bins: np.ndarray, classes: np.ndarray) -> float:
    return _entropy(np.bincount(bins)) + _entropy(np.bincount(classes)) - _entropy(np.bincount(classes * BINS + bins))


def _gap(scores: list[float]) -> float:
    second, best = sorted([0.0, *scores])[-2:]
    return best - second


def _concentration(importance: np.ndarray) -> float:
    """One less each row's normalised entropy, weighted by the row's sum."""
    rows = [row for row in importance if row.any()]
    if not rows:
        return 0.0
    scores = [1 - _entropy(row) / np.log(max(len(row), 2)) for row in rows]
    return float(np.average(scores, weights=[row.sum() for row in rows]))
