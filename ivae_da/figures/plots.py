"""Charts: the spectrum (Fig. 4), the evidence for kinds, the columns of vectors, and a check's ranks and correlations.

Each is drawn from a table of panel, series, x, y and value, and from nothing else.
"""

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
from ivae_da.identify.clustering import REPEATS, VALLEY, Trial
from ivae_da.identify.ranks import EFFECTIVE, NUMERICAL

RANK_TITLES = {
    "jacobian": "Jacobian of λ",
    "tangent": "along the data's tangents",
    "variability": "variability of λ",
    "decoder": "decoder's Jacobian",
}
MAX_PANELS = 12
SHORT_ARROW = 0.1  # of the side


def _series(panel: str, name: str, y: ArrayLike, x: ArrayLike | None = None, value: ArrayLike = np.nan) -> pd.DataFrame:
    x = np.arange(1, np.size(y) + 1) if x is None else x
    return pd.DataFrame({"panel": panel, "series": name, "x": x, "y": y, "value": value})


def _draw(axes: Axes, rows: pd.DataFrame, styles: Mapping[str, dict[str, Any]]) -> list[Line2D]:
    """A curve for each series of these rows. On a logarithmic axis, zeros are left out."""
    return [
        axes.plot(each.x, each.y, label=name, **styles[name])[0] for name, each in rows.groupby("series", sort=False)
    ]


def _logarithmic(axes: Axes, rows: pd.DataFrame) -> None:
    if (rows.y > 0).any():
        axes.set_yscale("log", nonpositive="mask")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_locator(NullLocator())


