"""Charts: the spectrum (Fig. 4), the evidence for kinds, the columns of vectors, and a check's ranks and correlations.

Each chart is drawn from a table with the columns panel, series, x, y and value, which can be saved beside it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, ScalarFormatter
from numpy.typing import ArrayLike
from torch import Tensor

from ivae_da.figures.canvas import MAX_LABEL, Chart, fonts_for, plain, set_title
from ivae_da.identify.clustering import MAX_VALLEY, MIN_REPEATS, Trial
from ivae_da.identify.ranks import EFFECTIVE, NUMERICAL

RANK_TITLES = {
    "jacobian": "Jacobian of λ",
    "tangent": "along the data's tangents",
    "variability": "variability of λ",
    "decoder": "decoder's Jacobian",
}
MAX_COLUMN_PANELS = 12  # the most columns of vectors whose reconstructions are drawn
MAX_LINEAR_LATENTS = 100  # a spectrum of more latents gets a logarithmic horizontal axis
SHORT_ARROW = 0.1  # of the picture's side; arrows are lengthened until the longest is about this long
FAINTEST_INK = 0.12  # of the picture's peak; no arrow is drawn where there is less to move

Styles = Mapping[str, dict[str, Any]]  # the keyword arguments of `Axes.plot`, by the name of the series


def _series(panel: str, name: str, y: ArrayLike, x: ArrayLike | None = None, value: ArrayLike = np.nan) -> pd.DataFrame:
    """Return one series as rows of a chart's table. By default, x counts from 1."""
    if x is None:
        x = np.arange(1, np.size(y) + 1)
    return pd.DataFrame({"panel": panel, "series": name, "x": x, "y": y, "value": value})


def _draw_series(axes: Axes, rows: pd.DataFrame, styles: Styles) -> list[Line2D]:
    """Draw a curve for each series in these rows of a chart's table."""
    lines = []
    for name, series in rows.groupby("series", sort=False):
        lines += axes.plot(series.x, series.y, label=name, **styles[name])
    return lines


def _use_log_scale(axes: Axes, rows: pd.DataFrame) -> None:
    """Make the vertical axis logarithmic, unless no value is above zero. Zeros are left out of the curves."""
    if (rows.y > 0).any():
        axes.set_yscale("log", nonpositive="mask")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())


def spectrum_figure(latents: pd.DataFrame, initial: np.ndarray, threshold: np.ndarray) -> Chart:
    """Draw the standard deviation of each latent in the table `latents`.

    `initial` (latents,) holds those before training, and `threshold` (latents,) those above which a latent is
    informative. Either is left out if it is all zeros.
    """
    title = "Spectrum of the latents"
    informative = latents[latents.informative]
    informative_name = f"{len(informative)} informative latents"
    dots = {"marker": "o", "markersize": 3.5, "color": "C0"}
    styles: Styles = {
        "at initialisation": {"linestyle": "--", "color": "grey"},
        "trained": dots | {"markerfacecolor": "white", "linewidth": 1},
        informative_name: dots | {"linestyle": ""},
        "twice the noise floor": {"linestyle": ":", "color": "black"},
    }
    curves = []
    if initial.any():
        curves.append(_series(title, "at initialisation", initial))
    curves.append(_series(title, "trained", latents.spread))
    if informative.spread.any():
        curves.append(_series(title, informative_name, informative.spread, x=informative.index + 1))
    if threshold.any():
        curves.append(_series(title, "twice the noise floor", threshold))
    table = pd.concat(curves)

    figure = Chart(table, figsize=(5.6, 4))
    figure.subplots_adjust(left=0.16, bottom=0.25, right=0.96, top=0.92)
    axes = figure.subplots()
    figure.legend(handles=_draw_series(axes, table, styles), loc="lower center", ncols=2, fontsize=9, frameon=False)
    _use_log_scale(axes, table)
    if (latents.role == "shape").any():  # with that many latents, the names of the terms would overlap
        _mark_roles(axes, latents.role.tolist())
    else:
        _name_terms(axes, latents)
    axes.set(xlabel="latent", ylabel="standard deviation", title=title)
    if axes.get_yscale() == "log":
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high > 30 * low else (1, 1.5, 2, 3, 5, 7)))
    if len(latents) > MAX_LINEAR_LATENTS:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ScalarFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _name_terms(axes: Axes, latents: pd.DataFrame) -> None:
    """Write under the dot of each latent of pose the name of its term."""
    style: dict[str, Any] = {"textcoords": "offset points", "rotation": 90, "ha": "center", "va": "top", "fontsize": 8}
    for number, (term, spread) in enumerate(zip(latents.term, latents.spread), 1):
        if term and spread:
            axes.annotate(term, (number, spread), (0, -6), **style)


