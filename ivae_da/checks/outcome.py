"""How training went, in the few numbers that `train` ends with."""

from dataclasses import dataclass

import torch

from ivae_da.data import Dataset
from ivae_da.identify.pca import PCA
from ivae_da.models.representation import Representation

FITTED, SCORED = 10_000, 2000
MAX_COMPONENTS = 256


@dataclass(kw_only=True)
class Outcome:
    """Held-out mean squared errors through `count` latents, and through as many principal components.

    Attributes:
        steps: How many were trained.
        kept_step: The step whose weights were kept as the best, on a small set.
        collapsed: Whether training was stopped because every item got the same picture.
    """

    error: float
    pca_error: float
    count: int
    steps: int
    kept_step: int | None = None
    collapsed: bool = False

    def __str__(self) -> str:
        ratio = f" ({self.error / self.pca_error:.2f} times)" if self.pca_error > 1e-6 * self.error else ""
        lines = [
            f"Held-out squared error through {self.count} latents: {self.error:.3g}; PCA's: {self.pca_error:.3g}{ratio}"
        ]
        if self.kept_step is not None:
            lines.append(
                f"The set is small, so the weights with the best held-out loss were kept: step {self.kept_step:,} of {self.steps:,}"
            )
        return "\n".join(lines)


@torch.no_grad()
def held_out_errors(representation: Representation, data: Dataset, count: int) -> tuple[float, float, int]:
    """The model's error, PCA's, and the number of latents that both were given."""
    pca = PCA.fit(data.items(data.pick("train", representation.row_budget(FITTED))), min(count, MAX_COMPONENTS))
    items, count = data.items(data.pick("test", representation.row_budget(SCORED))), len(pca.stds)
    ours, theirs = representation.reconstruct(items, count).flatten(1), pca.decode(pca.encode(items))
    return float((ours - items.flatten(1)).square().mean()), float((theirs - items.flatten(1)).square().mean()), count
