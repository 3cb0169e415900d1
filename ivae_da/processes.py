"""The processes that train one model together, as `torchrun` starts them."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ivae_da.errors import UserError

T = TypeVar("T")


@dataclass
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, batch: Tensor) -> Tensor:
        return batch.chunk(self.size)[self.rank]

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the group. It travels on the CPU, so a GPU never waits for it."""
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

    def gathered(self, value: T) -> list[T]:
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def synchronised(self, model: nn.Module, device: torch.device) -> nn.Module:
        """The model, with its gradients averaged over the group. Only those on CUDA travel by NCCL."""
        if self.size == 1:
            return model
        group = distributed.new_group(backend="nccl") if device.type == "cuda" else None
        averaged = DistributedDataParallel(model, process_group=group, find_unused_parameters=True)
        averaged.broadcast_buffers = False  # the argument for this has another name in each release of torch
        return averaged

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


@contextmanager
def joined_group() -> Iterator[ProcessGroup]:
    size = int(os.environ.get("WORLD_SIZE", "1"))
    starts_group = size > 1 and not distributed.is_initialized()
    if starts_group:
        distributed.init_process_group("gloo")
    try:
        yield ProcessGroup(distributed.get_rank(), size) if size > 1 else ProcessGroup()
    finally:
        if starts_group:
            distributed.destroy_process_group()
