"""The closed form of the features model: from samples of features to a head, its axes, its noise and its repeatability.

`identify/invariants.py` has the mathematics. Shapes: N items, D features, and n learned latents.
"""

import copy
import math
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da import moments
from ivae_da.augment import Policy
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Term
from ivae_da.data.columns import ignored_columns
from ivae_da.data.dataset import Dataset
from ivae_da.identify.agreement import correlations, matched, repeat_together
from ivae_da.identify.invariants import (
    LEADING,
    Invariants,
    Scatter,
    fit_invariants,
    from_group_means,
    independent_axes,
    scatter_of,
    stand_apart,
)
from ivae_da.identify.pca import PCA
from ivae_da.models.backbones import shrunk
from ivae_da.models.feature_samples import Sample, item_of_each_view
from ivae_da.models.head import Head
from ivae_da.models.status import HIGH
from ivae_da.settings import PIXELS, FeatureSettings

FEWEST_DIRECTIONS = 24  # of content are always solved for, so that asking for fewer latents keeps the content's length
FEWEST_SCORED = 20  # items in each half and among the held-out ones; with fewer, a correlation says too little
QUADRATURE_NODES = 128  # of the analytic moments


@dataclass
class Solution:
    """The learned latents of one sample.

    Attributes:
        axes: The map (n, n) from the head's latents to the delivered ones. It leaves alone those that stand apart.
        is_apart: Whether each latent's eigenvalue stands apart from the others (n,), which fixes its axis.
    """

    head: Head
    axes: Tensor
    is_apart: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        """Map features (N, D) to the delivered latents (N, n)."""
        return self.head(features) @ self.axes


class Repetition(NamedTuple):
    """How well fits on two halves of the training items find a latent again.

    Attributes:
        correlation: The lowest between any two of the whole's fit and the halves'; None if there are too few items.
        partners: The latents together with which it repeats, if it does not alone.
    """

    correlation: float | None
    partners: list[int]


