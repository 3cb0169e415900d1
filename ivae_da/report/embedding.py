"""Pictures as data URIs, within the page's budget of bytes."""

import base64
import io
from typing import Any

from matplotlib.figure import Figure
from PIL import Image

from ivae_da.figures.canvas import as_image, chart_numbers, mosaic, render
from ivae_da.figures.traversals import Traversal
from ivae_da.files import csv_bytes

# For all latents. Each is a third more in base64, so the page stays under 15 MB.
SPRITE_BYTES, PICTURE_BYTES = 5_000_000, 4_000_000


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
