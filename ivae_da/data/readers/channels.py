"""Merge files that each hold one channel, such as A01_w1.tif and A01_w2.tif, into one item."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from ivae_da.data.limits import MAX_CHANNELS
from ivae_da.data.records import Records, RunOptions
from ivae_da.data.stored import Decoded, OnDisk
from ivae_da.errors import UserError, listed
from ivae_da.settings import NONE, DataOptions

STAINS = (
    "dapi|hoechst|dna|e?[gyc]fp|rfp|mcherry|fitc|tritc|txred|cy[357]|actin|phalloidin|tubulin|mito|brightfield|bf|phase"
    r"|texas ?red|a(?:lexa|f) ?\d{3}"
)
END = r"(?=(\.ome)?\.\w+(#\d+)?$)"  # only the extension follows, and perhaps a page
GUID = r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}"  # which MetaXpress writes after the wavelength
ANY_WORD = rf"(?i)[_ -](?!merge|overlay|composite)([a-z][a-z0-9]*){END}"


class Marker(NamedTuple):
    """A part of a file's name that may name its channel."""

    pattern: str  # whose first group that matches is the channel's name
    is_sure: bool  # if not, it may also count wells, weeks or cells, or be a class, and the user is asked


MARKERS = (
    Marker(r"(?i)[ (]wv (.+?)(?= z ?\d| ?- time|\))", is_sure=True),  # IN Cell's (wv UV - DAPI)
    Marker(rf"(?i)[_ -](w\d)(?:{GUID}|[a-z][a-z0-9 -]*)?{END}", is_sure=True),  # _w1 or _w1DAPI at the end
    Marker(r"(?i)[_ -]((?:ch|channel)_?\d\d?)(?!\d)", is_sure=True),  # -ch1
    Marker(ANY_WORD, is_sure=False),  # _Lamin, if another file has a stain in its place
    Marker(rf"(?i)(?:^|(?<=/)|[_ -])({STAINS})(?=[_ .-])(?!.*/)", is_sure=True),  # _DAPI
    Marker(  # _w1 in the middle; or _c1, f01d1 or z01c01 at the end
        rf"(?i)[_ -](w\d)(?=[_ -])|[_ -](c0?\d){END}|(?<=f\d\d)(d\d){END}|(?<=z\d\d)(c\d\d){END}", is_sure=False
    ),
    Marker(  # C1- at the start; or xy1c1t1, but not the column of r01c01
        r"(?i)(?:^|(?<=/))(c\d)-(?!.*/)|(?<=[\d_])(?<!r\d\d)(?<!r\d\d_)(c0{0,2}\d)(?=[_.xzt])(?!.*/)", is_sure=False
    ),
    Marker(  # _red or _488nm
        r"(?i)[_ -](red|green|blue|yellow|(?:405|488|561|568|594|640|647) ?(?:nm)?)(?=[_ .-])(?!.*/)", is_sure=False
    ),
    Marker(rf"(?i)(?:^|(?<=/))({STAINS}|w\d|ch\d\d?|channel_?\d)/", is_sure=False),  # a folder GFP/
)
# These numbers change with the channel, in the names of Yokogawa's and Cytation's files.
CHANGES_WITH_CHANNEL = re.compile(r"(?i)A\d\d(?=Z\d+(\.|$))|_\d(?=_\d+_\d{3}\.)")
MOST_DOUBTED = 5  # a marker that is not sure, and has more values than this, counts something other than channels
TINT_TOLERANCE = 0.02  # of a tinted image's first singular value over its colours, which the others may reach
CHANNEL_COLUMN = re.compile(rf"(?i).*(filename_.+|url_.+|{STAINS}|(ch|channel|w)[ _]?\d+)|({STAINS}).*")
NOT_CHANNEL = re.compile("(?i)mask|seg|outline|label|object|illum")
MISSING = -1  # in place of the row of a file that an item lacks


def _asked(options: DataOptions) -> list[str]:
    """Return the channels that --channels names."""
    if options.channels is None or options.channels == NONE:
        return []
    return [name.strip() for name in options.channels.split(",")]


def _may_guess(options: DataOptions) -> bool:
    """Return whether channels are sought unasked. A run of one channel takes each file as an item."""
    has_one_channel = isinstance(options, RunOptions) and options.fitted.shape[0] == 1
    return options.channels is None and not has_one_channel


def channel_columns(files: dict[str, np.ndarray], options: DataOptions) -> list[str]:
    """Return those of a table's columns of file names that are channels, in order."""
    if asked := _asked(options):
        found = [
            next((key for key in files if re.fullmatch(rf"(?i)(.*_)?{re.escape(name)}", key)), "") for name in asked
        ]
        return found if all(found) else []
    # A column of a file's name and one of its whole path are one channel.
    by_first_path = {PurePosixPath(cells[0].replace("\\", "/")): key for key, cells in files.items()}
    keys = [
        key
        for path, key in by_first_path.items()
        if not NOT_CHANNEL.search(key) and not any(other != path and other.match(str(path)) for other in by_first_path)
    ]
    if len(keys) < 2 or not _may_guess(options):
        return []
    if not all(map(CHANNEL_COLUMN.fullmatch, keys)):
        raise UserError(
            f"the columns {listed(keys)} all name images, which may be channels; pass --channels {','.join(keys)} if "
            f"they are, and else --channels {NONE}"
        )
    return keys


