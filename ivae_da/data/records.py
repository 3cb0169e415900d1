"""What a reader is given, and what it returns before any conversion."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from ivae_da.data.preprocessing import Preprocessing, Reading, Rules
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions


@dataclass(frozen=True, kw_only=True)
class RunOptions(DataOptions):
    """The options of data that a run is to take, which has settled the features."""

    fitted: Preprocessing
    binary: bool = False  # the files are masks

    def __post_init__(self) -> None:
        """The options that it is made from have been checked."""

    def features_among(self, names: list[str]) -> list[str] | None:
        if self.fitted.columns is None:
            return names if (len(names),) == self.fitted.shape else super().features_among(names)
        if missing := sorted(set(self.fitted.columns) - set(names)):
            raise UserError(f"it has no column {missing[0]!r}, which the run was trained on; add or rename it")
        return self.fitted.columns


def reading_of(options: DataOptions) -> Reading:
    """What the run's own reading has settled, which is nothing if there is no run."""
    return options.fitted.reading if isinstance(options, RunOptions) else Reading()


def rules_of(options: DataOptions) -> Rules:
    return reading_of(options).rules


@dataclass
class Records:
    x: np.ndarray | OnDisk
    y: np.ndarray | None = None
    _: KW_ONLY
    a: np.ndarray | None = None
    z: np.ndarray | None = None
    z_names: list[str] | None = None
    groups: np.ndarray | None = None
    masks: np.ndarray | None = None
    mask_files: list[str] = field(default_factory=list)  # that lie beside the images
    file_names: list[str] | None = None
    other_names: dict[str, str] = field(default_factory=dict)  # the files of further channels, and their items' names
    columns: list[str] | None = None
    label_names: dict[int, str] | None = None
    test_rows: int = 0  # the last rows are the source's own test split
    sources: list[int] | None = None  # each item's file, by its place among those that were read
    digests: np.ndarray | None = None  # of each item's pixels, if it comes from files
    labels_are_names: bool = False  # of folders, so that only "" is a missing one
    channels_first: bool = False  # known from the source, with no transparency left among them
    transposed: bool = False
    backgrounds: set[str] = field(default_factory=set)  # those that were put behind transparent images
    white: int | None = None  # where the files state a depth that no number type has
    metadata: dict[str, np.ndarray] = field(default_factory=dict)  # a table's columns that are no features, as text
    extras: dict[str, np.ndarray] = field(default_factory=dict)  # a container's other arrays of a value an item
    heeded: set[str] = field(default_factory=set)  # of the options that only some sources take
    notes: list[str] = field(default_factory=list)
    sizing: dict[str, Any] = field(default_factory=dict)  # the options that the reader chose for large or mixed sizes
    whole_frame: tuple[int, ...] | None = None  # that would hold every image, if some were cut
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.x)
