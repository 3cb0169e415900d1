"""The processes that train together under torchrun; or this one alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from ivae_da.errors import UserError

T = TypeVar("T")


@dataclass
class Team:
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

    def as_leader(self, action: Callable[[], T]) -> T:
        """Only the leader acts, and all get its result or its refusal. So machines need share no disk."""
        if self.size == 1:
            return action()
        box: list[Any] = [None]
        if self.leads:
            try:
                box = [action()]
            except UserError as error:
                box = [error]
        distributed.broadcast_object_list(box, device=torch.device("cpu"))
        if isinstance(box[0], UserError):
            raise box[0]
        return box[0]


def choose_device(name: str) -> torch.device:
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        available["mps"] &= "WORLD_SIZE" not in os.environ  # no process group can reduce MPS tensors
        name = next(kind for kind, present in available.items() if present)
    kind, _, index = name.partition(":")
    if kind == "cuda":
        index = index or os.environ.get("LOCAL_RANK", "0")
    if not available.get(kind) or (kind == "cuda" and not (index.isdigit() and int(index) < torch.cuda.device_count())):
        present = ", ".join(kind for kind, present in available.items() if present)
        raise UserError(f"device {name!r} is not available; this machine has {present}")
    if kind != "cuda":
        return torch.device(kind)
    torch.cuda.set_device(int(index))
    return torch.device(kind, int(index))


@contextmanager
def joined_team() -> Iterator[Team]:
    size = int(os.environ.get("WORLD_SIZE", "1"))
    starts_group = size > 1 and not distributed.is_initialized()
    if starts_group:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    try:
        yield Team(distributed.get_rank(), size) if size > 1 else Team()
    finally:
        if starts_group:
            distributed.destroy_process_group()
