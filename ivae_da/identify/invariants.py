"""What differs between items and not between the views of one, as a linear map with a closed form.

For z = W phi(a) and z | x ~ N(W phi(x), I), W solves the generalised eigenproblem of the items' covariance against
that within pairs. An eigenvalue is a latent's variance between items, in units of its variance between views.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import linalg, sparse
from scipy.sparse.csgraph import laplacian
from torch import Tensor
from torch.nn import functional

from ivae_da.identify.pca import PCA, k_means, nearest

COMPONENTS, ROWS_A_COMPONENT = 384, 3
LEAST_VARIANCE = 0.1  # of the features' mean one, below which a feature is not scaled up further
RIDGE = 0.2  # of the mean variance within pairs
NEIGHBOURS, NEIGHBOUR_WEIGHT, ROUNDS = 10, 3.0, 2
IGNORED_WEIGHT = 100.0  # at most; the means of small groups are mostly chance, and weigh less
IGNORED_CLUSTERS = (2, 4)
TURNS, MOST_OBLIQUE = 200, 20
LEADING = 12  # directions that are unmixed among themselves, since the weaker ones would unsettle them
MOST_STRAY = 0.02  # the squared angle by which sampling may turn an axis that stands apart

Scatter = Callable[[Tensor], Tensor]  # from directions (D, p) to a covariance along them (p, p)


@dataclass
class Invariants:
    """`matrix` is shaped (D, n), and `ratios` holds the eigenvalues, from the largest."""

    mean: Tensor
    matrix: Tensor
    ratios: Tensor


def scatter_of(deviations: Tensor) -> Scatter:
    """For rows (M, D) about a mean of zero."""
    return lambda basis: _second_moment(deviations @ basis)


def _second_moment(rows: Tensor) -> Tensor:
    return rows.double().T @ rows.double() / max(len(rows), 1)


def from_group_means(values: Tensor, groups: Tensor) -> Tensor:
    """Each row less its group's mean, scaled so that their covariance is unbiased. Lone rows are left out."""
    sizes = groups.bincount()[groups, None]
    means = values.new_zeros(int(groups.max()) + 1, values.shape[1]).index_add(0, groups, values)[groups] / sizes
    return ((values - means) * (sizes / (sizes - 1).clamp_min(1)).sqrt())[sizes[:, 0] > 1]


def between_groups(values: Tensor, groups: Tensor) -> Tensor:
    """The covariance of the groups' means, without the part that chance gives to any division."""
    total, inside = torch.atleast_2d(values.double().T.cov()), from_group_means(values, groups)
    sizes, vectors = torch.linalg.eigh(total - _second_moment(inside))
    return vectors * sizes.clamp_min(0) @ vectors.T


