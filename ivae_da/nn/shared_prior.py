"""The prior of the paper's flow: a Gaussian about the clean item's own latents, with variances that all items share."""

import math
from functools import partial

import pyro.distributions as dist
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment.coordinates import ViewCoordinates
from ivae_da.augment.term import Parameters
from ivae_da.errors import UserError
from ivae_da.nn.families import GaussianMean
from ivae_da.nn.priors import Prior
from ivae_da.nn.views import for_each_view

START_SCALE = 0.06  # of the prior, where no noise is added
SHIFT_GAIN = 0.3  # the shifts are small beside the scales, and larger steps of Adam would only jitter them


class SharedPrior(Prior):
    """The prior p(z | x, w) = N(g(x) + w M, diag(s^2)), for the flow g and a view with the coordinates w.

    So T(z) = z and lambda(x) = g(x) / s^2. Without coordinates there is no shift w M, as in the paper's Eqs. 1 to 3.
    Called on x alone, it gives each latent's mean and deviation over all the views of x.

    Arguments:
        size: The number of latents, which is the number of values in an item.
        flow: g, which maps items to their latents (B, size).
        noise: The deviation of the noise that training adds to the items. The scales s start at twice that.
        coordinates: Maps the parameters of views to their coordinates w.
    """

    has_own_axes = False
    is_invertible = True
    slow = True

    def __init__(self, size: int, flow: nn.Module, noise: float, coordinates: ViewCoordinates | None) -> None:
        super().__init__(GaussianMean(), size)
        self.encode = partial(flow)  # a partial is no submodule, so the flow's weights are stored once
        self.coordinates = coordinates
        self.log_scale = nn.Parameter(torch.full((size,), math.log(2 * noise or START_SCALE)))
        self.relative_shifts = nn.Parameter(torch.zeros(coordinates.count if coordinates else 0, size))

    @property
    def shifts(self) -> Tensor:
        """M, shaped (P, size): how far a unit of each of the P coordinates moves the latents."""
        return SHIFT_GAIN * self.relative_shifts * self.log_scale.exp()

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        loc = self.encode(condition)
        variance = (2 * self.log_scale).exp() + self.shifts.square().sum(0)
        return loc, variance.sqrt().expand_as(loc)

    def given(self, condition: Tensor, views: int, parameters: Parameters | None) -> dist.TorchDistribution:
        """Return p(z | x, w) over (B views, size), for views with these parameters, or else with random ones."""
        loc = for_each_view(self.encode(condition), views)
        if self.coordinates is not None:
            w = self.coordinates.draw(len(loc)) if parameters is None else self.coordinates(parameters)
            loc = loc + w.to(loc) @ self.shifts
        return dist.Normal(loc, self.log_scale.exp()).to_event(1)

    def draw(self, condition: Tensor, count: int) -> Tensor:
        if self.coordinates is None:
            return super().draw(condition, count)
        shifts = self.coordinates.draw(count * len(condition)).to(condition) @ self.shifts
        return torch.normal(self.encode(condition) + shifts.unflatten(0, (count, -1)), self.log_scale.exp())

    def log_prob_of_group(self, z: Tensor, parameters: Parameters | None) -> Tensor:
        """Return log p(z | x, w), shaped (B,), averaged over every pair among an item and its K views.

        Arguments:
            z: The latents of each item and then of its views, shaped (B, 1 + K, size).
            parameters: The policy's parameters of the B K views.
        """
        self.require_parameters(parameters)
        if self.coordinates is not None and parameters is not None:
            w = self.coordinates(parameters).to(z).unflatten(0, (len(z), -1))
            z = z - functional.pad(w, (0, 0, 1, 0)) @ self.shifts  # the item's own coordinates are 0
        # The mean squared difference over all pairs is twice the unbiased variance.
        variance = (z - z.mean(1, keepdim=True)).square().sum(1) / (z.shape[1] - 1)
        return -variance @ (-2 * self.log_scale).exp() - (self.log_scale + 0.5 * math.log(2 * math.pi)).sum()

    def require_parameters(self, parameters: Parameters | None) -> None:
        """Refuse views whose parameters are not known, if the prior is shifted by them."""
        if self.coordinates is not None and parameters is None:
            raise UserError("a flow with a policy needs the views' parameters; pass those of `policy.draw` too")
