"""Find kinds in a model's latents: choose which latents count and how much, and cluster the training items there."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from ivae_da.analysis.kinds.record import LABELLING, Kinds
from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.data.copies import without_copies
from ivae_da.data.dataset import Dataset
from ivae_da.data.limits import row_budget
from ivae_da.identify.clustering import Mixture, Origin, find_kinds
from ivae_da.models.base import Model
from ivae_da.models.choosing import FEW_OUTLINES
from ivae_da.models.latents import CONTENT, MEASURED, SHAPE, indices_where

MOST_FITTED = 12_000  # the most training items that kinds are fitted on
MOST_CONTENT = 32  # latents of content that are clustered, in a model with a decoder and no latents of shape
WHITENING = 0.75  # each of those is divided by its spread to this power
# The spreads that shape and aspect get, as shares of the content's. A shirt and a coat differ by a deformation alone.
SHAPE_SHARE = 1.0
ASPECT_SHARE = 0.7


def fit_kinds(model: Model, data: Dataset, count: int | None, size: bool = False, pose: bool = False) -> Kinds:
    """Cluster the training items of `data` in the model's latents.

    Arguments:
        count: The number of kinds, or None to let the data decide.
        size: Whether the latents that are pinned to size count.
        pose: Whether those that are pinned to position and angle count.
    """
    rows = data.pick("train", row_budget([len(model.axes.order)], MOST_FITTED))
    z = model.embed(data.subset(rows))
    pinned_terms = (SIZE if size else ()) + (PLACE if pose else ())
    matrix = points_matrix(model, z, pinned_terms)
    points = torch.cat([z @ matrix, model.further_coordinates(data.subset(rows))], 1).numpy()
    distinct = _distinct(model, data, rows, count)

    # A model that brings all content to one length can open a gap where the images have none. The search then also
    # needs the points as they were before, and the measurements.
    origin = None
    lengths = model.content_lengths(data.subset(rows[distinct]))
    if lengths is not None:
        measurements = z[:, model.raw_columns(MEASURED)].abs().clamp_min(1e-6).log().numpy()
        origin = Origin(points[distinct] * lengths.numpy()[:, None], measurements[distinct])

    found = find_kinds(points[distinct], count, origin).largest_first(points)
    return replace(_described(found, z, matrix, points, data), size=size, pose=pose)


def kinds_from_labels(labels: np.ndarray, z: Tensor, matrix: Tensor, points: np.ndarray, data: Dataset) -> Kinds:
    """Fit a kind to the points (N, D) of each of the labels (N,) but "", and name it after that label.

    The points are those that `matrix` and the model's further coordinates make of the latents z (N, n).
    """
    has_label = labels != ""
    names, numbers, sizes = np.unique(labels[has_label], return_inverse=True, return_counts=True)
    largest_first = np.argsort(-sizes, kind="stable")
    found = replace(Mixture.of(points[has_label], largest_first.argsort()[numbers]), was_given=True)
    given_names = dict(enumerate(names[largest_first].tolist()))
    return replace(_described(found, z, matrix, points, data), given_names=given_names, made_by=LABELLING)


def _described(found: Mixture, z: Tensor, matrix: Tensor, points: np.ndarray, data: Dataset) -> Kinds:
    """Return the kinds of a mixture, with the share and the latents z (N, n) of each among these points (N, D)."""
    assigned = found.assign(points)[0]
    members = [z[assigned == kind] for kind in range(found.count)]
    return Kinds(
        found=found,
        matrix=matrix,
        # A kind with too few members for a mean or a spread takes that of all the items.
        centres=torch.stack([(group if len(group) else z).mean(0) for group in members]),
        stds=torch.stack([(group if len(group) > 2 else z).std(0) for group in members]),
        shares=(np.bincount(assigned, minlength=found.count) / len(z)).tolist(),
        size=False,
        pose=False,
        excluded=data.excluded_names(),
        fitted=len(z),
    )


def _distinct(model: Model, data: Dataset, rows: Tensor, count: int | None) -> np.ndarray:
    """Return the places among `rows` that are not copies, since copies would make two halves agree on anything.

    A model that is trained may be meant to tell shifted images apart, so there only exact copies count.
    """
    every = np.arange(len(rows))
    distinct = without_copies(data.subset(rows), near=model.merges_near_copies) if data.is_images else every
    return distinct if len(distinct) >= (count or 1) else every


def points_matrix(model: Model, z: Tensor, pinned_terms: tuple[str, ...] = ()) -> Tensor:
    """Return the map (n, D) from latents to the points that are clustered. `z` (N, n) sets the weights.

    The points hold the content, the shape, the aspect, and the latents of `pinned_terms`. The model's
    `further_coordinates` follow them.
    """
    if model.summary.kind_directions is not None:
        return model.summary.kind_directions
    table = model.latents
    is_shape = table.role == SHAPE
    is_content = (table.role == CONTENT) & table.in_code
    if not is_content.any():  # a VAE may find that everything varies between the items of one identity
        is_content = table.in_code

    # Among few outlines the content has learned little, and must not be given the weight of the aspect and the shear.
    is_unweighted = is_shape.any() and model.settings.recipe == "masks" and len(z) < FEW_OUTLINES
    if is_unweighted:
        blocks = [_picking(is_content | is_shape | table.term.str.startswith("shear"))]
    elif is_shape.any():  # in the prior's own axes, where kinds that look alike lie as far apart as any others
        content = _picking(is_content)
        blocks = [
            _scaled(_picking_raw(model, table, is_content), content, z),
            _scaled(_picking(is_shape), content, z, SHAPE_SHARE),
        ]
    elif "decoder" not in model.parts:  # its own axes give distances their meaning, and keep weak latents short
        blocks = [_picking_raw(model, table, is_content)]
    else:
        is_informative = is_content & table.informative
        content = _picking(is_informative if is_informative.any() else is_content)[:, :MOST_CONTENT]
        if model.is_images:  # or the one latent that changes the most ink would cut every set in two
            content = _scaled(content / (z @ content).std(0).clamp_min(1e-9) ** WHITENING, content, z)
        blocks = [content]

    # The ratio of width to height belongs to an object's form, so it counts even where size does not.
    is_width, is_height = table.term == "stretch_x", table.term == "stretch_y"
    if is_width.any() and is_height.any():
        if is_unweighted:
            blocks.append((_picking(is_width) - _picking(is_height)) / 2**0.5)
        else:
            aspect = _picking_raw(model, table, is_width) - _picking_raw(model, table, is_height)
            blocks.append(_scaled(aspect, blocks[0], z, ASPECT_SHARE))
    return torch.cat([*blocks, _picking(table.term.isin(pinned_terms))], 1)


def _picking(chosen: pd.Series) -> Tensor:
    """Return the matrix (n, k) that picks the k chosen latents."""
    return functional.one_hot(torch.tensor(indices_where(chosen), dtype=torch.long), len(chosen)).T.float()


def _picking_raw(model: Model, table: pd.DataFrame, chosen: pd.Series) -> Tensor:
    """Return the matrix (n, k) that takes latents back to the k raw latents that stand behind the chosen ones."""
    return model.axes.matrix.inverse()[model.axes.order][:, sorted(table.raw[chosen])]


def _scaled(matrix: Tensor, like: Tensor, z: Tensor, share: float = 1.0) -> Tensor:
    """Scale `matrix` so that `z @ matrix` has this share of the total spread of `z @ like`."""

    def spread(points: Tensor) -> Tensor:
        return points.var(0).sum().sqrt().clamp_min(1e-9)

    return matrix * share * spread(z @ like) / spread(z @ matrix)
