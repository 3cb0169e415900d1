"""One self-contained HTML page about a run. Its markup, style and script are in `page`."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jinja2
from matplotlib.figure import Figure
from PIL import Image

from ivae_da.checks.findings import STATUSES, Check, Latent
from ivae_da.figures.canvas import as_image, mosaic, render
from ivae_da.figures.plots import check_figures
from ivae_da.figures.traversals import Traversal

# For all latents. Each is a third more in base64, so the page stays under 15 MB.
SPRITE_BYTES, PICTURE_BYTES = 5_000_000, 4_000_000


@dataclass(kw_only=True)
class Heading:
    """What the page says of the run in words. `differences` are those between `command` and the run."""

    name: str
    about: str
    examples_note: str
    settings: Mapping[str, Any]
    command: str
    differences: list[str]


def report_page(
    run: Heading,
    traversal: Traversal,
    pictured: Traversal,
    latents: list[Latent],
    check: Check | None,
    spectrum: Figure,
    reconstructions: Figure | None,
) -> str:
    """`traversal` is for the sliders, and `pictured` has fewer steps, for saving and printing."""
    sliders = [
        {
            "number": latent.index + 1,
            "title": title,
            "latent": latent,
            "sprite": None if traversal.is_vectors else _sprite(traversal, position),
            "columns": [(name, each.round(2).tolist()) for name, each in traversal.column_changes(position)],
            **_picture(picture, PICTURE_BYTES // len(latents)),
        }
        for position, (latent, title, picture) in enumerate(
            zip(latents, traversal.titles, pictured.on_one_page().pictures())
        )
    ]
    _, steps, _, height, width = traversal.tiles(0).shape
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return environment.get_template("report.html").render(
        run=run,
        check=check,
        statuses=STATUSES,
        sliders=sliders,
        is_vectors=traversal.is_vectors,
        row_names=traversal.row_names,
        steps=steps,
        reach=traversal.reach,
        aspect=width / height,
        spectrum=_chart(spectrum),
        reconstructions=reconstructions and _chart(reconstructions),
        charts={title: _chart(figure) for title, figure in check_figures(check).items()} if check else {},
    )


def _chart(figure: Figure) -> str:
    return _data_uri(render(figure), "png")


def _picture(picture: Image.Image, most_bytes: int) -> dict[str, str]:
    """A PNG if that fits, and else a JPEG."""
    for suffix, quality in (("png", 100), ("jpeg", 90), ("jpeg", 60)):
        buffer = io.BytesIO()
        picture.save(buffer, suffix, quality=quality)
        if buffer.tell() <= most_bytes:
            break
    return {"picture": _data_uri(buffer.getvalue(), suffix), "suffix": suffix}


def _sprite(traversal: Traversal, position: int) -> str:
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
