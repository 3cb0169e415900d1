"""The field's disentanglement scores of latents (N, n) against true factors (N, k).

They are computed as in Locatello et al. (2019). Most need each factor as classes. A factor with few distinct values
counts as those classes, and any other is cut into 20 classes of equal size. A constant factor is left out.
"""

import math
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from ivae_da.errors import UserError
from ivae_da.identify.agreement import as_columns, correlations, require_same_items
from ivae_da.identify.boosting import boost

BINS = 20  # the classes into which a continuous factor is cut, and the bins of a latent in MIG
MAX_CLASSES = 256  # a factor with more distinct values than this is continuous
MIN_CLASS_SIZE = 4  # so is one with over BINS values, if they have fewer items than this on average
TRAINING_SIZE = 10_000  # the most items, or the number of votes, that a score is fitted on
TEST_SIZE = 5000  # the most items, or the number of votes, that it is then tested on
SAP_PENALTY = 0.01  # the parameter C of SAP's linear SVC
VOTE_BATCH = 64  # the items that are drawn for one vote of the FactorVAE score
MIN_VOTING_CLASS = 16  # classes with fewer items vote together
MIN_VOTING_STD = 0.05  # a latent with a smaller standard deviation counts as unused, and gets no vote
QUICK_ITEMS = 1500  # the items that `all_scores` gives to DCI and SAP
QUICK_ROUNDS = 10  # the rounds of boosting that `all_scores` gives to DCI
TITLES = {"mig": "MIG", "dci": "DCI", "sap": "SAP", "factor_vae_score": "FactorVAE score", "rank_mcc": "rank MCC"}


@dataclass
class DCI:
    """The three scores that `dci` measures, each from 0 to 1, where 1 is best.

    Attributes:
        disentanglement: How far each latent matters for only one factor. With one factor it is NaN, since any latents
            would score 1.
        completeness: How far each factor is predicted from only one latent.
        informativeness: The held-out accuracy of predicting the factors' classes from all the latents.
        importance: How much each latent matters for each factor that varies, shaped (n, k).
    """

    disentanglement: float
    completeness: float
    informativeness: float
    importance: np.ndarray


class _Items(NamedTuple):
    """Some items' latents (N, n), and their class in each factor (N, k)."""

    latents: np.ndarray
    classes: np.ndarray


def mig(latents: ArrayLike, factors: ArrayLike, seed: int = 0) -> float:
    """Return the mutual information gap (Chen et al., 2018), from 0 to 1, where 1 is best.

    A factor's gap is its largest mutual information with a latent, less the second largest, over the factor's entropy.
    The score is the mean gap. It takes up to 10,000 items, and cuts each latent into 20 bins of equal width.

    Arguments:
        latents: Shaped (N, n).
        factors: The true factors, shaped (N, k). A continuous one is cut into 20 classes of equal size.
        seed: The seed of the choice of items.
    """
    z, classes = _shuffled(latents, factors, seed)
    binned = [np.digitize(column, np.histogram_bin_edges(column, BINS)[1:-1]) for column in z[:TRAINING_SIZE].T]
    gaps = []
    for factor in classes[:TRAINING_SIZE].T:
        informations = [_mutual_information(bins, factor) for bins in binned]
        gaps.append(_gap(informations) / _entropy(np.bincount(factor)))
    return float(np.mean(gaps))


def dci(latents: ArrayLike, factors: ArrayLike, seed: int = 0, rounds: int = 100) -> DCI:
    """Measure disentanglement, completeness and informativeness (Eastwood and Williams, 2018).

    Gradient-boosted trees predict each factor from the latents. The first two scores are one less the entropy of the
    trees' feature importances: over the factors for each latent, and over the latents for each factor.

    Arguments:
        latents: Shaped (N, n).
        factors: The true factors, shaped (N, k). A continuous one is cut into 20 classes of equal size.
        seed: The seed of the trees, and of the split into training and test items.
        rounds: The rounds of boosting. Each grows a tree for every class of every factor.
    """
    train, test = _split(_shuffled(latents, factors, seed))
    fits = [boost(train.latents, factor, test.latents, rounds, seed) for factor in train.classes.T]
    importance = np.column_stack([fit.importance for fit in fits])
    predicted = np.column_stack([fit.predicted for fit in fits])
    return DCI(
        disentanglement=_concentration(importance) if len(fits) > 1 else math.nan,
        completeness=_concentration(importance.T),
        informativeness=float(np.mean(predicted == test.classes)),
        importance=importance,
    )


