"""A view's parameters as one row of numbers, for a model that is linear in them."""

import torch
from torch import Tensor, nn

from ivae_da.augment import Policy
from ivae_da.augment.pose import DRAWS, Pose
from ivae_da.augment.term import DRAWS_OF, Parameters


class ViewCoordinates(nn.Module):
    """Call it on the parameters of B views for their coordinates (B, count).

    They are the pose, and the weights of `elastic` and `deform`. Each is 0 for the image itself, and has a mean square
    of 1 over the policy's views.
    """

    units: Tensor

    def __init__(self, policy: Policy, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.policy, self.pose = policy, Pose(policy, shape)
        drawn = self._unscaled(policy.draw(DRAWS, torch.Generator().manual_seed(0)))
        self.register_buffer("units", drawn.square().mean(0).sqrt().clamp_min(1e-12))
        self.count = len(self.units)

    @staticmethod
    def of(policy: Policy, shape: tuple[int, ...]) -> "ViewCoordinates | None":
        """Return None for vectors, and for a policy with no continuous term."""
        has_any = len(shape) == 3 and (Pose(policy, shape).terms or DRAWS_OF.keys() & set(policy.parameters))
        return ViewCoordinates(policy, shape) if has_any else None

    def _unscaled(self, parameters: Parameters) -> Tensor:
        parts = [
            parameters[term][:, None] * parameters[draws] for term, draws in DRAWS_OF.items() if term in parameters
        ]
        return torch.cat([self.pose.of(parameters), *parts] if self.pose.terms else parts, 1)

    def forward(self, parameters: Parameters) -> Tensor:
        return self._unscaled(parameters) / self.units

    def draw(self, count: int) -> Tensor:
        """Return the coordinates of `count` random views."""
        return self(self.policy.draw(count, device=self.units.device))
