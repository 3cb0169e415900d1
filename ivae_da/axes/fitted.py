"""What the fitted methods share."""

from collections.abc import Callable

from torch import Tensor

from ivae_da.data import Dataset
from ivae_da.identify.geometry import Geometry, measure_geometry
from ivae_da.models.representation import Representation

ROWS = 20_000


def set_axes(representation: Representation, data: Dataset, blur: float, choose: Callable[[Geometry], Tensor]) -> None:
    """Deliver the axes that `choose` finds, centred, and with lengths and signs from the decoder."""
    model, axes = representation.model, representation.axes
    raw = representation.encode(data.take(data.pick("train", representation.row_budget(ROWS))), raw=True)
    geometry = measure_geometry(raw, model.code, lambda z: representation.scaling.standardised(model.decode(z)), blur)
    axes.centre.copy_(geometry.code.mean(0))
    axes.matrix.copy_(geometry.normalised(choose(geometry)))
