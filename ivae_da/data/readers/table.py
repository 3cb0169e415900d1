"""CSV as people and spreadsheets save it. The header is found here, and pandas parses the rest."""

import itertools
import math
import re
import warnings
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from ivae_da.data.limits import MAX_BYTES, check_bytes
from ivae_da.data.readers.columns import NAME_COLUMNS, Role, Table, column_roles, text_columns
from ivae_da.data.readers.header import (
    MISSING,
    Numbers,
    Row,
    find_delimiter,
    find_heading,
    find_heading_of_words,
    is_number,
    plain_number,
    read_rows,
    swallows_rows,
    usual_width,
)
from ivae_da.data.records import RunOptions, reading_of
from ivae_da.errors import UserError
from ivae_da.settings.data import DataOptions
from ivae_da.system.files import text_encoding
from ivae_da.system.memory import GIB

MAX_FILE_BYTES = MAX_BYTES // 2  # a cell takes at least 2 bytes in the file, and 4 in memory
PREVIEW_LINES, CHUNK_CELLS = 200, 1 << 22
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand or a fraction


class TextFile:
    """A delimited file whose header has been found. With `may_be_words`, it need not hold any number."""

    def __init__(
        self, path: Path, known: Collection[str], may_be_words: bool = False, numbers: Numbers = Numbers.USUAL
    ) -> None:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"it is over the limit of {MAX_FILE_BYTES / GIB:g} GiB for CSV; save it as .npy")
        self.path, self.encoding = path, text_encoding(path)
        self.delimiter = find_delimiter(path, self.encoding)
        if may_be_words and self.delimiter == " " and len(next(self._rows()).cells) == 1:
            self.delimiter = ","  # one column, whose cells have spaces
        preview = list(itertools.islice(self._rows(), PREVIEW_LINES))
        heading = (find_heading_of_words(preview) if may_be_words else None) or find_heading(preview, known, numbers)
        self.header, self.first_line, self.notes = heading.header, heading.body[0].line, heading.notes
        self.width = max(len(self.header or []), usual_width(heading.body))
        body = [row.padded(self.width) for row in heading.body if not self._is_aside(row.cells)]
        self.starts = list(zip(*body))[: self.width]
        self.names = _names(self.header, self.starts)

    def _rows(self) -> Iterator[Row]:
        return read_rows(self.path, self.encoding, self.delimiter)

    def _is_aside(self, cells: list[str]) -> bool:
        """A comment, or the header again where files were joined end to end."""
        is_header = cells == self.header and not all(map(is_number, cells[1:] or cells))
        return is_header or (cells[0].startswith("#") and len(cells) < self.width)

    def chunks(self, as_text: Iterable[int], decimal: str = ".") -> Iterator[Any]:
        """DataFrames of the rows that are data, with NaN for an empty cell."""
        import pandas as pd

        with self.path.open(encoding=self.encoding, newline="") as file, warnings.catch_warnings(action="ignore"):
            # A spreadsheet may write any number of empty cells after a row.
            lines = [] if self.delimiter == " " else itertools.islice(file, self.first_line - 1, None)
            count, repeats = max([self.width, *(line.count(self.delimiter) for line in lines)]) + 1, 0
            file.seek(0)
            deque(itertools.islice(file, self.first_line - 1), maxlen=0)
            read = partial(
                pd.read_csv,
                file,
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                names=range(count),
                dtype=dict.fromkeys(as_text, str),
                decimal=decimal,
                skipinitialspace=True,
                keep_default_na=False,
                na_values=[""],
                chunksize=max(1, CHUNK_CELLS // count),
            )
            try:
                for frame in read():
                    frame = frame.dropna(how="all")
                    suspects = frame[
                        frame[0].astype(str).str.startswith(("#", *(self.header or [])[:1])) | frame[0].isna()
                    ]
                    words = suspects[suspects.select_dtypes(object).notna().any(axis=1)]
                    asides = {row: cells for row, each in words.iterrows() if self._is_aside(cells := _cells(each))}
                    repeats += sum(cells == self.header for cells in asides.values())
                    frame = frame.drop(list(asides))
                    if frame.iloc[:, self.width :].notna().any(axis=None):
                        self.refuse([], False)
                    yield frame
            except pd.errors.ParserError:
                self.refuse([], False)
        self.notes += [f"skipped {repeats} repeats of the header"] if repeats else []

    def words(self, column: Any) -> np.ndarray:
        cells = column.fillna("").str.strip()
        if any(swallows_rows(cell, self.width, self.delimiter) for cell in cells[cells.str.contains("\n")]):
            self.refuse([], False)
        return cells.to_numpy(object)

    def refuse(self, numeric: list[int], decimal_comma: bool) -> NoReturn:
        """pandas has met a fault. Go through the file again, to name its line."""
        for row in self._rows():
            if row.line < self.first_line or self._is_aside(row.cells):
                continue
            if not max(numeric, default=0) < len(row.cells) <= self.width:
                raise UserError(
                    f"line {row.line} has {len(row.cells)} values, but there are {self.width} columns; mend or "
                    "remove it"
                )
            for cell in (row.cells[i] for i in numeric if not abs(to_number(row.cells[i], decimal_comma)) < 1e38):
                mark = "comma" if decimal_comma else "point"
                raise UserError(
                    f"line {row.line} has {cell!r} where a plain finite number (decimal {mark}) belongs; mend it"
                )
        raise UserError("a line opens a quote that it does not close; mend it")


def first_numbers(options: DataOptions) -> Numbers:
    if options.header is not None:
        return Numbers.HEADER if options.header else Numbers.ITEM
    return Numbers.USUAL if reading_of(options).legacy else Numbers.JUDGED


def read_table(path: Path, options: DataOptions) -> Table:
    """Every cell of a feature must be a finite number."""
    file = TextFile(path, text_columns(options), numbers=first_numbers(options))
    starts = [
        None if _is_words(cells) else np.array([to_number(cell, "," in cell) for cell in cells])
        for cells in file.starts
    ]
    roles = [Role.TEXT if start is None else Role.FEATURE for start in starts]
    if file.header:
        roles = column_roles(file.names, starts, options)
    elif options.columns and not isinstance(options, RunOptions):
        raise UserError("it has no header, so --columns names nothing; add one")
    features, text, identifiers, unused = ([i for i, each in enumerate(roles) if each is role] for role in Role)
    if not features:
        raise UserError("it has no column of numbers; check the delimiter, and remove units and symbols")
    decimal_comma = _has_decimal_commas([file.starts[i] for i in features], file.delimiter)
    blocks, words = [], {i: [] for i in text + identifiers}  # type: ignore[var-annotated]
    for frame in file.chunks(words, "," if decimal_comma else "."):
        numbers = frame[features].copy()
        for i in numbers.select_dtypes(exclude="number"):  # a fault, a row set aside, or a typographic minus
            numbers[i] = [to_number(cell, decimal_comma) if isinstance(cell, str) else cell for cell in numbers[i]]
        if not (abs(block := numbers.to_numpy(np.float64)) < 1e38).all():
            file.refuse(features, decimal_comma)
        blocks.append(block.astype(np.float32))
        check_bytes((sum(map(len, blocks)), len(features)), 4)
        for i, parts in words.items():
            parts.append(file.words(frame[i]))
    return Table(
        file.header is not None,
        [file.names[i] for i in features],
        np.concatenate(blocks),
        {file.names[i]: np.concatenate(words[i]) for i in text},
        {file.names[i]: np.concatenate(words[i]) for i in identifiers},
        [file.names[i] for i in unused],
        file.notes,
    )


def read_words(path: Path) -> dict[str, np.ndarray]:
    """Every column as text, with a decimal point in each that holds numbers."""
    file = TextFile(path, NAME_COLUMNS, may_be_words=True)
    if len(set(file.names)) < len(file.names):
        raise UserError("two columns have the same name; rename one")
    frames = list(file.chunks(range(file.width)))
    columns = {name: np.concatenate([file.words(frame[i]) for frame in frames]) for i, name in enumerate(file.names)}
    numeric = {name: tuple(cells) for name, cells in columns.items() if holds_numbers(cells)}
    if _has_decimal_commas(list(numeric.values()), file.delimiter):
        columns |= {name: np.array([cell.replace(",", ".") for cell in columns[name]], object) for name in numeric}
    return columns


def holds_numbers(cells: np.ndarray) -> bool:
    present = [cell for cell in set(cells) if cell.lower() not in MISSING]
    return bool(present) and all(map(is_number, present))


def to_number(cell: str, decimal_comma: bool = False) -> float:
    """NaN unless it is a number with that decimal mark."""
    is_plain = is_number(cell) and ("." if decimal_comma else ",") not in cell
    return float(plain_number(cell).replace(",", ".")) if is_plain else math.nan


def _cells(row: Any) -> list[str]:
    """A row of a DataFrame as it was written, up to its last filled cell."""
    cells = row.loc[: row.last_valid_index()].fillna("")
    return [f"{cell:g}" if isinstance(cell, float) else str(cell).strip() for cell in cells]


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
