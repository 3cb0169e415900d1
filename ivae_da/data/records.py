"""What a reader is given, and what it returns before any conversion."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from ivae_da.data.preprocessing import Preprocessing, Reading
from ivae_da.data.rules import Rule
from ivae_da.data.stored import OnDisk
from ivae_da.errors import UserError
from ivae_da.settings import DataOptions


@dataclass(frozen=True, kw_only=True)
class RunOptions(DataOptions):
    """The options for data that an existing run is to take, with what the run's training data has settled."""

    fitted: Preprocessing
    binary: bool = False  # whether the files are masks, and so are read as black and white

    def __post_init__(self) -> None:
        """Check nothing, since the options that it is made from have been checked."""

    def features_among(self, names: list[str]) -> list[str] | None:
        """Return the columns that the run was trained on, which must all be among these names."""
        if self.fitted.columns is None:
            return names if (len(names),) == self.fitted.shape else super().features_among(names)
        if missing := sorted(set(self.fitted.columns) - set(names)):
            raise UserError(f"it has no column {missing[0]!r}, which the run was trained on; add or rename it")
        return self.fitted.columns


def reading_of(options: DataOptions) -> Reading:
    """Return what the readers decided for the run's own data, which is nothing if there is no run."""
    return options.fitted.reading if isinstance(options, RunOptions) else Reading()


def follows(options: DataOptions, rule: Rule) -> bool:
    """Return whether data with these options is read with this rule."""
    return reading_of(options).follows(rule)


@dataclass
class Records:
    """The arrays that a reader found, as they were stored, and what it learned about them.

    Attributes:
        x: The items (N, ...), in any layout and range.
        y: The labels, as numbers, text or one-hot rows.
        a: The user's own views, (N, ...) or (N, K, ...).
        z: The true latents, whose columns `z_names` names.
        groups: Each item's group, if --groups names an array or a column of the source.
        masks: Each item's mask, if --masks names an array.
        mask_files: The masks that lie beside the images in a folder.
        file_names: Each item's name.
        other_names: The files of further channels, each with the name of its item.
        columns: The names of a table's features.
        label_names: The class that each label stands for.
        test_rows: How many of the last rows are the source's own test split.
        sources: Each item's file, by its place among those that were read.
        digests: A hash of each item's pixels, if it comes from files.
        labels_are_names: Whether every label but "" names a class, even "NA" or "-1", as a folder's name does.
        channels_first: Whether `x` is known to be (N, C, H, W), with no transparency among the channels.
        transposed: Whether the source stores its images with rows and columns swapped.
        backgrounds: Those that were put behind transparent images.
        white: The largest value, where the files state a depth that no number type has.
        metadata: A table's columns that are not features, as text.
        extras: A container's other arrays that have one value for each item.
        heeded: The options that this source took, among those that only some sources take.
        notes: Lines for the summary that `train` prints.
        sizing: The options that the reader chose for images of large or mixed sizes.
        whole_frame: The frame that would hold every image, if some were cut.
        reading: What a run must keep in order to read later data alike.
    """

    x: np.ndarray | OnDisk
    y: np.ndarray | None = None
    _: KW_ONLY
    a: np.ndarray | None = None
    z: np.ndarray | None = None
    z_names: list[str] | None = None
    groups: np.ndarray | None = None
    masks: np.ndarray | None = None
    mask_files: list[str] = field(default_factory=list)
    file_names: list[str] | None = None
    other_names: dict[str, str] = field(default_factory=dict)
    columns: list[str] | None = None
    label_names: dict[int, str] | None = None
    test_rows: int = 0
    sources: list[int] | None = None
    digests: np.ndarray | None = None
    labels_are_names: bool = False
    channels_first: bool = False
    transposed: bool = False
    backgrounds: set[str] = field(default_factory=set)
    white: int | None = None
    metadata: dict[str, np.ndarray] = field(default_factory=dict)
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    heeded: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    sizing: dict[str, Any] = field(default_factory=dict)
    whole_frame: tuple[int, ...] | None = None
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.x)
