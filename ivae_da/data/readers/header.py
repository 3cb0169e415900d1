"""Split a delimited text file into rows, and tell its header from the comments, titles, units and data around it."""

import csv
import io
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from ivae_da.errors import UserError

DELIMITERS = ("\t", ";", "|", ",", " ")  # in the order in which they are tried. Commas may be decimal marks
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}  # ways to write that a number is missing
SEARCHED_ROWS = 20  # in which the delimiter and the header are sought
UNIT = re.compile(r"[(\[].*[)\]]|%|°.?|\w*[/^]\S+|[kcmµun]?(m|s|g|l|L|M|V|A|Hz|Pa|mol)|min|h|K|px|deg|a\.u\.")
TWO_LINES_NOTE = "the header has two lines"
LARGEST_NUMBER = 1e38  # about the largest float32

# Whether a first row of numbers is an axis, such as wavelengths. See `_is_axis`.
EVEN_STEPS = 0.01  # a row's steps are even if they differ by less than this share of the largest
FEWEST_ROWS_BELOW = 8  # that show how far the values usually spread
FEWEST_EVEN_COLUMNS = 5  # from which even steps are no chance
FEWEST_ORDERED_COLUMNS = 8  # from which any order is no chance,
RARELY_ORDERED = 0.1  # if less than this share of the other rows are in order too


class FirstNumbers(Enum):
    """What a table's first row of numbers is taken for."""

    HEADER = auto()
    ITEM = auto()
    HEADER_IF_OBVIOUS = auto()  # if it is 0, 1, 2, ... or starts with a known name
    HEADER_IF_AXIS = auto()  # also if it runs one way, far from the values below it


class Row(NamedTuple):
    """A line of a table. `cells` ends at the last one that is filled, and `length` counts the empty ones after it."""

    line: int
    cells: list[str]
    length: int

    def padded(self, width: int) -> list[str]:
        """Return the cells, with empty ones added up to this width."""
        return self.cells + [""] * (width - len(self.cells))


@dataclass
class Heading:
    """The columns' names if there are any, the rows of data below them, and notes on what was skipped."""

    header: list[str] | None
    body: list[Row]
    notes: list[str] = field(default_factory=list)


def as_file(content: bytes) -> io.TextIOWrapper:
    """Open UTF-8 as a text file that keeps its line endings."""
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def read_rows(content: bytes, delimiter: str) -> Iterator[Row]:
    """Yield the rows that are not empty, from below the comments at the top."""
    with as_file(content) as file:
        skipped, lines = _after_comments(file, delimiter)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        line = skipped + 1
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                if any(swallows_rows(cell, len(cells), delimiter) for cell in cells if "\n" in cell):
                    raise csv.Error
                if cells:
                    yield Row(line, cells, len(row))
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"line {line} opens a quote that it does not close, or is too long; mend it") from error


def _after_comments(file: Iterator[str], delimiter: str) -> tuple[int, Iterator[str]]:
    """Return how many lines of comments are skipped, and the rest of the lines.

    The last comment at the top stays, since that is how NumPy writes a header.
    """
    skipped = 0
    kept: list[str] = []
    for number, text in enumerate(file):
        if not text.lstrip('" \t').startswith("#"):
            kept.append(text)
            if text.isspace():
                continue
            break
        skipped = number
        if text.startswith("# ") and any(map(is_number, text.split(delimiter))):  # it would pass for data
            kept = ["\n"]
        else:
            has_open_quote = text.count('"') % 2 == 1
            kept = [text.replace('"', "") if has_open_quote else text]
    return skipped, itertools.chain(kept, file)


def swallows_rows(cell: str, width: int, delimiter: str) -> bool:
    """Return whether a quoted cell holds lines of the table, as it does after a quote that was never closed."""
    inner = [line.split(delimiter) for line in cell.splitlines()[1:]]
    return any(len(cells) >= max(2, width) and any(map(is_number, cells)) for cells in inner)


