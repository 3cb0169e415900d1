"""How the features model suits its policy, its backbone's size and its channels' gains to a set of images.

It tells two sorts of images apart. Scenes, such as photographs and faces, have a top. Specimens, such as cells, lie at
any angle.
"""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor

from ivae_da.augment import Policy
from ivae_da.data.dataset import Dataset
from ivae_da.machine import CPU, has_quick_bfloat16
from ivae_da.models.heuristics import has_top

SCENE_FRAMING = "hflip=0.5,rotate=10,crop=0.6:1"
SPECIMEN_FRAMING = "hflip=0.5,rotate=180,crop=0.75:1"
COLOUR_CHANGES = "jitter=0.2"
LEVEL_CHANGES = "brightness=0.2,contrast=0.2"  # for grey images, and for channels that are not colours
RESTAINING = "stain=1"

PATCH_SIDE = 14  # pixels, in the default backbone
BFLOAT16_SPEEDUP = 2  # a CPU with quick bfloat16 affords this many times the patches

PEAK_QUANTILE = 0.9  # among the images' brightest levels, this quantile is a channel's peak
FAINTEST_PEAK = 1 / 64  # which limits the gain, so that an empty channel is not blown up


class PatchBudget(NamedTuple):
    """How many patches the default backbone may see.

    Attributes:
        least: The fewest patches along an image's longer side.
        most: The most patches along that side, which a GPU always gets.
        total: The patches that all the images together may cost on a CPU.
    """

    least: int
    most: int
    total: int


# Photographs gain from the size that the backbone was trained at. Cells hardly gain from more than their own size, so
# they get 112 pixels in sets of up to 1,000 images, falling to 70 at 1,800. Scenes fall from 224 pixels at 8,000 images
# to 112 at 25,000.
SCENE_BUDGET = PatchBudget(least=8, most=16, total=2_000_000)
SPECIMEN_BUDGET = PatchBudget(least=5, most=8, total=65_000)


def default_policy(images: Tensor, colours: bool) -> str:
    """Return a policy that changes the framing, the lighting and the stain of images like these (N, C, H, W)."""
    terms = [
        SCENE_FRAMING if _are_scenes(images, colours) else SPECIMEN_FRAMING,
        COLOUR_CHANGES if colours else LEVEL_CHANGES,
    ]
    if images.shape[1] > 1:
        terms.append(RESTAINING)
    return ",".join(terms)


def affordable_size(data: Dataset, colours: bool, device: torch.device) -> int:
    """Return the longer side, in pixels, at which the default backbone gets through this data in reasonable time."""
    budget = SCENE_BUDGET if _are_scenes(data.examples(), colours) else SPECIMEN_BUDGET
    if device != CPU:
        return PATCH_SIDE * budget.most
    total = budget.total * BFLOAT16_SPEEDUP if has_quick_bfloat16(device) else budget.total
    passes = len(data) if colours else len(data) * data.shape[0]
    affordable = math.isqrt(total // passes)
    at_full_resolution = math.ceil(max(data.shape[1:]) / PATCH_SIDE)
    return PATCH_SIDE * min(budget.most, max(budget.least, at_full_resolution, affordable))


def channel_gains(images: Tensor) -> Tensor:
    """Return the factors (C, 1, 1) that brighten the dim channels of images (N, C, H, W).

    They are powers of 2, so that another sample of the same data gets the same gains and finds its cached features.
    """
    peaks = images.amax((2, 3)).quantile(PEAK_QUANTILE, 0).clamp_min(FAINTEST_PEAK)
    doublings = (-peaks.log2()).floor()
    return 2 ** doublings[:, None, None]


def symmetries_of(policy: Policy, shape: tuple[int, ...]) -> list[tuple[int, bool]]:
    """Return the exact turns and mirrorings of images (C, H, W) that are among the policy's views.

    The latents have learned to ignore those. Each is a number of quarter turns, and whether the image is mirrored.
    """
    turns = [0]
    if policy.reach("rotate") == (-180, 180):
        turns = [0, 1, 2, 3] if shape[1] == shape[2] else [0, 2]
    mirrorings = [False, True] if "hflip" in policy.parameters else [False]
    return list(itertools.product(turns, mirrorings))


def _are_scenes(images: Tensor, colours: bool) -> bool:
    """Return whether the images have a top. Several channels that are not colours are always taken for specimens."""
    return (colours or images.shape[1] == 1) and has_top(images)
