"""Charts: the spectrum (Fig. 4), the columns of vectors, and a check's singular values and correlations."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, ScalarFormatter
from torch import Tensor

from ivae_da.figures.canvas import MAX_LABEL, fonts_for, plain, set_title
from ivae_da.identify.ranks import EFFECTIVE, NUMERICAL

RANK_TITLES = {
    "jacobian": r"Jacobian of $\lambda$",
    "tangent": "along the data's tangents",
    "variability": r"variability of $\lambda$",
    "decoder": "decoder's Jacobian",
}
MAX_PANELS = 12
SHORT_ARROW = 0.1  # of the side


def spectrum_figure(latents: pd.DataFrame, initial: np.ndarray, threshold: np.ndarray) -> Figure:
    """Each latent's standard deviation, after and before training, and the one above which it is informative."""
    trained, roles = latents.spread.to_numpy(), latents.role.tolist()
    figure = Figure(figsize=(5.6, 3.7))
    figure.subplots_adjust(0.14, 0.13, 0.98, 0.92)
    axes, count = figure.subplots(), int((trained > threshold).sum())
    places, least = np.arange(1, len(trained) + 1), 1e-4 * max(trained.max(), 1e-8)
    if initial.any():  # a closed form starts from nothing
        axes.plot(places, initial.clip(least), "--", color="grey", label="at initialisation")
    axes.plot(places, trained.clip(least), "o-", markersize=3.5, markerfacecolor="white", linewidth=1, label="trained")
    above = trained > threshold
    axes.plot(places[above], trained[above], "o", color="C0", markersize=3.5, label=f"{count} informative latents")
    axes.plot(places, threshold, ":", color="black", label="twice the noise floor")
    style: dict[str, Any] = {"textcoords": "offset points", "rotation": 90, "ha": "center", "va": "top", "fontsize": 8}
    for place, term in enumerate(latents.term):
        if term and "shape" not in roles:  # side by side, they would overlap
            axes.annotate(term, (place + 1, max(trained[place], least)), (0, -6), **style)
    for role in dict.fromkeys(roles) if "shape" in roles else ():
        axes.axvline(roles.index(role) + 0.5, color="0.85", linewidth=1, zorder=0)
        axes.text(roles.index(role) + 1, 0.02, role, transform=axes.get_xaxis_transform(), fontsize=8, color="0.3")
    axes.set(yscale="log", xlabel="latent", ylabel="standard deviation", title="Spectrum of the latents")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    axes.yaxis.set_minor_locator(NullLocator())
    if len(trained) > 100:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter(ScalarFormatter())
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize=9)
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


def columns_figure(items: Tensor, rebuilt: Tensor, names: list[str]) -> Figure:
    """The reconstructions of vectors: a panel for each of the first columns."""
    count = min(len(names), MAX_PANELS)
    wide, tall = min(count, 4), -(-count // 4)
    figure = Figure(figsize=(max(4.5, 2.1 * wide), 2 * tall + 0.6), layout="constrained")
    for column, name in enumerate(names[:count]):
        axes = figure.add_subplot(tall, wide, column + 1)
        axes.plot(items[:, column], rebuilt[:, column], ".", markersize=3, label="items")
        axes.axline((float(items[0, column]),) * 2, slope=1, color="grey", linewidth=0.8)  # type: ignore[arg-type]
        axes.tick_params(labelsize=7)
        set_title(axes, name, fontsize=9, most=MAX_LABEL)
    figure.supxlabel(
        "held out" + (f" (the first {count} of {len(names)} columns)" if count < len(names) else ""), size=10
    )
    figure.supylabel("rebuilt", size=10)
    return figure


def singular_values_figure(spectra: dict[str, list[float]]) -> Figure:
    names = [name for name in RANK_TITLES if name in spectra]
    figure = Figure(figsize=(3.1 * len(names) + 0.5, 3))
    figure.subplots_adjust(0.8 / figure.get_figwidth(), 0.16, 0.98, 0.89, wspace=0.28)
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names):
        # Their lengths can differ: each model has its own best point, with its own number of tangents.
        trained, untrained = (np.maximum(spectra[key], 1e-12) for key in (name, f"{name}, untrained"))
        axes.plot(range(1, len(trained) + 1), trained, ".-", label="trained")
        axes.plot(range(1, len(untrained) + 1), untrained, "--", color="grey", label="untrained")
        floor = NUMERICAL * trained[0] if name == "jacobian" else EFFECTIVE * max(1, trained[0])
        axes.axhline(floor, color="black", linestyle=":", label="floor (trained)")
        axes.set(yscale="log", title=RANK_TITLES[name], xlabel="index")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(NullLocator())
    figure.axes[0].set_ylabel("singular value")
    figure.axes[0].legend(fontsize=8)
    return figure


def correlations_figure(matrices: dict[str, list[list[float]]]) -> Figure:
    rows = -(-len(matrices) // 2)
    figure = Figure(figsize=(8.4, 3.7 * rows), layout="constrained")
    for place, (title, matrix) in enumerate(matrices.items(), 1):
        axes = figure.add_subplot(rows, 2, place)
        extent = (0.5, len(matrix[0]) + 0.5, len(matrix) + 0.5, 0.5)
        picture = axes.imshow(np.abs(matrix), vmin=0, vmax=1, cmap="Blues", extent=extent)
        axes.set(xlabel="their latent", ylabel="this run's latent")
        set_title(axes, title, fontsize=10)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(picture, ax=figure.axes, label="absolute correlation", shrink=0.8)
    return figure
