"""A run's figures as files: those that follow training, those for a paper, and those in the layout of our own paper."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from ivae_da.analysis.contrast import kept_contrast
from ivae_da.analysis.kinds import Sorting, kept_kinds
from ivae_da.analysis.pictures import charts_of, spectrum_chart, usual_traversal
from ivae_da.analysis.policies import draw_views
from ivae_da.checks.record import Check
from ivae_da.data.dataset import Dataset
from ivae_da.figures import canvas
from ivae_da.figures.examples import rows_figure
from ivae_da.figures.traversals import Traversal
from ivae_da.files import write_csv
from ivae_da.models.base import Model
from ivae_da.store import BaseRun

MOST_SORTED = 5000  # items, for the sheet of kinds that follows training


@dataclass(repr=False)
class Figures:
    """A run's figures for a paper, each of which can be saved with its numbers.

    Attributes:
        charts: By name: the spectrum, the reconstructions, the last check's charts and the kept contrast's figure.
        traversal: The traversal of the top latents, or None if it needs data that is not at hand.
    """

    charts: dict[str, Figure]
    traversal: Traversal | None

    def save(self, folder: str | Path, image_format: str = "png") -> list[Path]:
        """Write each figure to a folder with a CSV file of its numbers, and return the paths."""
        folder, paths = Path(folder), []
        for name, chart in self.charts.items():
            paths += canvas.save_chart(chart, folder / f"{name}.{image_format}")
        if self.traversal:
            paths += self.traversal.save(folder, image_format)
            paths.append(write_csv(folder / "traversals.csv", self.traversal.numbers()))
        return paths


def figures_of(run: BaseRun, titles: list[str], check: Check | None, data: Dataset | None) -> Figures:
    """Gather the figures of the run, of its check and of its contrast. Those that show items need `data`."""
    traversal = usual_traversal(run, titles, data)
    charts = charts_of(run.model, data)
    if check:
        charts |= check.figures()
    contrast = kept_contrast(run)
    if contrast:
        charts["contrast"] = contrast.figures()["figure"]
    return Figures(charts, marked(traversal, check) if traversal else None)


def marked(traversal: Traversal, check: Check | None) -> Traversal:
    """Mark in a drawn traversal the latents that, as the check found, its pictures do not follow."""
    return replace(traversal, unfollowed=check.unfollowed) if check and traversal.is_drawn else traversal


def draw_first_figures(run: BaseRun, titles: list[str], folder: Path, image_format: str) -> list[Path]:
    """Write the figures that follow training, and return their paths, with the spectrum's first."""
    traversal = usual_traversal(run, titles, run.data)
    charts = charts_of(run.model, run.data)
    sheets = traversal.save(folder, image_format) if traversal else []
    if traversal and traversal.is_items and run.data:  # a model with no decoder shows its kinds in place of rebuilding
        kinds = kept_kinds(run)
        if kinds and kinds.count > 1:
            some = replace(run.data, kept=run.data.pick("all", MOST_SORTED))
            charts |= Sorting(run.model, kinds, some).figures()
    # The spectrum is the first chart. It is written last, since its file says that the figures are all there.
    *others, spectrum = [canvas.save(charts[name], folder / f"{name}.{image_format}") for name in reversed(charts)]
    return [spectrum, *sheets, *others]


def draw_as_paper(
    model: Model, traversal: Traversal, data: Dataset | None, folder: Path, image_format: str
) -> list[Path]:
    """Write the paper's Fig. 3 if there is data to show, its Fig. 4, and the traversal as its Figs. 5 to 10."""
    paths = [] if data is None else [draw_views(folder / f"figure-03.{image_format}", data, model.policy)]
    paths.append(canvas.save(spectrum_chart(model), folder / f"figure-04.{image_format}"))
    return paths + traversal.save_as_paper(folder, image_format)


def draw_items(path: str | Path, rows: np.ndarray, title: str) -> Path:
    """Write a picture of rows of items (rows, count, ...), such as those of `Run.sample`, and return its path."""
    return canvas.save(rows_figure(list(torch.from_numpy(rows)), [""] * len(rows), title), Path(path))
