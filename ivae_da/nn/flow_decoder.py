"""A decoder for any frozen latents: a conditional flow from noise to images, trained by flow matching.

The noise holds all that the latents leave out, such as an object's angle and its neighbours. Shapes: B images of
(C, H, W), with n latents each. The flow runs on a *grid* (B, P, h, w), which has the P values of a patch at each place.
"""

import copy
import math
from collections.abc import Callable
from contextlib import nullcontext
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.machine import uses_bfloat16
from ivae_da.nn.unet import UNet

PATCH = 2  # pixels along a side; larger patches are quicker, but give ragged edges
WIDTHS = (32, 48, 96, 128, 192)  # the U-Net's channels, from a grid of 64 down to one of 4
COARSEST_SIDE = 5  # the grid is halved until it is no larger than this
TIME_FREQUENCIES = 8
FAINTEST_VARIANCE = 1e-4  # of a patch's strongest component; weaker ones are not amplified any further
LARGEST_CONDITION = 5.0  # standard deviations, at which a latent is clipped

# Training.
MEAN_LOGIT_TIME = -0.7  # times are logit-normal, and lean towards the noise at time 0
LATENT_NOISE = 0.1  # in standard deviations, so that no image can be looked up by its exact latents
UNTOLD_SHARE = 0.1  # of the images, whose latents are hidden

# Drawing.
STEPS = 10
INVERSION_STEPS = 20
GUIDANCE = 2.5  # how far the velocity is pushed away from that of a worse-informed flow; 1 is not at all
GUIDED_UNTIL = 0.45  # the time at which guidance stops, since it would make the texture that forms later grainy
EDIT_GUIDANCE = 1.5  # how far it is pushed away from that of an image's own latents

Field = Callable[[Tensor, float], Tensor]  # the velocity of a grid at a time


class Draws(NamedTuple):
    """The random numbers of a training step, for B images.

    Attributes:
        noise: The grids (B, P, h, w) at which the paths start.
        times: Where on its path each image is seen, shaped (B,).
        latent_noise: Standard normal draws (B, n).
        is_told: Whether each image's latents are told, shaped (B,).
    """

    noise: Tensor
    times: Tensor
    latent_noise: Tensor
    is_told: Tensor


