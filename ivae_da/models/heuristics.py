"""Image heuristics, from which the defaults follow. Each judges a set by a few images (N, C, H, W) in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.data.preprocessing import border_level

COLOUR_CORRELATION = 0.6  # channels are colours if, in the typical image, the least alike two correlate above this
MIRROR_GAP = 0.08  # images have a top if their likenesses to their two mirror images differ by more than this

HARMONICS = 6  # the angular harmonics 1 to 6 are tested, so objects of up to sixfold symmetry show their direction
ALIGNED_SHARE = 0.015  # objects have a common direction if the images share this much of a harmonic's power
CHANCE_ALLOWANCE = 5  # N images at random angles share 1 / N of the power, so this many times that is allowed on top
MOST_ALLOWED_SHARE = 4 * ALIGNED_SHARE  # however few the images are

FAINT_INK = 0.15  # of an image's strongest ink; anything weaker is background
FULL_INK = 0.8  # of an image's strongest ink; what lies between faint and full is a shade
MOST_SHADES_IN_LINE_ART = 0.75  # of the pixels with ink; soft edges give line art and masks some shades too


def are_colours(images: Tensor) -> bool:
    """Return whether the channels show much the same picture, as red, green and blue do and as stains do not."""
    centred = images - images.mean((2, 3), keepdim=True)
    channels = functional.normalize(centred.flatten(2), dim=2)
    lowest_correlations = (channels @ channels.mT).amin((1, 2))
    return bool(lowest_correlations.median() > COLOUR_CORRELATION)


def has_top(images: Tensor) -> bool:
    """Return whether the images have a top, as scenes and faces have and as cells on a slide have not.

    Such an image is more like one of its two mirror images than like the other.
    """
    grey = images.mean(1) - images.mean((1, 2, 3))[:, None, None]
    like_left_right = functional.cosine_similarity(grey.flatten(1), grey.flip(2).flatten(1))
    like_upside_down = functional.cosine_similarity(grey.flatten(1), grey.flip(1).flatten(1))
    gaps = like_left_right - like_upside_down
    standard_error = gaps.std() / len(gaps) ** 0.5
    return bool(gaps.mean().abs() - standard_error > MIRROR_GAP)


def lie_at_any_angle(images: Tensor) -> bool:
    """Return whether the objects have no common direction, as cells have none and characters have.

    Each angular harmonic of an object's ink turns with it, so over objects at all angles its mean is zero.
    """
    harmonics = _angular_harmonics(images)
    shared_power = harmonics.mean(0).abs().square() / harmonics.abs().square().mean(0).clamp_min(1e-6)
    allowed = min(ALIGNED_SHARE + CHANCE_ALLOWANCE / len(images), MOST_ALLOWED_SHARE)
    return bool(shared_power.max() < allowed)


def _angular_harmonics(images: Tensor) -> Tensor:
    """Return the complex harmonics (N, HARMONICS) of each image's ink about its centre, with far ink weighing most."""
    ink = (images.mean(1) - border_level(images)[:, None, None]).abs().flatten(1) + 1e-9
    height, width = images.shape[2:]
    rows, columns = torch.cartesian_prod(torch.arange(height).float(), torch.arange(width).float()).T
    places = torch.complex(rows, columns)
    centres = (ink * places).sum(1, keepdim=True) / ink.sum(1, keepdim=True)
    offsets = places - centres
    weights = functional.normalize(ink * offsets.abs().square(), p=1)
    return torch.stack([(weights * offsets.sgn() ** order).sum(1) for order in range(1, HARMONICS + 1)], 1)


def is_shaded(images: Tensor) -> bool:
    """Return whether the objects have shades of their own, as a stained cell has and as a mask has not."""
    ink = (images.mean(1) - border_level(images).median()).abs()
    ink = ink / ink.amax((1, 2), keepdim=True).clamp_min(1e-6)
    is_ink = ink > FAINT_INK
    is_shade = is_ink & (ink < FULL_INK)
    return bool(is_shade.sum() > MOST_SHADES_IN_LINE_ART * is_ink.sum())
