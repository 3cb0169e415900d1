"""Gradient-boosted trees that classify a factor from the latents, for the feature importances that DCI needs.

They are those of scikit-learn's `GradientBoostingClassifier` with its defaults, which disentanglement_lib uses. That
class grows the tree of each class by itself, and takes a quarter of an hour for the 183 cars of Cars3D. Here the trees
of all the classes grow together, and a latent can be cut only at `CUTS` quantiles. scikit-learn's quicker boosting will
not do, since it chooses its splits by another rule and gives no importances.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import softmax

DEPTH = 3
LEARNING_RATE = 0.1
CUTS = 255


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
    count, width = latents.shape
    names, numbers = np.unique(classes, return_inverse=True)
    targets = np.eye(len(names), dtype=np.float32)[numbers]
    bins = _bins(latents, np.concatenate([latents, test]))
    places = bins[:count] + (CUTS + 1) * np.arange(width)
    in_bin = sparse.csc_array(
        (np.ones(places.size, np.float32), places.ravel(), width * np.arange(count + 1)), ((CUTS + 1) * width, count)
    ).tocsr()

    random = np.random.default_rng(seed)
    scores = np.tile(np.log(targets.mean(0)), (len(bins), 1)).astype(np.float64)
    importance = np.zeros(width)
    for _ in range(rounds):
        chances = softmax(scores[:count], 1)
        residuals = targets - chances
        leaves, gains = _grow_trees(bins, in_bin, residuals.astype(np.float32), random.permutation(width))
        importance += gains
        scores += LEARNING_RATE * _newton_steps(leaves[:count], residuals, chances * (1 - chances))[leaves]
    return Boosted(importance / (importance.sum() or 1), names[scores[count:].argmax(1)])


def _bins(training: np.ndarray, latents: np.ndarray) -> np.ndarray:
    """Number the bin (M, n) of each value. The cuts lie midway between values of the `training` items (N, n)."""
    bins = []
    for known, column in zip(training.T, latents.T):
        values = np.unique(known)
        cuts = (values[:-1] + values[1:]) / 2
        if len(cuts) > CUTS:
            cuts = np.quantile(known, np.arange(1, CUTS + 1) / (CUTS + 1), method="midpoint")
        bins.append(np.searchsorted(cuts, column))
    return np.column_stack(bins)


def _grow_trees(
    bins: np.ndarray, in_bin: sparse.csr_array, residuals: np.ndarray, preference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Grow a least-squares tree for each of K classes, one level at a time.

    Arguments:
        bins: Those of the N training items and then of the test items, shaped (N + M, n).
        in_bin: Says which training items lie in each bin of each latent, shaped (n bins, N).
        residuals: What the trees are fitted to, shaped (N, K).
        preference: The order in which latents win a tie.

    Returns:
        Each item's leaf in each tree (N + M, K), numbered through all the trees, and each latent's gain (n,).
    """
    count, trees = residuals.shape
    width = bins.shape[1]
    nodes = np.tile(np.arange(trees), (len(bins), 1))
    gains = np.zeros(width)
    for level in range(DEPTH):
        sums = []
        for weights in (residuals, 1):
            in_node = np.zeros((count, trees * 2**level), np.float32)
            np.put_along_axis(in_node, nodes[:count], weights, 1)
            sums.append((in_bin @ in_node).reshape(width, CUTS + 1, -1)[preference].cumsum(1))
        gain = _gain_of_cuts(*sums).reshape(width * (CUTS + 1), -1)
        place, cut = np.divmod(gain.argmax(0), CUTS + 1)
        latent = preference[place]
        gains += np.bincount(latent, gain.max(0), width)
        nodes = 2 * nodes + (np.take_along_axis(bins, latent[nodes], 1) > cut[nodes])
    return nodes, gains


def _gain_of_cuts(left_sum: np.ndarray, left_size: np.ndarray) -> np.ndarray:
    """Return the squared error that each cut removes, from the running sums and counts (n, bins, nodes) of its left."""
    total, size = left_sum[:, -1:], np.maximum(left_size[:, -1:], 1)
    balance = left_size * (size - left_size) / size
    excess = left_sum - left_size * (total / size)
    return np.divide(excess * excess, balance, out=np.zeros_like(balance), where=balance > 0)


def _newton_steps(leaves: np.ndarray, residuals: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
    """Return the value of every leaf, from the training items' leaves, residuals and curvatures (N, K)."""
    trees = residuals.shape[1]
    above, below = (np.bincount(leaves.ravel(), each.ravel(), trees * 2**DEPTH) for each in (residuals, curvatures))
    return (trees - 1) / trees * np.divide(above, below, out=np.zeros_like(above), where=below > 1e-150)
