"""The grid that papers on disentanglement print: one image, with a row for each latent and a column for each step."""

import io
import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont

from ivae_da.errors import require_choice
from ivae_da.figures import canvas
from ivae_da.files import write_bytes

GRID_LATENTS = 10  # that a grid shows by default
GRIDS_ACROSS = 4  # in a figure of several

# Lengths in inches.
TILE_HEIGHT = 0.45
LABEL_ROOM = 2.4
TITLE_HEIGHT = 0.45
CAPTION_HEIGHT = 0.55
LABEL_POINTS = 8

# Lengths in an animation, in pixels.
GIF_MAX_WIDTH = 1200
GIF_TILE_HEIGHT = 56  # small tiles are enlarged up to this
GIF_MARGIN = 8
GIF_LINE_LENGTH = 44  # characters of a title


@dataclass(repr=False)
class Grid:
    """The traversals of one image.

    Attributes:
        tiles: The pictures, shaped (latents, steps, C, H, W).
        titles: A title for each latent.
        step_names: A label for each step.
        caption: What the steps are measured in.
    """

    tiles: np.ndarray
    titles: list[str]
    step_names: list[str]
    caption: str

    def __repr__(self) -> str:
        return f"<Grid: {len(self.titles)} latents, {len(self.step_names)} steps>"

    def _repr_png_(self) -> bytes:
        return canvas.render(self.figure())

    def figure(self) -> Figure:
        """Draw the grid."""
        return grids_figure({"": self})

    def save(self, path: str | Path) -> Path:
        """Write the grid as a .png, .pdf or .svg file, or as a .gif in which the latents move, and return the path."""
        path = Path(path)
        require_choice("picture format", path.suffix[1:].lower(), (*canvas.FORMATS, "gif"))
        if path.suffix.lower() != ".gif":
            return canvas.save(self.figure(), path)
        write_bytes(path, animation(self.tiles[:, None], self.titles, self.caption))
        return path


def grids_figure(grids: Mapping[str, Grid]) -> Figure:
    """Draw grids side by side, each under its name."""
    labels = {
        name: [canvas.lines_within(title, LABEL_ROOM, LABEL_POINTS, canvas.TITLE_LINES) for title in grid.titles]
        for name, grid in grids.items()
    }
    all_lines = [line for titles in labels.values() for lines in titles for line in lines]
    left = canvas.MARGIN + max(canvas.text_width(line, LABEL_POINTS) for line in all_lines)
    sizes = {name: _size_of(grid) for name, grid in grids.items()}
    cell_width = left + max(width for width, _ in sizes.values()) + canvas.MARGIN
    top = TITLE_HEIGHT if any(grids) else canvas.MARGIN / 2
    cell_height = CAPTION_HEIGHT + max(height for _, height in sizes.values()) + top
    down = math.ceil(len(grids) / GRIDS_ACROSS)
    across = math.ceil(len(grids) / down)

    figure = canvas.Picture(figsize=(cell_width * across, cell_height * down))
    for place, (name, grid) in enumerate(grids.items()):
        line, column = divmod(place, across)
        width, height = sizes[name]
        bottom = cell_height * (down - line) - top - height
        axes = canvas.add_axes_in_inches(figure, cell_width * column + left, bottom, width, height)
        canvas.show_mosaic(axes, canvas.mosaic(grid.tiles), [""] * len(grid.titles), grid.step_names)
        texts = ["\n".join(lines) for lines in labels[name]]
        axes.set_yticklabels(texts, fontsize=LABEL_POINTS, linespacing=1, fontfamily=canvas.fonts_for("".join(texts)))
        axes.set_xlabel("\n".join(canvas.lines_within(grid.caption, width, LABEL_POINTS, 2)), fontsize=LABEL_POINTS)
        canvas.set_title(axes, name, fontsize=11, room=width)
    return figure


def _size_of(grid: Grid) -> tuple[float, float]:
    """Return the width and the height of a grid's pictures, in inches."""
    latents, steps, _, height, width = grid.tiles.shape
    return TILE_HEIGHT * steps * (width + 1) / (height + 1), TILE_HEIGHT * latents


def grids_animation(grids: Mapping[str, Grid]) -> bytes:
    """Return a GIF with a line for each of these grids, whose tiles have one size, and a column for each latent."""
    most = max(len(grid.tiles) for grid in grids.values())
    padded = [
        np.pad(grid.tiles, [(0, most - len(grid.tiles)), *[(0, 0)] * 4], constant_values=canvas.BLANK_LEVEL)
        for grid in grids.values()
    ]
    return animation(np.stack(padded), list(grids), f"latents 1 to {most}, from left to right")


def animation(tiles: np.ndarray, titles: list[str], caption: str = "") -> bytes:
    """Return a GIF of tiles (lines, columns, steps, C, H, W) that sweep there and back, with a title for each line."""
    font = ImageFont.load_default(14)
    texts = [textwrap.fill(title, GIF_LINE_LENGTH, max_lines=canvas.TITLE_LINES, placeholder="...") for title in titles]
    left = 2 * GIF_MARGIN + round(max(font.getlength(line) for text in texts for line in text.split("\n")))
    pictures = [canvas.as_image(canvas.mosaic(tiles[:, :, step])) for step in range(tiles.shape[2])]
    zoom = min(math.ceil(GIF_TILE_HEIGHT / tiles.shape[-2]), GIF_MAX_WIDTH / pictures[0].width)
    width, height = (round(side * zoom) for side in pictures[0].size)

    page_width = max(left + width, 2 * GIF_MARGIN + round(font.getlength(caption)))
    page = Image.new("RGB", (page_width, height + (4 * GIF_MARGIN if caption else 0)), "white")
    pen = ImageDraw.Draw(page)
    for line, text in enumerate(texts):
        pen.text((GIF_MARGIN, (line + 0.5) * height / len(texts)), text, "black", font, anchor="lm", spacing=1)
    pen.text((GIF_MARGIN, height + GIF_MARGIN), caption, "black", font)

    frames = [page.copy() for _ in pictures]
    for frame, picture in zip(frames, pictures):
        frame.paste(picture.resize((width, height), Image.Resampling.NEAREST), (left, 0))
    there, back = frames[1:], frames[-2:0:-1]
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=there + back, duration=110, loop=0)
    return buffer.getvalue()
