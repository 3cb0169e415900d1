"""Watch the held-out items as training goes on: stop a collapse, and on a small set keep the best weights."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ivae_da.data import Dataset
from ivae_da.settings.models import Settings
from ivae_da.system.seeding import seeded
from ivae_da.training.trainer import Trainer

WATCH_STEPS = 250
EARLY_WATCH_STEPS = 50  # up to the first verdict
WATCHED_VIEWS = 512
SMALL_SET = 10_000
VERDICT_STEP = 500
BLANK = 0.01  # of the items' variance, which is all that a collapsed model's reconstructions show
IMPROVING = 0.999


def is_small(data: Dataset) -> bool:
    return data.is_images and len(data.train) < SMALL_SET


def watched_data(data: Dataset, settings: Settings) -> Dataset:
    """The rows that choose the best weights must not be those that are scored afterwards."""
    return data.validated() if settings.validation and is_small(data) else data


@dataclass
class Findings:
    """What a checkpoint keeps of the watch."""

    error: float = math.inf
    collapsed: bool = False
    best_loss: float = math.inf
    best_step: int = 0
    best_weights: dict[str, Tensor] | None = None


class Watch:
    """It uses the same seeded views every time, and every process reaches the same verdict."""

    def __init__(self, trainer: Trainer, data: Dataset, keeps_best: bool) -> None:
        self.trainer, self.is_images, self.keeps_best = trainer, data.is_images, keeps_best
        count = max(2, WATCHED_VIEWS // trainer.settings.views)
        rows = data.pick("test", count)
        self.rows, self.items = rows.repeat(count // len(rows)), data.take(data.pick("train", 128))
        self.findings = Findings()

    def is_due(self) -> bool:
        step = self.trainer.step
        return self.trainer.progress == 1 or step % (EARLY_WATCH_STEPS if step < VERDICT_STEP else WATCH_STEPS) == 0

    @torch.no_grad()
    def look(self) -> dict[str, float]:
        """The held-out terms of the loss."""
        trainer, found = self.trainer, self.findings
        with seeded(0, trainer.device):
            model = trainer.model.eval()
            chunks = self.rows.split(max(2, trainer.points))
            steps = [model(trainer.batch_of(rows)) for rows in chunks]
            values = torch.stack([torch.stack(list(terms.values())) * len(rows) for terms, rows in zip(steps, chunks)])
            if self.is_images:
                self._judge_pictures()
        model.train()
        means = trainer.group.mean(values.sum(0) / len(self.rows))
        if self.keeps_best and float(means.sum()) < found.best_loss:
            found.best_loss, found.best_step = float(means.sum()), trainer.step
            found.best_weights = copy.deepcopy(model.state_dict())
        return dict(zip(steps[0], means.tolist()))

    def _judge_pictures(self) -> None:
        """A collapsed model draws one picture for every item, and is getting no better."""
        trainer, found = self.trainer, self.findings
        items = trainer.representation.prepare(self.items)
        z = trainer.model.encode(items)
        z[:, trainer.settings.latents :] = z[:, trainer.settings.latents :].mean(0)
        pictures = trainer.model.decode(z).clamp(0, 1)
        measured = torch.stack([(pictures - items).square().mean(), pictures.var(0).mean(), items.var(0).mean()])
        error, shown, variance = trainer.group.mean(measured).tolist()
        is_late = trainer.step >= VERDICT_STEP and trainer.progress < 1
        found.collapsed = is_late and shown < BLANK * variance and error > IMPROVING * found.error
        found.error = error

    def keep_best(self) -> int | None:
        """Put the best weights back, and return their step; or None where the last ones are simply kept."""
        if self.findings.best_weights is None or self.findings.collapsed:
            return None
        self.trainer.model.load_state_dict(self.findings.best_weights)
        return self.findings.best_step

    def state(self) -> dict[str, Any]:
        return {"watch": vars(self.findings)}

    def restore(self, state: dict[str, Any]) -> None:
        self.findings = Findings(**state.get("watch", {}))
