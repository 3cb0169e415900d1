"""The charts of a contrast: a dot for each unit, the kinds' shares, and both in one figure for a journal's column."""

import math
import textwrap
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from ivae_da.figures.canvas import (
    COLOURS,
    GREY,
    MAX_LABEL,
    POINTS_PER_INCH,
    TILE,
    Chart,
    as_rgb,
    as_tiles,
    heat_tiles,
    mosaic,
    text_style,
    tile_figure,
)

KINDS_SHOWN = 8  # further kinds share one grey
MOST_BARS = 96  # with more units, the kinds' shares are drawn for whole groups
MOST_JOINED_DOTS = 2 * MOST_BARS  # with more, no lines join the dots of one unit
MOST_TICKS = 12
PANELS_ACROSS = 3  # in the chart of units

# The composed figure has the width and the size of text that most journals ask for. Lengths are in inches.
COLUMN_WIDTH = 89 / 25.4
FONT_SIZE = 7  # points
AXIS_MARGIN = 0.55  # to the left of a chart, for its axis
RIGHT_MARGIN = 0.06
HALF_WIDTH = (COLUMN_WIDTH - RIGHT_MARGIN) / 2
INDENT = 0.2  # to the left of a picture, for the panel's letter
LINE_HEIGHT = 0.14  # of a name above a picture
SHARES_HEIGHT = 0.9
DOTS_HEIGHT = 1.2
MAX_PICTURE_HEIGHT = 0.7


class Groups(NamedTuple):
    """The groups' names in order, and the label of their axis, which is empty if the names speak for themselves."""

    levels: list[str]
    label: str

    def places(self, names: pd.Series) -> pd.Series:
        """Return the place of each of these names among the groups, from 0."""
        return names.map({level: place for place, level in enumerate(self.levels)})


class Panel(NamedTuple):
    """One chart of dots: its column in the table of units, the label of its vertical axis, and its title."""

    column: str
    label: str
    title: str


def units_chart(table: pd.DataFrame, groups: Groups, panels: list[Panel]) -> Chart:
    """Draw a chart of dots for each panel, from the table of units."""
    across = min(PANELS_ACROSS, len(panels))
    down = math.ceil(len(panels) / PANELS_ACROSS)
    panel_width = 2.1 + 0.3 * min(len(groups.levels), 8)
    figure = Chart(table, figsize=(max(3, panel_width * across), 2.7 * down), layout="constrained")
    for place, panel in enumerate(panels, 1):
        _draw_dots(figure.add_subplot(down, across, place), table, groups, panel, font_size=9)
    return figure


def _draw_dots(axes: Axes, table: pd.DataFrame, groups: Groups, panel: Panel, font_size: float) -> None:
    """Draw a dot for every unit, and a bar at each group's mean. In a paired design, a line joins a unit's dots."""
    values = table[panel.column]
    places = groups.places(table.group).to_numpy()
    is_dose = "dose" in table
    if is_dose:
        x = scattered_x = table.dose
        bar_reach = 0.3 * (np.ptp(table.dose) / 8)
    else:
        x = pd.Series(places)
        scattered_x = x + np.random.default_rng(0).uniform(-0.2, 0.2, len(x))
        bar_reach = 0.3
    if "pair" in table and len(table) <= MOST_JOINED_DOTS:
        for rows in table.groupby("pair").indices.values():
            axes.plot(scattered_x[rows], values[rows], color="0.8", linewidth=0.4, zorder=0)
    axes.scatter(
        scattered_x,
        values,
        s=font_size**2 / (4.5 if len(x) < 300 else 30),
        c=np.where(places == 0, "0.6", "0.2"),  # the reference is paler
        alpha=0.8,
        linewidths=0,
        rasterized=len(x) > 500,  # which keeps a PDF small
    )
    middles = x.groupby(places).first()
    axes.hlines(values.groupby(places).mean(), middles - bar_reach, middles + bar_reach, "black", linewidth=1)
    if not is_dose:
        _name_groups(axes, np.arange(len(groups.levels)), groups.levels, font_size)
    label = "\n".join(textwrap.wrap(panel.label, 26, max_lines=2))
    axes.set_ylabel(**text_style(label, font_size, "ylabel"), labelpad=2)
    axes.set_title(**text_style(panel.title, font_size, "label", most=34), pad=3)
    _style(axes, groups.label, font_size)


