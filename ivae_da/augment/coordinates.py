"""A view's parameters as one row of numbers, for a model that is linear in them."""

import torch
from torch import Tensor, nn

from ivae_da.augment import Policy
from ivae_da.augment.pose import UNIT_DRAWS, Pose
from ivae_da.augment.term import DRAWS_OF, Parameters


class ViewCoordinates(nn.Module):
    """A map from the parameters of B views to their coordinates (B, count).

    The coordinates are the pose, followed by the weights of the patterns of `elastic` and `deform`. Each is 0 for the
    image itself, and has a mean square of 1 over the policy's views.

    Arguments:
        policy: The policy that draws the views.
        shape: The images' shape (C, H, W).

    Attributes:
        count: The number of coordinates.
        units: What each raw coordinate is divided by, shaped (count,).
    """

    units: Tensor

    def __init__(self, policy: Policy, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.policy = policy
        self.pose = Pose(policy, shape)
        drawn = self._unscaled(policy.draw(UNIT_DRAWS, torch.Generator().manual_seed(0)))
        self.register_buffer("units", drawn.square().mean(0).sqrt().clamp_min(1e-12))
        self.count = len(self.units)

    @staticmethod
    def of(policy: Policy, shape: tuple[int, ...]) -> "ViewCoordinates | None":
        """Build a policy's coordinates. Return None for vectors, and for a policy with no continuous term."""
        if len(shape) != 3:
            return None
        deforms = any(term in policy.parameters for term in DRAWS_OF)
        if Pose(policy, shape).terms or deforms:
            return ViewCoordinates(policy, shape)
        return None

    def _unscaled(self, parameters: Parameters) -> Tensor:
        parts = [self.pose.of(parameters)] if self.pose.terms else []
        for term, draws in DRAWS_OF.items():
            if term in parameters:
                parts.append(parameters[term][:, None] * parameters[draws])
        return torch.cat(parts, 1)

    def forward(self, parameters: Parameters) -> Tensor:
        """Return the coordinates (B, count) of the views with these parameters."""
        return self._unscaled(parameters) / self.units

    def draw(self, count: int) -> Tensor:
        """Return the coordinates of `count` random views, with a row for each."""
        return self(self.policy.draw(count, device=self.units.device))
