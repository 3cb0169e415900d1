"""Real images in the model's frame: for sharp pictures."""

import warnings
from collections.abc import Container
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from ivae_da.augment.warp import resample
from ivae_da.data import load_data
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import MAX_SIDE
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.errors import UserError
from ivae_da.models.base import Model

AVERAGED = 400
SHARP_BYTES = 1 << 29


@torch.no_grad()
def aligned(model: Model, images: Tensor, raw: Tensor, only: Container[str] | None = None) -> Tensor:
    """Images of any size, with the warps of their raw latents undone, or `only` those of some terms."""
    if "pose" not in model.parts:
        return images
    is_undone = [only is None or latent.term in only for latent in model.raw_latents]
    pose = model.pose_of(raw * torch.tensor(is_undone))
    return resample(images, model.space.undoing_steps(pose), model.space.padding, "bicubic").clamp(0, 1)


def sharpest(data: Dataset) -> Dataset:
    """The same items at their own size, as far as the limits allow, if the run shrinks them."""
    if data.location is None or data.options.image_size is None or data.is_on_disk:
        return data
    channels, height, width = data.shape
    zoom = min(MAX_SIDE / max(height, width), (SHARP_BYTES / (len(data) * channels * height * width)) ** 0.5)
    scale, stretch = data.reading.scale, data.options.stretch
    zoom = zoom if stretch else min(zoom, 1 / (scale or 1))
    sides = round(zoom * height), round(zoom * width)
    reading = replace(data.reading, scale=scale and scale * zoom, mixed_sizes=not stretch)
    alike = Preprocessing(
        shape=(channels, *sides), pixel_ranges=data.pixel_ranges, background=data.background, reading=reading
    )
    for size in [*[None] * stretch, f"{sides[0]}x{sides[1]}"] if zoom > 1 else []:
        with suppress(UserError), warnings.catch_warnings(action="ignore"):
            larger = load_data(
                data.location, replace(data.options, image_size=size, vectors=False, exclude=None), alike
            )
            if len(larger) == len(data) and larger.is_images:
                return larger if larger.shape[1] * larger.shape[2] > height * width else data
    return data


def mean_picture(model: Model, sharp: Dataset, rows: Tensor, z: Tensor, only: Container[str] | None = None) -> Tensor:
    """Of these rows, whose delivered latents are `z`. A few hundred, evenly spaced, stand for more."""
    kept = torch.linspace(0, len(rows) - 1, min(len(rows), AVERAGED)).long()
    return aligned(model, sharp.items(rows[kept]), model.axes.undo(z[kept]), only).mean(0)
