"""Axes of shape that each move one part of the picture, and names that say what they do."""

import math
from dataclasses import replace
from typing import cast

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.elastic import NODES, without_affine
from ivae_da.augment.pose import PoseAndShape
from ivae_da.identify.clustering import k_means
from ivae_da.identify.geometry import measure_geometry
from ivae_da.models.base import Model
from ivae_da.models.representation import LOCAL, Representation

CLUSTERS, CLUSTERED = 20, 5000
POINTS = 2000  # rows, at a tenth of which the decoder is differentiated
EVENNESS = 20.0  # orthomax's gamma. At varimax's 1, a few axes take most of the motion and the others cannot be seen
TURNS, STARTS = 400, 4


def local_count(model: Model) -> int:
    return min(LOCAL, model.free - model.content)


@torch.no_grad()
def shape_axes(model: Model, raw: Tensor, blur: float, local: bool) -> Tensor:
    """From the raw latents of shape to the directions that change the pictures most, turned to be `local`."""
    content, count, top = model.content, model.free - model.content, local_count(model)
    upright = functional.pad(raw[:, : model.free], (0, len(model.pinned))).roll(-content, 1)
    geometry = measure_geometry(upright[:POINTS], count, lambda z: model.decode(z.roll(content, 1)), blur)
    shapes = _within_kinds(raw[:CLUSTERED, :content], upright[:CLUSTERED, :count])
    geometry = replace(geometry, latents=shapes)
    matrix, ink = geometry.principal(), typical_ink(model, raw)
    if local:
        matrix[:, :top] /= (shapes.double() @ matrix[:, :top]).std(0).clamp_min(1e-6)
        matrix[:, :top] = matrix[:, :top] @ orthomax(_fields(model, matrix.inverse()[:top]) * ink.sqrt()).T
    matrix = geometry.normalised(matrix)
    matrix[:, :top] *= torch.tensor([sign for _, sign in _named(_fields(model, matrix.inverse()[:top]), ink)])
    return matrix


def _within_kinds(content: Tensor, shapes: Tensor) -> Tensor:
    """A kind's own mean deformation is part of its template. Small clusters of the content stand in for the kinds."""
    clusters = torch.from_numpy(k_means(content.numpy(), min(CLUSTERS, max(1, len(content) // 50)))).long()
    members = functional.one_hot(clusters).float()
    return shapes - members @ (members.T @ shapes / members.sum(0).clamp_min(1)[:, None])


@torch.no_grad()
def typical_ink(model: Model, raw: Tensor) -> Tensor:
    """Where the canonical pictures have edges to move, on the lattice of `elastic`. It sums to 1."""
    pictures = model.draw(raw[:256]).clamp(0, 1)
    edges = torch.hypot(*torch.gradient(pictures, dim=(2, 3))).mean((0, 1))
    ink = functional.adaptive_avg_pool2d(edges[None], NODES)[0].double() + 1e-9
    return ink / ink.sum()


def _fields(model: Model, directions: Tensor) -> Tensor:
    return cast(PoseAndShape, model.space).nodes(directions.float()).double()


def orthomax(fields: Tensor) -> Tensor:
    """The rotation of fields (K, 2, H, W) that gathers each one's squared displacement in few places."""
    count, flat = len(fields), fields.flatten(2)
    noise = torch.randn(STARTS, count, count, dtype=flat.dtype, generator=torch.Generator().manual_seed(0))
    turns = torch.linalg.qr(noise).Q
    for _ in range(TURNS):
        turned = (turns @ flat.flatten(1)).unflatten(2, (2, -1))
        energy = turned.square().sum(2, keepdim=True)
        excess = energy - min(EVENNESS, 1.5 * count) * energy.mean(3, keepdim=True)
        gradient = (turned * excess).flatten(2) @ flat.flatten(1).T
        left, _, right = torch.linalg.svd(turns + gradient / gradient.norm(dim=(1, 2), keepdim=True).clamp_min(1e-30))
        turns = left @ right
    return turns[(energy * excess).sum((1, 2, 3)).argmax()]


def motions(ink: Tensor) -> dict[str, Tensor]:
    """Displacements (2, H, W) that have names. Places are measured from the ink's centre, in its own spread."""
    y, x = torch.meshgrid(*(torch.arange(side, dtype=ink.dtype) for side in ink.shape), indexing="ij")
    y, x = ((each - (ink * each).sum()) for each in (y, x))
    y, x = (each / (ink * each.square()).sum().sqrt().clamp_min(1e-6) for each in (y, x))

    def near(values: Tensor, centre: float, width: float = 0.6) -> Tensor:
        return (-0.5 * ((values - centre) / width) ** 2).exp()

    rows = {"top": near(y, -1.2), "middle": near(y, 0), "bottom": near(y, 1.2)}
    columns = {"left": near(x, -1.2), "centre": near(x, 0), "right": near(x, 1.2)}
    across = {
        "top half: wider": x * (-3 * y).sigmoid(),
        "middle: wider": x * rows["middle"],
        "upright strokes: bend right": near(y, 0, 0.9),
    }
    across["upright strokes: curl into an S"] = -y * near(y, 0, 0.8)
    down = {
        "top half: taller": near(y, 0, 0.9),
        "middle: taller": y * near(y, 0, 0.8),
        "level strokes: sag": near(x, 0, 0.9),
    }
    down |= {f"{side} side: taller": y * columns[side] for side in ("left", "right")}
    for row, band in rows.items():
        across[f"{row}: wider"] = x * band
        down[f"{row}: tilts down to the right"] = x * band
        for column, stripe in columns.items():
            place = "centre" if (row, column) == ("middle", "centre") else f"{row} {column}"
            across[f"{place}: further {'left' if column == 'left' else 'right'}"] = (
                band * stripe * (-1 if column == "left" else 1)
            )
            down[f"{place}: {'higher' if row == 'top' else 'lower'}"] = band * stripe * (-1 if row == "top" else 1)
    named = {name: torch.stack([field, 0 * field]) for name, field in across.items()}
    return named | {name: torch.stack([0 * field, field]) for name, field in down.items()}


def _named(fields: Tensor, ink: Tensor) -> list[tuple[str, float]]:
    """A motion of its own for each field, with the sign that makes them agree. Affine parts belong to the pose."""
    named = motions(ink)
    ours, theirs = (
        functional.normalize((without_affine(each, ink) * ink.sqrt()).flatten(1))
        for each in (fields, torch.stack(list(named.values())))
    )
    cosines = (ours @ theirs.T).numpy()
    return [(list(named)[j], math.copysign(1, cosines[i, j])) for i, j in zip(*linear_sum_assignment(-abs(cosines)))]


def shape_fields(representation: Representation) -> dict[int, Tensor]:
    """For each delivered latent of shape, how far a unit of it moves each node (2, H, W), in shares of the sides."""
    model, axes = representation.model, representation.axes
    block = slice(model.content, model.free)
    if model.content == model.free:
        return {}
    return dict(zip(axes.order.argsort()[block].tolist(), _fields(model, axes.matrix[block, block].inverse())))


def shape_names(representation: Representation, raw: Tensor) -> dict[int, str]:
    """Of the local latents, by their delivered place."""
    fields = dict(list(shape_fields(representation).items())[: local_count(representation.model)])
    if not fields:
        return {}
    named = _named(torch.stack(list(fields.values())), typical_ink(representation.model, raw))
    return {place: name for place, (name, sign) in zip(fields, named) if sign > 0}
