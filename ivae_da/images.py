"""Plain operations on a batch of float images (B, C, H, W), which the models and the analyses share."""

import torch
from torch import Tensor
from torch.nn import functional

LUMA = (0.299, 0.587, 0.114)  # the weights of red, green and blue in the brightness


def grey(images: Tensor) -> Tensor:
    """Return the brightness (B, 1, H, W): the luma of three channels, and the mean of any other number."""
    if images.shape[1] != 3:
        return images if images.shape[1] == 1 else images.mean(1, keepdim=True)
    red, green, blue = images.split(1, 1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def ink_of(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Measure how far each part of an image lies from the level of its corners, on a coarser grid (B, *size)."""
    corners = images[..., :: images.shape[2] - 1, :: images.shape[3] - 1].mean((2, 3), keepdim=True)
    return functional.interpolate((images - corners).abs().mean(1, keepdim=True), size, mode="bilinear")[:, 0]


def blurred(items: Tensor, share: float, adjoint: bool = False) -> Tensor:
    """Blur images with a Gaussian whose deviation is this share of their side. Vectors (B, D) stay as they are.

    After a blur, moving a stroke counts for more than roughening its edge. `adjoint` applies the blur's transpose.
    """
    if items.ndim != 4 or not share:
        return items
    deviation = share * min(items.shape[2:])
    offsets = [torch.arange(side)[:, None] - torch.arange(side) for side in items.shape[2:]]
    down, across = ((-0.5 * (offset / deviation) ** 2).softmax(1).to(items) for offset in offsets)
    return down.T @ items @ across if adjoint else down @ items @ across.T
