"""The latents that have plain units, such as per cent larger, and how a difference in each is told."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from ivae_da.data.dataset import Dataset
from ivae_da.models.base import Model
from ivae_da.models.latents import FAILS, MEASURED
from ivae_da.models.using import SLOPES, pose_changes, slope_of

PER_CENT, POINTS, DEVIATIONS = "per cent", "points", "standard deviations"
SIZE, BRIGHTNESS, CONTRAST, TOTAL = "size", "brightness", "contrast", "total signal"
VIEWED = 500


class Wording(NamedTuple):
    """Those of one `quality` are one finding. `more` and `less` follow a plural, with the amount at the braces."""

    quality: str
    noun: str
    more: str
    less: str


# The plainest come first, and get the first chance to explain the others.
WORDINGS = {
    "zoom": Wording(SIZE, SIZE, "are {} larger across", "are {} smaller across"),
    "area": Wording(SIZE, SIZE, "are {} larger across", "are {} smaller across"),
    "stretch_x": Wording(SIZE, "width", "are {} wider", "are {} narrower"),
    "stretch_y": Wording(SIZE, "height", "are {} taller", "are {} shorter"),
    "brightness": Wording(BRIGHTNESS, BRIGHTNESS, "are {} brighter", "are {} darker"),
    "mean": Wording(BRIGHTNESS, BRIGHTNESS, "are {} brighter", "are {} darker"),
    "elongation": Wording("elongation", "elongation", "are {} more elongated", "are {} less elongated"),
    "thickness": Wording("thickness", "thickness", "have edges {} further out", "have edges {} further in"),
    "rotate": Wording("angle", "angle", "are turned {} further anticlockwise", "are turned {} further clockwise"),
    "shear_x": Wording("angle", "slant", "lean {} further to the right", "lean {} further to the left"),
    "shear_y": Wording("angle", "tilt", "rise {} more to the right", "rise {} more to the left"),
    "translate_x": Wording("position", "horizontal position", "lie {} further right", "lie {} further left"),
    "translate_y": Wording("position", "vertical position", "lie {} further down", "lie {} further up"),
    "saturation": Wording("colour", "saturation", "are {} more saturated", "are {} less saturated"),
    "solidity": Wording(
        "solidity", "solidity", "fill {} more of their convex hull", "fill {} less of their convex hull"
    ),
    "contrast": Wording(CONTRAST, CONTRAST, "have {} more contrast", "have {} less contrast"),
    "spread": Wording(CONTRAST, CONTRAST, "have {} more contrast", "have {} less contrast"),
    "total": Wording(TOTAL, TOTAL, "have {} more total signal", "have {} less total signal"),
}
QUALITIES = list(dict.fromkeys(each.quality for each in WORDINGS.values()))
ENTAILED = {SIZE: {TOTAL}, BRIGHTNESS: {TOTAL, CONTRAST}}  # by their definitions


def wording(does: str) -> Wording:
    """A measurement of one channel has that channel's name in front."""
    channel, _, name = does.rpartition(" ")
    words, where = WORDINGS[name], f" in {channel}" * (channel not in ("", "grey"))
    return Wording(words.quality, words.noun + where, words.more + where, words.less + where)


class Measure(NamedTuple):
    """A pinned latent times `step` is in `unit`, or is a logarithm. A measurement has no step, and counts by ratio."""

    does: str
    unit: str
    step: float | None = None

    def from_base(self, change: np.ndarray, base: float) -> np.ndarray:
        """In `unit`, for values that lie this far from the reference's mean."""
        if self.step is None:
            return 100 * ((1 + change / base).clip(1e-3) ** self._power - 1)
        return 100 * np.expm1(change * self.step) if self.unit == PER_CENT else change * self.step

    def with_interval(self, effect: float, half: float, base: float) -> list[float]:
        """A ratio's interval is taken on its logarithm, which allows for the error of the base too."""
        if self.step is not None:
            return self.from_base(effect + np.array([0, -half, half]), base).tolist()
        spread = half / math.sqrt((base**2 + (base + effect) ** 2) / 2)
        return self.from_base((base + effect) * np.exp([0, -spread, spread]) - base, base).tolist()

    @property
    def _power(self) -> float:
        return 0.5 if self.does == "area" else 1.0


def plain_measures(model: Model, table: pd.DataFrame, values: np.ndarray, data: Dataset) -> list[Measure | None]:
    """For each row of the table, whose columns these values are. A pinned latent must prove its unit on views."""
    slopes, measures = _slopes(model, data), list[Measure | None]()
    for latent, column in zip(table.itertuples(), values.T):
        if latent.role == MEASURED and abs(np.sign(column).mean()) > 0.9:  # a ratio needs values of one sign
            measures.append(Measure(latent.does, PER_CENT))
        elif latent.does in WORDINGS and latent.term in slopes and latent.status != FAILS:
            unit = PER_CENT if latent.unit == "log factor" else latent.unit
            measures.append(Measure(latent.does, unit, latent.step / slopes[latent.term]))
        else:
            measures.append(None)
    return measures


def _slopes(model: Model, data: Dataset) -> dict[str, float]:
    """Of the terms whose latents follow them. An angle on the whole circle has no mean to compare."""
    if not model.pinned:
        return {}
    items = data.items(data.pick("all", VIEWED))
    changes = pose_changes(model, items, model.policy.draw(len(items), torch.Generator().manual_seed(0)))
    slopes = {
        term: slope_of(*each) for term, each in changes.items() if term != "rotate" or not model.space.is_circular
    }
    return {term: slope for term, slope in slopes.items() if SLOPES[0] <= slope <= SLOPES[1]}
