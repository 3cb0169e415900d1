"""What all figures share: tiles, mosaics, users' text kept as text, and saving."""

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

DPI = 150
TILE, MARGIN = 0.7, 0.2  # inches
FORMATS = ("png", "pdf", "svg", "jpg")
MAX_ACROSS = 4
BAR_HEIGHT, MAX_BARS = 33, 32

MAX_LABEL = 24
KEY = "row-names.txt"
LATIN = 0x24F  # the last code point of the Latin alphabets

# Matplotlib's ten and their paler twins. Its two greys give way to others, since grey stands for no colour at all.
COLOURS = [
    {14: "#393b79", 15: "#e7ba52"}.get(i, to_hex(colormaps["tab20"](i))) for i in (*range(0, 20, 2), *range(1, 20, 2))
]
GREY = "#c8c8c8"


class Picture(Figure):
    """A figure that a notebook shows without pyplot."""

    def _repr_png_(self) -> bytes:
        return render(self)


class Chart(Picture):
    """A figure with the table that it is drawn from, which is saved beside it."""

    def __init__(self, table: pd.DataFrame, **layout: Any) -> None:
        super().__init__(**layout)
        self.table = table


def as_tiles(items: np.ndarray) -> np.ndarray:
    """Grey or colour pictures. Other channels go side by side, and vectors become bars about the batch's mean."""
    if items.ndim == 4 and items.shape[1] in (1, 3):
        return items
    if items.ndim == 4:
        return _side_by_side(items)
    values = (items - items.mean(0))[:, :MAX_BARS]
    heights = values / max(np.abs(values).max(), 1e-12)
    levels = np.linspace(1, -1, BAR_HEIGHT)[:, None]
    filled = (levels * heights[:, None] >= 0) & (np.abs(levels) <= np.abs(heights[:, None]))
    return filled.repeat(max(1, MAX_BARS // values.shape[1]), 2)[:, None].astype(np.float32)


def tile_rows(rows: list[Tensor], side: float = math.inf) -> np.ndarray:
    """Items as tiles (rows, columns, C, H, W), whose shorter side is at most `side`. A short row ends in blanks."""
    tiles = torch.from_numpy(as_tiles(torch.cat(rows).numpy())).float()
    if (zoom := side / min(tiles.shape[2:])) < 1:
        tiles = functional.interpolate(tiles, scale_factor=zoom, mode="area")
    return pad_sequence(list(tiles.split(list(map(len, rows)))), batch_first=True, padding_value=0.25).numpy()


def _side_by_side(images: np.ndarray) -> np.ndarray:
    """The channels as one grey picture, in lines of at most four, with a light edge that keeps items apart."""
    count, channels, height, width = images.shape
    down = -(-channels // MAX_ACROSS)
    across, peak = -(-channels // down), images.max()
    padded = np.pad(images, [(0, 0), (0, down * across - channels), (0, 1), (0, 1)], constant_values=0.25 * peak)
    picture = (
        padded.reshape(count, down, across, height + 1, width + 1)
        .swapaxes(2, 3)
        .reshape(count, 1, down * (height + 1), -1)
    )
    picture[..., -1, :] = picture[..., -1] = peak
    return picture


def mosaic(tiles: np.ndarray, gap: int = 1) -> np.ndarray:
    """Tiles (rows, columns, C, H, W) as one RGB picture in [0, 1], with grey lines between them."""
    rows, columns, channels, height, width = tiles.shape
    padded = np.pad(tiles.clip(0, 1), [(0, 0)] * 3 + [(0, gap)] * 2, constant_values=0.25)
    picture = padded.transpose(0, 3, 1, 4, 2).reshape(rows * (height + gap), columns * (width + gap), channels)
    return picture[: len(picture) - gap, : picture.shape[1] - gap].repeat(3 // channels, 2)


def as_image(picture: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(picture * 255).astype(np.uint8))


def show_mosaic(axes: Axes, picture: np.ndarray, row_names: list[str], column_names: list[str]) -> None:
    axes.imshow(
        np.asarray(as_image(picture)),
        interpolation="none",
        extent=(-0.5, len(column_names) - 0.5, len(row_names) - 0.5, -0.5),
    )
    axes.set_aspect(picture.shape[0] / len(row_names) / (picture.shape[1] / len(column_names)))
    labels = [plain(label, MAX_LABEL) for label in row_names]
    axes.set_yticks(range(len(labels)), labels, fontfamily=fonts_for("".join(labels)))
    axes.set_xticks(range(len(column_names)), column_names)
    axes.tick_params(length=0, labelsize=9)
    axes.set_frame_on(False)


def set_title(axes: Axes, title: str, fontsize: float, most: int = 80) -> None:
    """A title of over `most` characters gets smaller, and then takes two lines."""
    title = " ".join(title.split())
    lines = textwrap.wrap(title, int(1.4 * most), max_lines=2, placeholder="...")
    text, scale = "\n".join(plain(line, 2 * most) for line in lines), max(0.72, most / max(len(title), most))
    axes.set_title(text, y=1, pad=4, fontsize=scale * fontsize, fontfamily=fonts_for(text))


def tile_figure(
    tiles: np.ndarray, row_names: list[str], title: str, column_names: list[str] | None = None, tile: float = TILE
) -> Figure:
    rows, columns, _, height, width = tiles.shape
    side = tile * min(max(1, width / height), 4) ** 0.8
    left, wide, tall = MARGIN + label_width(row_names), side * columns, side * rows * min(height / width, 3)
    size = (max(4.5, left + wide + MARGIN), tall + 4 * MARGIN)
    figure = Picture(figsize=size)
    left += (size[0] - left - wide - MARGIN) / 2
    axes = figure.add_axes((left / size[0], 1.6 * MARGIN / size[1], wide / size[0], tall / size[1]))
    show_mosaic(axes, mosaic(tiles), row_names, column_names or [""] * columns)
    set_title(axes, title, fontsize=11, most=int(10 * size[0]))
    return figure


def render(figure: Figure, kind: str = "png") -> bytes:
    """A figure without a layout engine has been laid out by hand, and is drawn only once."""
    buffer, bounds = io.BytesIO(), "tight" if figure.get_layout_engine() else None
    dpi = DPI * (2 if figure.get_figwidth() < 4 else 1)
    undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(kind)
    # Journals want real text, and no Type 3 fonts. The salt gives the same file each time.
    with rc_context({"pdf.fonttype": 42, "svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(buffer, format=kind, dpi=dpi, bbox_inches=bounds, pad_inches=0.08, metadata=undated)
    return buffer.getvalue()


class Panel(NamedTuple):
    """A mosaic with its words. `draw_inset` fills the small axes beside it."""

    picture: np.ndarray
    title: str
    caption: str
    draw_inset: Callable[[Axes], None] | None


def with_each(figure: Figure, panels: Iterable[Panel], most: int) -> list[Image.Image]:
    """A figure of one panel, with each of these in its place in turn. The rest is drawn once, to save seconds."""
    canvas, (axes, *insets), pictures = FigureCanvasAgg(figure), figure.axes, []
    for inset in insets:
        inset.set_animated(True)  # which leaves it out of the blank
    axes.set_title("", y=1)
    axes.xaxis.label.set_text("")
    axes.images[0].set_visible(False)
    canvas.draw()
    blank = canvas.copy_from_bbox(figure.bbox)
    left, bottom, right, top = map(round, axes.bbox.extents)
    for picture, title, caption, draw_inset in panels:
        canvas.restore_region(blank)
        set_title(axes, title, fontsize=11, most=most)
        axes.xaxis.label.set_text(caption)
        axes.draw_artist(axes.title)
        axes.draw_artist(axes.xaxis.label)
        if draw_inset:
            for earlier in (*insets[0].images, *insets[0].collections):
                earlier.remove()
            draw_inset(insets[0])
            figure.draw_artist(insets[0])
        page = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
        page.paste(
            as_image(picture).resize((right - left, top - bottom), Image.Resampling.NEAREST), (left, page.height - top)
        )
        pictures.append(page)
    return pictures


def drawn(figure: Figure) -> Image.Image:
    figure.set_dpi(DPI)
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    return Image.frombytes("RGBA", size, pixels).convert("RGB")


def tiled(pictures: list[Image.Image], columns: int) -> Image.Image:
    (width, height), columns = pictures[0].size, min(columns, len(pictures))
    sheet = Image.new("RGB", (width * columns, height * -(-len(pictures) // columns)), "white")
    for place, picture in enumerate(pictures):
        sheet.paste(picture, (place % columns * width, place // columns * height))
    return sheet


def png_bytes(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=1, dpi=(DPI, DPI))
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> Path:
    kind = path.suffix[1:].lower()
    require_choice("picture format", kind, FORMATS)
    write_bytes(path, render(figure, kind))
    return path


def rendered(figures: Mapping[str, Figure], kind: str) -> dict[str, bytes]:
    """By their file names."""
    require_choice("picture format", kind, FORMATS)
    return {f"{name}.{kind}": render(figure, kind) for name, figure in figures.items()}


def save_chart(figure: Figure, path: Path) -> list[Path]:
    """The picture, and its numbers beside it."""
    return [
        save(figure, path),
        *([write_csv(path.with_suffix(".csv"), figure.table)] if isinstance(figure, Chart) else []),
    ]


def plain(text: str, most: int) -> str:
    """Safe from Matplotlib's maths parser, and short enough to fit."""
    text = " ".join(text.split())
    return (text if len(text) <= most else text[: most - 3] + "...").replace("$", r"\$")


def text_style(text: str, points: float, key: str = "s", most: int = 80) -> dict[str, Any]:
    """Users' text, line by line, as the arguments with which Matplotlib draws it."""
    lines = "\n".join(plain(line, most) for line in text.splitlines())
    return {key: lines, "fontsize": points, "fontfamily": fonts_for(lines)}


def fonts_for(text: str) -> list[str]:
    """Matplotlib takes each character from the first of these that has it. Its Last Resort would claim them all."""
    others = {font.name for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)}
    return ["sans-serif", *([] if text.isascii() else sorted(name for name in others if "Last Resort" not in name))]


def label_width(names: Sequence[str], points: float = 9) -> float:
    """The inches that the widest of these row labels takes."""
    labels = [plain(label, MAX_LABEL) for label in names]
    font = font_manager.FontProperties(family=fonts_for("".join(labels)), size=points)
    return max(text_to_path.get_text_width_height_descent(label, font, False)[0] for label in labels) / 72


def save_key(names: Sequence[str], folder: Path) -> list[Path]:
    """List the rows whose names a machine's fonts may not draw."""
    lines = [f"#{row}: {name}\n" for row, name in enumerate(names, 1) if any(ord(letter) > LATIN for letter in name)]
    if not lines:
        return []
    write_bytes(folder / KEY, "".join(lines).encode(errors="replace"))
    return [folder / KEY]
