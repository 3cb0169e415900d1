"""The outside peer: pyroVED's VAE with rotation, translation and scale (Ziatdinov), at its default settings."""

import time

import torch
from pyroved.models import iVAE
from pyroved.trainers import SVItrainer
from pyroved.utils import transform_coordinates
from torch import Tensor

from ivae_da.comparison.coders import Coder
from ivae_da.data import Dataset

BATCH = 100
POSE = 4  # an angle, two shifts and a scale


def train(data: Dataset, latents: int, minutes: float, seed: int) -> Coder:
    model = iVAE(data.shape[1:], latents - POSE, invariances=["r", "t", "s"], seed=seed)
    trainer, started = SVItrainer(model, seed=seed), time.monotonic()
    while time.monotonic() - started < 60 * minutes:
        trainer.svi.step(data.items(data.train[torch.randint(len(data.train), (BATCH,))])[:, 0])
    model.requires_grad_(False)

    def decode(z: Tensor) -> Tensor:
        """As in its `model`; its own `decode` leaves the pose out."""
        angle, shift, scale, content = model.split_latent(z)
        grid = transform_coordinates(model.grid.expand(len(z), -1, -1), angle, (shift * model.t_prior)[:, None], scale)
        return model.decoder(grid, content).view(-1, *data.shape)

    return Coder(
        lambda x: model.encoder_z(x[:, 0])[0], lambda z: torch.cat([decode(part) for part in z.split(16)]), latents
    )