def _mark_roles(axes: Axes, roles: list[str]) -> None:
    """Draw a line and a name where the latents of each role begin."""
    for role in dict.fromkeys(roles):
        first = roles.index(role) + 1
        axes.axvline(first - 0.5, color="0.85", linewidth=1, zorder=0)
        axes.text(first, 0.02, role, transform=axes.get_xaxis_transform(), fontsize=8, color="0.3")


def scores_chart(scores: Sequence[float], chosen: int) -> Chart:
    """Draw the scores of the divisions into 2, 3, 4, ... kinds, with the number that was chosen."""
    title = "The score of each number of kinds"
    name = "silhouette, less cut links"
    table = _series(title, name, scores, x=np.arange(2, len(scores) + 2))
    figure = Chart(table, figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    _draw_series(axes, table, {name: {"marker": "."}})
    axes.axvline(chosen, color="0.8", zorder=0)
    axes.set(xlabel="number of kinds", ylabel=f"{name} (high is good)", title=title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return figure


def evidence_chart(trials: Sequence[Trial], chosen: int) -> Chart:
    """Draw the two scores of each number of kinds that was tried, with their limits and the number that was chosen."""
    title = "Evidence for each number of kinds"
    counts, repeats, valleys = np.array(trials).reshape(-1, 3).T
    scores = {
        "repeats between halves (high is good)": repeats,
        "density between the closest two (low is good)": valleys,
    }
    table = pd.concat(_series(title, name, y, x=counts) for name, y in scores.items())
    figure = Chart(table, figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    lines = _draw_series(axes, table, {name: {"marker": "."} for name in scores})
    for line, limit in zip(lines, (MIN_REPEATS, MAX_VALLEY)):
        axes.axhline(limit, linestyle=":", color=line.get_color())
    axes.axvline(chosen, color="0.8", zorder=0)
    axes.set(xlabel="number of kinds", ylim=(-0.03, max(1.05, 1.05 * table.y.max())), title=title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside lower center", fontsize=9, frameon=False)
    return figure


def draw_curves(axes: Axes, steps: np.ndarray, curves: Sequence[tuple[str, np.ndarray]]) -> None:
    """Draw how some columns of vectors change along a latent. Each curve is a name and a change for each step."""
    lines = [axes.plot(steps, changes)[0] for _, changes in curves]
    labels = [plain(name, 18) for name, _ in curves]
    font = {"family": fonts_for("".join(labels)), "size": 8}
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, prop=font, handlelength=1)
    axes.set_ylabel("change, in standard deviations", fontsize=8)
    limit = 1.05 * max(1.0, *(float(np.abs(changes).max()) for _, changes in curves))
    axes.set_ylim(-limit, limit)
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.3)


def draw_displacement(axes: Axes, field: np.ndarray, picture: np.ndarray, reach: float) -> None:
    """Draw a displacement as arrows over a picture (C, H, W), wherever the picture has something to move.

    `field` (2, rows, columns) holds the motion across and down, in shares of the sides, when the latent is at `reach`.
    """
    grey = picture.mean(0)
    background = np.median(grey[[0, -1]])
    ink = np.abs(grey - background)
    height, width = grey.shape
    _, rows, columns = field.shape
    y, x = np.meshgrid(np.linspace(0, height - 1, rows), np.linspace(0, width - 1, columns), indexing="ij")
    shown = ink[y.round().astype(int), x.round().astype(int)] > FAINTEST_INK * ink.max()
    longest = np.hypot(*field)[shown].max(initial=1e-9)
    lengthening = int(np.clip(SHORT_ARROW / longest, 1, 99))
    axes.imshow(ink, cmap="Greys", vmax=3 * ink.max() + 1e-9)
    axes.quiver(
        x[shown],
        y[shown],
        width * field[0][shown],
        height * field[1][shown],
        color="tab:red",
        angles="xy",
        scale_units="xy",
        scale=1 / lengthening,
        width=0.011,
        minlength=0.5,
    )
    axes.set(xticks=[], yticks=[])
    label = f"motion to {reach:+g}"
    if lengthening > 1:
        label += f", times {lengthening}"
    axes.set_xlabel(label, fontsize=8)


def columns_figure(items: Tensor, rebuilt: Tensor, names: list[str], count: int) -> Chart:
    """Plot vectors (N, D) against their reconstructions from `count` latents, with a panel for each first column."""
    panels = [
        _series(name, "items", y=rebuilt[:, column].numpy(), x=items[:, column].numpy())
        for column, name in enumerate(names[:MAX_COLUMN_PANELS])
    ]
    across = min(len(panels), 4)
    down = math.ceil(len(panels) / across)
    figure = Chart(pd.concat(panels), figsize=(max(4.5, 2.1 * across), 2 * down + 0.6), layout="constrained")
    for place, rows in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, place)
        _draw_series(axes, rows, {"items": {"marker": ".", "linestyle": "", "markersize": 3}})
        axes.axline((rows.x[0], rows.x[0]), slope=1, color="grey", linewidth=0.8)
        axes.tick_params(labelsize=7)
        set_title(axes, rows.panel[0], fontsize=9, room=1.6)
    label = "held out"
    if len(panels) < len(names):
        label += f" (the first {len(panels)} of {len(names)} columns)"
    figure.supxlabel(label, size=10)
    figure.supylabel(f"rebuilt from {count} latents", size=10)
    return figure


def singular_values_figure(spectra: dict[str, list[float]]) -> Chart:
    """Draw the singular values of each matrix whose rank a check counts, and the floor above which they count.

    `spectra` has those of the trained model under a key of `RANK_TITLES`, and the control's under "KEY, untrained".
    The two can differ in length, since each model is judged at its own best point, with its own number of tangents.
    """
    styles: Styles = {
        "trained": {"marker": "."},
        "untrained": {"linestyle": "--", "color": "grey"},
        "floor (trained)": {"linestyle": ":", "color": "black"},
    }
    panels = []
    for name, title in RANK_TITLES.items():
        if name not in spectra:
            continue
        trained = spectra[name]
        floor = NUMERICAL * trained[0] if name == "jacobian" else EFFECTIVE * max(1, trained[0])
        curves = [
            _series(title, "trained", trained),
            _series(title, "untrained", spectra[f"{name}, untrained"]),
            _series(title, "floor (trained)", [floor] * max(2, len(trained))),  # a line needs two points
        ]
        panels.append(pd.concat(curves))
    figure = Chart(pd.concat(panels), figsize=(3.1 * len(panels) + 0.5, 3))
    figure.subplots_adjust(left=0.8 / figure.get_figwidth(), bottom=0.16, right=0.98, top=0.89, wspace=0.28)
    for axes, rows in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels):
        _draw_series(axes, rows, styles)
        _use_log_scale(axes, rows)
        axes.set(title=rows.panel.iloc[0], xlabel="index")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.axes[0].set_ylabel("singular value")
    figure.axes[0].legend(fontsize=8)
    return figure


