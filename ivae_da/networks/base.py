"""An architecture: a matching kind of encoder and decoder."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor, nn

from ivae_da.data import Dataset


class Networks(ABC):
    """Makes one model's networks. Without `data` they are only good for loading weights into.

    Arguments:
        augment: Maps items to the views that the networks will be trained on.
    """

    def __init__(
        self, shape: tuple[int, ...], latents: int, data: Dataset | None, augment: Callable[[Tensor], Tensor]
    ) -> None:
        self.shape, self.latents, self.data, self.augment = shape, latents, data, augment

    @cached_property
    def mean(self) -> Tensor:
        if self.data is None:
            return torch.zeros(self.shape)
        return self.data.items(self.data.pick("train", 1024)).mean(0)

    @abstractmethod
    def encoder(self, width: int, depth: int, outputs: int) -> nn.Module:
        """From items to `outputs` values, of which the first `latents` say where an item lies."""

    @abstractmethod
    def decoder(self, width: int, depth: int) -> nn.Module:
        """From the latents to items."""
