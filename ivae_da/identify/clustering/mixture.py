"""The result of clustering: a mixture that assigns points to kinds, with the evidence for their number."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import torch
from scipy import special
from torch import Tensor

from ivae_da.data.limits import chunk_rows
from ivae_da.identify.pca import k_means

MIN_REPEATS = 0.85  # a number of kinds passes if two halves of the data give at least this share of items the same kind
MAX_VALLEY = 0.6  # and if the density between neighbouring kinds falls to this share of the thinner kind's, or lower

STUDENT_DEGREES = 15  # points are assigned under Student's t with these degrees of freedom, whose tails are heavier
VARIANCE_FLOOR = 0.01  # every component has at least this share of the points' mean variance, in every direction
MIN_PART_SIZE = 250  # a kind is split into several components only if each gets this many members on average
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

    @property
    def passes(self) -> bool:
        """Whether the kinds both repeat and have gaps between them."""
        return self.repeats >= MIN_REPEATS and self.valley <= MAX_VALLEY


@dataclass
class Mixture:
    """A mixture of G bell-shaped components in D dimensions. Each of the K kinds owns one or more of them.

    Attributes:
        means: The components' means, shaped (G, D).
        whiteners: Triangular matrices (G, D, D). `(x - mean) @ whitener` has unit covariance in that component.
        shares: Each component's share of the items, shaped (G,).
        owners: Each component's kind, shaped (G,).
        trials: The evidence for each number of kinds that was tried.
        was_given: Whether the caller set the number of kinds.
        calibration: A slope and then an offset for each kind, shaped (1 + K,). They map the log-odds of a point's kind
            to the log-odds that a fit on other items gives it the same kind.
    """

    means: Tensor
    whiteners: Tensor
    shares: Tensor
    owners: Tensor
    trials: list[Trial] = field(default_factory=list)
    was_given: bool = False
    calibration: Tensor | None = None

    @staticmethod
    def of_centres(points: np.ndarray, kinds: np.ndarray) -> "Mixture":
        """Fit equal, round components to points (N, D) in kinds (N,), so that the nearest centre decides a kind."""
        count = int(kinds.max()) + 1
        means = np.stack([points[kinds == kind].mean(0) for kind in range(count)])
        spread = max(float((points - means[kinds]).std()), 1e-10)
        whiteners = (torch.eye(points.shape[1]) / spread).repeat(count, 1, 1)
        return Mixture(torch.from_numpy(means), whiteners, torch.full((count,), 1 / count), torch.arange(count))

    @staticmethod
    def of(points: np.ndarray, kinds: np.ndarray, most_parts: int = 1) -> "Mixture":
        """Fit up to `most_parts` components with full covariances to each kind (N,) of points (N, D)."""
        groups, owners = _split_into_parts(points, kinds, most_parts)
        size = points.shape[1]
        means = torch.stack([group.mean(0) for group in groups])
        counts = torch.tensor([len(group) for group in groups])
        scatters = torch.stack([(group - mean).T @ (group - mean) for group, mean in zip(groups, means)])
        floor = VARIANCE_FLOOR * max(float(points.var(0).mean()), 1e-20) * torch.eye(size)
        pooled = scatters.sum(0) / len(points) + floor
        # The pooled covariance counts as D further members, so a small component borrows its shape from the others.
        covariances = (scatters + size * pooled) / (counts + size)[:, None, None] + floor
        whiteners = torch.linalg.cholesky(covariances).inverse().mT
        return Mixture(means.float(), whiteners.float(), counts / len(points), torch.tensor(owners))

    @property
    def count(self) -> int:
        """The number of kinds."""
        return int(self.owners.max()) + 1

    @property
    def trial(self) -> Trial | None:
        """The evidence for this number of kinds, if it was tried."""
        return next((trial for trial in self.trials if trial.kinds == self.count), None)

    def largest_first(self, points: np.ndarray) -> "Mixture":
        """Return the same kinds, numbered from the one that holds most of these points (N, D)."""
        kinds, _ = self.assign(points)
        sizes = np.bincount(kinds, minlength=self.count)
        order = torch.from_numpy(np.argsort(-sizes, kind="stable"))
        calibration = None
        if self.calibration is not None:
            slope, offsets = self.calibration[:1], self.calibration[1:]
            calibration = torch.cat([slope, offsets[order]])
        return replace(self, owners=order.argsort()[self.owners], calibration=calibration)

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


def _split_into_parts(points: np.ndarray, kinds: np.ndarray, most_parts: int) -> tuple[list[Tensor], list[int]]:
    """Split each large kind by k-means. Return each part's points in float64, and the number of its kind."""
    groups = []
    owners = []
    for owner, kind in enumerate(np.unique(kinds)):
        members = points[kinds == kind]
        part_count = min(most_parts, len(members) // MIN_PART_SIZE)
        parts = k_means(members, part_count, tries=1) if part_count > 1 else np.zeros(len(members))
        for part in np.unique(parts):
            groups.append(torch.from_numpy(members[parts == part]).double())
            owners.append(owner)
    return groups, owners


def log_odds(chances: np.ndarray) -> np.ndarray:
    """Return log(p / (1 - p)) for each chance p, clipped so that it is finite."""
    return special.logit(chances.clip(0, 1)).clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
