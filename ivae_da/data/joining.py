"""Which row of a table belongs to each item. Content decides, and the order of the rows only where nothing else can."""

import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Protocol

import numpy as np

from ivae_da.data.labels import as_cells, nfc
from ivae_da.data.readers.pictures import PAGE, SUFFIXES
from ivae_da.data.readers.table import NAME_COLUMNS, NUMBERING, holds_numbers
from ivae_da.errors import UserError, listed

Columns = dict[str, np.ndarray]  # as text, with "" for an empty cell

ORDER = "order"
UNMATCHED = -1
PLATE = re.compile(r"(?i).*(plate|barcode|experiment).*")
WELL, LONE_ROW = re.compile(r"([A-Za-z])\d\d?"), re.compile(r"(?<![A-Z\d])([A-Z])(?=[ _-]*\d\d?(?!\d))")
ROW_AND_COLUMN = re.compile(
    r"(?i)(?<![a-z])r(?:ow)?[ _-]?(0?[1-9]|1\d|2[0-6])[ _-]?c(?:ol(?:umn)?)?[ _-]?(\d\d?)(?!\d)"
)
MOST_KEYS, FEWEST_ALIKE = 3, 4
WAYS_OUT = r"name the column with --join COLUMN, or also its place in the names, as in --join 'well=_([A-H]\d+)_'"

Words = tuple[str, ...]
EXTENSION = re.compile(rf"(?i)({'|'.join(map(re.escape, sorted(SUFFIXES)))})(?=(#\d+)?$)")
SCREENED, LONGEST_KEY = 200, 200


class Described(Protocol):
    """What is known of the items before the join."""

    file_names: list[str] | None
    other_names: dict[str, str]
    metadata: Columns
    extras: Columns

    def __len__(self) -> int: ...


class NothingMatches(UserError):
    """No column of the table says which item a row is about."""


@dataclass
class Join:
    """Each item's row, or `UNMATCHED`. `how` completes "joined", and the column `names` only repeats the names."""

    rows: np.ndarray
    how: str
    keys: list[str] = field(default_factory=list)
    names: str | None = None

    @property
    def matched(self) -> int:
        return int((self.rows != UNMATCHED).sum())


def join(table: Columns, items: Described, asked: str | None = None) -> Join:
    """`asked` is the user's --join."""
    if asked == ORDER:
        return _in_order(table, items)
    if asked:
        return _as_asked(table, items, asked)
    whole = _by_names(table, items)
    if whole and whole.matched == len(items):
        return whole
    try:
        parts = _by_parts(table, items, list(table))
    except UserError:
        if whole:
            return whole
        raise
    if found := [each for each in (whole, parts) if each]:
        return max(found, key=lambda each: each.matched)
    if _has_names(items):
        raise NothingMatches(
            f"none of its columns ({listed(list(table))}) matches the items' names, such as {_name(items, 0)}; add a "
            f"column of file names, or {WAYS_OUT}. If it has a row for each item in their order, pass --join {ORDER}"
        )
    return _without_names(table, items)


def _has_names(items: Described) -> bool:
    """The pages of a single file have only an order."""
    return bool(items.file_names) and len({name.partition(PAGE)[0] for name in items.file_names or []}) > 1


def _name(items: Described, row: int) -> str:
    return items.file_names[row] if items.file_names else f"item {row}"


def _length(table: Columns) -> int:
    return len(next(iter(table.values())))


def _in_order(table: Columns, items: Described) -> Join:
    if _length(table) != len(items):
        raise UserError(
            f"it has {_length(table):,} rows and no column that matches the items; give one row for each of the "
            f"{len(items):,} items"
        )
    return Join(np.arange(len(items)), "by the order of its rows")


def _without_names(table: Columns, items: Described) -> Join:
    """In order, unless a column says otherwise."""
    for name, cells in table.items():
        if name.lower() in ("row", "index") and (rows := _numbered_rows(cells, len(items))) is not None:
            return Join(rows, f"by the row numbers in {name!r}", [name], name)
    in_order = _in_order(table, items)
    for name, cells in table.items():
        rows, own = _numbered_rows(cells, len(items)) if NUMBERING.fullmatch(name) else None, _own_column(items, name)
        if rows is not None and (rows != in_order.rows).any():
            raise UserError(
                f"its column {name!r} numbers the items in another order than its rows have; "
                f"say which holds, with --join {name} or --join {ORDER}"
            )
        if own is not None and list(map(words, own)) != list(map(words, cells)):
            raise UserError(
                f"its column {name!r} disagrees with the data's, so its rows may be in another order; "
                f"give each item an identifier in both, or pass --join {ORDER}"
            )
    return in_order


