"""Plain operations on a batch of float images (B, C, H, W), which the models and the analyses share."""

import torch
from torch import Tensor
from torch.nn import functional

LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in the brightness


def grey(images: Tensor) -> Tensor:
    """Return the brightness (B, 1, H, W): the luma of three channels, and the mean of any other number."""
    if images.shape[1] == 1:
        return images
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    red, green, blue = images.split(1, 1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def corner_pixels(images: Tensor) -> Tensor:
    """Return the four corners (B, C, 2, 2) of each image, which are taken to show its background."""
    height, width = images.shape[2:]
    return images[..., :: height - 1, :: width - 1]


def ink_of(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Measure how far each part of an image lies from the level of its corners, on a coarser grid (B, *size)."""
    background = corner_pixels(images).mean((2, 3), keepdim=True)
    ink = (images - background).abs().mean(1, keepdim=True)
    return functional.interpolate(ink, size, mode="bilinear")[:, 0]


def blurred(items: Tensor, share: float, adjoint: bool = False) -> Tensor:
    """Blur images with a Gaussian whose deviation is this share of their side. Vectors (B, D) stay as they are.

    After a blur, moving a stroke counts for more than roughening its edge. `adjoint` applies the blur's transpose.
    """
    if items.ndim != 4 or not share:
        return items
    deviation = share * min(items.shape[2:])
    down = _blur_matrix(items.shape[2], deviation).to(items)
    across = _blur_matrix(items.shape[3], deviation).to(items)
    if adjoint:
        return down.T @ items @ across
    return down @ items @ across.T


def _blur_matrix(side: int, deviation: float) -> Tensor:
    """Return the matrix (side, side) that blurs a line of pixels. Each row sums to 1, so the borders do not darken."""
    offsets = torch.arange(side)[:, None] - torch.arange(side)
    return (-0.5 * (offsets / deviation) ** 2).softmax(1)
