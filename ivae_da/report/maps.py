"""A map as the page's script takes it. Its size has a limit, however many items there are."""

import json
import math
import zlib
from collections import Counter
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ivae_da.analysis.maps import Map
from ivae_da.data.dataset import Dataset
from ivae_da.figures.canvas import COLOURS, GREY, as_tiles
from ivae_da.figures.maps import NO_VALUE, legend_of
from ivae_da.report.embedding import packed, tiles_uri

THUMBNAIL_PIXELS, THUMBNAIL_BYTES, THUMBNAIL_SIDES = 5_400_000, 800_000, (32, 48)
COLOURING_BYTES, FEWEST_LATENTS = 400_000, 3
LEVELS, MISSING = 254, 255
STRIDE = 1_000_003  # a prime, which gives the scattered order in which items are drawn and pictured


def map_content(found: Map) -> dict[str, Any]:
    places, data, rows = found.coordinates, found.data, found.data.rows().tolist()
    places = (places - places.min(0)) / max(np.ptp(places, axis=0).max(), 1e-9)
    places += (1 - places.max(0)) / 2
    latents = len(found.of_run.keys() - {"kind"})
    most = max(len(found.colourings) - latents + FEWEST_LATENTS, COLOURING_BYTES // len(rows))
    names = [data.file_names[row] if data.file_names else str(row) for row in rows]
    return {
        "places": packed((places * 65535).astype("<u2").tobytes()),
        "names": packed(zlib.compress(json.dumps(names).encode())),
        "colourings": [_colouring(name, values) for name, values in list(found.colourings.items())[:most]],
        "colours": COLOURS,
        "grey": GREY,
        "stride": STRIDE,
        "scope": found.scope,
        "count": len(rows),
        **(_thumbnails(data) if data.is_images else {"pictured": 0}),
    }


def _colouring(name: str, values: np.ndarray) -> dict[str, Any]:
    """A byte for each item. The first `coloured` of the `levels` have a colour, and `others` says what is grey."""
    about: dict[str, Any]
    if values.dtype.kind == "f":
        low, high = np.nanpercentile(values, [1, 99]).tolist()
        codes = np.nan_to_num(((values - low) / max(high - low, 1e-30)).clip(0, 1) * LEVELS, nan=MISSING).round()
        about = {"range": [low, high], "others": NO_VALUE * bool(np.isnan(values).any())}
    else:
        coloured, others = legend_of(values)
        common = [level for level, _ in Counter(values[values != ""].tolist()).most_common(LEVELS)]
        numbers = {level: number for number, level in enumerate(dict.fromkeys(coloured + common))}
        codes = np.array([numbers.get(value, MISSING) for value in values.tolist()])
        about = {"levels": list(numbers), "coloured": len(coloured), "others": others}
    return {"name": name, "codes": packed(codes.astype(np.uint8).tobytes()), **about}


def _thumbnails(data: Dataset) -> dict[str, Any]:
    """One square sheet. Of very many items, only some are pictured."""
    rows = data.rows()
    side = min(max(data.shape[1:]), int(np.clip(math.isqrt(THUMBNAIL_PIXELS // len(rows)), *THUMBNAIL_SIDES)))
    rows = rows[torch.arange(min(len(rows), THUMBNAIL_PIXELS // side**2)) * STRIDE % len(rows)]
    parts = (torch.from_numpy(as_tiles(data.items(part).numpy())) for part in rows.split(256))
    tiles, across = (
        torch.cat([functional.adaptive_avg_pool2d(part, side) for part in parts]),
        math.isqrt(len(rows) - 1) + 1,
    )
    tiles = functional.pad(tiles, [0] * 7 + [-len(tiles) % across]).unflatten(0, (-1, across))
    return {"sheet": tiles_uri(tiles.numpy(), THUMBNAIL_BYTES), "across": across, "pictured": len(rows)}