def correlations_figure(matrices: dict[str, list[list[float]]], column_names: dict[str, list[str]]) -> Chart:
    """Draw a heat map for each titled matrix of correlations, whose rows are this run's latents.

    `column_names` names the columns of the matrices whose titles start with its keys.
    """
    panels = []
    for title, cells in matrices.items():
        y, x = np.indices(np.shape(cells)).reshape(2, -1) + 1
        panels.append(_series(title, "matrix", y, x, value=np.abs(cells).ravel()))
    down = math.ceil(len(panels) / 2)
    figure = Chart(pd.concat(panels), figsize=(8.4, 3.7 * down), layout="constrained")
    for place, rows in enumerate(panels, 1):
        axes = figure.add_subplot(down, 2, place)
        matrix = rows.pivot(index="y", columns="x", values="value")
        extent = (0.5, matrix.shape[1] + 0.5, len(matrix) + 0.5, 0.5)
        heat_map = axes.imshow(matrix, vmin=0, vmax=1, cmap="Blues", extent=extent, interpolation="none")
        axes.set(xlabel="their latent", ylabel="this run's latent")
        set_title(axes, rows.panel[0], fontsize=10, room=3.2)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
        for start, names in column_names.items():
            if names and rows.panel[0].startswith(start):
                labels = [plain(name, MAX_LABEL) for name in names]
                axes.set_xticks(matrix.columns, labels, rotation=90, fontfamily=fonts_for("".join(labels)))
                axes.set_xlabel("true factor")
    figure.colorbar(heat_map, ax=figure.axes, label="absolute correlation", shrink=0.8)
    return figure
