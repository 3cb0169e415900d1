"""A TensorBoard log of any training: its settings, its losses, its gradient and its speed."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ivae_da.figures.canvas import as_tiles, mosaic
from ivae_da.training.stepper import Stepper

LOG_PREFIX = "events.out.tfevents."  # of the names of TensorBoard's files
TERM_TAGS = {  # for the terms of the losses whose own names are short. Any other keeps its name
    "divergence": "kl_from_conditional_prior",
    "reconstruction": "reconstruction_nll",
    "prior": "prior_nll",
    "residual": "residual_nll",
    "pose": "pose_nll",
    "pull": "kl_from_standard_normal",
    "centring": "pose_centring_penalty",
    "smoothness": "deformation_penalty",
    "shape_scale": "deformation_nll",
}


class Log:
    """A TensorBoard log of a training's steps. Every write is flushed, so that a full disk shows at once."""

    def __init__(self, folder: Path, step: int) -> None:
        """Open a log that goes on after `step`. TensorBoard forgets what earlier logs hold beyond that step."""
        from torch.utils.tensorboard import SummaryWriter  # imported late, since only a run with a folder needs it

        earlier_logs = sorted(folder.glob(f"{LOG_PREFIX}*"))
        self.folder = folder
        self.first_step = step
        self.writer = SummaryWriter(str(folder), purge_step=step + 1)
        _keep_logs_in_order(folder, earlier_logs)

    def close(self) -> None:
        """Close the log's file."""
        self.writer.close()

    def log_settings(self, name: str, settings: Mapping[str, Any]) -> None:
        """Log the settings as a table of text, and as the hyperparameters of a trial that is called after the run."""
        from tensorboard.plugins.hparams.summary_v2 import hparams_pb

        given = {setting: value for setting, value in settings.items() if value is not None}
        lines = [f"    {setting} = {value!r}" for setting, value in given.items()]  # indented, so that it stays text
        self.writer.add_text("settings", "\n".join(lines), self.first_step)
        # TensorBoard keeps a run's first hyperparameters for good, and the budget may yet be extended. Trials with
        # equal names are merged, so the name gets a checksum.
        fixed = {setting: value for setting, value in given.items() if setting not in ("steps", "minutes")}
        trial = f"{name} [{zlib.crc32(str(fixed).encode()):08x}]"
        assert self.writer.file_writer is not None
        self.writer.file_writer.add_summary(hparams_pb(fixed, trial), self.first_step)
        self.writer.flush()

    def log_scalars(self, step: int, values: Mapping[str, float]) -> None:
        """Log each value under its tag."""
        for tag, value in values.items():
            self.writer.add_scalar(tag, value, step)
        self.writer.flush()

    def log_step(
        self, trainer: Stepper, terms: dict[str, float], held_out: dict[str, float], views_per_second: float
    ) -> None:
        """Log the terms of the training loss and of any held-out loss, the optimiser's state, and the speed."""
        values = _loss_tags("train", terms)
        if held_out:
            values |= _loss_tags("held_out", held_out)
        values["optimiser/gradient_norm"] = trainer.gradient_norm()
        values["optimiser/learning_rate"] = trainer.learning_rate()
        values["speed/views_per_second"] = views_per_second
        self.log_scalars(trainer.step, values)

    def snapshot(self, trainer: Any) -> None:
        """Show what the trainer has learned so far."""
        raise NotImplementedError


def _keep_logs_in_order(folder: Path, earlier_logs: list[Path]) -> None:
    """Rename the earlier logs if the new one does not sort after them.

    TensorBoard reads logs in the order of their names. A name holds the time in whole seconds and then the process,
    so that order can be wrong.
    """
    if max(folder.glob(f"{LOG_PREFIX}*")) in earlier_logs:
        for place, log in enumerate(earlier_logs):
            log.rename(folder / f"{LOG_PREFIX}{place:010d}")


def _loss_tags(split: str, terms: dict[str, float]) -> dict[str, float]:
    """Return a loss, and its terms if it has several, by their tags."""
    parts = {TERM_TAGS.get(name, name): value for name, value in terms.items()} if len(terms) > 1 else {}
    return {f"{split}/{name}": value for name, value in {"loss": sum(terms.values()), **parts}.items()}


def picture_of_rows(*rows: Tensor) -> np.ndarray:
    """Return one picture (H, W, C) with a row for each of these batches of items (N, ...)."""
    tiles = as_tiles(torch.cat(rows).numpy())
    return mosaic(tiles.reshape(len(rows), -1, *tiles.shape[1:]))
