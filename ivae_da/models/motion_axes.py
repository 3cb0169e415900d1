"""`--axes motions`: the linear map that Theorem 1 leaves open in a flow, fitted on unlabelled items and their views.

The delivered latents come in three blocks: the motions that all kinds share, then the traits that vary within single
kinds, and then the rest, which mostly tells the kinds apart. docs/paper.md gives the method in words.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.coordinates import ViewCoordinates
from ivae_da.data.pairs import Pairs
from ivae_da.identify.covariances import joint_diagonaliser, logarithm, ratio_axes, second_moment, varimax
from ivae_da.identify.geometry import FEWEST_POINTS, ROWS_PER_POINT, Geometry, measure_geometry
from ivae_da.identify.pca import k_means
from ivae_da.identify.sources import MIN_KIND_SIZE, excess_kurtosis, unmixing, within
from ivae_da.machine import seeded
from ivae_da.models.axes import rows_for_axes
from ivae_da.models.latent_model import FittedAxes, LatentModel
from ivae_da.models.latents import CONTENT
from ivae_da.settings import Settings

CANDIDATES = 28  # the directions that the views' coordinates move most clearly, among which the motions are sought
MOTIONS = 17  # that come before the traits
LEADING = 12  # those of the motions that are not made local
WEAKEST = 0.1  # of the widest motion. A weaker one is too little beside the flow's errors to be a leading one
TRAITS = 7  # principal components within single groups

GROUPS = 12  # that k-means finds
STEADY = 12  # the directions in which it looks for them
MOTION_WEIGHT = 3.0  # how much more a motion counts against a steady direction than the views' other changes do
LIGHT_TAILS = 0.4  # in excess kurtosis. Planted sources have about 0, and handwriting about 1

MOST_ITEMS = 12_000
UNMIXED = 5000  # the items on which independent sources are fitted
SCALED_AT = 1 / 400  # the share of the items at which the decoder's Jacobian is measured, for the axes' lengths
TURNED_AT = 1 / 60  # the same for their rotations


@dataclass
class Variation:
    """How the n latents of a flow's code vary, between N items and under their views.

    Attributes:
        raw: The items' raw latents, shaped (N, all), and `code` the first n of them.
        moved: The covariance (n, n) of the part of a view's change that its coordinates explain, whose rank is at
            most their `count`.
        unexplained: The covariance of the rest of that change.
    """

    raw: Tensor
    code: Tensor
    moved: Tensor
    unexplained: Tensor
    count: int

    @staticmethod
    def measure(model: LatentModel, pairs: Pairs, most: int) -> "Variation":
        """Measure up to `most` training items. A small set gives several views of each, so that there are `most`."""
        rows = model.rows(pairs.data, "train", most)
        size = len(model.raw_columns(CONTENT))
        raw = model.embed(pairs.data.take(rows), raw=True)
        coordinates = ViewCoordinates.of(pairs.policy, model.shape)
        changes, causes = [], []
        with seeded(0):
            for places in (torch.arange(max(most, 2 * size)) % len(rows)).split(model.chunk):
                _, views, parameters = pairs.draw(rows[places], 1, model.prepare)
                if not parameters and torch.equal(views[:, 0], model.prepare(pairs.data.take(rows[places]))):
                    # With no augmentation, the noise of training is all that makes a view differ.
                    views = views + (model.settings.noise or 0) * torch.randn_like(views)
                changes.append((model.encode(views[:, 0]) - raw[places])[:, :size])
                flat = {name: values[:, 0] for name, values in parameters.items()}
                causes.append(coordinates(flat) if coordinates else torch.zeros(len(places), 0))
        change = torch.cat(changes).double()
        basis = torch.linalg.qr(torch.cat(causes).double()).Q
        explained = basis @ (basis.T @ change)
        moved, unexplained = second_moment(explained), second_moment(change - explained)
        return Variation(raw, raw[:, :size].double(), moved, unexplained, basis.shape[1])

    def steady_directions(self) -> Tensor:
        """Return the directions (n, k) in which items differ most for how little views move them. They show kinds."""
        total = second_moment(self.code - self.code.mean(0))
        return ratio_axes(total, self.unexplained + MOTION_WEIGHT * self.moved)[:, :STEADY]

    def groups(self) -> Tensor:
        """Return each item's group (N,), which holds items of a similar kind and is found without labels."""
        count = max(1, min(GROUPS, len(self.code) // (2 * MIN_KIND_SIZE)))
        return torch.from_numpy(k_means((self.code @ self.steady_directions()).numpy(), count)).long()


class MotionAxes:
    """The map from a flow's raw code to its delivered latents. Each step turns some columns of `matrix`.

    It starts with the directions that views move most clearly, in units of what their coordinates leave unexplained.
    `inside` is each item's code less its group's mean.
    """

    def __init__(self, model: LatentModel, variation: Variation, blur: float) -> None:
        self.model = model
        self.variation = variation
        self.blur = blur
        self.groups = variation.groups()
        self.inside = within(variation.code, self.groups)
        self.matrix = ratio_axes(variation.moved, variation.unexplained)

    def fit(self) -> Tensor:
        """Return the matrix (n, n), in whose axes a unit step changes the blurred picture by unit length."""
        size = len(self.matrix)
        geometry = self._geometry(size, SCALED_AT, self.blur)
        candidates = min(CANDIDATES, self.variation.count, size - 1)
        motions = min(MOTIONS, candidates)
        leading = self._take_leading_motions(candidates)
        self._take_principal_changes(slice(leading, candidates), self.inside, geometry)
        self._take_local_motions(slice(leading, motions))
        traits = self._take_traits(motions, geometry)
        self._take_principal_changes(slice(traits.stop, size), self.variation.code, geometry)

        matrix = geometry.normalised(self.matrix)
        for block in (slice(leading), slice(leading, motions), traits):
            spreads = (self.inside @ matrix[:, block]).square().sum(0)
            matrix[:, block] = matrix[:, block][:, spreads.argsort(descending=True)]
        return matrix

    def _take_leading_motions(self, candidates: int) -> int:
        """Put the widest motions first, and return their number.

        They start as principal components within groups, whose variances lie too close together to fix them. So they
        become independent sources where that prior describes the items. Heavy tails within a group show that it does
        not: the spreads then vary with something that the groups miss, and unmixing would follow that.
        """
        values, vectors = torch.linalg.eigh(second_moment(self.inside @ self.matrix[:, :candidates]))
        spreads = values.flip(0).sqrt()
        self.matrix[:, :candidates] @= vectors.flip(1) / spreads
        count = int((spreads[:LEADING] >= WEAKEST * spreads[:1]).sum())
        if count > 1:
            leading = self.matrix[:, :count]
            has_enough = len(self.inside) >= 2 * MIN_KIND_SIZE * LEADING
            if has_enough and excess_kurtosis(self.inside @ leading, self.groups) < LIGHT_TAILS:
                self.matrix[:, :count] @= unmixing(self.variation.code[:UNMIXED] @ leading, self.groups[:UNMIXED])
            else:
                self._decorrelate_changes(slice(count))
        return count

    def _decorrelate_changes(self, block: slice) -> None:
        """Rotate these axes so that the views' changes and the pictures' are as nearly uncorrelated as can be."""
        axes, unexplained = self.matrix[:, block], self.variation.unexplained
        whole = self._mean_changes(block, 2 * self.blur)  # the wider blur leaves what is done to a picture as a whole
        covariances = [
            axes.T @ unexplained @ axes,
            axes.T @ (unexplained + self.variation.moved) @ axes,
            whole @ whole.T,
        ]
        self.matrix[:, block] @= joint_diagonaliser(torch.stack([logarithm(matrix) for matrix in covariances]))

    def _take_local_motions(self, block: slice) -> None:
        """Rotate these axes so that they stay uncorrelated, and each changes a small part of the picture."""
        if block.stop - block.start > 1:
            self.matrix[:, block] /= second_moment(self.inside @ self.matrix[:, block]).diagonal().sqrt()
            self.matrix[:, block] @= varimax(self._mean_changes(block, self.blur).T)

    def _take_traits(self, start: int, geometry: Geometry) -> slice:
        """From `start` on, put the first principal component of each of the groups that vary most, and say where."""
        directions, axes = self.matrix.inverse()[start:], self.matrix[:, start:]
        axes = axes @ torch.linalg.cholesky(directions @ geometry.metric @ directions.T)  # lengths in the picture
        components = [
            torch.linalg.eigh(second_moment(self.inside[self.groups == group] @ axes)) for group in self.groups.unique()
        ]
        widest = sorted(components, key=lambda component: -component.eigenvalues[-1])[: min(TRAITS, len(directions))]
        # The nearest orthonormal directions, followed by the others that complete them.
        basis, _, turn = torch.linalg.svd(torch.stack([component.eigenvectors[:, -1] for component in widest], 1))
        basis[:, : len(turn)] @= turn
        self.matrix[:, start:] = axes @ basis
        return slice(start, start + len(turn))

    def _take_principal_changes(self, block: slice, code: Tensor, geometry: Geometry) -> None:
        """Make these axes the principal components of `code`, by how much they change the picture."""
        directions, axes = self.matrix.inverse()[block], self.matrix[:, block]
        if len(directions):
            metric = directions @ geometry.metric @ directions.T
            self.matrix[:, block] @= Geometry(code @ axes, metric, torch.empty(0)).principal()

    def _mean_changes(self, block: slice, blur: float) -> Tensor:
        """Return what each of these axes does to the blurred picture on average, shaped (axes, values)."""
        return self.matrix.inverse()[block] @ self._geometry(block.stop, TURNED_AT, blur).mean_jacobian

    def _geometry(self, count: int, share: float, blur: float) -> Geometry:
        """Measure what the first `count` axes do to the pictures of some items, and express that in the raw code."""
        size, directions = len(self.matrix), self.matrix.inverse().float()
        raw = self.variation.raw
        z = raw[: ROWS_PER_POINT * max(round(share * len(raw)), FEWEST_POINTS)].clone()
        z[:, :size] = z[:, :size] @ self.matrix.float()

        def draw(rows: Tensor) -> Tensor:
            return self.model.decode(torch.cat([rows[:, :size] @ directions, rows[:, size:]], 1))

        found, axes = measure_geometry(z, torch.arange(count), draw, blur), self.matrix[:, :count]
        return Geometry(self.variation.code, axes @ found.metric @ axes.T, axes @ found.mean_jacobian)


@torch.no_grad()
def motion_axes(model: LatentModel, pairs: Pairs, settings: Settings) -> FittedAxes:
    """Find a flow's axes and their order, and the directions in which its kinds are to be found."""
    variation = Variation.measure(model, pairs, min(MOST_ITEMS, rows_for_axes(settings)))
    matrix = MotionAxes(model, variation, settings.axes_blur).fit()
    code = len(matrix)
    details = code + variation.raw.std(0)[code:].argsort(descending=True, stable=True)
    steady = torch.linalg.solve(matrix, variation.steady_directions()).float()
    return FittedAxes(
        centre=variation.code.mean(0),
        matrix=matrix,
        order=torch.cat([torch.arange(code), details]),
        kind_directions=functional.pad(steady, (0, 0, 0, len(details))),
    )
