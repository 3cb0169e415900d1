"""Apply masks to images, so that a cell is kept and its neighbours are dropped."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ivae_da.data import readers
from ivae_da.data.conversion import convert
from ivae_da.data.dataset import Dataset
from ivae_da.data.file_names import matched_names, stem
from ivae_da.data.preprocessing import LIGHT, Preprocessing
from ivae_da.data.readers.stacking import stack_files
from ivae_da.data.records import Records, RunOptions
from ivae_da.data.rules import Rule
from ivae_da.data.stored import StoredItems
from ivae_da.errors import UserError, listed
from ivae_da.settings import BESIDE, NONE, DataOptions

MASK_SUFFIX = re.compile(r"(?i)[_-](cp_)?(masks?|seg)(?=(#\d+)?$)")
BACKGROUND_IMAGES = 256  # from which the level of the background is measured


def with_masks(data: Dataset, records: Records, options: DataOptions) -> Dataset:
    """Replace all that lies outside each image's mask by background, if the data has masks.

    Masks that lie beside the images of a new run's data are used unasked, and `data.options` then says so.
    """
    where = options.masks
    if where is None and records.mask_files and not isinstance(options, RunOptions):
        where = BESIDE
        data = replace(data, options=replace(data.options, masks=BESIDE))
    if where is None or where == NONE:
        return data
    if not data.is_images:
        raise UserError("--masks does not apply: it needs images; drop it")
    if isinstance(data.x, StoredItems) or data.a is not None:
        raise UserError("--masks takes neither data that is read in place nor views of your own; mask them first")
    return _masked(data, _read_masks(data, records, where))


def _read_masks(data: Dataset, records: Records, where: str) -> Tensor:
    """Return each item's mask (N, H, W), which is true inside and is resized as the images were."""
    options = RunOptions(
        image_size=f"{data.shape[1]}x{data.shape[2]}",
        stretch=data.options.stretch,
        transpose=data.options.transpose,
        masks=where,  # which keeps a large folder in memory
        background="black",
        binary=data.reading.follows(Rule.BINARISE_MASKS),
        fitted=Preprocessing(shape=(1, *data.shape[1:]), reading=replace(data.reading, channel_ranges=[])),
    )
    masks = _mask_records(data, records, where, options)
    levels = convert(masks, options, None, where).x[:].amax(1)
    inside = levels > levels.amax((1, 2), keepdim=True) / 2  # resizing has blurred the edges
    if masks.file_names and data.file_names:
        return _by_name(inside, masks.file_names, data.file_names, _aliases(data, data.file_names))
    if len(inside) != len(data):
        raise UserError(f"--masks {where!r} has {len(inside):,} masks for {len(data):,} items")
    return inside


def _mask_records(data: Dataset, records: Records, where: str, options: RunOptions) -> Records:
    """Read the masks: from an array of the source, from files beside its images, or from a path of their own."""
    path = Path(where).expanduser()
    if records.masks is not None:
        return Records(np.nan_to_num(records.masks) != 0)
    if records.mask_files and (where == BESIDE or str(path.resolve()) == data.location):
        return stack_files(Path(data.location or ""), records.mask_files, options)
    if where == BESIDE or not path.exists():
        raise UserError(
            f"it is to be masked, but has no {'masks beside its images' if where == BESIDE else repr(where)}; give its "
            f"own masks with --masks FOLDER or KEY, or pass --masks {NONE}"
        )
    masks = readers.read_path(path, options)
    if options.binary and masks.sources is None and isinstance(masks.x, np.ndarray):  # image files are binary already
        masks.x = np.nan_to_num(masks.x) != 0
    return masks


def _aliases(data: Dataset, names: list[str]) -> dict[str, str]:
    """Return the other names that an item's mask may have: its name without a channel, or any channel's file."""
    if not data.reading.channels:
        return data.other_names
    marker = rf"(?i)[_ -]{re.escape(data.reading.channels[0])}"
    return {re.sub(marker, "", name): name for name in names} | data.other_names


def _by_name(masks: Tensor, mask_names: list[str], names: list[str], aliases: dict[str, str]) -> Tensor:
    """Return the mask (N, H, W) of each named item. One that has masks of several channels keeps what lies in any."""
    owners = {name: name for name in names} | aliases
    mask_stems = [MASK_SUFFIX.sub("", stem(name)) for name in mask_names]
    rows: dict[str, list[int]] = defaultdict(list)
    # Try whole paths, then paths that differ in their first folder, as masks/a/1.png and images/a/1.png do, and then
    # the files' own names alone.
    for shortened in (str, _without_first_folder, _without_folders):
        stems = [shortened(stem(name)) for name in owners]
        found = matched_names(stems, [shortened(name) for name in mask_stems])
        for key, owner in zip(stems, owners.values()):
            if key in found:
                rows[owner].append(found[key])
        if rows:
            break
    if lost := [name for name in names if name not in rows]:
        raise UserError(
            f"{len(lost):,} items have no mask of their name: {listed(lost)}; add those, or pass --masks {NONE}"
        )
    return torch.stack([masks[rows[name]].any(0) for name in names])


def _without_first_folder(name: str) -> str:
    return name.partition("/")[2] or name


def _without_folders(name: str) -> str:
    return name.rpartition("/")[2]


def _masked(data: Dataset, masks: Tensor) -> Dataset:
    """Give each image the data's usual background outside its mask (N, H, W)."""
    outside = ~masks[:, None]
    level = _background_level(data.items(slice(BACKGROUND_IMAGES)), outside[:BACKGROUND_IMAGES, 0])[:, None, None]
    x = data.x[:]
    stored_level = (255 * level).byte() if x.dtype == torch.uint8 else level.to(x.dtype)
    unclipped = None if data.unclipped is None else torch.where(outside, level, data.unclipped[:])
    note = f"the masks keep {float(masks.sum()) / masks.numel():.0%} of the pixels"
    return replace(data, x=torch.where(outside, stored_level, x), unclipped=unclipped, notes=[*data.notes, note])


def _background_level(images: Tensor, outside: Tensor) -> Tensor:
    """Return the median (C,) of images (N, C, H, W) `outside` their masks (N, H, W) if it is light, and else black."""
    if outside.any():
        level = images.transpose(0, 1)[:, outside].median(1).values
        if level.mean() > LIGHT:
            return level
    return torch.zeros(images.shape[1])
