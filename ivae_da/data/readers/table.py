"""The cells of a CSV file or a workbook, as people and spreadsheets save them. pandas parses all below the header."""

import csv
import io
import itertools
import math
import re
import warnings
import zipfile
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd

from ivae_da.data.labels import as_cells
from ivae_da.data.limits import MAX_BYTES, check_bytes
from ivae_da.data.readers.header import (
    MISSING,
    Numbers,
    Row,
    find_delimiter,
    find_heading,
    find_heading_of_words,
    is_number,
    opened,
    plain_number,
    read_rows,
    swallows_rows,
    usual_width,
)
from ivae_da.data.records import RunOptions, rules_of
from ivae_da.errors import UserError
from ivae_da.files import decoded, read_unpacked
from ivae_da.machine import GIB
from ivae_da.settings import DataOptions

LABEL_COLUMNS = ("label", "labels", "class", "target")
NAME_COLUMNS = ("file", "filename", "path", "name", "id", "index", "file_name", "filepath", "file_path")
# CellProfiler's own, whatever they hold; and names that mean an identifier over whole numbers.
BOOKKEEPING = re.compile(r"(?i)(\w+_)?(metadata_.*|parent_.*|number_object_number|(image|object|table)_?number)")
NUMBERING = re.compile(
    r"(?i:(.*[_ .-])?(id|uid|idx|index|barcode)|unnamed: \d+|level_\d|__index_level_\d__|group_number"
    r"|(row|cell|object|image|sample|plate|well|site|field|batch|replicate|patient|subject|donor|frame|slice|fold)"
    r"([_ .-]?(id|no|nr|num|number|names?))?)|.*[a-z](ID|Id)"
)
LONG_COUNT = 20  # a first column that counts this many rows is their number, whatever it is called

MAX_FILE_BYTES = MAX_BYTES // 2  # a cell takes at least 2 bytes in the file, and 4 in memory
PREVIEW_LINES, CHUNK_CELLS = 200, 1 << 22
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand or a fraction

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_UNPACKED = 1 << 29
T = TypeVar("T")


class Role(Enum):
    FEATURE = auto()
    TEXT = auto()
    IDENTIFIER = auto()
    UNUSED = auto()


@dataclass
class Table:
    """`names` are those of the features, which are the columns of `numbers`."""

    has_header: bool
    names: list[str]
    numbers: np.ndarray
    text: dict[str, np.ndarray]
    identifiers: dict[str, np.ndarray] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def label_column(options: DataOptions) -> str | None:
    return options.label_column or options.chosen_keys.get("y")


def text_columns(options: DataOptions) -> set[str]:
    """In lower case, the names of those that are read as text whatever they hold."""
    return {name.lower() for name in (*LABEL_COLUMNS, *NAME_COLUMNS, label_column(options), options.groups) if name}


def column_roles(names: list[str], starts: list[np.ndarray | None], options: DataOptions) -> list[Role]:
    """`starts` holds each column's first numbers, or None for a column of words."""
    as_text = text_columns(options)
    numeric = [name for name, start in zip(names, starts) if start is not None]
    chosen = options.features_among([name for name in numeric if name.lower() not in as_text or options.columns])
    features, roles = set(chosen or ()), []
    for place, (name, start) in enumerate(zip(names, starts)):
        if name in features:
            roles.append(Role.FEATURE)
        elif start is None or name.lower() in as_text:
            roles.append(Role.TEXT)
        elif _is_identifier(name, start[np.isfinite(start)], is_first=place == 0):
            roles.append(Role.IDENTIFIER)
        else:
            roles.append(Role.FEATURE if chosen is None else Role.UNUSED)
    return roles


def _is_identifier(name: str, values: np.ndarray, is_first: bool) -> bool:
    counts_rows = len(values) >= LONG_COUNT and values[0] in (0, 1) and (np.diff(values) == 1).all()
    is_numbering = NUMBERING.fullmatch(name) and not (values % 1).any()
    return bool(BOOKKEEPING.fullmatch(name) or is_numbering or (is_first and counts_rows))


def table_content(path: Path) -> bytes:
    """A CSV file in UTF-8, which takes a quarter of the memory of Python's own streams of text."""
    if path.stat().st_size > MAX_FILE_BYTES or len(content := read_unpacked(path, MAX_FILE_BYTES)) > MAX_FILE_BYTES:
        raise UserError(f"it is over the limit of {MAX_FILE_BYTES / GIB:g} GiB for CSV; save it as .npy")
    return decoded(content).encode()


class TextFile:
    """A delimited file whose header has been found. With `may_be_words`, it need not hold any number."""

    def __init__(
        self, content: bytes, known: Collection[str], may_be_words: bool = False, numbers: Numbers = Numbers.USUAL
    ) -> None:
        self.content, self.delimiter = content, find_delimiter(content)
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
        return read_rows(self.content, self.delimiter)

    def _is_aside(self, cells: list[str]) -> bool:
        """A comment, or the header again where files were joined end to end."""
        is_header = cells == self.header and not all(map(is_number, cells[1:] or cells))
        return is_header or (cells[0].startswith("#") and len(cells) < self.width)

    def chunks(self, as_text: Iterable[int], decimal: str = ".") -> Iterator[Any]:
        """DataFrames of the rows that are data, with NaN for an empty cell."""
        with opened(self.content) as file, warnings.catch_warnings(action="ignore"):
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
    return Numbers.JUDGED if rules_of(options).judges_header else Numbers.USUAL


def read_table(content: bytes, options: DataOptions) -> Table:
    """Every cell of a feature must be a finite number."""
    file = TextFile(content, text_columns(options), numbers=first_numbers(options))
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


def read_words(content: bytes) -> dict[str, np.ndarray]:
    """Every column as text, with a decimal point in each that holds numbers."""
    file = TextFile(content, NAME_COLUMNS, may_be_words=True)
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


def read_sheets(path: Path, read: Callable[[bytes], T]) -> dict[str, T]:
    """What `read` makes of each visible sheet, by its name. Sheets that it refuses are notes, unless all are."""
    import python_calamine as calamine

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise UserError(f"it unpacks to over the limit of {MAX_UNPACKED >> 20} MiB; save it as CSV")
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            names = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
            opened_sheet = partial(book.get_sheet_by_name, load_merged_cells=path.suffix.lower() != ".ods")
            sheets = {name: cells for name in names if (cells := _sheet_cells(opened_sheet(name))).size}
    except calamine.CalamineError as error:
        raise UserError(f"it cannot be opened as a workbook ({error}); save it again, with no password") from error
    found, refusal = {}, UserError("it has no visible sheet with anything on it")
    for name, cells in sheets.items():
        csv.writer(text := io.StringIO(), delimiter="	", quoting=csv.QUOTE_ALL).writerows(cells.tolist())
        try:
            found[name] = read(text.getvalue().encode())
        except UserError as error:
            refusal = UserError(f"sheet {name!r}: {error}")
    if not found:
        raise refusal
    return found


def _sheet_cells(sheet: Any) -> np.ndarray:
    """A value that is merged over several rows belongs to each. One that is merged across is a title."""
    cells = as_cells(np.array(sheet.to_python(), object))
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges or []) if cells.size else []:
        row, column = top - sheet.start[0], left - sheet.start[1]
        if 0 <= row < len(cells) and 0 <= column < cells.shape[1]:
            cells[row : row + bottom - top + 1, column] = cells[row, column]
    return cells
