"""The chart of a map of the items, and the choice of colours that it shares with the report's map."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ivae_da.figures.canvas import COLOURS, GREY, MAX_LABEL, Chart, fonts_for, plain, set_title

NO_VALUE = "no value"
MAX_GREY_LABEL = MAX_LABEL + 8  # characters, so that "12 rarer values, or no value" fits
TOTAL_DOT_AREA = 12_000  # square points, which all the dots share
MOST_VECTOR_DOTS = 5000  # more are stored as pixels, which keeps a PDF small


def legend_of(values: np.ndarray) -> tuple[list[str], str]:
    """Return the commonest values, which get a colour each, and a label for the grey rest, or "" if there is none."""
    counts = Counter(values[values != ""].tolist())
    names = sorted(name for name, _ in counts.most_common(len(COLOURS)))
    grey = []
    if rarer := len(counts) - len(names):
        grey.append(f"{rarer:,} rarer {'values' if rarer > 1 else 'value'}")
    if (values == "").any():
        grey.append(NO_VALUE)
    return names, ", or ".join(grey)


def map_chart(table: pd.DataFrame, title: str) -> Chart:
    """Draw a dot for each row at its `x` and `y`, coloured by the column `colour` if the table has one."""
    figure = Chart(table, figsize=(6.6, 5.4), layout="constrained")
    axes = figure.subplots()
    rows = table.sample(frac=1, random_state=0)  # so that no colour lies on top of all the others
    style: dict[str, Any] = {
        "s": float(np.clip(TOTAL_DOT_AREA / len(rows), 0.5, 25)),
        "linewidths": 0,
        "rasterized": len(rows) > MOST_VECTOR_DOTS,
    }
    if "colour" not in rows:
        axes.scatter(rows.x, rows.y, **style)
    elif pd.api.types.is_float_dtype(rows.colour):
        _scatter_numbers(figure, axes, rows, style)
    else:
        names, grey_label = legend_of(table.colour.to_numpy(object))
        axes.scatter(rows.x, rows.y, c=rows.colour.map(dict(zip(names, COLOURS))).fillna(GREY), **style)
        _add_legend(figure, names, grey_label)
    axes.set(xticks=[], yticks=[], aspect="equal", xlabel="t-SNE: near items are alike, and long distances mean little")
    set_title(axes, title, fontsize=11, room=4.4)
    return figure


def _scatter_numbers(figure: Chart, axes: Axes, rows: pd.DataFrame, style: dict[str, Any]) -> None:
    """Colour the dots on a scale that leaves out the most extreme values. Dots without a value are grey."""
    low, high = np.nanpercentile(rows.colour, [1, 99])
    is_missing = rows.colour.isna()
    axes.scatter(rows.x[is_missing], rows.y[is_missing], c=GREY, **style)
    dots = axes.scatter(rows.x, rows.y, c=rows.colour, vmin=low, vmax=high, **style)
    figure.colorbar(dots, shrink=0.7, extend="both")
    if is_missing.any():
        _add_legend(figure, [], NO_VALUE)


def _add_legend(figure: Chart, names: list[str], grey_label: str) -> None:
    labels = {colour: plain(name, MAX_LABEL) for colour, name in zip(COLOURS, names)}
    if grey_label:
        labels[GREY] = plain(grey_label, MAX_GREY_LABEL)
    marks = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in labels]
    font = {"family": fonts_for("".join(labels.values())), "size": 8}
    figure.legend(marks, list(labels.values()), loc="outside right center", frameon=False, prop=font)
