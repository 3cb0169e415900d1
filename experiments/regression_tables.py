"""Tables 2-13 of Balestriero et al.: least squares on sampled views, and on their expectation."""

import csv
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor

import ivae_da
from experiments.common import arguments, cached, print_table, save_figure
from ivae_da.data.dataset import Dataset
from ivae_da.moments import Policy, fit_expected
from ivae_da.moments.losses import LinearModel, sampled_sums, solve
from ivae_da.settings import RIDGE

SETS = ("mnist", "emnist-letters", "fashion-mnist")
POLICIES = (
    "rotate=-20:20,translate=0.15,zoom=0.9:1.1",
    "rotate=-20:20",
    "rotate=-40:40,translate=0.2,zoom=0.8:1.2",
    "rotate=-5:5,translate=0.05,zoom=0.98:1.02",
)
SIZES = (100, 200, 500, 1000, 3000, 10_000, 20_000)  # training images
SAMPLES = (1, 2, 5, 10)  # views of each image
COLUMNS = (*map(str, SAMPLES), "expectation")
RUNS = 10  # of each cell with sampled views
FIRST_TABLE = 2  # there is one for each set and policy, in that order

Cells = dict[str, list[float]]  # the accuracy of each run, by "size,column"
Published = dict[tuple[int, str], float]  # the published accuracy, by the table's number and "size,column"


def measure(data: Dataset, policy: Policy, ridge: float) -> Cells:
    """Return the held-out accuracies of one table."""
    assert data.y is not None
    rows = data.pick("train", max(SIZES))
    images = data.items(rows)
    targets = torch.nn.functional.one_hot(data.y[rows], len(data.classes)).float()
    test_images, test_labels = data.items(data.test), data.y[data.test]
    cells: Cells = {}
    for size in SIZES:
        model = fit_expected(images[:size], targets[:size], policy, ridge)
        cells[f"{size},expectation"] = [model.accuracy(test_images, test_labels)]
    for seed in range(RUNS):
        for key, model in sampled_models(images, targets, policy, ridge, seed):
            cells.setdefault(key, []).append(model.accuracy(test_images, test_labels))
    return cells


def sampled_models(
    images: Tensor, targets: Tensor, policy: Policy, ridge: float, seed: int
) -> Iterator[tuple[str, LinearModel]]:
    """Fit one run of every cell with sampled views, and yield each model with its key "size,samples".

    A cell reuses the views of the cells with fewer images or fewer views, which saves most of the work.
    """
    generator = torch.Generator().manual_seed(seed)
    # For each size, the sums over all its views so far: of their second moments, and of their products with targets.
    second = {size: torch.zeros(()) for size in SIZES}
    cross = {size: torch.zeros(()) for size in SIZES}
    for earlier_samples, samples in zip((0, *SAMPLES), SAMPLES):
        new_views = samples - earlier_samples
        new_second = new_cross = torch.zeros(())  # the same sums over the new views of the first `size` images
        for start, size in zip((0, *SIZES), SIZES):
            block = slice(start, size)
            block_second, block_cross = sampled_sums(images[block], targets[block], policy, new_views, generator)
            new_second = new_second + block_second
            new_cross = new_cross + block_cross
            second[size] = second[size] + new_second
            cross[size] = cross[size] + new_cross
            yield f"{size},{samples}", solve(second[size] / samples, cross[size] / samples, targets[:size], ridge)


def read_published(path: Path | None) -> Published:
    """Read the published accuracies from a CSV file, if there is one."""
    if path is None:
        return {}
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {
            (int(row["table"]), f"{row['size']},{row['samples']}"): float(row["accuracy"])
            for row in csv.DictReader(file)
        }


def cell_text(values: list[float], published: float | None) -> str:
    """Give the mean of the runs, their standard deviation if there are several, and any published value in brackets."""
    text = f"{np.mean(values):.2f}"
    if len(values) > 1:
        text += f" ± {np.std(values, ddof=1):.2f}"
    if published is not None:
        text += f" ({published:.2f})"
    return text


def print_cells(number: int, cells: Cells, published: Published) -> None:
    """Print the table of this number."""
    rows = []
    for size in SIZES:
        keys = [f"{size},{column}" for column in COLUMNS]
        rows.append([size, *(cell_text(cells[key], published.get((number, key))) for key in keys)])
    print_table(["Images", "1 view", "2 views", "5 views", "10 views", "expectation"], rows)


def plot_cells(axes: Axes, number: int, cells: Cells, published: Published) -> None:
    """Plot each column of the table of this number against the number of images."""
    for column in COLUMNS:
        label = column if column == "expectation" else f"{column} sampled"
        axes.plot(SIZES, [np.mean(cells[f"{size},{column}"]) for size in SIZES], label=label)
    if published:
        accuracies = [published[number, f"{size},expectation"] for size in SIZES]
        axes.plot(SIZES, accuracies, "k:", label="published expectation")
    axes.set_xscale("log")


def main() -> None:
    """Print all the tables, and plot them in one figure."""
    parser = arguments(__doc__, "regression-tables")
    parser.add_argument("published", type=Path, nargs="?", help="a CSV with table, size, samples and accuracy")
    parser.add_argument("--ridge", type=float, default=RIDGE)
    for name in SETS:
        parser.add_argument(f"--{name}", dest=name, default=name, metavar="DATA", help="a path in place of the name")
    args = parser.parse_args()
    published = read_published(args.published)
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    panels = figure.subplots(len(SETS), len(POLICIES), sharex=True)
    for row, name in enumerate(SETS):
        data = ivae_da.load_data(getattr(args, name))
        for column, policy in enumerate(POLICIES):
            number = FIRST_TABLE + len(POLICIES) * row + column
            key = f"table-{number}-{data.fingerprint[:8]}-{args.ridge:g}"
            cells = cached(args.out, key, measure, data, Policy(policy), args.ridge)
            print(f"## Table {number}: {name}, `{policy}`\n")
            print_cells(number, cells, published)
            plot_cells(panels[row, column], number, cells, published)
            panels[row, column].set_title(f"Table {number}: {name}\n{policy}", fontsize=8)
    figure.supxlabel("training images")
    figure.supylabel("test accuracy (%)")
    figure.axes[0].legend(fontsize=7)
    save_figure(figure, args.out / "regression-tables.png")
