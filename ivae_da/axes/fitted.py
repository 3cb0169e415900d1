"""What the fitted methods share."""

import torch
from torch import Tensor

from ivae_da.data import Dataset
from ivae_da.identify.geometry import Geometry, measure_geometry
from ivae_da.models.representation import Representation
from ivae_da.settings.models import Settings

MIN_ROWS, ROWS, ROWS_A_STEP = 1000, 20_000, 10


def geometry_of(representation: Representation, data: Dataset, settings: Settings) -> Geometry:
    """Of the latents that axes may mix. A very short training gets a fit on fewer rows."""
    earned = ROWS * settings.minutes if settings.minutes is not None else ROWS_A_STEP * (settings.steps or 0)
    rows = min(ROWS, max(MIN_ROWS, int(earned)))
    raw = representation.encode(data.take(data.pick("train", representation.row_budget(rows))), raw=True)
    model, scaling = representation.model, representation.scaling
    return measure_geometry(raw, model.free, lambda z: scaling.standardised(model.draw(z)), settings.axes_blur)


def set_axes(representation: Representation, geometry: Geometry, matrix: Tensor) -> None:
    """Deliver these axes, centred, with lengths and signs from the decoder. Pinned latents only get a length."""
    model, axes, free = representation.model, representation.axes, representation.model.free
    axes.centre[:free] = geometry.code.mean(0)
    axes.matrix[:free, :free] = geometry.normalised(matrix)
    if model.pinned:
        reverse = geometry.latents[:MIN_ROWS].flip(1)  # which puts them first
        pinned = measure_geometry(reverse, len(model.pinned), lambda z: model.decode(z.flip(1)), geometry.blur)
        axes.matrix[free:, free:] = torch.diag(pinned.metric.diagonal().flip(0).sqrt())
