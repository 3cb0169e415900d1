"""What a contrast found, in pictures: each group's mean, the kinds, the ends of a direction, and edited items."""

import math

import numpy as np
import torch
from torch import Tensor

from ivae_da.analysis import mean_picture
from ivae_da.analysis.contrast.design import Design, group_means
from ivae_da.analysis.contrast.experiment import Experiment
from ivae_da.analysis.contrast.findings import Finding, Search
from ivae_da.analysis.contrast.record import PLOTTED
from ivae_da.analysis.kinds import Sorting
from ivae_da.data.dataset import Dataset
from ivae_da.errors import in_prose
from ivae_da.figures.canvas import tile_rows
from ivae_da.figures.groups import KINDS_SHOWN
from ivae_da.models.backbones import shrunk
from ivae_da.models.base import Model
from ivae_da.models.decoder import Decoder

MOST_PICTURED = 12  # the most groups that get a mean picture
DOSE_RANGES = 4  # more doses than that are pictured in this many ranges
TILE_SIDE = 96  # pixels, to which the tiles of a gallery are shrunk
END_PERCENTILES = np.linspace(2, 12, 6)  # of the items that show an end of a direction; the very ends are often damaged
EDITED_ITEMS = 8  # of the reference, which a decoder draws as they would look in the other groups
NAMED_COLUMNS = 3  # the most columns of vectors that describe a direction


def mean_pictures(
    model: Model, sharp: Dataset, experiment: Experiment, z: Tensor, undone: tuple[str, ...]
) -> dict[str, Tensor]:
    """Return the mean picture (C, H, W) of each group, by its name.

    `z` holds the latents of the experiment's items. The terms of pose in `undone` are undone before averaging.
    """
    return {
        name: mean_picture(model, sharp, experiment.rows[items], model.axes.undo(z[items]), undone)
        for name, items in _pictured_items(experiment).items()
    }


def _pictured_items(experiment: Experiment) -> dict[str, Tensor]:
    """Return the items of each group that is pictured, or of each range of many doses, by its name."""
    design, levels = experiment.design, experiment.levels
    groups = np.arange(len(levels))
    if design.doses is not None and len(levels) > MOST_PICTURED:
        ranges = np.array_split(groups, DOSE_RANGES)
    else:
        ranges = list(groups[:MOST_PICTURED, None])
    items = {}
    for span in ranges:
        name = levels[span[0]] if len(span) == 1 else f"{levels[span[0]]} to {levels[span[-1]]}"
        items[name] = torch.tensor(np.flatnonzero(np.isin(design.item_group, span)))
    return items


def illustrate(
    search: Search, findings: list[Finding], sorting: Sorting | None, sharp: Dataset, rows: Tensor
) -> dict[str, np.ndarray]:
    """Return the galleries of a contrast: typical members of each kind, and items from both ends of each direction.

    Vectors get no galleries. Instead, `does` of each finding of a direction is set to words on the columns that change.
    """
    galleries = {}
    if sorting and sharp.is_images:
        typical = [row[1:4] for row in sorting.gallery(KINDS_SHOWN)]  # a row begins with the kind's mean picture
        galleries["kinds"] = tile_rows(typical, TILE_SIDE)
    shown = np.arange(len(rows))
    if sorting and any(search.is_within):  # within the commonest kind, little differs but the direction
        shown = np.flatnonzero(sorting.kind == np.bincount(sorting.kind).argmax())
    directed = [finding for finding in findings if finding.column in search.directions]
    for finding in directed[:PLOTTED]:
        ranked = rows[shown[search.directions[finding.column][shown].argsort()]]
        if sharp.is_images:
            low_end = np.round(END_PERCENTILES / 100 * (len(ranked) - 1)).astype(int)
            high_end = -1 - low_end
            ends = [sharp.items(ranked[low_end]), sharp.items(ranked[high_end])]
            galleries[finding.column] = tile_rows(ends, TILE_SIDE)
        else:
            finding.does = _changing_columns(sharp, ranked)
    return galleries


def drawn_effects(decoder: Decoder, data: Dataset, experiment: Experiment, z: Tensor, groups: list[str]) -> np.ndarray:
    """Return tiles (1 + groups, items, C, H, W): real items of the reference, and then each group's version of them.

    A version is the item, edited by the mean difference of that group's latents from the reference's. `z` (N, n) holds
    the latents of the experiment's items.
    """
    design = experiment.design
    of_reference = np.flatnonzero(design.item_group == 0)
    shown = np.random.default_rng(0).permutation(of_reference)[:EDITED_ITEMS]
    images = shrunk(data.items(experiment.rows[shown]), min(TILE_SIDE, max(data.shape[1:])))
    effects = np.stack([mean_difference(z.numpy(), design, experiment.levels.index(group)) for group in groups])
    edited = decoder.edit(images, z[shown], z[shown, None] + torch.from_numpy(effects).float())
    return tile_rows([images, *edited.unbind(1)], TILE_SIDE)


def mean_difference(values: np.ndarray, design: Design, group: int) -> np.ndarray:
    """Return how the items' values (N, V) differ (V,) between a group and the reference, with every unit counted once.

    The difference is taken within each batch that holds both, if any does.
    """
    of_parts = group_means(values, design.part)

    def difference(is_counted: np.ndarray) -> np.ndarray:
        ours, theirs = (of_parts[is_counted & (design.group == number)].mean(0) for number in (group, 0))
        return ours - theirs

    shared = np.intersect1d(design.batch[design.group == group], design.batch[design.group == 0])
    subsets = [design.batch == batch for batch in shared] or [np.ones(len(of_parts), bool)]
    return np.mean([difference(subset) for subset in subsets], 0)


def _changing_columns(data: Dataset, ranked: Tensor) -> str:
    """Say which columns of the vectors change most from the lowest quarter of the `ranked` rows to the highest."""
    quarter = math.ceil(len(ranked) / 4)
    low, high = data.items(ranked[:quarter]), data.items(ranked[-quarter:])
    change = (high.mean(0) - low.mean(0)) / torch.cat([low, high]).std(0).clamp_min(1e-30)
    names = data.columns or [f"column {number}" for number in range(1, len(change) + 1)]
    largest = change.abs().argsort(descending=True)[:NAMED_COLUMNS].tolist()
    clauses = [
        f"{names[column]} {'rises' if change[column] > 0 else 'falls'}"
        for column in largest
        if abs(change[column]) >= change.abs().max() / 2
    ]
    return f"along it, {in_prose(clauses)}"
