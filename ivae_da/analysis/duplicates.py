"""Finding items that are in the data twice. A model helps to find likely pairs, and can undo a turn between them."""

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
from ivae_da.models.latents import MEASURED, indices_where

CANDIDATES = 4  # the nearest neighbours of an item, in each space, that are compared with it pixel by pixel
MAX_COPY_SHARE = 0.2  # a copy never differs from its original by more than this share of what neighbours do
SPLIT_SAMPLE = 5000  # the most training items that are searched for copies of held-out ones
KEPT_VALUES = 100_000_000  # the images are shrunk until about this many values hold them all
THUMBNAIL_SIDE = 8  # pixels
BLANK_CONTRAST = 1e-3  # an image with no larger standard deviation is blank, and so is a copy of nothing
UNRELATED = 2.0  # the difference of two standardised images that share nothing


def near_copies(
    spaces: list[np.ndarray], differences: Callable[[np.ndarray, np.ndarray], np.ndarray], start: int = 0
) -> np.ndarray:
    """Return for each item the first of its near copies, or -1. Copies are far more alike than other neighbours are.

    Arguments:
        spaces: The items as points (N, D), in one or more spaces. A neighbour in any of them may be a copy.
        differences: Maps two arrays of rows (P,) to how much those items differ (P, ways), as shares of their variance.
            There can be several ways to compare: look-alikes are closest once they are aligned, so a noisy copy stands
            out best if it is not.
        start: Copies are sought only for the items from this one on, which saves time.
    """
    count = len(spaces[0])
    asked = np.arange(start, count)
    first, second = _candidate_pairs(spaces, asked)
    if not len(first):
        return np.full(count, -1)
    is_copy = np.any([_stand_out(way, first, second, asked, count) for way in differences(first, second).T], 0)
    family = families(first[is_copy], second[is_copy], count)
    earliest = np.unique(family, return_index=True)[1][family]
    return np.where(earliest == np.arange(count), -1, earliest)


