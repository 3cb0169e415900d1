"""CSV as people and spreadsheets save it, parsed into columns of numbers and of text."""

import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ivae_da.data.limits import MAX_BYTES, check_bytes
from ivae_da.data.readers.delimited import MISSING, find_delimiter, is_number, plain, read_rows, usual_width
from ivae_da.data.readers.header import Layout, find_layout
from ivae_da.errors import UserError
from ivae_da.files import text_encoding
from ivae_da.memory import GIB

MAX_FILE_BYTES = MAX_BYTES // 2  # a cell takes at least 2 bytes in the file, and 4 in memory
PREVIEW_LINES = 200
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand or a fraction


@dataclass
class Table:
    has_header: bool
    names: list[str]  # of the columns in `numbers`
    numbers: np.ndarray
    text: dict[str, np.ndarray]
    notes: list[str] = field(default_factory=list)


def read_table(path: Path, text_columns: Collection[str] = (), gaps: bool = False) -> Table:
    """Columns named in `text_columns` (in any case), and columns of words, are kept as text.

    With `gaps`, a missing number is NaN, and the table may be all text.
    """
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"it is over the limit of {MAX_FILE_BYTES / GIB:g} GiB for CSV; save it as .npy")
    encoding, wanted = text_encoding(path), {name.lower() for name in text_columns}
    delimiter = find_delimiter(path, encoding)
    rows = read_rows(path, encoding, delimiter)
    preview = list(itertools.islice(rows, None if gaps else PREVIEW_LINES))
    starts_with_header = gaps and len(preview) > 1 and len(preview[0].cells) >= usual_width(preview)
    if starts_with_header and not any(map(is_number, preview[0].cells)):
        layout = Layout(preview[0].cells, preview[1:])
    else:
        layout = find_layout(preview, wanted)
    header, body = layout.header, layout.body
    width = max(len(header or []), usual_width(body))
    columns = list(zip(*(row.padded(width) for row in body)))
    names = _names(header, columns)
    is_text = [name.lower() in wanted or _is_words(column) for name, column in zip(names, columns)]
    numeric = [i for i in range(width) if not is_text[i]]
    if not numeric and not gaps:
        raise UserError("it has no column of numbers; check the delimiter, and remove units and symbols")
    decimal_comma = _has_decimal_commas([columns[i] for i in numeric], delimiter)

    values, repeated = [], 0
    words: dict[int, list[str]] = {i: [] for i in range(width) if is_text[i]}
    may_repeat = header and not all(is_number(header[i]) for i in numeric if i < len(header))
    for row in itertools.chain(body, rows):
        if may_repeat and row.cells == header:  # files joined end to end
            repeated += 1
            continue
        if len(row.cells) > width or (not gaps and len(row.cells) <= numeric[-1]):
            raise UserError(
                f"line {row.line} has {len(row.cells)} values, but the table has {width} columns; mend or remove it"
            )
        cells = row.padded(width)
        values.append((_with_gaps if gaps else _numbers)([cells[i] for i in numeric], row.line, decimal_comma))
        for i, column in words.items():
            column.append(cells[i])
    check_bytes((len(values), len(numeric)), 4)
    text = {names[i]: np.array(column) for i, column in words.items()}
    notes = layout.notes + ([f"skipped {repeated} repeats of the header"] if repeated else [])
    return Table(header is not None, [names[i] for i in numeric], np.stack(values), text, notes)


def _names(header: list[str] | None, columns: list[tuple[str, ...]]) -> list[str]:
    """A first column without a name is the index that pandas and R write."""
    names = [name or f"column {i + 1}" for i, (name, _) in enumerate(itertools.zip_longest(header or [], columns))]
    first = columns[0]
    is_index = all(map(str.isdigit, first)) or (_is_words(first) and len(set(first)) == len(first))
    if header and header[0] in ("", "Unnamed: 0") and is_index:
        names[0] = "index"
    return names


def _is_words(column: tuple[str, ...]) -> bool:
    # Amounts such as "5%" or "$1,200.50" are mistyped numbers, to be refused and not dropped.
    amount = re.compile(r"[^\w]*\d[\d.,' ]*[^\w]*")
    return not any(is_number(cell) or amount.fullmatch(cell) for cell in column)


def _has_decimal_commas(columns: list[tuple[str, ...]], delimiter: str) -> bool:
    cells = [cell for column in columns for cell in column]
    commas = [cell for cell in cells if "," in cell]
    if commas and all(map(GROUPED.fullmatch, commas)) and delimiter != ";":
        raise UserError(f"{commas[0]!r} may be a fraction or thousands; save the numbers without separators")
    if any(cell.rfind(".") > cell.rfind(",") for cell in commas):
        return False
    return bool(commas) or (delimiter == ";" and not any("." in cell for cell in cells))


def _with_gaps(cells: list[str], line: int, decimal_comma: bool) -> np.ndarray:
    present = [i for i, cell in enumerate(cells) if cell.lower() not in MISSING]
    values = np.full(len(cells), np.nan, np.float32)
    if present:
        values[present] = _numbers([cells[i] for i in present], line, decimal_comma)
    return values


def _numbers(cells: list[str], line: int, decimal_comma: bool) -> np.ndarray:
    joined = plain("\n".join(cells))
    wrong_mark = "." if decimal_comma else ","
    try:
        if wrong_mark not in joined:
            values = np.array(joined.replace(",", ".").split("\n"), dtype=np.float64)
            if len(values) == len(cells) and (abs(values) < 1e38).all():
                return values.astype(np.float32)
    except ValueError:
        pass
    for cell in cells:
        if not is_number(cell) or wrong_mark in cell or not abs(float(plain(cell).replace(",", "."))) < 1e38:
            break
    mark = "comma" if decimal_comma else "point"
    raise UserError(f"line {line} has {cell!r} where a plain finite number (decimal {mark}) belongs; mend or remove it")