class Solver:
    """The closed form for one data set and one choice of settings.

    Arguments:
        head: Says how images become features. Each solution gets a copy of it, with the fitted maps.
    """

    def __init__(self, settings: FeatureSettings, data: Dataset, policy: Policy, head: Head) -> None:
        self.settings = settings
        self.data = data
        self.policy = policy
        self.head = head
        self.directions = max(FEWEST_DIRECTIONS, settings.latents)
        self.ignored_groups = [  # for each column of --ignore, the number of every row's value
            torch.from_numpy(np.unique(cells, return_inverse=True)[1])
            for cells in ignored_columns(data, settings.ignore).values()
        ]

    def solve(self, sample: Sample, is_apart: Tensor | None = None) -> Solution:
        """Fit the head and its axes to a sample.

        Arguments:
            is_apart: Which latents (n,) keep their axes. By default the sample's own eigenvalues decide.
        """
        features = sample.features
        deviations = self._deviations_within_identities(sample)
        pairs = len(sample.changes) + len(deviations)
        content = self._fit_content(sample, deviations, pairs)
        inner, inner_variances = self._fit_within(deviations)

        head = copy.deepcopy(self.head)
        head.mean = content.mean
        head.matrix = _padded(content.matrix, self.directions)
        head.inner = inner

        if is_apart is None:
            of_content = stand_apart(_padded(content.ratios, self.directions), len(features), max(pairs, 1))
            of_inner = stand_apart(inner_variances, len(features), len(features))
            is_apart = torch.cat([of_content[: self.settings.latents], of_inner])
        return Solution(head, self._fit_axes(head(features), is_apart), is_apart)

    def noise(self, head: Head, test: Sample) -> Tensor:
        """Return the covariance (n, n) of the head's latents within the pairs of the held-out sample."""
        clean = item_of_each_view(test.features, len(test.changes))
        views = clean + math.sqrt(2) * test.changes
        covariance = _second_moment((head(views) - head(clean)) / math.sqrt(2))
        if self.data.identities is not None:
            deviations = from_group_means(head(test.features), self.data.identities[test.rows])
            deviations[:, head.latents :] = 0  # these latents are there to show that variation, so it is not noise
            covariance = covariance + _second_moment(deviations)
        return covariance

    def repetitions(self, whole: Solution, train: Sample, test: Sample) -> list[Repetition]:
        """Solve two halves of the training sample, and say how well they repeat each of the whole's n latents.

        A half is told which axes stand apart, and takes nothing else from the whole. Its latents are matched with the
        whole's on the training items, and scored on the held-out ones.
        """
        halves = [train.among(self.data.part(part, self.settings.seed + 1).train) for part in ("1/2", "2/2")]
        if min(len(sample.rows) for sample in (*halves, test)) < FEWEST_SCORED:
            return [Repetition(None, []) for _ in whole.axes]

        whole_on_train = _latents(whole, train)
        halves_on_train, halves_on_test = [], []
        for half in halves:
            solution = self.solve(half, whole.is_apart)
            on_train = _latents(solution, train)
            order, signs = matched(whole_on_train, on_train)
            halves_on_train.append(on_train[:, order] * signs)
            halves_on_test.append(_latents(solution, test)[:, order] * signs)

        fits = [_latents(whole, test), *halves_on_test]
        lowest = np.min([correlations(first, second).diagonal() for first, second in combinations(fits, 2)], 0)
        repetitions = []
        for latent, correlation in enumerate(lowest):
            partners = [] if correlation >= HIGH else repeat_together(halves_on_train, halves_on_test, latent, HIGH)
            repetitions.append(Repetition(float(correlation), partners))
        return repetitions

    def _deviations_within_identities(self, sample: Sample) -> Tensor:
        """Return the features less the mean of their identity (M, D). Without `--same` there are no rows."""
        if self.data.identities is None:
            return sample.features[:0]
        return from_group_means(sample.features, self.data.identities[sample.rows])

    def _fit_content(self, sample: Sample, deviations: Tensor, pairs: int) -> Invariants:
        """Find the directions in which items differ, and in which views and the items of one identity do not."""
        scatters = []
        if len(sample.changes):
            scatters.append(self._scatter_of_views(sample))
        if len(deviations):
            scatters.append(scatter_of(deviations))

        def within_pairs(basis: Tensor) -> Tensor:
            size = basis.shape[1]
            return sum((scatter(basis) for scatter in scatters), torch.zeros(size, size))

        has_identities = self.data.identities is not None
        return fit_invariants(
            sample.features,
            within_pairs,
            pairs,
            self.directions,
            [groups[sample.rows] for groups in self.ignored_groups],
            are_real=has_identities,
            standardise=not has_identities and self.settings.backbone != PIXELS,
        )

    def _scatter_of_views(self, sample: Sample) -> Scatter:
        """Return the covariance of a view about its item.

        For the pixels under a linear policy it comes from the analytic moments, and otherwise from the drawn views.
        """
        parameters = self.policy.parameters
        is_linear = bool(parameters) and all(term.linear for term in terms_among(parameters, Term))
        if self.settings.backbone != PIXELS or not is_linear:
            return scatter_of(sample.changes)
        shape = shrunk(self.data.items(sample.rows[:1]), self.settings.backbone_size).shape[1:]
        covariance = moments.pair_covariance(sample.features.view(-1, *shape), self.policy, QUADRATURE_NODES)
        return lambda basis: (basis.T @ covariance @ basis).double()

    def _fit_within(self, deviations: Tensor) -> tuple[Tensor, Tensor]:
        """Return the principal directions (D, within) of the deviations within identities, and their variances."""
        count = self.settings.within
        if count == 0 or len(deviations) < 2:
            return deviations.new_zeros(deviations.shape[1], count), torch.zeros(count)
        pca = PCA.fit(deviations, count, passes=2)
        directions = pca.directions / pca.stds[0].clamp_min(1e-12)  # so that the widest latent has unit variance
        return _padded(directions, count), _padded(pca.stds**2, count)

    def _fit_axes(self, raw: Tensor, is_apart: Tensor) -> Tensor:
        """Return the map (n, n) that unmixes those of the raw latents (N, n) of content that do not stand apart."""
        settings = self.settings
        content = raw[:, : settings.latents]
        is_fixed = is_apart[: settings.latents]
        if settings.axes == "raw":
            is_fixed = torch.ones_like(is_fixed)
        may_lean = self.data.identities is None  # recognising an identity needs the distances as they are
        leading = independent_axes(content[:, :LEADING], is_fixed[:LEADING], may_lean=may_lean)
        weaker = independent_axes(content[:, LEADING:], is_fixed[LEADING:], may_lean=may_lean)
        return torch.block_diag(leading, weaker, torch.eye(settings.within))


def _latents(solution: Solution, sample: Sample) -> np.ndarray:
    return solution(sample.features).double().numpy()


def _second_moment(rows: Tensor) -> Tensor:
    """Return the covariance (n, n) of rows (M, n) about zero. With no rows it is zero."""
    return rows.T @ rows / max(len(rows), 1)


def _padded(values: Tensor, count: int) -> Tensor:
    """Pad the last axis with zeros to `count`.

    Few items or features give fewer directions than were asked for. The other latents are then constant.
    """
    return functional.pad(values, (0, count - values.shape[-1]))
