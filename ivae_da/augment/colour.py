"""The terms that leave the geometry alone. The policy adds the noise last, from its own generator."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.term import Recolour, Term
from ivae_da.data.pixels import grey

BLUR_SIGMA, BLUR_RADIUS = 1.0, 2


def _contrast(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(grey(images).mean((1, 2, 3), keepdim=True), images, factor)


def _saturation(images: Tensor, factor: Tensor) -> Tensor:
    return torch.lerp(grey(images), images, factor)


def _thicken(images: Tensor, pixels: Tensor) -> Tensor:
    """Move every edge outwards. The ink is whatever differs from the corners, and the slope passes no gradient."""
    still = images.detach()
    padded = functional.pad(still, [1] * 4, "replicate")
    slope = torch.hypot(padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1])
    corners = still[..., :: still.shape[2] - 1, :: still.shape[3] - 1].mean((1, 2, 3), keepdim=True)
    return torch.addcmul(images, slope, pixels / 2 * (still.mean((1, 2, 3), keepdim=True) - corners).sign()).clamp(0, 1)


def _turn(images: Tensor, turns: Tensor) -> Tensor:
    """Rotate each colour about the grey axis; a third of a turn takes red to green."""
    angle, level = 2 * math.pi * turns, images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return level + angle.cos() * (images - level) + angle.sin() * across


def _grayscale(images: Tensor, on: Tensor) -> Tensor:
    """Take the colour out."""
    return torch.lerp(images, grey(images), on)


def _blur(images: Tensor, on: Tensor) -> Tensor:
    """A small Gaussian blur."""
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, dtype=images.dtype, device=images.device)
    line = (-0.5 * (offsets / BLUR_SIGMA) ** 2).softmax(0)
    kernel = line.outer(line).expand(images.shape[1], 1, -1, -1)
    blurred = functional.conv2d(functional.pad(images, [BLUR_RADIUS] * 4, "reflect"), kernel, groups=len(kernel))
    return torch.lerp(images, blurred, on)


RECOLOURS: list[Term] = [
    Recolour(name="thickness", bounds=(-3, 3), effect=_thicken, linear=False),
    Recolour(name="brightness", neutral=1.0, least=0.0, effect=torch.mul, inverse=torch.reciprocal),
    Recolour(name="contrast", neutral=1.0, least=0.0, effect=_contrast, inverse=torch.reciprocal),
    Recolour(
        name="saturation", neutral=1.0, least=0.0, needs_colour=True, effect=_saturation, inverse=torch.reciprocal
    ),
    Recolour(name="hue", effect=_turn, needs_colour=True),
    Recolour(name="grayscale", switch=True, effect=_grayscale, inverse=None),
    Recolour(name="blur", switch=True, effect=_blur, inverse=None),
    Term(name="noise", bounds=(0, math.inf), inverse=None),
]
