"""The first rows of a delimited text file: which is its header, and which are comments, titles, units or data."""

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

DELIMITERS = ("\t", ";", "|", ",", " ")
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
SEARCHED = 20
TWO_ROWS = "the header has two lines"
UNIT = re.compile(r"[(\[].*[)\]]|%|°.?|\w*[/^]\S+|[kcmµun]?(m|s|g|l|L|M|V|A|Hz|Pa|mol)|min|h|K|px|deg|a\.u\.")


class Numbers(Enum):
    """What the first row of numbers is."""

    HEADER = auto()
    ITEM = auto()
    USUAL = auto()  # a header only if it is 0, 1, 2, ... or starts with a known name
    JUDGED = auto()  # also if it runs one way, far from the values below it


class Row(NamedTuple):
    """`cells` ends at the last one that is filled, and `length` counts the empty ones after it too."""

    line: int
    cells: list[str]
    length: int

    def padded(self, width: int) -> list[str]:
        return self.cells + [""] * (width - len(self.cells))


def opened(content: bytes) -> io.TextIOWrapper:
    return io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")


def read_rows(content: bytes, delimiter: str) -> Iterator[Row]:
    with opened(content) as file:
        skipped, lines = _after_comments(file, delimiter)
        reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), skipped + 1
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
    """How many lines are skipped, and the rest. The last comment at the top stays, as NumPy writes the header so."""
    skipped, kept = 0, []
    for number, text in enumerate(file):
        if text.lstrip('" \t').startswith("#"):
            skipped, kept = number, [text.replace('"', "") if text.count('"') % 2 else text]
            if text.startswith("# ") and any(map(is_number, text.split(delimiter))):  # it would pass for data
                kept = ["\n"]
            continue
        kept.append(text)
        if not text.isspace():
            break
    return skipped, itertools.chain(kept, file)


def swallows_rows(cell: str, width: int, delimiter: str) -> bool:
    """A quoted cell may hold lines of text, but not lines of the table."""
    inner = [line.split(delimiter) for line in cell.splitlines()[1:]]
    return any(len(cells) >= max(2, width) and any(map(is_number, cells)) for cells in inner)


def usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_delimiter(content: bytes) -> str:
    """Commas come late, since they may be decimal marks."""
    for delimiter in DELIMITERS:
        rows: list[Row] = []
        with suppress(UserError):  # a long line taken as one cell; or a fault that reading will name
            rows.extend(itertools.islice(read_rows(content, delimiter), 20))
        if usual_width(rows) > 1:
            return delimiter
    return ","


def plain_number(cell: str) -> str:
    return cell.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", "")


def is_number(cell: str) -> bool:
    try:
        float(plain_number(cell).replace(",", "."))
    except ValueError:
        return False
    return "_" not in cell


@dataclass
class Heading:
    """`notes` say what was skipped."""

    header: list[str] | None
    body: list[Row]
    notes: list[str] = field(default_factory=list)


def find_heading(rows: list[Row], known: Collection[str], numbers: Numbers) -> Heading:
    """`known` holds names, in lower case, that only a header would have."""
    start = _first_row_of_numbers(rows[:SEARCHED])
    if start + 1 < len(rows) and numbers is not Numbers.ITEM and _is_header(rows, start, known, numbers):
        return Heading(rows[start].cells, rows[start + 1 :], _titles(rows[:start]))
    width, top = usual_width(rows[start:]), start
    if (
        start
        and start + 1 < len(rows)
        and numbers is not Numbers.ITEM
        and _repeats_in_groups(*rows[start - 1 : start + 1])
    ):
        names = _under_groups(rows[start - 1], rows[start], width)
        return Heading(names, rows[start + 1 :], [*_titles(rows[: start - 1]), TWO_ROWS])
    while top and rows[top - 1].length >= width and _is_faulty_data(rows[top - 1].cells):
        top -= 1
    above, body, notes = rows[:top], rows[top:], []
    if levels := _joined_levels(above, width):
        return Heading(levels, body, [f"the columns' names are joined from {len(above)} lines"])
    if len(above) > 1 and _names_groups(above[-2], width) and not _names_every_column(above[-1], width):
        return Heading(_under_groups(above[-2], above[-1], width), body, [*_titles(above[:-2]), TWO_ROWS])
    if len(above) > 1 and _is_units(above[-1], width) and len(above[-2].cells) >= width:
        notes.append(f"line {above.pop().line} is taken as units, and skipped")
    header = _as_header(above[-1], width, body) if above else None
    return Heading(header, body, _titles(above if header is None else above[:-1]) + notes)


