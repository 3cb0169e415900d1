"""Generated cells, and bad crops planted among good ones."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.data.preprocessing import border_level
from ivae_da.images import blurred

FAULTS = ("blank", "saturated", "blurred", "noise", "cut off", "two objects", "another set")


def cells(
    count: int, seed: int = 0, kinds: int = 1, widths: np.ndarray | float = 1.0, side: int = 24
) -> tuple[np.ndarray, np.ndarray]:
    """Blobs of varying place, size and outline, and each one's kind. A kind has its own lobes, and may have a hole."""
    random, kind = np.random.default_rng(seed), np.arange(count) % kinds

    def varied(spread: float) -> np.ndarray:
        return random.normal(0, spread, (count, 1, 1))

    y, x = np.meshgrid(*[np.linspace(-1, 1, side)] * 2, indexing="ij")
    x, y = (
        (x - varied(0.05)) / np.exp(varied(0.07)) / np.reshape(widths, (-1, 1, 1)),
        (y - varied(0.05)) / np.exp(varied(0.07)),
    )
    angle, radius, own = np.arctan2(y, x), np.hypot(x, y), kind[:, None, None]
    lobes = np.array([0, 3, 4, 5])[own % 4]
    outline = 0.55 * (
        1
        + 0.3 * (lobes > 0) * np.cos(lobes * angle)
        + sum(varied(0.025) * wave(k * angle) for k in (2, 3, 4) for wave in (np.cos, np.sin))
    )
    inside = np.minimum(outline - radius, np.where(own >= 4, radius - 0.2, 1))
    return np.rint(255 / (1 + np.exp(-30 * inside))).astype(np.uint8), kind


def with_faults(images: Tensor, strangers: Tensor, share: float = 0.02, seed: int = 0) -> tuple[Tensor, np.ndarray]:
    """Float images with a share of them spoiled, and each one's fault, or no text for none."""
    images, faults, side = images.clone(), np.full(len(images), "", object), images.shape[-1]
    generator, level = torch.Generator().manual_seed(seed), float(border_level(images).median())

    def shifted(image: Tensor, by: float) -> Tensor:
        return Policy("none", "border").apply(image[None], {"translate_x": torch.tensor([by])})[0]

    spoilers: list[Callable[[Tensor, int], Tensor]] = [
        lambda image, _: torch.full_like(image, level),
        lambda image, _: (3 * image + 0.4).clamp(0, 1),
        lambda image, _: blurred(image[None], 2 / side if side < 32 else 0.06)[0],
        lambda image, _: (image + 0.25 * torch.randn(image.shape, generator=generator)).clamp(0, 1),
        lambda image, _: shifted(image, 0.45),
        lambda image, row: (torch.maximum if level < 0.5 else torch.minimum)(
            shifted(image, -0.22), shifted(images[row - 1], 0.22)
        ),
        lambda _, row: strangers[row % len(strangers)],
    ]
    for place, row in enumerate(
        torch.randperm(len(images), generator=generator)[: round(share * len(images))].tolist()
    ):
        images[row], faults[row] = spoilers[place % len(FAULTS)](images[row], row), FAULTS[place % len(FAULTS)]
    return images, faults
