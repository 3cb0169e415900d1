"""Charts of an analysis: the evidence for kinds, the units of a contrast, and the map."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from ivae_da.analysis.kinds import REPEATS, VALLEY, Trial
from ivae_da.figures.canvas import TILE, as_tiles, set_title, tile_figure
from ivae_da.figures.text import MAX_LABEL, fonts_for, plain

MOST_COLOURS = 20


def evidence_figure(trials: Sequence[Trial], chosen: int) -> Figure:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes, (counts, repeats, valleys) = figure.subplots(), np.array(trials).reshape(-1, 3).T
    for values, limit, label in (
        (repeats, REPEATS, "repeats between halves (high is good)"),
        (valleys, VALLEY, "density between the closest two (low is good)"),
    ):
        axes.axhline(limit, linestyle=":", color=axes.plot(counts, values, ".-", label=label)[0].get_color())
    axes.axvline(chosen, color="0.8", zorder=0)
    axes.set(xlabel="number of kinds", ylim=(-0.03, 1.25), title="Evidence for each number of kinds")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.legend(loc="outside lower center", fontsize=9, frameon=False)
    return figure


def units_figure(
    means: np.ndarray, groups: np.ndarray, levels: list[str], titles: list[str], doses: np.ndarray | None
) -> Figure:
    """A panel for each column of `means`, with a dot for every unit and a bar at each group's mean."""
    wide, tall = min(3, len(titles)), -(-len(titles) // 3)
    figure = Figure(figsize=(max(4, (1.8 + 0.3 * min(len(levels), 8)) * wide), 2.6 * tall + 0.2), layout="constrained")
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(groups))
    for place, (values, title) in enumerate(zip(means.T, titles), 1):
        axes = figure.add_subplot(tall, wide, place)
        style: dict[str, Any] = {
            "s": 18 if len(groups) < 300 else 3,
            "alpha": 0.7,
            "linewidths": 0,
            "rasterized": len(groups) > 5000,
        }
        if doses is None:
            axes.scatter(groups + jitter, values, c=[f"C{group}" for group in groups], **style)
            middles = np.arange(len(levels))
            axes.hlines([values[groups == group].mean() for group in middles], middles - 0.3, middles + 0.3, "black")
            labels = [plain(level, MAX_LABEL) for level in levels]
            axes.set_xticks(
                middles, labels, fontfamily=fonts_for("".join(labels)), rotation=45 * (len("".join(labels)) > 20)
            )
        else:
            axes.scatter(doses[groups], values, **style)
        axes.tick_params(labelsize=8)
        set_title(axes, title, fontsize=10, most=26)
    figure.supylabel("each unit's mean, in standard deviations", fontsize=9)
    return figure


def means_figure(pictures: Tensor, levels: list[str], title: str) -> Figure:
    """Each group's picture, and beside it the difference from the first's, scaled to the largest."""
    tiles = as_tiles(pictures.numpy())
    change = (tiles - tiles[0]).mean(1)
    peak = max(float(np.abs(change).max()), 1e-9)
    heat = colormaps["RdBu_r"](0.5 + change / (2 * peak))[..., :3].transpose(0, 3, 1, 2)
    grid = np.stack([tiles.repeat(3 // tiles.shape[1], 1), heat], 1)
    return tile_figure(
        grid,
        levels,
        title,
        ["mean", f"less the first (red: +{peak:.2f})"],
        TILE * 2.5,
    )


def map_figure(places: np.ndarray, colours: np.ndarray | None, title: str) -> Figure:
    figure = Figure(figsize=(6.6, 5.4), layout="constrained")
    axes, order = figure.subplots(), np.random.default_rng(0).permutation(len(places))
    x, y = places[order].T
    style: dict[str, Any] = {
        "s": float(np.clip(12_000 / len(places), 0.5, 25)),
        "linewidths": 0,
        "rasterized": len(places) > 5000,
    }
    if colours is None or colours.dtype.kind == "f":
        low, high = (None, None) if colours is None else np.nanpercentile(colours, [1, 99])
        dots = axes.scatter(x, y, c=None if colours is None else colours[order], vmin=low, vmax=high, **style)
        if colours is not None:
            figure.colorbar(dots, shrink=0.7)
    else:
        names = sorted(name for name, _ in Counter(colours[colours != ""].tolist()).most_common(MOST_COLOURS))
        palette = dict(zip(names, colormaps["tab10" if len(names) <= 10 else "tab20"].colors))  # type: ignore[attr-defined]
        axes.scatter(x, y, c=[palette.get(name, (0.85,) * 3) for name in colours[order].tolist()], **style)
        labels = [plain(name, MAX_LABEL) for name in names]
        marks = [Line2D([], [], marker="o", linestyle="", color=palette[name]) for name in names]
        figure.legend(
            marks,
            labels,
            loc="outside right center",
            frameon=False,
            prop={"family": fonts_for("".join(labels)), "size": 8},
        )
    axes.set(xticks=[], yticks=[], aspect="equal", xlabel="t-SNE: near items are alike, and long distances mean little")
    set_title(axes, title, fontsize=11, most=55)
    return figure
