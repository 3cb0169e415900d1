"""A self-trained classifier: a small network that learns the kinds from views of the clustering's surest items.

It cannot copy the clustering's mistakes, which follow no pattern that views keep, and so makes fewer.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.machine import seeded

VIEWS = "translate=0.06,stretch=0.2,shear_x=15,elastic=0.08|translate=0.06,stretch=0.1"
BATCH = 64
LEARNING_RATE = 5e-3
LABEL_SMOOTHING = 0.1
SHARPENING = 2.5  # of the logits, which that smoothing makes too unsure; fitted to how often runs on halves agree
DROPPED_QUANTILE = 0.1  # skip the least confident tenth of each kind


def new_classifier(shape: tuple[int, ...], count: int) -> nn.Module:
    """Build an untrained network from images (B, *shape) to the logits (B, count) of their kinds."""

    def layer(before: int, after: int, size: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, size, stride, size // 2), nn.BatchNorm2d(after), nn.ReLU()]

    channels, height, width = shape
    places = math.ceil(height / 4) * math.ceil(width / 4)
    head = [nn.Flatten(), nn.Linear(32 * places, 128), nn.ReLU(), nn.Linear(128, count)]
    return nn.Sequential(*layer(channels, 16, 5, 2), *layer(16, 32, 3, 2), *layer(32, 32, 3, 1), *head).eval()


@torch.enable_grad()
def trained_classifier(images: Tensor, kinds: Tensor, confidence: Tensor, padding: str, steps: int) -> nn.Module:
    """Train a classifier on N images, with the kinds (N,) and the confidence (N,) that a clustering gave them.

    Each kind is drawn equally often, so that a rare one is not lost.
    """
    is_member = functional.one_hot(kinds).T.bool()
    least_confidence = confidence.where(is_member, torch.nan).nanquantile(DROPPED_QUANTILE, 1)
    chances = (confidence >= least_confidence[kinds]) / kinds.bincount()[kinds]
    policy = Policy(VIEWS, padding)
    with seeded(0):
        classifier = new_classifier(images.shape[1:], len(is_member)).train()
        optimiser = torch.optim.AdamW(classifier.parameters(), fused=True)
        batches = chances.multinomial(steps * BATCH, replacement=True).view(steps, BATCH)
        for step, rows in enumerate(batches):
            warm_up, decay = 5 * (step + 1) / steps, 1 - step / steps
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(warm_up, decay)
            optimiser.zero_grad()
            logits = classifier(policy(images[rows]))
            functional.cross_entropy(logits, kinds[rows], label_smoothing=LABEL_SMOOTHING).backward()
            optimiser.step()
    optimiser.zero_grad()
    return classifier.eval()
