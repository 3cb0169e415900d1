"""The small extra inputs that a run takes: example images, and the user's own measurements."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.data import Dataset, Source
from ivae_da.data.joining import ORDER
from ivae_da.data.metadata import as_measurement, read_factors
from ivae_da.errors import UserError, reading
from ivae_da.runs.reading import read_as_run
from ivae_da.runs.record import RunRecord

Measurements = str | Path | Mapping[str, ArrayLike]

MAX_EXAMPLES = 16


def read_examples(source: Source, record: RunRecord) -> tuple[Tensor, list[str]]:
    """A few of the user's items with their names, brought to the run's size and colours."""
    shape = record.preprocessing.shape
    if isinstance(source, np.ndarray | Tensor):
        has_channels = source.ndim == 3 and (
            source.shape[0] in (1, 3, shape[0]) or source.shape[2] in (1, 3, 4, shape[0])
        )
        is_single = source.ndim == 1 if len(shape) == 1 else source.ndim == 2 or has_channels
        source = source[None] if is_single else source
    size = f"{shape[1]}x{shape[2]}" if len(shape) == 3 else None
    changes: dict[str, Any] = (
        {} if isinstance(source, Dataset) else {"image_size": size, "groups": None, "transpose": None, "masks": None}
    )
    data = read_as_run(record, source, **changes)
    if len(data) > MAX_EXAMPLES:
        raise UserError(f"{data.origin} holds {len(data)} items; give at most {MAX_EXAMPLES}")
    return data.items(slice(None)), data.file_names or [""] * len(data)


def read_measurements(factors: Measurements | None, data: Dataset) -> dict[str, np.ndarray]:
    if factors is None:
        return {}
    with reading(factors if isinstance(factors, str | Path) else "factors"):
        given = (
            read_factors(Path(factors), data, data.options.join == ORDER)
            if isinstance(factors, str | Path)
            else factors
        )
        columns = {str(name): as_measurement(values) for name, values in given.items()}
        for name, column in columns.items():
            if column.shape not in ((len(data),), (len(data), 1)):
                raise UserError(f"{name} has {column.size} values; give one for each of the data's {len(data)} rows")
    return {name: column.ravel() for name, column in columns.items()}
