"""Find which row of a table belongs to each item.

Content decides: whole file names, or else values such as a well that the names or the data's own columns hold. The
order of the rows decides only where nothing else can.
"""

import itertools
import re
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ivae_da.data.file_names import is_image_name, matched_names
from ivae_da.data.labels import as_cells
from ivae_da.data.name_parts import Words, holds_wells, readings, words, words_for_wells
from ivae_da.data.readers.pictures import PAGE
from ivae_da.data.readers.table import NAME_COLUMNS, NUMBERING, holds_numbers
from ivae_da.errors import UserError, listed

Columns = dict[str, np.ndarray]  # a table as text, with "" for an empty cell

ORDER = "order"  # the value of --join that says that the rows are in the items' order
UNMATCHED = -1  # in place of the row of an item that has none
PLATE = re.compile(r"(?i).*(plate|barcode|experiment).*")  # columns that must match whenever the names hold them
MOST_KEYS = 3  # columns that are combined without --join, beside those of plates
FEWEST_IDENTIFIERS = 4  # distinct values by which a column can be recognised under another name
JOIN_REMEDY = r"name the column with --join COLUMN, or also its place in the names, as in --join 'well=_([A-H]\d+)_'"


class Described(Protocol):
    """What is known of the items before the join. `Records` and `Dataset` both have it."""

    file_names: list[str] | None
    other_names: dict[str, str]
    metadata: Columns
    extras: Columns

    def __len__(self) -> int: ...


class NothingMatches(UserError):
    """No column of the table says which item a row is about."""


@dataclass
class Join:
    """One way to join a table to the items.

    Attributes:
        rows: Each item's row (N,), or `UNMATCHED`.
        how: The rest of a sentence that starts with "joined".
        keys: The columns that decided.
        names: The column that only repeats the items' names, if one does.
    """

    rows: np.ndarray
    how: str
    keys: list[str] = field(default_factory=list)
    names: str | None = None

    @property
    def matched(self) -> int:
        """The number of items that have a row."""
        return int((self.rows != UNMATCHED).sum())


def join(table: Columns, items: Described, asked: str | None = None) -> Join:
    """Find each item's row in the table, and refuse if that is ambiguous. `asked` is the user's --join."""
    if asked == ORDER:
        return _in_order(table, items)
    if asked:
        return _as_asked(table, items, asked)
    by_names = _by_names(table, items)
    if by_names and by_names.matched == len(items):
        return by_names
    try:
        by_parts = _by_parts(table, items, list(table))
    except UserError:
        if by_names:
            return by_names
        raise
    if candidates := [found for found in (by_names, by_parts) if found]:
        return max(candidates, key=lambda found: found.matched)
    if _has_names(items):
        raise NothingMatches(
            f"none of its columns ({listed(list(table))}) matches the items' names, such as {_first_name(items)}; add "
            f"a column of file names, or {JOIN_REMEDY}. If it has a row for each item in their order, pass --join "
            f"{ORDER}"
        )
    return _without_names(table, items)


def listed_items(items: Described, listing: list[str]) -> dict[str, int]:
    """Return the place in the listing of each item that it lists by the name of one of its files."""
    found = matched_names([*items.other_names, *(items.file_names or [])], listing)
    return {items.other_names.get(name, name): place for name, place in found.items()}


def _has_names(items: Described) -> bool:
    """Return whether the items come from several files. The pages of a single file have only an order."""
    return len({name.partition(PAGE)[0] for name in items.file_names or []}) > 1


def _first_name(items: Described) -> str:
    return items.file_names[0] if items.file_names else "item 0"


def _in_order(table: Columns, items: Described) -> Join:
    length = len(next(iter(table.values())))
    if length != len(items):
        raise UserError(
            f"it has {length:,} rows and no column that matches the items; give one row for each of the "
            f"{len(items):,} items"
        )
    return Join(np.arange(len(items)), "by the order of its rows")


