"""Read an image's angle around the whole circle, which a dense network does not learn."""

import math

import torch
from torch import Tensor, nn

from ivae_da.augment.term import arange_like
from ivae_da.augment.warp import sample_at

RADII = 12
ANGLES = 48
REACH = 0.9  # the radius of the widest ring, as a share of half the shorter side
RING_CHANNELS = 16
LOGIT_GAIN = 4.0
PEAK = 3  # the angles to each side of the best, over which it is refined
CONCENTRATION = 30  # of the von Mises weights that count directions within a few degrees as the same


class Compass(nn.Module):
    """A network that gives a logit for each of 48 directions. Its logits turn exactly as the image does.

    It resamples the image on rings about a centre, and convolves around them.

    Arguments:
        standardise: Brings the pixels to a size near 1.
        padding: What a ring reads outside the image, as in `Policy`.
    """

    rings: Tensor

    def __init__(self, standardise: nn.Module, shape: tuple[int, ...], padding: str) -> None:
        super().__init__()
        channels, height, width = shape
        self.standardise = standardise
        self.padding = padding
        angles = torch.arange(ANGLES) * (2 * math.pi / ANGLES)
        # The rings lie closer near the centre, so that small objects get enough of them.
        radii = REACH * min(height, width) * (torch.arange(1, RADII + 1) / RADII)[:, None] ** 1.5
        rings = torch.stack([radii * angles.cos() / width, -radii * angles.sin() / height], 2)
        self.register_buffer("rings", rings, persistent=False)
        self.network = nn.Sequential(
            nn.Conv1d(RADII * channels, RING_CHANNELS, 9, padding=4, padding_mode="circular"),
            nn.SiLU(),
            nn.Conv1d(RING_CHANNELS, 1, 9, padding=8, dilation=2, padding_mode="circular"),
        )

    def forward(self, images: Tensor, centre: Tensor) -> Tensor:
        """Return the logits (B, 48). `centre` (B, 2) is the rings' offset, in shares of the width and the height."""
        polar = sample_at(images, self.rings + 2 * centre[:, None, None], self.padding)
        return LOGIT_GAIN * self.network(self.standardise(polar).flatten(1, 2))[:, 0]


def wrapped_angle(half_turns: Tensor) -> Tensor:
    """Bring angles, in half turns, into the range from -1 to 1."""
    return (half_turns + 1) % 2 - 1


def peak(logits: Tensor) -> Tensor:
    """Return the direction (B,) of the highest of the logits (B, 48), refined by its neighbours, in half turns."""
    best = logits.argmax(1, keepdim=True)
    offsets = arange_like(best, 2 * PEAK + 1) - PEAK
    weights = logits.gather(1, (best + offsets) % ANGLES).softmax(1)
    place = best[:, 0] + (weights * offsets).sum(1)
    return wrapped_angle(place * (2 / ANGLES))


def direction_log_prob(logits: Tensor, half_turns: Tensor) -> Tensor:
    """Return the log-probability (B,) that the logits (B, 48) give to directions within a few degrees of these."""
    angles = torch.arange(ANGLES, device=logits.device) * (2 * math.pi / ANGLES)
    nearness = (CONCENTRATION * (angles - math.pi * half_turns[..., None]).cos()).softmax(-1)
    return (nearness * logits.log_softmax(-1)).sum(-1)
