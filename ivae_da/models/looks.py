"""What a few float images show of the whole set, for the defaults."""

from torch import Tensor
from torch.nn import functional

from ivae_da.data.preprocessing import border_level

ALIKE = 0.6
LOPSIDED = 0.08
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


def is_shaded(images: Tensor) -> bool:
    """Whether what stands out from the background has shades of its own, as a stained cell has and a mask has not."""
    ink = (images.mean(1) - border_level(images).median()).abs()
    ink = ink / ink.amax((1, 2), keepdim=True).clamp_min(1e-6)
    return bool(((ink > FAINT) & (ink < FULL)).sum() > MOST_SHADED * (ink > FAINT).sum())
