"""The paper's prior as we train it: a Gaussian about the clean item's own latents, with variances that items share."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment.coordinates import ViewCoordinates
from ivae_da.nn.priors import GaussianMean, Prior

SHIFT_GAIN = 0.3  # the shifts are small beside the scales, and larger steps of Adam would only jitter them


class SharedPrior(Prior):
    """p(z | x, w) = N(g(x) + w M, diag(scale^2)) for the flow g and a view with the coordinates w.

    So T(z) = z and lambda(x) = g(x) / scale^2. Without coordinates there is no shift M, as in the paper's Eqs. 1 to 3.
    Called on x alone, it gives each latent's own mean and deviation over all the views of x.

    Arguments:
        encode: The flow g, from items to latents (B, size).
        noise: The deviation of the noise that training adds to the items.
        coordinates: Gives w for a view's parameters.
    """

    has_own_axes, slow = False, True

    def __init__(
        self, size: int, encode: Callable[[Tensor], Tensor], noise: float, coordinates: ViewCoordinates | None
    ) -> None:
        super().__init__(GaussianMean(), size)
        self.encode, self.coordinates = encode, coordinates
        self.log_scale = nn.Parameter(torch.full((size,), math.log(2 * noise)))
        self.relative_shifts = nn.Parameter(torch.zeros(coordinates.count if coordinates else 0, size))

    @property
    def shifts(self) -> Tensor:
        """M, shaped (P, size): how far a unit of each coordinate moves the latents."""
        return SHIFT_GAIN * self.relative_shifts * self.log_scale.exp()

    def location_and_scale(self, condition: Tensor) -> tuple[Tensor, Tensor]:
        loc = self.encode(condition)
        return loc, ((2 * self.log_scale).exp() + self.shifts.square().sum(0)).sqrt().expand_as(loc)

    def draw(self, condition: Tensor, count: int) -> Tensor:
        if self.coordinates is None:
            return super().draw(condition, count)
        shifts = self.coordinates.draw(count * len(condition)).to(condition) @ self.shifts
        return torch.normal(self.encode(condition) + shifts.unflatten(0, (count, -1)), self.log_scale.exp())

    def log_prob_of_group(self, z: Tensor, parameters: dict[str, Tensor]) -> Tensor:
        """Return log p(z | x, w) for each of B items, averaged over every pair among the item and its K views.

        Arguments:
            z: The latents of each item and then of its views, shaped (B, 1 + K, size).
            parameters: The policy's parameters for those views, each shaped (B, K, ...).
        """
        if self.coordinates is not None:
            flat = {name: values.flatten(0, 1) for name, values in parameters.items()}
            coordinates = self.coordinates(flat).to(z).unflatten(0, (len(z), -1))
            z = z - functional.pad(coordinates, (0, 0, 1, 0)) @ self.shifts  # the item's own are 0
        # The mean squared difference over all pairs is twice the unbiased variance.
        variance = (z - z.mean(1, keepdim=True)).square().sum(1) / (z.shape[1] - 1)
        return -variance @ (-2 * self.log_scale).exp() - (self.log_scale + 0.5 * math.log(2 * math.pi)).sum()
