"""Read the latents and the true factors that `check_latents` is given, and line up their rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ivae_da.data.metadata import as_measurement, typed
from ivae_da.data.readers.arrays import as_array, load_npy
from ivae_da.data.readers.header import is_number
from ivae_da.data.readers.table import NAME_COLUMNS, read_table, read_words, table_content
from ivae_da.errors import UserError, reading
from ivae_da.identify.agreement import as_columns
from ivae_da.settings import DataOptions

Array = ArrayLike | str | Path  # values with a row for each item, or a .npy or .csv file of them
Factors = Array | Mapping[str, ArrayLike]

MOST_LATENTS = 1024


class Given(NamedTuple):
    """One of the inputs.

    Attributes:
        title: What messages call it.
        columns: Each latent or factor (N,), by its name. Latents without a name go by their number.
        item_names: Any columns (N,) that give each item a name of its own.
    """

    title: str
    columns: pd.DataFrame
    item_names: dict[str, np.ndarray]


def read_latents(source: Array, title: str) -> Given:
    """Read latents as float64. A table's columns of words and of identifiers are no latents."""
    title = str(source) if isinstance(source, str | Path) else title
    names, others = None, {}
    with reading(title):
        if _is_table(source):
            table = read_table(table_content(Path(title).expanduser()), DataOptions())
            source, others = table.numbers, table.text | table.identifiers
            names = table.names if table.has_header else None
        z = as_columns(_loaded(source))
        if z.shape[1] > MOST_LATENTS:
            raise UserError(f"it has {z.shape[1]:,} latents, and the limit is {MOST_LATENTS:,}; give the leading ones")
        if not np.ptp(z, axis=0).any():
            raise UserError("every latent is constant")
    return Given(title, pd.DataFrame(z, columns=names), _item_names(others))


def read_factors(source: Factors) -> Given:
    """Read the factors that vary, as numbers or as words. The items' names are no factor."""
    title = str(source) if isinstance(source, str | Path) else "the factors"
    with reading(title):
        if _is_table(source):
            words = read_words(table_content(Path(title).expanduser()))
            columns, item_names = {name: typed(cells) for name, cells in words.items()}, _item_names(words)
        else:
            columns, item_names = {name: as_measurement(values) for name, values in _by_name(source).items()}, {}
        factors = {name: values for name, values in columns.items() if name.lower() not in NAME_COLUMNS}
        for name, values in factors.items():
            _require_whole(name, values)
        varying = {name: values for name, values in factors.items() if len(set(values.tolist())) > 1}
        if not varying:
            raise UserError("it has no factor that varies")
        return Given(title, pd.DataFrame(varying), item_names)


def _require_whole(name: str, values: np.ndarray) -> None:
    """Refuse a factor (N,) with gaps, or one of numbers with a stray word, which would make classes of them."""
    is_numbers = values.dtype.kind == "f"
    if values.ndim != 1 or (~np.isfinite(values) if is_numbers else values == "").any():
        raise UserError(f"{name} must have one finite value for every item; mend it, or leave those items out")
    words = [] if is_numbers else [cell for cell in values if not is_number(cell)]
    if 0 < len(words) < len(values) / 2:
        raise UserError(f"{name} holds numbers, but also {words[0][:30]!r}; mend that, or write every value as a word")


def lined_up(inputs: list[Given]) -> list[pd.DataFrame]:
    """Return each input's columns with the items in one order: by their names where two inputs have those."""
    first = inputs[0]
    known: dict[str, Given] = {}  # for each column of names, the first input that has it, in the common order
    frames = []
    for given in inputs:
        if len(given.columns) != len(first.columns):
            raise UserError(
                f"{first.title} has {len(first.columns):,} rows, but {given.title} has {len(given.columns):,}; give "
                "the same items in each"
            )
        rows = np.arange(len(given.columns))
        if key := next((key for key in given.item_names if key in known), None):
            rows = pd.Index(given.item_names[key]).get_indexer(pd.Index(known[key].item_names[key]))
            if (rows < 0).any():
                raise UserError(f"{known[key].title} and {given.title} name different items in their column {key!r}")
        ordered = given._replace(item_names={key: names[rows] for key, names in given.item_names.items()})
        known = dict.fromkeys(given.item_names, ordered) | known
        frames.append(given.columns.iloc[rows])
    return frames


def _is_table(source: Factors) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() != ".npy"


def _loaded(source: Array) -> np.ndarray:
    return load_npy(Path(source).expanduser()) if isinstance(source, str | Path) else as_array(source)


def _by_name(source: Factors) -> dict[str, ArrayLike]:
    if isinstance(source, Mapping | pd.DataFrame):
        return {str(name): values for name, values in source.items()}
    array = np.atleast_1d(_loaded(source))
    return {f"factor {number}": values for number, values in enumerate(array.reshape(len(array), -1).T, 1)}


def _item_names(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns that name the items. The index that pandas writes does not, since it may have been reset."""
    named = {name.lower(): cells for name, cells in columns.items() if name.lower() in set(NAME_COLUMNS) - {"index"}}
    return {name: cells for name, cells in named.items() if len(set(cells)) == len(cells)}
