"""The items and views on which the features model is fitted, and their one pass through the backbone."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from ivae_da.data.copies import without_copies
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.pairs import Pairs
from ivae_da.machine import progress, seeded
from ivae_da.models.cache import Cached, Entries
from ivae_da.models.head import Head
from ivae_da.models.recipes import MIN_TRAINED
from ivae_da.processes import ProcessGroup
from ivae_da.settings import FeatureSettings

MOST_FITTED = 12_000  # training items
MOST_FITTED_VALUES = 1 << 26  # features of all those items together, which are held in memory
FEATURES_PER_PASS = 1200  # roughly what the default backbone gives for one image, or for one split channel
MOST_SCORED = 2000  # held-out items

# Each view costs a pass through the backbone, so only some training items get one.
ITEMS_PER_VIEW = 4
FEWEST_VIEWS = 1200
MOST_VIEWS = 3000
MOST_VIEWS_PER_ITEM = 3  # which overrules FEWEST_VIEWS in a small set
HELD_OUT_VIEWS = 96  # which only measure the latents' noise

SEED_STRIDE = 2_654_435_761  # a large prime, so that runs with neighbouring seeds share no batch's seed
PROGRESS_BAR = "{desc} {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"

LazyBatch = Callable[[], Tensor]  # reads or draws a batch of images (B, C, H, W) when it is called


@dataclass
class Sample:
    """The features of N items, and how the features of M views differ from those of their items.

    Attributes:
        rows: The items' rows (N,) in the data.
        features: The items' features (N, D).
        viewed_rows: The row (M,) of each view's item.
        changes: Each view's features less its item's (M, D), over sqrt(2). A difference has twice the variance of one
            member of a pair, so the covariance of these is the covariance within pairs.
    """

    rows: Tensor
    features: Tensor
    viewed_rows: Tensor
    changes: Tensor

    def among(self, rows: Tensor) -> "Sample":
        """Return the part of the sample whose items, and whose views' items, are among these rows of the data."""
        items = torch.isin(self.rows, rows)
        views = torch.isin(self.viewed_rows, rows)
        return Sample(self.rows[items], self.features[items], self.viewed_rows[views], self.changes[views])


def item_of_each_view(values: Tensor, views: int) -> Tensor:
    """Repeat the items' values (N, ...) for their views (views, ...). A `Sampler` deals views to the items in turn."""
    return values[torch.arange(views) % len(values)]


