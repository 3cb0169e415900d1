"""CSV as people and spreadsheets save it, parsed into columns of numbers and of text."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ivae_da.data.limits import MAX_BYTES, check_bytes
from ivae_da.errors import UserError
from ivae_da.files import text_encoding
from ivae_da.memory import GIB

MAX_FILE_BYTES = MAX_BYTES // 2  # a cell takes at least 2 bytes in the file, and 4 in memory
PREVIEW_LINES = 200
DELIMITERS = ("\t", ";", "|", ",", " ")
MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-", "?"}
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand or a fraction

Row = tuple[int, list[str]]  # a line number and its cells


@dataclass
class Table:
    has_header: bool
    names: list[str]  # of the columns in `numbers`
    numbers: np.ndarray
    text: dict[str, np.ndarray]


def read_table(path: Path, text_columns: Collection[str] = ()) -> Table:
    """Columns named in `text_columns` (in any case), and columns of words, are kept as text."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"it is over the limit of {MAX_FILE_BYTES / GIB:g} GiB for CSV; save it as .npy")
    encoding = text_encoding(path)
    delimiter = _find_delimiter(path, encoding)
    rows = _rows(path, encoding, delimiter)
    preview = list(itertools.islice(rows, PREVIEW_LINES))
    header, body = _split_header(preview)
    width = max(len(header or []), _usual_width(body))
    names = [name or f"column {i + 1}" for i, name in enumerate(_padded(header or [], width))]
    columns = list(zip(*(_padded(cells, width) for _, cells in body)))
    if header and (not header[0] or header[0] == "Unnamed: 0") and all(map(str.isdigit, columns[0])):
        names[0] = "index"
    wanted = {name.lower() for name in text_columns}
    is_text = [name.lower() in wanted or _is_words(column) for name, column in zip(names, columns)]
    numeric = [i for i in range(width) if not is_text[i]]
    if not numeric:
        raise UserError("it has no column of numbers; check the delimiter, and remove units and symbols")
    decimal_comma = _has_decimal_commas([columns[i] for i in numeric], delimiter)

    values = []
    words: dict[int, list[str]] = {i: [] for i in range(width) if is_text[i]}
    for line, cells in itertools.chain(body, rows):
        if cells == header:  # files joined end to end
            continue
        if len(cells) > width or len(cells) <= numeric[-1]:
            raise UserError(
                f"line {line} has {len(cells)} values, but the table has {width} columns; mend or remove it"
            )
        cells = _padded(cells, width)
        values.append(_numbers([cells[i] for i in numeric], line, decimal_comma))
        for i, column in words.items():
            column.append(cells[i])
    check_bytes((len(values), len(numeric)), 4)
    text = {names[i]: np.array(column) for i, column in words.items()}
    return Table(header is not None, [names[i] for i in numeric], np.stack(values), text)


def _rows(path: Path, encoding: str, delimiter: str) -> Iterator[Row]:
    with path.open(encoding=encoding, newline="") as file:
        reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        for row in reader:
            cells = list(map(str.strip, row))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells


def _padded(cells: list[str], width: int) -> list[str]:
    return cells + [""] * (width - len(cells))


def _usual_width(rows: list[Row]) -> int:
    counts = Counter(len(cells) for _, cells in rows)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _find_delimiter(path: Path, encoding: str) -> str:
    """Commas come late, since they may be decimal marks."""
    for delimiter in DELIMITERS:
        try:
            if _usual_width(list(itertools.islice(_rows(path, encoding, delimiter), 20))) > 1:
                return delimiter
        except csv.Error:  # a long line taken as one cell
            continue
    return ","


def _plain(cell: str) -> str:
    return cell.replace("\N{MINUS SIGN}", "-").replace("\N{NO-BREAK SPACE}", "")


def _is_number(cell: str) -> bool:
    try:
        float(_plain(cell).replace(",", "."))
    except ValueError:
        return False
    return "_" not in cell


def _is_words(column: tuple[str, ...]) -> bool:
    # Amounts such as "5%" or "$1,200.50" are mistyped numbers, to be refused and not dropped.
    amount = re.compile(r"[^\w]*\d[\d.,' ]*[^\w]*")
    return not any(_is_number(cell) or amount.fullmatch(cell) for cell in column)


def _split_header(rows: list[Row]) -> tuple[list[str] | None, list[Row]]:
    """Drop title lines, and take the line above the first row of numbers as the header."""
    width = _usual_width(rows)
    counts = [sum(_is_number(cell) or cell.lower() in MISSING for cell in cells) for _, cells in rows[:20]]
    with_numbers = [i for i, (_, cells) in enumerate(rows[:20]) if any(map(_is_number, cells))]
    start = next((i for i in with_numbers if 2 * counts[i] > max(counts)), None)
    if start is None:
        raise UserError("it holds no rows of numbers; check that it is a table and not empty")
    first = rows[start][1]
    counted = [cell for cell in first if _is_number(cell)]
    # pandas names columns 0, 1, 2, ... by default.
    if len(counted) > 2 and counted == [str(i) for i in range(len(counted))] and start + 1 < len(rows):
        return first, rows[start + 1 :]
    above = rows[start - 1][1] if start else []
    return (above if len(above) >= width else None), rows[start:]


def _has_decimal_commas(columns: list[tuple[str, ...]], delimiter: str) -> bool:
    cells = [cell for column in columns for cell in column]
    commas = [cell for cell in cells if "," in cell]
    if commas and all(map(GROUPED.fullmatch, commas)) and delimiter != ";":
        raise UserError(f"{commas[0]!r} may be a fraction or thousands; save the numbers without separators")
    if any(cell.rfind(".") > cell.rfind(",") for cell in commas):
        return False
    return bool(commas) or (delimiter == ";" and not any("." in cell for cell in cells))


def _numbers(cells: list[str], line: int, decimal_comma: bool) -> np.ndarray:
    joined = _plain("\n".join(cells))
    wrong_mark = "." if decimal_comma else ","
    try:
        if wrong_mark not in joined:
            values = np.array(joined.replace(",", ".").split("\n"), dtype=np.float64)
            if len(values) == len(cells) and (abs(values) < 1e38).all():
                return values.astype(np.float32)
    except ValueError:
        pass
    for cell in cells:
        if not _is_number(cell) or wrong_mark in cell or not abs(float(_plain(cell).replace(",", "."))) < 1e38:
            break
    mark = "comma" if decimal_comma else "point"
    raise UserError(f"line {line} has {cell!r} where a plain finite number (decimal {mark}) belongs; mend or remove it")