def usual_width(rows: list[Row]) -> int:
    """Return the commonest number of cells in these rows, and of equally common ones the largest."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_delimiter(content: bytes) -> str:
    """Return the first of the `DELIMITERS` that gives the first rows several cells."""
    for delimiter in DELIMITERS:
        rows: list[Row] = []
        with suppress(UserError):  # a long line taken as one cell; or a fault that reading will name
            rows.extend(itertools.islice(read_rows(content, delimiter), SEARCHED_ROWS))
        if usual_width(rows) > 1:
            return delimiter
    return ","


def parse_number(cell: str) -> float:
    """Parse a number with either decimal mark, and with a typographic minus or space. Raise ValueError otherwise."""
    return float(cell.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", "").replace(",", "."))


def is_number(cell: str) -> bool:
    """Return whether a cell is a number. Python would also take 1_2 for one, which in a table is a name."""
    try:
        parse_number(cell)
    except ValueError:
        return False
    return "_" not in cell


def find_heading(rows: list[Row], known: Collection[str], first_numbers: FirstNumbers) -> Heading:
    """Find the header of a table of numbers, by looking upwards from its first row of numbers.

    `known` holds names, in lower case, that only a header would have.
    """
    start = _first_row_of_numbers(rows[:SEARCHED_ROWS])
    width = usual_width(rows[start:])
    if start + 1 < len(rows) and first_numbers is not FirstNumbers.ITEM:  # that row may itself name the columns
        if _is_header(rows, start, known, first_numbers):
            return Heading(rows[start].cells, rows[start + 1 :], _title_notes(rows[:start]))
        if start and _repeats_in_groups(rows[start - 1], rows[start]):
            names = _under_groups(rows[start - 1], rows[start], width)
            return Heading(names, rows[start + 1 :], [*_title_notes(rows[: start - 1]), TWO_LINES_NOTE])
    while start and rows[start - 1].length >= width and _is_faulty_data(rows[start - 1].cells):
        start -= 1
    return _heading_above(rows[:start], rows[start:], width)


def _heading_above(above: list[Row], body: list[Row], width: int) -> Heading:
    """Find the header among the lines of words above the data."""
    if not above:
        return Heading(None, body)
    if levels := _joined_levels(above, width):
        return Heading(levels, body, [f"the columns' names are joined from {len(above)} lines"])
    notes = []
    if len(above) > 1:
        upper, lower = above[-2:]
        if _names_groups(upper, width) and not _names_every_column(lower, width):
            return Heading(_under_groups(upper, lower, width), body, [*_title_notes(above[:-2]), TWO_LINES_NOTE])
        if _is_units(lower, width) and len(upper.cells) >= width:
            notes.append(f"line {lower.line} is taken as units, and skipped")
            above = above[:-1]
    header = _as_header(above[-1], width, body)
    return Heading(header, body, _title_notes(above if header is None else above[:-1]) + notes)


def find_heading_of_words(rows: list[Row]) -> Heading | None:
    """Find the header of a table that may hold no numbers: the first row that is as wide as most, if it has none."""
    width = usual_width(rows)
    for place, row in enumerate(rows[: min(SEARCHED_ROWS, len(rows) - 1)]):
        lower, body = rows[place + 1], rows[place + 2 :]
        titles = _title_notes(rows[:place])
        if _names_groups(row, width) and _is_words_above_numbers(lower, body):
            names = lower.cells if _names_every_column(lower, width) else _under_groups(row, lower, width)
            return Heading(names, body, [*titles, TWO_LINES_NOTE])
        is_comment = row.cells[0].startswith("#") and not any(map(is_number, lower.cells))
        if len(row.cells) < width or is_comment:
            continue
        if any(map(is_number, row.cells)) and not _heads_a_grid(row):
            return None
        header = _as_header(row, width, [lower, *body])
        if not header:
            return None
        has_units = _is_units(lower, width) and _is_words_above_numbers(lower, body) and not lower.cells[0]
        return Heading(header, body if has_units else [lower, *body], titles)
    return None


def _heads_a_grid(row: Row) -> bool:
    """Return whether a row numbers the columns of a plate: a corner, and then 1, 2, 3, ..."""
    return len(row.cells) > 2 and row.cells[1:] == [str(i) for i in range(1, len(row.cells))]


def _title_notes(rows: list[Row]) -> list[str]:
    return [f"skipped {len(rows)} title lines, from {' '.join(rows[0].cells)[:40]!r}"] if rows else []


def _joined_levels(rows: list[Row], width: int) -> list[str] | None:
    """Join the lines that pandas writes for the levels of its columns' names, if these are such lines.

    After them it may write one more for the name of its index.
    """
    has_index_name = len(rows) > 2 and len(rows[-1].cells) == 1 and rows[-1].length >= width
    levels = [row.cells for row in (rows[:-1] if has_index_name else rows)]
    if len(levels) < 2 or any(len(cells) != width for cells in levels):
        return None
    if not has_index_name and any(len(set(cells)) == width for cells in levels):  # a level would repeat some name
        return None
    names = ["_".join(filter(None, parts)) for parts in zip(*levels)]
    is_indexed = has_index_name or len(levels) > 2  # then the first column holds the levels' own names
    return ["", *names[1:]] if is_indexed else names


def _names_groups(row: Row, width: int) -> bool:
    """Return whether a line names groups of columns: it repeats each group's name, or leaves a gap after it."""
    filled = [cell for cell in row.cells if cell]
    spanned = width - row.cells.index(filled[0])
    return row.length >= width and 2 <= len(set(filled)) < spanned and not any(map(is_number, filled))


