"""The processes that train together under torchrun; or this one alone."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor, distributed

from ivae_da.errors import UserError

T = TypeVar("T")


@dataclass
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, batch: Tensor) -> Tensor:
        return batch.chunk(self.size)[self.rank]

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the team. It travels on the CPU, so a GPU never waits for it."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def mean(self, values: Tensor) -> Tensor:
        values = values.cpu()
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size

    def from_leader(self, value: T) -> T:
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        name = next(kind for kind, present in available.items() if present)
    kind, _, index = name.partition(":")
    if kind == "cuda":
        index = index or os.environ.get("LOCAL_RANK", "0")
    if not available.get(kind) or (kind == "cuda" and not (index.isdigit() and int(index) < torch.cuda.device_count())):
        present = ", ".join(kind for kind, present in available.items() if present)
        raise UserError(f"device {name!r} is not available; this machine has {present}")
    return torch.device(kind, int(index)) if kind == "cuda" else torch.device(kind)


@contextmanager
def joined_team(device_name: str) -> Iterator[Team]:
    size = int(os.environ.get("WORLD_SIZE", "1"))
    device = choose_device(
        "cpu" if size > 1 and device_name == "auto" and not torch.cuda.is_available() else device_name
    )
    if device.type == "cuda":
        torch.cuda.set_device(device)
    starts_group = size > 1 and not distributed.is_initialized()
    if starts_group:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
    try:
        yield Team(device, distributed.get_rank(), size) if size > 1 else Team(device)
    finally:
        if starts_group:
            distributed.destroy_process_group()
