"""Giving latents plain units, such as per cent larger, in the pixels and levels of the user's files.

A *plain* latent is one that has such a unit: a measurement of the features model, or a latent of pose that follows its
term of the policy. All other latents are *learned*, and their differences are given in standard deviations.
"""

import math
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ivae_da.analysis.contrast.qualities import WORDINGS, channel_of, wording
from ivae_da.data.dataset import Dataset
from ivae_da.data.pixels import unpadded
from ivae_da.models.base import Model
from ivae_da.models.features import OUTLINED_IMAGES, Features
from ivae_da.models.latents import MEASURED
from ivae_da.models.measurements import OUTLINE_UNITS, measure, measured_latents
from ivae_da.models.outlines import MASK, outline_for
from ivae_da.models.status import FAILS
from ivae_da.models.using import SLOPES, pose_changes, slope_of
from ivae_da.settings import NONE

# The units of findings.
PER_CENT = "per cent"
POINTS = "points"
DEVIATIONS = "standard deviations"
LEVELS = "levels"

OF_WHOLE_IMAGE = ("brightness", "contrast", "saturation")  # latents of pose that describe the image, and no object
CALIBRATION_VIEWS = 500  # on which the slope of each latent of pose is measured
FEWEST_OUTLINED = 40  # the images of each group on which outlines are tried, however many groups there are
ONE_SIGN = 0.9  # values have a ratio if the mean of their signs is beyond this
# Another brightness or other neighbours can move an outline by up to the larger of these two.
EDGE_SHIFT = 0.5  # pixels
EDGE_SHARE = 0.03  # of the object's radius


class Measure(NamedTuple):
    """How the differences in one latent are turned into plain units.

    Attributes:
        does: What the latent measures, such as "zoom" or "DNA mean".
        unit: The unit in which a difference is given.
        step: The latent times this is in `unit`, or for `PER_CENT` is the logarithm of a factor. None means that the
            latent is the quantity itself, and groups are compared by the ratio of their means.
        of_image: Whether it describes the whole image, and not the object in it.
        edge_tolerance: For a measurement of an outline, the change in per cent that a mere shift of its edge could
            give. It is 0 for all others.
    """

    does: str
    unit: str
    step: float | None = None
    of_image: bool = False
    edge_tolerance: float = 0.0

    @property
    def quality(self) -> str:
        """The quality that it shows, such as size."""
        return wording(self.does).quality

    @property
    def channel(self) -> str:
        """The channel in which it is measured, or ""."""
        return channel_of(self.does)

    @property
    def is_of_outline(self) -> bool:
        """Whether it measures the shape of an outline."""
        return self.edge_tolerance > 0

    def in_unit(self, change: np.ndarray, base: float) -> np.ndarray:
        """Convert changes of the latent to `unit`. They are taken from `base`, which is the reference's mean."""
        if self.step is None:
            power = 0.5 if self.does == "area" else 1.0  # a size is told as a length
            return 100 * ((1 + change / base).clip(1e-3) ** power - 1)
        if self.unit == PER_CENT:
            return 100 * np.expm1(change * self.step)
        return change * self.step

    def with_interval(self, effect: float, half_width: float, base: float) -> list[float]:
        """Return an effect on the latent and the two ends of its interval, in `unit`.

        A ratio's interval is taken on its logarithm, which allows for the error of `base` too.
        """
        if self.step is not None:
            return self.in_unit(effect + np.array([0, -half_width, half_width]), base).tolist()
        log_half_width = half_width / math.sqrt((base**2 + (base + effect) ** 2) / 2)
        means = (base + effect) * np.exp([0, -log_half_width, log_half_width])
        return self.in_unit(means - base, base).tolist()


class Measured(NamedTuple):
    """The latents of a contrast.

    Attributes:
        table: Their rows of the run's table of latents.
        values: Their values, shaped (items, latents).
        measures: The plain unit of each, or None for a learned latent.
    """

    table: pd.DataFrame
    values: np.ndarray
    measures: list[Measure | None]


def in_plain_units(
    model: Model, table: pd.DataFrame, z: Tensor, data: Dataset, rows: Tensor, group: np.ndarray
) -> Measured:
    """Return the values of the latents in `table`, with a plain unit for each that has one.

    `z` (items, all latents) and `group` (items,) belong to these `rows` of the data.
    """
    if "measurements" in model.parts:
        return _with_measurements(cast(Features, model), table, z, data, rows, group)
    return Measured(table, z[:, table.index.tolist()].double().numpy(), _measures_of_pose(model, table, data))


def _measures_of_pose(model: Model, table: pd.DataFrame, data: Dataset) -> list[Measure | None]:
    """Return a measure for each latent of pose that follows its term, and None for every other latent."""
    slopes = _pose_slopes(model, data)
    measures: list[Measure | None] = []
    for latent in table.itertuples():
        if latent.does not in WORDINGS or latent.term not in slopes or latent.status == FAILS:
            measures.append(None)
            continue
        unit = PER_CENT if latent.unit == "log factor" else latent.unit
        step = latent.step / slopes[latent.term]
        if unit == "pixels":
            step /= data.reading.scale or 1  # from the model's pixels to those of the files
        measures.append(Measure(latent.does, unit, step, of_image=latent.does in OF_WHOLE_IMAGE))
    return measures


