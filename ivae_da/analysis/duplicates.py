"""Items that are there twice, with the help of a model, which can also undo a turn."""

import math
import warnings
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis import aligned
from ivae_da.augment.pose import PLACE
from ivae_da.data.copies import (
    COPY_ERROR,
    COPY_SHARE,
    CROWDED,
    SIDE,
    aligned_differences,
    coarse_spectra,
    families,
    neighbour_finder,
)
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.data.limits import chunk_rows, row_budget
from ivae_da.errors import CopiesAcrossSplit
from ivae_da.models.backbones import shrunk
from ivae_da.models.base import Model
from ivae_da.models.latents import MEASURED, places

COMPARED, CANDIDATES, MOST_SHARE = 5000, 4, 0.2
KEPT_VALUES = 100_000_000
COARSE = 8  # pixels a side
FLAT = 1e-3  # the standard deviation of a blank image, which is a copy of nothing
UNRELATED = 2.0  # the difference of two images that share nothing


def near_copies(
    spaces: list[np.ndarray], differences: Callable[[np.ndarray, np.ndarray], np.ndarray], start: int = 0
) -> np.ndarray:
    """For each item, the first of its near copies, or -1. Copies are far more alike than other neighbours are.

    Arguments:
        spaces: The items as points (N, D). A neighbour in any of them may be a copy.
        differences: Of the items in two lists of rows, as shares of their variance, with a column for each way of
            comparing them. Look-alikes are closest once aligned, so a noisy copy stands out best as it lies.
        start: Copies are sought only for the items from this one on, which saves time.
    """
    size = len(spaces[0])
    count = min(CANDIDATES + 1, size)
    asked = np.arange(start, size)
    partners = np.hstack([neighbour_finder(points)(asked, count) for points in spaces])
    pairs = np.unique(np.sort(np.column_stack([asked.repeat(partners.shape[1]), partners.ravel()]), axis=1), axis=0)
    first, second = pairs[pairs[:, 0] != pairs[:, 1]].T
    if not len(first):
        return np.full(size, -1)
    alike = np.any([_stand_out(found, first, second, asked, size) for found in differences(first, second).T], 0)
    family = families(first[alike], second[alike], size)
    earliest = np.unique(family, return_index=True)[1][family]
    return np.where(earliest == np.arange(size), -1, earliest)


def _stand_out(found: np.ndarray, first: np.ndarray, second: np.ndarray, asked: np.ndarray, size: int) -> np.ndarray:
    """Which of these pairs differ far less than both their items do from other neighbours."""
    ends, both = np.concatenate([first, second]), np.tile(found, 2)
    order = np.lexsort((both, ends))
    nearest = both[order][np.searchsorted(ends[order], asked)[:, None] + np.arange(min(CANDIDATES, size - 1))]
    local, usual = np.full(size, np.inf), np.median(found)
    local[asked] = nearest[:, -1]
    limit = _least_share(nearest, size) * np.minimum(local[first], local[second]).clip(CROWDED * usual, usual)
    return found <= np.minimum(limit, COPY_ERROR) + 1e-6


def _least_share(nearest: np.ndarray, size: int) -> float:
    """Of the difference from an item's fourth neighbour, which chance seldom undercuts in a set of this size.

    Among items that vary in few ways, as plain outlines do, neighbours come much closer by chance. The share of them
    within r of the fourth is about r^k, and k follows from how close the third usually is.
    """
    nearest = nearest[nearest[:, -1] > 0]
    if nearest.shape[1] < CANDIDATES or not len(nearest):
        return COPY_SHARE
    third = max(float(np.median(nearest[:, -2] / nearest[:, -1])), 1e-3)
    return min(MOST_SHARE, size ** (3 * math.log2(third)))