def _names_every_column(row: Row, width: int) -> bool:
    return len(set(row.cells)) == width and all(row.cells)


def _groups(row: Row, width: int) -> list[str]:
    """Return each column's group. A gap continues the group on its left, as a merged cell does."""
    groups = row.padded(width)
    for place in range(1, len(groups)):
        groups[place] = groups[place] or groups[place - 1]
    return groups


def _under_groups(upper: Row, lower: Row, width: int) -> list[str]:
    """Join the two lines of a header, as in Nucleus_area."""
    columns = zip(_groups(upper, width), upper.padded(width), lower.padded(width))
    return [f"{group}_{name}".removeprefix("_") if name else above for group, above, name in columns]


def _repeats_in_groups(upper: Row, lower: Row) -> bool:
    """Return whether `lower` has the same few numbers under each group of `upper`, as replicates have."""
    width = upper.length
    members: dict[str, list[str]] = defaultdict(list)
    for group, cell in zip(_groups(upper, width), lower.padded(width)):
        members[group].append(cell)
    several = [tuple(cells) for group, cells in members.items() if group and len(cells) > 1]
    is_repeated = len(several) > 1 and len(set(several)) == 1 and len(set(several[0])) == len(several[0])
    return is_repeated and _names_groups(upper, width)


def _is_words_above_numbers(row: Row, body: list[Row]) -> bool:
    """Return whether a line has no number, while some column below it holds only numbers."""
    columns = itertools.zip_longest(*(below.cells for below in body), fillvalue="")
    return not any(map(is_number, row.cells)) and any(all(map(is_number, cells)) for cells in columns)


def _first_row_of_numbers(rows: list[Row]) -> int:
    """Return the place of the first row that has over half as many numbers, or missing ones, as any row has."""
    counts = [sum(is_number(cell) or cell.lower() in MISSING for cell in row.cells) for row in rows]
    for place, (row, count) in enumerate(zip(rows, counts)):
        if 2 * count > max(counts) and any(map(is_number, row.cells)):
            return place
    raise UserError("it holds no rows of numbers; check that it is a table and not empty")


def _is_header(rows: list[Row], start: int, known: Collection[str], first_numbers: FirstNumbers) -> bool:
    """Return whether the first row of numbers, which is at `start`, names the columns."""
    row = rows[start]
    if _is_obvious_header(row.cells, known):
        return True
    if start and len(rows[start - 1].cells) >= len(row.cells) - 1 > 0:  # the line above is the header
        return False
    if first_numbers is FirstNumbers.HEADER_IF_AXIS:
        return _is_axis(row, rows[start + 1 :])
    return first_numbers is FirstNumbers.HEADER