def _without_names(table: Columns, items: Described) -> Join:
    """Join by a column of row numbers, or else in order unless some column contradicts that."""
    for name, cells in table.items():
        rows = _numbered_rows(cells, len(items)) if name.lower() in ("row", "index") else None
        if rows is not None:
            return Join(rows, f"by the row numbers in {name!r}", [name], name)
    in_order = _in_order(table, items)
    for name, cells in table.items():
        rows = _numbered_rows(cells, len(items)) if NUMBERING.fullmatch(name) else None
        if rows is not None and (rows != in_order.rows).any():
            raise UserError(
                f"its column {name!r} numbers the items in another order than its rows have; "
                f"say which holds, with --join {name} or --join {ORDER}"
            )
        in_data = _column_of_data(items, name)
        if in_data is not None and list(map(words, in_data)) != list(map(words, cells)):
            raise UserError(
                f"its column {name!r} disagrees with the data's, so its rows may be in another order; "
                f"give each item an identifier in both, or pass --join {ORDER}"
            )
    return in_order


def _numbered_rows(cells: np.ndarray, count: int) -> np.ndarray | None:
    """Return each item's row (N,) if the cells number all the items, from 0 or from 1."""
    if len(cells) != count or not all(cell.isdecimal() and len(cell) < 16 for cell in cells):  # or int64 overflows
        return None
    numbers = cells.astype(np.int64)
    are_consecutive = len(set(numbers)) == np.ptp(numbers) + 1 == count
    return numbers.argsort() if are_consecutive and numbers.min() < 2 else None


def _as_asked(table: Columns, items: Described, asked: str) -> Join:
    """Join by --join COLUMNS or --join COLUMNS=PATTERN."""
    listing, _, pattern = asked.partition("=")
    known = {name.lower(): name for name in table}
    if unknown := [name for name in listing.split(",") if name.strip().lower() not in known]:
        raise UserError(f"--join {unknown[0]!r} is not among its columns {listed(list(table))}")
    keys = [known[name.strip().lower()] for name in listing.split(",")]
    numbered = None if items.file_names else _numbered_rows(table[keys[0]], len(items))
    if pattern:
        found = _by_values(table, dict(zip(keys, _captured(pattern, len(keys), items))))
    elif numbered is not None:
        found = Join(numbered, f"by the row numbers in {keys[0]!r}", keys)
    else:
        by_names = _by_names({keys[0]: table[keys[0]]}, items) if len(keys) == 1 else None
        found = by_names or _by_parts(table, items, keys, is_asked=True)
    if found is None or not found.matched:
        remedy = JOIN_REMEDY
        if items.metadata and not items.file_names:
            remedy = f"rename it after one of the data's own columns ({listed(list(items.metadata))})"
        raise UserError(f"--join {asked!r} gives no item a row of its own, such as {_first_name(items)}; {remedy}")
    return found


def _captured(pattern: str, count: int, items: Described) -> list[list[Words]]:
    """Return what each of a pattern's `count` groups captures in each item's name."""
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UserError(f"--join has a pattern that is not valid ({error})") from error
    if compiled.groups != count or not items.file_names:
        raise UserError("a pattern in --join needs file names, and one (group) for each column")
    matches = [compiled.search(name) for name in items.file_names]
    return [[words(match[group + 1] or "") if match else () for match in matches] for group in range(count)]


def _by_names(table: Columns, items: Described) -> Join | None:
    """Join by the column that holds the most whole names, of any of an item's files."""
    if not items.file_names:
        return None
    name_columns = [name for name, cells in table.items() if name.lower() in NAME_COLUMNS or is_image_name(cells[0])]
    listings = []
    for key in name_columns or table:
        cells = table[key]
        # A column of numbers counts only if it is called a name, and some items are named just so.
        if not holds_numbers(cells) or (key in name_columns and not set(items.file_names).isdisjoint(cells)):
            listings.append((key, [cell.removeprefix("'") for cell in cells]))
    if listings:
        key, names = listings[0]
        if len(set(names)) < len(names):  # files share a name, so another column may give their folders
            for folders in table.values():
                listings.append((key, [f"{folder}/{name}" for folder, name in zip(folders, names)]))

    best_key = ""
    best: dict[str, int] = {}
    for key, listing in listings:
        found = listed_items(items, listing)
        if len(found) > len(best):
            best_key, best = key, found
        if len(best) >= len(items.file_names):
            break
    if not best:
        return None
    rows = np.array([best.get(name, UNMATCHED) for name in items.file_names])
    return Join(rows, f"by the names in {best_key!r}", [best_key], best_key if best_key in name_columns else None)