def spectrum_figure(latents: pd.DataFrame, initial: np.ndarray, threshold: np.ndarray) -> Chart:
    """Each latent's standard deviation, after and before training, and the one above which it is informative."""
    title, above, roles = "Spectrum of the latents", latents[latents.informative], latents.role.tolist()
    dots = {"marker": "o", "markersize": 3.5, "color": "C0"}
    styles: dict[str, dict[str, Any]] = {
        "at initialisation": {"linestyle": "--", "color": "grey"},
        "trained": dots | {"markerfacecolor": "white", "linewidth": 1},
        f"{len(above)} informative latents": dots | {"linestyle": ""},
        "twice the noise floor": {"linestyle": ":", "color": "black"},
    }
    curves = [(initial,), (latents.spread,), (above.spread, above.index + 1), (threshold,)]
    table = pd.concat(
        _series(title, name, *curve) for name, curve in zip(styles, curves) if curve[0].any() or name == "trained"
    )
    figure = Chart(table, figsize=(5.6, 4))
    figure.subplots_adjust(0.16, 0.25, 0.96, 0.92)
    axes = figure.subplots()
    figure.legend(handles=_draw(axes, table, styles), loc="lower center", ncols=2, fontsize=9, frameon=False)
    _logarithmic(axes, table)
    style: dict[str, Any] = {"textcoords": "offset points", "rotation": 90, "ha": "center", "va": "top", "fontsize": 8}
    for place, (term, spread) in enumerate(zip(latents.term, latents.spread), 1):
        if term and spread and "shape" not in roles:  # side by side, they would overlap
            axes.annotate(term, (place, spread), (0, -6), **style)
    for role in dict.fromkeys(roles) if "shape" in roles else ():
        axes.axvline(roles.index(role) + 0.5, color="0.85", linewidth=1, zorder=0)
        axes.text(roles.index(role) + 1, 0.02, role, transform=axes.get_xaxis_transform(), fontsize=8, color="0.3")
    axes.set(xlabel="latent", ylabel="standard deviation", title=title)
    if axes.get_yscale() == "log":
        low, high = axes.get_ylim()
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3) if high > 30 * low else (1, 1.5, 2, 3, 5, 7)))
    if len(latents) > 100:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ScalarFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def evidence_chart(trials: Sequence[Trial], chosen: int) -> Chart:
    title, (counts, *scores) = "Evidence for each number of kinds", np.array(trials).reshape(-1, 3).T
    names = "repeats between halves (high is good)", "density between the closest two (low is good)"
    table = pd.concat(_series(title, name, y, counts) for name, y in zip(names, scores))
    figure = Chart(table, figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots()
    for line, limit in zip(_draw(axes, table, {name: {"marker": "."} for name in names}), (REPEATS, VALLEY)):
        axes.axhline(limit, linestyle=":", color=line.get_color())
    axes.axvline(chosen, color="0.8", zorder=0)
    axes.set(xlabel="number of kinds", ylim=(-0.03, max(1.05, 1.05 * table.y.max())), title=title)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside lower center", fontsize=9, frameon=False)
    return figure


def draw_curves(axes: Axes, steps: np.ndarray, curves: Sequence[tuple[str, np.ndarray]]) -> None:
    """How named columns change along a latent."""
    lines = [axes.plot(steps, changes)[0] for _, changes in curves]
    labels = [plain(name, 18) for name, _ in curves]
    font = {"family": fonts_for("".join(labels)), "size": 8}
    axes.legend(lines, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, prop=font, handlelength=1)
    axes.set_ylabel("change, in standard deviations", fontsize=8)
    axes.set_ylim(*np.array([-1.05, 1.05]) * max(1, *(abs(changes).max() for _, changes in curves)))
    axes.tick_params(labelsize=8)
    axes.grid(alpha=0.3)


def draw_displacement(axes: Axes, field: np.ndarray, picture: np.ndarray, reach: float) -> None:
    """Arrows over the mean picture (C, H, W), where there is something to move. Very short ones are lengthened."""
    grey = picture.mean(0)
    ink = np.abs(grey - np.median(grey[[0, -1]]))
    height, width = grey.shape
    y, x = np.meshgrid(
        np.linspace(0, height - 1, field.shape[1]), np.linspace(0, width - 1, field.shape[2]), indexing="ij"
    )
    shown = ink[y.round().astype(int), x.round().astype(int)] > 0.12 * ink.max()
    times = int(np.clip(SHORT_ARROW / np.hypot(*field)[shown].max(initial=1e-9), 1, 99))
    axes.imshow(ink, cmap="Greys", vmax=3 * ink.max() + 1e-9)
    axes.quiver(
        x[shown],
        y[shown],
        width * field[0][shown],
        height * field[1][shown],
        color="tab:red",
        angles="xy",
        scale_units="xy",
        scale=1 / times,
        width=0.011,
        minlength=0.5,
    )
    axes.set(xticks=[], yticks=[])
    axes.set_xlabel(f"motion to {reach:+g}" + (f", times {times}" if times > 1 else ""), fontsize=8)


def columns_figure(items: Tensor, rebuilt: Tensor, names: list[str]) -> Chart:
    """The reconstructions of vectors: a panel for each of the first columns."""
    panels = [
        _series(name, "items", rebuilt[:, i].numpy(), items[:, i].numpy()) for i, name in enumerate(names[:MAX_PANELS])
    ]
    wide, tall = min(count := len(panels), 4), -(-count // 4)
    figure = Chart(pd.concat(panels), figsize=(max(4.5, 2.1 * wide), 2 * tall + 0.6), layout="constrained")
    for place, rows in enumerate(panels, 1):
        axes = figure.add_subplot(tall, wide, place)
        _draw(axes, rows, {"items": {"marker": ".", "linestyle": "", "markersize": 3}})
        axes.axline((rows.x[0], rows.x[0]), slope=1, color="grey", linewidth=0.8)
        axes.tick_params(labelsize=7)
        set_title(axes, rows.panel[0], fontsize=9, most=MAX_LABEL)
    figure.supxlabel(
        "held out" + (f" (the first {count} of {len(names)} columns)" if count < len(names) else ""), size=10
    )
    figure.supylabel("rebuilt", size=10)
    return figure


def singular_values_figure(spectra: dict[str, list[float]]) -> Chart:
    """The curves can differ in length: each model has its own best point, with its own number of tangents."""
    styles: dict[str, dict[str, Any]] = {
        "trained": {"marker": "."},
        "untrained": {"linestyle": "--", "color": "grey"},
        "floor (trained)": {"linestyle": ":", "color": "black"},
    }
    panels = []
    for name in (name for name in RANK_TITLES if name in spectra):
        trained = spectra[name]
        floor = NUMERICAL * trained[0] if name == "jacobian" else EFFECTIVE * max(1, trained[0])
        curves = trained, spectra[f"{name}, untrained"], [floor] * max(2, len(trained))
        panels.append(pd.concat(_series(RANK_TITLES[name], series, y) for series, y in zip(styles, curves)))
    figure = Chart(pd.concat(panels), figsize=(3.1 * len(panels) + 0.5, 3))
    figure.subplots_adjust(0.8 / figure.get_figwidth(), 0.16, 0.98, 0.89, wspace=0.28)
    for axes, rows in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels):
        _draw(axes, rows, styles)
        _logarithmic(axes, rows)
        axes.set(title=rows.panel.iloc[0], xlabel="index")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.axes[0].set_ylabel("singular value")
    figure.axes[0].legend(fontsize=8)
    return figure


def correlations_figure(matrices: dict[str, list[list[float]]]) -> Chart:
    panels = []
    for title, cells in matrices.items():
        y, x = np.indices(np.shape(cells)).reshape(2, -1) + 1
        panels.append(_series(title, "matrix", y, x, np.abs(cells).ravel()))
    figure = Chart(pd.concat(panels), figsize=(8.4, 3.7 * (tall := -(-len(panels) // 2))), layout="constrained")
    for place, rows in enumerate(panels, 1):
        axes, matrix = figure.add_subplot(tall, 2, place), rows.pivot(index="y", columns="x", values="value")
        extent = (0.5, matrix.shape[1] + 0.5, len(matrix) + 0.5, 0.5)
        picture = axes.imshow(matrix, vmin=0, vmax=1, cmap="Blues", extent=extent, interpolation="none")
        axes.set(xlabel="their latent", ylabel="this run's latent")
        set_title(axes, rows.panel[0], fontsize=10)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(picture, ax=figure.axes, label="absolute correlation", shrink=0.8)
    return figure
