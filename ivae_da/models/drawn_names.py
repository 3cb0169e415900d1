"""Names for a flow's latents, read afterwards from what each does to the pictures of the figures' rows."""

import re

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from ivae_da.identify.geometry import MIN_SHARED, SharedMotion
from ivae_da.models.latent_model import LatentModel
from ivae_da.models.latents import TOP
from ivae_da.models.motions import FAITHFUL, motions, typical_ink

OPPOSITES = {
    "wider and flatter": "narrower and taller",
    "longer to the top right": "longer to the top left",
    "curl into an S": "curl into a Z",
    "wider": "narrower",
    "taller": "shorter",
    "larger": "smaller",
    "higher": "lower",
    "lower": "higher",
    "left": "right",
    "right": "left",
    "sag": "arch",
}
PLACES = ("top left", "top", "top right", "left", "centre", "right", "bottom left", "bottom", "bottom right")
FEWEST_ROWS = 4  # that can show whether a motion is shared
ONE_ROW = 3.0  # a latent belongs to a row that has this many times its even share of the squared change


@torch.no_grad()
def drawn_names(model: LatentModel) -> dict[int, str]:
    """Name each leading latent that no measurement has named: by the motion that all rows share, or by its one row."""
    summary = model.summary
    if len(summary.centres) < FEWEST_ROWS:
        return {}
    motion = SharedMotion(model.render(summary.centres))
    measured = {match.latent for match in summary.factors}
    shared: dict[int, Tensor] = {}
    names: dict[int, str] = {}
    for latent in range(min(TOP, len(model.axes.order))):
        if latent in measured or not summary.informative[latent]:
            continue
        change = _change_of_rows(model, latent)
        if motion.foretold(change) >= MIN_SHARED:
            shared[latent] = change
        elif (name := _name_in_one_row(change, summary.row_names)) and name not in names.values():
            names[latent] = name
    names |= _names_of_motions(model, motion, shared)
    return dict(sorted(names.items()))


def _change_of_rows(model: LatentModel, latent: int) -> Tensor:
    """Return how each row's picture changes (rows, C, H, W) over one of that row's deviations of this latent."""
    summary = model.summary
    step = torch.zeros_like(summary.stds)
    step[:, latent] = summary.stds[:, latent] / 2
    return model.render(summary.centres + step) - model.render(summary.centres - step)


def _names_of_motions(model: LatentModel, motion: SharedMotion, changes: dict[int, Tensor]) -> dict[int, str]:
    """Match each latent's change of the pictures with a motion of its own, and keep the faithful matches."""
    named = motions(typical_ink(model, model.axes.undo(model.summary.centres)))
    latents, motion_names = list(changes), list(named)
    likeness = np.array([[motion.likeness(change, field) for field in named.values()] for change in changes.values()])
    names = {}
    for row, column in zip(*linear_sum_assignment(abs(likeness).reshape(-1, len(named)), maximize=True)):
        if abs(likeness[row, column]) >= FAITHFUL:
            name = motion_names[column]
            names[latents[row]] = name if likeness[row, column] > 0 else reversed_motion(name)
    return names


def reversed_motion(name: str) -> str:
    """Turn "top left: further left" into "top left: further right"."""
    part, _, motion = name.partition(": ")
    return f"{part}: {re.sub('|'.join(OPPOSITES), lambda word: OPPOSITES[word[0]], motion, count=1)}"


def _name_in_one_row(change: Tensor, row_names: list[str]) -> str | None:
    """Name a latent after the row and the place in which it mostly acts, if there is such a row."""
    squares = change.square().sum(1)
    totals = squares.sum((1, 2))
    if not totals.max() > ONE_ROW * totals.mean():
        return None
    row = int(totals.argmax())
    thirds = functional.adaptive_avg_pool2d(squares[row, None], 3)[0]
    return f"mostly in row {row_names[row][:30]}: {PLACES[int(thirds.argmax())]}"
