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
        steps: How many were trained, in `seconds`, on `items` training items.
        kept_step: The step whose weights were kept as the best, on a small set.
        collapsed: Whether training was stopped because every item got the same picture.
    """

    error: float
    pca_error: float
    count: int
    steps: int = 0
    seconds: float | None = None
    items: int | None = None
    kept_step: int | None = None
    collapsed: bool = False

    def __str__(self) -> str:
        ratio = f" ({self.error / self.pca_error:.2f} times)" if self.pca_error > 1e-6 * self.error else ""
        lines = [
            f"Held-out squared error through {self.count} latents: {self.error:.3g}; PCA's: {self.pca_error:.3g}{ratio}"
        ]
        if self.kept_step is not None:
            lines.append(
                f"The set is small, so the weights with the best held-out loss were kept: "
                f"step {self.kept_step:,} of {self.steps:,}"
            )
        return "\n".join(lines)


@torch.no_grad()
def measure_outcome(representation: Representation, data: Dataset, latents: int, informative: int) -> Outcome:
    """A flow is exact with all its latents, whatever it has learned, so it gets only the informative ones."""
    count = max(1, informative) if representation.model.invertible else latents
    pca = PCA.fit(data.items(data.pick("train", representation.row_budget(FITTED))), min(count, MAX_COMPONENTS))
    items, count = data.items(data.pick("test", representation.row_budget(SCORED))), len(pca.stds)
    ours, theirs = representation.reconstruct(items, count).flatten(1), pca.decode(pca.encode(items))
    error, pca_error = (float((each - items.flatten(1)).square().mean()) for each in (ours, theirs))
    return Outcome(error=error, pca_error=pca_error, count=count, items=len(data.train))
