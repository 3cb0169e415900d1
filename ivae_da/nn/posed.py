"""The parts of the models with a pose: networks that read it, the encoder that undoes it, and its prior."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ivae_da.augment.pose import SHIFTS, Pose
from ivae_da.augment.term import Parameters, counting
from ivae_da.augment.warp import resample, sample_at
from ivae_da.nn.networks import Resize, coarse_shape, mlp, zero_last_layer
from ivae_da.nn.priors import GaussianMean, Prior

RADII, ANGLES = 12, 48
REACH = 0.9  # of half the shorter side
RING_CHANNELS = 16
PEAK = 3  # angles to each side of the best, over which it is refined
GAIN = 4.0

LOG_SCALE_START = -1.0
MIN_SCALE = 1e-3
POLICY_VARIANCE = 1 / 3  # of a pose that is uniform from -1 to 1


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
            nn.Conv1d(RADII * shape[0], RING_CHANNELS, 9, padding=4, padding_mode="circular"),
            nn.SiLU(),
            nn.Conv1d(RING_CHANNELS, 1, 9, padding=8, dilation=2, padding_mode="circular"),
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


class Encoded(NamedTuple):
    """`content` holds the free latents' means and log-scales, and `directions` the compass's logits, if it has one."""

    content: Tensor
    pose: Tensor
    directions: Tensor | None

    @property
    def latents(self) -> Tensor:
        return torch.cat([self.content.chunk(2, 1)[0], self.pose], 1)

    def split(self, count: int) -> tuple["Encoded", "Encoded"]:
        """Those of the first `count` images, and of the others."""
        parts = [(None, None) if each is None else each.split([count, len(each) - count]) for each in self]
        first, second = (Encoded(*part) for part in zip(*parts))
        return first, second


class PosedEncoder(nn.Module):
    """With a compass, a network of its own reads the deformation, from the upright image: none can at every angle."""

    def __init__(
        self, space: Pose, pose: nn.Module, compass: Compass | None, deformation: nn.Module | None, content: nn.Module
    ) -> None:
        super().__init__()
        self.space, self.pose, self.compass, self.deformation, self.content = space, pose, compass, deformation, content

    def forward(self, images: Tensor) -> Encoded:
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
        return Encoded(self.content(self.space.undo(images, self._given(pose))), pose, directions)

    def _given(self, pose: Tensor) -> Tensor:
        """The pose is learned from the picture and the pairs, and not from what suits the networks after it."""
        return pose.detach() if self.training else pose


class PosedPrior(Prior):
    """The free latents lie about those of x, whatever theta is. The pose lies about theta composed with that of x.

    Called on x alone, it gives a Gaussian that stands for all the policy's views of x.
    """

    def __init__(self, size: int, space: Pose, read: Callable[[Tensor], Encoded]) -> None:
        super().__init__(GaussianMean(), size)
        self.space, self.read, self.free = space, read, size - len(space.names) - space.deformations
        self.log_scale = nn.Parameter(torch.full((size,), LOG_SCALE_START))

    @property
    def scale(self) -> Tensor:
        return self.log_scale.exp() + MIN_SCALE

    def location(self, clean: Encoded, theta: Tensor) -> Tensor:
        """For K poses theta (B, K, P) of each clean image, shaped (B, K, n)."""
        latents = clean.latents[:, None].expand(-1, theta.shape[1], -1)
        pose = self.space.compose(theta.flatten(0, 1), latents[..., self.free :].flatten(0, 1))
        return torch.cat([latents[..., : self.free], pose.view_as(theta)], 2)

    def location_and_scale(self, condition: Tensor, theta: Parameters | None = None) -> tuple[Tensor, Tensor]:
        clean, scale = self.read(condition), self.scale
        if theta is not None:
            loc = self.location(clean, self.space.of(theta)[:, None])[:, 0]
            return loc, scale.expand_as(loc)
        scale = torch.cat([scale[: self.free], (scale[self.free :].square() + POLICY_VARIANCE).sqrt()])
        return clean.latents, scale.expand(len(condition), -1)

    def natural_parameters(self, condition: Tensor, theta: Parameters | None = None) -> Tensor:
        """lambda(x, theta), for theta as `Policy.draw` gives it."""
        return self.family.natural(*self.location_and_scale(condition, theta))
