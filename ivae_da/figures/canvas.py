"""What all figures share: tiles and mosaics, drawing the user's text safely, and saving.

A *tile* is the picture of one item, with one or three channels. A *mosaic* is a grid of tiles as one RGB picture.
"""

import io
import math
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib import colormaps, font_manager, rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.textpath import text_to_path
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ivae_da.errors import require_choice
from ivae_da.files import write_bytes, write_csv

FORMATS = ("png", "pdf", "svg", "jpg")
DPI = 150
POINTS_PER_INCH = 72
NARROW_FIGURE = 4  # inches; a narrower figure is saved at twice the resolution
TILE = 0.7  # inches, the side of a tile
MARGIN = 0.2  # inches

BLANK_LEVEL = 0.25  # the grey between tiles, and of a missing tile
MAX_CHANNELS_ACROSS = 4  # in the tile of an image that is neither grey nor RGB
MAX_BARS = 32  # the most columns of a vector that its tile shows
BAR_HEIGHT = 33  # pixels; it is odd, so that there is a middle row for zero

MAX_LABEL = 24  # characters
LEAST_TITLE_SCALE = 0.75  # of its font, below which a long title is broken into lines
TITLE_LINES = 3
ROW_KEY_FILE = "row-names.txt"
LAST_LATIN = 0x24F  # the last code point of the Latin alphabets

GREY = "#c8c8c8"  # stands for no colour at all, as for a missing value


def _palette() -> list[str]:
    """Return Matplotlib's ten colours and then their paler twins, with other colours in place of its two greys."""
    colours = [to_hex(colormaps["tab20"](index)) for index in range(20)]
    colours[14:16] = "#393b79", "#e7ba52"
    return colours[0::2] + colours[1::2]


COLOURS = _palette()


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return render(self)


class Chart(Picture):
    """A figure with the table that it is drawn from, which is saved beside it."""

    def __init__(self, table: pd.DataFrame, **layout: Any) -> None:
        super().__init__(**layout)
        self.table = table


# Tiles and mosaics.


def as_tiles(items: np.ndarray) -> np.ndarray:
    """Turn images (N, C, H, W) or vectors (N, D) into tiles (N, 1 or 3, H', W').

    Grey and RGB images stay as they are. Other channels are put side by side, and vectors become bar charts.
    """
    if items.ndim != 4:
        return _as_bars(items)
    if items.shape[1] in (1, 3):
        return items
    return _channels_side_by_side(items)


