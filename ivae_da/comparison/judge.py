"""A small CNN that reads the class of a picture. It sees only real training images."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from ivae_da.data import Dataset
from ivae_da.files import write_bytes
from ivae_da.seeding import seeded

STEPS = 1500


def trained_judge(data: Dataset, labels: Tensor, folder: Path) -> nn.Module:
    """It is kept in `folder`, so that every model meets the same one."""
    path = folder / f"judge-{data.fingerprint[:12]}.safetensors"
    with seeded(0):
        judge = nn.Sequential(
            *(nn.Conv2d(data.shape[0], 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 1, 1), nn.ReLU()),
            *(nn.AdaptiveMaxPool2d(7), nn.Flatten(), nn.Linear(32 * 49, 128), nn.ReLU()),
            nn.Linear(128, len(data.classes)),
        )
        if not path.exists():
            optimiser = torch.optim.Adam(judge.parameters())
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=STEPS)
            for rows in data.train[torch.randint(len(data.train), (STEPS, 128))]:
                optimiser.zero_grad()
                nn.functional.cross_entropy(judge(data.items(rows)), labels[rows]).backward()
                optimiser.step()
                schedule.step()
            write_bytes(path, safetensors.torch.save(judge.state_dict()))
    judge.load_state_dict(safetensors.torch.load_file(path))
    return judge.requires_grad_(False)