def find_heading_of_words(rows: list[Row]) -> Heading | None:
    """The first row that is as wide as most, if it holds no number."""
    width = usual_width(rows)
    for place, row in enumerate(rows[: min(SEARCHED, len(rows) - 1)]):
        lower, body = rows[place + 1], rows[place + 2 :]
        if _names_groups(row, width) and _differs_in_sort(lower, body):
            names = lower.cells if _names_every_column(lower, width) else _under_groups(row, lower, width)
            return Heading(names, body, [*_titles(rows[:place]), TWO_ROWS])
        is_comment = row.cells[0].startswith("#") and not any(map(is_number, rows[place + 1].cells))
        if len(row.cells) >= width and not is_comment:
            header = (
                None
                if any(map(is_number, row.cells)) and not _heads_a_grid(row)
                else _as_header(row, width, rows[place + 1 :])
            )
            has_units = _is_units(lower, width) and _differs_in_sort(lower, body) and not lower.cells[0]
            return Heading(header, body if has_units else [lower, *body], _titles(rows[:place])) if header else None
    return None


def _heads_a_grid(row: Row) -> bool:
    return len(row.cells) > 2 and row.cells[1:] == [str(i) for i in range(1, len(row.cells))]


def _titles(rows: list[Row]) -> list[str]:
    return [f"skipped {len(rows)} title lines, from {' '.join(rows[0].cells)[:40]!r}"] if rows else []


def _joined_levels(rows: list[Row], width: int) -> list[str] | None:
    """pandas writes a line for each level of its columns' names, and then one for the name of its index."""
    has_index = len(rows) > 2 and len(rows[-1].cells) == 1 and rows[-1].length >= width
    levels = [row.cells for row in (rows[:-1] if has_index else rows)]
    if len(levels) < 2 or any(len(cells) != width or (len(set(cells)) == width and not has_index) for cells in levels):
        return None
    names = ["_".join(filter(None, parts)) for parts in zip(*levels)]
    is_indexed = has_index or len(levels) > 2  # then the first column holds the levels' own names
    return ["", *names[1:]] if is_indexed else names


def _names_groups(row: Row, width: int) -> bool:
    """Whether a line names groups of columns: it repeats each group's name, or leaves a gap after it."""
    filled = [cell for cell in row.cells if cell]
    spanned = width - row.cells.index(filled[0])
    return row.length >= width and 2 <= len(set(filled)) < spanned and not any(map(is_number, filled))


def _names_every_column(row: Row, width: int) -> bool:
    return len(set(row.cells)) == width and all(row.cells)


def _groups(row: Row, width: int) -> list[str]:
    """Return each column's group. A gap continues the group on its left, as a merged cell does."""
    cells = row.padded(width)
    return [next(filter(None, cells[place::-1]), "") for place in range(len(cells))]


def _under_groups(upper: Row, lower: Row, width: int) -> list[str]:
    """Join the two lines of a header, as in Nucleus_area."""
    columns = zip(_groups(upper, width), upper.padded(width), lower.padded(width))
    return [f"{group}_{name}".removeprefix("_") if name else own for group, own, name in columns]


def _repeats_in_groups(upper: Row, lower: Row) -> bool:
    """Whether `lower` has the same few numbers under each group of `upper`, as replicates or wavelengths have."""
    width, members = upper.length, defaultdict[str, list[str]](list)
    for group, cell in zip(_groups(upper, width), lower.padded(width)):
        members[group].append(cell)
    several = [tuple(cells) for group, cells in members.items() if group and len(cells) > 1]
    is_repeated = len(several) > 1 and len(set(several)) == 1 and len(set(several[0])) == len(several[0])
    return is_repeated and _names_groups(upper, width)


def _differs_in_sort(row: Row, body: list[Row]) -> bool:
    """Whether a line has no number, and has a word or a gap above some column that holds only numbers."""
    columns = itertools.zip_longest(*(each.cells for each in body), fillvalue="")
    return not any(map(is_number, row.cells)) and any(all(map(is_number, cells)) for cells in columns)


