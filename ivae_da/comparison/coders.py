"""Whatever is compared, as an encoder and a decoder: our runs, PCA, or another package's model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ivae_da.data import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.identify.geometry import principal_axes
from ivae_da.identify.pca import baseline_pca
from ivae_da.models.representation import ROWS
from ivae_da.run import Run


@dataclass
class Coder:
    """`encode` gives the latents of float items, most significant first. The first `count` are the model's code."""

    encode: Callable[[Tensor], Any]
    decode: Callable[[Tensor], Any]
    count: int

    def latents(self, items: Tensor) -> Tensor:
        return torch.as_tensor(self.encode(items))

    def items(self, latents: Tensor) -> Tensor:
        decoded = torch.as_tensor(self.decode(latents))
        return decoded.clamp(0, 1) if decoded.ndim == 4 else decoded

    @staticmethod
    def of(run: Run) -> "Coder":
        """The items are floats that have been read already, so the run must not read them again."""

        def encode(items: Tensor) -> Any:
            return run.encode(Dataset(items, torch.arange(len(items)), torch.arange(0)))

        return Coder(encode, run.decode, run.settings["latents"])

    @staticmethod
    def pca(data: Dataset, count: int) -> "Coder":
        pca = baseline_pca(data, count)
        return Coder(pca.encode, lambda z: pca.decode(z).view(-1, *data.shape), len(pca.stds))

    def with_our_axes(self, data: Dataset, blur: float, rows: int = ROWS) -> "Coder":
        """In principal axes among the `count` widest latents, fitted as ours are. The rest stay at their mean."""
        z = self.latents(training_items(data)[:rows])
        top, mean = z.std(0).argsort(descending=True)[: self.count], z.mean(0)

        def decode(code: Tensor) -> Any:
            return self.decode(mean.repeat(len(code), 1).index_copy(1, top, code))

        matrix = torch.from_numpy(principal_axes(z[:, top], decode, blur))
        return Coder(
            lambda x: self.latents(x)[:, top] @ matrix, lambda code: decode(code @ matrix.inverse()), self.count
        )


def training_items(data: Dataset) -> Tensor:
    return data.items(data.pick("train", row_budget(data.shape, ROWS)))
