"""The decoder that a features run gets after its fit, as the run keeps it. It takes and gives any number of items."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.data.dataset import Dataset
from ivae_da.data.labels import UNLABELLED
from ivae_da.files import safetensors_metadata
from ivae_da.machine import CPU, choose_device, require_memory, seeded
from ivae_da.models.base import Model
from ivae_da.nn.flow_decoder import FlowDecoder
from ivae_da.settings import DecoderSettings

DECODER_FILE = "decoder.safetensors"
FLOW_PREFIX = "flow."  # of the names of the flow's tensors in that file
CPU_PIXELS_AT_ONCE = 16 * 64 * 64  # so that a batch stays in the processor's cache
GPU_PIXELS_AT_ONCE = 64 * 128 * 128


class Population(NamedTuple):
    """Some real items' latents, which show how far a latent goes and how the others move with it.

    Attributes:
        z: Shaped (N, n).
        further: The model's further coordinates (N, m), with which the items can be given their kinds.
        labels: Each item's class (N,), or -1. The classes only choose the rows of a figure.
    """

    z: Tensor
    further: Tensor
    labels: Tensor

    @staticmethod
    def of(model: Model, data: Dataset, rows: Tensor) -> "Population":
        """Encode these rows of the data."""
        items = data.subset(rows)
        has_classes = data.y is not None and data.classes == model.classes
        labels = data.y[rows] if data.y is not None and has_classes else torch.full((len(rows),), UNLABELLED)
        return Population(model.embed(items), model.further_coordinates(items), labels)


@dataclass(repr=False)
class Decoder:
    """A trained `FlowDecoder`. Its images may be smaller than the run's, and its latents are the delivered ones.

    Attributes:
        population: Some of the items that it was trained on.
        weights: The checksum of the model whose latents it was trained for.
        steps: How many steps it was trained for, and `seconds` how long they took.
    """

    flow: FlowDecoder
    settings: DecoderSettings
    population: Population
    weights: str
    steps: int
    seconds: float

    file_name = DECODER_FILE

    def __repr__(self) -> str:
        return f"<Decoder of images of shape {self.flow.shape}, trained for {self.steps:,} steps>"

    @property
    def inputs(self) -> dict[str, object]:
        """What it was trained for, by which a run finds it again."""
        return {"weights": self.weights}

    def noise(self, count: int, seed: int = 0) -> Tensor:
        """Draw the starting noise (count, ...) for so many pictures."""
        with seeded(seed):
            return torch.randn(count, *self.flow.grid_shape)

    def draw(self, z: Tensor, noise: Tensor, is_told: bool = True) -> Tensor:
        """Draw images (N, C, H, W) for latents z (N, n), from a noise for each or from one (1, ...) for all."""
        require_memory(len(z) * torch.Size(self.flow.shape).numel(), f"{len(z):,} pictures", "draw fewer at once")
        every_noise = noise.expand(len(z), *self.flow.grid_shape)
        return self._in_batches(partial(self.flow.decode, is_told=is_told), z, every_noise)

    def edit(self, images: Tensor, z: Tensor, moved: Tensor) -> Tensor:
        """Change real images (N, C, H, W) with latents z (N, n) to each of their `moved` latents (N, K, n).

        What changes between two drawings from an image's own noise is added to that image. So the result
        (N, K, C, H, W) has the image's size and detail, and is the image itself where the latents are its own.
        """
        count = moved.shape[1]
        require_memory(2 * count * images.numel(), f"{count:,} pictures of each image", "ask for fewer")
        noise, unmoved = self._inverted(images, z)
        edited = torch.empty(len(images), count, *images.shape[1:])
        for place, (image, start, ends) in enumerate(zip(images, z, moved)):
            noises = noise[place].expand(count, *self.flow.grid_shape)
            redrawn = self._in_batches(self.flow.redraw, noises, start.expand_as(ends), ends)
            change = resized(redrawn - unmoved[place], images.shape[2:])
            change[(ends == start).all(1)] = 0  # which rounding would leave just short of
            edited[place] = (image + change).clamp(0, 1)
        return edited

    def between(self, ends: Tensor, z: Tensor, steps: int) -> Tensor:
        """Draw images (steps, C, H, W) from the first of two real ones (2, C, H, W), with latents z, to the second."""
        noise, redrawn = self._inverted(ends, z)
        shares = torch.linspace(0, 1, steps)
        along = shares[:, None, None, None]
        # The noise moves along an arc, since the mean of two noises is too weak.
        noises = (along * torch.pi / 2).cos() * noise[0] + (along * torch.pi / 2).sin() * noise[1]
        lengths = noise.flatten(1).norm(dim=1)
        noises *= lengths[0].lerp(lengths[1], along) / torch.linalg.vector_norm(noises, dim=(1, 2, 3), keepdim=True)
        drawn = self._in_batches(self.flow.redraw, noises, z[0].lerp(z[1], shares[:, None]))
        missed = ends - resized(redrawn, ends.shape[2:])
        return (resized(drawn, ends.shape[2:]) + missed[0].lerp(missed[1], along)).clamp(0, 1)

    def _inverted(self, images: Tensor, z: Tensor) -> tuple[Tensor, Tensor]:
        """Return the noise of real images (N, C, H, W) with latents z (N, n), and the images that it gives back."""
        noise = self._in_batches(self.flow.invert, resized(images, self.flow.shape[1:]), z)
        return noise, self._in_batches(self.flow.redraw, noise, z)

    def _in_batches(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Apply a method of the flow to the rows of some tensors, on a GPU if there is one and it was not ruled out."""
        device = choose_device("cpu" if self.settings.device == "cpu" else "auto")
        self.flow.to(device)
        pixels = CPU_PIXELS_AT_ONCE if device == CPU else GPU_PIXELS_AT_ONCE
        size = max(1, pixels // (self.flow.shape[1] * self.flow.shape[2]))
        batches = zip(*(tensor.split(size) for tensor in tensors))
        return torch.cat([function(*(part.to(device) for part in batch)).cpu() for batch in batches])

    def to_bytes(self) -> bytes:
        """Return the content of `decoder.safetensors`."""
        tensors = self.flow.state_dict(prefix=FLOW_PREFIX) | self.population._asdict()
        about = {
            "shape": self.flow.shape,
            "measurements": len(self.flow.latent_mean) - self.flow.learned,
            "settings": asdict(self.settings),
            "weights": self.weights,
            "steps": self.steps,
            "seconds": self.seconds,
        }
        on_cpu = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        return safetensors.torch.save(on_cpu, {"about": json.dumps(about)})

    @staticmethod
    def from_bytes(content: bytes) -> "Decoder":
        """Read what `to_bytes` wrote."""
        tensors = safetensors.torch.load(content)
        about = json.loads(safetensors_metadata(content)["about"])
        settings = DecoderSettings(**about.pop("settings"))
        population = Population(*(tensors.pop(name) for name in Population._fields))
        flow = new_flow(about.pop("shape"), population.z.shape[1], about.pop("measurements"), settings)
        flow.load_state_dict({name.removeprefix(FLOW_PREFIX): tensor for name, tensor in tensors.items()})
        return Decoder(flow.eval(), settings, population, **about)


def new_flow(shape: tuple[int, ...], latents: int, measurements: int, settings: DecoderSettings) -> FlowDecoder:
    """Return an untrained flow for images of this shape (C, H, W). The caller's random numbers do not move."""
    with seeded(settings.seed):
        return FlowDecoder(shape, latents, measurements, settings.width, settings.amp)


def resized(images: Tensor, sides: tuple[int, ...]) -> Tensor:
    """Bring images (N, C, H, W) to this height and width."""
    if images.shape[2:] == tuple(sides):
        return images
    return functional.interpolate(images, tuple(sides), mode="bilinear", antialias=True)
