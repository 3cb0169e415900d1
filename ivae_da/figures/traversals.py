"""Latent traversals, as in the paper's Figs. 5-10. Those of vectors are curves, one for each column."""

import io
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ivae_da.errors import require_choice
from ivae_da.figures import canvas
from ivae_da.figures.canvas import as_image, label_width, mosaic, save_key
from ivae_da.figures.plots import draw_curves, draw_displacement
from ivae_da.files import write_bytes, write_result

STEPS = 9
REACH = 2.0
PER_SHEET = 4
PANEL, RIGHT, ABOVE, BELOW = 4.0, 0.15, 0.36, 0.6  # a panel's width and margins, in inches
PAGE = 10.6  # inches high
CURVES, LEGEND = 8, 1.6
ARROWS = 1.25  # inches, for the picture of a displacement
PAPER_FIGURES = {5: range(2), **{6 + i: range(2 + 4 * i, 6 + 4 * i) for i in range(4)}, 10: range(18, 20)}
MAX_TITLE = 64
FAINTEST = 0.05  # a smaller difference is not scaled up to full brightness

GIF_WIDTH, GIF_MARGIN = 1200, 240


@dataclass(repr=False)
class Traversal:
    """`items` is shaped (latents, rows, steps, ...), with steps from -`reach` to +`reach` standard deviations.

    `latents` count from 0; titles and file names count from 1.

    Attributes:
        columns: For vectors, each column's name and standard deviation.
        rows_chosen: Whether the user chose the rows, so that sheets show them all.
        rows_left_out: How many more the whole traversal has.
        displacements: How far a shape latent's last step moves a lattice (2, H, W), in shares of the sides.
        magnified: By how much the steps of those latents are lengthened.
        is_real: Whether the pictures are means of real images.
        is_items: Whether they are single real items. A step then stands for the percentile that it has in a Gaussian.
    """

    items: np.ndarray
    latents: list[int]
    titles: list[str]
    row_names: list[str]
    _: KW_ONLY
    reach: float = REACH
    columns: list[tuple[str, float]] = field(default_factory=list)
    rows_chosen: bool = False
    rows_left_out: int = 0
    displacements: dict[int, np.ndarray] = field(default_factory=dict)
    magnified: float = 1.0
    is_real: bool = False
    is_items: bool = False

    def __repr__(self) -> str:
        return "<Traversal: {} latents, {} rows, {} steps>".format(*self.items.shape)

    def _repr_png_(self) -> bytes:
        return canvas.png_bytes(canvas.tiled(self.on_one_page().pictures(), self._across))

    @property
    def is_vectors(self) -> bool:
        return self.items.ndim == 4

    @property
    def _across(self) -> int:
        """Panels in a sheet's line. Channels that stand side by side need all of its width."""
        return 2 if self.is_vectors or self.items.shape[3] in (1, 3) else 1

    @property
    def _panel_width(self) -> float:
        return 2 * PANEL / self._across

    @property
    def steps(self) -> np.ndarray:
        return np.linspace(-self.reach, self.reach, self.items.shape[2])

    def tiles(self, position: int) -> np.ndarray:
        """One latent's pictures, shaped (rows, steps, C, H, W)."""
        items = self.items[position]
        tiles = canvas.as_tiles(items.reshape(-1, *items.shape[2:]))
        return tiles.reshape(*items.shape[:2], *tiles.shape[1:])

    def difference(self, position: int) -> np.ndarray:
        """The absolute difference (rows, H, W) between the steps that lie halfway to either end."""
        tiles = self.tiles(position)
        quarter = (tiles.shape[1] - 1) // 4
        return np.abs(tiles[:, quarter] - tiles[:, -1 - quarter]).mean(1)

    def grid(self, position: int) -> np.ndarray:
        """One latent's RGB picture, whose last column is the difference, scaled to its peak."""
        tiles, difference = self.tiles(position), self.difference(position)
        if self.is_items:  # which differ everywhere
            return mosaic(tiles)
        heat = colormaps["inferno"](difference / max(difference.max(), FAINTEST))[..., :3].transpose(0, 3, 1, 2)
        return canvas.mosaic(
            np.concatenate([tiles.repeat(3 // tiles.shape[2], 2), heat[:, None]], 1, dtype=tiles.dtype)
        )

    def column_changes(self, position: int) -> list[tuple[str, np.ndarray]]:
        """The columns that move most, each with its mean change at every step, in its own standard deviations."""
        if not self.columns:
            return []
        (names, stds), items = zip(*self.columns), self.items[position]
        changes = (items - items[:, items.shape[1] // 2, None]).mean(0) / np.where(np.array(stds) > 0, stds, np.inf)
        return [(names[i], changes[:, i]) for i in np.argsort(-np.ptp(changes, axis=0), kind="stable")[:CURVES]]

    def on_one_page(self) -> "Traversal":
        """With as many rows, evenly spaced, as fit a sheet of one page."""
        rows, steps, _, height, width = self.tiles(0).shape
        tallest = PAGE * self._across / PER_SHEET - ABOVE - BELOW
        fitting = max(1, int(tallest / self._panel_width * (steps + 1) * (width + 1) / (height + 1)))
        if self.rows_chosen or self.is_vectors or rows <= fitting:
            return self
        kept = evenly_spaced(rows, fitting)
        names = [self.row_names[row] for row in kept]
        return replace(self, items=self.items[:, kept], row_names=names, rows_left_out=rows - fitting)

    def figure(self, positions: range) -> Figure:
        """The panels are placed by hand, since Matplotlib's layout engines take most of a second a sheet."""
        height, width, _ = self.grid(positions[0]).shape
        across, wide = self._across, self._panel_width
        left, right, tall = RIGHT + label_width(self.row_names), RIGHT, wide * min(height / width, 8)
        right += ARROWS if self.displacements else 0
        if self.columns:
            left, right, tall = 4 * RIGHT, LEGEND, 0.6 * PANEL
        columns, rows = min(across, len(positions)), math.ceil(len(positions) / across)
        cell = np.array([left + wide + right, BELOW + tall + ABOVE])
        size = cell * (columns, rows)
        figure = Figure(figsize=tuple(size), dpi=canvas.DPI)
        labels = [f"{step:+g}".replace("+0", "0") if self._is_labelled(i) else "" for i, step in enumerate(self.steps)]
        columns_of_items = [f"{NormalDist().cdf(step):.0%}" * bool(label) for step, label in zip(self.steps, labels)]
        labels = columns_of_items if self.is_items else [*labels, "diff."]
        for place, position in enumerate(positions):
            corner, panel = cell * (place % across, rows - 1 - place // across) + (left, BELOW), self._panel(position)
            axes = figure.add_axes((*(corner / size), wide / size[0], tall / size[1]))
            if self.columns:
                draw_curves(axes, self.steps, self.column_changes(position))
            else:
                canvas.show_mosaic(axes, panel.picture, self.row_names, labels)
            if panel.draw_inset:
                side = min(ARROWS - RIGHT, tall)
                inset = corner + np.array([wide + RIGHT, tall - side])
                panel.draw_inset(figure.add_axes((*(inset / size), *(side / size))))
            canvas.set_title(axes, panel.title, fontsize=11, most=MAX_TITLE)
            axes.set_xlabel(panel.caption, fontsize=8)
        return figure

    def _panel(self, position: int) -> canvas.Panel:
        arrows = None
        if (moved := self.displacements.get(self.latents[position])) is not None:
            still = self.tiles(position)[:, len(self.steps) // 2].mean(0)
            arrows = partial(draw_displacement, field=moved, picture=still, reach=self.reach)
        return canvas.Panel(self.grid(position), self.titles[position], self._caption(position), arrows)

    def _is_labelled(self, step: int) -> bool:
        return step % ((len(self.steps) - 1) // 4) == 0

    def _caption(self, position: int) -> str:
        if self.is_vectors:
            return "the latent, in standard deviations from its start"
        if self.is_items:
            return "percentile of the latent\nreal items, each as like its row as can be in the other latents"
        rows, is_magnified = len(self.row_names), self.magnified != 1 and self.latents[position] in self.displacements
        notes = [
            *([f"magnified {self.magnified:g} times"] if is_magnified else []),
            *(["means of real images"] if self.is_real else []),
            *([f"{rows} of {rows + self.rows_left_out} rows"] if self.rows_left_out else []),
        ]
        caption = f"standard deviations from the start; diff. peaks at {self.difference(position).max():.2f}"
        return "\n".join(filter(None, [caption, "; ".join(notes)]))

    def pictures(self) -> list[Image.Image]:
        """A labelled picture of each latent."""
        positions = range(len(self.latents))
        if self.columns:
            return [canvas.drawn(self.figure(range(position, position + 1))) for position in positions]
        fullest = max(positions, key=lambda position: self.latents[position] in self.displacements)
        return canvas.with_each(self.figure(range(fullest, fullest + 1)), map(self._panel, positions), MAX_TITLE)

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write a file for each latent and sheets of four (`png`, `pdf`, `svg`), or one animation (`gif`)."""
        require_choice("format", kind, ("png", "pdf", "svg", "gif"))
        folder, count, page = Path(folder), len(self.latents), self.on_one_page()
        if kind == "gif":
            write_bytes(
                folder / "traversals.gif", animation(np.stack(list(map(self.tiles, range(count)))), self.titles)
            )
            return [folder / "traversals.gif"]
        sheets = [range(start, min(start + PER_SHEET, count)) for start in range(0, count, PER_SHEET)]
        if kind != "png":
            figures = [*map(page.figure, sheets), *(self.figure(range(i, i + 1)) for i in range(count))]
            contents = [canvas.render(figure, kind) for figure in figures]
        else:
            whole = self.pictures()
            short = whole if page is self else page.pictures()
            pictures = [*(canvas.tiled(short[sheet.start : sheet.stop], self._across) for sheet in sheets), *whole]
            with ThreadPoolExecutor() as threads:
                contents = list(threads.map(canvas.png_bytes, pictures))
        names = [f"sheet-{i + 1}" for i in range(len(sheets))] + [f"latent-{i + 1:02d}" for i in self.latents]
        files = {f"{name}.{kind}": content for name, content in zip(names, contents)}
        paths = write_result(folder, files, rf"(sheet|latent)-\d+\.{kind}")
        return paths + save_key(self.row_names, folder)

    def save_as_paper(self, folder: Path, kind: str) -> list[Path]:
        """The first 20 latents as the paper's Figs. 5 to 10: two, then four at a time, then two."""
        paths, page = [], self.on_one_page()
        for number, places in PAPER_FIGURES.items():
            if places := range(places.start, min(places.stop, len(self.latents))):
                titles = list(self.titles)
                for place, letter in zip(places, "abcd"):
                    titles[place] = f"({letter}) {titles[place]}"
                arrows = {i: each for i, each in self.displacements.items() if self.latents.index(i) in places}
                figure = replace(page, titles=titles, displacements=arrows).figure(places)
                paths.append(canvas.save(figure, folder / f"figure-{number:02d}.{kind}"))
        return paths

    def numbers(self) -> dict[str, list[Any]]:
        """The columns of a table: for each picture, its mean absolute difference from the middle one of its row."""
        changes = (
            np.abs(self.items - self.items[:, :, len(self.steps) // 2, None]).reshape(*self.items.shape[:3], -1).mean(3)
        )
        rows = [
            (self.latents[i] + 1, self.titles[i], self.row_names[row], self.steps[step], changes[i, row, step])
            for i, row, step in np.ndindex(changes.shape)
        ]
        return dict(zip(("latent", "title", "row", "step", "change"), map(list, zip(*rows))))


def evenly_spaced(count: int, wanted: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, wanted)).round().astype(int).tolist()


def sweep(
    decode: Callable[[Tensor], Tensor],
    starts: Tensor,
    stds: Tensor,
    latents: Sequence[int],
    steps: int = STEPS,
    reach: float = REACH,
) -> np.ndarray:
    """A traversal's items: each latent in turn moves away from `starts` (rows, n), in units of `stds` (rows, n)."""
    items = np.empty((len(latents), len(starts), steps, *decode(starts[:1]).shape[1:]), np.float32)
    for grid, latent in zip(items, latents):
        z = starts[:, None].repeat(1, steps, 1)
        z[:, :, latent] += stds[:, latent, None] * torch.linspace(-reach, reach, steps)
        grid[:] = decode(z.flatten(0, 1)).view(grid.shape).numpy()
    return items


def animation(tiles: np.ndarray, titles: list[str]) -> bytes:
    """For tiles (latents, rows, steps, C, H, W): a line for each latent, sweeping there and back."""
    font, frames = ImageFont.load_default(14), []
    for step in range(tiles.shape[2]):
        picture = as_image(mosaic(tiles[:, :, step]))
        zoom = min(max(1, 56 // tiles.shape[-2]), GIF_WIDTH / picture.width)
        picture = picture.resize((round(picture.width * zoom), round(picture.height * zoom)), Image.Resampling.NEAREST)
        frame = Image.new("RGB", (picture.width + GIF_MARGIN, picture.height), "white")
        frame.paste(picture, (GIF_MARGIN, 0))
        for line, title in enumerate(titles):
            middle = (line + 0.5) * picture.height / len(titles)
            ImageDraw.Draw(frame).text((6, middle), " ".join(title.split())[:34], "black", font, anchor="lm")
        frames.append(frame)
    buffer = io.BytesIO()
    frames[0].save(buffer, "GIF", save_all=True, append_images=frames[1:] + frames[-2:0:-1], duration=110, loop=0)
    return buffer.getvalue()