def _draw_shares(axes: Axes, shares: pd.DataFrame, groups: Groups) -> None:
    """Draw a stacked bar for each row of `shares`, which has a column `group`, and one in per cent for each kind."""
    places = groups.places(shares.group).sort_values(kind="stable")
    x = np.arange(len(places))
    if len(places) > len(groups.levels):
        x = x + places.to_numpy()  # which leaves a gap between the groups
    heights = shares.loc[places.index].drop(columns="group").to_numpy()
    bottom = np.zeros(len(places))
    for kind_heights, colour in zip(heights.T[:KINDS_SHOWN], COLOURS):
        axes.bar(x, kind_heights, 0.85, bottom, color=colour, linewidth=0)
        bottom = bottom + kind_heights
    if heights.shape[1] > KINDS_SHOWN:
        axes.bar(x, 100 - bottom, 0.85, bottom, color=GREY, linewidth=0, label="other kinds")
        axes.legend(
            loc="lower right", bbox_to_anchor=(1, 1), borderpad=0, borderaxespad=0.1, frameon=False, fontsize=FONT_SIZE
        )
    middles = pd.Series(x).groupby(places.to_numpy()).mean()
    _name_groups(axes, middles.to_numpy(), [groups.levels[place] for place in middles.index], FONT_SIZE)
    axes.set(ylim=(0, 100), xlim=(-0.7, x.max() + 0.7), yticks=[0, 50, 100])
    axes.set_ylabel("share (%)", fontsize=FONT_SIZE, labelpad=2)
    _style(axes, groups.label, FONT_SIZE)


def _name_groups(axes: Axes, x: np.ndarray, levels: list[str], font_size: float) -> None:
    """Write the groups' names under the axes at `x`. Of many only some are written, and long ones are slanted."""
    stride = math.ceil(len(levels) / MOST_TICKS)
    labels = [text_style(level, font_size, most=14)["s"] for level in levels[::stride]]
    inches = axes.get_position().width * axes.figure.bbox.width / axes.figure.dpi
    room = inches * POINTS_PER_INCH / len(labels)
    widest = 0.6 * font_size * max(map(len, labels))  # a letter is about 0.6 of the font's size wide
    slant: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if widest > room else {}
    fonts = text_style("".join(levels), font_size)["fontfamily"]
    axes.set_xticks(x[::stride], labels, fontfamily=fonts, **slant)


def _style(axes: Axes, x_label: str, font_size: float) -> None:
    """Label the horizontal axis, and give the axes thin lines and no box."""
    axes.set_xlabel(**text_style(x_label, font_size, "xlabel", MAX_LABEL), labelpad=2)
    axes.tick_params(labelsize=font_size, length=2, width=0.6, pad=2)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_linewidth(0.6)


def _height_of_names(axes: Axes) -> float:
    """Return the inches that the groups' names and their label take under the axes."""
    inches = 0.25
    if axes.get_xticklabels()[0].get_rotation():
        inches += 0.35
    if axes.get_xlabel():
        inches += 0.13
    return inches


