"""Gradient-boosted trees that classify a factor from the latents, for the feature importances that DCI needs.

They are those of scikit-learn's `GradientBoostingClassifier` with its defaults, which disentanglement_lib uses. That
class sorts the items again in every node of every tree, and Cars3D takes 21,100 trees. Here they are sorted once.
Boosting on histograms would be quicker still, but cannot cut off single items, and so gives lower scores.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

DEPTH = 3
LEARNING_RATE = 0.1
PURE = np.finfo(float).eps  # a node whose residuals have no more variance than this is not split
FLAT = 1e-150  # a leaf with less curvature than this takes no step


class Boosted(NamedTuple):
    """What boosting found.

    Attributes:
        importance: Each latent's share (n,) of the squared error that the splits removed. It is all 0 without splits.
        predicted: The class (M,) of each test item.
    """

    importance: np.ndarray
    predicted: np.ndarray


def boost(latents: np.ndarray, classes: np.ndarray, test: np.ndarray, rounds: int, seed: int) -> Boosted:
    """Fit `rounds` trees for each class to latents (N, n) with these classes (N,), and classify `test` (M, n).

    The seed decides between latents that split equally well.
    """
    names, numbers = np.unique(classes, return_inverse=True)
    targets = np.eye(len(names))[:, numbers]  # (classes, N), as the scores are
    scores = np.log(targets.mean(1, keepdims=True)).repeat(len(latents), 1)
    test_scores = scores[:, :1].repeat(len(test), 1)
    rate = LEARNING_RATE * (len(names) - 1) / len(names)
    grower = TreeGrower(latents, test, np.random.default_rng(seed))
    for _ in range(rounds):
        for tree, chances in enumerate(softmax(scores, 0)):
            residuals = targets[tree] - chances
            # As in scikit-learn, the chance of an item's own class is thereby rounded to 0 below 1e-16.
            curvatures = abs(residuals) * (1 - abs(residuals))
            for rows, test_rows in grower.leaves(residuals):
                curvature = curvatures[rows].mean()
                step = rate * residuals[rows].mean() / curvature if curvature >= FLAT else 0.0  # Newton's
                scores[tree, rows] += step
                test_scores[tree, test_rows] += step
    return Boosted(grower.gains / (grower.gains.sum() or 1), names[test_scores.argmax(0)])


class TreeGrower:
    """Grows least-squares trees on the same latents (N, n), and sends test items (M, n) down them too.

    Attributes:
        order: For each latent, the rows (n, N) from its least value to its greatest.
        gains: The squared error (n,) that each latent's splits have removed so far.
    """

    def __init__(self, latents: np.ndarray, test: np.ndarray, random: np.random.Generator) -> None:
        self.values = np.ascontiguousarray(latents.T, np.float32)
        self.test_values = np.ascontiguousarray(test.T, np.float32)
        self.order = self.values.argsort(1)
        self.gains = np.zeros(len(self.order))
        self.random = random

    def leaves(self, residuals: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Grow a tree that fits residuals (N,), and yield each leaf's training rows and test rows."""
        return self._leaves_below(residuals, self.order, np.arange(self.test_values.shape[1]), DEPTH)

    def _leaves_below(
        self, residuals: np.ndarray, order: np.ndarray, test_rows: np.ndarray, depth: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the leaves below a node, whose rows are sorted by each latent in `order` (n, size)."""
        split = self._best_split(residuals, order) if depth else None
        if split is None:
            yield order[0], test_rows
            return
        latent, threshold = split
        if depth == 1:  # a leaf's rows need no order
            order = order[:1]
        goes_left = (self.values[latent] <= threshold).take(order)
        test_goes_left = self.test_values[latent, test_rows] <= threshold
        for side, test_side in ((goes_left, test_goes_left), (~goes_left, ~test_goes_left)):
            below = order[side].reshape(len(order), -1)
            yield from self._leaves_below(residuals, below, test_rows[test_side], depth - 1)

    def _best_split(self, residuals: np.ndarray, order: np.ndarray) -> tuple[int, np.float64] | None:
        """Return the latent and the threshold that remove most of a node's squared error, and count that gain."""
        size, own = order.shape[1], residuals[order[0]]
        if size < 2 or own.var() <= PURE:
            return None
        left_sizes = np.arange(1, size)
        gains = np.square((residuals - own.mean()).take(order[:, :-1]).cumsum(1))
        gains *= size / (left_sizes * (size - left_sizes))
        while (best := gains.max(1)).any():
            tied = np.flatnonzero(best >= best.max() * (1 - 1e-12))
            latent = tied[self.random.integers(len(tied))]
            place = gains[latent].argmax()
            low, high = self.values[latent, order[latent, place : place + 2]].astype(np.float64)
            if low < high:
                self.gains[latent] += best[latent]
                return latent, (low + high) / 2
            # No threshold lies between equal values. They are rare, so they are only sought once one has won.
            gains[latent, np.diff(self.values[latent, order[latent]]) == 0] = 0
        return None
