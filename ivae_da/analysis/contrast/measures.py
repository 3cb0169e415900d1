"""The latents that have plain units, such as per cent larger, and how a difference in each is told."""

import math
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ivae_da.data.dataset import Dataset
from ivae_da.data.pixels import unpadded
from ivae_da.models.base import Model
from ivae_da.models.features import OUTLINED, Features
from ivae_da.models.latents import FAILS, MEASURED
from ivae_da.models.measurements import NEIGHBOURS, OF_OUTLINE, measure, measured_latents
from ivae_da.models.outlines import MASK, outline_for
from ivae_da.models.using import SLOPES, pose_changes, slope_of
from ivae_da.settings import NONE

PER_CENT, POINTS, DEVIATIONS, LEVELS = "per cent", "points", "standard deviations", "levels"
SIZE, BRIGHTNESS, CONTRAST, TOTAL = "size", "brightness", "contrast", "total signal"
VIEWED = 500
FEWEST_OUTLINED = 40  # images of each group, however many groups there are
EDGE_SHIFT, EDGE_SHARE = (
    0.5,
    0.03,
)  # by which other brightness or neighbours can move an outline: pixels, and of its radius


class Wording(NamedTuple):
    """Those of one `quality` are one finding. `more` and `less` follow a plural, with the amount at the braces."""

    quality: str
    noun: str
    more: str
    less: str


# The plainest come first, and get the first chance to explain the others.
WORDINGS = {
    NEIGHBOURS: Wording(
        NEIGHBOURS, "neighbours' area", "have {} more area of neighbours", "have {} less area of neighbours"
    ),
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
OF_WHOLE_IMAGE = ("brightness", "contrast", "saturation")  # the pinned latents that know of no object
ENTAILED = {SIZE: {TOTAL}, BRIGHTNESS: {TOTAL, CONTRAST}}  # by their definitions


def wording(does: str) -> Wording:
    """A measurement of one channel has that channel's name in front."""
    channel, _, name = does.rpartition(" ")
    words, where = WORDINGS[name], f" in {channel}" * (channel not in ("", "grey"))
    return Wording(words.quality, words.noun + where, words.more + where, words.less + where)


class Measure(NamedTuple):
    """How a latent is told in plain units.

    Attributes:
        step: The latent times this is in `unit`, or is a logarithm. Without one, it counts by its ratio.
        of_image: Whether it describes the whole image, and not the object in it.
        least: For a measurement of an outline, the change in per cent that a shift of its edge could give.
    """

    does: str
    unit: str
    step: float | None = None
    of_image: bool = False
    least: float = 0.0

    @property
    def quality(self) -> str:
        return wording(self.does).quality

    @property
    def channel(self) -> str:
        return self.does.rpartition(" ")[0]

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


class Measured(NamedTuple):
    """What a contrast tests: rows of the table of latents, their values (items, rows), and each one's plain unit."""

    table: pd.DataFrame
    values: np.ndarray
    measures: list[Measure | None]


def in_plain_units(
    model: Model, table: pd.DataFrame, z: Tensor, data: Dataset, rows: Tensor, group: np.ndarray
) -> Measured:
    """Give these latents their units, in the pixels and levels of the files. `z` and `group` are those of `rows`."""
    if "measurements" in model.parts:
        return _measured_again(cast(Features, model), table, z, data, rows, group)
    slopes, measures = _slopes(model, data), list[Measure | None]()
    for latent in table.itertuples():
        if latent.does in WORDINGS and latent.term in slopes and latent.status != FAILS:
            unit = PER_CENT if latent.unit == "log factor" else latent.unit
            step = latent.step / slopes[latent.term] / (data.reading.scale or 1 if unit == "pixels" else 1)
            measures.append(Measure(latent.does, unit, step, of_image=latent.does in OF_WHOLE_IMAGE))
        else:
            measures.append(None)
    return Measured(table, z[:, table.index.tolist()].double().numpy(), measures)


def _measured_again(
    model: Features, table: pd.DataFrame, z: Tensor, data: Dataset, rows: Tensor, group: np.ndarray
) -> Measured:
    """Measure with the outline that suits every group of this data. Without one, the shapes are left out."""
    outline = NONE if data.has_lost_sizes else model.settings.outline
    if outline not in (NONE, MASK):
        members = (rows[torch.from_numpy(group == each)] for each in np.unique(group))
        most = max(FEWEST_OUTLINED, OUTLINED // (group.max() + 1))
        outline = outline_for(data, *(each[:: 1 + len(each) // (most + 1)] for each in members))
    found = _in_files_levels(model, data, rows, outline)
    table = table[(table.role != MEASURED) | table.does.isin(found.columns)]
    radius = math.sqrt(found["area"].mean() / math.pi) * (data.reading.scale or 1) if "area" in found else 1
    values, measures = z[:, table.index.tolist()].double().numpy(), list[Measure | None]()
    for column, latent in enumerate(table.itertuples()):
        if latent.role == MEASURED:
            values[:, column] = found[latent.does]
        least = 100 * max(EDGE_SHIFT / max(radius, 1), EDGE_SHARE) if latent.does in OF_OUTLINE else 0
        measures.append(_unit_of(latent.does, values[:, column], outline, least) if latent.role == MEASURED else None)
    return Measured(table, values, measures)


def _in_files_levels(model: Features, data: Dataset, rows: Tensor, outline: str) -> pd.DataFrame:
    """Return the measurements by name. A ratio of levels from 0 to 1 would depend on which level became 0."""
    names = [latent.name for latent in measured_latents(model.preprocessing, outline, model.settings.colours)]
    values = model.measured(data, rows, outline)
    if outline == NONE and data.is_padded:
        images = (unpadded(image) for chunk in rows.split(model.chunk) for image in data.unclipped_items(chunk))
        values = torch.cat([measure(image[None], NONE, data.reading.scale or 1) for image in images])
    found = pd.DataFrame(values.double().numpy(), columns=names)
    channels = [name.removesuffix(" mean") for name in names if name.endswith(" mean")]
    for channel, (black, white) in zip(channels, data.channel_ranges):
        total, mean, spread = (f"{channel} {each}" for each in ("total", "mean", "spread"))
        pixels = (found[total] / found[mean]).fillna(0) if outline == NONE else 0  # else it is above the background
        found[total] = black * pixels + (white - black) * found[total]
        found[mean] = black + (white - black) * found[mean]
        found[spread] *= white - black
    return found


def _unit_of(does: str, values: np.ndarray, outline: str, least: float) -> Measure:
    """A ratio needs values of one sign, and a brightness needs them above zero. Else the difference is in levels."""
    signs = np.sign(values[values != 0])
    has_ratio = len(signs) > 0 and (signs.mean() if does.endswith(" mean") else abs(signs.mean())) > 0.9
    return Measure(does, PER_CENT if has_ratio else LEVELS, None if has_ratio else 1.0, outline == NONE, least)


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
