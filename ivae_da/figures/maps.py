"""The picture of a map, and the colours that it shares with the page's."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from ivae_da.figures.canvas import COLOURS, GREY, MAX_LABEL, Chart, fonts_for, plain, set_title

NO_VALUE = "no value"


def legend_of(values: np.ndarray) -> tuple[list[str], str]:
    """The commonest values, which get a colour each, and what the grey points are, if there are any."""
    counts = Counter(values[values != ""].tolist())
    names = sorted(name for name, _ in counts.most_common(len(COLOURS)))
    rarer = len(counts) - len(names)
    others = [f"{rarer:,} rarer value{'s' * (rarer > 1)}"] * bool(rarer)
    return names, ", or ".join(others + [NO_VALUE] * bool((values == "").any()))


def map_chart(table: pd.DataFrame, title: str) -> Chart:
    """Of the columns x and y, by the column `colour` if there is one."""
    figure = Chart(table, figsize=(6.6, 5.4), layout="constrained")
    axes, rows = figure.subplots(), table.sample(frac=1, random_state=0)
    size, legend = float(np.clip(12_000 / len(rows), 0.5, 25)), {}
    style: dict[str, Any] = {"s": size, "linewidths": 0, "rasterized": len(rows) > 5000}
    if "colour" not in rows:
        axes.scatter(rows.x, rows.y, **style)
    elif rows.colour.dtype.kind == "f":
        (low, high), lacks = np.nanpercentile(rows.colour, [1, 99]), rows.colour.isna()
        axes.scatter(rows.x[lacks], rows.y[lacks], c=GREY, **style)
        figure.colorbar(
            axes.scatter(rows.x, rows.y, c=rows.colour, vmin=low, vmax=high, **style), shrink=0.7, extend="both"
        )
        legend = {GREY: NO_VALUE} if lacks.any() else {}
    else:
        names, grey = legend_of(table.colour.to_numpy(object))
        axes.scatter(rows.x, rows.y, c=rows.colour.map(dict(zip(names, COLOURS))).fillna(GREY), **style)
        legend = dict(zip(COLOURS, names)) | ({GREY: grey} if grey else {})
    if legend:
        labels = [plain(name, MAX_LABEL + 8 * (colour == GREY)) for colour, name in legend.items()]
        marks = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in legend]
        font = {"family": fonts_for("".join(labels)), "size": 8}
        figure.legend(marks, labels, loc="outside right center", frameon=False, prop=font)
    axes.set(xticks=[], yticks=[], aspect="equal", xlabel="t-SNE: near items are alike, and long distances mean little")
    set_title(axes, title, fontsize=11, most=55)
    return figure
