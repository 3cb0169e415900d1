"""The defaults that depend on the data alone. A model starts from them and changes what it needs."""

import math
from typing import Any

from ivae_da.data import Dataset
from ivae_da.settings.choices import Choices

MAX_DENSE_VALUES = 2048
MIN_STEPS = 500
IMAGE_PASSES, VECTOR_PASSES = 500, 150  # over a small set, beyond which more steps only memorise it

IMAGES: dict[str, Any] = {
    "latents": 24,
    "policy": "paper",
    "architecture": "dense",
    "width": 256,
    "depth": 3,
    "likelihood": "laplace",
    "noise": 0.15,
    "batch_size": 256,
    "learning_rate": 4e-3,
    "steps": 15_000,
}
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


def data_defaults(data: Dataset, chosen: Choices) -> dict[str, Any]:
    size = math.prod(data.shape)
    if not data.is_images:
        return {**VECTORS, "latents": min(size, 10)}
    if chosen.get("architecture", "dense" if size <= MAX_DENSE_VALUES else "conv") != "conv":
        return dict(IMAGES)
    steps = min(IMAGES["steps"], 150_000_000 // size)
    return {**IMAGES, "architecture": "conv", "batch_size": 32, "learning_rate": 2e-3, "steps": steps}


def most_steps(data: Dataset, batch_size: int) -> int:
    return max(MIN_STEPS, (IMAGE_PASSES if data.is_images else VECTOR_PASSES) * len(data.train) // batch_size)
