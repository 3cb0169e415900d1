"""Latent traversals, as in the paper's Figs. 5 to 10: what an item looks like while one latent moves.

Each latent gets a *panel*, with a row for each starting point and a column for each step. Four panels make a *sheet*.
The panel of vectors has a curve for each of their columns instead.
"""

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
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from ivae_da.errors import require_choice
from ivae_da.figures import canvas
from ivae_da.figures.grids import Grid, animation
from ivae_da.figures.plots import draw_curves, draw_displacement
from ivae_da.files import write_bytes, write_result

STEPS = 9  # the pictures in a row
REACH = 2.0  # the standard deviations by which a latent moves to each side
PER_SHEET = 4  # panels
MAX_CURVES = 8  # the most columns of vectors that a panel shows
FAINTEST = 0.05  # a smaller difference is not scaled up to full brightness
# The positions of the latents that each of the paper's figures shows.
PAPER_FIGURES = {5: range(2), 6: range(2, 6), 7: range(6, 10), 8: range(10, 14), 9: range(14, 18), 10: range(18, 20)}

# Lengths in inches.
PAGE_HEIGHT = 10.6
PANEL_WIDTH = 4.0
SIDE_MARGIN = 0.15
TITLE_HEIGHT = 0.36
CAPTION_HEIGHT = 0.6
LEGEND_WIDTH = 1.6  # beside the curves of vectors
ARROWS_WIDTH = 1.25  # beside a latent of shape, for the picture of its displacement


