"""What all figures share: tiles, mosaics and saving."""

import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from ivae_da.errors import require_choice
from ivae_da.figures.text import MAX_LABEL, fonts_for, plain, row_labels
from ivae_da.files import write_bytes

DPI = 150
FORMATS = ("png", "pdf", "svg", "jpg")
BAR_HEIGHT, MAX_BARS = 33, 32


def as_tiles(items: np.ndarray) -> np.ndarray:
    """Images stay as they are. Vectors (N, D) become bar charts of their first values, about the batch's mean."""
    if items.ndim == 4:
        return items
    values = (items - items.mean(0))[:, :MAX_BARS]
    heights = values / max(np.abs(values).max(), 1e-12)
    levels = np.linspace(1, -1, BAR_HEIGHT)[:, None]
    filled = (levels * heights[:, None] >= 0) & (np.abs(levels) <= np.abs(heights[:, None]))
    return filled.repeat(max(1, MAX_BARS // values.shape[1]), 2)[:, None].astype(np.float32)


def mosaic(tiles: np.ndarray, gap: int = 1) -> np.ndarray:
    """Tiles (rows, columns, C, H, W) as one RGB picture in [0, 1], with grey lines between them."""
    rows, columns, channels, height, width = tiles.shape
    padded = np.pad(tiles.clip(0, 1), [(0, 0)] * 3 + [(0, gap)] * 2, constant_values=0.25)
    picture = padded.transpose(0, 3, 1, 4, 2).reshape(rows * (height + gap), columns * (width + gap), channels)
    return picture[: len(picture) - gap, : picture.shape[1] - gap].repeat(3 // channels, 2)


def as_image(picture: np.ndarray) -> Image.Image:
    return Image.fromarray(np.rint(picture * 255).astype(np.uint8))


def show_mosaic(axes: Axes, picture: np.ndarray, row_names: list[str], column_names: list[str]) -> None:
    axes.imshow(picture, interpolation="none", extent=(-0.5, len(column_names) - 0.5, len(row_names) - 0.5, -0.5))
    axes.set_aspect(picture.shape[0] / len(row_names) / (picture.shape[1] / len(column_names)))
    labels = [plain(label, MAX_LABEL) for label in row_labels(row_names)]
    axes.set_yticks(range(len(labels)), labels, fontfamily=fonts_for("".join(labels)))
    axes.set_xticks(range(len(column_names)), column_names)
    axes.tick_params(length=0, labelsize=9)
    axes.set_frame_on(False)


def set_title(axes: Axes, title: str, fontsize: float, most: int = 80) -> None:
    text = plain(title, most)
    axes.set_title(text, y=1, fontsize=fontsize, fontfamily=fonts_for(text))


def tile_figure(tiles: np.ndarray, row_names: list[str], title: str, column_names: list[str] | None = None) -> Figure:
    rows, columns, _, height, width = tiles.shape
    size = (max(4.5, 0.7 * columns + 1.5), 0.7 * rows * min(height / width, 3) + 0.8)
    figure = Figure(figsize=size, layout="compressed")
    axes = figure.subplots()
    show_mosaic(axes, mosaic(tiles), row_names, column_names or [""] * columns)
    set_title(axes, title, fontsize=11)
    return figure


def render(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=kind, dpi=DPI, bbox_inches="tight", pad_inches=0.08)
    return buffer.getvalue()


def rasterise(figure: Figure) -> Image.Image:
    """The figure as it is laid out, at its own resolution."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def tiled(pictures: list[Image.Image], columns: int) -> Image.Image:
    (width, height), columns = pictures[0].size, min(columns, len(pictures))
    sheet = Image.new("RGB", (width * columns, height * -(-len(pictures) // columns)), "white")
    for place, picture in enumerate(pictures):
        sheet.paste(picture, (place % columns * width, place // columns * height))
    return sheet


def png_bytes(picture: Image.Image) -> bytes:
    buffer = io.BytesIO()
    picture.save(buffer, "PNG", compress_level=2, dpi=(DPI, DPI))
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> Path:
    kind = path.suffix[1:].lower()
    require_choice("picture format", kind, FORMATS)
    write_bytes(path, render(figure, kind))
    return path
