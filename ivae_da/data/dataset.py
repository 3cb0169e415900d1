"""Data as the rest of the package sees it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ivae_da.data.labels import UNLABELLED
from ivae_da.data.limits import chunk_rows, row_budget
from ivae_da.data.pixels import Range
from ivae_da.data.preprocessing import APPEARANCE_ITEMS, Preprocessing, Reading, measure_appearance, padding_for
from ivae_da.data.splits import held_out_mask, part_of
from ivae_da.data.stored import Items, StoredItems
from ivae_da.errors import UserError, require_choice
from ivae_da.files import readable
from ivae_da.settings import DataOptions, parse_part


def as_float(items: Tensor) -> Tensor:
    return items / 255 if items.dtype == torch.uint8 else items


@dataclass(repr=False)
class Dataset:
    """Images (N, C, H, W), as uint8 or as floats in [0, 1], or float vectors (N, D).

    `a` holds the user's own views (N, K, ...), and `z` the true latents (N, 1, n), or (N, K, n) if `z_of_views`.
    Items with one number in `things` are views of each other.
    `y` is -1 for an item without a label, and `x` stays on the disk if it is very large.
    `train` and `test` are row numbers. `location` is the name or absolute path under which it can be read
    again, and `options`, `pixel_ranges`, `background` and `reading` say how it was read.
    """

    x: Items
    train: Tensor
    test: Tensor
    y: Tensor | None = None
    classes: list[str] = field(default_factory=list)
    a: Tensor | None = None
    z: Tensor | None = None
    z_names: list[str] | None = None
    z_of_views: bool = False
    identities: Tensor | None = None
    groups: Tensor | None = None
    group_names: list[str] = field(default_factory=list)
    file_names: list[str] | None = None
    other_names: dict[str, str] = field(default_factory=dict)  # the files of further channels, and their items' names
    digests: np.ndarray | None = None  # of each item's pixels as they were decoded, if it comes from files
    columns: list[str] | None = None
    metadata: dict[str, np.ndarray] = field(default_factory=dict)
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # studies take these as columns, but no CSV has them
    origin: str = "the array"
    notes: list[str] = field(default_factory=list)
    location: str | None = None
    options: DataOptions = field(default_factory=DataOptions)
    pixel_ranges: dict[str, Range] = field(default_factory=dict)
    background: str | None = None
    reading: Reading = field(default_factory=Reading)
    keeps_copies_together: bool = False  # on one side of the split
    kept: Tensor | None = None  # all the rows that are not excluded, if any are
    unclipped: Items | None = None  # the same items, if a run's range of pixels or its frame has cut those of `x`
    whole_frame: tuple[int, ...] | None = None  # that would hold every image, if some were cut
    left_out: int = 0  # of the held-out rows, because a run was trained on them

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self):,} items of shape {self.shape}, {len(self.classes)} classes>"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.x.shape[1:])

    @property
    def name(self) -> str:
        """Short, and without the folders of anyone's machine."""
        return readable(Path(self.location).name) if self.location else self.origin

    @property
    def is_images(self) -> bool:
        return self.x.ndim == 4

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.x, StoredItems)

    @property
    def is_sampled(self) -> bool:
        """Whether it is known only by a sample of its rows, as an array that is too large to go through is."""
        return self.is_on_disk and self.digests is None

    @property
    def is_padded(self) -> bool:
        """Whether images of several sizes were laid in one frame."""
        return self.reading.mixed_sizes and not self.options.stretch

    @property
    def channel_ranges(self) -> list[Range]:
        """For each channel, the values in the files that became 0 and 1."""
        own = self.reading.channel_ranges
        return own if len(own) == self.shape[0] else [next(iter(self.pixel_ranges.values()), (0, 1))] * self.shape[0]

    @property
    def has_lost_sizes(self) -> bool:
        return self.options.stretch and self.reading.mixed_sizes

    def seen_in_truth(self, rows: Tensor) -> Tensor:
        """What `z[rows, 0]` describes: the items, or their first views."""
        return as_float(self.a[rows, 0]) if self.z_of_views and self.a is not None else self.items(rows)

    def take(self, rows: Tensor) -> Tensor:
        """The rows as they are stored, which for most images is bytes."""
        return self.x[rows] if isinstance(self.x, StoredItems) else self.x.index_select(0, rows)

    def subset(self, rows: Tensor) -> Items:
        """The same, but those on the disk stay there."""
        return self.x.subset(rows) if isinstance(self.x, StoredItems) else self.take(rows)

    def of_split(self, split: str = "all") -> Items:
        return self.x if split == "all" and self.kept is None else self.subset(self.rows(split))

    def partners(self, rows: Tensor) -> Tensor:
        """For each row, a random other one of its thing and of its side of the split; or itself, if there is none."""
        order, starts, sizes, places = self._by_thing
        rows = rows.cpu()
        steps = 1 + (torch.rand(len(rows)) * (sizes[rows] - 1)).long()
        return order[starts[rows] + (places[rows] + steps) % sizes[rows]]

    @cached_property
    def _by_thing(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The rows sorted by thing and side; and for each row, its group's start there, size, and its place in that."""
        assert self.identities is not None
        side = torch.zeros(len(self), dtype=torch.long).index_fill(0, self.train.cpu(), 1).index_fill(0, self.test, 2)
        _, group, sizes = (3 * self.identities + side).unique(return_inverse=True, return_counts=True)
        order, starts = group.argsort(stable=True), (sizes.cumsum(0) - sizes)[group]
        return order, starts, sizes[group], order.argsort() - starts

    def item_name(self, row: int) -> str:
        return self.file_names[row] if self.file_names else f"row {row}"

    def excluded_names(self) -> list[str]:
        return [self.item_name(row) for row in np.setdiff1d(np.arange(len(self)), self.rows().numpy()).tolist()]

    def table(self, rows: Tensor, values: Mapping[str, Any], metadata: bool = True) -> dict[str, Any]:
        """The columns of a CSV file: the items' names and labels, these values, and then the metadata."""
        places, labels = rows.tolist(), self.label_names(rows)
        columns: dict[str, Any] = (
            {"file": [self.file_names[row] for row in places]} if self.file_names else {"index": places}
        )
        columns |= ({"label": labels} if labels else {}) | dict(values)
        for name, cells in self.metadata.items() if metadata else []:
            if name != "label" or cells[places].tolist() != labels:
                columns[f"metadata_{name}" if name in columns else name] = cells[places].tolist()
        return columns

    def only(self, rows: Tensor) -> "Dataset":
        """These items alone, as data that has been read already."""
        return Dataset(self.take(rows), torch.arange(len(rows)), torch.arange(0), origin=self.origin)

    def label_names(self, rows: Tensor) -> list[str] | None:
        """With "" where an item has no label."""
        if self.y is None:
            return None
        return ["" if label == UNLABELLED else self.classes[label] for label in self.y[rows].tolist()]

    def labelled(self) -> "Dataset":
        """With only the rows that have a label left in its splits. If none of those is held out, a tenth are."""
        if self.y is None or (self.y != UNLABELLED).all():
            return self
        train, test = (rows[self.y[rows] != UNLABELLED] for rows in (self.train, self.test))
        if len(test) < 2:
            groups = None if self.groups is None else self.groups[train].numpy()
            held_out = torch.from_numpy(held_out_mask(len(train), 0, groups, self.options))
            train, test = train[~held_out], train[held_out]
        subset = replace(self, train=train, test=test)
        subset.fingerprint = self.fingerprint
        return subset

    def items(self, rows: Tensor | slice) -> Tensor:
        return as_float(self.x[rows])

    def unclipped_items(self, rows: Tensor) -> Tensor:
        """As `items`, but whole: levels may lie below 0 or above 1, and the frame may be larger than the run's."""
        return self.items(rows) if self.unclipped is None else as_float(self.unclipped[rows])

    def rows(self, split: str = "all") -> Tensor:
        require_choice("split", split, ("all", "train", "test"))
        if split != "all":
            return getattr(self, split)
        return torch.arange(len(self)) if self.kept is None else self.kept

    def pick(self, split: str, count: int) -> Tensor:
        """At most `count` row numbers of a split, shuffled the same way every time."""
        rows = self.rows(split)
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]

    def part(self, part: str, split_seed: int = 0) -> "Dataset":
        """The same data with only one of several disjoint parts, such as "1/2", left for training."""
        groups = None if self.groups is None else self.groups.numpy()
        return replace(self, train=torch.from_numpy(part_of(self.train.numpy(), groups, parse_part(part), split_seed)))

    def validated(self) -> "Dataset":
        """With a tenth of the training rows held out in place of the others, for choices that training makes."""
        groups = None if self.groups is None else self.groups[self.train].numpy()
        is_one_group = groups is not None and len(set(groups)) < 2
        aside = torch.from_numpy(held_out_mask(len(self.train), 0, None if is_one_group else groups, self.options))
        return replace(self, train=self.train[~aside], test=self.train[aside])

    def require_variety(self, split: str) -> None:
        items = self.take(self.pick(split, row_budget(self.shape, APPEARANCE_ITEMS)))
        if (items == items[0]).all():
            raise UserError(
                f"{self.origin}: the items are constant, all alike, so there is nothing to learn or to score; "
                "check the files and --pixel-range"
            )

    def hashes(self, rows: Tensor) -> np.ndarray:
        """A number for each row's content, which is the same in any number type and order of columns."""
        digests = []
        for chunk in rows.split(chunk_rows(self.shape)):
            items = self.take(chunk)
            if items.is_floating_point():
                items = (255 * items).round().byte() if self.is_images else items.sort(1).values + 0.0
            digests += [hashlib.blake2b(item.tobytes(), digest_size=8).digest() for item in items.numpy()]
        return np.frombuffer(b"".join(digests), "<i8")

    def without(self, hashes: np.ndarray) -> "Dataset":
        """With none of these items held out. If that leaves too few, all the other items are held out."""
        for split in ("test", "all"):
            rows = self.rows(split)
            is_seen = torch.from_numpy(np.isin(self.hashes(rows), hashes))
            if (~is_seen).sum() >= 2:
                subset = replace(self, test=rows[~is_seen], left_out=int(is_seen.sum()))
                subset.fingerprint = self.fingerprint
                return subset
        raise UserError(f"{self.origin} holds only items that were trained on, so none can be scored as held out")

    @cached_property
    def padding(self) -> str:
        """How a warp should fill what it uncovers: with black only where the background is black."""
        return padding_for(self.items(self.pick("all", row_budget(self.shape, 512))))

    def examples(self) -> Tensor:
        """Enough training items to tell what sort they are."""
        return self.items(self.pick("train", max(64, min(256, 4 * chunk_rows(self.shape)))))

    def preprocessing(self) -> Preprocessing:
        """What a run needs to keep of this data in order to read other data alike."""
        chunks = self.pick("train", APPEARANCE_ITEMS).split(chunk_rows(self.shape))
        joined: dict[str, list[float]] = {}  # small tensors would keep each chunk's freed memory from being used again
        for rows in chunks:
            for name, values in measure_appearance(self.items(rows)).items():
                joined.setdefault(name, []).extend(values.tolist())
        return Preprocessing(
            shape=self.shape,
            padding=self.padding,
            columns=self.columns,
            pixel_ranges=self.pixel_ranges,
            background=self.background,
            reading=self.reading,
            minus_one_is_class="-1" in self.classes,
            appearance={name: (min(values), max(values)) for name, values in joined.items()},
        )

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(str(tuple(self.x.shape)).encode())
        items = torch.from_numpy(self.digests) if self.is_on_disk and self.digests is not None else self._in_memory
        for tensor in (items, self.y, self.a, self.test, self.kept, self.identities):
            if tensor is not None:
                digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    @property
    def _in_memory(self) -> Tensor:
        return self.x.sample if isinstance(self.x, StoredItems) else self.x

    def describe(self) -> str:
        kind = "images" if self.is_images else "vectors"
        low, high = as_float(self._in_memory.min()), as_float(self._in_memory.max())
        classes = ", ".join(self.classes[:12]) + (", ..." if len(self.classes) > 12 else "")
        lines = [
            f"{self.origin}: {len(self.x):,} {kind} of shape {self.shape}, values {low:.3g} to {high:.3g}",
            f"{len(self.train):,} for training, {len(self.test):,} held out",
            f"{len(self.classes)} classes: {classes}" if self.classes else "no labels",
            *([f"{self.a.shape[1]} given views of each"] if self.a is not None else []),
            *(["the background is not black, so warps repeat the edge"] if self.padding == "border" else []),
            *self.notes,
        ]
        return "\n  ".join(lines)
