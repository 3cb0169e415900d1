"""Read the cells of a CSV file as people and spreadsheets save it. pandas parses all that lies below the header."""

import itertools
import math
import re
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import IO, Any, NoReturn

import numpy as np
import pandas as pd

from ivae_da.data.limits import FLOAT_BYTES, MAX_BYTES, check_bytes
from ivae_da.data.readers.header import (
    LARGEST_NUMBER,
    MISSING,
    FirstNumbers,
    Row,
    as_file,
    find_delimiter,
    find_heading,
    find_heading_of_words,
    is_number,
    parse_number,
    read_rows,
    swallows_rows,
    usual_width,
)
from ivae_da.data.records import RunOptions, follows
from ivae_da.data.rules import Rule
from ivae_da.errors import UserError
from ivae_da.files import decoded, read_unpacked
from ivae_da.machine import GIB
from ivae_da.settings import DataOptions

LABEL_COLUMNS = ("label", "labels", "class", "target")
NAME_COLUMNS = ("file", "filename", "path", "name", "id", "index", "file_name", "filepath", "file_path")
# CellProfiler's own columns, which are identifiers whatever they hold.
BOOKKEEPING = re.compile(r"(?i)(\w+_)?(metadata_.*|parent_.*|number_object_number|(image|object|table)_?number)")
# Names that mean an identifier if the column holds whole numbers.
NUMBERING = re.compile(
    r"(?i:(.*[_ .-])?(id|uid|idx|index|barcode)|unnamed: \d+|level_\d|__index_level_\d__|group_number"
    r"|(row|cell|object|image|sample|plate|well|site|field|batch|replicate|patient|subject|donor|frame|slice|fold)"
    r"([_ .-]?(id|no|nr|num|number|names?))?)|.*[a-z](ID|Id)"
)
LONG_COUNT = 20  # a first column that counts this many rows is their number, whatever it is called

MAX_FILE_BYTES = MAX_BYTES // 2  # a cell takes at least 2 bytes in the file, and 4 in memory
PREVIEW_LINES = 200  # from which the header and each column's role are judged
CHUNK_CELLS = 1 << 22  # that pandas parses at once
GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 may be a thousand or a fraction
AMOUNT = re.compile(r"[^\w]*\d[\d.,' ]*[^\w]*")  # such as 5% or $1,200.50


class Role(Enum):
    """What a table's column is used as."""

    FEATURE = auto()  # a value of the items
    TEXT = auto()  # a candidate for their labels, names or groups
    IDENTIFIER = auto()  # numbers that are kept as metadata
    UNUSED = auto()  # numbers that were not chosen


@dataclass
class Table:
    """A table's columns, sorted by their `Role`. `names` are those of the features, whose values are `numbers`."""

    has_header: bool
    names: list[str]
    numbers: np.ndarray
    text: dict[str, np.ndarray]
    identifiers: dict[str, np.ndarray] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def label_column(options: DataOptions) -> str | None:
    """Return the column that the user named for the labels, with --label-column or --keys y=."""
    return options.label_column or options.chosen_keys.get("y")


def text_columns(options: DataOptions) -> set[str]:
    """Return, in lower case, the names of the columns that are read as text whatever they hold."""
    return {name.lower() for name in (*LABEL_COLUMNS, *NAME_COLUMNS, label_column(options), options.groups) if name}


def first_numbers(options: DataOptions) -> FirstNumbers:
    """Return what a first row of numbers is taken for, given --header or --no-header."""
    if options.header is not None:
        return FirstNumbers.HEADER if options.header else FirstNumbers.ITEM
    return FirstNumbers.HEADER_IF_AXIS if follows(options, Rule.JUDGE_HEADER) else FirstNumbers.HEADER_IF_OBVIOUS


