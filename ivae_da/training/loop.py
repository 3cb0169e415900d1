"""The training loop, which decides when to log, to save and to stop, and its watch on the held-out items.

Both work alike for every model.
"""

import copy
import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import pyro
import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.errors import Diverged, TrainingStopped
from ivae_da.machine import flushing_denormals, progress, seeded
from ivae_da.models.latent_model import needs
from ivae_da.models.latents import RESIDUAL
from ivae_da.settings import Settings
from ivae_da.store.folder import RunFolder
from ivae_da.training.log import Log
from ivae_da.training.stepper import Stepper
from ivae_da.training.trainer import Trainer

# The loop.
LOG_STEPS = 50  # between two logs of the loss
CHECKPOINT_SECONDS = 30.0  # between two checkpoints
SNAPSHOTS = 8  # TensorBoard shows the model's latents after each eighth of the budget, within the next three limits
MIN_SNAPSHOT_SECONDS = 10.0  # between two snapshots, and between the last one and the end
MAX_SNAPSHOT_SECONDS = 300.0
SNAPSHOT_SHARE = 0.07  # of the time, which snapshots may take
BAR_FORMAT = "training {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"

# The watch.
WATCH_STEPS = 250  # between two evaluations of the held-out loss
EARLY_WATCH_STEPS = 50  # the same, before VERDICT_STEP
WATCHED_VIEWS = 512  # how many views of held-out items an evaluation takes
SMALL_SET = 10_000  # with fewer training images a model may overfit, so its best weights are kept, and not its last
VERDICT_STEP = 500  # the first step at which a model can be found to have collapsed
RECONSTRUCTED_ITEMS = 128  # how many training items the test for a collapse reconstructs
COLLAPSED_VARIANCE = 0.01  # a collapsed model's reconstructions have under this share of the items' variance
STALLED_ERROR = 0.999  # and their error stays above this share of the error at the last evaluation


class Evaluations(Protocol):
    """What the loop asks of a watch. `Watch`, below, is that of a model."""

    state: "WatchState"

    def is_due(self) -> bool:
        """Return whether the step that was just taken is to be evaluated."""

    def evaluate(self) -> dict[str, float]:
        """Return the terms of the loss on the held-out items."""