class _Column:
    """A figure as wide as a journal's column, which is filled from the top down and gets its height last.

    Attributes:
        top: The inches that are filled so far. Each method places its part `below` inches under that line.
        boxes: The left, top, width and height of all axes, in inches from the upper left corner.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self.figure = Chart(table, figsize=(COLUMN_WIDTH, 1))
        self.top = 0.04
        self.letters = iter("abcd")
        self.boxes: dict[Axes, tuple[float, float, float, float]] = {}

    def add_axes(self, left: float, below: float, width: float, height: float) -> Axes:
        """Add axes, whose vertical place is only set by `finish`."""
        axes = self.figure.add_axes((left / COLUMN_WIDTH, 0, width / COLUMN_WIDTH, 1))
        self.boxes[axes] = left, self.top + below, width, height
        return axes

    def add_letter(self) -> None:
        """Mark the start of a panel with the next letter."""
        self.add_text(0.03, next(self.letters), fontsize=FONT_SIZE + 1, fontweight="bold")

    def add_text(self, left: float, text: str, **style: Any) -> Axes:
        """Add a line of text, and return the small square axes at which it starts."""
        axes = self.add_axes(left, 0, 0.1, 0.1)
        axes.set_axis_off()
        axes.text(0, 0.5, va="center", **(text_style(text, FONT_SIZE, most=MAX_LABEL) | style))
        return axes

    def add_tiles(self, left: float, width: float, tiles: np.ndarray) -> float:
        """Add a row of tiles (N, C, H, W) under a line of text, and return the row's height."""
        picture = mosaic(tiles[None])
        height = min(width * picture.shape[0] / picture.shape[1], MAX_PICTURE_HEIGHT)
        axes = self.add_axes(left, LINE_HEIGHT, width, height)
        axes.imshow(picture, interpolation="none")
        axes.set_axis_off()
        axes.set_anchor("W")
        return height

    def finish(self) -> Chart:
        """Give the figure its height and all axes their places, and return it."""
        total = self.top
        self.figure.set_figheight(total)
        for axes, (left, top, width, height) in self.boxes.items():
            axes.set_position((left / COLUMN_WIDTH, 1 - (top + height) / total, width / COLUMN_WIDTH, height / total))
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
    """Draw a contrast as one figure: the kinds, their shares, the findings and a direction, as far as it has those.

    Arguments:
        table: The table of units, from which the `panels` are drawn.
        kinds: Typical members of each kind, as tiles (kinds, N, C, H, W).
        shares: A row for each stacked bar, with its `group` and each kind's share in per cent.
        ends: Items from both ends of a direction, as tiles (2, N, C, H, W), and the names of the two ends.
    """
    drawn_from = table
    if shares is not None and not set(shares.columns) <= set(table.columns):  # the bars are those of whole groups
        drawn_from = pd.concat([table, shares])
    column = _Column(drawn_from)
    if shares is not None:
        column.add_letter()
        _add_kinds(column, kind_names, kinds)
        if kinds is not None:  # without pictures, the kinds are only the legend of the shares
            column.add_letter()
        axes = column.add_axes(AXIS_MARGIN, LINE_HEIGHT, COLUMN_WIDTH - AXIS_MARGIN - RIGHT_MARGIN, SHARES_HEIGHT)
        _draw_shares(axes, shares, groups)
        column.top += LINE_HEIGHT + SHARES_HEIGHT + _height_of_names(axes)
    if panels:
        column.add_letter()
        _add_dots(column, table, groups, panels)
    if ends:
        column.add_letter()
        for tiles, name in zip(*ends):
            column.add_text(INDENT, name)
            column.top += column.add_tiles(INDENT, COLUMN_WIDTH - INDENT - RIGHT_MARGIN, tiles) + 0.2
    return column.finish()


def _add_kinds(column: _Column, names: list[str], members: np.ndarray | None) -> None:
    """Add the kinds, two to a line. Each has its colour, its name, and any pictures of its members."""
    for first in range(0, min(len(names), KINDS_SHOWN), 2):
        line_height = 0.15
        for kind, left in zip(range(first, len(names)), (INDENT, INDENT + HALF_WIDTH - 0.05)):
            swatch = column.add_text(left, names[kind])
            swatch.texts[0].set_x(1.4)
            swatch.add_patch(Rectangle((0, 0.1), 0.9, 0.9, color=COLOURS[kind], linewidth=0))
            if members is not None:
                line_height = column.add_tiles(left, HALF_WIDTH - 0.15, members[kind]) + 0.22
        column.top += line_height


def _add_dots(column: _Column, table: pd.DataFrame, groups: Groups, panels: list[Panel]) -> None:
    """Add the charts of dots, two to a line."""
    title_height = 0.1 + 0.12 * max(len(panel.title.splitlines()) for panel in panels)
    for first in range(0, len(panels), 2):
        for panel, left in zip(panels[first:], (AXIS_MARGIN, AXIS_MARGIN + HALF_WIDTH)):
            axes = column.add_axes(left, title_height, HALF_WIDTH - AXIS_MARGIN - 0.05, DOTS_HEIGHT)
            _draw_dots(axes, table, groups, panel, FONT_SIZE)
        column.top += title_height + DOTS_HEIGHT + _height_of_names(axes)


def means_figure(pictures: np.ndarray, levels: list[str]) -> Figure:
    """Draw each group's mean picture (groups, C, H, W), and beside it how it differs from the first group's."""
    tiles = as_tiles(pictures)
    change = (tiles - tiles[0]).mean(1)
    peak = max(float(np.abs(change).max()), 1e-9)
    grid = np.stack([as_rgb(tiles), heat_tiles(0.5 + change / (2 * peak), "RdBu_r")], 1)
    return tile_figure(grid, levels, "Means of real images", ["mean", f"less the first (red: +{peak:.2f})"], TILE * 2.5)
