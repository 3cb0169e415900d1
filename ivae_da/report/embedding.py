"""Pictures and tables inside the page, which stays light enough to send."""

import base64
import io
import re
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ivae_da.figures.canvas import Chart, as_image, mosaic, render
from ivae_da.files import csv_bytes

CHART_BYTES = 120_000  # for the pictures in one chart
EMBEDDED = re.compile(r"data:image/png;base64,([\w+/=\s]+)")


def chart(figure: Figure, name: str, about: str) -> dict[str, Any]:
    """As SVG, with its table if it has one. `width` is that at which its text is easily read."""
    svg = render(figure, "svg").decode()
    share = CHART_BYTES // max(1, len(EMBEDDED.findall(svg)))

    def lighter(found: re.Match[str]) -> str:
        if len(content := base64.b64decode(found[1])) <= share:
            return found[0]
        picture = Image.open(io.BytesIO(content)).convert("RGBA")
        return _within(Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture), share, "jpeg")

    return {
        "name": name,
        "about": about,
        "width": round(max(440, 85 * figure.get_figwidth())),
        "picture": data_uri(EMBEDDED.sub(lighter, svg).encode(), "image/svg+xml"),
        "numbers": data_uri(csv_bytes(figure.table), "text/csv") if isinstance(figure, Chart) else None,
    }


def tiles_uri(tiles: np.ndarray, most_bytes: int) -> str:
    """Tiles (rows, columns, C, H, W) in one picture, which is lossless if that fits."""
    picture = as_image(mosaic(tiles, gap=0))
    picture.save(buffer := io.BytesIO(), "webp", lossless=True, method=1)
    if buffer.tell() <= most_bytes:
        return data_uri(buffer.getvalue(), "image/webp")
    return _within(picture, most_bytes, "webp", (tiles.shape[1], tiles.shape[0]))


def _within(picture: Image.Image, most_bytes: int, kind: str, grid: tuple[int, int] = (1, 1)) -> str:
    """Coarser and then smaller until it fits, with whole pixels for each cell of the grid."""
    while True:
        for quality in (85, 60):
            picture.convert("RGB").save(buffer := io.BytesIO(), kind, quality=quality, method=2)
            if buffer.tell() <= most_bytes or picture.width <= grid[0]:
                return data_uri(buffer.getvalue(), f"image/{kind}")
        width, height = (count * max(1, 2 * (side // count) // 3) for count, side in zip(grid, picture.size))
        picture = picture.resize((width, height), Image.Resampling.BOX)


def data_uri(content: bytes, kind: str) -> str:
    return f"data:{kind};base64,{packed(content)}"


def packed(content: bytes) -> str:
    return base64.b64encode(content).decode()