def sap(latents: ArrayLike, factors: ArrayLike, seed: int = 0) -> float:
    """Return the separated attribute predictability (Kumar et al., 2018), from 0 to 1, where higher is better.

    A linear SVC with C = 0.01 predicts each factor from one latent at a time. A factor's gap is the best latent's
    held-out accuracy less the second best's, and the score is the mean gap. Even a useless latent is right by chance,
    so perfect latents score below 1.

    Arguments:
        latents: Shaped (N, n).
        factors: The true factors, shaped (N, k). A continuous one is cut into 20 classes of equal size.
        seed: The seed of the split into training and test items.
    """
    from sklearn.svm import LinearSVC  # scikit-learn takes a second to import

    train, test = _split(_shuffled(latents, factors, seed))
    classifier = LinearSVC(C=SAP_PENALTY, class_weight="balanced", dual=False)

    def accuracy(latent: int, factor: int) -> float:
        classifier.fit(train.latents[:, [latent]], _with_two_classes(train.classes[:, factor]))
        return classifier.score(test.latents[:, [latent]], test.classes[:, factor])

    gaps = []
    with warnings.catch_warnings(action="ignore"):
        for factor in range(train.classes.shape[1]):
            gaps.append(_gap([accuracy(latent, factor) for latent in range(train.latents.shape[1])]))
    return float(np.mean(gaps))


def factor_vae_score(latents: ArrayLike, factors: ArrayLike, seed: int = 0) -> float:
    """Return the FactorVAE score (Kim and Mnih, 2018), from about 1 / k by chance to 1 at best.

    A vote draws 64 items that share one factor's class, and notes which latent varies least among them. The score is
    the accuracy of telling the fixed factor from that latent. 10,000 votes fit the rule, and 5,000 votes on other items
    test it. A latent with a standard deviation under 0.05 is left out, and the score is 0 if none is left.

    Arguments:
        latents: Shaped (N, n).
        factors: The true factors, shaped (N, k). A continuous one is cut into 20 classes of equal size.
        seed: The seed of the votes, and of the split into training and test items.
    """
    z, classes = _shuffled(latents, factors, seed)
    is_active = z.std(0) >= MIN_VOTING_STD
    if not is_active.any():
        return 0.0
    train, test = _split(_Items(z[:, is_active] / z[:, is_active].std(0), classes))
    random = np.random.default_rng(seed)
    training_votes = _votes(train, TRAINING_SIZE, random)
    test_votes = _votes(test, TEST_SIZE, random)
    factor_of_latent = training_votes.argmax(0)
    right_votes = test_votes[factor_of_latent, np.arange(len(factor_of_latent))]
    return float(right_votes.sum() / max(test_votes.sum(), 1))


def rank_mcc(latents: ArrayLike, factors: ArrayLike) -> float:
    """Return the mean absolute Spearman correlation of each factor with a latent of its own, from 0 to 1.

    Unlike `mcc`, it does not mind a latent that is a monotonic, nonlinear function of its factor. The latents are
    matched and scored on the same items. A factor for which no latent is left counts as 0.

    Arguments:
        latents: Shaped (N, n).
        factors: The true factors, shaped (N, k).
    """
    from scipy.stats import rankdata  # scipy.stats is slow to import

    z, values = _checked(latents, factors)
    strengths = np.abs(correlations(rankdata(values, axis=0), rankdata(z, axis=0)))
    return float(strengths[linear_sum_assignment(-strengths)].sum() / values.shape[1])


def leakage(latents: ArrayLike, of_views: ArrayLike) -> float:
    """Measure how much an augmentation changes latents that should ignore it.

    It is the mean squared change from an item's latents to its view's, over twice the latents' total variance. So it
    is 0 if the views change nothing, and about 1 if a view is as far from its item as another item is.

    Arguments:
        latents: The latents of the clean items, shaped (N, n).
        of_views: The latents of one view of each item, shaped (N, n).
    """
    clean, viewed = as_columns(latents), as_columns(of_views)
    if viewed.shape != clean.shape:
        raise UserError(f"the latents have shape {clean.shape}, but those of the views have {viewed.shape}")
    change = np.square(viewed - clean).sum(1).mean()
    between_items = 2 * clean.var(0).sum()
    if between_items > 1e-12 * change:
        return float(change / between_items)
    return 1.0 if change > 0 else 0.0  # the clean latents are constant, so any change is all that they show


