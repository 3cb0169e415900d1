"""A small network that tells an image's kind, taught by the clustering's surest items and by views of them.

It cannot copy the clustering's mistakes, which follow no pattern that views keep, and so makes fewer.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.augment import Policy
from ivae_da.machine import seeded

VIEWS = "translate=0.06,stretch=0.2,shear_x=15,elastic=0.08|translate=0.06,stretch=0.1"
BATCH, RATE, SMOOTHING = 64, 5e-3, 0.1
SHARPENING = 2.5  # of its logits, which that smoothing makes too unsure; fitted to how often runs on halves agree
DOUBTFUL = 0.1  # of each kind's members, which teach nothing


def new_sorter(shape: tuple[int, ...], count: int) -> nn.Module:
    def layer(before: int, after: int, size: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, size, stride, size // 2), nn.BatchNorm2d(after), nn.ReLU()]

    places = -(-shape[1] // 4) * -(-shape[2] // 4)
    head = nn.Flatten(), nn.Linear(32 * places, 128), nn.ReLU(), nn.Linear(128, count)
    return nn.Sequential(*layer(shape[0], 16, 5, 2), *layer(16, 32, 3, 2), *layer(32, 32, 3, 1), *head).eval()


@torch.enable_grad()
def taught_sorter(images: Tensor, kinds: Tensor, confidence: Tensor, padding: str, steps: int) -> nn.Module:
    """Each kind is drawn equally often, so that a rare one is not lost."""
    least = confidence.where(functional.one_hot(kinds).T.bool(), torch.nan).nanquantile(DOUBTFUL, 1)
    chances = (confidence >= least[kinds]) / kinds.bincount()[kinds]
    with seeded(0):
        sorter, policy = new_sorter(images.shape[1:], len(least)).train(), Policy(VIEWS, padding)
        optimiser = torch.optim.AdamW(sorter.parameters(), fused=True)
        for step, rows in enumerate(chances.multinomial(steps * BATCH, replacement=True).view(steps, BATCH)):
            optimiser.param_groups[0]["lr"] = RATE * min(5 * (step + 1) / steps, 1 - step / steps)
            optimiser.zero_grad()
            functional.cross_entropy(sorter(policy(images[rows])), kinds[rows], label_smoothing=SMOOTHING).backward()
            optimiser.step()
    optimiser.zero_grad()
    return sorter.eval()