class Loop:
    """The repeated steps of one training, with its logs, snapshots and checkpoints.

    Only the group's leader has a `folder`, and there is a `monitor` only where there is a folder.

    Attributes:
        unlogged: The loss terms of each step since the last log, still on the device.
        logged_at: The trainer's seconds at the last log. `saved_at` and `snapshot_at` are alike.
        snapshot_stage: How many of the `SNAPSHOTS` equal parts of the budget were done at the last snapshot.
        snapshot_pause: The fewest seconds from that snapshot to the next.
    """

    def __init__(
        self, trainer: Stepper, watch: Evaluations, folder: RunFolder | None, monitor: Log | None, quiet: bool
    ) -> None:
        self.trainer = trainer
        self.watch = watch
        self.folder = folder
        self.monitor = monitor
        self.unlogged: list[dict[str, Tensor]] = []
        self.logged_at = self.saved_at = self.snapshot_at = trainer.seconds
        self.snapshot_stage = int(trainer.progress * SNAPSHOTS)
        self.snapshot_pause = MIN_SNAPSHOT_SECONDS
        self.bar = progress(BAR_FORMAT, quiet, total=1.0, initial=trainer.progress, smoothing=0.05)

    @property
    def is_done(self) -> bool:
        """Whether the budget is used up, or the model has collapsed."""
        return self.trainer.progress == 1 or self.watch.state.collapsed

    def run(self) -> None:
        """Take steps until training is done. Raise `TrainingStopped` after a signal, or at a NaN or an infinity."""
        trainer = self.trainer
        started = time.monotonic() - trainer.seconds
        with (
            caught_signals() as signals,
            seeded(0, trainer.device),
            pyro.validation_enabled(False),  # it would wait for the device at every step; `_log` catches what it would
            flushing_denormals(),
            self.bar,
        ):
            self._save()
            while not self.is_done:
                self.unlogged.append(trainer.advance())
                # All processes take the same time and the same signal, so that they save and stop together.
                elapsed = time.monotonic() - started
                trainer.seconds, stop_signal = trainer.group.largest(elapsed, max(signals, default=0))
                self._after_step(is_stopping=stop_signal > 0)
                if stop_signal:
                    raise self._interruption(int(stop_signal))
                self.bar.update(trainer.progress - self.bar.n)

    def _after_step(self, is_stopping: bool) -> None:
        """Evaluate, log, take a snapshot and save, as far as each of these is due."""
        held_out = self.watch.evaluate() if self.watch.is_due() else {}
        must_save = is_stopping or self.is_done or self.trainer.seconds - self.saved_at >= CHECKPOINT_SECONDS
        if must_save or self.trainer.step % LOG_STEPS == 0:
            self._log(held_out)
            self._snapshot_if_due()
        if must_save:
            self._save()

    def _log(self, held_out: dict[str, float]) -> None:
        """Check that the steps since the last log had finite losses, and report their mean and their speed."""
        trainer = self.trainer
        names = list(self.unlogged[0])
        terms = trainer.group.mean(torch.stack([_stacked(step) for step in self.unlogged]))  # (steps, terms)
        broken = (~terms.isfinite().all(1)).nonzero()
        if len(broken):
            first_step = trainer.step - len(terms) + 1
            raise self._divergence(first_step + int(broken[0]))

        views_per_second = len(terms) * trainer.settings.batch_size / max(trainer.seconds - self.logged_at, 1e-9)
        self.unlogged = []
        self.logged_at = trainer.seconds
        status = f"step {trainer.step}, loss {terms.sum(1).mean():.4g}, {views_per_second:,.0f} views/s"
        self.bar.set_postfix_str(status, refresh=False)
        if self.monitor:
            self.monitor.log_step(trainer, dict(zip(names, terms.mean(0).tolist())), held_out, views_per_second)

    def _snapshot_if_due(self) -> None:
        trainer = self.trainer
        waited = trainer.seconds - self.snapshot_at
        stage = int(trainer.progress * SNAPSHOTS)
        is_due = (stage > self.snapshot_stage and waited > self.snapshot_pause) or waited > MAX_SNAPSHOT_SECONDS
        is_nearly_done = trainer.seconds * (1 - trainer.progress) <= MIN_SNAPSHOT_SECONDS * trainer.progress
        if is_due and not is_nearly_done and not self.is_done:  # the finished model is shown in its final axes
            self._require_finite_weights()
            self.snapshot_stage = stage
            self.snapshot_at = trainer.seconds
            if self.monitor:
                started = time.monotonic()
                self.monitor.snapshot(trainer)
                self.snapshot_pause = max(MIN_SNAPSHOT_SECONDS, (time.monotonic() - started) / SNAPSHOT_SHARE)

    def _save(self) -> None:
        self._require_finite_weights()  # so that the last good checkpoint is never overwritten
        if self.folder:
            self.folder.write_checkpoint(self.trainer.state() | {"watch": vars(self.watch.state)})
        self.saved_at = self.trainer.seconds

    def _require_finite_weights(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.trainer.parameters):
            raise self._divergence(self.trainer.step)

    def _divergence(self, step: int) -> TrainingStopped:
        kept = f"; the last good checkpoint is kept in {self.folder.path}" if self.folder else ""
        return Diverged(f"training gave NaN or infinity at step {step}{kept}. Train again with a lower --learning-rate")

    def _interruption(self, signal_number: int) -> TrainingStopped:
        advice = f"; go on with {self.folder.resume_command}" if self.folder else ""
        exit_code = 128 + signal_number  # as shells report a process that a signal ended
        return TrainingStopped(f"stopped at step {self.trainer.step}{advice}", exit_code)


