"""A run's two halves: runs like it on disjoint halves of its training rows, which show what repeats."""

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
from ivae_da.settings import VERSION, Settings, parse_part
from ivae_da.store import AnyRun, BaseRun, beginnings
from ivae_da.training import train

HALVES = (1, 2)
LONG = 600  # steps, from which a process for each repays its start
COPIED_BYTES = 1 << 29  # each process gets its own copy of the items


def halves_of(run: AnyRun, data: Dataset | None = None) -> list[AnyRun]:
    """Both or none. With `data`, missing ones are trained: on the run's own data, or on this if that is gone."""
    halves, folder = run.halves, run.folder
    for number in HALVES:
        if number not in halves and folder and folder.half(number).config.exists():
            own = run.model.another(afresh=True).custom._replace(augment=run.augment, loss=run.loss)
            halves[number] = run.open(folder.half(number), own)
            halves[number].data = run.data
    if data is not None and (missing := [number for number in HALVES if number not in halves]):
        untrained = [_half(run, run.training_data(data) or data, number) for number in missing]
        for number, half in zip(missing, _train_all(untrained)):
            halves[number] = half
            if writable := run.writable:
                half.copy_to(writable.half(number))
    return [halves[number] for number in HALVES] if len(halves) == len(HALVES) else []


def _half(run: AnyRun, data: Dataset, number: int) -> AnyRun:
    """With the run's settings and steps but another seed, on one half of the run's own rows."""
    config = run.record.config
    run.record.require_own(augment=run.augment, loss=run.loss)
    part, parts = parse_part(config.part or "1/1")
    config = replace(config, part=f"{part + (number - 1) * parts}/{2 * parts}", seed=(config.seed + number) % 2**31)
    if run.steps is not None and config.takes_steps:
        config = replace(cast(Settings, config), steps=run.steps, minutes=None)
    if config.device != "cpu":  # the run may come from another machine
        config = replace(config, device="auto")
    model = run.model.another(config, afresh=True)
    record = replace(run.record, config=config, data=data.location, fingerprint=data.fingerprint, init=None)
    record.ancestors, record.beginnings, record.version = [], beginnings(model), VERSION
    half = replace(run, record=record, model=model, data=data, folder=None, files={}, halves={})
    if len(half.pairs(data).data.train) < MIN_TRAINED:
        raise UserError(f"{data.origin} has too few training items or groups to divide in halves")
    return half


def _train_all(halves: list[AnyRun]) -> Iterator[AnyRun]:
    """A step gains little from more threads, so two long runs go side by side."""
    if len(halves) == 2 and _suits_a_process(halves[0]):
        import joblib  # which can warn as it starts

        print("Training both halves", file=sys.stderr)
        with joblib.parallel_config("loky", inner_max_num_threads=torch.get_num_threads() // 2, idle_worker_timeout=1):
            trained = joblib.Parallel(2)(joblib.delayed(_trained)(half, half is halves[1]) for half in halves)
    else:
        trained = (_trained(half) for half in halves)
    yield from (replace(each, data=half.data) for each, half in zip(trained, halves))


def _suits_a_process(half: BaseRun) -> bool:
    """The user's own code and open files may not survive the move."""
    config, items = half.record.config, half.data and half.data.x
    is_portable = not half.record.own and isinstance(items, Tensor) and items.nbytes <= COPIED_BYTES
    is_long = (half.record.settings().get("steps") or 0) >= LONG
    return is_portable and is_long and torch.get_num_threads() > 1 and choose_device(config.device) == CPU


def _trained(half: AnyRun, quiet: bool = False) -> AnyRun:
    """Without its data, which need not travel back."""
    if not quiet:
        print(f"Training on part {half.record.config.part}", file=sys.stderr)
    train(half, ProcessGroup(), is_half=True, quiet=quiet)
    return replace(half, data=None)
