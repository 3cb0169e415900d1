"""The judge: a small CNN that learns the classes of real images, and then says whether drawn ones are legible."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from ivae_da.data.dataset import Dataset
from ivae_da.files import write_bytes
from ivae_da.machine import seeded

JUDGE_STEPS = 1500
BATCH_SIZE = 128
PEAK_LEARNING_RATE = 4e-3
POOLED_SIDE = 7  # images of any size are pooled to this grid before the dense layers


def trained_judge(data: Dataset, labels: Tensor, folder: Path) -> nn.Module:
    """Return a frozen network that maps images (N, C, H, W) to the logits (N, classes) of the data's classes.

    It is trained once and kept in `folder`, so that every model meets the same judge.
    """
    path = folder / f"judge-{data.fingerprint[:12]}.safetensors"
    with seeded(0):
        judge = _new_judge(data.shape[0], len(data.classes))
        if not path.exists():
            _train(judge, data, labels)
            write_bytes(path, safetensors.torch.save(judge.state_dict()))
    judge.load_state_dict(safetensors.torch.load_file(path))
    return judge.requires_grad_(False)


def _new_judge(channels: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels, 16, kernel_size=5, stride=2, padding=2),
        nn.ReLU(),
        nn.Conv2d(16, 32, kernel_size=3, padding=1),
        nn.ReLU(),
        nn.AdaptiveMaxPool2d(POOLED_SIDE),
        nn.Flatten(),
        nn.Linear(32 * POOLED_SIDE**2, 128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )


@torch.enable_grad()
def _train(judge: nn.Module, data: Dataset, labels: Tensor) -> None:
    optimiser = torch.optim.Adam(judge.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, PEAK_LEARNING_RATE, total_steps=JUDGE_STEPS)
    batches = data.train[torch.randint(len(data.train), (JUDGE_STEPS, BATCH_SIZE))]
    for rows in batches:
        optimiser.zero_grad()
        functional.cross_entropy(judge(data.items(rows)), labels[rows]).backward()
        optimiser.step()
        schedule.step()
