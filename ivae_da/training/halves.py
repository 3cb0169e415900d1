"""Train the runs on halves. A step gains little from a second thread, so two long runs go side by side."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import torch

from ivae_da.runs.trained import Trained
from ivae_da.training.devices import CPU, choose_device
from ivae_da.training.job import train
from ivae_da.training.processes import ProcessGroup
from ivae_da.training.starting import Plan

LONG = 600  # steps, from which a process repays its start
COPIED_BYTES = 1 << 29  # each process gets its own copy of the items


def train_halves(plans: list[Plan]) -> Iterator[Trained]:
    if len(plans) == 2 and _suits_a_process(plans[0]):
        import joblib

        print("Training both halves", file=sys.stderr)
        with joblib.parallel_config("loky", inner_max_num_threads=torch.get_num_threads() // 2, idle_worker_timeout=1):
            halves = joblib.Parallel(2)(joblib.delayed(_without_data)(plan, plan is plans[1]) for plan in plans)
        yield from (replace(half, data=plan.data) for half, plan in zip(halves, plans))
        return
    for plan in plans:
        print(f"Training on part {plan.record.config.part}", file=sys.stderr)
        yield train(plan, ProcessGroup(), quiet=False)


def _suits_a_process(plan: Plan) -> bool:
    """The user's own code and open files may not survive the move."""
    config, items = plan.record.config, plan.data.x
    is_portable = not plan.record.own and isinstance(items, torch.Tensor) and items.nbytes <= COPIED_BYTES
    is_long = (config.steps or 0) >= LONG
    return is_portable and is_long and torch.get_num_threads() > 1 and choose_device(config.device) == CPU


def _without_data(plan: Plan, quiet: bool) -> Trained:
    return replace(train(plan, ProcessGroup(), quiet), data=None)
