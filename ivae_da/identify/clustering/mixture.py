"""The result of clustering: a mixture that assigns points to kinds, with the evidence for their number."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from ivae_da.data.limits import chunk_rows

MIN_REPEATS = 0.85  # kinds repeat if two halves of the data give at least this share of items the same kind
MAX_VALLEY = 0.6  # two kinds have a gap if the density between them falls to this share of the thinner one's, or lower

STUDENT_DEGREES = 15  # points are assigned under Student's t with these degrees of freedom, whose tails are heavier
VARIANCE_FLOOR = 0.01  # every component has at least this share of the points' mean variance, in every direction
REFINEMENTS = 10  # the most rounds in which the points are assigned and the components are fitted again
MAX_LOG_ODDS = 12  # the log-odds of a chance are clipped here, since those of 0 and 1 are infinite


class Trial(NamedTuple):
    """The evidence for one number of kinds.

    Attributes:
        kinds: The number of kinds that was tried.
        repeats: The share of items that get the same kind from two halves of the data.
        valley: The density between the two least separated kinds over that of the thinner one, at the upper end of its
            interval. It is 0 for an empty gap, and 1 for no gap.
    """

    kinds: int
    repeats: float
    valley: float


@dataclass
class Mixture:
    """A mixture of G bell-shaped components in D dimensions. Each of the K kinds owns one or more of them.

    Attributes:
        means: The components' means, shaped (G, D).
        whiteners: Triangular matrices (G, D, D). `(x - mean) @ whitener` has unit covariance in that component.
        shares: Each component's share of the items, shaped (G,).
        owners: Each component's kind, shaped (G,).
        trials: The evidence for each number of kinds that was tested.
        scores: The score of the best division into 2, 3, 4, ... kinds, if their number was chosen by that.
        valleys: The valley between every two kinds (K, K), scored as in `Trial`, if they were tested.
        was_given: Whether the caller set the number of kinds.
        calibration: A slope and then an offset for each kind, shaped (1 + K,). They map the log-odds of a point's kind
            to the log-odds that a fit on other items gives it the same kind.
    """

    means: Tensor
    whiteners: Tensor
    shares: Tensor
    owners: Tensor
    trials: list[Trial] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    valleys: Tensor | None = None
    was_given: bool = False
    calibration: Tensor | None = None

    @staticmethod
    def of(points: np.ndarray, kinds: np.ndarray) -> "Mixture":
        """Fit a component with a full covariance to each kind (N,) of points (N, D)."""
        groups = [torch.from_numpy(points[kinds == kind]).double() for kind in np.unique(kinds)]
        size = points.shape[1]
        means = torch.stack([group.mean(0) for group in groups])
        counts = torch.tensor([len(group) for group in groups])
        scatters = torch.stack([(group - mean).T @ (group - mean) for group, mean in zip(groups, means)])
        floor = VARIANCE_FLOOR * max(float(points.var(0).mean()), 1e-20) * torch.eye(size)
        pooled = scatters.sum(0) / len(points) + floor
        # The pooled covariance counts as D further members, so a small component borrows its shape from the others.
        covariances = (scatters + size * pooled) / (counts + size)[:, None, None] + floor
        whiteners = torch.linalg.cholesky(covariances).inverse().mT
        return Mixture(means.float(), whiteners.float(), counts / len(points), torch.arange(len(groups)))

    def refined(self, points: np.ndarray) -> "Mixture":
        """Assign the points (N, D) and fit the components to them in turn, as long as no kind would be lost."""
        mixture = self
        kinds, _ = self.assign(points)
        for _ in range(REFINEMENTS):
            refitted = Mixture.of(points, kinds)
            reassigned, _ = refitted.assign(points)
            if len(np.unique(reassigned)) < self.count:
                break
            mixture = refitted
            if (reassigned == kinds).all():
                break
            kinds = reassigned
        return mixture

    @property
    def count(self) -> int:
        """The number of kinds."""
        return int(self.owners.max()) + 1

    @property
    def trial(self) -> Trial | None:
        """The evidence for this number of kinds, if it was tried."""
        return next((trial for trial in self.trials if trial.kinds == self.count), None)

    @property
    def blends(self) -> list[tuple[int, int]]:
        """The pairs of kinds that have no gap between them, with the lower number first."""
        if self.valleys is None:
            return []
        return [(one, two) for one, two in (self.valleys > MAX_VALLEY).triu(1).nonzero().tolist()]

    @property
    def islands(self) -> np.ndarray:
        """Each kind's island (K,). Kinds that blend share an island, so there are gaps between all the islands."""
        if self.valleys is None:
            return np.zeros(self.count, int)
        return connected_components((self.valleys > MAX_VALLEY).numpy(), directed=False)[1]

    def largest_first(self, points: np.ndarray) -> "Mixture":
        """Return the same kinds, numbered from the one that holds most of these points (N, D)."""
        kinds, _ = self.assign(points)
        sizes = np.bincount(kinds, minlength=self.count)
        return self.regrouped(torch.from_numpy(np.argsort(-sizes, kind="stable")).argsort())

    def regrouped(self, numbers: Tensor) -> "Mixture":
        """Give each kind a new number (K,). Kinds that get the same number are merged."""
        members = [numbers == number for number in range(int(numbers.max()) + 1)]
        calibration, valleys, trials = None, None, self.trials
        if self.calibration is not None:
            slope, offsets = self.calibration[0], self.calibration[1:]
            calibration = torch.stack([slope, *(offsets[kinds].mean() for kinds in members)])
        if self.valleys is not None:
            valleys = torch.tensor([[self.valleys[one][:, two].max() for two in members] for one in members])
            valleys.fill_diagonal_(0)
        if self.trial and len(members) < self.count:  # two halves agree on merged kinds at least as well as before
            valley = self.trial.valley if valleys is None else float(valleys.max())
            trials = [Trial(len(members), self.trial.repeats, valley)]
        return replace(self, owners=numbers[self.owners], calibration=calibration, valleys=valleys, trials=trials)

    def assign(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the likeliest kind (N,) of each point (N, D), and the confidence (N,) in it.

        With a calibration, the confidence is the chance that a fit on other items gives the point that kind. Without
        one, it is the kind's probability under the mixture.
        """
        kinds = np.empty(len(points), np.int64)
        confidence = np.empty(len(points), np.float32)
        step = chunk_rows(self.means.shape)  # so that the memory does not grow with the components times the points
        for start in range(0, len(points), step):
            rows = slice(start, start + step)
            best = self._probabilities(torch.from_numpy(points[rows]).float()).max(1)
            kinds[rows] = best.indices.numpy()
            confidence[rows] = best.values.numpy()
        if self.calibration is None:
            return kinds, confidence.clip(max=1)
        calibration = self.calibration.numpy()
        slope, offsets = calibration[0], calibration[1:]
        return kinds, special.expit(slope * log_odds(confidence) + offsets[kinds]).astype(np.float32)

    def _probabilities(self, points: Tensor) -> Tensor:
        """Return the probability (N, K) of each kind for points (N, D), taking each component as Student's t."""
        log_determinants = self.whiteners.diagonal(0, 1, 2).log().sum(1)
        squared_distances = ((points - self.means[:, None]) @ self.whiteners).square().sum(2).T
        decays = (STUDENT_DEGREES + points.shape[1]) / 2 * (squared_distances / STUDENT_DEGREES).log1p()
        of_components = (self.shares.log() + log_determinants - decays).softmax(1)
        return torch.zeros(len(points), self.count).index_add(1, self.owners, of_components)


def log_odds(chances: np.ndarray) -> np.ndarray:
    """Return log(p / (1 - p)) for each chance p, clipped so that it is finite."""
    return special.logit(chances.clip(0, 1)).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
