"""A map of the items in two dimensions. It is for looking: no kind and no test is computed on it."""

import numpy as np
import torch

from ivae_da.errors import UserError
from ivae_da.identify.clustering import nearest

EMBEDDED = 5000
PLACED_BY = 3


def embed(points: np.ndarray, most: int = EMBEDDED) -> np.ndarray:
    """t-SNE of at most `most` points. Each other one goes among its nearest, so time grows only with their number."""
    from openTSNE import TSNE

    if len(points) < 5:
        raise UserError(f"a map takes 5 or more items, not {len(points)}")
    if points.shape[1] <= 2:
        return np.pad(points, [(0, 0), (0, 2 - points.shape[1])])
    rows = np.random.default_rng(0).permutation(len(points))[:most]
    method = TSNE(
        perplexity=min(30, (len(rows) - 1) / 3),
        n_iter=300,
        early_exaggeration_iter=150,
        neighbors="exact",
        negative_gradient_method="bh",
        n_jobs=torch.get_num_threads(),
        random_state=0,
    )
    anchors = np.asarray(method.fit(points[rows].astype(np.float64)))
    around = anchors[nearest(points, points[rows], PLACED_BY)]
    # A neighbour that landed on another island must not pull the point into the sea between.
    gaps = np.linalg.norm(around - around[:, :1], axis=2, keepdims=True)
    weights = np.random.default_rng(0).random(gaps.shape) * (gaps <= 3 * np.median(gaps[:, 1]))
    places = (around * weights).sum(1) / weights.sum(1)
    places[rows] = anchors
    return places.astype(np.float32)
