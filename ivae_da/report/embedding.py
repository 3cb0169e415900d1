"""Pictures as data URIs, within the page's budget of bytes."""

import base64
import io

from matplotlib.figure import Figure
from PIL import Image

from ivae_da.figures.canvas import as_image, mosaic, render
from ivae_da.figures.traversals import Traversal

# For all latents. Each is a third more in base64, so the page stays under 15 MB.
SPRITE_BYTES, PICTURE_BYTES = 5_000_000, 4_000_000


def chart_uri(figure: Figure) -> str:
    return _data_uri(render(figure), "png")


def picture_uri(picture: Image.Image, most_bytes: int) -> dict[str, str]:
    """A PNG if that fits, and else a JPEG."""
    for suffix, quality in (("png", 100), ("jpeg", 90), ("jpeg", 60)):
        buffer = io.BytesIO()
        picture.save(buffer, suffix, quality=quality)
        if buffer.tell() <= most_bytes:
            break
    return {"picture": _data_uri(buffer.getvalue(), suffix), "suffix": suffix}


def sprite_uri(traversal: Traversal, position: int) -> str:
    """A latent's tiles in one picture: lossless if that fits its share of the page, else smaller until it does."""
    tiles = traversal.tiles(position)
    picture, lossless = as_image(mosaic(tiles, gap=0)), True
    while True:
        buffer = io.BytesIO()
        picture.save(buffer, "WEBP", lossless=lossless, quality=85, method=2)
        if buffer.tell() <= SPRITE_BYTES // len(traversal.latents) or picture.width <= tiles.shape[1]:
            return _data_uri(buffer.getvalue(), "webp")
        if not lossless:
            size = [count * max(1, side // count // 2) for count, side in zip(tiles.shape[1::-1], picture.size)]
            picture = picture.resize((size[0], size[1]), Image.Resampling.BOX)
        lossless = False


def _data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
