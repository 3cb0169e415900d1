"""A reader's arrays become tensors: fitting the preprocessing to them, or following a run's."""

import numpy as np
from torch import Tensor

from ivae_da.data import pixels
from ivae_da.data.pixels import Range
from ivae_da.data.preprocessing import Preprocessing
from ivae_da.data.records import Records
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions


def convert(
    records: Records, options: DataOptions, fitted: Preprocessing | None, origin: str
) -> tuple[Tensor, Tensor | None, dict[str, Range]]:
    """The items, their views (N, K, ...) if there are any, and the pixel ranges that were used."""
    pixels.check_item_shape(records.x.shape, options)
    arrays = [records.x] if records.a is None else [records.x, _flat_views(records.a, records.x.shape)]
    ranges: dict[str, Range] = {}
    if records.x.ndim == 2:
        x, *views = map(pixels.to_vectors, arrays)
    else:
        ranges = _ranges(arrays, options, fitted, origin)
        used = [ranges[pixels.number_type(array)] for array in arrays]
        notes = [
            f"{a.dtype} pixels, with {black:g} as black and {white:g} as white"
            for a, (black, white) in zip(arrays, used)
        ]
        records.notes[:0] = dict.fromkeys(notes)
        if records.transposed if options.transpose is None else options.transpose:
            arrays = [pixels.transposed(array) for array in arrays]
        x, *views = (pixels.to_images(*pair, options, records.backgrounds) for pair in zip(arrays, used))
    return x, views[0].unflatten(0, (len(x), -1)) if views else None, ranges


def _ranges(
    arrays: list[np.ndarray], options: DataOptions, fitted: Preprocessing | None, origin: str
) -> dict[str, Range]:
    """Arrays of one number type share a range."""
    ranges = {}
    for kind in dict.fromkeys(map(pixels.number_type, arrays)):
        alike = [array for array in arrays if pixels.number_type(array) == kind]
        unit_floats = pixels.holds((0.0, 1.0), alike) and kind == "float"
        # The user's range speaks of x; views that were saved as floats in [0, 1] beside it keep their own.
        if options.black_and_white and (alike[0] is arrays[0] or not unit_floats):
            ranges[kind] = options.black_and_white
        else:
            ranges[kind] = fitted.range_for(alike, origin) if fitted else pixels.infer_range(alike)
    return ranges


def _flat_views(a: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if a.size == 0 or (a.shape != shape and a.shape[:1] + a.shape[2:] != shape):
        raise UserError(f"a has shape {a.shape}, but x has {shape}; views are shaped (N, ...) or (N, K, ...)")
    return a.reshape(-1, *shape[1:])
