"""Traversals that stay among real items, for a model without a decoder of its own.

They show real items, or the pictures of a decoder from `train-decoder`. A row starts from a *group*, which is a kind,
or else a class or a cluster. A row "from" a group crosses all the items, and shows what the latent stands for. A row
"like" a group stays within it, and shows less and more of the latent in one sort of item.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from ivae_da.analysis.drawn import at_least_a_few, kinds_in, nearest_rows, path_among
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.data.dataset import Dataset, as_float
from ivae_da.figures.traversals import Traversal
from ivae_da.models.backbones import shrunk
from ivae_da.models.decoder import Decoder, Population
from ivae_da.models.latents import MEASURED
from ivae_da.store import BaseRun

ITEM_SIDE = 96  # pixels, to which real items are shrunk
SEARCHED_ITEMS = 5000  # the most among which they are chosen


class Starts(NamedTuple):
    """The rows of a traversal: where each starts (rows, latents), its standard deviations (the same), and its name."""

    points: Tensor
    stds: Tensor
    names: list[str]

    def only(self, rows: list[int]) -> "Starts":
        """Return only these rows."""
        return Starts(self.points[rows], self.stds[rows], [self.names[row] for row in rows])


class Sweep(NamedTuple):
    """The latents that move, with their titles, and the offsets (steps,) of a row's pictures."""

    latents: list[int]
    titles: list[str]
    offsets: Tensor


class Rows(NamedTuple):
    """The rows that are shown.

    Attributes:
        points: Where each starts, shaped (rows, n).
        is_within: Whether each stays within its group.
        groups: The number of each row's group, unless the rows start from the user's `images`.
    """

    points: Tensor
    names: list[str]
    is_within: list[bool]
    groups: list[int] | None = None
    images: Tensor | None = None

    @staticmethod
    def of_groups(groups: Starts, across: list[int], within: list[int]) -> "Rows":
        """Return rows that cross all the items from some groups, followed by rows that stay within some."""
        chosen = across + within
        is_within = [False] * len(across) + [True] * len(within)
        names = [f"{'like' if stays else 'from'} {groups.names[group]}" for group, stays in zip(chosen, is_within)]
        return Rows(groups.points[chosen], names, is_within, chosen)


def drawn_traversal(run: BaseRun, sweep: Sweep, groups: Starts, rows: Rows, decoder: Decoder) -> Traversal:
    """Draw each row from one noise, or edit the row's image."""
    is_edited = rows.images is not None
    paths = [
        path_among(run.model, decoder.population.z[members], start, latent, sweep.offsets, through_start=is_edited)
        for start, members in zip(rows.points, _members(run, groups, rows, decoder.population))
        for latent in sweep.latents
    ]
    z = torch.cat(paths).unflatten(0, (len(rows.points), -1))  # (rows, latents * steps, n)
    if rows.images is None:
        noises = decoder.noise(len(groups.points))[rows.groups]  # so that a row is the same whichever others are shown
        pictures = torch.stack([decoder.draw(path, noise[None]) for path, noise in zip(z, noises)])
    else:
        pictures = decoder.edit(rows.images, rows.points, z)
    items = pictures.unflatten(1, (len(sweep.latents), -1)).transpose(0, 1).numpy()
    return _traversal(items, sweep, rows, is_drawn=True, is_edited=is_edited)


def real_traversal(run: BaseRun, sweep: Sweep, groups: Starts, rows: Rows, data: Dataset) -> Traversal:
    """Choose real images that rise in each latent, and are otherwise like each row's start.

    Real latents are skewed, so a step of s stands for the percentile that s standard deviations have in a Gaussian.
    """
    model = run.model
    searched = data.pick("all", SEARCHED_ITEMS)
    population = Population.of(model, data, searched)
    is_member = _members(run, groups, rows, population)
    is_learned = torch.tensor(list(model.latents.role != MEASURED))
    chosen = torch.empty(len(sweep.latents), len(rows.points), len(sweep.offsets), dtype=torch.long)
    for position, latent in enumerate(sweep.latents):
        is_other = is_learned & (torch.arange(len(is_learned)) != latent)
        distances = ((population.z - rows.points[:, None]) * is_other).square().sum(2)  # (rows, items)
        chosen[position] = _along(population.z[:, latent], distances, is_member, sweep.offsets)
    distinct, places = searched[chosen].unique(return_inverse=True)
    side = min(ITEM_SIDE, max(data.shape[1:]))
    items = model.in_chunks(lambda chunk: shrunk(as_float(chunk), side), data.subset(distinct))[places].numpy()
    return _traversal(items, sweep, rows, is_items=True)


def _along(values: Tensor, distances: Tensor, is_member: Tensor, offsets: Tensor) -> Tensor:
    """Choose an item (rows, steps) near each percentile of the values (N,) among each row's members (rows, N).

    Of those near a percentile, it is the one with the least of the row's `distances` (rows, N).
    """
    ranks = values.where(is_member, torch.inf).argsort(1).argsort(1)
    normal_scores = torch.special.ndtri((ranks + 0.5) / is_member.sum(1, keepdim=True))
    half_step = (offsets[1] - offsets[0]) / 2
    chosen = torch.empty(len(distances), len(offsets), dtype=torch.long)
    for step, offset in enumerate(offsets):
        beyond = ((normal_scores - offset).abs() - half_step).relu().where(is_member, len(values))
        # Being near the percentile comes first. The rows are matched one to one, so no item shows twice in a column.
        costs = beyond.double() * 1e6 + distances / distances.max().clamp_min(1e-20)
        matched_rows, matched_items = linear_sum_assignment(costs.numpy())
        chosen[:, step] = costs.argmin(1)  # for a row that is left over in a tiny set
        chosen[matched_rows, step] = torch.from_numpy(matched_items)
    return chosen


def _members(run: BaseRun, groups: Starts, rows: Rows, population: Population) -> Tensor:
    """Mark the items (rows, N) among which each row moves."""
    model, kinds = run.model, kept_kinds(run)
    crosses_all = ~torch.tensor(rows.is_within)[:, None].expand(-1, len(population.z))
    if crosses_all.all():
        return crosses_all
    own_groups = nearest_rows(model, rows.points, groups.points) if rows.groups is None else torch.tensor(rows.groups)
    if kinds and kinds.count > 1 and groups.points.equal(kinds.centres[: len(groups.points)]):
        if rows.images is not None:
            own_groups = torch.from_numpy(kinds.assign(model, rows.images, rows.points)[0])
        is_of_group = own_groups[:, None] == kinds_in(population, kinds)
    elif model.classes:
        classes = torch.tensor([model.classes.index(name) for name in groups.names])
        is_of_group = classes[own_groups, None] == population.labels
    else:
        is_of_group = own_groups[:, None] == nearest_rows(model, population.z, groups.points)
    return at_least_a_few(is_of_group) | crosses_all


def _traversal(items: np.ndarray, sweep: Sweep, rows: Rows, **flags: Any) -> Traversal:
    reach = float(sweep.offsets[-1])
    return Traversal(items, sweep.latents, sweep.titles, rows.names, reach=reach, rows_chosen=True, **flags)
