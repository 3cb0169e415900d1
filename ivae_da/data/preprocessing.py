"""How stored values become a model's items. This is fitted once, on the training data, and a run keeps it."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data.ranges import USUAL_RANGES, Range, holds, number_type, usual_range
from ivae_da.data.rules import Rule

DARK = 0.05  # a background below this level counts as black
LIGHT = 0.5  # and one above this level as light
APPEARANCE_ITEMS = 4096  # training items whose appearance is measured

# Damped whitening does not scale up a direction of vectors whose variance is
DROWNED = 9  # under this many times that of the views' noise,
FAINT = 0.01  # or under this share of the widest direction's.


@dataclass(kw_only=True)
class Reading:
    """What the readers decided about some data.

    Attributes:
        scale: The factor by which the images were resized, unless they were stretched from several sizes.
        mixed_sizes: Whether the images differed in size, so that the scale is all that keeps their sizes apart.
        channels: The names of the channels, if each had a file of its own.
        channel_ranges: Black and white for each channel, if they differ.
        guessed_labels: Whether the labels are a column that nobody named as such.
        rules: Whether each rule of reading was followed. Any that is not listed was.
    """

    scale: float | None = None
    mixed_sizes: bool = False
    channels: list[str] = field(default_factory=list)
    channel_ranges: list[Range] = field(default_factory=list)
    guessed_labels: bool = False
    rules: dict[Rule, bool] = field(default_factory=dict)

    def follows(self, rule: Rule) -> bool:
        """Return whether this rule of reading is in force."""
        return self.rules.get(rule, True)

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Reading":
        """Rebuild it from what config.json holds."""
        typed: dict[str, Any] = {
            "channel_ranges": [(float(low), float(high)) for low, high in content.get("channel_ranges", [])],
            "rules": {Rule(name): is_followed for name, is_followed in content["rules"].items()},
        }
        return Reading(**(content | typed))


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
        reading: What else the readers decided.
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
        """Whether the items are images, and not vectors."""
        return len(self.shape) == 3

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Preprocessing":
        """Rebuild it from what config.json holds, where tuples have become lists."""
        typed: dict[str, Any] = {"shape": tuple(content["shape"]), "reading": Reading.from_dict(content["reading"])}
        for key in ("pixel_ranges", "appearance"):
            typed[key] = {name: (float(low), float(high)) for name, (low, high) in content[key].items()}
        return Preprocessing(**(content | typed))

    def range_for(self, arrays: list[np.ndarray], origin: str) -> Range:
        """Return black and white for new arrays of one number type: those of training, wherever that can be meant."""
        stored_as = number_type(arrays[0])
        trained = self.pixel_ranges.get(stored_as)
        # A camera's range was measured on the training data, and a brighter plate must stay brighter.
        is_binding = stored_as == "integer" and self.reading.follows(Rule.KEEP_INTEGER_RANGE)
        if trained is not None and (is_binding or not any(_is_on_another_scale(array, trained) for array in arrays)):
            if not holds(trained, arrays):
                limits = f"{trained[0]:g} to {trained[1]:g}"
                _warn(f"{origin} has pixels outside the run's range of {limits}, which the model sees as clipped")
            return trained
        inferred = usual_range(arrays)
        if trained is not None or inferred != USUAL_RANGES[stored_as]:
            _warn(f"{origin} is not stored like the training data, and is read as {inferred[0]:g} to {inferred[1]:g}")
        return inferred

    def difference(self, items: Tensor) -> str | None:
        """Describe the first measurement in which most of these items (N, ...) lie far from all the training items."""
        least_slack = DARK if self.is_images else 0.0
        for name, values in measure_appearance(items).items():
            low, high = self.appearance.get(name, (-np.inf, np.inf))
            slack = max((high - low) / 2, least_slack)
            typical = float(values.median())
            if not low - slack <= typical <= high + slack:
                remedy = "whether it is inverted, and its --pixel-range" if self.is_images else "its units"
                if name == "background" and typical > LIGHT > high:
                    remedy = "whether its light background should be inverted"
                return f"its {name} is {typical:.3g}, where that had {low:.3g} to {high:.3g}. Check {remedy}"
        return None

    def warn_if_unlike(self, items: Tensor, origin: str) -> None:
        """Warn if these items (N, ...) look unlike the training data."""
        if difference := self.difference(items):
            warnings.warn(f"{origin} looks unlike the training data: {difference}", stacklevel=2)


def measure_appearance(items: Tensor) -> dict[str, Tensor]:
    """Return a few measurements (N,) of float items (N, ...), which show a wrong range, polarity or unit."""
    flat = items.flatten(1)
    if items.ndim == 2:
        return {"mean value": flat.mean(1), "size": flat.norm(dim=1)}
    return {"background": border_level(items), "brightness": flat.mean(1), "contrast": flat.std(1)}


def border_pixels(images: Tensor) -> Tensor:
    """Return the brightness (N, 2H + 2W) along the edges of images (N, C, H, W)."""
    grey = images.mean(1)
    return torch.cat([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], 1)


def border_level(images: Tensor) -> Tensor:
    """Return the median brightness (N,) along the edges of images (N, C, H, W)."""
    return border_pixels(images).median(1).values


def padding_for(items: Tensor) -> str:
    """Return how a warp should fill what it uncovers: "zeros" on a black background, and else "border"."""
    return "border" if items.ndim == 4 and border_level(items).median() >= DARK else "zeros"


def _is_on_another_scale(array: np.ndarray, trained: Range) -> bool:
    """Return whether most images overshoot the range so far that clipping would leave nothing of them."""
    black, white = trained
    axes = tuple(range(1, array.ndim))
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
        std = torch.where(std > 1e-6 * vectors.abs().amax(0), std, 1.0)  # a constant column is only centred
        matrix = torch.diag(1 / std)
        if method in ("whiten", "damped"):
            variances, directions = torch.linalg.eigh(torch.atleast_2d((vectors / std).T.cov(correction=0)))
            variances, directions = variances.flip(0), directions.flip(1)  # widest first
            floor = variances[:latents][-1].clamp_min(1e-6)  # directions beyond the latents are not blown up
            if method == "damped":
                noise = (view_noise.double() / std @ directions).square().mean(0)
                floor = _damped_floor(floor, variances, noise)
            matrix = matrix @ directions / variances.clamp_min(floor).sqrt()
        self.mean.copy_(vectors.mean(0))
        self.matrix.copy_(matrix)
        self.undo_matrix.copy_(matrix.inverse())

    def forward(self, items: Tensor) -> Tensor:
        """Normalise vectors (..., D)."""
        return (items - self.mean) @ self.matrix if len(self.mean) else items

    def standardised(self, items: Tensor) -> Tensor:
        """Map scaled vectors (..., D) back to the data's own columns, but free of their units and their offset."""
        return items @ functional.normalize(self.undo_matrix, dim=0, eps=1e-30) if len(self.mean) else items

    def undo(self, items: Tensor) -> Tensor:
        """Map scaled vectors (..., D) back to the data's own columns and units."""
        return items @ self.undo_matrix + self.mean if len(self.mean) else items


def _damped_floor(floor: Tensor, variances: Tensor, noise: Tensor) -> Tensor:
    """Raise the least variance by which whitening divides, given each direction's variance and noise (D,)."""
    drowned = noise[variances < DROWNED * noise]
    if 0 < len(drowned) < len(variances):
        floor = floor.clamp_min(DROWNED * drowned.max())
    if noise.any():  # a faint direction, once scaled up, can take a wide one's latent
        floor = floor.clamp_min(FAINT * variances[0])
    return floor
