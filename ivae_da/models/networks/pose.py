"""Networks that read an image's pose, and the encoder that undoes it before reading the rest."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ivae_da.augment.pose import SHIFTS, Pose
from ivae_da.augment.term import counting
from ivae_da.augment.warp import resample, sample_at
from ivae_da.models.networks.layers import Resize, coarse_shape, mlp, zero_last_layer

RADII, ANGLES = 12, 48
REACH = 0.9  # of half the shorter side
CHANNELS = 16
PEAK = 3  # angles to each side of the best, over which it is refined
GAIN = 4.0


class Standardise(nn.Module):
    """Images of low contrast would otherwise be nearly all offset."""

    level: Tensor
    contrast: Tensor

    def __init__(self, examples: Tensor | None, channels: int) -> None:
        super().__init__()
        examples = torch.rand(2, channels, 1, 1) if examples is None else examples
        level = examples.transpose(0, 1).flatten(1).median(1).values[:, None, None]
        self.register_buffer("level", level)
        self.register_buffer("contrast", 3 * (examples - level).square().mean().sqrt().clamp_min(1e-3))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.level) / self.contrast


def pose_network(standardise: Standardise, shape: tuple[int, ...], width: int, outputs: int) -> nn.Module:
    """It starts by seeing no pose at all."""
    coarse = coarse_shape(shape)
    core = zero_last_layer(mlp(math.prod(coarse), width, 2, outputs, normalised=True))
    return nn.Sequential(Resize(shape, coarse), standardise, nn.Flatten(), core)


class Compass(nn.Module):
    """A logit for each of 48 directions, which turn exactly as the image does.

    It resamples the image on rings about a centre, and convolves around them.
    """

    rings: Tensor

    def __init__(self, standardise: Standardise, shape: tuple[int, ...], padding: str) -> None:
        super().__init__()
        self.standardise, self.padding = standardise, padding
        angles = torch.arange(ANGLES) * (2 * math.pi / ANGLES)
        # The rings lie closer near the centre, so that small objects get enough of them.
        radii = REACH * min(shape[1:]) * (torch.arange(1, RADII + 1) / RADII)[:, None] ** 1.5
        rings = torch.stack([radii * angles.cos() / shape[2], -radii * angles.sin() / shape[1]], 2)
        self.register_buffer("rings", rings, persistent=False)
        self.network = nn.Sequential(
            nn.Conv1d(RADII * shape[0], CHANNELS, 9, padding=4, padding_mode="circular"),
            nn.SiLU(),
            nn.Conv1d(CHANNELS, 1, 9, padding=8, dilation=2, padding_mode="circular"),
        )

    def forward(self, images: Tensor, shift: Tensor) -> Tensor:
        """`shift` is the centre (B, 2), in shares of the width and the height."""
        polar = sample_at(images, self.rings + 2 * shift[:, None, None], self.padding)
        return GAIN * self.network(self.standardise(polar).flatten(1, 2))[:, 0]


def peak(logits: Tensor) -> Tensor:
    """The direction of the highest logit, refined by its neighbours, in half turns from -1 to 1."""
    best = logits.argmax(1, keepdim=True)
    offsets = counting(best, 2 * PEAK + 1) - PEAK
    place = best[:, 0] + (logits.gather(1, (best + offsets) % ANGLES).softmax(1) * offsets).sum(1)
    return (place * (2 / ANGLES) + 1) % 2 - 1


def direction_log_prob(logits: Tensor, half_turns: Tensor) -> Tensor:
    """The log-probability that the logits give to the directions within a few degrees of these."""
    angles = torch.arange(ANGLES, device=logits.device) * (2 * math.pi / ANGLES)
    nearness = (30 * (angles - math.pi * half_turns[..., None]).cos()).softmax(-1)
    return (nearness * logits.log_softmax(-1)).sum(-1)


class Reading(NamedTuple):
    """`content` holds the free latents' means and log-scales, and `directions` the compass's logits, if it has one."""

    content: Tensor
    pose: Tensor
    directions: Tensor | None

    @property
    def latents(self) -> Tensor:
        return torch.cat([self.content.chunk(2, 1)[0], self.pose], 1)

    def split(self, count: int) -> tuple["Reading", "Reading"]:
        """Those of the first `count` images, and of the others."""
        parts = [(None, None) if each is None else each.split([count, len(each) - count]) for each in self]
        first, second = (Reading(*part) for part in zip(*parts))
        return first, second


class PosedEncoder(nn.Module):
    """With a compass, a network of its own reads the deformation, from the upright image: none can at every angle."""

    def __init__(
        self, space: Pose, pose: nn.Module, compass: Compass | None, deformation: nn.Module | None, content: nn.Module
    ) -> None:
        super().__init__()
        self.space, self.pose, self.compass, self.deformation, self.content = space, pose, compass, deformation, content

    def forward(self, images: Tensor) -> Reading:
        pose, directions = self.pose(images), None
        if self.compass is not None:
            values, columns = self.space.values(self._given(pose)), list(pose.unbind(1))
            shift = torch.stack([values.get(name, 0 * values["rotate"]) for name in SHIFTS], 1)
            directions = self.compass(images, shift)
            columns[self.space.names.index("rotate")] = peak(directions)
            pose = torch.stack(columns, 1)
        if self.deformation is not None:
            upright = resample(images, Pose.undoing_steps(self.space, self._given(pose)), self.space.padding)
            pose = torch.cat([self.deformation(upright), pose], 1)
        return Reading(self.content(self.space.undo(images, self._given(pose))), pose, directions)

    def _given(self, pose: Tensor) -> Tensor:
        """The pose is learned from the picture and the pairs, and not from what suits the networks after it."""
        return pose.detach() if self.training else pose
