"""Whether a latent is readable: whether it visibly does one and the same thing to the pictures of every class."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import cosine_similarity, interpolate

from ivae_da.data.dataset import as_float
from ivae_da.data.readers.arrays import as_array
from ivae_da.errors import UserError
from ivae_da.identify.agreement import as_columns
from ivae_da.images import blurred

TOP_READ = 24  # the number of leading latents that are scored by default
MIN_SHARED = 0.85  # the least cosine at which the other classes must predict a readable latent's change
MIN_MOVES = 0.2  # the least change that a readable latent must make, as a share of the data's mean pixel
SHARED_REACH = 0.5  # the change that must be predicted is that between this many deviations to each side
MOVES_REACH = 2  # the change whose size counts is that between this many deviations to each side

BUMPS_PER_SIDE = 7  # a smooth motion is a sum of Gaussian bumps, on a lattice with this many along each side
RIDGE = 1e-3  # the penalty on a motion's weights, as a share of the bumps' mean squared effect


@dataclass
class Readable:
    """The two scores that `readable` gives to each latent.

    Attributes:
        shared: How well the other classes predict the latent's change to each class's picture, as a mean cosine. It is
            shaped (top,).
        moves: The mean absolute change of a pixel between -2 and 2 standard deviations, over the data's mean pixel. It
            is shaped (top,).
    """

    shared: np.ndarray
    moves: np.ndarray

    @property
    def count(self) -> int:
        """The number of readable latents: those with `shared` of at least 0.85, and `moves` of at least 0.2."""
        return int(((self.shared >= MIN_SHARED) & (self.moves >= MIN_MOVES)).sum())


@torch.no_grad()
def readable(
    latents: ArrayLike, labels: ArrayLike, decode: Callable[[Tensor], ArrayLike], images: ArrayLike, top: int = TOP_READ
) -> Readable:
    """Score whether each latent visibly makes the same smooth motion in every class, as slanting all digits does.

    Each latent is varied about each class's mean latents, in units of its standard deviation in that class. One smooth
    motion is fitted to the changes in all classes but one, and must predict the change in that one. A decoder that
    ends in a warp passes this test even with noise for latents, so use it only on other decoders.

    Arguments:
        latents: The latents of held-out items, shaped (N, n).
        labels: Each item's class, shaped (N,). At least two classes must have two or more items.
        decode: Maps a float32 tensor of latents (B, n) to images (B, C, H, W) with values from 0 to 1.
        images: The items themselves (N, C, H, W), whose mean pixel is the unit of `moves`.
        top: Only the first so many latents are scored.
    """
    z = torch.from_numpy(as_columns(latents)).float()
    groups = _latents_by_class(z, as_array(labels))
    means = torch.stack([group.mean(0) for group in groups])
    stds = torch.stack([group.std(0) for group in groups])

    def pictures(latent: int, deviations: float) -> Tensor:
        """Decode each class's mean, with one latent moved by so many of its standard deviations."""
        moved = means.clone()
        moved[:, latent] += deviations * stds[:, latent]
        return torch.as_tensor(decode(moved)).clamp(0, 1).float()

    def change(latent: int, reach: float) -> Tensor:
        return pictures(latent, reach) - pictures(latent, -reach)

    motion = SharedMotion(pictures(latent=0, deviations=0))
    mean_pixel = float(as_float(torch.as_tensor(as_array(images))).float().mean())
    shared = []
    moves = []
    for latent in range(min(top, z.shape[1])):
        shared.append(motion.foretold(change(latent, SHARED_REACH)))
        moves.append(float(change(latent, MOVES_REACH).abs().mean()) / mean_pixel)
    return Readable(np.array(shared), np.array(moves))


def _latents_by_class(z: Tensor, classes: np.ndarray) -> list[Tensor]:
    """Return the latents of each class that has two or more items, and refuse fewer than two such classes."""
    groups = [z[classes == label] for label in np.unique(classes)] if len(classes) == len(z) else []
    groups = [group for group in groups if len(group) > 1]
    if len(groups) < 2:
        raise UserError("give a label for each row of latents, and two or more classes with two or more items each")
    return groups


class SharedMotion:
    """A linear model that explains the changes of K pictures (K, C, H, W) as one smooth motion of them all.

    To first order, a motion changes a picture by the displacement times the picture's slope. The model has T terms: a
    displacement across and one down under each bump of a lattice, a thickening, and a brightening.

    Attributes:
        slopes: The pictures' slopes across and down, shaped (K, 2, C, H, W).
        effects: What each term does to each picture, shaped (K, T, C H W).
        normals_of_others: For each picture, the matrix of the normal equations of all the others, shaped (K, T, T).
    """

    def __init__(self, pictures: Tensor) -> None:
        pictures = _blurred_by_a_pixel(pictures)
        bumps = _bumps(*pictures.shape[2:])[:, None]
        down, across = (slope[:, None] for slope in torch.gradient(pictures, dim=(2, 3)))
        thickening = torch.hypot(across, down)
        brightening = pictures[:, None]
        self.slopes = torch.cat([across, down], 1).double()
        self.effects = torch.cat([bumps * across, bumps * down, thickening, brightening], 1).flatten(2).double()

        normals = self.effects @ self.effects.mT
        of_others = normals.sum(0) - normals
        bump_strengths = of_others.diagonal(0, 1, 2)[:, :-2]  # without the thickening and the brightening
        ridge = RIDGE * bump_strengths.mean(1).clamp_min(1e-20)
        self.normals_of_others = of_others + ridge[:, None, None] * torch.eye(of_others.shape[1])

    def foretold(self, changes: Tensor) -> float:
        """Return the mean cosine between each picture's change (K, C, H, W) and what the others' motion predicts."""
        changes = _blurred_by_a_pixel(changes).flatten(1).double()
        projections = self.effects @ changes[..., None]
        weights = torch.linalg.solve(self.normals_of_others, projections.sum(0) - projections)
        predicted = (self.effects.mT @ weights)[..., 0]
        return float(cosine_similarity(predicted, changes, eps=1e-12).mean())

    def likeness(self, changes: Tensor, field: Tensor) -> float:
        """Return the mean cosine between each picture's change (K, C, H, W) and what a displacement (2, h, w) does."""
        field = interpolate(field[None], self.slopes.shape[-2:], mode="bilinear")[:, :, None]
        predicted = -(field * self.slopes).sum(1).flatten(1)
        changes = _blurred_by_a_pixel(changes).flatten(1).double()
        return float(cosine_similarity(predicted, changes, eps=1e-12).mean())


def _blurred_by_a_pixel(images: Tensor) -> Tensor:
    return blurred(images, 1 / min(images.shape[2:]))


def _bumps(height: int, width: int) -> Tensor:
    """Return the lattice's Gaussian bumps, shaped (BUMPS_PER_SIDE^2, H, W)."""
    return torch.einsum("ih,jw->ijhw", _bumps_on_a_line(height), _bumps_on_a_line(width)).flatten(0, 1)


def _bumps_on_a_line(side: int) -> Tensor:
    """Return evenly spaced Gaussian bumps (BUMPS_PER_SIDE, side), whose deviation is their spacing."""
    pixels = (torch.arange(side) + 0.5) * BUMPS_PER_SIDE / side  # in units of the spacing
    distances = pixels - torch.arange(BUMPS_PER_SIDE)[:, None] - 0.5
    return (-0.5 * distances.square()).exp()
