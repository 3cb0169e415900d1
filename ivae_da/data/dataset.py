"""Data as the rest of the package sees it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ivae_da.data.labels import UNLABELLED
from ivae_da.data.limits import chunk_rows, row_budget
from ivae_da.data.preprocessing import APPEARANCE_ITEMS, Preprocessing, Reading, measure_appearance, padding_for
from ivae_da.data.ranges import Range
from ivae_da.data.splits import held_out_mask, part_of
from ivae_da.data.stored import Items, StoredItems
from ivae_da.errors import UserError, require_choice
from ivae_da.files import readable
from ivae_da.settings import DataOptions, parse_part

PADDING_ITEMS = 512  # whose borders show whether the background is black
FEWEST_EXAMPLES, MOST_EXAMPLES = 64, 256
DESCRIBED_CLASSES = 12  # that the summary names


def as_float(items: Tensor) -> Tensor:
    """Return images of bytes as floats in [0, 1], and any other tensor as it is."""
    return items / 255 if items.dtype == torch.uint8 else items


class _Partnerships(NamedTuple):
    """The rows sorted into blocks, each of one identity and one side of the split. All four are shaped (N,)."""

    order: Tensor  # the rows, block after block
    starts: Tensor  # for each row, where its block starts in `order`,
    sizes: Tensor  # how many rows that block has,
    places: Tensor  # and the row's place within it


@dataclass(repr=False)
class Dataset:
    """Items with their split, and all that is known about them.

    Attributes:
        x: Images (N, C, H, W), as uint8 or as floats in [0, 1], or float vectors (N, D). Very large data stays on
            the disk.
        train: The numbers of the training rows.
        test: The numbers of the held-out rows.
        y: Each item's class (N,) as a place in `classes`, or -1 for an item without a label.
        a: The user's own views (N, K, ...).
        z: The true latents (N, 1, n), or (N, K, n) if `z_of_views`. `z_names` names them.
        identities: A number (N,) that is the same for items that are views of each other.
        groups: Each item's group (N,) as a place in `group_names`. The split never divides a group.
        file_names: Each item's name.
        other_names: The files of further channels, each with the name of its item.
        digests: A hash (N,) of each item's pixels as they were decoded, if it comes from files.
        columns: The names of a vector's values.
        metadata: Columns (N,) of text about the items.
        extras: A container's other arrays (N,). Analyses take these as columns, but no CSV file has them.
        origin: How messages call the source.
        notes: What was skipped or reinterpreted, for the summary.
        location: The name or absolute path under which it can be read again.
        options: The options with which it was read. `pixel_ranges`, `background` and `reading` hold what the readers
            decided, as in `Preprocessing`.
        keeps_copies_together: Whether copies lie on one side of the split.
        kept: All the rows that are not excluded, if any are.
        excluded_for: How many items the list of exclusions gave each reason for, if it gave any.
        unclipped: The same items whole, if a run's range of pixels or its frame has cut those of `x`.
        whole_frame: The frame that would hold every image, if some were cut.
        left_out: How many rows are not held out after all, because a run was trained on them.
        conforms_to: The preprocessing of the run that has read it, if one has.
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
    other_names: dict[str, str] = field(default_factory=dict)
    digests: np.ndarray | None = None
    columns: list[str] | None = None
    metadata: dict[str, np.ndarray] = field(default_factory=dict)
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    origin: str = "the array"
    notes: list[str] = field(default_factory=list)
    location: str | None = None
    options: DataOptions = field(default_factory=DataOptions)
    pixel_ranges: dict[str, Range] = field(default_factory=dict)
    background: str | None = None
    reading: Reading = field(default_factory=Reading)
    keeps_copies_together: bool = False
    kept: Tensor | None = None
    excluded_for: dict[str, int] = field(default_factory=dict)
    unclipped: Items | None = None
    whole_frame: tuple[int, ...] | None = None
    left_out: int = 0
    conforms_to: Preprocessing | None = None

    def __len__(self) -> int:
        return len(self.x)

    def __repr__(self) -> str:
        return f"<Dataset {self.name}: {len(self):,} items of shape {self.shape}, {len(self.classes)} classes>"

    # What sort of data it is

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one item: (C, H, W) or (D,)."""
        return tuple(self.x.shape[1:])

    @property
    def name(self) -> str:
        """A short name for the source, without the folders of anyone's machine."""
        return readable(Path(self.location).name) if self.location else self.origin

    @property
    def is_images(self) -> bool:
        """Whether the items are images, and not vectors."""
        return self.x.ndim == 4

    @property
    def is_on_disk(self) -> bool:
        """Whether the items are read from the disk each time that they are needed."""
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
    def has_lost_sizes(self) -> bool:
        """Whether images of several sizes were stretched to one."""
        return self.options.stretch and self.reading.mixed_sizes

    @property
    def channel_ranges(self) -> list[Range]:
        """For each channel, the values in the files that became 0 and 1."""
        if len(self.reading.channel_ranges) == self.shape[0]:
            return self.reading.channel_ranges
        common = next(iter(self.pixel_ranges.values()), (0, 1))
        return [common] * self.shape[0]

    @cached_property
    def padding(self) -> str:
        """How a warp should fill what it uncovers: with black only where the background is black."""
        return padding_for(self.items(self.pick("all", row_budget(self.shape, PADDING_ITEMS))))

    # Rows and their items

    def rows(self, split: str = "all") -> Tensor:
        """Return the row numbers of "all", "train" or "test", without those that are excluded."""
        require_choice("split", split, ("all", "train", "test"))
        if split != "all":
            return getattr(self, split)
        return torch.arange(len(self)) if self.kept is None else self.kept

    def pick(self, split: str, count: int) -> Tensor:
        """Return at most `count` row numbers of a split, shuffled the same way every time."""
        rows = self.rows(split)
        return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:count]]

    def items(self, rows: Tensor | slice) -> Tensor:
        """Return the items (M, ...) of these rows as floats."""
        return as_float(self.x[rows])

    def unclipped_items(self, rows: Tensor) -> Tensor:
        """Return whole float items (M, ...), whose levels may lie outside [0, 1] and whose frame may be larger."""
        return self.items(rows) if self.unclipped is None else as_float(self.unclipped[rows])

    def take(self, rows: Tensor) -> Tensor:
        """Return the items (M, ...) of these rows as they are held, which for most images is as bytes."""
        return self.x[rows] if isinstance(self.x, StoredItems) else self.x.index_select(0, rows)

    def subset(self, rows: Tensor) -> Items:
        """Return the items (M, ...) of these rows as `take` does, but leave those on the disk there."""
        return self.x.subset(rows) if isinstance(self.x, StoredItems) else self.take(rows)

    def of_split(self, split: str = "all") -> Items:
        """Return the `subset` of all the rows of a split."""
        return self.x if split == "all" and self.kept is None else self.subset(self.rows(split))

    def examples(self) -> Tensor:
        """Return enough float training items (M, ...) to tell what sort they are."""
        count = max(FEWEST_EXAMPLES, min(MOST_EXAMPLES, 4 * chunk_rows(self.shape)))
        return self.items(self.pick("train", count))

    def items_of_true_latents(self, rows: Tensor) -> Tensor:
        """Return what the true latents `z[rows, 0]` describe (M, ...): the items, or their first views."""
        return as_float(self.a[rows, 0]) if self.z_of_views and self.a is not None else self.items(rows)

    def partners(self, rows: Tensor) -> Tensor:
        """Draw for each row (M,) another of its identity and its side of the split, or itself if there is none."""
        order, starts, sizes, places = self._partnerships
        rows = rows.cpu()
        steps = 1 + (torch.rand(len(rows)) * (sizes[rows] - 1)).long()
        return order[starts[rows] + (places[rows] + steps) % sizes[rows]]

    @cached_property
    def _partnerships(self) -> _Partnerships:
        assert self.identities is not None
        side = torch.zeros(len(self), dtype=torch.long)  # of three: in neither split, for training, or held out
        side[self.train.cpu()] = 1
        side[self.test] = 2
        _, block, sizes = (3 * self.identities + side).unique(return_inverse=True, return_counts=True)
        order = block.argsort(stable=True)
        starts = (sizes.cumsum(0) - sizes)[block]
        return _Partnerships(order, starts, sizes[block], order.argsort() - starts)

    # Names and labels

    def item_name(self, row: int) -> str:
        """Return the name of an item's file, or else "row N"."""
        return self.file_names[row] if self.file_names else f"row {row}"

    def excluded_names(self) -> list[str]:
        """Return the names of the items that are excluded."""
        return [self.item_name(row) for row in np.setdiff1d(np.arange(len(self)), self.rows().numpy()).tolist()]

    def label_names(self, rows: Tensor) -> list[str] | None:
        """Return each row's class, with "" for an item without a label. Return None if the data has no labels."""
        if self.y is None:
            return None
        return ["" if label == UNLABELLED else self.classes[label] for label in self.y[rows].tolist()]

    def table(self, rows: Tensor, values: Mapping[str, Any], metadata: bool = True) -> dict[str, Any]:
        """Return the columns of a CSV file of these rows: their names and labels, the `values`, then the metadata."""
        places = rows.tolist()
        labels = self.label_names(rows)
        columns: dict[str, Any] = {}
        if self.file_names:
            columns["file"] = [self.file_names[row] for row in places]
        else:
            columns["index"] = places
        if labels:
            columns["label"] = labels
        columns.update(values)
        if metadata:
            for name, all_cells in self.metadata.items():
                cells = all_cells[places].tolist()
                if name != "label" or cells != labels:
                    columns[f"metadata_{name}" if name in columns else name] = cells
        return columns

    # The same data with other splits

    def one(self, row: int) -> "Dataset":
        """Return the data set of the one item in a row that the user chose."""
        if not 0 <= row < len(self):
            raise UserError(f"{self.origin} has only the rows 0 to {len(self) - 1}")
        return self.only(torch.tensor([row]))

    def only(self, rows: Tensor) -> "Dataset":
        """Return a data set of these items alone, with none held out and nothing else known about them."""
        return Dataset(self.take(rows), torch.arange(len(rows)), torch.arange(0), origin=self.origin)

    def labelled(self) -> "Dataset":
        """Return the data with only labelled rows in its splits. If too few of those are held out, a tenth are."""
        if self.y is None or (self.y != UNLABELLED).all():
            return self
        train = self.train[self.y[self.train] != UNLABELLED]
        test = self.test[self.y[self.test] != UNLABELLED]
        if len(test) < 2:
            groups = None if self.groups is None else self.groups[train].numpy()
            is_held_out = torch.from_numpy(held_out_mask(len(train), 0, groups, self.options))
            train, test = train[~is_held_out], train[is_held_out]
        subset = replace(self, train=train, test=test)
        subset.fingerprint = self.fingerprint
        return subset

    def part(self, part: str, split_seed: int = 0) -> "Dataset":
        """Return the data with only one of several disjoint parts, such as "1/2", left for training."""
        groups = None if self.groups is None else self.groups.numpy()
        return replace(self, train=torch.from_numpy(part_of(self.train.numpy(), groups, parse_part(part), split_seed)))

    def validated(self) -> "Dataset":
        """Return the data with a tenth of the training rows as its held-out ones, for choices that training makes."""
        groups = None if self.groups is None else self.groups[self.train].numpy()
        if groups is not None and len(set(groups)) < 2:
            groups = None
        is_aside = torch.from_numpy(held_out_mask(len(self.train), 0, groups, self.options))
        return replace(self, train=self.train[~is_aside], test=self.train[is_aside])

    def without(self, hashes: np.ndarray) -> "Dataset":
        """Return the data with no item held out that has one of these `hashes`.

        If that leaves too few, all the items with other hashes are held out.
        """
        for split in ("test", "all"):
            rows = self.rows(split)
            is_seen = torch.from_numpy(np.isin(self.hashes(rows), hashes))
            if (~is_seen).sum() >= 2:
                subset = replace(self, test=rows[~is_seen], left_out=int(is_seen.sum()))
                subset.fingerprint = self.fingerprint
                return subset
        raise UserError(f"{self.origin} holds only items that were trained on, so none can be scored as held out")

    # What a run checks and keeps

    def require_variety(self, split: str) -> None:
        """Refuse the data if a sample of a split's items are all equal."""
        items = self.take(self.pick(split, row_budget(self.shape, APPEARANCE_ITEMS)))
        if (items == items[0]).all():
            raise UserError(
                f"{self.origin}: the items are constant, all alike, so there is nothing to learn or to score; "
                "check the files and --pixel-range"
            )

    def hashes(self, rows: Tensor) -> np.ndarray:
        """Return a hash (M,) of each row's content, which is the same in any number type and order of columns."""
        digests = []
        for chunk in rows.split(chunk_rows(self.shape)):
            items = self.take(chunk)
            if items.is_floating_point() and self.is_images:
                items = (255 * items).round().byte()
            elif items.is_floating_point():
                items = items.sort(1).values + 0.0  # the sum turns -0.0 into 0.0
            digests += [hashlib.blake2b(item.tobytes(), digest_size=8).digest() for item in items.numpy()]
        return np.frombuffer(b"".join(digests), "<i8")

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the items, labels, views, split, exclusions and identities, by which a run knows its own data."""
        digest = hashlib.sha256(str(tuple(self.x.shape)).encode())
        items = torch.from_numpy(self.digests) if self.is_on_disk and self.digests is not None else self._in_memory
        for tensor in (items, self.y, self.a, self.test, self.kept, self.identities):
            if tensor is not None:
                digest.update(tensor.contiguous().numpy().data)
        return digest.hexdigest()

    @property
    def _in_memory(self) -> Tensor:
        """All the items, or a sample of those on the disk."""
        return self.x.sample if isinstance(self.x, StoredItems) else self.x

    def preprocessing(self) -> Preprocessing:
        """Return what a run needs to keep of this data in order to read other data alike."""
        # These are lists, since small tensors would keep each chunk's freed memory from being used again.
        measured: dict[str, list[float]] = {}
        for rows in self.pick("train", APPEARANCE_ITEMS).split(chunk_rows(self.shape)):
            for name, values in measure_appearance(self.items(rows)).items():
                measured.setdefault(name, []).extend(values.tolist())
        return Preprocessing(
            shape=self.shape,
            padding=self.padding,
            columns=self.columns,
            pixel_ranges=self.pixel_ranges,
            background=self.background,
            reading=self.reading,
            minus_one_is_class="-1" in self.classes,
            appearance={name: (min(values), max(values)) for name, values in measured.items()},
        )

    def describe(self) -> str:
        """Return a summary of what was read, skipped and reinterpreted, in several lines."""
        noun = "images" if self.is_images else "vectors"
        low, high = as_float(self._in_memory.min()), as_float(self._in_memory.max())
        classes = ", ".join(self.classes[:DESCRIBED_CLASSES])
        if len(self.classes) > DESCRIBED_CLASSES:
            classes += ", ..."
        lines = [
            f"{self.origin}: {len(self.x):,} {noun} of shape {self.shape}, values {low:.3g} to {high:.3g}",
            f"{len(self.train):,} for training, {len(self.test):,} held out",
            f"{len(self.classes)} classes: {classes}" if self.classes else "no labels",
        ]
        if self.a is not None:
            lines.append(f"{self.a.shape[1]} given views of each")
        if self.padding == "border":
            lines.append("the background is not black, so warps repeat the edge")
        return "\n  ".join(lines + self.notes)
