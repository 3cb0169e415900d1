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

ROUNDS = 9
ROUND_SECONDS = 0.25
STEPS = 10  # in one call of what `stepping` returns


def rates(device: torch.device, *functions: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """Return each function's calls a second, as the median over rounds.

    The functions take turns, so that a drift in the machine's speed hits all alike. One more round warms them up.
    """

    def rate_in_one_round(function: Callable[[], object]) -> float:
        started = time.perf_counter()
        calls = 0
        while time.perf_counter() - started < ROUND_SECONDS:
            function()
            calls += 1
        torch.get_device_module(device).synchronize()
        return calls / (time.perf_counter() - started)

    by_round = [[rate_in_one_round(function) for function in functions] for _ in range(rounds + 1)]
    return [median(of_function) for of_function in zip(*by_round[1:])]


def trainer_for(data: Dataset, device: torch.device, **settings: Any) -> Trainer:
    """Return the trainer of a new model, with no run around it."""
    model = new_model(settings, data).initialise(data)
    return Trainer(model, Pairs(data, model.policy), ProcessGroup(), device)


def stepping(trainer: Trainer) -> Callable[[], None]:
    """Return a function that takes `STEPS` steps, as the training loop takes them."""

    def take_steps() -> None:
        with flushing_denormals():
            for _ in range(STEPS):
                trainer.advance()

    return take_steps