class FlowDecoder(nn.Module):
    """A velocity v(x, t, z) that carries Gaussian noise at t = 0 to the images with latents z at t = 1.

    It is trained on straight paths x = t image + (1 - t) noise, to predict image - noise (Lipman et al., 2023). Call
    `fit_scales` once, minimise `loss`, and call `keep_as_guide` about a quarter of the way through. Drawing is steered
    away from that early copy (Karras et al., 2024), which is not told the latents either (Ho and Salimans, 2022).

    Arguments:
        shape: The images' (C, H, W).
        latents: n.
        measurements: How many of the last latents are measurements in units of their own, such as area. They are never
            hidden, since guidance would exaggerate them.
        width: A factor on the network's channels.
        amp: Whether to train in bfloat16. With None, only on a device where that is quicker.
    """

    mean: Tensor  # (1, C, 1, 1): the mean level of each channel
    to_grid: Tensor  # (P, P): from a patch's values to its scaled components
    from_grid: Tensor  # (P, P): its inverse
    stds: Tensor  # (P, 1, 1): the standard deviation of each component
    latent_mean: Tensor  # (n,)
    latent_scale: Tensor  # (n,)

    def __init__(
        self, shape: tuple[int, ...], latents: int, measurements: int = 0, width: int = 1, amp: bool | None = False
    ) -> None:
        super().__init__()
        channels, *sides = self.shape = tuple(shape)
        self.learned = latents - measurements
        self.amp = amp
        levels = 1 + max(0, math.ceil(math.log2(max(sides) / PATCH / COARSEST_SIDE)))
        multiple = 2 ** (levels - 1)
        grid_sides = [multiple * math.ceil(side / PATCH / multiple) for side in sides]
        values = channels * PATCH**2
        self.grid_shape = (values, *grid_sides)

        widths = [max(values, width * WIDTHS[-min(level, len(WIDTHS))]) for level in range(levels, 0, -1)]
        self.network = UNet(values, 2 * values, latents + 1 + 2 * TIME_FREQUENCIES, grid_sides, widths)
        self.guide = copy.deepcopy(self.network).requires_grad_(False)
        self.register_buffer("mean", torch.zeros(1, channels, 1, 1))
        self.register_buffer("to_grid", torch.eye(values))
        self.register_buffer("from_grid", torch.eye(values))
        self.register_buffer("stds", torch.ones(values, 1, 1))
        self.register_buffer("latent_mean", torch.zeros(latents))
        self.register_buffer("latent_scale", torch.ones(latents))

    # Training.

    @torch.no_grad()
    def fit_scales(self, images: Tensor, z: Tensor) -> None:
        """Fit the scaling of the patches and of the latents to some images (B, C, H, W) in [0, 1], and latents (N, n).

        The patches' principal components are whitened halfway. Edges and textures then rise above the noise early
        enough to be learned, while the coarse picture still comes first.
        """
        self.mean.copy_(images.mean((0, 2, 3), keepdim=True))
        patches = self._patches(images).flatten(0, 2).double()
        variances, directions = torch.linalg.eigh(patches.T @ patches / len(patches))
        variances = variances.clamp_min(FAINTEST_VARIANCE * variances.max() + 1e-12)
        stds = variances**0.25 / variances.sqrt().mean().sqrt()
        gains = stds / variances.sqrt()
        self.to_grid.copy_(directions * gains)
        self.from_grid.copy_((directions / gains).T)
        self.stds.copy_(stds[:, None, None])

        scales = z.std(0)
        scales[: self.learned] = scales[: self.learned].mean()  # so that weak latents stay weak
        self.latent_mean.copy_(z.mean(0))
        self.latent_scale.copy_(scales.where(scales > 0, 1))

    def draws(self, count: int) -> Draws:
        """Draw the random numbers for `count` images. The times are stratified, which steadies a small batch."""
        device = self.mean.device
        quantiles = (torch.randperm(count, device=device) + torch.rand(count, device=device)) / count
        times = torch.sigmoid(MEAN_LOGIT_TIME + math.sqrt(2) * torch.erfinv((2 * quantiles - 1).clamp(-0.999, 0.999)))
        latent_noise = torch.randn(count, len(self.latent_mean), device=device)
        is_told = torch.rand(count, device=device) > UNTOLD_SHARE
        return Draws(torch.randn(count, *self.grid_shape, device=device), times, latent_noise, is_told)

    def loss(self, images: Tensor, z: Tensor, draws: Draws | None = None) -> dict[str, Tensor]:
        """Return the mean squared error of the velocity for images (B, C, H, W) with latents z (B, n), by name."""
        noise, times, latent_noise, is_told = draws or self.draws(len(images))
        target = self._as_grid(images)
        noise = noise.contiguous(memory_format=torch.channels_last)
        z = z + LATENT_NOISE * self.latent_scale * latent_noise
        velocity = self.velocity(noise.lerp(target, times[:, None, None, None]), times, z, is_told)
        return {"flow_matching": functional.mse_loss(velocity, target - noise)}

    def forward(self, images: Tensor, z: Tensor, draws: Draws | None = None) -> dict[str, Tensor]:
        """Return the `loss`."""
        return self.loss(images, z, draws)

    def keep_as_guide(self) -> None:
        """Copy the network as it is now, as the weaker flow from which drawing is steered away."""
        self.guide.load_state_dict(self.network.state_dict())

    def velocity(self, grid: Tensor, times: Tensor, z: Tensor, is_told: Tensor, network: UNet | None = None) -> Tensor:
        """Return the velocity of grids (B, P, h, w) at times (B,), for latents z (B, n) that are told or hidden (B,).

        It is the exact velocity for Gaussian patches, plus the network's correction in units of that one's error.
        """
        scaled = ((z - self.latent_mean) / self.latent_scale).clamp(-LARGEST_CONDITION, LARGEST_CONDITION)
        told = is_told[:, None].to(scaled)
        angles = times[:, None] * torch.arange(1, TIME_FREQUENCIES + 1, device=times.device) * math.pi / 2
        condition = torch.cat(
            [told * scaled[:, : self.learned], scaled[:, self.learned :], told, angles.sin(), angles.cos()], 1
        )

        t = times[:, None, None, None]
        std = ((t * self.stds).square() + (1 - t).square()).sqrt()  # of the grid at this time
        standardised = grid / std
        in_bfloat16 = self.training and uses_bfloat16(self.amp, grid.device)
        with torch.autocast(grid.device.type, torch.bfloat16) if in_bfloat16 else nullcontext():
            outputs = (network or self.network)(standardised, condition)
        # The gate lets the network take out the noise where a picture is flat, without having to carry it through.
        offset, gate = outputs.to(grid.dtype).chunk(2, 1)
        gaussian = (t * self.stds.square() - (1 - t)) / std * standardised
        return torch.addcmul(gaussian, self.stds / std, torch.addcmul(offset, gate, standardised))

    # Drawing.

    @torch.no_grad()
    def decode(self, z: Tensor, noise: Tensor, is_told: bool = True) -> Tensor:
        """Draw images (B, C, H, W) in [0, 1] for latents z (B, n), from standard normal noise (B, *grid_shape).

        Without `is_told` the network sees only the measurements, which gives a control.
        """
        field = _guided(self._field(z, is_told), self._field(z, False, self.guide), GUIDANCE)
        return self._as_images(_integrate(field, noise, 0, 1, STEPS)).clamp(0, 1)

    @torch.no_grad()
    def invert(self, images: Tensor, z: Tensor) -> Tensor:
        """Return the noise (B, *grid_shape) that the unguided flow carries to images (B, C, H, W) with latents z."""
        return _integrate(self._field(z), self._as_grid(images), 1, 0, INVERSION_STEPS)

    @torch.no_grad()
    def redraw(self, noise: Tensor, z: Tensor, moved: Tensor | None = None) -> Tensor:
        """Carry the noise that `invert` gave for latents z (B, n) to images again, or to those of the `moved` latents.

        Only the change of the latents is guided, so with none the image comes back. The levels are not clipped.
        """
        field = self._field(z) if moved is None else _guided(self._field(moved), self._field(z), EDIT_GUIDANCE)
        return self._as_images(_integrate(field, noise, 0, 1, STEPS))

    def _field(self, z: Tensor, is_told: bool = True, network: UNet | None = None) -> Field:
        told = torch.full((len(z),), is_told, device=z.device)
        return lambda grid, time: self.velocity(grid, z.new_full((len(z),), time), z, told, network)

    # Between images and grids.

    def _patches(self, images: Tensor) -> Tensor:
        """Centre images (B, C, H, W), pad them to fill the grid, and cut them into patches (B, h, w, P)."""
        below, right = (PATCH * places - side for places, side in zip(self.grid_shape[1:], self.shape[1:]))
        padded = functional.pad(images - self.mean, (0, right, 0, below), "replicate")
        return functional.pixel_unshuffle(padded, PATCH).movedim(1, 3)

    def _as_grid(self, images: Tensor) -> Tensor:
        return (self._patches(images) @ self.to_grid).movedim(3, 1)

    def _as_images(self, grid: Tensor) -> Tensor:
        padded = functional.pixel_shuffle((grid.movedim(1, 3) @ self.from_grid).movedim(3, 1), PATCH)
        return (padded[:, :, : self.shape[1], : self.shape[2]] + self.mean).contiguous()


def _guided(wanted: Field, unwanted: Field, guidance: float) -> Field:
    def field(grid: Tensor, time: float) -> Tensor:
        velocity = wanted(grid, time)
        return unwanted(grid, time).lerp(velocity, guidance) if time < GUIDED_UNTIL else velocity

    return field


def _integrate(field: Field, grid: Tensor, start: float, end: float, steps: int) -> Tensor:
    """Carry a grid along the field from one time to another, by the two-step method of Adams and Bashforth."""
    grid = grid.contiguous(memory_format=torch.channels_last)
    previous = None
    for time, next_time in pairwise(torch.linspace(start, end, steps + 1).tolist()):
        velocity = field(grid, time)
        grid = grid + (next_time - time) * (velocity if previous is None else 1.5 * velocity - 0.5 * previous)
        previous = velocity
    return grid
