"""A dictionary of named motions, such as "top half: wider", and how like each one a latent's displacement is.

A field is a displacement (2, H, W), across and down, at the nodes of the lattice of `elastic`.
"""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from ivae_da.augment.elastic import NODES, without_affine
from ivae_da.augment.pose import Pose
from ivae_da.augment.warp import places_on
from ivae_da.models.latent_model import LatentModel
from ivae_da.nn import ShapeVAE

FAITHFUL = 0.55  # the cosine between a latent's displacement and a motion, from which it deserves that name
FAVOUR = 0.1  # is added to the cosine of an aim, so that near ties give the same names in every run
SMALL_STEP = 0.01  # over which a pose is linear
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
def typical_ink(model: LatentModel, raw: Tensor) -> Tensor:
    """Return where the canonical pictures of these raw latents have edges to move, as weights (H, W) that sum to 1."""
    pictures = model.draw(raw[:256]).clamp(0, 1)
    edges = torch.hypot(*torch.gradient(pictures, dim=(2, 3))).mean((0, 1))
    ink = functional.adaptive_avg_pool2d(edges[None], NODES)[0].double() + 1e-9
    return ink / ink.sum()


def fields_of(module: ShapeVAE, directions: Tensor) -> Tensor:
    """Return the fields (K, 2, H, W) of K directions of shape, less the pose that they imitate, as shares of a side."""
    space, warps = module.space, module.warps_along(SMALL_STEP * directions)
    height, width = space.size

    def places(warps: Tensor) -> Tensor:
        in_pixels = places_on((NODES, NODES), Pose.undoing_steps(space, warps), height, width, (1, 1))
        return in_pixels / torch.tensor([[width], [height]])

    by_pose = (places(warps) - places(torch.zeros_like(warps))).unflatten(2, (NODES, NODES))
    return ((space.nodes(warps) + by_pose) / SMALL_STEP).double()


def unit_fields(fields: Tensor, ink: Tensor) -> Tensor:
    """Turn fields (K, 2, H, W) into unit vectors (K, 2 H W) that count where the ink is."""
    return functional.normalize((fields * ink.sqrt()).flatten(1))


def nearest_motions(fields: Tensor, ink: Tensor, favour: float) -> list[tuple[str, float]]:
    """Match each of the fields (K, 2, H, W) with a motion of its own, and return those names with their cosines.

    The motions of `AIMS` count as nearer by `favour`.
    """
    named = motions(ink)
    names = list(named)
    cosines = (unit_fields(fields, ink) @ unit_fields(torch.stack(list(named.values())), ink).T).numpy()
    bonus = [favour if name in AIMS else 0.0 for name in names]
    rows, columns = linear_sum_assignment(abs(cosines) + bonus, maximize=True)
    return [(names[column], cosines[row, column]) for row, column in zip(rows, columns)]


def motions(ink: Tensor) -> dict[str, Tensor]:
    """Return each named motion's field (2, H, W). Places are measured from the ink's centre, in its own spread."""
    y, x = torch.meshgrid(*(torch.arange(side, dtype=ink.dtype) for side in ink.shape), indexing="ij")
    y, x = _standardised(y, ink), _standardised(x, ink)
    ones, zeros = torch.ones_like(x), torch.zeros_like(x)
    across, down = _local_motions(x, y)
    local = {name: torch.stack([field, zeros]) for name, field in across.items()}
    local |= {name: torch.stack([zeros, field]) for name, field in down.items()}
    whole = {  # on a small object, the widest deformations act like these
        "whole: larger": (x, y),
        "whole: wider and flatter": (x, -y),
        "whole: longer to the top right": (-y, -x),
        "whole: turns left": (y, -x),
        "whole: further right": (ones, zeros),
        "whole: lower": (zeros, ones),
    }
    named = {name: without_affine(field, ink) for name, field in local.items()}
    return named | {name: torch.stack(field) for name, field in whole.items()}


def _standardised(places: Tensor, ink: Tensor) -> Tensor:
    centred = places - (ink * places).sum()
    return centred / (ink * centred.square()).sum().sqrt().clamp_min(1e-6)


def _local_motions(x: Tensor, y: Tensor) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return the motions that go across and those that go down, each as its displacement (H, W) at these places."""

    def near(values: Tensor, centre: float, width: float = 0.6) -> Tensor:
        return (-0.5 * ((values - centre) / width) ** 2).exp()

    rows = {"top": near(y, -1.2), "middle": near(y, 0), "bottom": near(y, 1.2)}
    columns = {"left": near(x, -1.2), "centre": near(x, 0), "right": near(x, 1.2)}
    across = {
        "top half: wider": x * (-3 * y).sigmoid(),
        "middle: wider": x * rows["middle"],
        "upright parts: bend right": near(y, 0, 0.9),
        "upright parts: curl into an S": -y * near(y, 0, 0.8),
    }
    down = {
        "top half: taller": near(y, 0, 0.9),
        "middle: taller": y * near(y, 0, 0.8),
        "level parts: sag": near(x, 0, 0.9),
        "left side: taller": y * columns["left"],
        "right side: taller": y * columns["right"],
    }
    for row, band in rows.items():
        across[f"{row}: wider"] = x * band
        down[f"{row}: tilts down to the right"] = x * band
        for column, stripe in columns.items():
            place = "centre" if (row, column) == ("middle", "centre") else f"{row} {column}"
            bump = band * stripe
            # Each bump is named by its motion away from the centre.
            across |= {f"{place}: further left": -bump} if column == "left" else {f"{place}: further right": bump}
            down |= {f"{place}: higher": -bump} if row == "top" else {f"{place}: lower": bump}
    return across, down
