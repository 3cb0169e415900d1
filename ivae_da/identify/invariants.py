"""Find, in closed form, the linear map that keeps what differs between items and drops what differs between views.

Let phi be fixed features, x an item and a its view. For z = W phi(a) and z | x ~ N(W phi(x), I), W solves the
generalised eigenproblem of the items' covariance against the covariance within pairs. An eigenvalue is a latent's
variance between items, in units of its variance between the views of one item.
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

MAX_COMPONENTS = 384  # the eigenproblem is solved in at most this many principal components of the features
ROWS_PER_COMPONENT = 3  # and in so few that each has this many items, and as many pairs
LEAST_VARIANCE = 0.1  # a feature with less than this share of the mean variance is not scaled up any further
RIDGE = 0.2  # this share of the mean variance within pairs is added to it in every direction

NEIGHBOURS = 10  # the nearest items in a first solution, which count as further pairs
NEIGHBOUR_WEIGHT = 3.0  # the weight of their covariance, beside that of the views
NEIGHBOUR_ROUNDS = 2  # how often the neighbours are found and the problem is solved again
MIN_ITEMS_FOR_NEIGHBOURS = 10 * NEIGHBOURS  # among no more items than this, the nearest are not alike

MAX_NUISANCE_WEIGHT = 100.0  # a nuisance weighs its mean group size up to this, since small groups' means are chance
NUISANCE_CLUSTERS = (2, 4)  # a nuisance is also measured within the clusters of k-means with these counts

MAX_SQUARED_ANGLE = 0.02  # an axis stands apart if sampling turns it by no more than this, in squared radians
ICA_ITERATIONS = 200
MAX_LEANING_CONDITION = 20  # leaning axes with a higher condition number are too alike, and stay at right angles
LEADING = 12  # so many directions are unmixed among themselves, since the weaker ones would unsettle them

Scatter = Callable[[Tensor], Tensor]  # maps directions (D, p) to a covariance (p, p) along them


@dataclass
class Invariants:
    """The linear map from features (N, D) to n latents, which are `(features - mean) @ matrix`.

    Attributes:
        mean: The mean features, shaped (D,).
        matrix: The directions, shaped (D, n).
        ratios: The eigenvalues (n,), from the largest.
    """

    mean: Tensor
    matrix: Tensor
    ratios: Tensor


def scatter_of(deviations: Tensor) -> Scatter:
    """Return the covariance of rows (M, D) about zero, as a `Scatter`, so that no (D, D) matrix is formed."""
    return lambda basis: _second_moment(deviations @ basis)


def _second_moment(rows: Tensor) -> Tensor:
    """Return the mean outer product (p, p) of rows (M, p) in float64. With no rows it is 0."""
    return rows.double().T @ rows.double() / max(len(rows), 1)


def from_group_means(values: Tensor, groups: Tensor) -> Tensor:
    """Subtract from each row of values (N, D) the mean of its group (N,), and leave out the groups of one row.

    The deviations are scaled up so that their second moment is an unbiased estimate of the covariance within groups.
    """
    sizes = groups.bincount()[groups, None]
    sums = values.new_zeros(int(groups.max()) + 1, values.shape[1]).index_add(0, groups, values)
    deviations = values - sums[groups] / sizes
    correction = (sizes / (sizes - 1).clamp_min(1)).sqrt()
    return (deviations * correction)[sizes[:, 0] > 1]


def between_groups(values: Tensor, groups: Tensor) -> Tensor:
    """Return the covariance (D, D) between the groups' means of values (N, D), less what chance gives to any groups."""
    total = torch.atleast_2d(values.double().T.cov())
    inside = _second_moment(from_group_means(values, groups))
    variances, directions = torch.linalg.eigh(total - inside)
    return directions * variances.clamp_min(0) @ directions.T