def _is_obvious_header(cells: list[str], known: Collection[str]) -> bool:
    """Return whether a row is 0, 1, 2, ... as pandas names its columns, or distinct numbers after a known name."""
    numbers = [cell for cell in cells if is_number(cell)]
    if len(numbers) < 3:
        return False
    counts_up = numbers == [str(i) for i in range(len(numbers))]
    return counts_up or (cells[0].lower() in known and len(numbers) == len(set(numbers)))


def _is_axis(row: Row, body: list[Row]) -> bool:
    """Return whether a row holds wavelengths or times, and refuse if it could as well be an item.

    Those only rise or only fall, and lie far from what was measured at them.
    """
    places = [place for place, cell in enumerate(row.cells) if is_number(cell)]
    below = [other.cells for other in body if all(i < len(other.cells) and is_number(other.cells[i]) for i in places)]
    if len(places) < 3 or not below:
        return False
    table = np.array([[parse_number(cells[i]) for i in places] for cells in (row.cells, *below)])
    steps = np.diff(np.nan_to_num(table).clip(-LARGEST_NUMBER, LARGEST_NUMBER))
    is_ordered = (steps > 0).all(1) | (steps < 0).all(1)
    if not is_ordered[0]:
        return False

    is_even = is_ordered & (np.ptp(steps, axis=1) <= EVEN_STEPS * np.abs(steps).max(1))
    is_unusually_even = is_even[0] and is_even[1:].mean() < 0.5
    low, high = table[1:].min(0), table[1:].max(0)
    is_far = np.mean((table[0] < 2 * low - high) | (table[0] > 2 * high - low)) > 0.5  # in most of the columns
    if is_far and (is_unusually_even or len(below) >= FEWEST_ROWS_BELOW):
        return True
    is_unusually_ordered = len(places) >= FEWEST_ORDERED_COLUMNS and is_ordered[1:].mean() < RARELY_ORDERED
    if is_unusually_ordered or (is_unusually_even and len(places) >= FEWEST_EVEN_COLUMNS):
        raise UserError(
            f"line {row.line} runs from {table[0, 0]:g} to {table[0, -1]:g} in order, so it may be a header or an "
            "item; say which with --header or --no-header"
        )
    return False


def _is_faulty_data(cells: list[str]) -> bool:
    """Return whether a row of few numbers is data all the same, which stays in the table to be refused there."""
    is_mostly_missing = 2 * sum(cell.lower() in MISSING - {"", "-"} for cell in cells) > len(cells)
    has_fraction = len(cells) > 2 and any(is_number(cell) and not cell.isdigit() for cell in cells)
    is_mostly_bounds = 2 * sum(cell.startswith(("<", ">")) for cell in cells) > len(cells)  # as in <LOD
    return is_mostly_missing or has_fraction or is_mostly_bounds


def _is_units(row: Row, width: int) -> bool:
    """Return whether a full line repeats a cell, as no header does, or holds mostly known units."""
    filled = [cell for cell in row.cells if cell]
    has_repeats = len(set(filled)) < len(filled)
    is_mostly_units = 2 * sum(bool(UNIT.fullmatch(cell)) for cell in filled) > len(filled)
    return row.length >= width - 1 and (has_repeats or is_mostly_units)


def _as_header(row: Row, width: int, body: list[Row]) -> list[str] | None:
    """Return a row's cells as the columns' names, or None if it has too few of them."""
    cells = row.cells
    if cells[0].startswith("#"):  # NumPy's savetxt; on its own, the sign may also head a column of row numbers
        name = cells[0].lstrip("# ")
        cells = cells[1:] if not name and len(cells) > width else [name, *cells[1:]]
    firsts = [below.cells[0] for below in body]
    has_fractions = any(is_number(cell) and not cell.isdigit() for cell in firsts)
    has_row_names = len(set(firsts)) == len(firsts) and not has_fractions
    if has_row_names and row.length == len(cells) == width - 1 > 1:  # R leaves their column out of the header
        return ["", *cells]
    return cells if len(cells) >= width else None
