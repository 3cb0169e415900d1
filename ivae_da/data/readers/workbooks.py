"""Excel and OpenDocument workbooks. Each sheet is read as the CSV file that it would be saved as."""

import csv
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ivae_da.data.labels import as_cells
from ivae_da.errors import UserError

SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_UNPACKED = 1 << 29
T = TypeVar("T")


def read_sheets(path: Path, read: Callable[[Path], T]) -> dict[str, T]:
    """What `read` makes of each visible sheet, by its name. Sheets that it refuses are notes, unless all are."""
    import python_calamine as calamine

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
                raise UserError(f"it unpacks to over the limit of {MAX_UNPACKED >> 20} MiB; save it as CSV")
    try:
        with path.open("rb") as file, calamine.load_workbook(file) as book:
            names = [each.name for each in book.sheets_metadata if each.visible == calamine.SheetVisibleEnum.Visible]
            sheets = {name: cells for name in names if (cells := _cells(book.get_sheet_by_name(name))).size}
    except calamine.CalamineError as error:
        raise UserError(f"it cannot be opened as a workbook ({error}); save it again, with no password") from error
    found, refusal = {}, UserError("it has no visible sheet with anything on it")
    with tempfile.TemporaryDirectory() as folder:
        for name, cells in sheets.items():
            with (text := Path(folder, "sheet.csv")).open("w", encoding="utf-8", newline="") as stream:
                csv.writer(stream, delimiter="\t", quoting=csv.QUOTE_ALL).writerows(cells.tolist())
            try:
                found[name] = read(text)
            except UserError as error:
                refusal = UserError(f"sheet {name!r}: {error}")
    if not found:
        raise refusal
    return found


def _cells(sheet: Any) -> np.ndarray:
    """A value that is merged over several rows belongs to each. One that is merged across is a title."""
    cells = as_cells(np.array(sheet.to_python(), object))
    for (top, left), (bottom, _) in (sheet.merged_cell_ranges or []) if cells.size else []:
        row, column = top - sheet.start[0], left - sheet.start[1]
        if 0 <= row < len(cells) and 0 <= column < cells.shape[1]:
            cells[row : row + bottom - top + 1, column] = cells[row, column]
    return cells