@dataclass(repr=False)
class Traversal:
    """Pictures of what some latents do. A method's `position` is a latent's place in `latents`.

    Attributes:
        items: The images or vectors, shaped (latents, rows, steps, ...).
        latents: The latents that move. They count from 0, but from 1 in titles and file names.
        titles: A title for each latent.
        row_names: A name for each starting point.
        reach: The steps run from -`reach` to +`reach` standard deviations.
        columns: For vectors, each column's name and standard deviation.
        rows_chosen: Whether the user chose the rows, so that sheets show them all.
        rows_left_out: How many further rows the whole traversal has.
        displacements: For each latent of shape, how far its last step moves the nodes of a lattice (2, H, W), in
            shares of the sides.
        magnified: The factor by which the steps of those latents are lengthened.
        is_real: Whether the pictures are means of real images.
        is_items: Whether they are single real items. A step then stands for the percentile that it has in a Gaussian.
        is_drawn: Whether they come from a decoder that `train-decoder` made. They look real, so they say that they are
            drawn. The first and the last step then stand for percentiles, and the steps between them are even.
        is_edited: Whether each row is a real image, which that decoder has changed to either side of the middle step.
        unfollowed: The latents that a check has found the drawn pictures not to follow.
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
    is_drawn: bool = False
    is_edited: bool = False
    unfollowed: list[int] = field(default_factory=list)

    def __repr__(self) -> str:
        latents, rows, steps = self.items.shape[:3]
        return f"<Traversal: {latents} latents, {rows} rows, {steps} steps>"

    def _repr_png_(self) -> bytes:
        return canvas.png_bytes(canvas.sheet_of(self.on_one_page().pictures(), self._panels_across))

    @property
    def is_vectors(self) -> bool:
        """Whether the items are vectors, and not images."""
        return self.items.ndim == 4

    @property
    def steps(self) -> np.ndarray:
        """The distance of each step from the start, in standard deviations."""
        return np.linspace(-self.reach, self.reach, self.items.shape[2])

    @property
    def _middle_step(self) -> int:
        return self.items.shape[2] // 2

    @property
    def _quarter(self) -> int:
        """The number of steps in a quarter of a row."""
        return (self.items.shape[2] - 1) // 4

    @property
    def _panels_across(self) -> int:
        """The number of panels in a line of a sheet. Channels that stand side by side need all of its width."""
        return 2 if self.is_vectors or self.items.shape[3] in (1, 3) else 1

    @property
    def _panel_width(self) -> float:
        return 2 * PANEL_WIDTH / self._panels_across

    # As arrays.

    def tiles(self, position: int) -> np.ndarray:
        """Return one latent's pictures, shaped (rows, steps, C, H, W)."""
        items = self.items[position]
        tiles = canvas.as_tiles(items.reshape(-1, *items.shape[2:]))
        return tiles.reshape(*items.shape[:2], *tiles.shape[1:])

    def difference(self, position: int) -> np.ndarray:
        """Return the absolute difference (rows, H, W) between the two steps that lie halfway to either end."""
        tiles = self.tiles(position)
        return np.abs(tiles[:, self._quarter] - tiles[:, -1 - self._quarter]).mean(1)

    def grid(self, position: int) -> np.ndarray:
        """Return one latent's mosaic (H, W, 3). Its last column is the `difference`, scaled to its peak."""
        tiles = self.tiles(position)
        if self.is_items:  # different real items differ everywhere, so their difference says nothing
            return canvas.mosaic(tiles)
        difference = self.difference(position)
        heat = canvas.heat_tiles(difference / max(difference.max(), FAINTEST), "inferno")
        return canvas.mosaic(np.concatenate([canvas.as_rgb(tiles), heat[:, None]], 1, dtype=tiles.dtype))

    def column_changes(self, position: int) -> list[tuple[str, np.ndarray]]:
        """Return the columns of vectors that move most, each with its mean change (steps,) in its own spread."""
        if not self.columns:
            return []
        names, stds = zip(*self.columns)
        scales = np.where(np.array(stds) > 0, stds, np.inf)  # a constant column does not move
        items = self.items[position]
        changes = (items - items[:, self._middle_step, None]).mean(0) / scales
        most_moved = np.argsort(-np.ptp(changes, axis=0), kind="stable")[:MAX_CURVES]
        return [(names[column], changes[:, column]) for column in most_moved]

    def numbers(self) -> dict[str, list[Any]]:
        """Return the columns of a table that has each picture's mean absolute difference from its row's middle one."""
        differences = np.abs(self.items - self.items[:, :, self._middle_step, None])
        changes = differences.reshape(*self.items.shape[:3], -1).mean(3)
        positions, rows, steps = np.indices(changes.shape).reshape(3, -1)
        return {
            "latent": [self.latents[position] + 1 for position in positions],
            "title": [self.titles[position] for position in positions],
            "row": [self.row_names[row] for row in rows],
            "step": list(self.steps[steps]),
            "change": list(changes.ravel()),
        }

    # As figures.

    def on_one_page(self) -> "Traversal":
        """Return the traversal with only as many rows, evenly spaced, as let a sheet fit on one page."""
        rows, steps, _, height, width = self.tiles(0).shape
        panel_height = PAGE_HEIGHT * self._panels_across / PER_SHEET - TITLE_HEIGHT - CAPTION_HEIGHT
        # A row has one more tile for the difference, and a tile has one more pixel for the gap.
        fitting = max(1, int(panel_height / self._panel_width * (steps + 1) * (width + 1) / (height + 1)))
        if self.rows_chosen or self.is_vectors or rows <= fitting:
            return self
        kept = evenly_spaced(rows, fitting)
        names = [self.row_names[row] for row in kept]
        return replace(self, items=self.items[:, kept], row_names=names, rows_left_out=rows - fitting)

    def figure(self, positions: range) -> Figure:
        """Draw the latents at these positions as one figure.

        The panels are placed by hand, since Matplotlib's layout engines take most of a second a sheet.
        """
        left, width, right, height = self._panel_lengths(positions[0])
        cell_width = left + width + right
        cell_height = CAPTION_HEIGHT + height + TITLE_HEIGHT
        across = min(self._panels_across, len(positions))
        down = math.ceil(len(positions) / across)
        figure = Figure(figsize=(cell_width * across, cell_height * down), dpi=canvas.DPI)
        for place, position in enumerate(positions):
            line, column = divmod(place, across)
            x = cell_width * column + left
            y = cell_height * (down - 1 - line) + CAPTION_HEIGHT
            panel = self._panel(position)
            axes = canvas.add_axes_in_inches(figure, x, y, width, height)
            if self.columns:
                draw_curves(axes, self.steps, self.column_changes(position))
            else:
                canvas.show_mosaic(axes, panel.picture, self.row_names, self._column_labels())
            if panel.draw_inset:
                side = min(ARROWS_WIDTH - SIDE_MARGIN, height)
                inset = canvas.add_axes_in_inches(figure, x + (width + SIDE_MARGIN), y + (height - side), side, side)
                panel.draw_inset(inset)
            canvas.set_title(axes, panel.title, fontsize=11, room=width)
            axes.set_xlabel(panel.caption, fontsize=8)
        return figure

    def _panel_lengths(self, position: int) -> tuple[float, float, float, float]:
        """Return a panel's left margin, width, right margin and height, in inches."""
        if self.columns:
            return 4 * SIDE_MARGIN, self._panel_width, LEGEND_WIDTH, 0.6 * PANEL_WIDTH
        pixels_down, pixels_across, _ = self.grid(position).shape
        left = SIDE_MARGIN + canvas.label_width(self.row_names)
        right = SIDE_MARGIN + ARROWS_WIDTH if self.displacements else SIDE_MARGIN
        return left, self._panel_width, right, self._panel_width * min(pixels_down / pixels_across, 8)

    def _column_labels(self) -> list[str]:
        """Return a label for each column of a mosaic. Of the steps, only the ends, quarters and middle get one."""
        to_end = self._middle_step
        labelled = (to_end,) if self.is_drawn else (0, to_end - self._quarter, to_end)  # steps from the middle
        labels = []
        for index, step in enumerate(self.steps):
            if abs(index - self._middle_step) not in labelled:
                labels.append("real" if self.is_edited and index == self._middle_step else "")
            elif self.is_items or self.is_drawn:
                labels.append(f"{NormalDist().cdf(step):.0%}")
            else:
                labels.append(f"{step:+.3g}" if index != self._middle_step else "0")
        return labels if self.is_items else [*labels, "diff."]

    def _panel(self, position: int) -> canvas.Panel:
        draw_arrows = None
        displacement = self.displacements.get(self.latents[position])
        if displacement is not None:
            unmoved = self.tiles(position)[:, self._middle_step].mean(0)
            draw_arrows = partial(draw_displacement, field=displacement, picture=unmoved, reach=self.reach)
        return canvas.Panel(self.grid(position), self.titles[position], self._caption(position), draw_arrows)

    @property
    def _about_rows(self) -> str:
        stays_within = any(name.startswith("like ") for name in self.row_names)
        return '; a row "like" a group stays within it' if stays_within else ""

    def _caption(self, position: int) -> str:
        if self.is_vectors:
            return "the latent, in standard deviations from its start"
        if self.is_items:
            return f"percentile of the latent{self._about_rows}\nreal items, each as like its row as can be"
        if self.is_drawn:
            warning = "; the pictures hardly follow this latent" if self.latents[position] in self.unfollowed else ""
            return f"percentile of the latent{self._about_rows}\ndrawn by a decoder, not real{warning}"
        caption = f"standard deviations from the start; diff. peaks at {self.difference(position).max():.2f}"
        notes = []
        if self.magnified != 1 and self.latents[position] in self.displacements:
            notes.append(f"magnified {self.magnified:g} times")
        if self.is_real:
            notes.append("means of real images")
        if self.rows_left_out:
            notes.append(f"{len(self.row_names)} of {len(self.row_names) + self.rows_left_out} rows")
        return f"{caption}\n{'; '.join(notes)}" if notes else caption

    def _figure_of_one(self, position: int) -> Figure:
        return self.figure(range(position, position + 1))

    def pictures(self) -> list[Image.Image]:
        """Return a labelled image of each latent."""
        positions = range(len(self.latents))
        if self.columns:
            return [canvas.drawn(self._figure_of_one(position)) for position in positions]
        # All panels are drawn into one figure, which needs the axes for arrows if any of them has arrows.
        with_arrows = [position for position in positions if self.latents[position] in self.displacements]
        template = self._figure_of_one(with_arrows[0] if with_arrows else 0)
        return canvas.drawn_in_turn(template, map(self._panel, positions), self._panel_width)

    def as_grid(self, row: int = 0) -> Grid:
        """Return the grid of one starting point, with a row for each latent and a column for each step."""
        tiles = np.stack([self.tiles(position)[row] for position in range(len(self.latents))])
        steps = self._column_labels()[: len(self.steps)]
        caption = self._caption(0).partition(";")[0].partition("\n")[0]
        if self.is_drawn or self.is_items or self.is_real:
            caption += "; drawn by a decoder, not real" if self.is_drawn else "; from real images"
        if self.magnified != 1 and self.displacements:
            caption += f"; shape is magnified {self.magnified:g} times"
        return Grid(tiles, self.titles, steps, caption)

    # As files.

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write the traversal into a folder, and return the paths.

        `kind` is the format. "png", "pdf" and "svg" give a file for each latent and sheets of four, and "gif" gives one
        animation.
        """
        require_choice("format", kind, ("png", "pdf", "svg", "gif"))
        folder = Path(folder)
        count = len(self.latents)
        if kind == "gif":
            tiles = np.stack([self.tiles(position) for position in range(count)])
            titles = [f"Drawn: {title}" for title in self.titles] if self.is_drawn else self.titles
            write_bytes(folder / "traversals.gif", animation(tiles, titles))
            return [folder / "traversals.gif"]
        sheets = [range(start, min(start + PER_SHEET, count)) for start in range(0, count, PER_SHEET)]
        contents = self._png_files(sheets) if kind == "png" else self._vector_files(sheets, kind)
        names = [f"sheet-{number}" for number in range(1, len(sheets) + 1)]
        names += [f"latent-{latent + 1:02d}" for latent in self.latents]
        files = {f"{name}.{kind}": content for name, content in zip(names, contents)}
        paths = write_result(folder, files, rf"(sheet|latent)-\d+\.{kind}")
        return paths + canvas.save_key(self.row_names, folder)

    def _png_files(self, sheets: list[range]) -> list[bytes]:
        """Return the content of each sheet's file, and then of each latent's. Sheets are pasted together for speed."""
        page = self.on_one_page()
        whole = self.pictures()
        shortened = whole if page is self else page.pictures()
        pasted = [canvas.sheet_of(shortened[sheet.start : sheet.stop], self._panels_across) for sheet in sheets]
        with ThreadPoolExecutor() as threads:
            return list(threads.map(canvas.png_bytes, pasted + whole))

    def _vector_files(self, sheets: list[range], image_format: str) -> list[bytes]:
        """Return the content of each sheet's file, and then of each latent's, in a format that keeps real text."""
        page = self.on_one_page()
        figures = [page.figure(sheet) for sheet in sheets]
        figures += [self._figure_of_one(position) for position in range(len(self.latents))]
        return [canvas.render(figure, image_format) for figure in figures]

    def save_as_paper(self, folder: Path, kind: str) -> list[Path]:
        """Write the first 20 latents as the paper's Figs. 5 to 10, in the format `kind`, and return the paths."""
        page = self.on_one_page()
        paths = []
        for number, wanted in PAPER_FIGURES.items():
            positions = range(wanted.start, min(wanted.stop, len(self.latents)))
            if not positions:
                break
            titles = list(self.titles)
            for position, letter in zip(positions, "abcd"):
                titles[position] = f"({letter}) {titles[position]}"
            # A figure keeps room for arrows only if one of its own latents has them.
            arrows = {
                latent: displacement
                for latent, displacement in self.displacements.items()
                if self.latents.index(latent) in positions
            }
            figure = replace(page, titles=titles, displacements=arrows).figure(positions)
            paths.append(canvas.save(figure, folder / f"figure-{number:02d}.{kind}"))
        return paths