def _by_parts(table: Columns, items: Described, columns: list[str], is_asked: bool = False) -> Join | None:
    """Join by the fewest columns that tell the rows apart, among those whose values are in the names or the data."""
    values, ambiguous = _values_of_items(table, items, columns, is_asked)
    plates = [column for column in values if PLATE.fullmatch(column)]
    joins: list[Join] = []
    for size in [len(columns)] if is_asked else range(1, MOST_KEYS + 1):
        for keys in itertools.combinations(values, size):
            if found := _by_values(table, {key: values[key] for key in (*plates, *keys)}):
                joins.append(found)
        if joins:
            break
    if not joins:
        if values and _has_names(items):
            raise NothingMatches(
                f"the items match {listed(list(values))}, but rows that differ have the same values there; give each "
                f"one row, or add what tells them apart to the table and the names. Else pass --join {ORDER}"
            )
        return None

    def weight(found: Join) -> float:
        """Count the matches. Those of numbers count half, since numbers agree by chance more easily than words."""
        return found.matched / (2 if all(holds_numbers(table[key]) for key in found.keys) else 1)

    best = max(joins, key=weight)
    rivals = [found for found in joins if weight(found) == weight(best) and (found.rows != best.rows).any()]
    unsure = rivals[0].keys + best.keys if rivals else [key for key in best.keys if key in ambiguous]
    if unsure:
        raise UserError(f"{' and '.join(unsure)} can match {_first_name(items)} in more than one way; {JOIN_REMEDY}")
    return best


def _values_of_items(
    table: Columns, items: Described, columns: list[str], is_asked: bool
) -> tuple[dict[str, list[Words]], set[str]]:
    """Return each item's value for those columns that the data or the names hold, and the ambiguous columns."""
    file_names = items.file_names or []
    names = list(map(words, file_names))
    bare_names = set(map(_without_folders, file_names))
    values: dict[str, list[Words]] = {}
    ambiguous = set()
    for column in columns:
        cells = table[column]
        in_data = _column_of_data(items, column)
        if in_data is None:
            in_data = _column_with_values(items, cells)
        if in_data is not None:
            values[column] = list(map(words, in_data))
            continue
        if is_image_name(cells[0]) and not bare_names.isdisjoint(map(_without_folders, cells)):
            continue  # a whole name stands for one file, and not for every file that is called so
        searched = words_for_wells(file_names) if file_names and holds_wells(cells) else names
        if found := readings(column, cells, searched, is_asked):
            values[column] = found[0]
            if len(found) > 1:
                ambiguous.add(column)
    return values, ambiguous


def _without_folders(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def _by_values(table: Columns, values: dict[str, list[Words]]) -> Join | None:
    """Join by each item's `values` in some columns. Return None unless those tell the rows apart, and match."""
    rows: dict[tuple[Words, ...], int] = {}
    for row, key in enumerate(zip(*(map(words, table[column]) for column in values))):
        if not all(key):  # an empty cell matches nothing
            continue
        first = rows.setdefault(key, row)
        if first != row and any(cells[first] != cells[row] for name, cells in table.items() if name not in values):
            return None
    keys = list(values)
    found = Join(
        rows=np.array([rows.get(key, UNMATCHED) for key in zip(*values.values())]),
        how=f"by {' and '.join(map(repr, keys))}",
        keys=keys,
        names=keys[0] if len(keys) == 1 and keys[0].lower() in NAME_COLUMNS else None,
    )
    return found if found.matched else None


def _column_of_data(items: Described, name: str) -> np.ndarray | None:
    """Return the data's own column of that name, if it holds words or whole numbers."""
    for other, cells in (items.extras | items.metadata).items():
        if other.lower().removeprefix("metadata_") == name.lower().removeprefix("metadata_"):
            has_fractions = cells.dtype.kind == "f" and (cells % 1).any()
            return None if has_fractions else as_cells(cells)
    return None


def _column_with_values(items: Described, cells: np.ndarray) -> np.ndarray | None:
    """Return the data's one column that holds these identifiers under another name, such as Metadata_Well."""
    if not items.metadata or holds_numbers(cells):
        return None
    known = set(map(words, set(cells))) - {()}
    if len(known) < FEWEST_IDENTIFIERS:
        return None
    alike = [other for other in items.metadata.values() if np.mean([words(cell) in known for cell in set(other)]) > 0.5]
    return alike[0] if len(alike) == 1 else None
