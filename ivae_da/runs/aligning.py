"""Real images in the model's frame: for sharp pictures, and for finding the items that are there twice."""

import warnings
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from ivae_da.analysis.outliers import near_copies
from ivae_da.augment.warp import resample
from ivae_da.data import Dataset, as_float, load_data
from ivae_da.data.copies import aligned_differences, coarse_spectra
from ivae_da.data.limits import MAX_SIDE
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.errors import CopiesAcrossSplit, UserError
from ivae_da.models.representation import ROWS, Representation
from ivae_da.runs.kinds import PLACE

AVERAGED, NEAREST = 400, 12
SHARP_BYTES = 1 << 29
COMPARED = 5000


@torch.no_grad()
def aligned(representation: Representation, images: Tensor, raw: Tensor, only: Container[str] | None = None) -> Tensor:
    """Images of any size, with the warps of their raw latents undone, or `only` those of some terms."""
    model = representation.model
    if not model.pinned:
        return images
    pose = raw[:, model.content :]
    if only is not None:
        pose = pose * torch.tensor([False] * model.space.deformations + [name in only for name in model.pinned])
    return resample(images, model.space.undoing_steps(pose), model.space.padding, "bicubic").clamp(0, 1)


def sharpest(data: Dataset) -> Dataset:
    """The same items at their own size, as far as the limits allow, if the run shrinks them."""
    if data.location is None or data.options.image_size is None or data.is_on_disk:
        return data
    channels, height, width = data.shape
    zoom = min(MAX_SIDE / max(height, width), (SHARP_BYTES / (len(data) * channels * height * width)) ** 0.5)
    scale, stretch = data.reading.scale, data.options.stretch
    zoom = zoom if stretch else min(zoom, 1 / (scale or 1))
    sides = round(zoom * height), round(zoom * width)
    reading = replace(data.reading, scale=scale and scale * zoom, mixed_sizes=not stretch)
    alike = Preprocessing(
        shape=(channels, *sides), pixel_ranges=data.pixel_ranges, background=data.background, reading=reading
    )
    for size in [*[None] * stretch, f"{sides[0]}x{sides[1]}"] if zoom > 1 else []:
        with suppress(UserError), warnings.catch_warnings(action="ignore"):
            larger = load_data(
                data.location, replace(data.options, image_size=size, vectors=False, exclude=None), alike
            )
            if len(larger) == len(data) and larger.is_images:
                return larger if larger.shape[1] * larger.shape[2] > height * width else data
    return data


def mean_picture(
    representation: Representation, sharp: Dataset, rows: Tensor, z: Tensor, only: Container[str] | None = None
) -> Tensor:
    """Of these rows, whose delivered latents are `z`. A few hundred, evenly spaced, stand for more."""
    kept = torch.linspace(0, len(rows) - 1, min(len(rows), AVERAGED)).long()
    return aligned(representation, sharp.items(rows[kept]), representation.axes.undo(z[kept]), only).mean(0)


@torch.no_grad()
def real_sweep(
    representation: Representation, data: Dataset, starts: Tensor, stds: Tensor, latents: Sequence[int], offsets: Tensor
) -> np.ndarray:
    """A traversal from real images: the items nearest to each point, aligned, averaged and given that point's warp."""
    model, rows, sharp = representation.model, data.pick("all", representation.row_budget(ROWS)), sharpest(data)
    z, is_content = (
        representation.encode(data.subset(rows)),
        torch.tensor([role == "content" for role in representation.roles]),
    )
    is_content &= representation.axes.order < model.code
    count = min(len(rows), max(NEAREST, min(AVERAGED, len(rows) // (8 * len(starts)))) if model.pinned else NEAREST)

    def template(point: Tensor, latent: int) -> Tensor:
        """The latent that moves counts most, or its items would be drowned by those that match in the others."""
        weights = is_content * (1 + 2 * (torch.arange(len(point)) == latent))
        near = ((z - point) * weights).square().sum(1).topk(count, largest=False).indices
        return mean_picture(representation, sharp, rows[near], z[near])

    items = torch.empty(len(latents), len(starts), len(offsets), *sharp.shape)
    for row, start in enumerate(starts):
        still = template(start, -1)
        for position, latent in enumerate(latents):
            points = start.repeat(len(offsets), 1)
            points[:, latent] += stds[row, latent] * offsets
            pictures = torch.stack([template(point, latent) if is_content[latent] else still for point in points])
            if model.pinned:
                pictures = model.space.apply_to(
                    pictures, representation.axes.undo(points)[:, model.content :], "bicubic"
                )
            items[position, row] = pictures.clamp(0, 1)
    return items.numpy()


def copies_among(representation: Representation, data: Dataset, rows: Tensor, z: Tensor, start: int = 0) -> np.ndarray:
    """For each of these rows from `start` on, the place among them of its first near copy, or -1."""
    counts = representation.axes.order < representation.model.code
    counts[[place for name, place in representation.pinned.items() if name in PLACE]] = False
    spaces = [z[:, counts], *([representation.in_chunks(_spectra, data.subset(rows))] if data.is_images else [])]

    def compared(ends: Tensor) -> Tensor:
        items = [data.items(rows[end]) for end in ends]
        if not data.is_images:
            return (items[0] != items[1]).any(1).float()
        found = aligned_differences(*items)
        if "rotate" not in representation.pinned:
            return found
        raws = (representation.axes.undo(z[end]) for end in ends)
        return found.minimum(aligned_differences(*(aligned(representation, *each, PLACE) for each in zip(items, raws))))

    def differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        pairs = torch.from_numpy(np.column_stack([first, second]))
        return representation.in_chunks(lambda chunk: compared(chunk.T), pairs).numpy()

    return near_copies([points.double().numpy() for points in spaces], differences, start)[start:]


def _spectra(items: Tensor) -> Tensor:
    return coarse_spectra(as_float(items))


def warn_of_copies(representation: Representation, data: Dataset) -> None:
    """In a split that the user gave, by folders or by groups. Of a large set, only some thousands are compared."""
    if data.keeps_copies_together:
        return
    train, test = (
        data.pick("train", representation.row_budget(COMPARED)),
        data.pick("test", representation.row_budget(COMPARED) // 4),
    )
    rows = torch.cat([train, test])
    first = copies_among(representation, data, rows, representation.encode(data.subset(rows)), len(train))
    if len(places := np.flatnonzero((first >= 0) & (first < len(train)))):
        example = f"{data.item_name(int(test[places[0]]))} and {data.item_name(int(rows[first[places[0]]]))}"
        warnings.warn(
            f"{len(places):,} of {len(test):,} held-out items have a near copy among the training ones, such as "
            f"{example}, "
            "which flatters the scores; see `ivae-da outliers`, then use --exclude",
            CopiesAcrossSplit,
            stacklevel=5,
        )
