"""The small extra inputs that a run takes: example images, and the user's own measurements."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.augment.colour import grey
from ivae_da.data import Dataset, Source, load_data
from ivae_da.data.dataset import border_level
from ivae_da.data.loading import reading
from ivae_da.data.tabular import read_factors
from ivae_da.errors import UserError
from ivae_da.identify.agreement import as_columns
from ivae_da.training.record import RunRecord

MAX_EXAMPLES = 16


def read_examples(source: Source, record: RunRecord) -> tuple[Tensor, list[str]]:
    """A few of the user's items with their names, brought to the run's size and colours."""
    shape = record.shape
    if isinstance(source, np.ndarray | Tensor):
        is_colour_or_grey = source.ndim == 3 and (source.shape[0] in (1, 3) or source.shape[2] in (1, 3, 4))
        is_single = source.ndim == 1 if len(shape) == 1 else source.ndim == 2 or is_colour_or_grey
        source = source[None] if is_single else source
    size = f"{shape[1]}x{shape[2]}" if len(shape) == 3 else None
    data = load_data(source, replace(record.options, image_size=size, groups=None, transpose=None))
    if data.is_images != (len(shape) == 3) or not data.is_images:
        data.require_shape(shape)
    if len(data.x) > MAX_EXAMPLES:
        raise UserError(f"{data.origin} holds {len(data.x)} items; give at most {MAX_EXAMPLES}")
    items = data.items(slice(None))
    if data.is_images:
        if record.padding == "zeros" and border_level(items).max() > 0.5:
            warnings.warn(f"{data.origin} has a light background, unlike the run's data; invert it", stacklevel=3)
        items = (grey(items) if shape[0] == 1 else items).expand(-1, *shape)
    return items, data.file_names or [""] * len(items)


def read_measurements(factors: str | Path | Mapping[str, ArrayLike] | None, data: Dataset) -> dict[str, np.ndarray]:
    with reading(factors if isinstance(factors, str | Path) else "factors"):
        given = read_factors(Path(factors), data.file_names) if isinstance(factors, str | Path) else factors or {}
        columns = {name: as_columns(values) for name, values in given.items()}
        for name, column in columns.items():
            if column.shape != (len(data.x), 1):
                raise UserError(f"{name} has {column.size} values; give one for each of the data's {len(data.x)} rows")
    return columns
