"""How stored values become a model's items. It is fitted once, on the training data, and a run keeps it."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data.pixels import USUAL_RANGES, Range, holds, number_type, usual_range

DARK = 0.05
DROWNED = 9  # times the variance of the views' noise, under which a direction of vectors is not scaled up
FAINT = 0.01  # of the widest direction's variance, under which a direction is not scaled up either
APPEARANCE_ITEMS = 4096


@dataclass(frozen=True, kw_only=True)
class Rules:
    """Steps of reading. A run keeps those that it was trained with, or its items would change under its weights."""

    finds_masks: bool = True  # beside the images, and with every label inside
    finds_channels: bool = True  # in the files' names
    measures_depth: bool = True  # all 16 bits, in a range from the data and without hot pixels
    judges_header: bool = True  # where a table starts with a row of numbers
    needs_keys: bool = True  # to join a table to named items
    merges_spellings: bool = True  # of labels and groups
    keeps_copies_together: bool = True  # in the default split
    reads_lazily: bool = True  # a large folder, whose range then comes from a sample
    digests_files: bool = True  # so that even a large folder is known by all its images
    keeps_pixels: bool = True  # of a crop that is only padded; and the scale of stretched images of one size
    knows_instruments: bool = True  # masks by their stored values, thumbnails, .jfif, and the names of classes


@dataclass(kw_only=True)
class Reading:
    """What the readers decided.

    Attributes:
        scale: By which the images were resized, unless they were stretched from several sizes.
        mixed_sizes: Whether the images differed in size, so that the scale is all that keeps their sizes apart.
        channels: Their names, if each had a file of its own.
        channel_ranges: Black and white for each channel, if they differ.
        guessed_labels: Whether the labels are a column that nobody named as such.
    """

    scale: float | None = None
    mixed_sizes: bool = False
    channels: list[str] = field(default_factory=list)
    channel_ranges: list[Range] = field(default_factory=list)
    guessed_labels: bool = False
    rules: Rules = field(default_factory=Rules)


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """What reading the training data decided, so that later data is read the same way.

    Attributes:
        shape: (C, H, W) or (D,).
        padding: How a warp fills what it uncovers: with black only where the background is black.
        columns: The names of a table's columns, in the model's order.
        pixel_ranges: Black and white, for each type of number that the training data had.
        background: What showed through transparency, if that was the same in every image.
        appearance: The least and the greatest of a few measurements of the training items.
        minus_one_is_class: Whether a label of -1 named a class. It usually says that an item has none.
    """

    shape: tuple[int, ...]
    padding: str = "zeros"
    columns: list[str] | None = None
    pixel_ranges: dict[str, Range] = field(default_factory=dict)
    background: str | None = None
    appearance: dict[str, Range] = field(default_factory=dict)
    minus_one_is_class: bool = False
    reading: Reading = field(default_factory=Reading)

    @property
    def is_images(self) -> bool:
        return len(self.shape) == 3

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Preprocessing":
        typed: dict[str, Any] = {
            key: {name: (float(low), float(high)) for name, (low, high) in content[key].items()}
            for key in ("pixel_ranges", "appearance")
        }
        typed["reading"] = reading = Reading(**content["reading"] | {"rules": Rules(**content["reading"]["rules"])})
        reading.channel_ranges = [(float(low), float(high)) for low, high in reading.channel_ranges]
        return Preprocessing(**{**content, **typed, "shape": tuple(content["shape"])})

    def range_for(self, arrays: list[np.ndarray], origin: str) -> Range:
        """Black and white for new arrays of one number type: as in training, wherever that can be meant."""
        kind = number_type(arrays[0])
        stored = self.pixel_ranges.get(kind)
        is_measured = kind == "integer" and self.reading.rules.measures_depth  # so a brighter plate must stay brighter
        if stored is not None and (is_measured or not any(_on_another_scale(array, stored) for array in arrays)):
            if not holds(stored, arrays):
                limits = f"{stored[0]:g} to {stored[1]:g}"
                _warn(f"{origin} has pixels outside the run's range of {limits}, which the model sees as clipped")
            return stored
        inferred = usual_range(arrays)
        if stored is not None or inferred != USUAL_RANGES[kind]:
            _warn(f"{origin} is not stored like the training data, and is read as {inferred[0]:g} to {inferred[1]:g}")
        return inferred

    def difference(self, items: Tensor) -> str | None:
        """The first measurement in which most of these items lie far from all the training items, in words."""
        for name, values in measure_appearance(items).items():
            low, high = self.appearance.get(name, (-np.inf, np.inf))
            slack, typical = max((high - low) / 2, DARK * self.is_images), float(values.median())
            if not low - slack <= typical <= high + slack:
                remedy = "whether it is inverted, and its --pixel-range" if self.is_images else "its units"
                if name == "background" and typical > 0.5 > high:
                    remedy = "whether its light background should be inverted"
                return f"its {name} is {typical:.3g}, where that had {low:.3g} to {high:.3g}. Check {remedy}"
        return None

    def warn_if_unlike(self, items: Tensor, origin: str) -> None:
        if difference := self.difference(items):
            warnings.warn(f"{origin} looks unlike the training data: {difference}", stacklevel=2)


def measure_appearance(items: Tensor) -> dict[str, Tensor]:
    """A few numbers for each float item, which show a wrong range, polarity or unit."""
    flat = items.flatten(1)
    if items.ndim == 2:
        return {"mean value": flat.mean(1), "size": flat.norm(dim=1)}
    return {"background": border_level(items), "brightness": flat.mean(1), "contrast": flat.std(1)}


def border_pixels(images: Tensor) -> Tensor:
    """The brightness along each image's edges."""
    grey = images.mean(1)
    return torch.cat([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], 1)


