"""The settings of reading data."""

import fnmatch
import math
import re
from dataclasses import dataclass

from ivae_da.errors import UserError
from ivae_da.settings.fields import Record, setting

ROLES = ("x", "y", "a", "z", "z_names")
NONE, BESIDE = "none", "beside"  # values of --masks, and the first of --channels too
SIDE_FILES = ("groups", "metadata", "masks", "exclude")  # the options that may name a file or folder


@dataclass(frozen=True, kw_only=True)
class DataOptions(Record):
    """How to read a data source."""

    data_dir: str | None = setting("folder that holds, or is to hold, the files of a named set", None)
    image_size: str | None = setting("bring images to SIDE, or to HEIGHTxWIDTH, all at one scale and padded", None)
    stretch: bool = setting("stretch each image to fill --image-size, which loses its size and its aspect", False)
    channels: str | None = setting(
        "an item's files, by parts of their names or by columns, as in w1,w2; or none (default: detected)", None
    )
    pixel_range: str | None = setting("the values that are black and white, as LOW:HIGH (default: from the data)", None)
    background: str | None = setting(
        "what shows through transparency, or none to keep it as a channel (default: white, but black behind white ink)",
        None,
        choices=("white", "black", "none"),
    )
    transpose: bool | None = setting("swap the images' rows and columns (default: only official EMNIST files)", None)
    vectors: bool = setting("read rows as vectors even if they look like images", False)
    keys: str | None = setting("which of a container's arrays are which, as in x=imgs,y=labels", None)
    columns: str | None = setting("a table's features, as in Area*,Length (default: all numbers but identifiers)", None)
    header: bool | None = setting("whether a table's first row of numbers names its columns (default: judged)", None)
    metadata: str | None = setting("a table with a row for each item, well or animal, joined by the items' names", None)
    join: str | None = setting("how --metadata matches the items: COLUMNS, COLUMNS=(PATTERN), or order", None)
    label_column: str | None = setting("the column of the table, or of --metadata, that holds the labels", None)
    groups: str | None = setting(
        "hold out whole groups: an array's key, columns, a file, or a file name (pattern)", None
    )
    masks: str | None = setting(
        "keep only what lies inside these: a folder of images named alike, a key, or none (default: any beside them)",
        None,
    )
    exclude: str | None = setting("leave out the items that this list names, or that this table flags", None)
    split_seed: int = setting("seed of the held-out split and of --part", 0, least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.size, self.black_and_white, self.chosen_keys

    @property
    def chosen_keys(self) -> dict[str, str]:
        """By role. An empty key leaves the role unused."""
        pairs = [[word.strip() for word in part.split("=", 1)] for part in self.keys.split(",")] if self.keys else []
        keys = {pair[0]: pair[1].strip("/") for pair in pairs if len(pair) == 2 and pair[0] in ROLES}
        if len(keys) < len(pairs) or keys.get("x") == "":
            raise UserError(
                f"keys {self.keys!r} is not valid; write x=imgs,y=labels, with roles among {', '.join(ROLES)}"
            )
        return keys

    def features_among(self, names: list[str]) -> list[str] | None:
        """The columns that were asked for, if any were."""
        if self.columns is None:
            return None
        found = set()
        for pattern in map(str.strip, self.columns.split(",")):
            if not (matches := [name for name in names if name == pattern] or fnmatch.filter(names, pattern)):
                raise UserError(f"no column matches --columns {pattern!r}; it has {names[:12]}")
            found.update(matches)
        return [name for name in names if name in found]

    @property
    def size(self) -> tuple[int, int] | None:
        if self.image_size is None:
            return None
        if not (match := re.fullmatch(r"(\d+)(?:x(\d+))?", self.image_size)):
            raise UserError(f"image_size {self.image_size!r} is not valid; write 32, or 32x48 for height and width")
        return int(match[1]), int(match[2] or match[1])

    @property
    def black_and_white(self) -> tuple[float, float] | None:
        if self.pixel_range is None:
            return None
        try:
            low, high = map(float, self.pixel_range.split(":"))
            if -math.inf < low < high < math.inf:
                return low, high
        except ValueError:
            pass
        raise UserError(f"pixel_range {self.pixel_range!r} is not valid; write LOW:HIGH, as in 0:4095")
