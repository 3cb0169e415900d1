"""Showing what a contrast found with real items: each group's mean picture, the kinds, and the ends of a direction."""

import math

import numpy as np
import torch
from torch import Tensor

from ivae_da.analysis import mean_picture
from ivae_da.analysis.contrast.experiment import Experiment
from ivae_da.analysis.contrast.findings import Finding, Search
from ivae_da.analysis.contrast.record import PLOTTED
from ivae_da.analysis.kinds import Sorting
from ivae_da.data.dataset import Dataset
from ivae_da.errors import in_prose
from ivae_da.figures.canvas import tile_rows
from ivae_da.figures.groups import KINDS_SHOWN
from ivae_da.models.base import Model

MOST_PICTURED = 12  # the most groups that get a mean picture
DOSE_RANGES = 4  # more doses than that are pictured in this many ranges
TILE_SIDE = 96  # pixels, to which the tiles of a gallery are shrunk
END_PERCENTILES = np.linspace(2, 12, 6)  # of the items that show an end of a direction; the very ends are often damaged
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