def fit_invariants(
    features: Tensor,
    within: Scatter,
    pairs: int,
    count: int,
    ignored: Sequence[Tensor] = (),
    are_real: bool = False,
    standardise: bool = False,
) -> Invariants:
    """Find the `count` directions in which items differ most, for how little the two members of a pair differ.

    With real pairs, each latent is in units of its spread within pairs. Drawn views leave some directions nearly
    still, and in such units those would drown the rest. So with drawn views, each latent's standard deviation is the
    fourth root of its eigenvalue, which is halfway to whitening.

    Arguments:
        features: phi of the clean items, shaped (N, D).
        within: The covariance within pairs.
        pairs: The number of pairs from which `within` was estimated.
        count: The number of directions.
        ignored: For each nuisance, every item's group (N,). The differences between the groups' means are dropped.
        are_real: Whether the pairs are of real items. If not, the nearest items in a first solution count as pairs too.
        standardise: Whether to give the features one spread first, so that the ridge does not drown the faint ones.
    """
    components = max(count, min(MAX_COMPONENTS, min(len(features), pairs) // ROWS_PER_COMPONENT))
    basis = _principal_basis(features, components, standardise)
    points = (features - features.mean(0)) @ basis
    total = _second_moment(points)
    noise = within(basis)
    nuisance = _nuisance(points, ignored)

    matrix, ratios = _solve(total, noise, nuisance, count, are_real)
    if not are_real and len(points) > MIN_ITEMS_FOR_NEIGHBOURS:
        for _ in range(NEIGHBOUR_ROUNDS):
            z = functional.normalize(points @ matrix).numpy()
            with_neighbours = noise + NEIGHBOUR_WEIGHT * _neighbour_covariance(points, z)
            with_local = nuisance + _nuisance_within_clusters(points, ignored, z) if ignored else nuisance
            matrix, ratios = _solve(total, with_neighbours, with_local, count, are_real)
    return Invariants(features.mean(0), basis @ matrix, ratios)


def _principal_basis(features: Tensor, components: int, standardise: bool) -> Tensor:
    """Return the map (D, p) from centred features (N, D) to their leading principal components."""
    variances = features.var(0, correction=0) if standardise else torch.ones(features.shape[1])
    scales = variances.clamp_min(LEAST_VARIANCE * variances.mean() + 1e-20).sqrt()
    return PCA.fit(features / scales, components, passes=2).directions / scales[:, None]


def _solve(total: Tensor, noise: Tensor, nuisance: Tensor, count: int, are_real: bool) -> tuple[Tensor, Tensor]:
    """Return the top directions (p, count) and eigenvalues (count,) of `total` against `noise + nuisance` (p, p)."""
    ridge = RIDGE * noise.diagonal().mean() + 1e-6 * total.diagonal().mean() + 1e-20  # positive even with no noise
    unwanted = noise + nuisance + ridge * torch.eye(len(noise))
    values, vectors = map(torch.from_numpy, linalg.eigh(total, unwanted))
    ratios = values.flip(0)[:count].clamp_min(1e-6)
    scale_power = 0 if are_real else -0.25  # the latents' deviations are the square roots of the ratios before this
    directions = vectors.flip(1)[:, :count] * ratios**scale_power
    return directions.float(), ratios.float()


def _neighbour_covariance(points: Tensor, z: np.ndarray) -> Tensor:
    """Return the covariance (p, p) of points (N, p) within the pairs of an item and its nearest in latents z (N, n)."""
    items = len(z)
    neighbours = nearest(z, z, NEIGHBOURS + 1)  # the first is the item itself
    starts = np.arange(items).repeat(NEIGHBOURS + 1)
    links = sparse.coo_array((np.ones(neighbours.size), (starts, neighbours.ravel())), (items, items))
    # With the graph's Laplacian L, X^T L X sums the outer products of the differences along all links.
    summed = points.double().T @ torch.from_numpy(laplacian(links + links.T) @ points.numpy())
    return summed / (2 * neighbours.size)


def _nuisance(points: Tensor, ignored: Sequence[Tensor], rows: Tensor | slice = slice(None)) -> Tensor:
    """Return the weighted sum (p, p) of the covariances between each nuisance's groups, among these rows."""
    total = torch.zeros(points.shape[1], points.shape[1])
    for groups in ignored:
        weight = min(MAX_NUISANCE_WEIGHT, len(groups) / len(groups.unique()))
        total = total + weight * between_groups(points[rows], groups[rows])
    return total


def _nuisance_within_clusters(points: Tensor, ignored: Sequence[Tensor], z: np.ndarray) -> Tensor:
    """Return the mean of `_nuisance` (p, p) within clusters of the latents z (N, n).

    A patient's infected cells may differ in one way and the healthy ones in another, which one overall mean misses.
    """
    parts = []
    for count in NUISANCE_CLUSTERS:
        clusters = torch.from_numpy(k_means(z, count))
        for cluster in clusters.unique():
            is_member = clusters == cluster
            if is_member.sum() > 1:
                share = is_member.double().mean()
                parts.append(share * _nuisance(points, ignored, is_member))
    return torch.stack(parts).sum(0) / len(NUISANCE_CLUSTERS)


def stand_apart(ratios: Tensor, items: int, pairs: int) -> Tensor:
    """Return whether each eigenvalue (n,) is so far from the others that other items would give nearly the same axis.

    Sampling turns axis i towards axis j by an angle of variance (1 / items + 1 / pairs) r_i r_j / (r_i - r_j)^2.
    The last eigenvalue has a neighbour that was not kept, so it never stands apart.
    """
    if not len(ratios):
        return torch.zeros_like(ratios, dtype=torch.bool)
    squared_gaps = (ratios[:, None] - ratios).square().clamp_min(1e-20)
    sensitivities = (ratios.outer(ratios) / squared_gaps).fill_diagonal_(0)
    squared_angles = (1 / items + 1 / pairs) * sensitivities.sum(1)
    return (squared_angles <= MAX_SQUARED_ANGLE) & (ratios > ratios[-1])


def independent_axes(z: Tensor, is_fixed: Tensor, may_lean: bool = True) -> Tensor:
    """Return the matrix W (n, n) for which each column of `z @ W` stands for one property of the items.

    A property that some items have and most lack is a skewed source, so this is ICA by the third moment. The unmixed
    latents come widest first, and every latent gets the sign that puts its longer tail at the high end.

    Arguments:
        z: Latents, shaped (N, n).
        is_fixed: Marks the latents (n,) that keep their axes.
        may_lean: Whether each axis then leans towards the items at its high end, as in promax, since properties that
            exclude each other are not at right angles. Without that, distances stay as they are.
    """
    z = (z - z.mean(0)).double()
    matrix = torch.eye(z.shape[1], dtype=torch.float64)
    varies = z.square().mean(0) > 1e-12
    free = (~is_fixed & varies).nonzero()[:, 0]
    if len(free) > 1:
        points = z[:, free]
        rotation = _most_skewed_rotation(points)
        axes = matrix[:, free] @ rotation
        if may_lean:
            leaning = _axes_towards_high_ends(z, points @ rotation)
            # Among few items, several sources can share one high end, and their axes then nearly coincide.
            are_too_alike = torch.linalg.cond(leaning[free]) > MAX_LEANING_CONDITION
            if not are_too_alike:
                axes = leaning
        widest_first = (z @ axes).norm(dim=0).argsort(descending=True)
        matrix[:, free] = axes[:, widest_first]
    signs = torch.where((z @ matrix).pow(3).sum(0) < 0, -1, 1)
    return (matrix * signs).float()


def _most_skewed_rotation(points: Tensor) -> Tensor:
    """Return the rotation (m, m) of centred points (N, m) that maximises the sum of their third moments."""
    rotation = torch.eye(points.shape[1], dtype=torch.float64)
    for _ in range(ICA_ITERATIONS):
        gradient = points.T @ (points @ rotation).square()
        left, _, right = torch.linalg.svd(gradient)
        rotation = left @ right  # the rotation that is nearest to the gradient
    return rotation


def _axes_towards_high_ends(z: Tensor, sources: Tensor) -> Tensor:
    """Return unit axes (n, m) in centred latents (N, n) that predict how far each source (N, m) is above its deviation.

    They come from a ridge regression, whose ridge is the latents' mean variance.
    """
    covariance = _second_moment(z)
    ridge = covariance.diagonal().mean() * torch.eye(len(covariance), dtype=torch.float64)
    excess = (sources - sources.std(0)).relu()
    return functional.normalize(torch.linalg.solve(covariance + ridge, z.T @ excess), dim=0)