def all_scores(latents: ArrayLike, factors: ArrayLike) -> dict[str, float]:
    """Return every score of latents (N, n) against factors (N, k) that is defined, under the keys of `TITLES`.

    So that it takes seconds, DCI and SAP get only `QUICK_ITEMS` items, and DCI only `QUICK_ROUNDS` rounds.
    """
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
    """Return the latents and the factors that vary as float arrays, and refuse those that cannot be scored."""
    z = as_columns(latents)
    values = as_columns(factors)
    require_same_items(z, values)
    varies = np.ptp(values, axis=0) > 0
    if not varies.any():
        raise UserError("every factor is constant; give one that varies")
    return z, values[:, varies]


def _shuffled(latents: ArrayLike, factors: ArrayLike, seed: int) -> _Items:
    """Return the items in a random order, with their factors turned into classes."""
    z, values = _checked(latents, factors)
    classes = np.column_stack([_as_classes(column) for column in values.T])
    order = np.random.default_rng(seed).permutation(len(z))
    return _Items(z[order], classes[order])


def _as_classes(values: np.ndarray) -> np.ndarray:
    """Number a factor's distinct values (N,) if they are few, and otherwise cut them into `BINS` equal classes."""
    distinct, numbers = np.unique(values, return_inverse=True)
    most_classes = max(BINS, min(MAX_CLASSES, len(values) // MIN_CLASS_SIZE))
    if len(distinct) <= most_classes:
        return numbers
    return np.searchsorted(np.quantile(values, np.arange(1, BINS) / BINS), values)


def _split(items: _Items) -> tuple[_Items, _Items]:
    """Split shuffled items into two thirds for training and the rest for testing, each up to its limit."""
    cut = min(TRAINING_SIZE, 2 * len(items.latents) // 3)
    train = slice(cut)
    test = slice(cut, cut + TEST_SIZE)
    return _Items(items.latents[train], items.classes[train]), _Items(items.latents[test], items.classes[test])


def _with_two_classes(classes: np.ndarray) -> np.ndarray:
    """Give the last item a class of its own if all have the same one, which a classifier would refuse.

    That happens when a factor's other values are so rare that the training items lack them.
    """
    if np.ptp(classes) > 0:
        return classes
    return np.append(classes[:-1], -1)


def _votes(items: _Items, count: int, random: np.random.Generator) -> np.ndarray:
    """Cast about `count` votes. Return how often each latent varied least while each factor was fixed, as (k, n)."""
    z, classes = items
    votes = np.zeros((classes.shape[1], z.shape[1]))
    for index, factor in enumerate(classes.T):
        for pool in _voting_pools(z, factor):
            pool_votes = math.ceil(count * len(pool) / classes.size)  # in proportion to its items
            batches = random.integers(len(pool), size=(pool_votes, VOTE_BATCH))
            steadiest = pool[batches].var(1).argmin(1)
            votes[index] += np.bincount(steadiest, minlength=z.shape[1])
    return votes


def _voting_pools(z: np.ndarray, factor: np.ndarray) -> list[np.ndarray]:
    """Group latents (N, n) by a factor's classes (N,), into the pools from which a vote draws its items.

    In a small class, another factor is often fixed too by chance. So the small classes form one pool, each centred on
    its own mean. A class of one item is left out.
    """
    groups = [z[factor == value] for value in np.flatnonzero(np.bincount(factor) > 1)]
    pools = [members for members in groups if len(members) >= MIN_VOTING_CLASS]
    small = [members - members.mean(0) for members in groups if len(members) < MIN_VOTING_CLASS]
    if small:
        pools.append(np.concatenate(small))
    return pools


def _entropy(weights: np.ndarray) -> float:
    """Return the entropy, in nats, of the distribution that is proportional to `weights`."""
    shares = weights[weights > 0] / weights.sum()
    return float(-(shares * np.log(shares)).sum())


def _mutual_information(bins: np.ndarray, classes: np.ndarray) -> float:
    """Return the mutual information, in nats, between a latent's bins (N,) and a factor's classes (N,)."""
    joint = classes * BINS + bins
    return _entropy(np.bincount(bins)) + _entropy(np.bincount(classes)) - _entropy(np.bincount(joint))


def _gap(scores: list[float]) -> float:
    """Return the best score less the second best, which is 0 if there is only one."""
    second, best = sorted([0.0, *scores])[-2:]
    return best - second


def _concentration(importance: np.ndarray) -> float:
    """Return the mean over rows of one less the row's normalised entropy, with each row weighted by its sum."""
    rows = [row for row in importance if row.any()]
    if not rows:
        return 0.0
    scores = [1 - _entropy(row) / np.log(max(len(row), 2)) for row in rows]
    return float(np.average(scores, weights=[row.sum() for row in rows]))
