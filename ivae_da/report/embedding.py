"""Put pictures and tables inside the page, compressed so that it stays light enough to send."""

import base64
import io
import re
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from ivae_da.figures.canvas import Chart, as_image, mosaic, render
from ivae_da.files import csv_bytes

CHART_BYTES = 120_000  # for all the pictures in one chart
PNG_IN_SVG = re.compile(r"data:image/png;base64,([\w+/=\s]+)")
QUALITIES = (85, 60)  # of lossy compression, which are tried in turn before a picture is made smaller

# The width in pixels at which a chart's text is easily read.
PIXELS_PER_INCH = 85
MIN_WIDTH = 440


def chart(figure: Figure, name: str, about: str) -> dict[str, Any]:
    """Return a figure as chart.html shows it: as SVG, with the table that it was drawn from if it has one.

    `name` is for the files that the reader saves, and `about` is the picture's alternative text.
    """
    svg = _with_light_pictures(render(figure, "svg").decode())
    return {
        "name": name,
        "about": about,
        "width": round(max(MIN_WIDTH, PIXELS_PER_INCH * figure.get_figwidth())),
        "picture": data_uri(svg.encode(), "image/svg+xml"),
        "numbers": data_uri(csv_bytes(figure.table), "text/csv") if isinstance(figure, Chart) else None,
    }


def _with_light_pictures(svg: str) -> str:
    """Replace each PNG in the SVG that is over its share of `CHART_BYTES` with a JPEG that fits."""
    share = CHART_BYTES // max(1, len(PNG_IN_SVG.findall(svg)))

    def lighter(found: re.Match[str]) -> str:
        content = base64.b64decode(found[1])
        if len(content) <= share:
            return found[0]
        picture = Image.open(io.BytesIO(content)).convert("RGBA")
        on_white = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture)
        return _compressed_uri(on_white, share, "jpeg")

    return PNG_IN_SVG.sub(lighter, svg)


def tiles_uri(tiles: np.ndarray, most_bytes: int) -> str:
    """Return tiles (rows, columns, C, H, W) as the data URI of one picture, which is lossless if that fits."""
    picture = as_image(mosaic(tiles, gap=0))
    content = _encoded(picture, "webp", lossless=True, method=1)
    if len(content) <= most_bytes:
        return data_uri(content, "image/webp")
    rows, columns = tiles.shape[:2]
    return _compressed_uri(picture, most_bytes, "webp", columns, rows)


def _compressed_uri(picture: Image.Image, most_bytes: int, image_format: str, columns: int = 1, rows: int = 1) -> str:
    """Lower a picture's quality, and then its size, until it fits. Each cell of its grid keeps whole pixels."""
    while True:
        for quality in QUALITIES:
            content = _encoded(picture.convert("RGB"), image_format, quality=quality, method=2)
            if len(content) <= most_bytes or picture.width <= columns:
                return data_uri(content, f"image/{image_format}")
        size = (_shrunk(picture.width, columns), _shrunk(picture.height, rows))
        picture = picture.resize(size, Image.Resampling.BOX)


def _shrunk(side: int, cells: int) -> int:
    """Return about two thirds of a side, as a multiple of the number of cells along it."""
    return cells * max(1, 2 * (side // cells) // 3)


def _encoded(picture: Image.Image, image_format: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, image_format, **options)
    return buffer.getvalue()


def data_uri(content: bytes, media_type: str) -> str:
    """Return a URI that holds the content itself."""
    return f"data:{media_type};base64,{as_base64(content)}"


def as_base64(content: bytes) -> str:
    """Return bytes as text that a page can hold."""
    return base64.b64encode(content).decode()
