"""TensorBoard's files."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.figures.canvas import as_tiles

SPRITE_SIDE = 32


class EventLog:
    """TensorBoard forgets what an earlier log holds beyond `step`. Each write is flushed, so a full disk shows."""

    def __init__(self, folder: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # only training with a folder needs it

        if any(folder.glob(f"events.out.tfevents.{int(time.time())}.*")):
            time.sleep(1)  # files are read in order of name, which within one second is that of the process number
        self.folder, self.writer = folder, SummaryWriter(str(folder), purge_step=step + 1)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        for tag, value in values.items():
            self.writer.add_scalar(tag, value, step)
        self.writer.flush()

    def pictures(self, step: int, pictures: Mapping[str, np.ndarray]) -> None:
        for tag, picture in pictures.items():
            self.writer.add_image(tag, picture, step, dataformats="HWC")
        self.writer.flush()

    def project(self, z: Tensor, items: Tensor, labels: list[str]) -> None:
        """The latents for the projector, with a label and a square thumbnail for each."""
        tiles = torch.from_numpy(as_tiles(items.numpy()))
        thumbnails = functional.adaptive_avg_pool2d(tiles, min(SPRITE_SIDE, max(tiles.shape[2:])))
        shutil.rmtree(self.folder / "00000", ignore_errors=True)  # an earlier one's files
        self.writer.add_embedding(z, [" ".join(label.split()) or "-" for label in labels], thumbnails, tag="latents")

    def close(self) -> None:
        self.writer.close()
