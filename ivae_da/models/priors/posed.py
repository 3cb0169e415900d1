"""The equivariant model's prior, whose condition is the clean image x and the augmentation's parameters theta."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from ivae_da.augment.pose import Pose
from ivae_da.augment.term import Parameters
from ivae_da.models.networks.pose import Reading
from ivae_da.models.priors.conditional import Prior
from ivae_da.models.priors.families import GaussianMean

LOG_SCALE_START = -1.0
MIN_SCALE = 1e-3
POLICY_VARIANCE = 1 / 3  # of a pose that is uniform from -1 to 1


class PosedPrior(Prior):
    """The free latents lie about those of x, whatever theta is. The pose lies about theta composed with that of x.

    Called on x alone, it gives a Gaussian that stands for all the policy's views of x.
    """

    def __init__(self, size: int, space: Pose, read: Callable[[Tensor], Reading]) -> None:
        super().__init__(GaussianMean(), size)
        self.space, self.read, self.free = space, read, size - len(space.names) - space.deformations
        self.log_scale = nn.Parameter(torch.full((size,), LOG_SCALE_START))

    @property
    def scale(self) -> Tensor:
        return self.log_scale.exp() + MIN_SCALE

    def location(self, clean: Reading, theta: Tensor) -> Tensor:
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