def _numbered_rows(cells: np.ndarray, count: int) -> np.ndarray | None:
    """If the cells count all the items, from 0 or from 1."""
    if len(cells) != count or not all(cell.isdecimal() and len(cell) < 16 for cell in cells):
        return None
    numbers = cells.astype(np.int64)
    return numbers.argsort() if numbers.min() < 2 and len(set(numbers)) == np.ptp(numbers) + 1 == count else None


def _as_asked(table: Columns, items: Described, asked: str) -> Join:
    listing, _, pattern = asked.partition("=")
    known = {name.lower(): name for name in table}
    if unknown := [name for name in listing.split(",") if name.strip().lower() not in known]:
        raise UserError(f"--join {unknown[0]!r} is not among its columns {listed(list(table))}")
    keys = [known[name.strip().lower()] for name in listing.split(",")]
    if pattern:
        found = _by_values(table, dict(zip(keys, _captured(pattern, len(keys), items))))
    elif not items.file_names and (rows := _numbered_rows(table[keys[0]], len(items))) is not None:
        found = Join(rows, f"by the row numbers in {keys[0]!r}", keys)
    else:
        whole = _by_names({key: table[key] for key in keys}, items)
        found = whole if whole and len(keys) == 1 else _by_parts(table, items, keys, is_asked=True)
    if found is None or not found.matched:
        own = f"rename it after one of the data's own columns ({listed(list(items.metadata))})"
        remedy = own if items.metadata and not items.file_names else WAYS_OUT
        raise UserError(f"--join {asked!r} gives no item a row of its own, such as {_name(items, 0)}; {remedy}")
    return found


def _captured(pattern: str, count: int, items: Described) -> list[list[Words]]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UserError(f"--join has a pattern that is not valid ({error})") from error
    if compiled.groups != count or not items.file_names:
        raise UserError("a pattern in --join needs file names, and one (group) for each column")
    matches = [compiled.search(name) for name in items.file_names]
    return [[words(match[group + 1] or "") if match else () for match in matches] for group in range(count)]


def _by_names(table: Columns, items: Described) -> Join | None:
    """Whole names, of any of an item's files. Where files share one, another column may give the folder."""
    file_names = items.file_names or []
    keys = [name for name, cells in table.items() if name.lower() in NAME_COLUMNS or is_image_name(cells[0])]
    listings = [
        (key, [cell.removeprefix("'") for cell in table[key]])
        for key in (keys or table if file_names else [])
        if not holds_numbers(table[key]) or (key in keys and not set(file_names).isdisjoint(table[key]))
    ]
    listings += [
        (key, [f"{folder}/{name}" for folder, name in zip(other, names)])
        for key, names in listings[:1]
        for other in table.values()
        if len(set(names)) < len(names)
    ]
    key, best = "", dict[str, int]()
    for name, listing in listings:
        if len(best) < len(file_names) and len(found := listed_items(items, listing)) > len(best):
            key, best = name, found
    rows = np.array([best.get(name, UNMATCHED) for name in file_names])
    return Join(rows, f"by the names in {key!r}", [key], key if key in keys else None) if best else None


def listed_items(items: Described, listing: list[str]) -> dict[str, int]:
    """For each item that is listed by the name of one of its files, that place in the listing."""
    found = matched_names([*items.other_names, *(items.file_names or [])], listing)
    return {items.other_names.get(name, name): place for name, place in found.items()}