@contextmanager
def caught_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, so that the current step can finish and be saved."""
    received: list[int] = []

    def note(number: int, _frame: object) -> None:
        received.append(number)

    is_main_thread = threading.current_thread() is threading.main_thread()  # no other may set a handler
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


@dataclass
class WatchState:
    """What the watch has seen so far. A checkpoint stores the fields under these names.

    Attributes:
        error: The mean squared error of the reconstructions at the last evaluation.
        collapsed: Whether the model drew one picture for every item, and was getting no better.
        best_loss: The lowest held-out loss so far, which `best_weights` gave at `best_step`. Only small sets keep it.
    """

    error: float = math.inf
    collapsed: bool = False
    best_loss: float = math.inf
    best_step: int = 0
    best_weights: dict[str, Tensor] | None = None


class Watch:
    """Regular evaluations of a model in training, which notice a collapse and can keep the best weights.

    Every evaluation uses the same seeded views, and every process reaches the same verdict.
    """

    def __init__(self, trainer: Trainer, data: Dataset, keeps_best: bool) -> None:
        self.trainer = trainer
        self.model = trainer.model
        self.keeps_best = keeps_best
        count = max(2, WATCHED_VIEWS // trainer.settings.views)
        rows = data.pick("test", count)
        self.held_out_rows = rows.repeat(count // len(rows))  # if there are few, each gives more views
        self.training_items = data.take(data.pick("train", RECONSTRUCTED_ITEMS))
        self.state = WatchState()

    def is_due(self) -> bool:
        """Return whether the step that was just taken is to be evaluated. The last one always is."""
        step = self.trainer.step
        interval = EARLY_WATCH_STEPS if step < VERDICT_STEP else WATCH_STEPS
        return self.trainer.progress == 1 or step % interval == 0

    @torch.no_grad()
    def evaluate(self) -> dict[str, float]:
        """Return the terms of the loss on the held-out items, and bring `state` up to date."""
        trainer, model = self.trainer, self.model
        with seeded(0, trainer.device):
            model.eval()
            chunks = self.held_out_rows.split(max(2, trainer.points))
            chunk_terms = [trainer.objective(trainer.batch_of(rows)) for rows in chunks]
            chunk_sums = torch.stack([_stacked(terms) * len(rows) for terms, rows in zip(chunk_terms, chunks)])
            if model.is_images:
                self._test_for_collapse()
        model.train()
        means = trainer.group.mean(chunk_sums.sum(0) / len(self.held_out_rows))
        loss = float(means.sum())
        if self.keeps_best and loss < self.state.best_loss:
            self.state.best_loss = loss
            self.state.best_step = trainer.step
            self.state.best_weights = copy.deepcopy(model.weights())
        return dict(zip(chunk_terms[0], means.tolist()))

    @needs("decoder")
    def _test_for_collapse(self) -> None:
        """Note in `state` whether the model draws one picture for every item, and is getting no better."""
        trainer, model = self.trainer, self.model
        items = model.prepare(self.training_items)
        z = model.encode(items)
        residual = model.raw_columns(RESIDUAL)  # with these latents, even a collapsed flow would reconstruct exactly
        z[:, residual] = z[:, residual].mean(0)
        pictures = model.decode(z).clamp(0, 1)
        measured = torch.stack([(pictures - items).square().mean(), pictures.var(0).mean(), items.var(0).mean()])
        error, picture_variance, item_variance = trainer.group.mean(measured).tolist()

        may_stop = trainer.step >= VERDICT_STEP and trainer.progress < 1
        pictures_are_alike = picture_variance < COLLAPSED_VARIANCE * item_variance
        has_stalled = error > STALLED_ERROR * self.state.error
        self.state.collapsed = may_stop and pictures_are_alike and has_stalled
        self.state.error = error

    def restore_best(self) -> int | None:
        """Give the model its best weights, and return their step. Return None if it keeps its last weights."""
        if self.state.best_weights is None or self.state.collapsed:
            return None
        self.model.load_weights(self.state.best_weights)
        return self.state.best_step


def is_small(data: Dataset) -> bool:
    """Return whether the data is a set of so few images that training keeps its best weights, and not its last."""
    return data.is_images and len(data.train) < SMALL_SET


def watched_data(data: Dataset, settings: Settings) -> Dataset:
    """Return the data with the split that the trainer and the watch use.

    The rows that choose a small set's best weights must not be those on which the run is scored afterwards. So with
    `settings.validation`, some of its training rows are held out for the watch.
    """
    return data.validated() if settings.validation and is_small(data) else data


def _stacked(terms: dict[str, Tensor]) -> Tensor:
    """Return one batch's loss terms as a vector (terms,)."""
    return torch.stack(list(terms.values()))
