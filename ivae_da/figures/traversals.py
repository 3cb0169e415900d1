"""Latent traversals, as in the paper's Figs. 5-10."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ivae_da.errors import require_choice
from ivae_da.figures.canvas import as_image, as_tiles, mosaic, save, set_title, show_mosaic
from ivae_da.figures.text import save_key
from ivae_da.files import write_bytes
from ivae_da.identify.factors import STRONG, FactorMatch

STEPS = 9
REACH = 2.0
PER_SHEET = 4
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
        return mosaic(np.concatenate([colour, heat[..., :3].transpose(0, 3, 1, 2)[:, None]], 1))

    def figure(self, positions: range) -> Figure:
        steps = np.linspace(-REACH, REACH, self.items.shape[2])
        names = [f"{step:+g}".replace("+0", "0") if step % 1 == 0 else "" for step in steps] + ["diff."]
        grids = [self.grid(position) for position in positions]
        columns = min(2, len(grids))
        rows = math.ceil(len(grids) / columns)
        height = 4.0 * min(grids[0].shape[0] / grids[0].shape[1], 8) + 0.9
        figure = Figure(figsize=(4.6 * columns, height * rows), layout="compressed")
        for place, (position, grid) in enumerate(zip(positions, grids), 1):
            axes = figure.add_subplot(rows, columns, place)
            show_mosaic(axes, grid, self.row_names, names)
            set_title(axes, self.titles[position], fontsize=11)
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
        named = {f"sheet-{number}": positions for number, positions in enumerate(sheets, 1)}
        named |= {f"latent-{latent + 1:02d}": range(i, i + 1) for i, latent in enumerate(self.latents)}
        pictures = [save(self.figure(positions), folder / f"{name}.{kind}") for name, positions in named.items()]
        return pictures + save_key(self.row_names, folder)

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
) -> Traversal:
    """Move each latent in turn away from `starts` (rows, n), in units of `stds` (rows, n)."""
    grids = []
    for latent in latents:
        z = starts[:, None].repeat(1, steps, 1)
        z[:, :, latent] += stds[:, latent, None] * torch.linspace(-REACH, REACH, steps)
        grids.append(decode(z.flatten(0, 1)).unflatten(0, z.shape[:2]).numpy())
    strong = [match for match in factors if abs(match.correlation) >= STRONG]
    names = {match.latent: f": {match.factor} (r = {match.correlation:+.2f})" for match in strong}
    titles = [f"Latent {latent + 1}{names.get(latent, '')}" for latent in latents]
    return Traversal(np.stack(grids), list(latents), titles, list(row_names) or [""] * len(starts))
