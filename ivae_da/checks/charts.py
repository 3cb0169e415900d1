"""A check's singular values and correlations, as charts."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from ivae_da.checks.findings import Check
from ivae_da.figures.canvas import set_title
from ivae_da.identify.ranks import EFFECTIVE, NUMERICAL

RANK_TITLES = {
    "jacobian": r"Jacobian of $\lambda$",
    "tangent": "along the data's tangents",
    "variability": r"variability of $\lambda$",
    "decoder": "decoder's Jacobian",
}


def check_figures(check: Check) -> dict[str, Figure]:
    figures = {"singular-values": _singular_values(check.singular_values)}
    if check.correlations:
        figures["correlations"] = _correlations(check.correlations)
    return figures


def _singular_values(spectra: dict[str, list[float]]) -> Figure:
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


def _correlations(matrices: dict[str, list[list[float]]]) -> Figure:
    rows = len(matrices) // 2
    figure = Figure(figsize=(8.4, 3.7 * rows), layout="constrained")
    for axes, (title, matrix) in zip(figure.subplots(rows, 2).flat, matrices.items()):
        extent = (0.5, len(matrix[0]) + 0.5, len(matrix) + 0.5, 0.5)
        picture = axes.imshow(np.abs(matrix), vmin=0, vmax=1, cmap="Blues", extent=extent)
        axes.set(xlabel="their latent", ylabel="this run's latent")
        set_title(axes, title, fontsize=10)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True))
    figure.colorbar(picture, ax=figure.axes, label="absolute correlation", shrink=0.8)
    return figure
