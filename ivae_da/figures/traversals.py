"""Latent traversals, as in the paper's Figs. 5-10."""

import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ivae_da.errors import require_choice
from ivae_da.figures.canvas import (
    DPI,
    as_image,
    as_tiles,
    mosaic,
    png_bytes,
    render,
    set_title,
    show_mosaic,
    tiled,
    with_each,
)
from ivae_da.figures.text import label_width, save_key
from ivae_da.files import write_bytes
from ivae_da.identify.factors import STRONG, FactorMatch

STEPS = 9
REACH = 2.0
PER_SHEET = 4
PANEL, RIGHT, ABOVE, BELOW = 4.0, 0.15, 0.36, 0.52  # a panel's width and margins, in inches
MAX_TITLE = 48
GIF_WIDTH = 1200


@dataclass
class Traversal:
    """`items` is shaped (latents, rows, steps, ...), with steps from -2 to +2 standard deviations.

    `latents` count from 0; titles and file names count from 1.
    """

    items: np.ndarray
    latents: list[int]
    titles: list[str]
    row_names: list[str]

    def tiles(self, position: int) -> np.ndarray:
        """One latent's pictures, shaped (rows, steps, C, H, W)."""
        items = self.items[position]
        tiles = as_tiles(items.reshape(-1, *items.shape[2:]))
        return tiles.reshape(*items.shape[:2], *tiles.shape[1:])

    def grid(self, position: int) -> np.ndarray:
        """One latent's RGB picture, whose last column is the absolute difference between -1 and +1."""
        tiles = self.tiles(position)
        quarter = (tiles.shape[1] - 1) // 4
        heat = colormaps["inferno"](np.abs(tiles[:, quarter] - tiles[:, -1 - quarter]).mean(1))
        colour = tiles.repeat(3 // tiles.shape[2], 2)
        return mosaic(np.concatenate([colour, heat[..., :3].transpose(0, 3, 1, 2)[:, None]], 1, dtype=tiles.dtype))

    def figure(self, positions: range) -> Figure:
        """The panels are placed by hand, since Matplotlib's layout engines take most of a second a sheet."""
        steps = np.linspace(-REACH, REACH, self.items.shape[2])
        names = [f"{step:+g}".replace("+0", "0") if step % 1 == 0 else "" for step in steps] + ["diff."]
        grids = [self.grid(position) for position in positions]
        left = RIGHT + label_width(self.row_names)
        tall = PANEL * min(grids[0].shape[0] / grids[0].shape[1], 8)
        columns, rows = min(2, len(grids)), math.ceil(len(grids) / 2)
        width, height = left + PANEL + RIGHT, BELOW + tall + ABOVE
        figure = Figure(figsize=(width * columns, height * rows), dpi=DPI)
        for place, (position, grid) in enumerate(zip(positions, grids)):
            x, y = place % 2 * width + left, (rows - 1 - place // 2) * height + BELOW
            axes = figure.add_axes(
                (x / width / columns, y / height / rows, PANEL / width / columns, tall / height / rows)
            )
            show_mosaic(axes, grid, self.row_names, names)
            set_title(axes, self.titles[position], fontsize=11, most=MAX_TITLE)
            axes.set_xlabel("standard deviations from the row's start", fontsize=9)
        return figure

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write a file for each latent and sheets of four (`png`, `pdf`), or one animation (`gif`)."""
        require_choice("format", kind, ("png", "pdf", "gif"))
        folder, count = Path(folder), len(self.latents)
        if kind == "gif":
            write_bytes(folder / "traversals.gif", self._animation())
            return [folder / "traversals.gif"]
        sheets = [range(start, min(start + PER_SHEET, count)) for start in range(0, count, PER_SHEET)]
        panels = [range(position, position + 1) for position in range(count)]
        if kind == "pdf":
            contents = [render(self.figure(positions), kind) for positions in sheets + panels]
        else:  # each panel is drawn once
            pictures = with_each(self.figure(panels[0]), zip(map(self.grid, range(count)), self.titles), MAX_TITLE)
            contents = [png_bytes(tiled([pictures[i] for i in positions], 2)) for positions in sheets + panels]
        names = [f"sheet-{i + 1}" for i in range(len(sheets))] + [f"latent-{i + 1:02d}" for i in self.latents]
        paths = [folder / f"{name}.{kind}" for name in names]
        for path, content in zip(paths, contents):
            write_bytes(path, content)
        return paths + save_key(self.row_names, folder)

    def _animation(self) -> bytes:
        """A line for each latent and a column for each row name, sweeping there and back."""
        tiles = np.stack([self.tiles(position) for position in range(len(self.latents))])
        font, margin = ImageFont.load_default(14), 240
        frames = []
        for step in range(tiles.shape[2]):
            picture = as_image(mosaic(tiles[:, :, step]))
            zoom = min(max(1, 56 // tiles.shape[-2]), GIF_WIDTH / picture.width)
            picture = picture.resize(
                (round(picture.width * zoom), round(picture.height * zoom)), Image.Resampling.NEAREST
            )
            frame = Image.new("RGB", (picture.width + margin, picture.height), "white")
            frame.paste(picture, (margin, 0))
            for line, title in enumerate(self.titles):
                middle = (line + 0.5) * picture.height / len(self.titles)
                ImageDraw.Draw(frame).text((6, middle), " ".join(title.split())[:34], "black", font, anchor="lm")
            frames.append(frame)
        buffer = io.BytesIO()
        frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:] + frames[-2:0:-1], duration=110, loop=0)
        return buffer.getvalue()


def traverse(
    decode: Callable[[Tensor], Tensor],
    starts: Tensor,
    stds: Tensor,
    latents: Sequence[int],
    row_names: Sequence[str] = (),
    factors: Sequence[FactorMatch] = (),
    steps: int = STEPS,
    pinned: Mapping[str, int] | None = None,
) -> Traversal:
    """Move each latent in turn away from `starts` (rows, n), in units of `stds` (rows, n)."""
    items = np.empty((len(latents), len(starts), steps, *decode(starts[:1]).shape[1:]), np.float32)
    for grid, latent in zip(items, latents):
        z = starts[:, None].repeat(1, steps, 1)
        z[:, :, latent] += stds[:, latent, None] * torch.linspace(-REACH, REACH, steps)
        grid[:] = decode(z.flatten(0, 1)).view(grid.shape).numpy()
    strong = [match for match in factors if abs(match.correlation) >= STRONG]
    names = [(place, name) for name, place in (pinned or {}).items()]
    names += [(match.latent, f"{match.factor} (r = {match.correlation:+.2f})") for match in strong]
    about = {latent: ", ".join(name for place, name in names if place == latent) for latent in latents}
    titles = [f"Latent {latent + 1}" + (f": {about[latent]}" if about[latent] else "") for latent in latents]
    return Traversal(items, list(latents), titles, list(row_names) or [""] * len(starts))
