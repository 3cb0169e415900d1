"""A delimited text file as rows of cells."""

import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ivae_da.errors import UserError

DELIMITERS = ("\t", ";", "|", ",", " ")
MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}


class Row(NamedTuple):
    """`cells` ends at the last one that is filled, and `length` counts the empty ones after it too."""

    line: int
    cells: list[str]
    length: int

    def padded(self, width: int) -> list[str]:
        return self.cells + [""] * (width - len(self.cells))


def read_rows(path: Path, encoding: str, delimiter: str) -> Iterator[Row]:
    with path.open(encoding=encoding, newline="") as file:
        reader, line = csv.reader(file, delimiter=delimiter, skipinitialspace=True), 1
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                while cells and not cells[-1]:
                    cells.pop()
                if reader.line_num > line and any(_swallows_rows(cell, len(cells), delimiter) for cell in cells):
                    raise csv.Error
                if cells:
                    yield Row(line, cells, len(row))
                line = reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"line {line} opens a quote that it does not close, or is too long; mend it") from error


def _swallows_rows(cell: str, width: int, delimiter: str) -> bool:
    """A quoted cell may hold lines of text, but not lines of the table."""
    inner = [line.split(delimiter) for line in cell.splitlines()[1:]]
    return any(len(cells) >= max(2, width) and any(map(is_number, cells)) for cells in inner)


def usual_width(rows: list[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_delimiter(path: Path, encoding: str) -> str:
    """Commas come late, since they may be decimal marks."""
    for delimiter in DELIMITERS:
        rows: list[Row] = []
        with suppress(UserError):  # a long line taken as one cell; or a fault that reading will name
            rows.extend(itertools.islice(read_rows(path, encoding, delimiter), 20))
        if usual_width(rows) > 1:
            return delimiter
    return ","


def plain(cell: str) -> str:
    return cell.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", "")


def is_number(cell: str) -> bool:
    try:
        float(plain(cell).replace(",", "."))
    except ValueError:
        return False
    return "_" not in cell
