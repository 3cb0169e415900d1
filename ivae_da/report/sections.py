"""The report's sections on kinds, groups, bad items and the map."""

import io
import math
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ivae_da.analysis import column
from ivae_da.analysis.contrast import Contrast
from ivae_da.analysis.kinds import Sorting, kept_kinds
from ivae_da.analysis.maps import Map, kept_coordinates, map_at, map_of
from ivae_da.analysis.outliers import Outliers, kept_outliers, outliers_of
from ivae_da.data.dataset import Dataset
from ivae_da.data.joining import is_image_name
from ivae_da.figures.canvas import as_image, as_tiles, mosaic
from ivae_da.report.embedding import chart, data_uri, packed
from ivae_da.store import BaseRun

MOST_MAPPED, EMBEDDED_FOR_PAGE = 100_000, 3000
THUMBNAIL_PIXELS, LARGEST_THUMBNAIL, SHEET_SIDE = 25_000_000, 48, 2048
LEVELS, NO_VALUE = 254, 255


def survey(run: BaseRun, data: Dataset | None) -> list[Outliers | Map]:
    """The outliers and the map of this data, where the run keeps none of these very items."""
    if (items := _shown_items(data)) is None:
        return []
    made: list[Outliers | Map] = [] if kept_outliers(run, items) else [outliers_of(run, items)]
    return made + ([map_of(run, items, most=EMBEDDED_FOR_PAGE)] if kept_coordinates(run, items) is None else [])


def result_sections(run: BaseRun, data: Dataset | None, contrast: Contrast | None, show: list[str]) -> dict[str, Any]:
    """One for each result that the run keeps, and None for the others."""
    sections: dict[str, Any] = dict.fromkeys(("kinds", "contrast", "outliers", "map"))
    if kinds := kept_kinds(run):
        sheets = []
        if data and kinds.found.count > 1:
            sheets = Sorting(run.model, kinds, _without(data, kinds.excluded) if run.is_own(data) else data).sheets()
        charts = [chart(sheet, "kinds", "Each kind's template and members") for sheet in sheets[:3]]
        charts += [chart(figure, name, "Evidence for the kinds") for name, figure in kinds.figures().items()]
        sections["kinds"] = {"words": str(kinds), "charts": charts}
    if contrast:
        charts = [chart(figure, name, name) for name, figure in contrast.figures().items()]
        sections["contrast"] = {"sentences": contrast.sentences(), "charts": charts}
    if data is None or (items := _shown_items(data)) is None:
        return sections
    on_page = _for_a_page(items, _columns_to_show(data, contrast if run.is_own(data) else None, show))
    if outliers := kept_outliers(run, items):
        sheet = replace(outliers, data=on_page).sheet()
        sections["outliers"] = {"words": str(outliers), "charts": [chart(sheet, "outliers", "The worst items")]}
    if (coordinates := kept_coordinates(run, items)) is not None:
        sections["map"] = _map(map_at(coordinates, run, on_page))
    return sections


def _shown_items(data: Dataset | None) -> Dataset | None:
    if data is None or len(data.rows()) < 5:
        return None
    return replace(data, kept=data.pick("all", MOST_MAPPED).sort().values) if len(data.rows()) > MOST_MAPPED else data


def _without(data: Dataset, names: list[str]) -> Dataset:
    gone = set(names)
    return replace(data, kept=data.rows()[[data.item_name(row) not in gone for row in data.rows().tolist()]])


def _columns_to_show(data: Dataset, contrast: Contrast | None, show: list[str]) -> dict[str, np.ndarray]:
    """Those that were asked for, and those of the contrast, with the values that it was made from."""
    columns = {name: column(replace(data, kept=None), name.strip(), "--show") for name in show}
    for name, values in contrast.columns.items() if contrast else []:
        columns[name] = np.array([values.get(data.item_name(row), "") for row in range(len(data))], object)
    return columns


def _for_a_page(data: Dataset, columns: dict[str, np.ndarray]) -> Dataset:
    """A page is passed on. So it names files without the folders above the data, and a table's rows by number."""
    names = data.file_names if data.file_names and is_image_name(data.file_names[0]) else None
    if names and any(PureWindowsPath(name).root for name in names):
        paths = [PureWindowsPath(name) for name in names]  # which takes either slash
        above = sum(
            1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*(each.parent.parts for each in paths)))
        )
        names = ["/".join(each.parts[above:]) for each in paths]
    y = None if data.reading.guessed_labels else data.y
    return replace(data, file_names=names, metadata=columns, extras={}, y=y)


def _map(found: Map) -> dict[str, Any]:
    places, data, rows = found.coordinates, found.data, found.data.rows()
    places = (places - places.min(0)) / max(np.ptp(places, axis=0).max(), 1e-9)
    places += (1 - places.max(0)) / 2
    most = max(8, 3_000_000 // len(rows))
    return {
        "places": packed((places * 65535).astype("<u2").tobytes()),
        "names": [data.file_names[row] if data.file_names else str(row) for row in rows.tolist()],
        "colourings": [_colouring(name, values) for name, values in list(found.colourings.items())[:most]],
        "scope": found.scope,
        **(_thumbnails(data) if data.is_images else {"sheets": []}),
    }


def _colouring(name: str, values: np.ndarray) -> dict[str, Any]:
    """A byte for each item."""
    if values.dtype.kind == "f":
        low, high = np.nanpercentile(values, [1, 99]).tolist()
        codes = np.nan_to_num(((values - low) / max(high - low, 1e-30)).clip(0, 1) * LEVELS, nan=NO_VALUE)
        return {"name": name, "codes": packed(codes.astype(np.uint8).tobytes()), "range": [low, high]}
    levels = sorted(level for level, _ in Counter(values[values != ""].tolist()).most_common(LEVELS))
    numbers = {level: number for number, level in enumerate(levels)}
    return {
        "name": name,
        "codes": packed(bytes(numbers.get(value, NO_VALUE) for value in values.tolist())),
        "levels": levels,
    }


def _thumbnails(data: Dataset) -> dict[str, Any]:
    """Square sheets of small pictures, which shrink as the items grow in number."""
    rows = data.rows()
    side = min(LARGEST_THUMBNAIL, max(data.shape[1:]), math.isqrt(THUMBNAIL_PIXELS // len(rows)))
    across, sheets = min(SHEET_SIDE // side, math.isqrt(len(rows) - 1) + 1), []
    for chunk in rows.split(across**2):
        tiles = torch.cat(
            [
                functional.adaptive_avg_pool2d(torch.from_numpy(as_tiles(data.items(part).numpy())), side)
                for part in chunk.split(256)
            ]
        )
        tiles = functional.pad(tiles, [0] * 7 + [-len(tiles) % across]).unflatten(0, (-1, across))
        as_image(mosaic(tiles.numpy(), gap=0)).save(buffer := io.BytesIO(), "WEBP", quality=60, method=0)
        sheets.append(data_uri(buffer.getvalue(), "image/webp"))
    return {"sheets": sheets, "side": side, "across": across}
