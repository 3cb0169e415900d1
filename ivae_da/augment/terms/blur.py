"""A small Gaussian blur."""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.term import Recolour

SIGMA, RADIUS = 1.0, 2


def _blur(images: Tensor, on: Tensor) -> Tensor:
    offsets = torch.arange(-RADIUS, RADIUS + 1, dtype=images.dtype, device=images.device)
    line = (-0.5 * (offsets / SIGMA) ** 2).softmax(0)
    kernel = line.outer(line).expand(images.shape[1], 1, -1, -1)
    blurred = functional.conv2d(functional.pad(images, [RADIUS] * 4, "reflect"), kernel, groups=len(kernel))
    return torch.lerp(images, blurred, on)


TERMS = [Recolour(name="blur", switch=True, effect=_blur, inverse=None)]