def copies_among(model: Model, data: Dataset, rows: Tensor, z: Tensor, start: int = 0) -> np.ndarray:
    """For each of these rows from `start` on, the place among them of its first near copy, or -1."""
    table = model.latents
    spaces = [
        z[:, places(table.in_code & ~table.term.isin(PLACE) & (table.role != MEASURED))],
        *(model.in_chunks(each, data.subset(rows)) for each in (_spectra, _coarse) if data.is_images),
    ]
    kept = _in_poses(model, data, rows, z) if data.is_images else data.items(rows)

    def compared(first: Tensor, second: Tensor) -> Tensor:
        return _differences(first.float(), second.float()) if data.is_images else (first != second).any(1, True).float()

    def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs = torch.from_numpy(np.column_stack([first, second]))
        most = max(1, chunk_rows(kept.shape[1:]) // 16)  # larger batches spend half their time getting memory
        return model.in_chunks(lambda chunk: compared(*kept[chunk.T]), pairs, most).numpy()

    return near_copies([points.double().numpy() for points in spaces], differences, start)[start:]


def _in_poses(model: Model, data: Dataset, rows: Tensor, z: Tensor) -> Tensor:
    """Standardised images as they lie, and upright if the model knows their angle. Those of a large set are shrunk."""
    has_angle = "rotate" in set(model.latents.term)
    affordable = math.isqrt(KEPT_VALUES // (len(rows) * data.shape[0] * (1 + has_angle)))
    side = min(max(SIDE, affordable - affordable % 16), max(data.shape[1:]))

    def prepared(chosen: Tensor) -> Tensor:
        poses = [data.items(rows[chosen])]
        if has_angle:
            poses.append(aligned(model, poses[0], model.axes.undo(z[chosen]), PLACE))
        return torch.stack([_standardised(shrunk(each, side)).half() for each in poses], 1)

    return model.in_chunks(prepared, torch.arange(len(rows)))


def _differences(first: Tensor, second: Tensor) -> Tensor:
    """Of standardised items (B, poses, C, H, W): at the best shift of any pose, and as they lie."""
    shifted = aligned_differences(first.flatten(0, 1), second.flatten(0, 1)).view(len(first), -1).amin(1)
    lying = (first[:, 0] - second[:, 0]).square_().mean((1, 2, 3))
    has_contrast = first[:, 0].flatten(1).amax(1).minimum(second[:, 0].flatten(1).amax(1)) > 0
    return torch.stack([shifted, lying], 1).where(has_contrast[:, None], UNRELATED)


def _standardised(images: Tensor) -> Tensor:
    """At one contrast, so that a brighter copy is one too. A blank image becomes zeros."""
    centred = images - images.mean((2, 3), keepdim=True)
    contrast = torch.linalg.vector_norm(centred, dim=(1, 2, 3), keepdim=True) / centred[0].numel() ** 0.5
    return centred.mul_(contrast.reciprocal().where(contrast > FLAT, 0))


def _coarse(items: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(_standardised(as_float(items)).mean(1), COARSE).flatten(1)


def _spectra(items: Tensor) -> Tensor:
    return coarse_spectra(_standardised(as_float(items)))


def warn_of_copies(model: Model, data: Dataset) -> None:
    """In a split that the user gave, by folders or by groups. Of a large set, only some thousands are compared."""
    if data.keeps_copies_together:
        return
    train, test = model.rows(data, "train", COMPARED), data.pick("test", row_budget(data.shape, COMPARED) // 4)
    rows = torch.cat([train, test])
    first = copies_among(model, data, rows, model.embed(data.subset(rows)), len(train))
    if len(copies := np.flatnonzero((first >= 0) & (first < len(train)))):
        example = f"{data.item_name(int(test[copies[0]]))} and {data.item_name(int(rows[first[copies[0]]]))}"
        warnings.warn(
            f"{len(copies):,} of {len(test):,} held-out items have a near copy among the training ones, such as "
            f"{example}, which flatters the scores; `ivae-da outliers` shows them",
            CopiesAcrossSplit,
            stacklevel=4,
        )