def _pose_slopes(model: Model, data: Dataset) -> dict[str, float]:
    """Measure on views the slope of each latent of pose on its term. Return the slopes that are near 1, by term."""
    if not model.pinned:
        return {}
    items = data.items(data.pick("all", CALIBRATION_VIEWS))
    parameters = model.policy.draw(len(items), torch.Generator().manual_seed(0))
    slopes = {}
    for term, changes in pose_changes(model, items, parameters).items():
        if term == "rotate" and model.space.is_circular:
            continue  # an angle on the whole circle has no mean to compare
        slope = slope_of(*changes)
        if SLOPES[0] <= slope <= SLOPES[1]:
            slopes[term] = slope
    return slopes


def _with_measurements(
    model: Features, table: pd.DataFrame, z: Tensor, data: Dataset, rows: Tensor, group: np.ndarray
) -> Measured:
    """Take the model's measurements again, with an outline that suits every group of this data.

    If there is no such outline, the measurements of shape are left out of the table.
    """
    outline = _outline_for_all_groups(model, data, rows, group)
    measurements = _in_levels_of_files(model, data, rows, outline)
    table = table[(table.role != MEASURED) | table.does.isin(measurements.columns)]
    radius = 1.0  # of a typical object, in the model's pixels
    if "area" in measurements:
        radius = math.sqrt(measurements["area"].mean() / math.pi) * (data.reading.scale or 1)
    edge_tolerance = 100 * max(EDGE_SHIFT / max(radius, 1), EDGE_SHARE)

    values = z[:, table.index.tolist()].double().numpy()
    measures: list[Measure | None] = []
    for column, latent in enumerate(table.itertuples()):
        if latent.role != MEASURED:
            measures.append(None)
            continue
        values[:, column] = measurements[latent.does]
        has_ratio = _has_ratio(latent.does, values[:, column])
        measures.append(
            Measure(
                latent.does,
                unit=PER_CENT if has_ratio else LEVELS,
                step=None if has_ratio else 1.0,
                of_image=outline == NONE,
                edge_tolerance=edge_tolerance if latent.does in OUTLINE_UNITS else 0,
            )
        )
    return Measured(table, values, measures)


def _outline_for_all_groups(model: Features, data: Dataset, rows: Tensor, group: np.ndarray) -> str:
    """Return the way of outlining that is clear in a sample of every group, or `NONE` if there is none."""
    if data.has_lost_sizes:
        return NONE
    if model.settings.outline in (NONE, MASK):
        return model.settings.outline
    sample_size = max(FEWEST_OUTLINED, OUTLINED_IMAGES // (group.max() + 1))
    samples = []
    for number in np.unique(group):
        members = rows[torch.from_numpy(group == number)]
        stride = 1 + len(members) // (sample_size + 1)
        samples.append(members[::stride])
    return outline_for(data, *samples)


def _in_levels_of_files(model: Features, data: Dataset, rows: Tensor, outline: str) -> pd.DataFrame:
    """Measure these rows, and return a column for each measurement, in the levels that the files have.

    The model works with levels from 0 to 1. A ratio of those would depend on which level of the files became 0.
    """
    names = [latent.name for latent in measured_latents(model.preprocessing, outline, model.settings.colours)]
    values = model.measured(data, rows, outline)
    if outline == NONE and data.is_padded:  # the padding is no part of an image
        images = (unpadded(image) for chunk in rows.split(model.chunk) for image in data.unclipped_items(chunk))
        values = torch.cat([measure(image[None], NONE, data.reading.scale or 1) for image in images])
    table = pd.DataFrame(values.double().numpy(), columns=names)
    channels = [name.removesuffix(" mean") for name in names if name.endswith(" mean")]
    for channel, (black, white) in zip(channels, data.channel_ranges):
        total, mean, spread = f"{channel} total", f"{channel} mean", f"{channel} spread"
        # A whole image's total holds the black level once for each pixel. An object's is taken above the background.
        black_pixels = (table[total] / table[mean]).fillna(0) if outline == NONE else 0
        table[total] = black * black_pixels + (white - black) * table[total]
        table[mean] = black + (white - black) * table[mean]
        table[spread] *= white - black
    return table


def _has_ratio(does: str, values: np.ndarray) -> bool:
    """Return whether a ratio of these values makes sense: they need one sign, and a brightness must be above zero."""
    signs = np.sign(values[values != 0])
    if len(signs) == 0:
        return False
    is_brightness = does.endswith(" mean")
    return bool((signs.mean() if is_brightness else abs(signs.mean())) > ONE_SIGN)
