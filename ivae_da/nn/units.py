"""True units for the shape model's pose: a stretch of 15% should be read as 15%, and none of it as a deformation."""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.pose import SIZE, PoseAndShape
from ivae_da.nn.fitted import Fitted
from ivae_da.nn.picture_metric import picture_metric, unit_motions

BLUR = 1 / 28  # of the pictures on which a deformation is compared with a pose, as a share of the side
RIDGE = 0.01  # so that a term which hardly changes the pictures takes nothing over
LEAST_SLOPE = 0.5  # of a latent on its term, for it to count as measuring that term
LEAST_CORRELATION = 0.7  # the same for their correlation
PIECES = 6  # of the curve that makes a size true for narrow and wide items alike
FAR = 1e3  # where that curve ends
MOST_GAIN = 4 / 3  # of a piece. A bare stroke shows no width at all, and more would overstate other narrow items


class TrueUnits(Fitted):
    """Maps warps (B, n) to latents whose pose holds all that its terms can express, at the size that views show.

    Attributes:
        hidden: For each coordinate of shape, the pose that changes real pictures most like it, shaped (n, n).
        slopes: The slope (n,) of each term's latent on its parameter, by which the latent is divided.
        is_measured: For each term, whether its latent follows it well enough to be divided so, and to have its name.
    """

    tensors = ("hidden", "slopes", "is_measured")
    hidden: Tensor
    slopes: Tensor
    is_measured: Tensor

    def __init__(self, space: PoseAndShape) -> None:
        super().__init__(space)
        self.curve = Curve(space)

    def forward(self, warp: Tensor) -> Tensor:
        return self.curve(self.space.compose(warp, warp @ self.hidden) / self.slopes)

    def undo(self, latents: Tensor) -> Tensor:
        """Map latents (B, n) back to their warps."""
        latents = self.curve.undo(latents)
        return self.space.compose(latents * self.slopes, -latents @ self.hidden)

    def fit(self, upright: Tensor) -> None:
        """Fit `hidden` to images (B, C, H, W) whose pose is undone. The slopes are 1 until `calibrate`."""
        modes, terms = self.space.deformations, len(self.space.names)
        metric = picture_metric(upright, unit_motions(self.space, *upright.shape[2:]), BLUR)
        ridge = (RIDGE * metric.diagonal()[modes:].mean() + 1e-12) * torch.eye(terms)
        imitated = (metric[:modes, modes:] @ (metric[modes:, modes:] + ridge).inverse()).float()
        self.hidden = functional.pad(imitated, (modes, 0, 0, terms))
        self.slopes = torch.ones(modes + terms)
        self.is_measured = torch.ones(terms, dtype=torch.bool)

    def calibrate(self, before: Tensor, after: Tensor, theta: Tensor) -> None:
        """Fit the slopes and the curve to the latents (B, n) of items, and of their views in the poses theta (B, n)."""
        space = self.space
        change, expected = after - before, space.compose(theta, before) - before
        slopes = (change * expected).sum(0) / expected.square().sum(0).clamp_min(1e-12)
        follows = (slopes >= LEAST_SLOPE) & (functional.cosine_similarity(change, expected, 0) >= LEAST_CORRELATION)
        self.slopes = slopes.where(follows & space.has_mean, 1)  # a compass turns exactly as the image does
        is_size = torch.tensor([False] * space.deformations + [name in SIZE for name in space.names])
        self.curve.fit(before / self.slopes, after / self.slopes, expected, follows & is_size)
        self.is_measured = (follows | ~space.has_mean)[space.deformations :]


class Curve(Fitted):
    """A rising, piecewise linear map of each coordinate, since a network reads a narrow item's stretch as too small.

    Attributes:
        edges: Where the pieces meet, shaped (n, PIECES + 1).
        gains: The slopes of the pieces, shaped (n, PIECES).
    """

    tensors = ("edges", "gains")
    edges: Tensor
    gains: Tensor

    def forward(self, latents: Tensor) -> Tensor:
        return _along_pieces(latents, self.edges, self.gains) if self.is_fitted else latents

    def undo(self, latents: Tensor) -> Tensor:
        """Return the values (B, n) that the curve maps to these latents."""
        return _along_pieces(latents, self(self.edges.T).T, 1 / self.gains) if self.is_fitted else latents

    def fit(self, before: Tensor, after: Tensor, expected: Tensor, is_bent: Tensor) -> None:
        """Give each piece the gain at which the latents (B, n) that pass through it change as `expected`.

        Coordinates that are not marked in `is_bent` (n,) stay as they are.
        """
        middles = (before + after) / 2
        inner_edges = middles.quantile(torch.linspace(0, 1, PIECES + 1)[1:-1], 0).T
        in_piece = functional.one_hot((middles[..., None] > inner_edges).sum(2), PIECES)
        moved = (((after - before) * expected)[..., None] * in_piece).sum(0)
        wanted = ((expected * expected)[..., None] * in_piece).sum(0)
        self.gains = (wanted / moved.clamp_min(1e-12)).clamp(1 / MOST_GAIN, MOST_GAIN).where(is_bent[:, None], 1)
        self.edges = functional.pad(functional.pad(inner_edges, (1, 0), value=-FAR), (0, 1), value=FAR)


def _along_pieces(values: Tensor, edges: Tensor, gains: Tensor) -> Tensor:
    """Return the way from 0 to each of the values (B, n), with each piece of it times its gain."""
    low, high = edges[:, :-1], edges[:, 1:]
    return ((values[..., None].clamp(low, high) - torch.zeros_like(low).clamp(low, high)) * gains).sum(2)
