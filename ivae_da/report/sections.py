"""The report's sections on kinds, groups, bad items and the map, with their pictures inside the page."""

import base64
import io
import math
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure
from PIL import Image
from torch.nn import functional

from ivae_da.analysis import column
from ivae_da.analysis.contrast import Contrast
from ivae_da.analysis.kinds import Sorting, kept_kinds
from ivae_da.analysis.maps import Map, kept_map, map_of
from ivae_da.analysis.outliers import Outliers, kept_outliers, outliers_of
from ivae_da.analysis.traits import kept_traits
from ivae_da.data.dataset import Dataset
from ivae_da.data.joining import is_image_name
from ivae_da.figures.canvas import as_image, as_tiles, chart_numbers, mosaic, render
from ivae_da.figures.traversals import Traversal
from ivae_da.files import csv_bytes
from ivae_da.store import BaseRun
from ivae_da.trust.findings import Check

MOST_MAPPED, EMBEDDED_FOR_PAGE = 100_000, 3000
THUMBNAIL_PIXELS, LARGEST_THUMBNAIL, SHEET_SIDE = 25_000_000, 48, 2048
LEVELS, NO_VALUE = 254, 255

# For all latents. Each is a third more in base64, so the page stays under 15 MB.
SPRITE_BYTES, PICTURE_BYTES = 5_000_000, 4_000_000


class Results(NamedTuple):
    """What a page shows of a run, beside its kinds and its latents."""

    check: Check | None
    contrast: Contrast | None
    outliers: Outliers | None
    map: Map | None
    methods: str


def survey(run: BaseRun, data: Dataset | None) -> tuple[Outliers, Map] | tuple[None, None]:
    """Those that the run keeps of these very items, or else new ones."""
    if data is None or len(data.rows()) < 5:
        return None, None
    if len(data.rows()) > MOST_MAPPED:
        data = replace(data, kept=data.pick("all", MOST_MAPPED).sort().values)
    outliers = kept_outliers(run, data) or outliers_of(run, data)
    return outliers, kept_map(run, data) or map_of(run, data, most=EMBEDDED_FOR_PAGE)


def result_sections(run: BaseRun, results: Results, data: Dataset | None, show: list[str]) -> dict[str, Any]:
    """None for a result that is not there."""
    sections: dict[str, Any] = dict.fromkeys(("kinds", "contrast", "outliers", "map"))
    if kinds := kept_kinds(run):
        sheets, trees = [], {}
        if data and kinds.found.count > 1:
            sorting = Sorting(run.model, kinds, _without(data, kinds.excluded) if run.is_own(data) else data)
            sheets, trees = sorting.sheets(), sorting.trees()
        charts = [chart(sheet, "kinds", "Each kind's template and members") for sheet in sheets[:3]]
        if traits := kept_traits(run):
            charts += [chart(figure, name, "Each kind's traits") for name, figure in list(traits.figures().items())[:3]]
        charts += [chart(figure, name, "The kinds from coarse to fine") for name, figure in trees.items()]
        charts += [chart(figure, name, "Evidence for the kinds") for name, figure in kinds.figures().items()]
        sections["kinds"] = {"words": str(kinds), "charts": charts}
    if contrast := results.contrast:
        charts = [chart(figure, name, name) for name, figure in contrast.figures().items()]
        sections["contrast"] = {"sentences": contrast.sentences(), "charts": charts}
    if data and results.outliers and results.map:
        shown = _for_a_page(results.map.data, _columns_to_show(data, contrast if run.is_own(data) else None, show))
        sheet = chart(replace(results.outliers, data=shown).sheet(), "outliers", "The worst items")
        sections["outliers"] = {"words": str(results.outliers), "charts": [sheet]}
        sections["map"] = _map(replace(results.map, data=shown))
    return sections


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


def chart(figure: Figure, name: str, about: str) -> dict[str, Any]:
    """With its numbers, if it has any. `width` is that at which its text is easily read."""
    numbers = chart_numbers(figure)
    return {
        "name": name,
        "about": about,
        "width": round(85 * figure.get_figwidth()),
        "picture": data_uri(render(figure), "image/png"),
        "numbers": data_uri(csv_bytes(numbers), "text/csv") if numbers else None,
    }


def picture_uri(picture: Image.Image, most_bytes: int) -> dict[str, str]:
    """A PNG if that fits, and else a JPEG."""
    for suffix, quality in (("png", 100), ("jpeg", 90), ("jpeg", 60)):
        buffer = io.BytesIO()
        picture.save(buffer, suffix, quality=quality)
        if buffer.tell() <= most_bytes:
            break
    return {"picture": data_uri(buffer.getvalue(), f"image/{suffix}"), "suffix": suffix}


def sprite_uri(traversal: Traversal, position: int) -> str:
    """A latent's tiles in one picture: lossless if that fits its share of the page, else smaller until it does."""
    tiles = traversal.tiles(position)
    picture, lossless = as_image(mosaic(tiles, gap=0)), True
    while True:
        buffer = io.BytesIO()
        picture.save(buffer, "WEBP", lossless=lossless, quality=85, method=2)
        if buffer.tell() <= SPRITE_BYTES // len(traversal.latents) or picture.width <= tiles.shape[1]:
            return data_uri(buffer.getvalue(), "image/webp")
        if not lossless:
            size = [count * max(1, side // count // 2) for count, side in zip(tiles.shape[1::-1], picture.size)]
            picture = picture.resize((size[0], size[1]), Image.Resampling.BOX)
        lossless = False


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{packed(content)}"


def packed(content: bytes) -> str:
    return base64.b64encode(content).decode()
