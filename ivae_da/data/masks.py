"""Masks, which keep a cell and drop its neighbours."""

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
from ivae_da.data.joining import matched_names, stem
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.readers.stacking import stack_files
from ivae_da.data.records import Records, RunOptions
from ivae_da.data.stored import StoredItems
from ivae_da.errors import UserError, listed
from ivae_da.settings import BESIDE, NONE, DataOptions

MASK_SUFFIX = re.compile(r"(?i)[_-](cp_)?(masks?|seg)(?=(#\d+)?$)")
LEVELLED = 256  # images whose background gives the level


def with_masks(data: Dataset, records: Records, options: DataOptions) -> Dataset:
    """Masks that lie beside the images of new data are used unasked, and `data.options` then says so."""
    where = options.masks
    if where is None and records.mask_files and not isinstance(options, RunOptions):
        where, data = BESIDE, replace(data, options=replace(data.options, masks=BESIDE))
    if where in (None, NONE):
        return data
    if not data.is_images:
        raise UserError("--masks does not apply: it needs images; drop it")
    if isinstance(data.x, StoredItems) or data.a is not None:
        raise UserError("--masks takes neither data that is read in place nor views of your own; mask them first")
    return _masked(data, _read_masks(data, records, str(where)))


def _read_masks(data: Dataset, records: Records, where: str) -> Tensor:
    """True inside, shaped (N, H, W), and resized as the images were."""
    alike = RunOptions(
        image_size=f"{data.shape[1]}x{data.shape[2]}",
        stretch=data.options.stretch,
        transpose=data.options.transpose,
        masks=where,  # which keeps them in memory
        background="black",
        binary=data.reading.rules.finds_masks,
        fitted=Preprocessing(shape=(1, *data.shape[1:]), reading=replace(data.reading, channel_ranges=[])),
    )
    path = Path(where).expanduser()
    if records.masks is not None:
        found = Records(np.nan_to_num(records.masks) != 0)
    elif records.mask_files and (where == BESIDE or str(path.resolve()) == data.location):
        found = stack_files(Path(data.location or ""), records.mask_files, alike)
    elif where != BESIDE and path.exists():
        found = readers.read_path(path, alike)
        if alike.binary and found.sources is None and isinstance(found.x, np.ndarray):
            found.x = np.nan_to_num(found.x) != 0
    else:
        raise UserError(
            f"it is to be masked, but has no {'masks beside its images' if where == BESIDE else repr(where)}; give its "
            f"own masks with --masks FOLDER or KEY, or pass --masks {NONE}"
        )
    levels = convert(found, alike, None, where).x[:].amax(1)
    inside = levels > levels.amax((1, 2), keepdim=True) / 2
    if found.file_names and data.file_names:
        marker = rf"(?i)[_ -]{re.escape(data.reading.channels[0])}" if data.reading.channels else "$"
        aliases = {re.sub(marker, "", name): name for name in data.file_names} | data.other_names
        return _by_name(inside, found.file_names, data.file_names, aliases)
    if len(inside) != len(data):
        raise UserError(f"--masks {where!r} has {len(inside):,} masks for {len(data):,} items")
    return inside


def _by_name(masks: Tensor, mask_names: list[str], names: list[str], other_names: dict[str, str]) -> Tensor:
    """An item with masks of several channels keeps what lies in any."""
    owners = {name: name for name in names} | other_names
    listing, rows = [MASK_SUFFIX.sub("", stem(name)) for name in mask_names], defaultdict[str, list[int]](list)
    # The second way finds masks/a/1.png for images/a/1.png, and the third by the file's own name alone.
    for short in (str, lambda name: name.partition("/")[2] or name, lambda name: name.rpartition("/")[2]):
        ours = [short(stem(name)) for name in owners]
        found = matched_names(ours, list(map(short, listing))) if not rows else {}
        for key, owner in zip(ours, owners.values()):
            if key in found:
                rows[owner].append(found[key])
    if lost := [name for name in names if name not in rows]:
        raise UserError(
            f"{len(lost):,} items have no mask of their name: {listed(lost)}; add those, or pass --masks {NONE}"
        )
    return torch.stack([masks[rows[name]].any(0) for name in names])


def _masked(data: Dataset, masks: Tensor) -> Dataset:
    """Outside its mask (N, H, W), an image gets the data's usual background: black, or else the level out there."""
    x, images, outside = data.x[:], data.items(slice(LEVELLED)), ~masks[:, None]
    level = (
        images.transpose(0, 1)[:, outside[:LEVELLED, 0]].median(1).values
        if outside[:LEVELLED].any()
        else torch.zeros(1)
    )
    level = (level * (level.mean() > 0.5))[:, None, None]
    x = torch.where(outside, (level * (255 if x.dtype == torch.uint8 else 1)).to(x.dtype), x)
    unclipped = None if data.unclipped is None else torch.where(outside, level, data.unclipped[:])
    note = f"the masks keep {float(masks.sum()) / masks.numel():.0%} of the pixels"
    return replace(data, x=x, unclipped=unclipped, notes=[*data.notes, note])