def by_markers(records: Records, options: DataOptions) -> Records:
    """Merge files whose names differ only in a marker, such as _w1 and _w2. Refuse where that is in doubt."""
    if asked := _asked(options):
        return _by_asked_markers(records, asked, options)
    if not _may_guess(options):
        return records
    names = records.file_names or []
    for pattern, is_sure in MARKERS:
        rows, channels = _rows_by_item(names, pattern)
        whole = rows[(rows != MISSING).all(1)]
        most_channels = MAX_CHANNELS if is_sure else MOST_DOUBTED
        covers_most_files = 2 * whole.size > len(names)
        if not 2 <= len(channels) <= most_channels or not covers_most_files:
            continue
        are_stains = {bool(re.fullmatch(STAINS, name)) for name in channels}
        if pattern == ANY_WORD and are_stains != {True, False}:
            continue  # words alone mean nothing, and stains alone are settled by the next marker
        if not is_sure or not _is_one_stain(records.x[whole[0]]):
            raise UserError(
                f"{' and '.join(names[row] for row in whole[0][:2])} may be channels of one item; pass "
                f"--channels {','.join(channels)} if they are, and else --channels {NONE}"
            )
        return merged(records, rows, channels)
    return records


def _by_asked_markers(records: Records, asked: list[str], options: DataOptions) -> Records:
    names = records.file_names or []
    choices = "|".join(re.escape(name.strip("_-/")) for name in sorted(asked, key=len, reverse=True))
    channels = [name.strip("_-/").lower() for name in asked]
    rows, _ = _rows_by_item(names, rf"(?i)({choices})(?:{GUID}|(?!\d))", channels)
    if not (rows != MISSING).all(1).any():
        raise UserError(
            f"--channels {options.channels}: no item has a file for each, among names such as {names[0]}; give the "
            "parts in which the names differ, or columns of the table"
        )
    return merged(records, rows, channels)


def _is_one_stain(images: np.ndarray) -> bool:
    """Return whether each of these images (N, C, H, W) is grey, or is tinted with one colour."""
    spreads = np.linalg.svd(images.reshape(*images.shape[:2], -1).astype(np.float64), compute_uv=False)
    return bool((spreads[:, 1:] <= TINT_TOLERANCE * spreads[:, :1]).all())


def _rows_by_item(names: list[str], pattern: str, channels: list[str] | None = None) -> tuple[np.ndarray, list[str]]:
    """Group names that agree but for the pattern's last match. Return their rows (items, C), and the channels."""
    marked: dict[int, tuple[str, str]] = {}  # by row: the rest of the name, and the channel
    for row, name in enumerate(names):
        if matches := list(re.finditer(pattern, name)):
            last = matches[-1]
            marked[row] = name[: last.start()] + name[last.end() :], next(filter(None, last.groups())).lower()
    shortened = {row: (CHANGES_WITH_CHANNEL.sub("", rest), channel) for row, (rest, channel) in marked.items()}
    if len(set(shortened.values())) == len(set(marked.values())):  # those numbers told no two files apart
        marked = shortened
    items: dict[str, dict[str, int]] = defaultdict(dict)
    for row, (rest, channel) in marked.items():
        items[rest][channel] = row
    channels = channels or sorted({channel for item in items.values() for channel in item}, key=_in_natural_order)
    rows = [[item.get(channel, MISSING) for channel in channels] for item in items.values()]
    return np.array(rows, int).reshape(len(items), len(channels)), channels


def _in_natural_order(name: str) -> str:
    """Return a key by which ch2 sorts before ch10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(4), name)


def merged(records: Records, rows: np.ndarray, channels: list[str]) -> Records:
    """Merge the records of single files into items, given the rows (items, C) of each item's files.

    An item is named after its first file, and is skipped if it lacks any.
    """
    if len(channels) > MAX_CHANNELS:
        raise UserError(f"{len(channels)} channels are over the limit of {MAX_CHANNELS}; choose some with --channels")
    names = records.file_names or []
    rows = rows[(rows != MISSING).all(1)]
    rows = rows[rows[:, 0].argsort(kind="stable")]
    first = rows[:, 0]
    notes = [f"each item has the channels {listed(channels)}, such as {' with '.join(names[row] for row in rows[0])}"]
    if spare := sorted(set(range(len(names))) - set(rows.flat)):
        notes.append(f"skipped {len(spare):,} files that are of no item with all of those, such as {names[spare[0]]}")
    y = None if records.y is None else records.y[first]
    if y is not None and records.labels_are_names and len(set(y)) < 2:  # the folders were the channels
        y = None
    # Each channel's digest has its own odd weight, so that their order counts.
    digests = None if records.digests is None else records.digests[rows] @ (2 * np.arange(len(channels)) + 1)
    return replace(
        records,
        x=_as_channels(records.x, rows),
        y=y,
        file_names=[names[row] for row in first],
        other_names={names[row]: names[files[0]] for files in rows for row in files[1:]},
        sources=[(records.sources or [])[row] for row in first],
        digests=digests,
        groups=None if records.groups is None else records.groups[first],
        metadata={name: cells[first] for name, cells in records.metadata.items()},
        test_rows=int((first >= len(names) - records.test_rows).sum()),
        reading=replace(records.reading, channels=channels),
        heeded=records.heeded | {"channels"},
        notes=records.notes + notes,
    )


def _as_channels(files: np.ndarray | OnDisk, rows: np.ndarray) -> np.ndarray | OnDisk:
    """Stack files (F, colours, H, W) as items (N, C, H, W). A tinted file gives its brightest colour."""
    if isinstance(files, np.ndarray):
        return files.max(1)[rows]
    return OnDisk([Decoded((*rows.shape, *files.shape[2:]), files.dtype, lambda items: files[rows[items]].max(2))])