def border_level(images: Tensor) -> Tensor:
    return border_pixels(images).median(1).values


def padding_for(items: Tensor) -> str:
    return "border" if items.ndim == 4 and border_level(items).median() >= DARK else "zeros"


def _on_another_scale(array: np.ndarray, stored: Range) -> bool:
    """Whether most images overshoot the range so far that clipping would leave nothing of them."""
    (black, white), axes = stored, tuple(range(1, array.ndim))
    brightest, darkest = np.median(array.max(axes)), np.median(array.min(axes))
    return bool(brightest > white + (white - black) or darkest < black - (white - black) / 2)


def _warn(problem: str) -> None:
    warnings.warn(f"{problem}; --pixel-range chooses black and white", stacklevel=3)


class Scaling(nn.Module):
    """An affine map that normalises vectors and is undone on decoding. It leaves images alone."""

    mean: Tensor
    matrix: Tensor
    undo_matrix: Tensor

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        size = shape[0] if len(shape) == 1 else 0
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("matrix", torch.eye(size))
        self.register_buffer("undo_matrix", torch.eye(size))

    def fit(self, vectors: Tensor, method: str, latents: int, view_noise: Tensor) -> None:
        """Fit it to vectors (N, D). `view_noise` holds the differences (M, D) between some of them and their views."""
        if method == "none":
            return
        vectors = vectors.double()
        std = vectors.std(0, correction=0)
        std = torch.where(std > 1e-6 * vectors.abs().amax(0), std, 1.0)
        matrix = torch.diag(1 / std)
        if method in ("whiten", "damped"):
            values, directions = torch.linalg.eigh(torch.atleast_2d((vectors / std).T.cov(correction=0)))
            values, directions = values.flip(0), directions.flip(1)
            # Whitening would blow up directions beyond the latents, and those in which the views are mostly noise.
            noise = (view_noise.double() / std @ directions).square().mean(0)
            drowned = noise[values < DROWNED * noise]
            least = values[:latents][-1].clamp_min(1e-6)
            if method == "damped" and 0 < len(drowned) < len(values):
                least = least.clamp_min(DROWNED * drowned.max())
            if method == "damped" and noise.any():  # a faint direction, once scaled up, can take a wide one's latent
                least = least.clamp_min(FAINT * values[0])
            matrix = matrix @ directions / values.clamp_min(least).sqrt()
        self.mean.copy_(vectors.mean(0))
        self.matrix.copy_(matrix)
        self.undo_matrix.copy_(matrix.inverse())

    def forward(self, items: Tensor) -> Tensor:
        return (items - self.mean) @ self.matrix if len(self.mean) else items

    def standardised(self, items: Tensor) -> Tensor:
        """Scaled items back in the data's own columns, but free of their units, up to an offset."""
        return items @ functional.normalize(self.undo_matrix, dim=0, eps=1e-30) if len(self.mean) else items

    def undo(self, items: Tensor) -> Tensor:
        return items @ self.undo_matrix + self.mean if len(self.mean) else items
