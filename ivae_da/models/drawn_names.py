"""Names for a flow's latents, read afterwards from what each does to the pictures of the figures' rows."""

import re

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional

from ivae_da.identify.geometry import SHARED, SharedMotion
from ivae_da.models.base import Model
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
FEWEST_ROWS = 4
ONE_ROW = 3.0  # times its even share of the squared change, from which a latent belongs to one row


@torch.no_grad()
def drawn_names(model: Model) -> dict[int, str]:
    """Name each leading latent that no measurement has named: by the motion that all rows share, or by its one row."""
    summary, count = model.summary, min(TOP, len(model.axes.order))
    if len(summary.centres) < FEWEST_ROWS:
        return {}
    motion, measured = SharedMotion(model.render(summary.centres)), {match.latent for match in summary.factors}
    shared: dict[int, Tensor] = {}
    names: dict[int, str] = {}
    for latent in (latent for latent in range(count) if summary.informative[latent] and latent not in measured):
        step = summary.stds * (torch.arange(summary.stds.shape[1]) == latent) / 2
        change = model.render(summary.centres + step) - model.render(summary.centres - step)
        if motion.foretold(change) >= SHARED:
            shared[latent] = change
        elif (name := _name_in_one_row(change, summary.row_names)) and name not in names.values():
            names[latent] = name
    named = motions(typical_ink(model, model.axes.undo(summary.centres)))
    likeness = np.array([[motion.likeness(change, field) for field in named.values()] for change in shared.values()])
    for row, column in zip(*linear_sum_assignment(abs(likeness).reshape(-1, len(named)), maximize=True)):
        if abs(likeness[row, column]) >= FAITHFUL:
            name = list(named)[column]
            names[list(shared)[row]] = name if likeness[row, column] > 0 else reversed_motion(name)
    return dict(sorted(names.items()))


def reversed_motion(name: str) -> str:
    """Turn "top left: further left" into "top left: further right"."""
    part, _, motion = name.partition(": ")
    return f"{part}: {re.sub('|'.join(OPPOSITES), lambda word: OPPOSITES[word[0]], motion, count=1)}"


def _name_in_one_row(change: Tensor, row_names: list[str]) -> str | None:
    squares = change.square().sum(1)
    totals = squares.sum((1, 2))
    if not totals.max() > ONE_ROW * totals.mean():
        return None
    row = int(totals.argmax())
    thirds = functional.adaptive_avg_pool2d(squares[row, None], 3)[0]
    return f"mostly in row {row_names[row][:30]}: {PLACES[int(thirds.argmax())]}"
