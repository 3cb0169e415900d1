"""Axes of shape that each move one part of the picture, and names that say what they do."""

from typing import cast

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.elastic import NODES, without_affine
from ivae_da.augment.pose import PoseAndShape
from ivae_da.identify.geometry import Geometry, measure_geometry
from ivae_da.identify.pca import k_means
from ivae_da.models.base import Model
from ivae_da.models.latents import CONTENT, POSE, SHAPE

CLUSTERS, CLUSTERED = 20, 5000
POINTS = 2000  # rows, at a tenth of which the decoder is differentiated
CANDIDATES = 18  # principal directions, among which the local axes are sought
TURNS, TURN_RATE = 100, 0.05
FAITHFUL = 0.55  # the cosine between a latent's displacement and a motion, from which it deserves that name
FAVOUR = 0.1  # in cosine, for the name of an aim, so that near ties give the same names in every run
# What the local axes aim at. Axes that are only asked to be local, as by varimax, come out differently in each run.
AIMS = (
    "top half: taller",
    "upright parts: bend right",
    "top left: further left",
    "top right: further right",
    "bottom left: further left",
    "bottom right: further right",
    "level parts: sag",
    "upright parts: curl into an S",
    "top: tilts down to the right",
    "bottom: tilts down to the right",
    "middle left: further left",
    "middle right: further right",
    "right side: taller",
    "top centre: higher",
)


@torch.no_grad()
def shape_axes(model: Model, raw: Tensor, blur: float, local: bool) -> Tensor:
    """From the raw latents of shape to the directions that change the pictures most, turned to be `local`."""
    content, shape, top = model.raw_columns(CONTENT), model.raw_columns(SHAPE), _local_count(model)
    upright = raw[:POINTS].index_fill(1, model.raw_columns(POSE), 0)
    geometry = measure_geometry(upright, shape, model.decode, blur)
    geometry.code = _within_kinds(raw[:CLUSTERED, content], raw[:CLUSTERED, shape]).double()
    matrix, ink = geometry.principal(), typical_ink(model, raw)
    if local:
        matrix = _aimed(model, geometry, matrix, ink)
    matrix = geometry.normalised(matrix)
    cosines = [cosine for _, cosine in _named(_fields(model, matrix.inverse()[:top]), ink)]
    matrix[:, :top] *= torch.where(torch.tensor(cosines) < 0, -1, 1)
    return matrix


def _local_count(model: Model) -> int:
    return sum(latent.role == SHAPE and not latent.is_fine for latent in model.raw_latents)


def _aimed(model: Model, geometry: Geometry, principal: Tensor, ink: Tensor) -> Tensor:
    """Data that bends in only a few ways keeps its principal axes: turned ones would all repeat those few."""
    top, named, matrix = _local_count(model), motions(ink), principal.clone()
    matrix[:, :CANDIDATES] /= (geometry.code @ matrix[:, :CANDIDATES]).std(0).clamp_min(1e-6)
    directions = matrix.inverse()[:CANDIDATES]
    aims = _units(torch.stack([named[name] for name in AIMS[:top]]), ink)
    likeness = (_fields(model, directions) * ink.sqrt()).flatten(1) @ aims.T
    matrix[:, :CANDIDATES] @= turn_towards(likeness, directions @ geometry.metric @ directions.T)
    cosines = (_units(_fields(model, matrix.inverse()[:top]), ink) * aims).sum(1)
    return matrix if cosines.mean() >= FAITHFUL else principal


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


def _units(fields: Tensor, ink: Tensor) -> Tensor:
    """Fields (K, 2, H, W) as unit vectors that count where the ink is."""
    return functional.normalize((fields * ink.sqrt()).flatten(1))


def turn_towards(likeness: Tensor, metric: Tensor) -> Tensor:
    """The rotation (n, n) whose first k columns are like k aims, and all change the picture visibly.

    It maximises sum_j q_j . likeness_j + log sqrt(q_j^T metric q_j), from the Procrustes solution of the first term.
    """
    likeness = functional.normalize(likeness, dim=0)
    turn = _orthonormal(likeness)
    for _ in range(TURNS):
        lengthening = metric @ turn / (turn * (metric @ turn)).sum(0)
        turn = _orthonormal(turn + TURN_RATE * (likeness + lengthening))
    return torch.cat([turn, torch.linalg.svd(turn).U[:, turn.shape[1] :]], 1)


def _orthonormal(matrix: Tensor) -> Tensor:
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right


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
        "upright parts: bend right": near(y, 0, 0.9),
    }
    across["upright parts: curl into an S"] = -y * near(y, 0, 0.8)
    down = {
        "top half: taller": near(y, 0, 0.9),
        "middle: taller": y * near(y, 0, 0.8),
        "level parts: sag": near(x, 0, 0.9),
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
    named |= {name: torch.stack([0 * field, field]) for name, field in down.items()}
    one, none = torch.ones_like(x), torch.zeros_like(x)
    whole = {  # on a small object, the widest deformations act like these
        "larger": (x, y),
        "wider and flatter": (x, -y),
        "longer to the top right": (-y, -x),
        "turns left": (y, -x),
        "further right": (one, none),
        "lower": (none, one),
    }
    named = {name: without_affine(field, ink) for name, field in named.items()}
    return named | {f"whole: {name}": torch.stack(field) for name, field in whole.items()}


def _named(fields: Tensor, ink: Tensor) -> list[tuple[str, float]]:
    """A motion of its own for each field, with their cosine."""
    named = motions(ink)
    cosines = (_units(fields, ink) @ _units(torch.stack(list(named.values())), ink).T).numpy()
    matches = linear_sum_assignment(abs(cosines) + [FAVOUR * (name in AIMS) for name in named], maximize=True)
    return [(list(named)[j], cosines[i, j]) for i, j in zip(*matches)]


def shape_fields(model: Model) -> dict[int, Tensor]:
    """For each delivered latent of shape, how far a unit of it moves each node (2, H, W), in shares of the sides."""
    axes, shape = model.axes, model.raw_columns(SHAPE)
    if not len(shape):
        return {}
    return dict(zip(axes.order.argsort()[shape].tolist(), _fields(model, axes.matrix[shape[:, None], shape].inverse())))


def shape_names(model: Model, raw: Tensor) -> dict[int, str]:
    """Of the local latents, by their delivered place."""
    fields = dict(list(shape_fields(model).items())[: _local_count(model)])
    named = _named(torch.stack(list(fields.values())), typical_ink(model, raw)) if fields else []
    return {
        place: name if cosine >= FAITHFUL else f"{name} (loosely)"
        for place, (name, cosine) in zip(fields, named)
        if cosine > 0
    }