def offsets_of(steps: int, reach: float) -> Tensor:
    """Return so many even steps from -`reach` to +`reach`. The middle one of an odd number is exactly 0."""
    return (torch.arange(steps) - (steps - 1) / 2) * 2 * reach / (steps - 1)


def evenly_spaced(count: int, wanted: int) -> list[int]:
    """Return up to `wanted` of the numbers from 0 to `count` - 1, evenly spaced."""
    return np.linspace(0, count - 1, min(count, wanted)).round().astype(int).tolist()


def sweep(
    decode: Callable[[Tensor], Tensor],
    starts: Tensor,
    stds: Tensor,
    latents: Sequence[int],
    steps: int = STEPS,
    reach: float = REACH,
) -> np.ndarray:
    """Move each of the `latents` in turn, and return the decoded items, shaped (latents, rows, steps, ...).

    A latent moves from -`reach` to +`reach` times its `stds` (rows, n), away from the `starts` (rows, n).
    """
    item_shape = decode(starts[:1]).shape[1:]
    items = np.empty((len(latents), len(starts), steps, *item_shape), np.float32)
    for position, latent in enumerate(latents):
        z = starts[:, None].repeat(1, steps, 1)
        z[:, :, latent] += stds[:, latent, None] * torch.linspace(-reach, reach, steps)
        items[position] = decode(z.flatten(0, 1)).view(items.shape[1:]).numpy()
    return items
