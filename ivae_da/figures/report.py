"""One self-contained HTML page about a run."""

import base64
import io
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
from PIL import Image

from ivae_da.checks.findings import Check
from ivae_da.checks.summary import Summary
from ivae_da.figures.canvas import as_image, mosaic, render
from ivae_da.figures.plots import check_figures, spectrum_figure
from ivae_da.figures.traversals import REACH, Traversal

SPRITE_BYTES = 8_000_000  # for all latents; a third more in base64, so the page stays under 15 MB


def report_page(
    name: str,
    traversal: Traversal,
    summary: Summary,
    check: Check | None,
    settings: Mapping[str, Any],
    command: str,
    pinned: Mapping[str, int],
) -> str:
    reproduces = {latent.index: latent.reproduces for latent in check.latents} if check else {}
    latents = [
        {
            "title": title,
            "sprite": _sprite(traversal, position),
            "spread": float(summary.spectrum[latent]),
            "informative": bool(summary.informative[latent]),
            "reproduces": reproduces.get(latent),
        }
        for position, (latent, title) in enumerate(zip(traversal.latents, traversal.titles))
    ]
    _, steps, _, height, width = traversal.tiles(0).shape
    template = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        name=name,
        latents=latents,
        row_names=traversal.row_names,
        steps=steps,
        reach=REACH,
        aspect=width / height,
        spectrum=_data_uri(render(spectrum_figure(*summary.curves(), pinned)), "png"),
        check=check,
        charts={title: _data_uri(render(figure), "png") for title, figure in check_figures(check).items()}
        if check
        else {},
        settings=settings,
        command=command,
    )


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