def column_roles(names: list[str], previews: list[np.ndarray | None], options: DataOptions) -> list[Role]:
    """Return each column's role. `previews` holds each column's first numbers, or None for a column of words."""
    as_text = text_columns(options)
    numeric = [name for name, preview in zip(names, previews) if preview is not None]
    chosen = options.features_among([name for name in numeric if name.lower() not in as_text or options.columns])
    features = set(chosen or ())
    roles = []
    for place, (name, preview) in enumerate(zip(names, previews)):
        if name in features:
            roles.append(Role.FEATURE)
        elif preview is None or name.lower() in as_text:
            roles.append(Role.TEXT)
        elif _is_identifier(name, preview[np.isfinite(preview)], is_first=place == 0):
            roles.append(Role.IDENTIFIER)
        else:
            roles.append(Role.FEATURE if chosen is None else Role.UNUSED)
    return roles


def _is_identifier(name: str, values: np.ndarray, is_first: bool) -> bool:
    counts_rows = len(values) >= LONG_COUNT and values[0] in (0, 1) and (np.diff(values) == 1).all()
    is_numbering = NUMBERING.fullmatch(name) and not (values % 1).any()
    return bool(BOOKKEEPING.fullmatch(name) or is_numbering or (is_first and counts_rows))


def table_content(path: Path) -> bytes:
    """Read a CSV file, compressed or not, as UTF-8. Bytes take a quarter of the memory of Python's streams of text."""
    if path.stat().st_size <= MAX_FILE_BYTES:
        content = read_unpacked(path, MAX_FILE_BYTES)
        if len(content) <= MAX_FILE_BYTES:
            return decoded(content).encode()
    raise UserError(f"it is over the limit of {MAX_FILE_BYTES / GIB:g} GiB for CSV; save it as .npy")


