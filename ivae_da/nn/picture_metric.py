"""How much each coordinate of a warp changes a picture, to first order."""

import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.pose import PoseAndShape
from ivae_da.augment.warp import source_places
from ivae_da.images import blurred

STEP = 0.01  # of the central differences, in coordinates


def unit_motions(space: PoseAndShape, height: int, width: int) -> Tensor:
    """Return how far a unit of each of the warp's n coordinates moves each pixel, shaped (n, 2, H W)."""
    steps = STEP * torch.eye(space.deformations + len(space.names))
    after = source_places(space.undoing_steps(steps), height, width)
    before = source_places(space.undoing_steps(-steps), height, width)
    return (after - before) / (2 * STEP)


def image_gradients(pictures: Tensor) -> Tensor:
    """Return the slopes across and down of pictures (B, C, H, W), shaped (B, C, 2, H W)."""
    padded = functional.pad(pictures, [1] * 4, "replicate")
    across = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    return torch.stack([across, down], 2).flatten(3) / 2


def picture_metric(pictures: Tensor, motions: Tensor, blur: float) -> Tensor:
    """Return the mean of J^T J, shaped (n, n), for each blurred picture's Jacobian J along n motions (n, 2, H W)."""
    metric = torch.zeros(len(motions), len(motions), dtype=torch.float64)
    for gradients in image_gradients(pictures):
        changes = (gradients * motions[:, None]).sum(2).unflatten(2, pictures.shape[2:])
        changes = blurred(changes, blur).flatten(1)
        metric += changes @ changes.T
    return metric / len(pictures)