def fit_invariants(
    features: Tensor,
    within: Scatter,
    pairs: int,
    count: int,
    ignored: Sequence[Tensor] = (),
    are_real: bool = False,
    standardise: bool = False,
) -> Invariants:
    """The top `count` directions, in units of the spread within pairs if those are real.

    Made views leave some directions nearly still, and in such units those would drown the rest. So each latent's
    standard deviation is then the fourth root of its eigenvalue, which is halfway to whitening.

    Arguments:
        features: phi of the clean items, shaped (N, D).
        within: The covariance of a view about its item, as estimated from this many `pairs`.
        ignored: For each nuisance, every item's group. The differences between their means are dropped.
        are_real: Whether the pairs are of real items. If not, the nearest items in a first solution count as pairs too.
        standardise: Whether to give the features one spread first, so that the ridge does not drown the faint ones.
    """
    components = max(count, min(COMPONENTS, min(len(features), pairs) // ROWS_A_COMPONENT))
    variances = features.var(0, correction=0) if standardise else torch.ones(features.shape[1])
    scales = variances.clamp_min(LEAST_VARIANCE * variances.mean() + 1e-20).sqrt()
    basis = PCA.fit(features / scales, components, passes=2).directions / scales[:, None]
    points = (features - features.mean(0)) @ basis
    total, noise = _second_moment(points), within(basis)
    overall = _nuisance(points, ignored)

    def solve(noise: Tensor, nuisance: Tensor) -> tuple[Tensor, Tensor]:
        ridge = RIDGE * noise.diagonal().mean() + 1e-6 * total.diagonal().mean() + 1e-20
        values, vectors = map(torch.from_numpy, linalg.eigh(total, noise + nuisance + ridge * torch.eye(len(noise))))
        ratios = values.flip(0)[:count].clamp_min(1e-6)
        return (vectors.flip(1)[:, :count] * ratios ** (0 if are_real else -0.25)).float(), ratios.float()

    matrix, ratios = solve(noise, overall)
    for _ in range(ROUNDS if not are_real and len(points) > 10 * NEIGHBOURS else 0):
        z = functional.normalize(points @ matrix).numpy()
        near = nearest(z, z, NEIGHBOURS + 1)
        links = sparse.coo_array(
            (np.ones(near.size), (np.arange(len(z)).repeat(NEIGHBOURS + 1), near.ravel())), (len(z), len(z))
        )
        steps = points.double().T @ torch.from_numpy(laplacian(links + links.T) @ points.numpy()) / (2 * near.size)
        local = _nuisance_among_alike(points, ignored, z) if ignored else 0
        matrix, ratios = solve(noise + NEIGHBOUR_WEIGHT * steps, overall + local)
    return Invariants(features.mean(0), basis @ matrix, ratios)


def _nuisance(points: Tensor, ignored: Sequence[Tensor], rows: Tensor | slice = slice(None)) -> Tensor:
    weights = [min(IGNORED_WEIGHT, len(groups) / len(groups.unique())) for groups in ignored]
    parts = (weight * between_groups(points[rows], groups[rows]) for weight, groups in zip(weights, ignored))
    return sum(parts, torch.zeros(points.shape[1], points.shape[1]))


def _nuisance_among_alike(points: Tensor, ignored: Sequence[Tensor], z: np.ndarray) -> Tensor:
    """A patient's infected cells may differ in one way and the healthy ones in another, which one mean misses."""
    divisions = [torch.from_numpy(k_means(z, count)) for count in IGNORED_CLUSTERS]
    clusters = [division == cluster for division in divisions for cluster in division.unique()]
    parts = [rows.double().mean() * _nuisance(points, ignored, rows) for rows in clusters if rows.sum() > 1]
    return torch.stack(parts).sum(0) / len(divisions)


def stand_apart(ratios: Tensor, items: int, pairs: int) -> Tensor:
    """Whether each eigenvalue is so far from all the others that other items would give nearly the same axis.

    Sampling turns axis i towards axis j by an angle of variance (1 / items + 1 / pairs) r_i r_j / (r_i - r_j)^2.
    The last has a neighbour that was not kept, so it never stands apart.
    """
    if not len(ratios):
        return ratios > 0
    turns = (ratios.outer(ratios) / (ratios[:, None] - ratios).square().clamp_min(1e-20)).fill_diagonal_(0)
    return ((1 / items + 1 / pairs) * turns.sum(1) <= MOST_STRAY) & (ratios > ratios[-1])


def independent_axes(z: Tensor, is_fixed: Tensor, may_lean: bool = True) -> Tensor:
    """The matrix that leaves the fixed latents alone, and makes each of the others stand for one trait.

    A trait that some items have and most lack is a skewed source, so this is ICA by the third moment. Traits that
    exclude each other are not at right angles, so each axis then leans towards its own high end, as in promax.
    Without that, distances stay as they are. The latents come widest first, with the longer tail at the high end.
    """
    z, matrix = (z - z.mean(0)).double(), torch.eye(z.shape[1], dtype=torch.float64)
    free = (~is_fixed & (z.square().mean(0) > 1e-12)).nonzero()[:, 0]
    if len(free) > 1:
        points, rotation = z[:, free], torch.eye(len(free), dtype=torch.float64)
        for _ in range(TURNS):
            left, _, right = torch.linalg.svd(points.T @ (points @ rotation).square())
            rotation = left @ right
        turned, covariance = points @ rotation, _second_moment(z)
        high_ends = z.T @ (turned - turned.std(0)).relu()
        axes = torch.linalg.solve(covariance + covariance.diagonal().mean() * matrix, high_ends)
        axes = functional.normalize(axes, dim=0)
        if not may_lean or torch.linalg.cond(axes[free]) > MOST_OBLIQUE:  # few items make several share a high end
            axes = matrix[:, free] @ rotation
        matrix[:, free] = axes[:, (z @ axes).norm(dim=0).argsort(descending=True)]
    return (matrix * torch.where((z @ matrix).pow(3).sum(0) < 0, -1, 1)).float()
