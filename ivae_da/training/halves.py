"""A run's two halves: runs with its settings on disjoint halves of its training rows, which show what reproduces."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.machine import CPU, choose_device
from ivae_da.models import MIN_TRAINED
from ivae_da.processes import ProcessGroup
from ivae_da.settings import VERSION, AnySettings, Settings, parse_part
from ivae_da.store import AnyRun, BaseRun, beginnings
from ivae_da.training import train

HALVES = (1, 2)
MIN_PARALLEL_STEPS = 600  # with this many steps or more, a process for each half saves more time than its start costs
MAX_COPIED_BYTES = 1 << 29  # each process gets its own copy of the items, so larger data stays in one process


def halves_of(run: AnyRun, data: Dataset | None = None) -> list[AnyRun]:
    """Return the run's two halves, or an empty list if it does not have both.

    With `data`, a missing half is trained and kept. It trains on the run's own data, or on `data` if that is gone.
    """
    _open_stored_halves(run)
    missing = [number for number in HALVES if number not in run.halves]
    if missing:
        if data is None:
            return []
        untrained = [_untrained_half(run, run.training_data(data) or data, number) for number in missing]
        for number, half in zip(missing, _train_halves(untrained)):
            run.halves[number] = half
            if folder := run.writable:
                half.copy_to(folder.half(number))
    return [run.halves[number] for number in HALVES]


def _open_stored_halves(run: BaseRun) -> None:
    """Add to `run.halves` those that are in the run's folder and not yet in memory."""
    if run.folder is None:
        return
    for number in HALVES:
        folder = run.folder.half(number)
        if number not in run.halves and folder.config.exists():
            custom = run.model.another(afresh=True).custom._replace(augment=run.augment, loss=run.loss)
            half = run.open(folder, custom)
            half.data = run.data
            run.halves[number] = half


def _untrained_half(run: AnyRun, data: Dataset, number: int) -> AnyRun:
    """Return half 1 or 2 of the run, which shares no weights with the run or with the runs that it started from."""
    run.record.require_custom(augment=run.augment, loss=run.loss)
    settings = _half_settings(run, number)
    model = run.model.another(settings, afresh=True)
    record = replace(
        run.record,
        config=settings,
        data=data.location,
        fingerprint=data.fingerprint,
        init=None,
        ancestors=[],
        beginnings=beginnings(model),
        version=VERSION,
    )
    half = replace(run, record=record, model=model, data=data, folder=None, files={}, halves={})
    if len(half.pairs(data).data.train) < MIN_TRAINED:
        raise UserError(f"{data.origin} has too few training items or groups to divide in halves")
    return half


def _half_settings(run: BaseRun, number: int) -> AnySettings:
    """Return the run's settings and number of steps, with another seed and one half of the run's rows."""
    settings = run.record.config
    part, parts = parse_part(settings.part or "1/1")
    half_part = part + (number - 1) * parts  # part i of n consists of the parts i and i + n of 2n
    settings = replace(settings, part=f"{half_part}/{2 * parts}", seed=(settings.seed + number) % 2**31)
    if run.steps is not None and settings.takes_steps:
        settings = replace(cast(Settings, settings), steps=run.steps, minutes=None)
    if settings.device != "cpu":  # the run may come from another machine
        settings = replace(settings, device="auto")
    return settings


def _train_halves(halves: list[AnyRun]) -> Iterator[AnyRun]:
    """Train the halves, and yield each once it is done, so that an interruption does not lose the first.

    A step gains little from more threads, so two long trainings run side by side, in a process each.
    """
    if len(halves) == 2 and _suits_a_process(halves[0]):
        import joblib  # imported late, since it can warn as it starts

        print("Training both halves", file=sys.stderr)
        first, second = halves
        tasks = [joblib.delayed(_train_half)(first), joblib.delayed(_train_half)(second, quiet=True)]
        with joblib.parallel_config("loky", inner_max_num_threads=torch.get_num_threads() // 2, idle_worker_timeout=1):
            trained_halves = joblib.Parallel(2)(tasks)
    else:
        trained_halves = (_train_half(half) for half in halves)
    for trained, untrained in zip(trained_halves, halves):
        yield replace(trained, data=untrained.data)


def _suits_a_process(half: BaseRun) -> bool:
    """Return whether the half can be sent to another process, and would train long enough on the CPU to repay that."""
    record = half.record
    items = half.data.x if half.data else None
    # Custom code and open files may not survive the move.
    is_portable = not record.own and isinstance(items, Tensor) and items.nbytes <= MAX_COPIED_BYTES
    is_long = (record.settings().get("steps") or 0) >= MIN_PARALLEL_STEPS
    return is_portable and is_long and torch.get_num_threads() > 1 and choose_device(record.config.device) == CPU


def _train_half(half: AnyRun, quiet: bool = False) -> AnyRun:
    """Train a half, and return it without its data, which need not travel back from another process."""
    if not quiet:
        print(f"Training on part {half.record.config.part}", file=sys.stderr)
    train(half, ProcessGroup(), is_half=True, quiet=quiet)
    return replace(half, data=None)
