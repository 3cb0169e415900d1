"""Names for the latents of shape, from the motion that each makes."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.elastic import NODES, without_affine
from ivae_da.augment.pose import Pose
from ivae_da.augment.warp import places_on
from ivae_da.identify.pca import squared_errors
from ivae_da.identify.sources import within
from ivae_da.models.base import Model
from ivae_da.models.latents import SHAPE
from ivae_da.models.shape import ShapeVAE

FAITHFUL = 0.55  # the cosine between a latent's displacement and a motion, from which it deserves that name
FAVOUR = 0.1  # in cosine, for the name of an aim, so that near ties give the same names in every run
SMALL = 0.01  # a step over which a pose is linear
NAMED_ON, LEAST_T = 500, 3.0  # items, and the standard errors by which a latent must help to redraw them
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
def typical_ink(model: Model, raw: Tensor) -> Tensor:
    """Where the canonical pictures have edges to move, on the lattice of `elastic`. It sums to 1."""
    pictures = model.draw(raw[:256]).clamp(0, 1)
    edges = torch.hypot(*torch.gradient(pictures, dim=(2, 3))).mean((0, 1))
    ink = functional.adaptive_avg_pool2d(edges[None], NODES)[0].double() + 1e-9
    return ink / ink.sum()


def fields_of(model: ShapeVAE, directions: Tensor) -> Tensor:
    """What these directions of shape do at the nodes (K, 2, H, W), with what they leave to the pose taken out."""
    space, warps = model.space, model.warps_along(SMALL * directions)
    reach = torch.tensor(model.shape[:0:-1])[:, None]
    poses = Pose.undoing_steps(space, warps), Pose.undoing_steps(space, 0 * warps)
    moved, still = (places_on((NODES, NODES), steps, *space.size, (1, 1)) / reach for steps in poses)
    return ((space.nodes(warps) + (moved - still).unflatten(2, (NODES, NODES))) / SMALL).double()


def unit_fields(fields: Tensor, ink: Tensor) -> Tensor:
    """Fields (K, 2, H, W) as unit vectors that count where the ink is."""
    return functional.normalize((fields * ink.sqrt()).flatten(1))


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


def nearest_motions(fields: Tensor, ink: Tensor, favour: float) -> list[tuple[str, float]]:
    """A motion of its own for each field, with their cosine."""
    named = motions(ink)
    cosines = (unit_fields(fields, ink) @ unit_fields(torch.stack(list(named.values())), ink).T).numpy()
    matches = linear_sum_assignment(abs(cosines) + [favour * (name in AIMS) for name in named], maximize=True)
    return [(list(named)[j], cosines[i, j]) for i, j in zip(*matches)]


def shape_fields(model: Model) -> dict[int, Tensor]:
    """For each delivered latent of shape, how far a unit of it moves each node (2, H, W), in shares of the sides."""
    axes, shape = model.axes, model.raw_columns(SHAPE)
    if not isinstance(model, ShapeVAE):
        return {}
    return dict(
        zip(axes.order.argsort()[shape].tolist(), fields_of(model, axes.matrix[shape[:, None], shape].inverse()))
    )


def shape_names(model: Model, items: Tensor) -> dict[int, str]:
    """By delivered place. One that was found needs a motion that is like its own, and that the items bear out."""
    if not isinstance(model, ShapeVAE):
        return {}
    raw, is_aimed = model.embed(items, raw=True), model.settings.axes == "local"
    fields = dict(list(shape_fields(model).items())[: model.named_shapes])
    named = nearest_motions(torch.stack(list(fields.values())), typical_ink(model, raw), FAVOUR * is_aimed)
    if is_aimed:
        words = [name if cosine >= FAITHFUL else f"{name} (loosely)" for name, cosine in named]
        return {place: name for place, name, (_, cosine) in zip(fields, words, named) if cosine > 0}
    z = model.axes(raw)
    deviations = within(z, model.conditions(items, raw))
    return {
        place: name
        for place, (name, cosine) in zip(fields, named)
        if cosine >= FAITHFUL and helps_to_redraw(model, items[:NAMED_ON], z[:NAMED_ON], deviations[:NAMED_ON], place)
    }


def helps_to_redraw(model: Model, items: Tensor, z: Tensor, deviations: Tensor, place: int) -> bool:
    """Whether the items are drawn better with this latent than with their kind's mean of it. Noise only harms."""
    without = z - deviations * (torch.arange(z.shape[1]) == place)
    worse, better = (squared_errors(model.render(each), model.prepare(items)) for each in (without, z))
    gains = worse - better
    return bool(gains.mean() > LEAST_T * gains.std() / len(gains) ** 0.5)
