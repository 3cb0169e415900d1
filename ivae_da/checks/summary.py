"""What a run keeps about its latents, so that figures need no data."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ivae_da.checks.evidence import associate
from ivae_da.checks.ink import is_line_art, is_shown
from ivae_da.checks.outcome import Outcome
from ivae_da.data import Dataset
from ivae_da.data.labels import UNLABELLED
from ivae_da.identify.factors import STRONG, FactorMatch, image_factors
from ivae_da.models.representation import Representation

TOP = 20
ROWS, FLOOR_ROWS = 20_000, 2000
MARGIN = 2.0  # an informative latent's standard deviation is this many times its noise floor
MAX_CLASS_ROWS = 64
MIN_MEMBERS = 5
CLUSTERS = 10
EXAMINED = 256


@dataclass
class Summary:
    """In delivered axes. `centres` and `stds` have a row for each class, or each cluster without labels.

    `factors` are measurements of ink that follow a latent, and `column_stds` the spreads of vectors' columns.
    """

    spectrum: Tensor
    initial_spectrum: Tensor
    floor: Tensor
    centres: Tensor
    stds: Tensor
    row_names: list[str]
    factors: list[FactorMatch]
    outcome: Outcome | None = None  # format 1 has none
    column_stds: Tensor | None = None

    @property
    def informative(self) -> Tensor:
        return self.spectrum > MARGIN * self.floor

    def steps(self, spread: str) -> Tensor:
        """A traversal's unit for each row: the standard deviation within its `class`, or over all the `data`."""
        return self.stds if spread == "class" else self.spectrum.expand_as(self.stds)

    def shows(self, match: FactorMatch, decode: Callable[[Tensor], Tensor]) -> bool:
        """Whether the latent's pictures change as this measurement of ink says."""
        return is_shown(decode, self.centres, self.stds, match)

    def supported(self, matches: list[FactorMatch], decode: Callable[[Tensor], Tensor]) -> list[FactorMatch]:
        """Those of these matches with ink that the model itself bears out. Format 1 stored any match."""
        strong = [match for match in matches if abs(match.correlation) >= STRONG and self.informative[match.latent]]
        if not strong or not is_line_art(decode(self.centres)):
            return []
        return [match for match in strong if self.shows(match, decode)]

    def curves(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The spectrum, the untrained model's, and the threshold of being informative."""
        return self.spectrum.numpy(), self.initial_spectrum.numpy(), MARGIN * self.floor.numpy()


def held_out_rows(representation: Representation, data: Dataset, most: int = ROWS) -> Tensor:
    return data.pick("test", representation.row_budget(most))


def spectrum(representation: Representation, data: Dataset) -> Tensor:
    """Each latent's standard deviation over clean held-out items: its significance."""
    return representation.encode(data.take(held_out_rows(representation, data))).std(0)


@torch.no_grad()
def summarise(representation: Representation, data: Dataset, initial_spectrum: Tensor) -> Summary:
    rows = held_out_rows(representation, data)
    z = representation.encode(data.take(rows))
    names, groups = _clusters(z) if data.y is None else _classes(representation, data, data.y, rows, z)
    factors = []
    if data.is_images and is_line_art(data.items(rows[:EXAMINED])):
        found = associate(z[:, :TOP], image_factors(data.take(rows)), None if data.y is None else data.y[rows])
        factors = [each.match for each in found if each.match]
    axes, items = representation.axes, representation.prepare(data.take(rows[:FLOOR_ROWS]))
    return Summary(
        spectrum=z.std(0),
        initial_spectrum=initial_spectrum,
        floor=representation.model.noise_floor(items, axes.matrix)[axes.order],
        centres=torch.stack([group.mean(0) for group in groups]),
        stds=torch.stack([(group if len(group) > 2 else z).std(0) for group in groups]),
        row_names=names,
        factors=factors,
        column_stds=None if data.is_images else data.items(data.pick("train", FLOOR_ROWS)).std(0),
    )


def _classes(
    representation: Representation, data: Dataset, y: Tensor, rows: Tensor, z: Tensor
) -> tuple[list[str], list[Tensor]]:
    commonest = (
        y[y != UNLABELLED].bincount().argsort(descending=True, stable=True)[:MAX_CLASS_ROWS].sort().values.tolist()
    )
    groups = []
    for label in commonest:
        members = z[y[rows] == label]
        if len(members) < MIN_MEMBERS:  # too rare among the held-out items, so use the class's others too
            members = representation.encode(data.take((y == label).nonzero()[:256, 0]))
        groups.append(members)
    return [data.classes[label] for label in commonest], groups


def _clusters(z: Tensor) -> tuple[list[str], list[Tensor]]:
    from sklearn.cluster import KMeans  # a second to import, and most runs have labels
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        clusters = KMeans(min(CLUSTERS, max(1, len(z) // MIN_MEMBERS)), n_init=3, random_state=0)
        found = torch.from_numpy(clusters.fit_predict(z[:, :TOP].numpy()))
    groups = [z[found == cluster] for cluster in found.unique()]
    return [f"cluster {i + 1}" for i in range(len(groups))], groups
