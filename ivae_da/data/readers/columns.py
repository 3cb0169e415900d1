"""Which of a table's columns are features, and which only name or describe its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from ivae_da.settings.data import DataOptions

LABEL_COLUMNS = ("label", "labels", "class", "target")
NAME_COLUMNS = ("file", "filename", "path", "name", "id", "index", "file_name", "filepath", "file_path")
# CellProfiler's own, whatever they hold; and names that mean an identifier over whole numbers.
BOOKKEEPING = re.compile(r"(?i)(\w+_)?(metadata_.*|parent_.*|number_object_number|(image|object|table)_?number)")
NUMBERING = re.compile(
    r"(?i:(.*[_ .-])?(id|uid|idx|index|barcode)|unnamed: \d+|level_\d|__index_level_\d__|group_number"
    r"|(row|cell|object|image|sample|plate|well|site|field|batch|replicate|patient|subject|donor|frame|slice|fold)"
    r"([_ .-]?(id|no|nr|num|number|names?))?)|.*[a-z](ID|Id)"
)
LONG_COUNT = 20  # a first column that counts this many rows is their number, whatever it is called
LISTED = 12


class Role(Enum):
    FEATURE = auto()
    TEXT = auto()
    IDENTIFIER = auto()
    UNUSED = auto()


@dataclass
class Table:
    """`names` are those of the features, which are the columns of `numbers`."""

    has_header: bool
    names: list[str]
    numbers: np.ndarray
    text: dict[str, np.ndarray]
    identifiers: dict[str, np.ndarray] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def label_column(options: DataOptions) -> str | None:
    return options.label_column or options.chosen_keys.get("y")


def text_columns(options: DataOptions) -> set[str]:
    """In lower case, the names of those that are read as text whatever they hold."""
    return {name.lower() for name in (*LABEL_COLUMNS, *NAME_COLUMNS, label_column(options), options.groups) if name}


def column_roles(names: list[str], starts: list[np.ndarray | None], options: DataOptions) -> list[Role]:
    """`starts` holds each column's first numbers, or None for a column of words."""
    as_text = text_columns(options)
    numeric = [name for name, start in zip(names, starts) if start is not None]
    chosen = options.features_among([name for name in numeric if name.lower() not in as_text or options.columns])
    features, roles = set(chosen or ()), []
    for place, (name, start) in enumerate(zip(names, starts)):
        if name in features:
            roles.append(Role.FEATURE)
        elif start is None or name.lower() in as_text:
            roles.append(Role.TEXT)
        elif _is_identifier(name, start[np.isfinite(start)], is_first=place == 0):
            roles.append(Role.IDENTIFIER)
        else:
            roles.append(Role.FEATURE if chosen is None else Role.UNUSED)
    return roles


def _is_identifier(name: str, values: np.ndarray, is_first: bool) -> bool:
    counts_rows = len(values) >= LONG_COUNT and values[0] in (0, 1) and (np.diff(values) == 1).all()
    is_numbering = NUMBERING.fullmatch(name) and not (values % 1).any()
    return bool(BOOKKEEPING.fullmatch(name) or is_numbering or (is_first and counts_rows))


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:LISTED]) + (f" and {len(names) - LISTED:,} more" if len(names) > LISTED else "")
