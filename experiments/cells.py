"""Generated cells, and bad crops planted among good ones."""

import numpy as np
import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.data.preprocessing import border_level
from ivae_da.images import blurred

LOBES = np.array([0, 3, 4, 5])  # of the first four kinds. The next four are the same with a hole
HOLE_RADIUS = 0.2
FAULTS = ("blank", "saturated", "blurred", "noise", "cut off", "two objects", "another set")


def cells(
    count: int, seed: int = 0, kinds: int = 1, widths: np.ndarray | float = 1.0, side: int = 24
) -> tuple[np.ndarray, np.ndarray]:
    """Return uint8 images (count, side, side) of blobs that vary in place, size and outline, and their kinds (count,).

    `widths` stretches the blobs sideways, by one factor or by one for each.
    """
    random = np.random.default_rng(seed)
    kind = np.arange(count) % kinds

    def jitter(spread: float) -> np.ndarray:
        return random.normal(0, spread, (count, 1, 1))

    line = np.linspace(-1, 1, side)
    y, x = np.meshgrid(line, line, indexing="ij")
    x = (x - jitter(0.05)) / np.exp(jitter(0.07)) / np.reshape(widths, (-1, 1, 1))
    y = (y - jitter(0.05)) / np.exp(jitter(0.07))
    angle, radius = np.arctan2(y, x), np.hypot(x, y)

    lobes = LOBES[kind % len(LOBES), None, None]
    lobing = np.where(lobes > 0, 0.3 * np.cos(lobes * angle), 0)
    wobble = sum(jitter(0.025) * wave(frequency * angle) for frequency in (2, 3, 4) for wave in (np.cos, np.sin))
    outline = 0.55 * (1 + lobing + wobble)
    has_hole = kind[:, None, None] >= len(LOBES)
    depth = np.minimum(outline - radius, np.where(has_hole, radius - HOLE_RADIUS, 1))  # negative outside the blob
    return np.rint(255 / (1 + np.exp(-30 * depth))).astype(np.uint8), kind


def shifted(image: Tensor, share: float) -> Tensor:
    """Move an image (C, H, W) sideways by a share of its width."""
    return Policy("none", "border").apply(image[None], {"translate_x": torch.tensor([share])})[0]


def with_faults(images: Tensor, strangers: Tensor, share: float = 0.02, seed: int = 0) -> tuple[Tensor, np.ndarray]:
    """Spoil a share of the float images (N, C, H, W), with each of the `FAULTS` in turn.

    Return the new images, and the name (N,) of each one's fault, which is empty for a good one. The fault "another
    set" takes its image from `strangers`.
    """
    images = images.clone()
    side = images.shape[-1]
    background = float(border_level(images).median())
    generator = torch.Generator().manual_seed(seed)

    def spoiled(row: int, fault: str) -> Tensor:
        image = images[row]
        if fault == "blank":
            return torch.full_like(image, background)
        if fault == "saturated":
            return (3 * image + 0.4).clamp(0, 1)
        if fault == "blurred":
            return blurred(image[None], 2 / side if side < 32 else 0.06)[0]
        if fault == "noise":
            return (image + 0.25 * torch.randn(image.shape, generator=generator)).clamp(0, 1)
        if fault == "cut off":
            return shifted(image, 0.45)
        if fault == "two objects":
            overlay = torch.maximum if background < 0.5 else torch.minimum
            return overlay(shifted(image, -0.22), shifted(images[row - 1], 0.22))
        return strangers[row % len(strangers)]

    faults = np.full(len(images), "", object)
    rows = torch.randperm(len(images), generator=generator)[: round(share * len(images))]
    for place, row in enumerate(rows.tolist()):
        fault = FAULTS[place % len(FAULTS)]
        images[row] = spoiled(row, fault)
        faults[row] = fault
    return images, faults
