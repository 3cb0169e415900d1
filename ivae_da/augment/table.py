"""Every term of a policy, in the order in which they are applied: those that move pixels, then those that do not."""

import math
from collections.abc import Container
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.elastic import deform
from ivae_da.augment.term import Places, Recolour, Term, Uniform, Warp
from ivae_da.images import grey


def _horizontal(places: Places, on: Tensor) -> Places:
    """Mirror the image, left to right or top to bottom."""
    return places.at(x=places.x * (1 - 2 * on))


def _vertical(places: Places, on: Tensor) -> Places:
    return places.at(y=places.y * (1 - 2 * on))


def _crop(places: Places, share: Tensor, across: Tensor, down: Tensor) -> Places:
    """Keep a share of each side, at a uniform place, and enlarge it to full size."""
    slack = (1 - share) / 2 * places.one
    return places.at(places.x * share + across * places.width * slack, places.y * share + down * places.height * slack)


CROP_PLACE = {"crop_x": Uniform(-1, 1), "crop_y": Uniform(-1, 1)}


def _level(places: Places) -> Tensor:
    """From -1 at the top edge to 1 at the bottom, and no further."""
    return (places.y * (2 / places.height)).clamp(-1, 1)


def _bend(places: Places, share: Tensor) -> Places:
    """The top and bottom edges move right by a share of the width, and the middle stays."""
    return places.at(x=places.x - share * places.width * _level(places).square())


def _taper(places: Places, amount: Tensor) -> Places:
    """The top edge widens by exp(amount), and the bottom edge narrows as much."""
    return places.at(x=places.x * (amount * _level(places)).exp())


def _waist(places: Places, share: Tensor) -> Places:
    """The middle row moves down by a share of the height, and the edges stay, so the top half grows."""
    level, moved = _level(places), 2 * share
    return places.at(y=places.y + ((level - moved) / (1 - moved * level) - level) * (places.height / 2))


def _zoom(places: Places, factor: Tensor) -> Places:
    """Enlarge the image by a factor."""
    return places.at(places.x / factor, places.y / factor)


def _widen(places: Places, factor: Tensor) -> Places:
    """Widen or heighten the image by a factor."""
    return places.at(x=places.x / factor)


def _heighten(places: Places, factor: Tensor) -> Places:
    return places.at(y=places.y / factor)


def _lean(places: Places, degrees: Tensor) -> Places:
    """Lean the top to the right, or lift the right side, by an angle in degrees."""
    return places.at(x=places.x + degrees.deg2rad().tan() * places.y)


def _lift(places: Places, degrees: Tensor) -> Places:
    return places.at(y=places.y + degrees.deg2rad().tan() * places.x)


def _rotate(places: Places, degrees: Tensor) -> Places:
    """Turn the image anticlockwise, in degrees."""
    angle = degrees.deg2rad()
    cos, sin = angle.cos(), angle.sin()
    return places.at(cos * places.x - sin * places.y, sin * places.x + cos * places.y)


def _right(places: Places, share: Tensor) -> Places:
    """Move the image right or down, by a share of its side."""
    return places.at(x=places.x - share * places.width * places.one)


def _down(places: Places, share: Tensor) -> Places:
    return places.at(y=places.y - share * places.height * places.one)


WARPS: list[Term] = [
    Warp(name="hflip", switch=True, effect=_horizontal, inverse=torch.clone),
    Warp(name="vflip", switch=True, effect=_vertical, inverse=torch.clone),
    Warp(name="crop", neutral=1.0, bounds=(0.01, 1), effect=_crop, inverse=None, companions=CROP_PLACE),
    Warp(name="elastic", bounds=(0, 2), least=0.0, effect=deform, inverse=None, affine=False),
    Warp(name="waist", unit="share of the height", bounds=(-0.45, 0.45), effect=_waist, affine=False),
    Warp(name="taper", bounds=(-3, 3), effect=_taper, affine=False),
    Warp(name="bend", unit="share of the width", bounds=(-1, 1), effect=_bend, affine=False),
    Warp(name="zoom", neutral=1.0, bounds=(0.01, 100), effect=_zoom, inverse=torch.reciprocal),
    Warp(name="stretch_x", neutral=1.0, bounds=(0.01, 100), effect=_widen, inverse=torch.reciprocal),
    Warp(name="stretch_y", neutral=1.0, bounds=(0.01, 100), effect=_heighten, inverse=torch.reciprocal),
    Warp(name="shear_x", unit="degrees", bounds=(-80, 80), effect=_lean),
    Warp(name="shear_y", unit="degrees", bounds=(-80, 80), effect=_lift),
    Warp(name="rotate", unit="degrees", effect=_rotate),
    Warp(name="translate_x", unit="pixels", bounds=(-1, 1), effect=_right),
    Warp(name="translate_y", unit="pixels", bounds=(-1, 1), effect=_down),
]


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


def _restain(images: Tensor, on: Tensor) -> Tensor:
    """Take on the balance of the channels from an image elsewhere in the batch, so stains vary as the data's do."""
    balance = images.mean((2, 3), keepdim=True).clamp_min(0) + 0.01
    balance = balance / balance.mean(1, keepdim=True)
    return torch.lerp(images, images * balance.roll(len(images) // 2, 0) / balance, on)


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
    Recolour(name="thickness", unit="pixels", bounds=(-3, 3), effect=_thicken, linear=False),
    Recolour(name="stain", switch=True, effect=_restain, inverse=None, linear=False),
    Recolour(name="brightness", neutral=1.0, least=0.0, effect=torch.mul, inverse=torch.reciprocal),
    Recolour(name="contrast", neutral=1.0, least=0.0, effect=_contrast, inverse=torch.reciprocal),
    Recolour(
        name="saturation", neutral=1.0, least=0.0, needs_colour=True, effect=_saturation, inverse=torch.reciprocal
    ),
    Recolour(name="hue", unit="turns", effect=_turn, needs_colour=True),
    Recolour(name="grayscale", switch=True, effect=_grayscale, inverse=None),
    Recolour(name="blur", switch=True, effect=_blur, inverse=None),
    Term(name="noise", bounds=(0, math.inf), inverse=None),
]


DEFORM = Term(name="deform", bounds=(0, 1), inverse=None, linear=False)
TERMS: list[Term] = [DEFORM, *WARPS, *RECOLOURS]
SHORTHANDS = {
    "translate": ("translate_x", "translate_y"),
    "shear": ("shear_x", "shear_y"),
    "stretch": ("stretch_x", "stretch_y"),
    "flip": ("hflip",),
    "jitter": ("brightness", "contrast", "saturation"),
}

Kind = TypeVar("Kind", bound=Term)


def terms_among(names: Container[str], kind: type[Kind]) -> list[Kind]:
    """The named terms of one kind, in the table's order."""
    return [term for term in TERMS if term.name in names and isinstance(term, kind)]


def neutral_values(kind: type[Term] = Term) -> dict[str, float]:
    """Every parameter of one kind, with the value at which it does nothing."""
    return {
        name: value
        for term in TERMS
        if isinstance(term, kind)
        for name, value in {term.name: term.neutral, **dict.fromkeys(term.companions, 0.0)}.items()
    }
