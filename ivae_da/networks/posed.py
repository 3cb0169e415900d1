"""The equivariant model's encoder: it reads the pose, undoes it, and reads the rest from what is left."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from ivae_da.augment.pose import SHIFTS, Pose
from ivae_da.networks.pose import Compass, peak


class Reading(NamedTuple):
    """`content` holds the free latents' means and log-scales, and `directions` the compass's logits, if it has one."""

    content: Tensor
    pose: Tensor
    directions: Tensor | None

    @property
    def latents(self) -> Tensor:
        return torch.cat([self.content.chunk(2, 1)[0], self.pose], 1)


class PosedEncoder(nn.Module):
    def __init__(self, space: Pose, pose: nn.Module, compass: Compass | None, content: nn.Module) -> None:
        super().__init__()
        self.space, self.pose, self.compass, self.content = space, pose, compass, content

    def forward(self, images: Tensor) -> Reading:
        pose, directions = self.pose(images), None
        if self.compass is not None:
            columns, values = dict(zip(self.space.names, pose.unbind(1))), self.space.values(self._given(pose))
            shift = torch.stack([values.get(name, 0 * values["rotate"]) for name in SHIFTS], 1)
            directions = self.compass(images, shift)
            pose = torch.stack(list({**columns, "rotate": peak(directions)}.values()), 1)
        return Reading(self.content(self.space.undo(images, self._given(pose))), pose, directions)

    def _given(self, pose: Tensor) -> Tensor:
        """The pose is learned from the picture and the pairs, and not from what suits the networks after it."""
        return pose.detach() if self.training else pose