def _as_bars(vectors: np.ndarray) -> np.ndarray:
    """Draw each vector as bars, which show how far its first columns lie from their means over these vectors."""
    values = (vectors - vectors.mean(0))[:, :MAX_BARS]
    heights = (values / max(np.abs(values).max(), 1e-12))[:, None]
    levels = np.linspace(1, -1, BAR_HEIGHT)[:, None]
    is_filled = (levels * heights >= 0) & (np.abs(levels) <= np.abs(heights))
    bar_width = max(1, MAX_BARS // values.shape[1])
    return is_filled.repeat(bar_width, 2)[:, None].astype(np.float32)


def _channels_side_by_side(images: np.ndarray) -> np.ndarray:
    """Lay out the channels of each image as one grey picture, with a light edge that keeps the images apart."""
    count, channels, height, width = images.shape
    down = math.ceil(channels / MAX_CHANNELS_ACROSS)
    across = math.ceil(channels / down)
    peak = images.max()
    padding = [(0, 0), (0, down * across - channels), (0, 1), (0, 1)]
    padded = np.pad(images, padding, constant_values=BLANK_LEVEL * peak)
    grid = padded.reshape(count, down, across, height + 1, width + 1)
    tiles = grid.swapaxes(2, 3).reshape(count, 1, down * (height + 1), -1)
    tiles[..., -1, :] = peak
    tiles[..., -1] = peak
    return tiles


def as_rgb(tiles: np.ndarray) -> np.ndarray:
    """Give grey tiles (..., 1, H, W) three equal channels. RGB tiles keep theirs."""
    return tiles.repeat(3 // tiles.shape[-3], axis=-3)


def heat_tiles(levels: np.ndarray, colour_map: str) -> np.ndarray:
    """Colour `levels` (..., H, W), which run from 0 to 1, and return RGB tiles (..., 3, H, W)."""
    return np.moveaxis(colormaps[colour_map](levels)[..., :3], -1, -3)


def tile_rows(rows: list[Tensor], side: float = math.inf) -> np.ndarray:
    """Turn rows of items into tiles (rows, columns, C, H, W), shrunk until their shorter side is at most `side`.

    A short row ends in blank tiles.
    """
    tiles = torch.from_numpy(as_tiles(torch.cat(rows).numpy())).float()
    zoom = side / min(tiles.shape[2:])
    if zoom < 1:
        tiles = functional.interpolate(tiles, scale_factor=zoom, mode="area")
    in_rows = list(tiles.split([len(row) for row in rows]))
    return pad_sequence(in_rows, batch_first=True, padding_value=BLANK_LEVEL).numpy()


def mosaic(tiles: np.ndarray, gap: int = 1) -> np.ndarray:
    """Join tiles (rows, columns, C, H, W) into one picture (H', W', 3) in [0, 1], with grey lines between them."""
    rows, columns, channels, height, width = tiles.shape
    padded = np.pad(tiles.clip(0, 1), [(0, 0), (0, 0), (0, 0), (0, gap), (0, gap)], constant_values=BLANK_LEVEL)
    picture = padded.transpose(0, 3, 1, 4, 2).reshape(rows * (height + gap), columns * (width + gap), channels)
    without_last_gaps = picture[: len(picture) - gap, : picture.shape[1] - gap]
    return without_last_gaps.repeat(3 // channels, 2)


def as_image(picture: np.ndarray) -> Image.Image:
    """Turn a picture (H, W, 3) in [0, 1] into an 8-bit image."""
    return Image.fromarray(np.rint(picture * 255).astype(np.uint8))


def show_mosaic(axes: Axes, picture: np.ndarray, row_names: list[str], column_names: list[str]) -> None:
    """Draw a mosaic (H, W, 3) on the axes, with a label for each of its rows and columns."""
    rows, columns = len(row_names), len(column_names)
    axes.imshow(np.asarray(as_image(picture)), interpolation="none", extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
    axes.set_aspect(picture.shape[0] / rows / (picture.shape[1] / columns))
    labels = [plain(name, MAX_LABEL) for name in row_names]
    axes.set_yticks(range(rows), labels, fontfamily=fonts_for("".join(labels)))
    axes.set_xticks(range(columns), column_names)
    axes.tick_params(length=0, labelsize=9)
    axes.set_frame_on(False)


def tile_figure(
    tiles: np.ndarray, row_names: list[str], title: str, column_names: list[str] | None = None, tile: float = TILE
) -> Figure:
    """Draw tiles (rows, columns, C, H, W) as a labelled figure, in which a square tile is `tile` inches wide."""
    rows, columns, _, pixels_down, pixels_across = tiles.shape
    # All lengths are in inches. A wide tile gets more room, though not in full proportion.
    tile_width = tile * min(max(1, pixels_across / pixels_down), 4) ** 0.8
    mosaic_width = tile_width * columns
    mosaic_height = tile_width * rows * min(pixels_down / pixels_across, 3)
    left = MARGIN + label_width(row_names)
    width = max(4.5, left + mosaic_width + MARGIN)  # the title needs some width too
    height = mosaic_height + 4 * MARGIN
    left += (width - left - mosaic_width - MARGIN) / 2

    figure = Picture(figsize=(width, height))
    axes = add_axes_in_inches(figure, left, 1.6 * MARGIN, mosaic_width, mosaic_height)
    show_mosaic(axes, mosaic(tiles), row_names, column_names or [""] * columns)
    set_title(axes, title, fontsize=11, room=mosaic_width + 2 * (width - left - mosaic_width) - MARGIN)
    return figure


def add_axes_in_inches(figure: Figure, left: float, bottom: float, width: float, height: float) -> Axes:
    """Add axes at a place that is given in inches from the figure's lower left corner."""
    across, up = figure.get_size_inches()
    return figure.add_axes((left / across, bottom / up, width / across, height / up))


# The user's text.


def plain(text: str, most: int | None = None) -> str:
    """Return the text on one line, cut to `most` characters, and safe from Matplotlib's parser of maths."""
    text = " ".join(text.split())
    if most and len(text) > most:
        text = text[: most - 3] + "..."
    return text.replace("$", r"\$")


def fonts_for(text: str) -> list[str]:
    """Return font families that can draw the text. Matplotlib takes each character from the first that has it."""
    if text.isascii():
        return ["sans-serif"]
    regular = {font.name for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)}
    # Matplotlib's Last Resort font would claim every character, and draw a box for it.
    return ["sans-serif", *sorted(name for name in regular if "Last Resort" not in name)]


def text_style(text: str, points: float, key: str = "s", most: int = 80) -> dict[str, Any]:
    """Return the keyword arguments with which Matplotlib safely draws the user's text, in lines of `most` characters.

    `key` is the name that the drawing function gives to its text argument.
    """
    lines = "\n".join(plain(line, most) for line in text.splitlines())
    return {key: lines, "fontsize": points, "fontfamily": fonts_for(lines)}


def set_title(axes: Axes, title: str, fontsize: float, room: float) -> None:
    """Give the axes a title that fits into `room` inches: in a smaller font if need be, and then on several lines."""
    title = " ".join(title.split())
    fontsize *= max(LEAST_TITLE_SCALE, room / max(room, text_width(plain(title), fontsize)))
    lines = lines_within(title, room, fontsize, TITLE_LINES)
    # Lines beyond the second would leave the room above the axes, so the font shrinks with them.
    fontsize *= min(1, 2 / max(len(lines), 1))
    text = "\n".join(lines)
    axes.set_title(text, y=1, pad=4, fontsize=fontsize, fontfamily=fonts_for(text), linespacing=1.1)


def lines_within(text: str, room: float, points: float, most_lines: int) -> list[str]:
    """Break the text into `plain` lines of at most `room` inches. Only what exceeds `most_lines` is left out."""
    characters = max(len(text), 4)
    while True:
        lines = [plain(line) for line in textwrap.wrap(text, characters, max_lines=most_lines, placeholder="...")]
        widest = max((text_width(line, points) for line in lines), default=0)
        if widest <= room * (1 + 1e-6) or characters == 4:
            return lines
        characters = max(4, min(characters - 1, int(characters * room / widest)))


def text_width(line: str, points: float) -> float:
    """Return the width in inches of one line of text."""
    font = font_manager.FontProperties(family=fonts_for(line), size=points)
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] / POINTS_PER_INCH


def label_width(names: Sequence[str], points: float = 9) -> float:
    """Return the width in inches of the widest of these row labels."""
    return max(text_width(plain(name, MAX_LABEL), points) for name in names)


# Figures as pixels.


def drawn(figure: Figure) -> Image.Image:
    """Draw a figure as an RGB image."""
    figure.set_dpi(DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    return Image.frombytes("RGBA", size, pixels).convert("RGB")


class Panel(NamedTuple):
    """A mosaic (H, W, 3) with its title and caption. `draw_inset` fills the small axes beside it."""

    picture: np.ndarray
    title: str
    caption: str
    draw_inset: Callable[[Axes], None] | None


def drawn_in_turn(figure: Figure, panels: Iterable[Panel], room: float) -> list[Image.Image]:
    """Draw a figure of one panel once for each of `panels`, which take that panel's place in turn.

    What they share, such as the labels, is drawn only once, which saves seconds. `room` is passed to `set_title`.
    """
    canvas = FigureCanvasAgg(figure)
    axes, *insets = figure.axes
    for inset in insets:
        inset.set_animated(True)  # which leaves it out of the background
    axes.set_title("", y=1)
    axes.xaxis.label.set_text("")
    axes.images[0].set_visible(False)
    canvas.draw()
    background = canvas.copy_from_bbox(figure.bbox)
    left, bottom, right, top = map(round, axes.bbox.extents)

    pages = []
    for panel in panels:
        canvas.restore_region(background)
        set_title(axes, panel.title, fontsize=11, room=room)
        axes.xaxis.label.set_text(panel.caption)
        axes.draw_artist(axes.title)
        axes.draw_artist(axes.xaxis.label)
        if panel.draw_inset:
            for earlier in (*insets[0].images, *insets[0].collections):
                earlier.remove()
            panel.draw_inset(insets[0])
            figure.draw_artist(insets[0])
        page = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        enlarged = as_image(panel.picture).resize((right - left, top - bottom), Image.Resampling.NEAREST)
        page.paste(enlarged, (left, page.height - top))
        pages.append(page)
    return pages


def sheet_of(pictures: list[Image.Image], columns: int) -> Image.Image:
    """Paste images of one size onto a white sheet, in lines of `columns`."""
    width, height = pictures[0].size
    columns = min(columns, len(pictures))
    sheet = Image.new("RGB", (width * columns, height * math.ceil(len(pictures) / columns)), "white")
    for place, picture in enumerate(pictures):
        line, column = divmod(place, columns)
        sheet.paste(picture, (column * width, line * height))
    return sheet


# Files.


def png_bytes(picture: Image.Image) -> bytes:
    """Encode an image as PNG, with the quickest compression."""
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1, dpi=(DPI, DPI))
    return buffer.getvalue()


def render(figure: Figure, image_format: str = "png") -> bytes:
    """Return the content of a figure's file. The same figure always gives the same bytes."""
    # Trimming the margins draws a figure twice. One without a layout engine was laid out by hand, and needs none.
    bounds = "tight" if figure.get_layout_engine() else None
    dpi = 2 * DPI if figure.get_figwidth() < NARROW_FIGURE else DPI
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(image_format)
    buffer = io.BytesIO()
    # Journals want real text, and no Type 3 fonts. The fixed salt keeps the ids in an SVG from being random.
    with rc_context({"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(buffer, format=image_format, dpi=dpi, bbox_inches=bounds, pad_inches=0.08, metadata=undated)
    return buffer.getvalue()


def rendered(figures: Mapping[str, Figure], image_format: str) -> dict[str, bytes]:
    """Return the content of each named figure's file, by the file's name."""
    require_choice("picture format", image_format, FORMATS)
    return {f"{name}.{image_format}": render(figure, image_format) for name, figure in figures.items()}


def save(figure: Figure, path: Path) -> Path:
    """Write a figure in the format that the path's suffix names, and return the path."""
    image_format = path.suffix[1:].lower()
    require_choice("picture format", image_format, FORMATS)
    write_bytes(path, render(figure, image_format))
    return path


def save_chart(figure: Figure, path: Path) -> list[Path]:
    """Write a figure, and if it is a `Chart` its table beside it as CSV. Return the paths."""
    paths = [save(figure, path)]
    if isinstance(figure, Chart):
        paths.append(write_csv(path.with_suffix(".csv"), figure.table))
    return paths


def save_key(names: Sequence[str], folder: Path) -> list[Path]:
    """Write a list of the row names that a machine's fonts may not draw. Return its path, if there are such names."""
    lines = [
        f"#{row}: {name}\n" for row, name in enumerate(names, 1) if any(ord(letter) > LAST_LATIN for letter in name)
    ]
    if not lines:
        return []
    write_bytes(folder / ROW_KEY_FILE, "".join(lines).encode(errors="replace"))
    return [folder / ROW_KEY_FILE]
