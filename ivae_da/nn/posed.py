"""The encoder and the prior of the models that warp."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ivae_da.augment.pose import SHIFTS, Pose
from ivae_da.augment.term import Parameters
from ivae_da.augment.warp import resample
from ivae_da.nn.compass import Compass, peak
from ivae_da.nn.families import GaussianMean
from ivae_da.nn.networks import Network, Resize, coarse_shape, joined, mlp, zero_last_layer
from ivae_da.nn.priors import Prior
from ivae_da.nn.views import for_each_view

LOG_SCALE_START = -1.0
MIN_SCALE = 1e-3
POLICY_VARIANCE = 1 / 3  # of a coordinate of the pose that is uniform from -1 to 1


class Standardise(nn.Module):
    """Brings pixels to a size near 1 about their median. Images of low contrast would otherwise be nearly all offset.

    Arguments:
        examples: Images (N, C, H, W) from which the median and the contrast are taken. With None, pixels stay as they
            are.
    """

    level: Tensor
    contrast: Tensor

    def __init__(self, examples: Tensor | None, channels: int) -> None:
        super().__init__()
        level, contrast = torch.zeros(channels, 1, 1), torch.ones(())
        if examples is not None:
            level = examples.transpose(0, 1).flatten(1).median(1).values[:, None, None]
            contrast = 3 * (examples - level).square().mean().sqrt().clamp_min(1e-3)
        self.register_buffer("level", level)
        self.register_buffer("contrast", contrast)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.level) / self.contrast


class Encoded(NamedTuple):
    """What the encoder reads in B images.

    Attributes:
        content: The means and then the log-scales of the C latents of content, shaped (B, 2 C).
        pose: The coordinates (B, P) of the warp, with any of a deformation first.
        directions: The compass's logits (B, 48), if there is a compass.
    """

    content: Tensor
    pose: Tensor
    directions: Tensor | None

    @property
    def latents(self) -> Tensor:
        """The means of the content and then the pose, shaped (B, C + P)."""
        means, _ = self.content.chunk(2, 1)
        return torch.cat([means, self.pose], 1)

    def split(self, count: int) -> tuple["Encoded", "Encoded"]:
        """Return the reading of the first `count` images, and that of the others."""
        sizes = [count, len(self.pose) - count]
        content, pose = self.content.split(sizes), self.pose.split(sizes)
        directions = (None, None) if self.directions is None else self.directions.split(sizes)
        return Encoded(content[0], pose[0], directions[0]), Encoded(content[1], pose[1], directions[1])

    def repeated(self, count: int) -> "Encoded":
        """Return this reading with each image's row repeated `count` times."""
        directions = None if self.directions is None else for_each_view(self.directions, count)
        return Encoded(for_each_view(self.content, count), for_each_view(self.pose, count), directions)


