"""Fitting the features model: one pass through the backbone, a closed form, and the same on two halves."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da import moments
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Term
from ivae_da.data.columns import ignored_columns
from ivae_da.data.copies import without_copies
from ivae_da.data.dataset import as_float
from ivae_da.data.pairs import Pairs
from ivae_da.identify.agreement import correlations, explained, matched, repeat_together
from ivae_da.identify.factors import STRONG, FactorMatch
from ivae_da.identify.invariants import (
    LEADING,
    Scatter,
    fit_invariants,
    from_group_means,
    independent_axes,
    scatter_of,
    stand_apart,
)
from ivae_da.identify.pca import PCA
from ivae_da.machine import progress, seeded
from ivae_da.models import MIN_TRAINED
from ivae_da.models.features import LATENTS, Features, Head
from ivae_da.models.latents import HIGH, MEASURED, Outcome, Verdict, places
from ivae_da.models.summary import summarise
from ivae_da.processes import ProcessGroup
from ivae_da.settings import PIXELS

FITTED, FITTED_VALUES = 12_000, 1 << 26  # items, and their features in all
FEWEST_PAIRS, MOST_PAIRS, VIEWS_EACH = 1200, 3000, 3
SCORED, HELD_OUT_PAIRS, FEWEST_SCORED = 2000, 96, 20
NODES = 128  # of the moments' quadrature
BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"

Images = Callable[[], Tensor]


@dataclass
class Sample:
    """Some items' features, and how those of views differ from them.

    Attributes:
        rows: Of the data, one for each of `features`.
        owners: The rows that have a view, one for each of `changes`. Those are over the root of 2, as one view's share.
    """

    rows: Tensor
    features: Tensor
    owners: Tensor
    changes: Tensor

    def among(self, rows: Tensor) -> "Sample":
        kept, viewed = torch.isin(self.rows, rows), torch.isin(self.owners, rows)
        return Sample(self.rows[kept], self.features[kept], self.owners[viewed], self.changes[viewed])


@dataclass
class Solution:
    """`axes` takes the head's latents to the delivered axes, and leaves those that stand apart as they are."""

    head: Head
    axes: Tensor
    is_apart: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return self.head(features) @ self.axes


