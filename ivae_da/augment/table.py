"""Every term of a policy, in the order in which they are applied: those that move pixels, then those that do not.

A warp's docstring says what happens to the image. Its code does the inverse, because it maps each pixel of the view
to the place that the pixel reads from. To enlarge an image, for example, it divides the places by the factor.
"""

import math
from collections.abc import Container
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.elastic import deform
from ivae_da.augment.term import Places, Recolour, Term, Uniform, Warp
from ivae_da.images import corner_pixels, grey


def _flip_horizontally(places: Places, on: Tensor) -> Places:
    """Mirror the image from left to right where `on` is 1."""
    return places.at(x=places.x * (1 - 2 * on))


def _flip_vertically(places: Places, on: Tensor) -> Places:
    """Mirror the image from top to bottom where `on` is 1."""
    return places.at(y=places.y * (1 - 2 * on))


def _crop(places: Places, share: Tensor, across: Tensor, down: Tensor) -> Places:
    """Keep a share of each side, and enlarge it to full size. `across` and `down` place the window, from -1 to 1."""
    slack = (1 - share) / 2 * places.one
    return places.at(places.x * share + across * places.width * slack, places.y * share + down * places.height * slack)


CROP_PLACE = {"crop_x": Uniform(-1, 1), "crop_y": Uniform(-1, 1)}  # a crop lies anywhere inside the image


def _relative_y(places: Places) -> Tensor:
    """Return y on a scale from -1 at the top edge to 1 at the bottom edge, clamped to that range."""
    return (places.y * (2 / places.height)).clamp(-1, 1)


def _bend(places: Places, share: Tensor) -> Places:
    """Move the top and bottom edges right by a share of the width, while the middle stays."""
    return places.at(x=places.x - share * places.width * _relative_y(places).square())


def _taper(places: Places, amount: Tensor) -> Places:
    """Widen the top edge by the factor exp(amount), and narrow the bottom edge as much."""
    return places.at(x=places.x * (amount * _relative_y(places)).exp())


def _waist(places: Places, share: Tensor) -> Places:
    """Move the middle row down by a share of the height, while the edges stay, so that the top half grows."""
    y = _relative_y(places)
    middle = 2 * share
    source_y = (y - middle) / (1 - middle * y)  # takes `middle` to 0, and keeps -1 and 1
    return places.at(y=places.y + (source_y - y) * (places.height / 2))


def _zoom(places: Places, factor: Tensor) -> Places:
    """Enlarge the image by a factor."""
    return places.at(places.x / factor, places.y / factor)


def _widen(places: Places, factor: Tensor) -> Places:
    """Widen the image by a factor."""
    return places.at(x=places.x / factor)


def _heighten(places: Places, factor: Tensor) -> Places:
    """Heighten the image by a factor."""
    return places.at(y=places.y / factor)


def _lean(places: Places, degrees: Tensor) -> Places:
    """Shear the image so that its top leans to the right by an angle."""
    return places.at(x=places.x + degrees.deg2rad().tan() * places.y)


def _lift(places: Places, degrees: Tensor) -> Places:
    """Shear the image so that its right side rises by an angle."""
    return places.at(y=places.y + degrees.deg2rad().tan() * places.x)


def _rotate(places: Places, degrees: Tensor) -> Places:
    """Turn the image anticlockwise by an angle."""
    angle = degrees.deg2rad()
    cos, sin = angle.cos(), angle.sin()
    return places.at(cos * places.x - sin * places.y, sin * places.x + cos * places.y)


def _move_right(places: Places, share: Tensor) -> Places:
    """Move the image right by a share of its width."""
    return places.at(x=places.x - share * places.width * places.one)


def _move_down(places: Places, share: Tensor) -> Places:
    """Move the image down by a share of its height."""
    return places.at(y=places.y - share * places.height * places.one)


WARPS: list[Term] = [
    Warp(name="hflip", switch=True, effect=_flip_horizontally, inverse=torch.clone),
    Warp(name="vflip", switch=True, effect=_flip_vertically, inverse=torch.clone),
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
    Warp(name="translate_x", unit="pixels", bounds=(-1, 1), effect=_move_right),
    Warp(name="translate_y", unit="pixels", bounds=(-1, 1), effect=_move_down),
]


