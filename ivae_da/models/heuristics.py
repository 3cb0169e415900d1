"""What a few float images show of the whole set, for the defaults."""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.data.preprocessing import border_level

ALIKE = 0.6
LOPSIDED = 0.08
ALIGNED, BY_CHANCE = 0.015, 5  # of a harmonic's power, which the images share; and over their count, what chance adds
HARMONICS = 6
FAINT, FULL, MOST_SHADED = 0.15, 0.8, 0.75  # of an image's strongest ink; and of its ink, the share that lies between


def are_colours(images: Tensor) -> bool:
    """Red, green and blue show much the same picture. Stains and contrasts do not."""
    planes = functional.normalize((images - images.mean((2, 3), keepdim=True)).flatten(2), dim=2)
    return bool((planes @ planes.mT).amin((1, 2)).median() > ALIKE)


def has_top(images: Tensor) -> bool:
    """A scene or a face is more like one of its mirror images than the other. A cell on a slide is not."""
    grey = images.mean(1) - images.mean((1, 2, 3))[:, None, None]
    across, down = (functional.cosine_similarity(grey.flatten(1), grey.flip(axis).flatten(1)) for axis in (2, 1))
    return bool((across - down).mean().abs() - (across - down).std() / len(grey) ** 0.5 > LOPSIDED)


def lie_at_any_angle(images: Tensor) -> bool:
    """Whether the objects have no common direction, as cells have none and characters have.

    Each angular harmonic of an object's ink turns with it, so over objects at all angles its mean is zero.
    """
    ink = (images.mean(1) - border_level(images)[:, None, None]).abs().flatten(1) + 1e-9
    places = torch.complex(*torch.cartesian_prod(*(torch.arange(side).float() for side in images.shape[2:])).T)
    offsets = places - (ink * places).sum(1, keepdim=True) / ink.sum(1, keepdim=True)
    weights = functional.normalize(ink * offsets.abs().square(), p=1)
    harmonics = torch.stack([(weights * offsets.sgn() ** order).sum(1) for order in range(1, HARMONICS + 1)], 1)
    shared = harmonics.mean(0).abs().square() / harmonics.abs().square().mean(0).clamp_min(1e-6)
    return bool(shared.max() < min(ALIGNED + BY_CHANCE / len(images), 4 * ALIGNED))


def is_shaded(images: Tensor) -> bool:
    """Whether what stands out from the background has shades of its own, as a stained cell has and a mask has not."""
    ink = (images.mean(1) - border_level(images).median()).abs()
    ink = ink / ink.amax((1, 2), keepdim=True).clamp_min(1e-6)
    return bool(((ink > FAINT) & (ink < FULL)).sum() > MOST_SHADED * (ink > FAINT).sum())
