"""Read the sheets of a workbook. Each is turned into delimited text, and is then read as a CSV file would be."""

import csv
import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ivae_da.data.labels import as_cells
from ivae_da.errors import UserError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_UNPACKED_BYTES = 1 << 29
T = TypeVar("T")


def read_sheets(path: Path, read: Callable[[bytes], T]) -> dict[str, T]:
    """Return what `read` makes of each visible sheet's text, by the sheet's name.

    A sheet that `read` refuses is taken for remarks and is skipped, unless it refuses them all.
    """
    found = {}
    refusal = UserError("it has no visible sheet with anything on it")
    for name, cells in _visible_sheets(path).items():
        text = io.StringIO()
        csv.writer(text, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(cells.tolist())
        try:
            found[name] = read(text.getvalue().encode())
        except UserError as error:
            refusal = UserError(f"sheet {name!r}: {error}")
    if not found:
        raise refusal
    return found


def _visible_sheets(path: Path) -> dict[str, np.ndarray]:
    """Return the cells (rows, columns) of each visible sheet that has any, as text."""
    import python_calamine as calamine

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UserError(f"it unpacks to over the limit of {MAX_UNPACKED_BYTES >> 20} MiB; save it as CSV")
    loads_merged = path.suffix.lower() != ".ods"
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            sheets = {
                sheet.name: _sheet_cells(book.get_sheet_by_name(sheet.name, load_merged_cells=loads_merged))
                for sheet in book.sheets_metadata
                if sheet.visible == calamine.SheetVisibleEnum.Visible
            }
    except calamine.CalamineError as error:
        raise UserError(f"it cannot be opened as a workbook ({error}); save it again, with no password") from error
    return {name: cells for name, cells in sheets.items() if cells.size}


def _sheet_cells(sheet: Any) -> np.ndarray:
    """Return a sheet's cells. A value that is merged downwards fills its rows; one merged across is only a title."""
    cells = as_cells(np.array(sheet.to_python(), object))
    if not cells.size:
        return cells
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or []:
        row, column = top - sheet.start[0], left - sheet.start[1]
        if 0 <= row < len(cells) and 0 <= column < cells.shape[1]:
            cells[row : row + bottom - top + 1, column] = cells[row, column]
    return cells