class TextFile:
    """A delimited file whose header has been found.

    Arguments:
        known: Names, in lower case, that only a header would have.
        may_be_words: Whether the table need not hold any number.

    Attributes:
        header: The header's cells, if there is one. `names` has a name for every column in any case.
        first_line: The number of the first line of data, from 1.
        previews: The first cells of each column.
    """

    def __init__(
        self,
        content: bytes,
        known: Collection[str],
        may_be_words: bool = False,
        numbers: FirstNumbers = FirstNumbers.HEADER_IF_OBVIOUS,
    ) -> None:
        self.content = content
        self.delimiter = find_delimiter(content)
        if may_be_words and self.delimiter == " " and len(next(self._rows()).cells) == 1:
            self.delimiter = ","  # one column, whose cells have spaces
        first_rows = list(itertools.islice(self._rows(), PREVIEW_LINES))
        heading = find_heading_of_words(first_rows) if may_be_words else None
        if heading is None:
            heading = find_heading(first_rows, known, numbers)
        self.header = heading.header
        self.first_line = heading.body[0].line
        self.notes = heading.notes
        self.width = max(len(self.header or []), usual_width(heading.body))
        body = [row.padded(self.width) for row in heading.body if not self._is_aside(row.cells)]
        self.previews = list(zip(*body))[: self.width]
        self.names = _column_names(self.header, self.previews)

    def _rows(self) -> Iterator[Row]:
        return read_rows(self.content, self.delimiter)

    def _is_aside(self, cells: list[str]) -> bool:
        """Return whether a row is a comment, or the header again where files were joined end to end."""
        is_header = cells == self.header and not all(map(is_number, cells[1:] or cells))
        return is_header or (cells[0].startswith("#") and len(cells) < self.width)

    def chunks(self, as_text: Iterable[int], decimal: str = ".") -> Iterator[Any]:
        """Yield DataFrames of the rows that are data, with NaN for an empty cell. Their columns are numbered from 0."""
        repeated_headers = 0
        with as_file(self.content) as file, warnings.catch_warnings(action="ignore"):
            try:
                for frame in self._parsed(file, as_text, decimal):
                    frame = frame.dropna(how="all")
                    asides = self._asides_in(frame)
                    repeated_headers += sum(cells == self.header for cells in asides.values())
                    frame = frame.drop(list(asides))
                    if frame.iloc[:, self.width :].notna().any(axis=None):
                        self.refuse()
                    yield frame
            except pd.errors.ParserError:
                self.refuse()
        if repeated_headers:
            self.notes.append(f"skipped {repeated_headers} repeats of the header")

    def _parsed(self, file: IO[str], as_text: Iterable[int], decimal: str) -> Iterable[Any]:
        """Parse the lines below the header in chunks, with at least one column more than the table should have."""
        most_cells = self.width
        if self.delimiter != " ":  # a spreadsheet may write any number of empty cells after a row
            lines = itertools.islice(file, self.first_line - 1, None)
            most_cells = max([self.width, *(line.count(self.delimiter) for line in lines)])
            file.seek(0)
        for _ in range(self.first_line - 1):
            file.readline()
        count = most_cells + 1
        return pd.read_csv(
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

    def _asides_in(self, frame: Any) -> dict[Any, list[str]]:
        """Return the comments and repeated headers in a chunk, by their index. Only suspects are looked at singly."""
        beginnings = ("#", self.header[0]) if self.header else ("#",)
        suspects = frame[frame[0].astype(str).str.startswith(beginnings) | frame[0].isna()]
        with_words = suspects[suspects.select_dtypes(object).notna().any(axis=1)]
        rows = {index: _cells(row) for index, row in with_words.iterrows()}
        return {index: cells for index, cells in rows.items() if self._is_aside(cells)}

    def words(self, column: Any) -> np.ndarray:
        """Return a chunk's column as text, with "" for an empty cell."""
        cells = column.fillna("").str.strip()
        if any(swallows_rows(cell, self.width, self.delimiter) for cell in cells[cells.str.contains("\n")]):
            self.refuse()
        return cells.to_numpy(object)

    def refuse(self, numeric: Collection[int] = (), decimal_comma: bool = False) -> NoReturn:
        """Go through a file in which pandas has met a fault, and name its line. `numeric` columns must hold numbers."""
        for row in self._rows():
            if row.line < self.first_line or self._is_aside(row.cells):
                continue
            if not max(numeric, default=0) < len(row.cells) <= self.width:
                raise UserError(
                    f"line {row.line} has {len(row.cells)} values, but there are {self.width} columns; mend or "
                    "remove it"
                )
            for column in numeric:
                cell = row.cells[column]
                if not abs(to_number(cell, decimal_comma)) < LARGEST_NUMBER:  # written so that NaN fails too
                    mark = "comma" if decimal_comma else "point"
                    raise UserError(
                        f"line {row.line} has {cell!r} where a plain finite number (decimal {mark}) belongs; mend it"
                    )
        raise UserError("a line opens a quote that it does not close; mend it")


def read_table(content: bytes, options: DataOptions) -> Table:
    """Read a table of features, each of whose cells must be a finite number, with its other columns as text."""
    file = TextFile(content, text_columns(options), numbers=first_numbers(options))
    roles = _roles_in(file, options)
    places = {role: [place for place, found in enumerate(roles) if found is role] for role in Role}
    features = places[Role.FEATURE]
    if not features:
        raise UserError("it has no column of numbers; check the delimiter, and remove units and symbols")
    decimal_comma = _has_decimal_commas([file.previews[place] for place in features], file.delimiter)

    blocks = []
    words: dict[int, list[np.ndarray]] = {place: [] for place in places[Role.TEXT] + places[Role.IDENTIFIER]}
    for frame in file.chunks(words, "," if decimal_comma else "."):
        block = _as_numbers(frame[features], decimal_comma)
        if not (abs(block) < LARGEST_NUMBER).all():
            file.refuse(features, decimal_comma)
        blocks.append(block.astype(np.float32))
        check_bytes((sum(map(len, blocks)), len(features)), FLOAT_BYTES)
        for place, parts in words.items():
            parts.append(file.words(frame[place]))
    return Table(
        has_header=file.header is not None,
        names=[file.names[place] for place in features],
        numbers=np.concatenate(blocks),
        text={file.names[place]: np.concatenate(words[place]) for place in places[Role.TEXT]},
        identifiers={file.names[place]: np.concatenate(words[place]) for place in places[Role.IDENTIFIER]},
        unused=[file.names[place] for place in places[Role.UNUSED]],
        notes=file.notes,
    )


def _roles_in(file: TextFile, options: DataOptions) -> list[Role]:
    previews = [
        None if _is_words(cells) else np.array([to_number(cell, decimal_comma="," in cell) for cell in cells])
        for cells in file.previews
    ]
    if file.header:
        return column_roles(file.names, previews, options)
    if options.columns and not isinstance(options, RunOptions):
        raise UserError("it has no header, so --columns names nothing; add one")
    return [Role.TEXT if preview is None else Role.FEATURE for preview in previews]


def _as_numbers(frame: Any, decimal_comma: bool) -> np.ndarray:
    """Return a chunk's features as float64, with NaN for a cell that is not a number."""
    frame = frame.copy()
    for column in frame.select_dtypes(exclude="number"):  # a fault, a row set aside, or a typographic minus
        frame[column] = [to_number(cell, decimal_comma) if isinstance(cell, str) else cell for cell in frame[column]]
    return frame.to_numpy(np.float64)


def read_words(content: bytes) -> dict[str, np.ndarray]:
    """Read every column (N,) as text. Those that hold numbers get a decimal point."""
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
    """Return whether a column of text has some numbers, and nothing else but missing cells."""
    present = [cell for cell in set(cells) if cell.lower() not in MISSING]
    return bool(present) and all(map(is_number, present))


def to_number(cell: str, decimal_comma: bool = False) -> float:
    """Return a cell's value, or NaN unless it is a number with that decimal mark."""
    other_mark = "." if decimal_comma else ","
    return parse_number(cell) if is_number(cell) and other_mark not in cell else math.nan


def _cells(row: Any) -> list[str]:
    """Return a row of a DataFrame as it was written, up to its last filled cell."""
    cells = row.loc[: row.last_valid_index()].fillna("")
    return [f"{cell:g}" if isinstance(cell, float) else str(cell).strip() for cell in cells]


def _column_names(header: list[str] | None, columns: list[tuple[str, ...]]) -> list[str]:
    """Give every column a name. A first column without one is the index that pandas and R write."""
    names = [name or f"column {i + 1}" for i, (name, _) in enumerate(itertools.zip_longest(header or [], columns))]
    first = columns[0]
    is_index = all(map(str.isdigit, first)) or (_is_words(first) and len(set(first)) == len(first))
    if header and header[0] in ("", "Unnamed: 0") and is_index:
        names[0] = "index"
    return names


def _is_words(column: tuple[str, ...]) -> bool:
    """Return whether a column has no number. An amount is a mistyped number, to be refused and not dropped."""
    return not any(is_number(cell) or AMOUNT.fullmatch(cell) for cell in column)


def _has_decimal_commas(columns: list[tuple[str, ...]], delimiter: str) -> bool:
    """Return whether these columns of numbers have the comma as their decimal mark, and refuse if that is unclear."""
    cells = [cell for column in columns for cell in column]
    with_commas = [cell for cell in cells if "," in cell]
    if with_commas and all(map(GROUPED.fullmatch, with_commas)) and delimiter != ";":
        raise UserError(f"{with_commas[0]!r} may be a fraction or thousands; save the numbers without separators")
    if any(cell.rfind(".") > cell.rfind(",") for cell in with_commas):  # as in 1,234.5
        return False
    return bool(with_commas) or (delimiter == ";" and not any("." in cell for cell in cells))
