"""Augmentations that leave the geometry alone. All are linear in the image: none clips."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.warp import Parameters

LUMA = (0.299, 0.587, 0.114)
BLUR_SIGMA, BLUR_RADIUS = 1.0, 2


def grey(images: Tensor) -> Tensor:
    if images.shape[1] == 1:
        return images
    red, green, blue = images.split(1, 1)
    return LUMA[0] * red + LUMA[1] * green + LUMA[2] * blue


def blurred(images: Tensor) -> Tensor:
    offsets = torch.arange(-BLUR_RADIUS, BLUR_RADIUS + 1, dtype=images.dtype, device=images.device)
    line = (-0.5 * (offsets / BLUR_SIGMA) ** 2).softmax(0)
    kernel = line.outer(line).expand(images.shape[1], 1, -1, -1)
    return functional.conv2d(functional.pad(images, [BLUR_RADIUS] * 4, "reflect"), kernel, groups=len(kernel))


def turn_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Rotate each colour about the grey axis; a third of a turn takes red to green."""
    angle, level = 2 * math.pi * turns, images.mean(1, keepdim=True)
    across = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)
    return level + angle.cos() * (images - level) + angle.sin() * across


def recolour(images: Tensor, parameters: Parameters) -> Tensor:
    value = {name: values.to(images.dtype).view(-1, 1, 1, 1) for name, values in parameters.items()}
    if "brightness" in value:
        images = images * value["brightness"]
    if "contrast" in value:
        images = torch.lerp(grey(images).mean((1, 2, 3), keepdim=True), images, value["contrast"])
    if "saturation" in value:
        images = torch.lerp(grey(images), images, value["saturation"])
    if "hue" in value:
        images = turn_hue(images, value["hue"])
    if "grayscale" in value:
        images = torch.lerp(images, grey(images), value["grayscale"])
    if "blur" in value:
        images = torch.lerp(images, blurred(images), value["blur"])
    return images
