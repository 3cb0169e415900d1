"""Timing training steps, in rounds that take turns."""

import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

from ivae_da.data.dataset import Dataset
from ivae_da.data.pairs import Pairs
from ivae_da.machine import flushing_denormals
from ivae_da.models import new_model
from ivae_da.processes import ProcessGroup
from ivae_da.training.trainer import Trainer

ROUNDS, ROUND_SECONDS = 9, 0.25
STEPS = 10


def rates(device: torch.device, *functions: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """Calls a second: the median over rounds that take turns, so that drift hits all alike."""

    def one_round(function: Callable[[], object]) -> float:
        started, calls = time.perf_counter(), 0
        while time.perf_counter() - started < ROUND_SECONDS:
            function()
            calls += 1
        torch.get_device_module(device).synchronize()
        return calls / (time.perf_counter() - started)

    timed = [[one_round(function) for function in functions] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*timed[1:])]


def trainer_for(data: Dataset, device: torch.device, **settings: Any) -> Trainer:
    model = new_model(settings, data).initialise(data)
    return Trainer(model, Pairs(data, model.policy), ProcessGroup(), device)


def stepping(trainer: Trainer) -> Callable[[], None]:
    """Steps as the training loop takes them."""

    def steps() -> None:
        with flushing_denormals():
            for _ in range(STEPS):
                trainer.advance()

    return steps
