"""Pack a map of the items for the page's script, map.js. Its size has a limit, however many items there are."""

import json
import math
import zlib
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ivae_da.analysis.maps import Map
from ivae_da.data.dataset import Dataset
from ivae_da.figures.canvas import COLOURS, GREY, as_tiles
from ivae_da.figures.maps import NO_VALUE, legend_of
from ivae_da.report.embedding import as_base64, tiles_uri

# The limits of the sheet that holds all the thumbnails.
SHEET_PIXELS = 5_400_000
SHEET_BYTES = 800_000
THUMBNAIL_SIDES = (32, 48)  # the least and the greatest, in pixels
CHUNK = 256  # images that are shrunk at once

COLOURING_BYTES = 600_000  # for the colourings by latents, of which each takes four bytes for each item
LARGEST_PLACE = 65535  # a coordinate is stored in two bytes. map.js has this too

# Items are drawn and pictured in the order 0, STRIDE, 2 STRIDE, ... modulo their count. A prime scatters them.
STRIDE = 1_000_003


def map_content(found: Map) -> dict[str, Any]:
    """Return the map as the JSON object that map.js reads."""
    data = found.data
    rows = data.rows().tolist()
    names = [data.file_names[row] if data.file_names else str(row) for row in rows]
    # The colourings by latents come last, and so are the ones that are dropped.
    latents = len(found.of_run.keys() - {"kind"})
    most = len(found.colourings) - latents + COLOURING_BYTES // (4 * len(rows))
    return {
        "places": as_base64((_in_unit_square(found.coordinates) * LARGEST_PLACE).astype("<u2").tobytes()),
        "names": as_base64(zlib.compress(json.dumps(names).encode())),
        "colourings": [_colouring(name, values) for name, values in list(found.colourings.items())[:most]],
        "colours": COLOURS,
        "grey": GREY,
        "stride": STRIDE,
        "scope": found.scope,
        "count": len(rows),
        **(_thumbnails(data) if data.is_images else {"pictured": 0}),
    }


def _in_unit_square(places: np.ndarray) -> np.ndarray:
    """Scale points (N, 2) by one factor so that they fit the unit square, and centre them there."""
    places = (places - places.min(0)) / max(np.ptp(places, axis=0).max(), 1e-9)
    return places + (1 - places.max(0)) / 2


def _colouring(name: str, values: np.ndarray) -> dict[str, Any]:
    """Return one way to colour the map by values (N,). They are kept whole, since a reader can save them.

    `type` names the JavaScript array that holds them, and `others` says what is grey.
    """
    if values.dtype.kind == "f":
        others = NO_VALUE if np.isnan(values).any() else ""
        stored, legend = values.astype("<f4"), {"range": np.nanpercentile(values, [1, 99]).tolist(), "others": others}
    else:
        coloured, others = legend_of(values)
        numbers = {level: number for number, level in enumerate(dict.fromkeys([*coloured, *values.tolist()]))}
        stored = np.array([numbers[value] for value in values.tolist()], "u1" if len(numbers) <= 256 else "<u4")
        legend = {"levels": list(numbers), "coloured": len(coloured), "others": others}
    return {"name": name, "type": f"{stored.dtype.name.title()}Array", "values": as_base64(stored.tobytes()), **legend}


def _thumbnails(data: Dataset) -> dict[str, Any]:
    """Return one square sheet of thumbnails. Of very many items, only the first in the scattered order are pictured."""
    rows = data.rows()
    side_that_fits = int(np.clip(math.isqrt(SHEET_PIXELS // len(rows)), *THUMBNAIL_SIDES))
    side = min(max(data.shape[1:]), side_that_fits)
    count = min(len(rows), SHEET_PIXELS // side**2)
    pictured = rows[torch.arange(count) * STRIDE % len(rows)]

    chunks = (torch.from_numpy(as_tiles(data.items(chunk).numpy())) for chunk in pictured.split(CHUNK))
    tiles = torch.cat([functional.adaptive_avg_pool2d(chunk, side) for chunk in chunks])
    across = math.ceil(math.sqrt(count))
    blanks = tiles.new_zeros(-count % across, *tiles.shape[1:])  # to fill the last row
    sheet = torch.cat([tiles, blanks]).unflatten(0, (-1, across))
    return {"sheet": tiles_uri(sheet.numpy(), SHEET_BYTES), "across": across, "pictured": count}
