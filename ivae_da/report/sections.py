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

from ivae_da.data import Dataset
from ivae_da.data.names import is_image_name
from ivae_da.errors import UserError
from ivae_da.figures.canvas import as_image, as_tiles, mosaic
from ivae_da.figures.findings import evidence_figure
from ivae_da.report.embedding import chart, data_uri, packed
from ivae_da.runs.trained import Trained
from ivae_da.studies.choosing import column
from ivae_da.studies.contrast import Contrast
from ivae_da.studies.kinds import KindsStudy, kinds_in_words
from ivae_da.studies.maps import Map, map_of
from ivae_da.studies.outliers import outliers_of

MOST_MAPPED, EMBEDDED_FOR_PAGE = 100_000, 3000
THUMBNAIL_PIXELS, LARGEST_THUMBNAIL, SHEET_SIDE = 25_000_000, 48, 2048
LEVELS, NO_VALUE = 254, 255


def study_sections(
    trained: Trained, data: Dataset | None, contrast: Contrast | None, show: list[str]
) -> dict[str, Any]:
    """A section that cannot be made is None."""
    sections: dict[str, Any] = dict.fromkeys(("kinds", "contrast", "outliers", "map"))
    if show and data is None:
        raise UserError("--show needs the run's data, which was not found; give that with --data")
    if kinds := trained.kinds:
        sheets = (
            KindsStudy(trained, kinds, _without(data, kinds.excluded) if trained.is_own(data) else data).sheets()[:3]
            if data and kinds.found.count > 1
            else []
        )
        charts = [chart(sheet, "kinds", "Each kind's template and members") for sheet in sheets]
        if kinds.found.trials:
            charts.append(
                chart(evidence_figure(kinds.found.trials, kinds.found.count), "evidence", "Evidence for the kinds")
            )
        sections["kinds"] = {"words": kinds_in_words(kinds), "charts": charts}
    if contrast:
        charts = [chart(figure, name, name) for name, figure in contrast.figures().items()]
        sections["contrast"] = {"sentences": contrast.sentences(), "charts": charts}
    if data is None or len(data.rows()) < 5:
        return sections
    columns = _columns_to_show(data, contrast if trained.is_own(data) else None, show)
    if len(data.rows()) > MOST_MAPPED:
        data = replace(data, kept=data.pick("all", MOST_MAPPED).sort().values)
    outliers = outliers_of(trained, data)
    outliers.data = page_data = _for_a_page(data, columns)
    sections["outliers"] = {"words": str(outliers), "charts": [chart(outliers.sheet(), "outliers", "The worst items")]}
    return sections | {"map": _map(map_of(trained, page_data, most=EMBEDDED_FOR_PAGE))}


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