class Solver:
    """Every process takes a share of the pass, and then finds all the features in its cache."""

    def __init__(self, model: Features, pairs: Pairs) -> None:
        self.model, self.pairs, self.data = model, pairs, pairs.data
        self.ignored = [
            torch.from_numpy(np.unique(cells, return_inverse=True)[1])
            for cells in ignored_columns(self.data, model.settings.ignore).values()
        ]
        channels = 1 if model.settings.colours else model.shape[0]
        self.train = self._distinct(self.data.pick("train", min(FITTED, FITTED_VALUES // (1200 * channels))))
        self.test = self._distinct(self.data.pick("test", min(SCORED, len(self.train))))
        has_views = bool(model.policy.parameters) or pairs.augment is not None or self.data.a is not None
        count = min(VIEWS_EACH * len(self.train), MOST_PAIRS, max(FEWEST_PAIRS, len(self.train) // 4)) * has_views
        self.viewed = self.train.repeat(VIEWS_EACH)[:count], self.test.repeat(VIEWS_EACH)[: HELD_OUT_PAIRS * has_views]

    def _distinct(self, rows: Tensor) -> Tensor:
        """Drop the copies, which would make halves agree. The items of one thing are meant to be alike, and stay."""
        if self.data.identities is not None or len(rows) <= MIN_TRAINED:
            return rows
        distinct = rows[without_copies(self.data.subset(rows), near=True)]
        return distinct if len(distinct) >= MIN_TRAINED else rows

    def _views(self, owners: Tensor) -> Iterator[Images]:
        """Each batch has a seed of its own, so that any process can make it, and the cache knows it again."""
        of_itself = replace(self.pairs, data=replace(self.data, identities=None))

        def views(rows: Tensor, number: int) -> Tensor:
            with seeded((self.model.settings.weight_seed * 2_654_435_761 + number) % 2**32):
                return of_itself.draw(rows, 1, as_float).views[:, 0].clamp(0, 1)

        return (partial(views, rows, number) for number, rows in enumerate(owners.split(self.model.chunk)) if len(rows))

    def _items(self, rows: Tensor) -> Iterator[Images]:
        return (partial(self.data.items, chunk) for chunk in rows.split(self.model.chunk))

    def share_pass(self, group: ProcessGroup, quiet: bool) -> None:
        """All the items go through, so that no later command has to wait."""
        self.model.instance = group.gathered(self.model.instance)[0]  # so that all name a module's features alike
        model, backbone, rows = self.model, self.model.cached_backbone, self.data.rows()
        batches = [(each, True) for each in self._items(rows)]
        batches += [(each, False) for owners in self.viewed if backbone for each in self._views(owners)]
        with progress(BAR, quiet, desc="features", total=len(batches)) as bar:
            for start in range(0, len(batches), group.size):
                found = []
                for make, is_clean in batches[start : start + group.size][group.rank : group.rank + 1]:
                    images = make()
                    found = [
                        backbone.entries(model.head.planes(images)) if backbone else {},
                        model.measurements.entries(images) if is_clean else {},
                    ]
                for theirs in group.gathered(found) if group.size > 1 else []:
                    for cache, entries in zip((backbone, model.measurements), theirs):
                        if cache and entries:
                            cache.store(entries)
                bar.update(min(group.size, len(batches) - start))

    def _sample(self, rows: Tensor, owners: Tensor) -> Sample:
        features = torch.cat([self.model.features(images()) for images in self._items(rows)])
        views = torch.cat([features[:0], *(self.model.features(images()) for images in self._views(owners))])
        clean = features[torch.arange(len(owners)) % len(rows)]
        return Sample(rows, features, owners, (views - clean) / math.sqrt(2))

    def _solve(self, sample: Sample, is_apart: Tensor | None = None) -> Solution:
        """A half takes the whole's word for which axes stand apart, and nothing else from it."""
        settings, features, things = self.model.settings, sample.features, self.data.identities
        inside = features[:0] if things is None else from_group_means(features, things[sample.rows])
        scatters = [self._between_views(sample)] * bool(len(sample.changes)) + [scatter_of(inside)] * bool(len(inside))
        pairs, count = len(sample.changes) + len(inside), max(LATENTS, settings.latents)
        found = fit_invariants(
            features,
            lambda basis: sum((each(basis) for each in scatters), torch.zeros(basis.shape[1], basis.shape[1])),
            pairs,
            count,
            [groups[sample.rows] for groups in self.ignored],
            are_real=things is not None,
            standardise=things is None and settings.backbone != PIXELS,
        )
        head = Head(settings, self.model.shape[0])
        head.gains, head.mean, head.matrix = self.model.head.gains, found.mean, _widened(found.matrix, count)
        head.inner, ratios = features.new_zeros(features.shape[1], settings.within), torch.zeros(settings.within)
        if settings.within and len(inside) > 1:
            pca = PCA.fit(inside, settings.within, passes=2)
            head.inner = _widened(pca.directions / pca.stds[0].clamp_min(1e-12), settings.within)
            ratios = _widened(pca.stds[None] ** 2, settings.within)[0]
        if is_apart is None:
            of_content = stand_apart(_widened(found.ratios[None], count)[0], len(features), max(pairs, 1))
            is_apart = torch.cat([of_content[: settings.latents], stand_apart(ratios, len(features), len(features))])
        is_fixed = is_apart[: settings.latents] | (settings.axes == "raw")
        z, parts = head(features)[:, : settings.latents], (slice(LEADING), slice(LEADING, None))
        axes = [independent_axes(z[:, part], is_fixed[part], may_lean=things is None) for part in parts]
        return Solution(head, torch.block_diag(*axes, torch.eye(settings.within)), is_apart)

    def _between_views(self, sample: Sample) -> Scatter:
        """For the pixels under a linear policy, the analytic moments take the place of drawn views."""
        policy = self.model.policy
        is_linear = policy.parameters and all(term.linear for term in terms_among(policy.parameters, Term))
        if self.model.settings.backbone != PIXELS or not is_linear:
            return scatter_of(sample.changes)
        pictures = sample.features.view(-1, *self.model.backbone(self.data.items(sample.rows[:1])).shape[1:])
        covariance = moments.pair_covariance(pictures, policy, NODES)
        return lambda basis: (basis.T @ covariance @ basis).double()

    @torch.no_grad()
    def fit(self) -> None:
        model, settings = self.model, self.model.settings
        train, test = (self._sample(rows, owners) for rows, owners in zip((self.train, self.test), self.viewed))
        whole = self._solve(train)
        learned, size = len(whole.axes), len(model.axes.order)
        model.head, model.head.noise = whole.head, torch.zeros(size, size)
        model.head.noise[:learned, :learned] = self._noise(whole.head, test)
        model.axes.matrix[:learned, :learned] = whole.axes
        summarise(model, self.data)
        measured = model.in_chunks(lambda chunk: model.measurements(model.prepare(chunk)), self.data.subset(self.train))
        z, table = whole(train.features), model.latents
        model.summary.verdicts = [
            Verdict(bool(is_apart), *repetition, share)
            for is_apart, repetition, share in zip(
                whole.is_apart, self._repetition(whole, train, test), explained(z, measured).tolist()
            )
        ]
        names = table.name[places(table.role == MEASURED)].tolist()
        model.summary.factors = [
            FactorMatch(names[int(abs(row).argmax())], latent, float(row[abs(row).argmax()]))
            for latent, row in enumerate(correlations(z.double().numpy(), measured.double().numpy()))
            if abs(row).max() >= STRONG
        ]
        model.summary.outcome = Outcome(error=None, pca_error=None, count=settings.latents, items=len(self.train))

    def _noise(self, head: Head, test: Sample) -> Tensor:
        """What varies within a thing is no noise to the latents that are there to show it."""
        clean = test.features[torch.arange(len(test.owners)) % len(test.rows)]
        changes = [(head(clean + math.sqrt(2) * test.changes) - head(clean)) / math.sqrt(2)]
        if self.data.identities is not None:
            changes.append(from_group_means(head(test.features), self.data.identities[test.rows]))
            changes[-1][:, head.latents :] = 0
        return torch.stack([each.T @ each / max(len(each), 1) for each in changes]).sum(0)

    def _repetition(self, whole: Solution, train: Sample, test: Sample) -> list[tuple[float | None, list[int]]]:
        """Latents are matched on the training items, and scored on the held-out ones."""
        samples = [train.among(self.data.part(f"{half}/2", self.model.settings.seed + 1).train) for half in (1, 2)]
        if min(len(each.rows) for each in (*samples, test)) < FEWEST_SCORED:
            return [(None, [])] * len(whole.axes)
        halves = [self._solve(each, whole.is_apart) for each in samples]
        fitted, scored = (
            [each(sample.features).double().numpy() for each in (whole, *halves)] for sample in (train, test)
        )
        for half in (1, 2):
            order, signs = matched(fitted[0], fitted[half])
            fitted[half], scored[half] = fitted[half][:, order] * signs, scored[half][:, order] * signs
        repeats = np.min([correlations(scored[i], scored[j]).diagonal() for i, j in ((0, 1), (0, 2), (1, 2))], 0)
        return [
            (float(each), [] if each >= HIGH else repeat_together(fitted[1:], scored[1:], latent, HIGH))
            for latent, each in enumerate(repeats)
        ]


def _widened(matrix: Tensor, columns: int) -> Tensor:
    """Few items or features give fewer directions than were asked for. The other latents are then constant."""
    return functional.pad(matrix, (0, columns - matrix.shape[1]))
