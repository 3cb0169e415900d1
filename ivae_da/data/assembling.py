"""Assemble a reader's `Records` into a `Dataset`: its tensors, labels, groups and split."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from ivae_da.data import labels, pixels, splits
from ivae_da.data.conversion import convert
from ivae_da.data.dataset import Dataset
from ivae_da.data.metadata import columns_named, find_groups
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.records import Records
from ivae_da.data.rules import Rule
from ivae_da.data.stored import Items
from ivae_da.errors import UserError, listed
from ivae_da.settings import DataOptions


def assemble(
    records: Records, options: DataOptions, fitted: Preprocessing | None, origin: str, seeks_copies: bool
) -> Dataset:
    """Convert the records and split them. The arguments are those of `load_data`, and `origin` names the source."""
    x, a, pixel_ranges, unclipped = convert(records, options, fitted, origin)
    count = len(x)
    y, classes = (None, []) if records.y is None else numbered_labels(records, records.y, count, fitted)
    identities = _identities(records, y, options.same, must_exist=fitted is None) if options.same else None
    group_names, groups = _groups(records, options, identities)

    held_out = None
    if seeks_copies and groups is None and not records.test_rows:
        held_out = _held_out_with_copies(x, records, options)
    keeps_copies_together = held_out is not None
    if held_out is None:
        held_out = splits.held_out_mask(count, records.test_rows, groups, options)
    is_held_out = torch.from_numpy(held_out)

    z = _true_latents(records, count, views=1 if a is None else a.shape[1])
    return Dataset(
        x,
        train=(~is_held_out).nonzero()[:, 0],
        test=is_held_out.nonzero()[:, 0],
        y=y,
        classes=classes,
        a=a,
        z=z,
        z_names=None if z is None else records.z_names,
        groups=None if groups is None else torch.from_numpy(groups),
        group_names=labels.as_cells(group_names).tolist(),
        identities=None if identities is None else torch.from_numpy(np.unique(identities, return_inverse=True)[1]),
        z_of_views=records.z is not None and records.z.ndim == 3,
        keeps_copies_together=keeps_copies_together,
        reading=records.reading,
        file_names=records.file_names,
        other_names=records.other_names,
        digests=records.digests,
        unclipped=unclipped,
        whole_frame=records.whole_frame,
        columns=records.columns if x.ndim == 2 else None,
        origin=origin,
        notes=records.notes,
        metadata=records.metadata,
        extras=records.extras,
        pixel_ranges=pixel_ranges,
        background=next(iter(records.backgrounds)) if len(records.backgrounds) == 1 else None,
    )


def numbered_labels(
    records: Records, y: np.ndarray, count: int, fitted: Preprocessing | None
) -> tuple[Tensor | None, list[str]]:
    """Return the class number (N,) of each of `count` items, or None without labels, and the classes' names."""
    if y.ndim == 2 and y.shape[1] > 1:
        is_one_hot = np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all()
        if is_one_hot:
            y = y.argmax(1)
        elif len(y) == count:
            records.notes.append(f"the labels are not used, since each item has {y.shape[1]} of them")
            return None, []
    if y.shape not in ((count,), (count, 1)):
        raise UserError(f"y has shape {y.shape}; give one entry for each of the {count} items")
    y = y.reshape(count)
    is_text = y.dtype.kind in "SUO" and any(isinstance(cell, str | bytes) for cell in y)
    if is_text and records.reading.follows(Rule.MERGE_LABEL_SPELLINGS):
        y = labels.one_spelling(y)
    numbers, classes = labels.numbered(y, records.label_names or {}, records.labels_are_names)

    minus_one_is_class = records.labels_are_names or (fitted is not None and fitted.minus_one_is_class)
    if labels.marks_no_label(classes) and not minus_one_is_class:
        numbers, classes = labels.without_class(cast(Tensor, numbers), classes, "-1")
        records.notes.append("a label of -1 is taken as no label")
    unlabelled = count if numbers is None else int((numbers == labels.UNLABELLED).sum())
    if unlabelled:
        records.notes.append(f"{unlabelled:,} items have no label")
    return numbers, classes


def _identities(records: Records, y: Tensor | None, same: str, must_exist: bool) -> np.ndarray | None:
    """Return each item's value (N,) in the columns of --same. An item with an empty cell is an identity of its own."""
    columns = {name: labels.as_cells(cells) for name, cells in records.extras.items()}
    if y is not None:
        columns["label"] = np.where(y == labels.UNLABELLED, "", y.numpy().astype(str))
    columns |= records.metadata
    names = columns_named(columns, same)
    if names is None:
        if not must_exist:
            return None
        choices = f"choose from {listed(list(columns))}" if columns else "give a table with --metadata"
        raise UserError(f"--same {same!r} is no column; {choices}")
    identities = np.array([name or f"row {row}" for row, name in enumerate(names)], object)
    count = len(set(identities))
    if must_exist and not 3 <= count <= len(identities) - 2:
        raise UserError(
            f"--same {same!r} makes {count:,} identities of {len(identities):,} items; it takes three or more, "
            "and items that share one"
        )
    records.notes.append(f"{count:,} identities; the items of one identity are taken as views of each other")
    return identities


def _groups(
    records: Records, options: DataOptions, identities: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the names of the groups that the split must not divide, and each item's group (N,) if there are any."""
    if options.groups:
        names, groups = np.unique(find_groups(records, options), return_inverse=True)
        if len(names) < 2:
            raise UserError(f"--groups {options.groups!r} gives one group; holding some out takes two or more")
        records.notes.append(f"{len(names)} groups, each wholly trained on or wholly held out")
        return names, groups
    if identities is not None and not records.test_rows:
        return np.unique(identities, return_inverse=True)
    return np.empty(0), None


def _held_out_with_copies(x: Items, records: Records, options: DataOptions) -> np.ndarray | None:
    """Return which rows (N,) to hold out so that copies stay together, or None if that cannot be done."""
    is_known_by_sample = not isinstance(x, Tensor) and records.digests is None
    if is_known_by_sample or not records.reading.follows(Rule.KEEP_COPIES_TOGETHER):
        return None
    held_out = splits.held_out_with_copies(x, options)
    if held_out is None and records.digests is not None and len(set(records.digests.tolist())) > 2:
        return splits.held_out_mask(len(x), 0, records.digests, options)  # at least the exact copies stay together
    return held_out


def _true_latents(records: Records, count: int, views: int) -> Tensor | None:
    """Return the true latents, as (N, 1, n) for the items or as (N, K, n) for their views."""
    if records.z is None:
        return None
    z = records.z[:, None] if records.z.ndim == 1 else records.z
    if z.shape[:-1] not in ((count,), (count, views)):
        raise UserError(f"z has shape {z.shape}; give one row of true latents for each of the {count} items")
    latents = pixels.to_vectors(z).reshape(count, -1, z.shape[-1])
    if records.z_names and not len(records.z_names) == len(set(records.z_names)) == z.shape[-1]:
        raise UserError(f"z_names must give each of z's {z.shape[-1]} columns a name of its own")
    return latents
