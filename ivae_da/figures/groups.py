"""Charts of groups: a dot for each unit, the kinds' shares, and both in one figure for a journal's column."""

import textwrap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ivae_da.figures.canvas import (
    COLOURS,
    GREY,
    MAX_LABEL,
    TILE,
    Chart,
    as_tiles,
    mosaic,
    text_style,
    tile_figure,
)

COLUMN_WIDTH, POINTS = 89 / 25.4, 7  # inches, and the size of text, as most journals ask
KINDS_SHOWN, MOST_BARS, MOST_TICKS = 8, 96, 12
LEFT, RIGHT = 0.55, 0.06  # margins, in inches


class Groups(NamedTuple):
    """Their names in order, and what their axis is called, if the names do not say."""

    levels: list[str]
    label: str

    def places(self, names: pd.Series) -> pd.Series:
        return names.map({level: place for place, level in enumerate(self.levels)})


class Panel(NamedTuple):
    """A column of the table of units, what its axis is called, and a title."""

    column: str
    label: str
    title: str


def units_chart(table: pd.DataFrame, groups: Groups, panels: list[Panel]) -> Chart:
    wide, tall = min(3, len(panels)), -(-len(panels) // 3)
    size = max(3, (2.1 + 0.3 * min(len(groups.levels), 8)) * wide), 2.7 * tall
    figure = Chart(table, figsize=size, layout="constrained")
    for place, panel in enumerate(panels, 1):
        _draw_dots(figure.add_subplot(tall, wide, place), table, groups, panel, 9)
    return figure


def _draw_dots(axes: Axes, table: pd.DataFrame, groups: Groups, panel: Panel, points: float) -> None:
    """A dot for every unit, and a bar at each group's mean. A line joins the dots of one unit."""
    values, places = table[panel.column], groups.places(table.group).to_numpy()
    is_dose, means = "dose" in table, values.groupby(places).mean()
    x, step = (table.dose, np.ptp(table.dose) / 8) if is_dose else (pd.Series(places), 1)
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(x)) * (not is_dose)
    for rows in table.groupby("pair").indices.values() if "pair" in table and len(table) <= 2 * MOST_BARS else ():
        axes.plot((x + jitter)[rows], values[rows], color="0.8", linewidth=0.4, zorder=0)
    axes.scatter(
        x + jitter,
        values,
        s=points**2 / (4.5 if len(x) < 300 else 30),
        c=np.where(places == 0, "0.6", "0.2"),
        alpha=0.8,
        linewidths=0,
        rasterized=len(x) > 500,
    )
    middles = x.groupby(places).first()
    axes.hlines(means, middles - 0.3 * step, middles + 0.3 * step, "black", linewidth=1)
    if not is_dose:
        _name_groups(axes, np.arange(len(groups.levels)), groups.levels, points)
    axes.set_ylabel(**text_style("\n".join(textwrap.wrap(panel.label, 26, max_lines=2)), points, "ylabel"), labelpad=2)
    axes.set_title(**text_style(panel.title, points, "label", 34), pad=3)
    _style(axes, groups.label, points)


def _name_groups(axes: Axes, places: np.ndarray, levels: list[str], points: float) -> None:
    step = -(-len(levels) // MOST_TICKS)
    labels = [text_style(level, points, most=14) for level in levels[::step]]
    room = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi * 72 / len(labels)
    is_slanted = 0.6 * points * max(len(each["s"]) for each in labels) > room
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_slanted else {}
    fonts = text_style("".join(levels), points)["fontfamily"]
    axes.set_xticks(places[::step], [each["s"] for each in labels], fontfamily=fonts, **slant)


def _foot(axes: Axes) -> float:
    """The inches that its groups' names take."""
    return 0.25 + 0.35 * bool(axes.get_xticklabels()[0].get_rotation()) + 0.13 * bool(axes.get_xlabel())


def _style(axes: Axes, label: str, points: float) -> None:
    axes.set_xlabel(**text_style(label, points, "xlabel", MAX_LABEL), labelpad=2)
    axes.tick_params(labelsize=points, length=2, width=0.6, pad=2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_linewidth(0.6)


def _draw_shares(axes: Axes, shares: pd.DataFrame, groups: Groups) -> None:
    """A stacked bar for each row, with a gap between the groups. Kinds that are not shown are grey."""
    group = groups.places(shares.group).sort_values(kind="stable")
    x = np.arange(len(group)) + group.to_numpy() * (len(group) > len(groups.levels))
    heights, bottom = shares.loc[group.index].drop(columns="group").to_numpy(), np.zeros(len(group))
    for column, colour in zip(heights.T[:KINDS_SHOWN], COLOURS):
        axes.bar(x, column, 0.85, bottom, color=colour, linewidth=0)
        bottom = bottom + column
    if heights.shape[1] > KINDS_SHOWN:
        axes.bar(x, 100 - bottom, 0.85, bottom, color=GREY, linewidth=0, label="other kinds")
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1), borderpad=0, borderaxespad=0.1, frameon=False, fontsize=POINTS
        )
    middles = pd.Series(x).groupby(group.to_numpy()).mean()
    _name_groups(axes, middles.to_numpy(), [groups.levels[i] for i in middles.index], POINTS)
    axes.set(ylim=(0, 100), xlim=(-0.7, x.max() + 0.7), yticks=[0, 50, 100])
    axes.set_ylabel("share (%)", fontsize=POINTS, labelpad=2)
    _style(axes, groups.label, POINTS)


