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
    """This process's place among those that train together. The default is a process that trains alone.

    Every process of the group must call the methods that communicate, in the same order.

    Attributes:
        rank: This process's number, from 0.
        size: The number of processes.
    """

    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the leader, the one process that writes the run's files."""
        return self.rank == 0

    def share(self, batch: Tensor) -> Tensor:
        """Return this process's rows (B / size, ...) of a batch (B, ...)."""
        return batch.chunk(self.size)[self.rank]

    def largest(self, *values: float) -> list[float]:
        """Return each value's maximum over the group. The values travel on the CPU, so a GPU never waits for them."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(tensor, distributed.ReduceOp.MAX)
        return tensor.tolist()

    def mean(self, values: Tensor) -> Tensor:
        """Return the mean of a tensor over the group, on the CPU. A tensor that is already there may be overwritten."""
        values = values.cpu()
        if self.size > 1:
            distributed.all_reduce(values)
        return values / self.size

    def gathered(self, value: T) -> list[T]:
        """Return every process's `value`, in the order of their ranks."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def synchronised(self, model: nn.Module, device: torch.device) -> nn.Module:
        """Wrap a model so that its gradients are averaged over the group: by NCCL on CUDA, and otherwise by Gloo."""
        if self.size == 1:
            return model
        group = distributed.new_group(backend="nccl") if device.type == "cuda" else None
        averaged = DistributedDataParallel(model, process_group=group, find_unused_parameters=True)
        averaged.broadcast_buffers = False  # the argument for this has another name in each release of torch
        return averaged

    def as_leader(self, action: Callable[[], T]) -> T:
        """Run `action` in the leader alone, and return its result, or raise its `UserError`, in every process.

        So the machines of a group need not share a disk.
        """
        if self.size == 1:
            return action()
        message: list[Any] = [None]  # the broadcast fills a list in place
        if self.leads:
            try:
                message = [action()]
            except UserError as error:
                message = [error]
        distributed.broadcast_object_list(message, device=torch.device("cpu"))
        (outcome,) = message
        if isinstance(outcome, UserError):
            raise outcome
        return outcome


@contextmanager
def joined_group() -> Iterator[ProcessGroup]:
    """Yield the group that `torchrun` started, or a group of one. A group that the caller set up is left running."""
    size = int(os.environ.get("WORLD_SIZE", "1"))
    starts_group = size > 1 and not distributed.is_initialized()
    if starts_group:
        distributed.init_process_group("gloo")
    try:
        yield ProcessGroup(distributed.get_rank(), size) if size > 1 else ProcessGroup()
    finally:
        if starts_group:
            distributed.destroy_process_group()