BLUR_SIGMA = 1.0  # the deviation of the term `blur`, in pixels
BLUR_RADIUS = 2  # the pixels that its kernel reaches to each side
STAIN_FLOOR = 0.01  # is added to each channel's mean, so that `stain` can divide by that of an empty channel


def _contrast(images: Tensor, factor: Tensor) -> Tensor:
    """Multiply each pixel's distance from the image's mean brightness by a factor."""
    return torch.lerp(grey(images).mean((1, 2, 3), keepdim=True), images, factor)


def _saturation(images: Tensor, factor: Tensor) -> Tensor:
    """Multiply each pixel's distance from its own grey by a factor."""
    return torch.lerp(grey(images), images, factor)


def _thicken(images: Tensor, pixels: Tensor) -> Tensor:
    """Move every edge of the ink outwards by so many pixels, and clip the result.

    To first order, that adds the image's slope times the distance. The ink may be lighter or darker than the corners.
    No gradient passes through the slope.
    """
    detached = images.detach()
    padded = functional.pad(detached, [1] * 4, "replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    twice_the_slope = torch.hypot(across, down)
    background = corner_pixels(detached).mean((1, 2, 3), keepdim=True)
    ink_sign = (detached.mean((1, 2, 3), keepdim=True) - background).sign()
    return torch.addcmul(images, twice_the_slope, pixels / 2 * ink_sign).clamp(0, 1)


def _turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Rotate each colour about the grey axis; a third of a turn takes red to green."""
    angle = 2 * math.pi * turns
    level = images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return level + angle.cos() * (images - level) + angle.sin() * across


def _restain(images: Tensor, on: Tensor) -> Tensor:
    """Give each image the balance of channels of another image in the batch, so that stains vary as the data's do."""
    balance = images.mean((2, 3), keepdim=True).clamp_min(0) + STAIN_FLOOR
    balance = balance / balance.mean(1, keepdim=True)
    borrowed = balance.roll(len(images) // 2, 0)
    return torch.lerp(images, images * borrowed / balance, on)


def _grayscale(images: Tensor, on: Tensor) -> Tensor:
    """Take the colour out where `on` is 1."""
    return torch.lerp(images, grey(images), on)


def _blur(images: Tensor, on: Tensor) -> Tensor:
    """Blur the image slightly with a Gaussian where `on` is 1."""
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
    Recolour(name="hue", unit="turns", effect=_turn_hue, needs_colour=True),
    Recolour(name="grayscale", switch=True, effect=_grayscale, inverse=None),
    Recolour(name="blur", switch=True, effect=_blur, inverse=None),
    Term(name="noise", bounds=(0, math.inf), inverse=None),
]


# `deform` and `noise` have no `effect`, because `Policy.apply` applies them itself.
DEFORM = Term(name="deform", bounds=(0, 1), inverse=None, linear=False)
TERMS: list[Term] = [DEFORM, *WARPS, *RECOLOURS]

# The names that a policy's text may use for one or more terms.
SHORTHANDS = {
    "translate": ("translate_x", "translate_y"),
    "shear": ("shear_x", "shear_y"),
    "stretch": ("stretch_x", "stretch_y"),
    "flip": ("hflip",),
    "jitter": ("brightness", "contrast", "saturation"),
}

TermType = TypeVar("TermType", bound=Term)


def terms_among(names: Container[str], term_type: type[TermType]) -> list[TermType]:
    """Return the named terms that are of a type (`Warp`, `Recolour`, or `Term` for all), in the table's order."""
    return [term for term in TERMS if term.name in names and isinstance(term, term_type)]


def neutral_values(term_type: type[Term] = Term) -> dict[str, float]:
    """Return the value at which each parameter does nothing, for the terms of a type and for their companions."""
    values = {}
    for term in TERMS:
        if isinstance(term, term_type):
            values[term.name] = term.neutral
            values |= dict.fromkeys(term.companions, 0.0)
    return values
