"""Label many points from a few named examples.

Every point is first drawn towards its neighbours, so that the unnamed points show which ones belong together. A
logistic regression on the examples then gives the labels. Shapes: N points in D dimensions, and M examples.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

from ivae_da.identify.pca import k_means, nearest

MOST_LINKED = 6000  # points in the graph of neighbours, besides the examples; the others lean on these
NEIGHBOURS = 10
ROUNDS = 10  # of smoothing
OWN_SHARE = 0.15  # of a point's own place, which it keeps in each round
LIFT = 0.3  # a constant coordinate, by which points near the centre stay apart when all are brought to one length
INVERSE_PENALTY = 10.0  # scikit-learn's C
FOLDS = 5

# A point is unlike all the examples if its smoothed direction is far from theirs, or if the point itself is remote.
UNLIKE_DISTANCE = 1.1  # between directions; it grows in proportion where the examples lie further apart than 1
REMOTE = 3.0  # times the median distance from a point to its nearest example


class Prediction(NamedTuple):
    """What the examples say about all the points.

    Attributes:
        classes: Each point's likeliest class (N,).
        confidence: The chance (N,) that it is right. It is 1 for the examples.
        is_unlike: Whether each point (N,) is unlike all the examples.
        hits: Whether each example was labelled rightly when it was left out. A class's only example is not among them.
        most_useful: The points that it would help most to name next, from the most useful.
    """

    classes: np.ndarray
    confidence: np.ndarray
    is_unlike: np.ndarray
    hits: np.ndarray
    most_useful: np.ndarray


def predict(points: np.ndarray, examples: np.ndarray, classes: np.ndarray, suggestions: int) -> Prediction:
    """Label points (N, D), of which the rows `examples` (M,) have these `classes` (M,), numbered from 0."""
    sample = np.random.default_rng(0).permutation(len(points))[:MOST_LINKED]
    linked = np.union1d(sample, examples)
    directions = _directions(_smoothed(points - points.mean(0), linked))

    logits = _logits(directions[examples], classes, directions)
    held_out, truth = _cross_validated(directions[examples], classes)
    probabilities = special.softmax(_sharpness(held_out, truth) * logits, 1)
    probabilities[examples] = np.eye(logits.shape[1])[classes]
    confidence = probabilities.max(1)

    is_unlike = _is_unlike(points, directions, examples)
    unnamed = np.setdiff1d(linked, examples)
    doubts = np.where(is_unlike, 1, 1 - confidence)
    most_useful = unnamed[_most_useful(directions[unnamed], doubts[unnamed], suggestions)]
    return Prediction(probabilities.argmax(1), confidence, is_unlike, held_out.argmax(1) == truth, most_useful)


def _smoothed(points: np.ndarray, linked: np.ndarray) -> np.ndarray:
    """Draw each point (N, D) towards its neighbours among the `linked` rows, again and again."""
    count = int(np.clip(len(linked) // NEIGHBOURS, 1, NEIGHBOURS))  # among few points, fewer neighbours are alike
    neighbours = nearest(points, points[linked], count + 1)
    starts = np.arange(len(points)).repeat(count + 1)
    links = sparse.csr_array((np.ones(starts.size), (starts, neighbours.ravel())), (len(points), len(linked)))
    both_ways = links[linked] + links[linked].T
    averaging = both_ways / both_ways.sum(1)[:, None]

    places = points[linked]
    for _ in range(ROUNDS):
        places = OWN_SHARE * points[linked] + (1 - OWN_SHARE) * (averaging @ places)
    smoothed = OWN_SHARE * points + (1 - OWN_SHARE) * (links @ places) / (count + 1)
    smoothed[linked] = places
    return smoothed


def _directions(centred: np.ndarray) -> np.ndarray:
    """Return unit vectors (N, D + 1) for points (N, D). Smoothing shrinks some regions more, and this undoes that."""
    scale = max(float(np.square(centred).sum(1).mean()) ** 0.5, 1e-20)
    lifted = np.column_stack([centred / scale, np.full(len(centred), LIFT)])
    return lifted / np.linalg.norm(lifted, axis=1, keepdims=True)


def _logits(examples: np.ndarray, classes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Fit a logistic regression to the examples (M, D), and return each point's log-probabilities (N, K)."""
    from sklearn.linear_model import LogisticRegression  # scikit-learn takes a second to import

    return LogisticRegression(C=INVERSE_PENALTY, max_iter=1000).fit(examples, classes).predict_log_proba(points)


def _cross_validated(examples: np.ndarray, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the log-probabilities (M', K) that examples get when they are left out, and their true classes (M',)."""
    folds = classes.argsort(kind="stable").argsort() % FOLDS  # each class is dealt to the folds in turn
    has_company = np.bincount(classes)[classes] > 1
    logits = np.zeros((len(classes), classes.max() + 1))
    for fold in np.unique(folds[has_company]):
        is_out = has_company & (folds == fold)
        logits[is_out] = _logits(examples[~is_out], classes[~is_out], examples[is_out])
    return logits[has_company], classes[has_company]


def _sharpness(logits: np.ndarray, truth: np.ndarray) -> float:
    """Return the factor on held-out logits (M, K) that makes their probabilities likeliest (temperature scaling).

    As in Platt's method, a little of each target is spread over all classes. So a few examples that were all labelled
    rightly do not make every point certain.
    """
    if not len(truth):
        return 1.0
    doubt = 1 / (len(truth) + 2)
    targets = (1 - doubt) * np.eye(logits.shape[1])[truth] + doubt / logits.shape[1]

    def loss(factor: float) -> float:
        return -float((targets * special.log_softmax(factor * logits, 1)).sum())

    return float(optimize.minimize_scalar(loss, bounds=(0.01, 10)).x)


def _is_unlike(points: np.ndarray, directions: np.ndarray, examples: np.ndarray) -> np.ndarray:
    """Return whether each point (N,) is unlike all the examples."""

    def to_examples(places: np.ndarray, rank: int) -> np.ndarray:
        closest = examples[nearest(places, places[examples], rank + 1)[:, rank]]
        return np.linalg.norm(places - places[closest], axis=1)

    among_examples = np.quantile(to_examples(directions, 1)[examples], 0.9)  # an example's very nearest is itself
    is_elsewhere = to_examples(directions, 0) > UNLIKE_DISTANCE * max(1, among_examples)
    distances = to_examples(points, 0)
    usual = max(np.median(distances), np.median(to_examples(points, 1)[examples]))
    return is_elsewhere | (distances > REMOTE * usual)


def _most_useful(points: np.ndarray, doubts: np.ndarray, count: int) -> np.ndarray:
    """Return the rows of up to `count` points (N, D) that stand for the doubtful ones, from the largest group."""
    doubtful = np.argsort(-doubts, kind="stable")[: max(count, len(points) // 5)]
    if len(doubtful) <= count:
        return doubtful
    clusters = k_means(points[doubtful], count)
    groups = [doubtful[clusters == cluster] for cluster in np.unique(clusters)]
    groups.sort(key=lambda rows: -doubts[rows].sum())
    return np.array([rows[np.square(points[rows] - points[rows].mean(0)).sum(1).argmin()] for rows in groups])