def _first_row_of_numbers(rows: list[Row]) -> int:
    counts = [sum(is_number(cell) or cell.lower() in MISSING for cell in row.cells) for row in rows]
    for place, (row, count) in enumerate(zip(rows, counts)):
        if 2 * count > max(counts) and any(map(is_number, row.cells)):
            return place
    raise UserError("it holds no rows of numbers; check that it is a table and not empty")


def _is_header(rows: list[Row], start: int, known: Collection[str], numbers: Numbers) -> bool:
    if _is_header_of_numbers(rows[start].cells, known):
        return True
    if start and len(rows[start - 1].cells) >= len(rows[start].cells) - 1 > 0:  # the line above is the header
        return False
    return numbers is Numbers.HEADER or (numbers is Numbers.JUDGED and _is_axis(rows[start], rows[start + 1 :]))


def _is_axis(row: Row, body: list[Row]) -> bool:
    """Wavelengths or times only rise, or only fall, and lie far from what was measured at them."""
    places = [i for i, cell in enumerate(row.cells) if is_number(cell)]
    whole = [
        each.cells for each in (row, *body) if all(i < len(each.cells) and is_number(each.cells[i]) for i in places)
    ]
    if len(places) < 3 or len(whole) < 2:
        return False
    table = np.array([[float(plain_number(cells[i]).replace(",", ".")) for i in places] for cells in whole])
    steps = np.diff(np.nan_to_num(table).clip(-1e38, 1e38))
    one_way = (steps > 0).all(1) | (steps < 0).all(1)
    if not one_way[0]:
        return False
    even = one_way & (np.ptp(steps, axis=1) <= 0.01 * np.abs(steps).max(1))
    low, high = table[1:].min(0), table[1:].max(0)
    is_far = np.mean((table[0] < 2 * low - high) | (table[0] > 2 * high - low)) > 0.5
    is_regular = even[0] and even[1:].mean() < 0.5
    if is_far and (is_regular or len(whole) > 8):
        return True
    if (is_regular and len(places) > 4) or (len(places) > 7 and one_way[1:].mean() < 0.1):
        raise UserError(
            f"line {row.line} runs from {table[0, 0]:g} to {table[0, -1]:g} in order, so it may be a header or an "
            "item; say which with --header or --no-header"
        )
    return False


def _is_header_of_numbers(cells: list[str], known: Collection[str]) -> bool:
    """pandas names columns 0, 1, 2, ... by default, and spectra name theirs by wavelength."""
    numbers = [cell for cell in cells if is_number(cell)]
    counts_up = len(numbers) > 2 and numbers == [str(i) for i in range(len(numbers))]
    return counts_up or (cells[0].lower() in known and len(numbers) == len(set(numbers)) > 2)


def _is_faulty_data(cells: list[str]) -> bool:
    """Such a row stays in the table, to be refused with its line."""
    is_blank = 2 * sum(cell.lower() in MISSING - {"", "-"} for cell in cells) > len(cells)
    has_fraction = any(is_number(cell) and not cell.isdigit() for cell in cells) and len(cells) > 2
    return is_blank or has_fraction or sum(cell.startswith(("<", ">")) for cell in cells) > len(cells) / 2


def _is_units(row: Row, width: int) -> bool:
    filled = [cell for cell in row.cells if cell]
    repeats = len(set(filled)) < len(filled)
    return row.length >= width - 1 and (repeats or 2 * sum(bool(UNIT.fullmatch(cell)) for cell in filled) > len(filled))


def _as_header(row: Row, width: int, body: list[Row]) -> list[str] | None:
    cells = row.cells
    if cells[0].startswith("#"):  # NumPy's savetxt; on its own, the sign may also head a column of row numbers
        name = cells[0].lstrip("# ")
        cells = cells[1:] if not name and len(cells) > width else [name, *cells[1:]]
    has_row_names = len({each.cells[0] for each in body}) == len(body) and not any(
        is_number(each.cells[0]) and not each.cells[0].isdigit() for each in body
    )
    if row.length == len(cells) == width - 1 > 1 and has_row_names:  # R leaves their column out of the header
        return ["", *cells]
    return cells if len(cells) >= width else None
