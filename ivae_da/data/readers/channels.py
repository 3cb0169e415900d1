"""A file for each channel: which files make one item."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from ivae_da.data.limits import MAX_CHANNELS
from ivae_da.data.records import Records, RunOptions, rules_of
from ivae_da.data.stored import Decoded, OnDisk
from ivae_da.errors import UserError, listed
from ivae_da.settings import NONE, DataOptions

STAINS = (
    "dapi|hoechst|dna|e?[gyc]fp|rfp|mcherry|fitc|tritc|txred|cy[357]|actin|phalloidin|tubulin|mito|brightfield|bf|phase"
    r"|texas ?red|a(?:lexa|f) ?\d{3}"
)
END = r"(?=(\.ome)?\.\w+(#\d+)?$)"
GUID = r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}"  # which MetaXpress writes after the wavelength
# A pattern's first group names the channel. One that is not sure may also count wells, weeks or cells, or be a class.
ANY_WORD = rf"(?i)[_ -](?!merge|overlay|composite)([a-z][a-z0-9]*){END}"  # which counts only if one of them is a stain
MARKERS = {
    r"(?i)[ (]wv (.+?)(?= z ?\d| ?- time|\))": True,  # IN Cell
    rf"(?i)[_ -](w\d)(?:{GUID}|[a-z][a-z0-9 -]*)?{END}": True,
    r"(?i)[_ -]((?:ch|channel)_?\d\d?)(?!\d)": True,
    ANY_WORD: False,
    rf"(?i)(?:^|(?<=/)|[_ -])({STAINS})(?=[_ .-])(?!.*/)": True,
    rf"(?i)[_ -](w\d)(?=[_ -])|[_ -](c0?\d){END}|(?<=f\d\d)(d\d){END}|(?<=z\d\d)(c\d\d){END}": False,
    r"(?i)(?:^|(?<=/))(c\d)-(?!.*/)|(?<=[\d_])(?<!r\d\d)(?<!r\d\d_)(c0{0,2}\d)(?=[_.xzt])(?!.*/)": False,
    r"(?i)[_ -](red|green|blue|yellow|(?:405|488|561|568|594|640|647) ?(?:nm)?)(?=[_ .-])(?!.*/)": False,
    rf"(?i)(?:^|(?<=/))({STAINS}|w\d|ch\d\d?|channel_?\d)/": False,
}
# These numbers change with the channel, in the names of Yokogawa's and Cytation's files.
WITH_CHANNEL = re.compile(r"(?i)A\d\d(?=Z\d+(\.|$))|_\d(?=_\d+_\d{3}\.)")
MOST_DOUBTED = 5  # channels; more values than this count something else
CHANNEL_COLUMN = re.compile(rf"(?i).*(filename_.+|url_.+|{STAINS}|(ch|channel|w)[ _]?\d+)|({STAINS}).*")
NOT_CHANNEL = re.compile("(?i)mask|seg|outline|label|object|illum")
MISSING = -1


def _asked(options: DataOptions) -> list[str]:
    return [name.strip() for name in options.channels.split(",")] if options.channels not in (None, NONE) else []


def _may_guess(options: DataOptions) -> bool:
    """A run of one channel takes each file as an item."""
    is_single = isinstance(options, RunOptions) and options.fitted.shape[0] == 1
    return options.channels is None and not is_single and rules_of(options).finds_channels


def channel_columns(files: dict[str, np.ndarray], options: DataOptions) -> list[str]:
    """Among a table's columns of file names, those that are channels."""
    if asked := _asked(options):
        found = [
            next((key for key in files if re.fullmatch(rf"(?i)(.*_)?{re.escape(each)}", key)), "") for each in asked
        ]
        return found if all(found) else []
    # A file's name and its whole path are one channel.
    distinct = {PurePosixPath(cells[0].replace("\\", "/")): key for key, cells in files.items()}
    keys = [
        key
        for path, key in distinct.items()
        if not NOT_CHANNEL.search(key) and not any(other != path and other.match(str(path)) for other in distinct)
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
    """Files whose names differ only in a marker, such as _w1 and _w2, are one item."""
    names = records.file_names or []
    if asked := _asked(options):
        choices = "|".join(re.escape(name.strip("_-/")) for name in sorted(asked, key=len, reverse=True))
        rows, found = _sets(names, rf"(?i)({choices})(?:{GUID}|(?!\d))", [each.strip("_-/").lower() for each in asked])
        if not (rows != MISSING).all(1).any():
            raise UserError(
                f"--channels {options.channels}: no item has a file for each, among names such as {names[0]}; give the "
                "parts in which the names differ, or columns of the table"
            )
        return merged(records, rows, found)
    for pattern, is_sure in MARKERS.items() if _may_guess(options) else []:
        rows, found = _sets(names, pattern)
        is_whole = (rows != MISSING).all(1)
        if not 2 <= len(found) <= (MAX_CHANNELS if is_sure else MOST_DOUBTED) or 2 * rows[is_whole].size <= len(names):
            continue
        if pattern == ANY_WORD and len({bool(re.fullmatch(STAINS, name)) for name in found}) < 2:
            continue  # stains alone are settled by the next pattern
        if not is_sure or not _is_one_stain(records.x[rows[is_whole][0]]):
            raise UserError(
                f"{' and '.join(names[row] for row in rows[is_whole][0][:2])} may be channels of one item; pass "
                f"--channels {','.join(found)} if they are, and else --channels {NONE}"
            )
        return merged(records, rows, found)
    return records


def _is_one_stain(images: np.ndarray) -> bool:
    """Grey, or tinted with one colour."""
    spreads = np.linalg.svd(images.reshape(*images.shape[:2], -1).astype(np.float64), compute_uv=False)
    return bool((spreads[:, 1:] <= 0.02 * spreads[:, :1]).all())


def _sets(names: list[str], pattern: str, channels: list[str] | None = None) -> tuple[np.ndarray, list[str]]:
    """The rows (items, channels) of the names that agree but for the pattern's last match, and the channels' names."""
    items: dict[str, dict[str, int]] = defaultdict(dict)
    marked: dict[int, tuple[str, str]] = {}
    for row, name in enumerate(names):
        if matches := list(re.finditer(pattern, name)):
            marker = next(filter(None, matches[-1].groups())).lower()
            marked[row] = name[: matches[-1].start()] + name[matches[-1].end() :], marker
    shorter = {row: (WITH_CHANNEL.sub("", rest), marker) for row, (rest, marker) in marked.items()}
    for row, (rest, marker) in (shorter if len(set(shorter.values())) == len(set(marked.values())) else marked).items():
        items[rest][marker] = row
    channels = channels or sorted({name for item in items.values() for name in item}, key=_natural)
    rows = [[item.get(name, MISSING) for name in channels] for item in items.values()]
    return np.array(rows, int).reshape(len(items), len(channels)), channels


def _natural(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(4), name)


def merged(records: Records, rows: np.ndarray, channels: list[str]) -> Records:
    """`rows` is shaped (items, channels). An item is named after its first file, and skipped if it lacks any."""
    if len(channels) > MAX_CHANNELS:
        raise UserError(f"{len(channels)} channels are over the limit of {MAX_CHANNELS}; choose some with --channels")
    rows, names = rows[(rows != MISSING).all(1)], records.file_names or []
    rows = rows[rows[:, 0].argsort(kind="stable")]
    first = rows[:, 0]
    notes = [f"each item has the channels {listed(channels)}, such as {' with '.join(names[row] for row in rows[0])}"]
    if spare := sorted(set(range(len(names))) - set(rows.flat)):
        notes.append(f"skipped {len(spare):,} files that are of no item with all of those, such as {names[spare[0]]}")
    y = None if records.y is None else records.y[first]
    return replace(
        records,
        x=_as_channels(records.x, rows),
        y=None if y is None or (records.labels_are_names and len(set(y)) < 2) else y,
        file_names=[names[row] for row in first],
        other_names={names[row]: names[own[0]] for own in rows for row in own[1:]},
        sources=[(records.sources or [])[row] for row in first],
        digests=None if records.digests is None else records.digests[rows] @ (2 * np.arange(len(channels)) + 1),
        groups=None if records.groups is None else records.groups[first],
        metadata={name: cells[first] for name, cells in records.metadata.items()},
        test_rows=int((first >= len(names) - records.test_rows).sum()),
        reading=replace(records.reading, channels=channels),
        heeded=records.heeded | {"channels"},
        notes=records.notes + notes,
    )


def _as_channels(files: np.ndarray | OnDisk, rows: np.ndarray) -> np.ndarray | OnDisk:
    if isinstance(files, np.ndarray):
        return files.max(1)[rows]
    return OnDisk([Decoded((*rows.shape, *files.shape[2:]), files.dtype, lambda items: files[rows[items]].max(2))])
