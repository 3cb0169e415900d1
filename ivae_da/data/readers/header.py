"""Which of a table's first rows is its header, and which are titles, units or data."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from ivae_da.data.readers.delimited import MISSING, Row, is_number, usual_width
from ivae_da.errors import UserError

SEARCHED = 20
UNIT = re.compile(r"[(\[].*[)\]]|%|°.?|\w*[/^]\S+|[kcmµun]?(m|s|g|l|L|M|V|A|Hz|Pa|mol)|min|h|K|px|deg|a\.u\.")


@dataclass
class Layout:
    """`notes` say what was skipped."""

    header: list[str] | None
    body: list[Row]
    notes: list[str] = field(default_factory=list)


def find_layout(rows: list[Row], known: Collection[str]) -> Layout:
    """`known` holds names, in lower case, that only a header would have."""
    start = _first_row_of_numbers(rows[:SEARCHED])
    if start + 1 < len(rows) and _is_header_of_numbers(rows[start].cells, known):
        return Layout(rows[start].cells, rows[start + 1 :], _titles(rows[:start]))
    width, top = usual_width(rows[start:]), start
    while top and rows[top - 1].length >= width and _is_faulty_data(rows[top - 1].cells):
        top -= 1
    above, body, notes = rows[:top], rows[top:], []
    if len(above) > 1 and _is_units(above[-1], width) and len(above[-2].cells) >= width:
        notes.append(f"line {above.pop().line} is taken as units, and skipped")
    header = _as_header(above[-1], width, body) if above else None
    return Layout(header, body, _titles(above if header is None else above[:-1]) + notes)


def _titles(rows: list[Row]) -> list[str]:
    return [f"skipped {len(rows)} title lines, from {' '.join(rows[0].cells)[:40]!r}"] if rows else []


def _first_row_of_numbers(rows: list[Row]) -> int:
    counts = [sum(is_number(cell) or cell.lower() in MISSING for cell in row.cells) for row in rows]
    for place, (row, count) in enumerate(zip(rows, counts)):
        if 2 * count > max(counts) and any(map(is_number, row.cells)):
            return place
    raise UserError("it holds no rows of numbers; check that it is a table and not empty")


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