class Column:
    """Places things from the top down, in inches, on a figure that gets its height last."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.figure, self.top, self.letters = Chart(table, figsize=(COLUMN_WIDTH, 1)), 0.04, iter("abcd")
        self.boxes: dict[Axes, tuple[float, float, float, float]] = {}

    def axes(self, left: float, below: float, width: float, height: float) -> Axes:
        axes = self.figure.add_axes((left / COLUMN_WIDTH, 0, width / COLUMN_WIDTH, 1))
        self.boxes[axes] = left, self.top + below, width, height
        return axes

    def letter(self) -> None:
        self.text(0.03, 0, next(self.letters), fontsize=POINTS + 1, fontweight="bold")

    def text(self, left: float, below: float, words: str, **style: Any) -> Axes:
        axes = self.axes(left, below, 0.1, 0.1)
        axes.set_axis_off()
        axes.text(0, 0.5, va="center", **text_style(words, POINTS, most=MAX_LABEL) | style)
        return axes

    def picture(self, left: float, below: float, width: float, tiles: np.ndarray) -> float:
        """Returns its height."""
        picture = mosaic(tiles[None])
        axes = self.axes(left, below, width, height := min(width * picture.shape[0] / picture.shape[1], 0.7))
        axes.imshow(picture, interpolation="none")
        axes.set_axis_off()
        axes.set_anchor("W")
        return height

    def finished(self) -> Chart:
        self.figure.set_figheight(height := self.top)
        for axes, (left, top, wide, tall) in self.boxes.items():
            axes.set_position((left / COLUMN_WIDTH, 1 - (top + tall) / height, wide / COLUMN_WIDTH, tall / height))
        return self.figure


def composed_chart(
    table: pd.DataFrame,
    groups: Groups,
    kind_names: list[str],
    kinds: np.ndarray | None,
    shares: pd.DataFrame | None,
    panels: list[Panel],
    ends: tuple[np.ndarray, list[str]] | None,
) -> Chart:
    """The kinds, their shares, the findings and a direction's ends, as far as there are any."""
    saved = table if shares is None or {*shares} <= {*table} else pd.concat([table, shares])  # those of whole groups
    column, half = Column(saved), (COLUMN_WIDTH - RIGHT) / 2
    if shares is not None:
        column.letter()
        for first in range(0, min(len(kind_names), KINDS_SHOWN), 2):
            height = 0.0
            for kind, left in zip(range(first, len(kind_names)), (0.2, 0.2 + half - 0.05)):
                key = column.text(left, 0, kind_names[kind])
                key.texts[0].set_x(1.4)
                key.add_patch(Rectangle((0, 0.1), 0.9, 0.9, color=COLOURS[kind], linewidth=0))
                height = 0 if kinds is None else column.picture(left, 0.14, half - 0.15, kinds[kind])
            column.top += height + (0.22 if height else 0.15)
        if kinds is not None:
            column.letter()
        _draw_shares(axes := column.axes(LEFT, 0.14, COLUMN_WIDTH - LEFT - RIGHT, 0.9), shares, groups)
        column.top += 1.04 + _foot(axes)
    head = 0.1 + 0.12 * max((len(panel.title.splitlines()) for panel in panels), default=0)
    for first in range(0, len(panels), 2):
        if not first:
            column.letter()
        for panel, left in zip(panels[first:], (LEFT, LEFT + half)):
            _draw_dots(axes := column.axes(left, head, half - LEFT - 0.05, 1.2), table, groups, panel, POINTS)
        column.top += head + 1.2 + _foot(axes)
    if ends:
        column.letter()
        for tiles, name in zip(*ends):
            column.text(0.2, 0, name)
            column.top += column.picture(0.2, 0.14, COLUMN_WIDTH - 0.2 - RIGHT, tiles) + 0.2
    return column.finished()


def means_figure(pictures: np.ndarray, levels: list[str]) -> Figure:
    """Each group's picture, and beside it the difference from the first's, scaled to the largest."""
    tiles = as_tiles(pictures)
    change = (tiles - tiles[0]).mean(1)
    peak = max(float(np.abs(change).max()), 1e-9)
    heat = colormaps["RdBu_r"](0.5 + change / (2 * peak))[..., :3].transpose(0, 3, 1, 2)
    grid = np.stack([tiles.repeat(3 // tiles.shape[1], 1), heat], 1)
    return tile_figure(grid, levels, "Means of real images", ["mean", f"less the first (red: +{peak:.2f})"], TILE * 2.5)