class PosedEncoder(nn.Module):
    """An encoder that reads an image's pose, warps the image back, and then reads its content.

    Where the angle goes around the whole circle, a compass reads it. A network of its own then reads any deformation
    from the upright image, since none can at every angle.

    Arguments:
        space: The coordinates of the warp: a `Pose`, or a `PoseAndShape` for a `ShapeVAE`.
        content: Maps B images, with their warp undone, to (B, 2 C): C means and then C log-scales.
        shape: The shape (C, H, W) of one image.
        width: The units in each hidden layer of the networks that read the warp.
        examples: A few hundred training images, by which those networks standardise their pixels.
        amp: Whether those networks train in bfloat16.
    """

    def __init__(
        self,
        space: Pose,
        content: nn.Module,
        shape: tuple[int, ...],
        width: int = 128,
        examples: Tensor | None = None,
        amp: bool | None = False,
    ) -> None:
        super().__init__()
        standardise = Standardise(examples, shape[0])
        coarse = coarse_shape(shape)

        def reader(outputs: int) -> Network:
            core = zero_last_layer(mlp(math.prod(coarse), width, 2, outputs, normalised=True))  # so it sees no warp yet
            return Network(nn.Sequential(Resize(shape, coarse), standardise, nn.Flatten(), core), amp)

        read_upright = space.deformations if space.is_circular else 0
        self.space = space
        self.pose = reader(space.deformations - read_upright + len(space.names))
        self.compass = Compass(standardise, shape, space.padding) if space.is_circular else None
        self.deformation = reader(read_upright) if read_upright else None
        self.content = content

    def forward(self, images: Tensor, hold_pose: bool = False) -> Encoded:
        """Read images (B, C, H, W).

        With `hold_pose`, no gradient reaches the pose through the networks that see the image warped back. Training
        needs that, since the pose must learn from the picture and the pairs, and not from what suits those networks.
        """
        pose, directions = self.read_pose(images, hold_pose)
        return Encoded(self.read_content(images, pose.detach() if hold_pose else pose), pose, directions)

    def read_pose(self, images: Tensor, hold_pose: bool = False) -> tuple[Tensor, Tensor | None]:
        """Return the `pose` and the `directions` that `forward` gives, without reading the content."""

        def held(pose: Tensor) -> Tensor:
            return pose.detach() if hold_pose else pose

        pose, directions = self.pose(images), None
        if self.compass is not None:
            columns = list(pose.unbind(1))
            directions = self.compass(images, self._centre(held(pose)))
            columns[self.space.names.index("rotate")] = peak(directions)
            pose = torch.stack(columns, 1)
        if self.deformation is not None:
            upright = resample(images, Pose.undoing_steps(self.space, held(pose)), self.space.padding)
            pose = torch.cat([self.deformation(upright), pose], 1)
        return pose, directions

    def read_content(self, images: Tensor, pose: Tensor) -> Tensor:
        """Return the content's means and log-scales (B, 2 C) of images that have the warps `pose` (B, P)."""
        return joined(self.content(self.space.undo(images, pose)))

    def _centre(self, pose: Tensor) -> Tensor:
        """Return the shift (B, 2) that these poses have."""
        values = self.space.values(pose)
        no_shift = torch.zeros_like(values["rotate"])
        return torch.stack([values.get(name, no_shift) for name in SHIFTS], 1)


class PosedPrior(Prior):
    """The prior p(z | x, theta) of a view that the augmentation theta makes of the image x.

    The content lies about that of x, whatever theta is. The pose lies about theta composed with the pose of x. Called
    on x alone, it gives a Gaussian that stands for all the policy's views of x.

    Arguments:
        content: The number of latents of content, which come first.
        space: The coordinates of the warp.
        read: Reads a batch of images.
    """

    def __init__(self, content: int, space: Pose, read: Callable[[Tensor], Encoded]) -> None:
        super().__init__(GaussianMean(), content + space.deformations + len(space.names))
        self.content = content
        self.space = space
        self.read = read
        self.log_scale = nn.Parameter(torch.full((self.size,), LOG_SCALE_START))

    @property
    def scale(self) -> Tensor:
        """Each latent's scale (n,) about its location, which all views share."""
        return self.log_scale.exp() + MIN_SCALE

    def location(self, clean: Encoded, theta: Tensor) -> Tensor:
        """Return where the latents (B, n) of clean images should lie after warps with the coordinates theta (B, P)."""
        latents = clean.latents
        return torch.cat([latents[:, : self.content], self.space.compose(theta, latents[:, self.content :])], 1)

    def location_and_scale(self, condition: Tensor, theta: Parameters | None = None) -> tuple[Tensor, Tensor]:
        """Return the location and the scale (B, n), for parameters theta as `Policy.draw` gives them, or for any."""
        clean, scale = self.read(condition), self.scale
        if theta is not None:
            loc = self.location(clean, self.space.of(theta))
            return loc, scale.expand_as(loc)
        scale = torch.cat([scale[: self.content], (scale[self.content :].square() + POLICY_VARIANCE).sqrt()])
        return clean.latents, scale.expand(len(condition), -1)

    def natural_parameters(self, condition: Tensor, theta: Parameters | None = None) -> Tensor:
        """Return lambda(x, theta), shaped (B, n, 1), for theta as `Policy.draw` gives it."""
        return self.family.natural(*self.location_and_scale(condition, theta))
