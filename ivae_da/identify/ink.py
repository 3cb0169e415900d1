"""When a measurement of ink may name a latent: on line art, and where the decoded pictures show that very change."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from ivae_da.data.preprocessing import border_level, border_pixels
from ivae_da.identify.factors import FactorMatch
from ivae_da.identify.geometry import blurred

NEAR = 0.1  # of the background's level
MIN_PLAIN = 0.85  # of the border's pixels
MIN_CONTRAST = 0.4
MAX_SHADED, MAX_SHADED_COLOURS = 0.25, 0.1  # a coloured object on a plain background is still a photograph
STEP, BLUR = 0.25, 1 / 28
MIN_LIKENESS, MIN_SHIFT_LIKENESS = 0.35, 0.9  # there are many ways to grow wider, and one to move


def is_line_art(images: Tensor) -> bool:
    """A plain background, and pixels that are mostly either background or full ink."""
    level = border_level(images)
    is_plain = ((border_pixels(images) - level[:, None]).abs() < NEAR).float().mean() >= MIN_PLAIN
    ink = (images - level[:, None, None, None]).abs()
    full = ink.amax((1, 2, 3), keepdim=True)
    shaded = ((ink / full.clamp_min(1e-6) - 0.5).abs() < 0.35).float().mean()
    most = MAX_SHADED if images.shape[1] == 1 else MAX_SHADED_COLOURS
    return bool(is_plain and full.median() >= MIN_CONTRAST and shaded <= most)


def is_shown(decode: Callable[[Tensor], Tensor], starts: Tensor, stds: Tensor, match: FactorMatch) -> bool:
    least = MIN_SHIFT_LIKENESS if match.factor.endswith("position") else MIN_LIKENESS
    return _likeness(decode, starts, stds, match) >= least


def _likeness(decode: Callable[[Tensor], Tensor], starts: Tensor, stds: Tensor, match: FactorMatch) -> float:
    """The mean cosine between what a small step of the latent does to each start's picture, and what its name says."""
    step = STEP * stds * (torch.arange(starts.shape[1]) == match.latent)
    pictures = [decode(starts + side * step) for side in (-1, 1)]
    level = border_level(pictures[0])[:, None, None, None]
    before, after = (blurred((each - level).abs().mean(1, keepdim=True), BLUR)[:, 0] for each in pictures)
    named = _changes((before + after) / 2)[match.factor] * match.correlation
    return float(cosine_similarity((after - before).flatten(1), named.flatten(1), eps=1e-12).mean())


def _changes(ink: Tensor) -> dict[str, Tensor]:
    """How pictures (N, H, W) begin to change as each measurement grows."""
    down, right = torch.gradient(ink, dim=(1, 2))
    weights = ink / ink.sum((1, 2), keepdim=True).clamp_min(1e-9)
    y, x = (
        place - (weights * place).sum((1, 2), keepdim=True)
        for place in (torch.arange(ink.shape[1])[:, None], torch.arange(ink.shape[2]))
    )
    return {
        "slant": -y * right,
        "width": -x * right,
        "height": -y * down,
        "thickness": torch.hypot(down, right),
        "x position": -right,
        "y position": -down,
    }