def _by_parts(table: Columns, items: Described, columns: list[str], is_asked: bool = False) -> Join | None:
    """By the fewest columns that tell the rows apart, among those whose values are in the names or in the data."""
    names = list(map(words, items.file_names or []))
    values: dict[str, list[Words]] = {}
    doubts, last_names = [], set(map(_last_name, items.file_names or []))
    for column in columns:
        if (own := _own_column(items, column)) is not None or (own := _alike(items, table[column])) is not None:
            values[column] = list(map(words, own))
        elif is_image_name(table[column][0]) and not last_names.isdisjoint(map(_last_name, table[column])):
            continue  # whole names, which are not of every file that is called so
        elif found_in_names := readings(column, table[column], _names_for(table[column], items, names), is_asked):
            values[column] = found_in_names[0]
            doubts += [column] * (len(found_in_names) > 1)
    plates = [column for column in values if PLATE.fullmatch(column)]
    joins: list[Join] = []
    for size in [len(columns)] if is_asked else range(1, MOST_KEYS + 1):
        for keys in itertools.combinations(values, size) if not joins else []:
            if found := _by_values(table, {key: values[key] for key in (*plates, *keys)}):
                joins.append(found)
    if not joins:
        if values and _has_names(items):
            raise NothingMatches(
                f"the items match {listed(list(values))}, but rows that differ have the same values there; give each "
                f"one row, or add what tells them apart to the table and the names. Else pass --join {ORDER}"
            )
        return None

    def weight(found: Join) -> float:
        """Numbers agree by chance more easily than words do."""
        return found.matched / (2 if all(holds_numbers(table[key]) for key in found.keys) else 1)

    best = max(joins, key=weight)
    rivals = [each for each in joins if weight(each) == weight(best) and (each.rows != best.rows).any()]
    if unsure := rivals[0].keys + best.keys if rivals else [key for key in best.keys if key in doubts]:
        raise UserError(f"{' and '.join(unsure)} can match {_name(items, 0)} in more than one way; {WAYS_OUT}")
    return best


def _last_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _by_values(table: Columns, values: dict[str, list[Words]]) -> Join | None:
    """`values` holds each item's under some columns. None unless those tell the rows apart, and match."""
    rows: dict[tuple[Words, ...], int] = {}
    for row, key in enumerate(zip(*(map(words, table[column]) for column in values))):
        first = rows.setdefault(key, row) if all(key) else row
        if first != row and any(cells[first] != cells[row] for name, cells in table.items() if name not in values):
            return None
    found = Join(
        np.array([rows.get(key, UNMATCHED) for key in zip(*values.values())]),
        f"by {' and '.join(map(repr, values))}",
        list(values),
        next((name for name in values if name.lower() in NAME_COLUMNS and len(values) == 1), None),
    )
    return found if found.matched else None


def _own_column(items: Described, name: str) -> np.ndarray | None:
    """The data's own column of that name, if it holds words or whole numbers."""
    for own, cells in (items.extras | items.metadata).items():
        if own.lower().removeprefix("metadata_") == name.lower().removeprefix("metadata_"):
            return None if cells.dtype.kind == "f" and (cells % 1).any() else as_cells(cells)
    return None


def _alike(items: Described, cells: np.ndarray) -> np.ndarray | None:
    """Return the data's one column that holds these identifiers under another name, such as Metadata_Well."""
    if not items.metadata or holds_numbers(cells) or len(known := set(map(words, set(cells))) - {()}) < FEWEST_ALIKE:
        return None
    shares = ((own, np.mean([words(cell) in known for cell in set(own)])) for own in items.metadata.values())
    alike = [own for own, share in shares if share > 0.5]
    return alike[0] if len(alike) == 1 else None


def _names_for(cells: np.ndarray, items: Described, names: list[Words]) -> list[Words]:
    """Return the words of the items' names, in which a column of wells is to be sought. There r05c01 becomes E01.

    A field's f01 or a cell's c7 looks like a well too. Such a letter is in every name, and is dropped unless it stands
    alone and in capitals, as the row of a plate does.
    """
    if len({match[1].upper() for cell in set(cells) if (match := WELL.fullmatch(cell))}) < 2 or not names:
        return names
    spelled = [ROW_AND_COLUMN.sub(_as_well, name) for name in items.file_names or []]
    names, rows = list(map(words, spelled)), {row.lower() for name in spelled for row in LONE_ROW.findall(name)}
    letters = {word for word in names[0] if len(word) == 1 and word.isalpha()} - rows
    constant = {letter for letter in letters if len({name.count(letter) for name in names}) == 1}
    return [tuple("" if word in constant else word for word in name) for name in names]


def _as_well(match: re.Match[str]) -> str:
    return f" {chr(ord('A') + int(match[1]) - 1)}{match[2]} "


def is_image_name(cell: str) -> bool:
    return bool(EXTENSION.search(cell))


def stem(name: str) -> str:
    """Without an image's extension, but with its folders and its page."""
    return EXTENSION.sub("", name)


def matched_names(file_names: list[str], listing: list[str]) -> dict[str, int]:
    """By the longest ending of the path that just one item and just one row have."""
    ours, theirs = ([_endings(name) for name in names] for names in (file_names, listing))
    items, counts = (Counter(ending for endings in side for ending in endings) for side in (ours, theirs))
    rows = {ending: row for row, endings in enumerate(theirs) for ending in endings if counts[ending] == 1}
    whole = {endings[0] for endings in theirs}
    found = {}
    for name, endings in zip(file_names, ours):
        # One of the two paths must be given in full, or a/1.png would take the row of b/1.png.
        usable = [each for each in endings if each in rows and (each == endings[0] or each in whole)]
        if usable and items[usable[0]] == 1:
            found[name] = rows[usable[0]]
    return found


