"""What a reader returns, before any conversion."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from ivae_da.data.stored import OnDisk


@dataclass
class Records:
    x: np.ndarray | OnDisk
    y: np.ndarray | None = None
    _: KW_ONLY
    a: np.ndarray | None = None
    z: np.ndarray | None = None
    z_names: list[str] | None = None
    groups: np.ndarray | None = None
    file_names: list[str] | None = None
    columns: list[str] | None = None
    label_names: dict[int, str] | None = None
    test_rows: int = 0  # the last rows are the source's own test split
    sources: list[int] | None = None  # each item's file, by its place among those that were read
    labels_are_names: bool = False  # of folders, so that only "" is a missing one
    channels_first: bool = False  # known from the source, with no transparency left among them
    transposed: bool = False
    backgrounds: set[str] = field(default_factory=set)  # those that were put behind transparent images
    notes: list[str] = field(default_factory=list)
