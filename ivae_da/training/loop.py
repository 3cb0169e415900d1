"""The training loop: when to log, to save and to stop, and what the held-out items show on the way.

It never asks which model it has.
"""

import copy
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyro
import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.errors import TrainingStopped
from ivae_da.machine import flushing_denormals, progress, seeded
from ivae_da.models.base import needs
from ivae_da.models.latents import RESIDUAL
from ivae_da.settings import Settings
from ivae_da.store.folder import RunFolder
from ivae_da.training.monitor import Monitor
from ivae_da.training.trainer import Trainer

WATCH_STEPS = 250
EARLY_WATCH_STEPS = 50  # up to the first verdict
WATCHED_VIEWS = 512
SMALL_SET = 10_000
VERDICT_STEP = 500
BLANK = 0.01  # of the items' variance, which is all that a collapsed model's reconstructions show
IMPROVING = 0.999

LOG_STEPS = 50
CHECKPOINT_SECONDS = 30.0
SNAPSHOTS = 8
MIN_SNAPSHOT_SECONDS = 20.0  # one takes a second or two
MAX_SNAPSHOT_SECONDS = 300.0
BAR = "training {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"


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
        self.trainer, self.model, self.keeps_best = trainer, trainer.model, keeps_best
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
            steps = [trainer.objective(trainer.batch_of(rows)) for rows in chunks]
            values = torch.stack([torch.stack(list(terms.values())) * len(rows) for terms, rows in zip(steps, chunks)])
            if model.is_images:
                self._judge_pictures()
        model.train()
        means = trainer.group.mean(values.sum(0) / len(self.rows))
        if self.keeps_best and float(means.sum()) < found.best_loss:
            found.best_loss, found.best_step = float(means.sum()), trainer.step
            found.best_weights = copy.deepcopy(model.weights())
        return dict(zip(steps[0], means.tolist()))

    @needs("decoder")
    def _judge_pictures(self) -> None:
        """A collapsed model draws one picture for every item, and is getting no better."""
        trainer, found = self.trainer, self.findings
        items = self.model.prepare(self.items)
        z, residual = self.model.encode(items), self.model.raw_columns(RESIDUAL)
        z[:, residual] = z[:, residual].mean(0)
        pictures = self.model.decode(z).clamp(0, 1)
        measured = torch.stack([(pictures - items).square().mean(), pictures.var(0).mean(), items.var(0).mean()])
        error, shown, variance = trainer.group.mean(measured).tolist()
        is_late = trainer.step >= VERDICT_STEP and trainer.progress < 1
        found.collapsed = is_late and shown < BLANK * variance and error > IMPROVING * found.error
        found.error = error

    def keep_best(self) -> int | None:
        """Put the best weights back, and return their step; or None where the last ones are simply kept."""
        if self.findings.best_weights is None or self.findings.collapsed:
            return None
        self.model.load_weights(self.findings.best_weights)
        return self.findings.best_step


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM, so that the step in hand can finish and be saved."""
    received: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = [signal.signal(number, lambda number, _: received.append(number)) for number in numbers]
    try:
        yield received
    finally:
        for number, handler in zip(numbers, previous):
            signal.signal(number, handler)


class Loop:
    """Only the group's leader has a `folder`, and only with a folder is there a `monitor`."""

    def __init__(
        self, trainer: Trainer, watch: Watch, folder: RunFolder | None, monitor: Monitor | None, quiet: bool
    ) -> None:
        self.trainer, self.watch, self.folder, self.monitor = trainer, watch, folder, monitor
        self.pending: list[dict[str, Tensor]] = []
        self.logged_at = self.saved_at = self.snapshot_at = trainer.seconds
        self.snapshots = int(trainer.progress * SNAPSHOTS)
        self.bar = progress(BAR, quiet, total=1.0, initial=trainer.progress, smoothing=0.05)

    @property
    def is_done(self) -> bool:
        return self.trainer.progress == 1 or self.watch.findings.collapsed

    def run(self) -> None:
        trainer = self.trainer
        started = time.monotonic() - trainer.seconds
        # Validation would wait for the device at every step; `_log` catches what it would.
        with (
            caught_signals() as signals,
            seeded(0, trainer.device),
            pyro.validation_enabled(False),
            flushing_denormals(),
            self.bar,
        ):
            self._save()
            while not self.is_done:
                self.pending.append(trainer.advance())
                trainer.seconds, stop = trainer.group.largest(time.monotonic() - started, max(signals, default=0))
                held_out = self.watch.look() if self.watch.is_due() else {}
                saves = stop or self.is_done or trainer.seconds - self.saved_at >= CHECKPOINT_SECONDS
                if saves or trainer.step % LOG_STEPS == 0:
                    self._log(held_out)
                    self._snapshot_if_due()
                if saves:
                    self._save()
                if stop:
                    raise TrainingStopped(f"stopped at step {trainer.step}{self._kept()}", 128 + int(stop))
                self.bar.update(trainer.progress - self.bar.n)

    def _log(self, held_out: dict[str, float]) -> None:
        trainer, names = self.trainer, list(self.pending[0])
        terms = trainer.group.mean(torch.stack([torch.stack(list(step.values())) for step in self.pending]))
        broken = (~terms.isfinite().all(1)).nonzero()
        if len(broken):
            self._diverged(trainer.step - len(terms) + int(broken[0]) + 1)
        rate = len(terms) * trainer.settings.batch_size / max(trainer.seconds - self.logged_at, 1e-9)
        self.pending, self.logged_at = [], trainer.seconds
        self.bar.set_postfix_str(
            f"step {trainer.step}, loss {terms.sum(1).mean():.4g}, {rate:,.0f} views/s", refresh=False
        )
        if self.monitor:
            self.monitor.log_step(trainer, dict(zip(names, terms.mean(0).tolist())), held_out, rate)

    def _snapshot_if_due(self) -> None:
        trainer, waited = self.trainer, self.trainer.seconds - self.snapshot_at
        reached = int(trainer.progress * SNAPSHOTS)
        due = (reached > self.snapshots and waited > MIN_SNAPSHOT_SECONDS) or waited > MAX_SNAPSHOT_SECONDS
        if due and not self.is_done:  # the finished model is shown in its own axes
            self._require_finite_weights()
            self.snapshots, self.snapshot_at = reached, trainer.seconds
            if self.monitor:
                self.monitor.snapshot(trainer)

    def _save(self) -> None:
        self._require_finite_weights()
        if self.folder:
            self.folder.write_checkpoint(self.trainer.state() | {"watch": vars(self.watch.findings)})
        self.saved_at = self.trainer.seconds

    def _require_finite_weights(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.trainer.parameters):
            self._diverged(self.trainer.step)

    def _diverged(self, step: int) -> None:
        kept = f"; the last good checkpoint is kept in {self.folder.path}" if self.folder else ""
        raise TrainingStopped(
            f"training gave NaN or infinity at step {step}{kept}. Train again with a lower --learning-rate"
        )

    def _kept(self) -> str:
        return f"; go on with {self.folder.resume_command}" if self.folder else ""
