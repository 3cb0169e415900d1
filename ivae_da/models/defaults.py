"""The defaults that depend on the training items alone. A model starts from them and changes what it needs."""

import math
from typing import Any

from ivae_da.data import Dataset
from ivae_da.networks.resizing import coarse_shape
from ivae_da.settings.choices import Choices

MIN_STEPS = 500
IMAGE_PASSES, VECTOR_PASSES = 500, 150  # over a small set, beyond which more steps only memorise it
EXAMINED = 256
EDGE = 0.02  # this near to black or white, a pixel is saturated
MIN_SATURATED, MIN_SATURATED_COLOURS = 0.4, 0.9  # a coloured object on a plain background is still a photograph
MIN_CONTRAST, MIN_OVERLAP = 0.5, 0.4

IMAGES: dict[str, Any] = {"latents": 24, "policy": "paper", "width": 256, "depth": 3, "batch_size": 128}
RECIPES: dict[str, dict[str, Any]] = {
    "strokes": {**IMAGES, "likelihood": "laplace", "noise": 0.15, "batch_size": 256, "learning_rate": 4e-3},
    "masks": {**IMAGES, "likelihood": "gaussian", "learning_rate": 3e-3},
    "photographs": {
        **IMAGES,
        "likelihood": "gaussian",
        "width": 512,
        "depth": 2,
        "learning_rate": 2e-3,
        "weight_decay": 1.0,
    },
}
CONVOLUTIONAL: dict[str, Any] = {"width": 256, "depth": 3, "batch_size": 32, "learning_rate": 2e-3}
VECTORS: dict[str, Any] = {
    "policy": "none",
    "architecture": "dense",
    "width": 64,
    "depth": 3,
    "likelihood": "gaussian",
    "scaling": "whiten",
    "batch_size": 512,
    "learning_rate": 1.5e-2,
    "steps": 20_000,
}


def saturated_share(data: Dataset) -> float:
    """Of the training pixels, the share that is pure black or white."""
    return float(((data.items(data.pick("train", EXAMINED)) - 0.5).abs() > 0.5 - EDGE).float().mean())


def picture_kind(data: Dataset) -> str:
    """Which recipe suits the training pixels.

    A sigmoid draws large areas of pure black or white well, and the shades of a photograph badly. A Laplace
    likelihood keeps strokes sharp, but starts by fitting the median image, and never recovers if that is blank.
    """
    images = data.items(data.pick("train", EXAMINED))
    contrast = (images.amax((1, 2, 3)) - images.amin((1, 2, 3))).median()
    needed = MIN_SATURATED if data.shape[0] == 1 else MIN_SATURATED_COLOURS
    if saturated_share(data) < needed or contrast < MIN_CONTRAST:
        return "photographs"
    median_image = images.median(0).values
    is_small_and_grey = data.shape == coarse_shape(data.shape) and data.shape[0] == 1
    return "strokes" if is_small_and_grey and median_image.max() - median_image.min() > MIN_OVERLAP else "masks"


def data_defaults(data: Dataset, chosen: Choices) -> dict[str, Any]:
    size = math.prod(data.shape)
    if not data.is_images:
        return {**VECTORS, "latents": min(size, 10)}
    kind, coarse_size = picture_kind(data), math.prod(coarse_shape(data.shape))
    if chosen.get("architecture") == "conv":
        return {**RECIPES[kind], **CONVOLUTIONAL, "steps": min(15_000, 150_000_000 // size)}
    # The steps keep a run within a few minutes on two cores.
    if kind == "strokes":
        return {**RECIPES[kind], "architecture": "dense", "steps": min(9000, max(3000, len(data.train) // 8))}
    if kind == "masks":
        return {**RECIPES[kind], "architecture": "coarse", "steps": min(5000, 30_000_000 // (size + 4 * coarse_size))}
    return {**RECIPES[kind], "architecture": "pca", "steps": min(3000, max(1200, 30_000_000 // size))}


def most_steps(data: Dataset, batch_size: int) -> int:
    return max(MIN_STEPS, (IMAGE_PASSES if data.is_images else VECTOR_PASSES) * len(data.train) // batch_size)