class Sampler:
    """The choice of the training and held-out items for a fit, and of their views.

    Arguments:
        batch_size: How many images are read, drawn and encoded at once.

    Attributes:
        train_rows: The training items that are fitted, and `test_rows` the held-out ones that are scored.
        train_viewed: The row of each training view's item, and `test_viewed` that of each held-out view's.
    """

    def __init__(self, pairs: Pairs, settings: FeatureSettings, batch_size: int) -> None:
        data = pairs.data
        self.data = data
        self.batch_size = batch_size
        self.seed = settings.weight_seed
        # A view here is always made from the item itself. The solver pairs the items of one identity by itself.
        self.pairs = replace(pairs, data=replace(data, identities=None))

        passes_per_item = 1 if settings.colours else data.shape[0]
        most_fitted = min(MOST_FITTED, MOST_FITTED_VALUES // (FEATURES_PER_PASS * passes_per_item))
        self.train_rows = _distinct(data, data.pick("train", most_fitted))
        self.test_rows = _distinct(data, data.pick("test", min(MOST_SCORED, len(self.train_rows))))

        train_views, test_views = 0, 0
        if pairs.policy.parameters or pairs.augment is not None or data.a is not None:
            train_views = min(MOST_VIEWS, max(FEWEST_VIEWS, len(self.train_rows) // ITEMS_PER_VIEW))
            test_views = HELD_OUT_VIEWS
        self.train_viewed = self.train_rows.repeat(MOST_VIEWS_PER_ITEM)[:train_views]
        self.test_viewed = self.test_rows.repeat(MOST_VIEWS_PER_ITEM)[:test_views]

    def samples(self, features_of: Callable[[Tensor], Tensor]) -> tuple[Sample, Sample]:
        """Return the training sample and the held-out one. `features_of` maps images (B, C, H, W) to (B, D)."""
        train = self._sample(self.train_rows, self.train_viewed, features_of)
        test = self._sample(self.test_rows, self.test_viewed, features_of)
        return train, test

    def fill_caches(
        self, head: Head, backbone: Cached | None, measurements: Cached, group: ProcessGroup, quiet: bool
    ) -> None:
        """Compute and cache the features of all items and views, and the measurements of all items.

        Items that are not fitted go through too, so that no later command has to wait for them. The processes take a
        batch each in turn and exchange their results, so every process ends with all of them in its cache.

        Arguments:
            backbone: None for a backbone that is too cheap to cache.
        """

        def compute(batch: LazyBatch, is_measured: bool) -> tuple[Entries, Entries]:
            images = batch()
            features = {} if backbone is None else backbone.entries(head.backbone_input(images))
            measured = measurements.entries(images) if is_measured else {}
            return features, measured

        def store(features: Entries, measured: Entries) -> None:
            if backbone is not None and features:
                backbone.store(features)
            if measured:
                measurements.store(measured)

        tasks = [partial(compute, batch, is_measured=True) for batch in self._item_batches(self.data.rows())]
        if backbone is not None:
            views = self._view_batches(self.train_viewed) + self._view_batches(self.test_viewed)
            tasks += [partial(compute, batch, is_measured=False) for batch in views]

        with progress(PROGRESS_BAR, quiet, desc="features", total=len(tasks)) as bar:
            for start in range(0, len(tasks), group.size):
                turn = tasks[start : start + group.size]
                computed = turn[group.rank]() if group.rank < len(turn) else ({}, {})
                if group.size > 1:
                    for features, measured in group.gathered(computed):
                        store(features, measured)
                bar.update(len(turn))

    def _sample(self, rows: Tensor, viewed_rows: Tensor, features_of: Callable[[Tensor], Tensor]) -> Sample:
        of_items = torch.cat([features_of(batch()) for batch in self._item_batches(rows)])
        if len(viewed_rows) == 0:
            return Sample(rows, of_items, viewed_rows, changes=of_items[:0])
        of_views = torch.cat([features_of(batch()) for batch in self._view_batches(viewed_rows)])
        changes = (of_views - item_of_each_view(of_items, len(of_views))) / math.sqrt(2)
        return Sample(rows, of_items, viewed_rows, changes)

    def _item_batches(self, rows: Tensor) -> list[LazyBatch]:
        return [partial(self.data.items, chunk) for chunk in rows.split(self.batch_size)]

    def _view_batches(self, viewed_rows: Tensor) -> list[LazyBatch]:
        chunks = viewed_rows.split(self.batch_size)
        return [partial(self._draw_views, chunk, number) for number, chunk in enumerate(chunks) if len(chunk)]

    def _draw_views(self, rows: Tensor, batch_number: int) -> Tensor:
        """Draw a view of each row. A batch has its own seed, so any process can draw it and find it in the cache."""
        with seeded((self.seed * SEED_STRIDE + batch_number) % 2**32):
            return self.pairs.draw(rows, 1, as_float).views[:, 0].clamp(0, 1)


def _distinct(data: Dataset, rows: Tensor) -> Tensor:
    """Drop the copies among these rows, which would make the fits on two halves agree, unless too few rows remain.

    With `--same` nothing is dropped, since the items of one identity are meant to be alike.
    """
    if data.identities is not None or len(rows) <= MIN_TRAINED:
        return rows
    distinct = rows[without_copies(data.subset(rows), near=True)]
    return distinct if len(distinct) >= MIN_TRAINED else rows