def _candidate_pairs(spaces: list[np.ndarray], asked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair each `asked` item with its nearest neighbours in every space. Return each pair once, as two arrays (P,)."""
    wanted = min(CANDIDATES + 1, len(spaces[0]))  # an item's nearest point is itself
    neighbours = np.hstack([neighbour_finder(points)(asked, wanted) for points in spaces])
    ends = np.sort([asked.repeat(neighbours.shape[1]), neighbours.ravel()], axis=0)
    count = len(spaces[0])
    first, second = np.divmod(np.unique(ends[0] * count + ends[1]), count)  # far quicker than `unique` on rows
    return first[first != second], second[first != second]


def _stand_out(
    differences: np.ndarray, first: np.ndarray, second: np.ndarray, asked: np.ndarray, count: int
) -> np.ndarray:
    """Return for each pair (P,) whether it differs far less than both of its items do from their other neighbours."""
    # List each pair under both of its items, and read off the smallest differences of every item that was asked about.
    items = np.concatenate([first, second])
    doubled = np.tile(differences, 2)
    order = np.lexsort((doubled, items))
    starts = np.searchsorted(items[order], asked)
    smallest = doubled[order][starts[:, None] + np.arange(min(CANDIDATES, count - 1))]

    to_last_neighbour = np.full(count, np.inf)
    to_last_neighbour[asked] = smallest[:, -1]
    usual = np.median(differences)
    yardstick = np.minimum(to_last_neighbour[first], to_last_neighbour[second]).clip(CROWDED * usual, usual)
    limit = np.minimum(_chance_share(smallest, count) * yardstick, COPY_ERROR)
    return differences <= limit + 1e-6


def _chance_share(smallest: np.ndarray, count: int) -> float:
    """Return the share of an item's difference from its fourth neighbour that chance seldom undercuts in `count` items.

    `smallest` (items, neighbours) holds each item's smallest differences, in rising order. Among items that vary in few
    ways, as plain outlines do, neighbours come much closer by chance. The chance of lying within a share r of the
    fourth neighbour's difference is about r^k, and k follows from how close the third neighbour usually is.
    """
    smallest = smallest[smallest[:, -1] > 0]
    if smallest.shape[1] < CANDIDATES or not len(smallest):
        return COPY_SHARE
    third_over_fourth = max(float(np.median(smallest[:, -2] / smallest[:, -1])), 1e-3)
    return min(MAX_COPY_SHARE, count ** (3 * math.log2(third_over_fourth)))


def copies_among(model: Model, data: Dataset, rows: Tensor, z: Tensor, start: int = 0) -> np.ndarray:
    """Return, for each of `rows` from place `start` on, the place among `rows` of its first near copy, or -1.

    `z` (rows, latents) holds their latents. Vectors are copies only if they are equal.
    """
    table = model.latents
    spaces = [z[:, indices_where(table.in_code & ~table.term.isin(PLACE) & (table.role != MEASURED))]]
    if data.is_images:
        spaces += [model.in_chunks(describe, data.subset(rows), threaded=True) for describe in (_spectra, _thumbnails)]
        items = _standardised_poses(model, data, rows, z)
    else:
        items = data.items(rows)
    compare = _image_differences if data.is_images else _vector_differences
    chunk_size = max(1, chunk_rows(items.shape[1:]) // 16)  # larger chunks spend half their time getting memory

    def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs = torch.from_numpy(np.column_stack([first, second]))
        return model.in_chunks(lambda chunk: compare(*items[chunk.T]), pairs, chunk_size, threaded=True).numpy()

    return near_copies([points.double().numpy() for points in spaces], differences, start)[start:]


def _standardised_poses(model: Model, data: Dataset, rows: Tensor, z: Tensor) -> Tensor:
    """Return standardised images (rows, poses, C, H, W) in half precision. Those of a large set are shrunk.

    The first pose is the image as it is. If the model knows its angle, the second is the image centred and upright.
    """
    has_angle = "rotate" in set(model.latents.term)
    pose_count = 2 if has_angle else 1
    affordable = math.isqrt(KEPT_VALUES // (len(rows) * data.shape[0] * pose_count))
    side = min(max(SIDE, affordable - affordable % 16), max(data.shape[1:]))

    def poses_of(chosen: Tensor) -> Tensor:
        poses = [data.items(rows[chosen])]
        if has_angle:
            poses.append(aligned(model, poses[0], model.axes.undo(z[chosen]), PLACE))
        return torch.stack([_standardised(shrunk(images, side)).half() for images in poses], 1)

    return model.in_chunks(poses_of, torch.arange(len(rows)))


def _image_differences(first: Tensor, second: Tensor) -> Tensor:
    """Compare standardised images (P, poses, C, H, W) in two ways (P, 2): at their best shift and pose, and as is."""
    first, second = first.float(), second.float()
    at_best_shift = aligned_differences(first.flatten(0, 1), second.flatten(0, 1)).view(len(first), -1).amin(1)
    unmoved = (first[:, 0] - second[:, 0]).square_().mean((1, 2, 3))
    neither_is_blank = first[:, 0].flatten(1).amax(1).minimum(second[:, 0].flatten(1).amax(1)) > 0
    return torch.stack([at_best_shift, unmoved], 1).where(neither_is_blank[:, None], UNRELATED)


def _vector_differences(first: Tensor, second: Tensor) -> Tensor:
    """Return 0 for equal vectors (P, D) and 1 for any others, shaped (P, 1)."""
    return (first != second).any(1, keepdim=True).float()


def _standardised(images: Tensor) -> Tensor:
    """Bring images (N, C, H, W) to mean 0 and variance 1, so that a brighter copy is one too. A blank one becomes 0."""
    centred = images - images.mean((2, 3), keepdim=True)
    contrast = torch.linalg.vector_norm(centred, dim=(1, 2, 3), keepdim=True) / centred[0].numel() ** 0.5
    return centred.mul_(contrast.reciprocal().where(contrast > BLANK_CONTRAST, 0))


def _thumbnails(items: Tensor) -> Tensor:
    """Describe stored images by tiny grey versions of them, as points (N, D)."""
    return functional.adaptive_avg_pool2d(_standardised(as_float(items)).mean(1), THUMBNAIL_SIDE).flatten(1)


def _spectra(items: Tensor) -> Tensor:
    """Describe stored images by their widest waves, which a shift leaves alone, as points (N, D)."""
    return coarse_spectra(_standardised(as_float(items)))


def warn_of_copies(model: Model, data: Dataset) -> None:
    """Warn if held-out items have near copies among the training ones. Of a large set, a sample is searched.

    Only a split that the user gave, by folders or by groups, can have them.
    """
    if data.keeps_copies_together:
        return
    train = model.rows(data, "train", SPLIT_SAMPLE)
    test = data.pick("test", row_budget(data.shape, SPLIT_SAMPLE) // 4)
    rows = torch.cat([train, test])
    originals = copies_among(model, data, rows, model.embed(data.subset(rows)), start=len(train))
    leaked = np.flatnonzero((originals >= 0) & (originals < len(train)))
    if not len(leaked):
        return
    copy, original = int(test[leaked[0]]), int(train[originals[leaked[0]]])
    warnings.warn(
        f"{len(leaked):,} of {len(test):,} held-out items have a near copy among the training ones, such as "
        f"{data.item_name(copy)} and {data.item_name(original)}, which flatters the scores; `ivae-da outliers` shows "
        "them",
        CopiesAcrossSplit,
        stacklevel=4,
    )