def _endings(name: str) -> list[str]:
    """a/1.png, 1.png, a/1 and 1."""
    parts = PurePosixPath(nfc(name).replace("\\", "/")).parts or ("",)
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    return list(dict.fromkeys(tails + [tail.rpartition(".")[0] or tail for tail in tails]))


def words(text: str) -> Words:
    """The runs of letters and of digits, so that WellA01 holds A1."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z]\d)", " ", re.sub(r"^(\d+)\.0+$", r"\1", stem(nfc(text))))
    return tuple(word.lstrip("0") or "0" for word in re.findall(r"[^\W\d_]+|\d+", spaced.casefold()))


def readings(column: str, cells: np.ndarray, names: list[Words], is_asked: bool) -> list[list[Words]]:
    """The value of this column that each name holds, or (). More than one reading means that it is ambiguous."""
    if not names or (holds_numbers(cells) and not all(re.fullmatch(r"\d*(\.0+)?", cell) for cell in cells)):
        return []
    known = {words(cell) for cell in set(cells) if len(cell) <= LONGEST_KEY} - {()}
    is_numbers = all(len(each) == 1 and each[0].isdecimal() for each in known)
    if not is_asked and len(known) > SCREENED and not _slots(names[:: 1 + len(names) // SCREENED], known):
        return []
    slots = _slots(names, known)
    if is_numbers and not is_asked:
        slots = _meant_numbers(column, known, names, slots)
    merged = _Slot()
    merged.update(pair for slot in slots for pair in slot.items())
    if all(merged[row] == value for slot in slots for row, value in slot.items()):
        slots = [merged] if merged else []
    # Among wells, the f1 of a field is a well too. But its letter never varies.
    for varies in (lambda value: value, lambda value: value[:-1]):
        slots = [slot for slot in slots if len(set(map(varies, slot.values()))) > 1] or slots
    slots = [
        each for each in slots if is_asked or 2 * len(each) >= len(names) or 2 * len(set(each.values())) > len(known)
    ]
    slots.sort(key=len, reverse=True)
    rivals = [slot for slot in slots[1:] if any(slots[0].get(row, value) != value for row, value in slot.items())]
    return [[slot.get(row, ()) for row in range(len(names))] for slot in slots[:1] + rivals[:1]]


class _Slot(dict[int, Words]):
    """The known values that stand at one place of the names, by item. `before` counts the words in front of them."""

    def __init__(self) -> None:
        self.before: Counter[str] = Counter()


def _slots(names: list[Words], known: set[Words]) -> list[_Slot]:
    """Places are counted from the start of a name, and again from its end. The longest value there counts."""
    lengths, slots = sorted(set(map(len, known)), reverse=True), defaultdict[int, _Slot](_Slot)
    for row, name in enumerate(names):
        for start in range(len(name)):
            if value := next((name[start : start + n] for n in lengths if name[start : start + n] in known), None):
                for place in (start, start - len(name)):
                    slots[place][row] = value
                    slots[place].before[name[start - 1] if start else ""] += 1
    return list(slots.values())


def _meant_numbers(column: str, known: set[Words], names: list[Words], slots: list[_Slot]) -> list[_Slot]:
    """A bare number is meant if it follows the column's name or initial, is all that varies, or has just its values.

    With numbers left over on both sides, one may count from 0 and the other from 1.
    """
    whole = [each for each in slots if len(each) == len(names) or set(each.values()) == known]
    whole = [each for each in whole if 2 * len(each) >= len(names)]
    if column.lower() == "index" and ("0",) in known and not all(name[-1:] == name for name in names):
        return []  # pandas' own count of the rows
    labelled = [
        slot
        for slot in whole
        if (word := slot.before.most_common(1)[0][0]) and any(own.startswith(word) for own in words(column))
    ]

    def stands_alone(slot: _Slot) -> bool:
        """The 1 of A1 or of s1 has a meaning of its own."""
        values, has_letter = set(slot.values()), all(len(word) == 1 and word.isalpha() for word in slot.before)
        return len(values) > 2 and (len(values) == len(slot) or (values == known and not has_letter))

    return labelled or list(filter(stands_alone, whole))
