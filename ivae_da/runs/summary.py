"""What a run keeps about its latents and its training, so that figures need no data."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ivae_da.augment.pairs import Pairs
from ivae_da.augment.pose import SHIFTS
from ivae_da.data import Dataset
from ivae_da.data.labels import UNLABELLED
from ivae_da.identify.association import associate
from ivae_da.identify.clustering import k_means
from ivae_da.identify.factors import STRONG, FactorMatch, image_factors
from ivae_da.identify.ink import is_line_art, is_shown
from ivae_da.identify.pca import SCORED, baseline_pca
from ivae_da.models.local import shape_names
from ivae_da.models.priors.posed import PosedPrior
from ivae_da.models.representation import FLOOR_ROWS, MARGIN, SUMMARISED, Representation
from ivae_da.system.seeding import seeded

MAX_COMPONENTS = 256
TOP = 20
MAX_CLASS_ROWS = 64
MIN_MEMBERS = 5
CLUSTERS = 10
Z_90 = 1.645
EXAMINED = 256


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
                f"The set is small, so the weights with the best validation loss were kept: "
                f"step {self.kept_step:,} of {self.steps:,}"
            )
        return "\n".join(lines)


@torch.no_grad()
def measure_outcome(representation: Representation, data: Dataset, latents: int, informative: int) -> Outcome:
    """A flow is exact with all its latents, whatever it has learned, so it gets only the informative ones."""
    pca = baseline_pca(
        data,
        min(
            max(1, informative) if representation.model.invertible else representation.compared(latents), MAX_COMPONENTS
        ),
    )
    items, count = data.items(representation.rows(data, "test", SCORED)), len(pca.stds)
    error, pca_error = float(representation.errors(items, count).mean()), float(pca.errors(items).mean())
    return Outcome(error=error, pca_error=pca_error, count=count, items=len(data.train))


@dataclass
class Summary:
    """In delivered axes. `centres` and `stds` have a row for each class, or each cluster without labels.

    `factors` are measurements of ink that follow a latent, and `column_stds` the spreads of vectors' columns.
    `strays` is the uncertainty of each latent that is read as a point, and 0 for the others.
    All but the outcome come from training items.
    """

    spectrum: Tensor
    initial_spectrum: Tensor
    floor: Tensor
    centres: Tensor
    stds: Tensor
    row_names: list[str]
    factors: list[FactorMatch]
    outcome: Outcome | None = None
    strays: Tensor | None = None
    column_stds: Tensor | None = None
    shape_names: dict[int, str] = field(default_factory=dict)

    @property
    def informative(self) -> Tensor:
        return self.spectrum > MARGIN * self.floor

    def steps(self, spread: str) -> Tensor:
        """A traversal's unit for each row: the standard deviation within its `class`, or over all the `data`."""
        return self.stds if spread == "class" else self.spectrum.expand_as(self.stds)

    def shows(self, match: FactorMatch, decode: Callable[[Tensor], Tensor]) -> bool:
        """Whether the latent's pictures change as this measurement of ink says."""
        return is_shown(decode, self.centres, self.stds, match)

    def borne_out(self, matches: list[FactorMatch], decode: Callable[[Tensor], Tensor]) -> list[FactorMatch]:
        """Those of these matches with ink that the model's own pictures show."""
        strong = [match for match in matches if abs(match.correlation) >= STRONG and self.informative[match.latent]]
        if not strong or not is_line_art(decode(self.centres)):
            return []
        return [match for match in strong if self.shows(match, decode)]

    def curves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The spectrum, the untrained model's, and the threshold of being informative."""
        return self.spectrum.numpy(), self.initial_spectrum.numpy(), MARGIN * self.floor.numpy()


@torch.no_grad()
def summarise(representation: Representation, data: Dataset, initial_spectrum: Tensor) -> Summary:
    rows = representation.rows(data, "train", SUMMARISED)
    z = representation.encode(data.take(rows))
    names, groups = _clusters(z) if data.y is None else _classes(representation, data, data.y, rows, z)
    factors = []
    if data.is_images and is_line_art(data.items(rows[:EXAMINED])):
        few = rows[:FLOOR_ROWS]
        found = associate(z[:FLOOR_ROWS, :TOP], image_factors(data.take(few)), None if data.y is None else data.y[few])
        factors = [each.match for each in found if each.match]
    axes, items = representation.axes, representation.prepare(data.take(rows[:FLOOR_ROWS]))
    summary = Summary(
        spectrum=z.std(0),
        initial_spectrum=initial_spectrum,
        floor=representation.model.noise_floor(items, axes.matrix)[axes.order],
        centres=torch.stack([group.mean(0) for group in groups]),
        stds=torch.stack([(group if len(group) > 2 else z).std(0) for group in groups]),
        row_names=names,
        factors=factors,
        shape_names=shape_names(representation, axes.undo(z[:FLOOR_ROWS])),
        column_stds=None if data.is_images else data.items(data.pick("train", FLOOR_ROWS)).std(0),
    )
    return replace(summary, factors=summary.borne_out(factors, representation.decode))


@torch.no_grad()
def calibrated(summary: Summary, representation: Representation, pairs: Pairs) -> Summary:
    """With the errors of the latents that are read as a point, measured on views of training items.

    Their uncertainty is the standard deviation whose 90% interval holds 90% of the true values. In the shape model,
    their noise floor is their error when the same item is only moved or turned.
    """
    model, axes, policy = representation.model, representation.axes, pairs.policy
    if not model.pinned:
        return summary
    rows = representation.rows(pairs.data.validated(), "test", SCORED)
    items = pairs.data.items(rows.repeat(max(1, representation.row_budget(SCORED) // len(rows))))
    with seeded(0):
        drawn = policy.draw(len(items))
        clean = policy.apply(items, {name: drawn[name] for name in policy.switches})

        def errors(parameters: dict[str, Tensor]) -> Tensor:
            due = cast(PosedPrior, model.prior).location_and_scale(clean, parameters)[0]
            seen = representation.encode(policy.apply(items, parameters), raw=True)
            return (model.difference(seen, due) @ axes.matrix)[:, axes.order].abs().quantile(0.9, 0) / Z_90

        roles = np.array(representation.roles)
        summary = replace(summary, strays=errors(drawn) * torch.from_numpy(roles != "content"))
        if "shape" in roles:
            placed = {name: drawn[name] for name in (*SHIFTS, "rotate", *policy.switches) if name in drawn}
            retest = errors(placed or drawn | {"elastic": 0 * drawn["elastic"]}) / math.sqrt(2)
            summary.floor = retest.where(torch.from_numpy(roles != "content"), summary.floor)
    return summary


def _classes(
    representation: Representation, data: Dataset, y: Tensor, rows: Tensor, z: Tensor
) -> tuple[list[str], list[Tensor]]:
    commonest = (
        y[y != UNLABELLED].bincount().argsort(descending=True, stable=True)[:MAX_CLASS_ROWS].sort().values.tolist()
    )
    groups = []
    for label in commonest:
        members = z[y[rows] == label]
        if len(members) < MIN_MEMBERS:  # too rare among these items, so use the class's others too
            members = representation.encode(data.take((y == label).nonzero()[:256, 0]))
        groups.append(members)
    return [data.classes[label] for label in commonest], groups


def _clusters(z: Tensor) -> tuple[list[str], list[Tensor]]:
    found = torch.from_numpy(k_means(z[:, :TOP].numpy(), min(CLUSTERS, max(1, len(z) // MIN_MEMBERS))))
    groups = [z[found == cluster] for cluster in found.unique()]
    return [f"cluster {i + 1}" for i in range(len(groups))], groups
