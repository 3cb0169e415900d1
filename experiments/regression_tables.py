"""Tables 2-13 of Balestriero et al.: least squares on sampled views, and on their expectation."""

import csv
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

import ivae_da
from experiments.common import arguments, cached, print_table, save_figure
from ivae_da.data.dataset import Dataset
from ivae_da.moments import Policy, fit_expected
from ivae_da.moments.losses import sampled_sums, solve
from ivae_da.settings import RIDGE

SETS = ("mnist", "emnist-letters", "fashion-mnist")
POLICIES = (
    "rotate=-20:20,translate=0.15,zoom=0.9:1.1",
    "rotate=-20:20",
    "rotate=-40:40,translate=0.2,zoom=0.8:1.2",
    "rotate=-5:5,translate=0.05,zoom=0.98:1.02",
)
SIZES = (100, 200, 500, 1000, 3000, 10_000, 20_000)
SAMPLES = (1, 2, 5, 10)
COLUMNS = (*map(str, SAMPLES), "expectation")
RUNS = 10


def measure(data: Dataset, policy: Policy, ridge: float) -> dict[str, list[float]]:
    """Accuracies by "size,samples". Within a run, larger cells extend smaller ones, which saves most of the work."""
    assert data.y is not None
    rows, tests, answers = data.pick("train", max(SIZES)), data.items(data.test), data.y[data.test]
    images, targets = data.items(rows), torch.nn.functional.one_hot(data.y[rows], len(data.classes)).float()
    cells = {
        f"{size},expectation": [fit_expected(images[:size], targets[:size], policy, ridge).accuracy(tests, answers)]
        for size in SIZES
    }
    for run in range(RUNS):
        generator = torch.Generator().manual_seed(run)
        totals: dict[int, list[Tensor]] = {size: [torch.zeros(()), torch.zeros(())] for size in SIZES}
        for fewer, samples in zip((0, *SAMPLES), SAMPLES):
            added = [torch.zeros(()), torch.zeros(())]
            for start, size in zip((0, *SIZES), SIZES):
                block = sampled_sums(images[start:size], targets[start:size], policy, samples - fewer, generator)
                added = [total + part for total, part in zip(added, block)]
                second, cross = totals[size] = [total + part for total, part in zip(totals[size], added)]
                model = solve(second / samples, cross / samples, targets[:size], ridge)
                cells.setdefault(f"{size},{samples}", []).append(model.accuracy(tests, answers))
    return cells


def read_published(path: Path | None) -> dict[tuple[int, str], float]:
    if path is None:
        return {}
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {
            (int(row["table"]), f"{row['size']},{row['samples']}"): float(row["accuracy"])
            for row in csv.DictReader(file)
        }


def cell_text(values: list[float], published: float | None) -> str:
    spread = f" ± {np.std(values, ddof=1):.2f}" if len(values) > 1 else ""
    return f"{np.mean(values):.2f}{spread}" + ("" if published is None else f" ({published:.2f})")


def main() -> None:
    parser = arguments(__doc__, "regression-tables")
    parser.add_argument("published", type=Path, nargs="?", help="a CSV with table, size, samples and accuracy")
    parser.add_argument("--ridge", type=float, default=RIDGE)
    for name in SETS:
        parser.add_argument(f"--{name}", dest=name, default=name, metavar="DATA", help="a path in place of the name")
    args = parser.parse_args()
    published = read_published(args.published)
    figure = Figure(figsize=(12, 7.5), layout="constrained")
    for row, (name, panels) in enumerate(zip(SETS, figure.subplots(3, 4, sharex=True))):
        data = ivae_da.load_data(getattr(args, name))
        for number, (text, axes) in enumerate(zip(POLICIES, panels), 2 + 4 * row):
            cells = cached(
                args.out,
                f"table-{number}-{data.fingerprint[:8]}-{args.ridge:g}",
                measure,
                data,
                Policy(text),
                args.ridge,
            )
            print(f"## Table {number}: {name}, `{text}`\n")
            keys = [[f"{size},{column}" for column in COLUMNS] for size in SIZES]
            lines = [
                [size, *(cell_text(cells[key], published.get((number, key))) for key in line)]
                for size, line in zip(SIZES, keys)
            ]
            print_table(["Images", "1 view", "2 views", "5 views", "10 views", "expectation"], lines)
            for column, down in zip(COLUMNS, zip(*keys)):
                axes.plot(
                    SIZES,
                    [np.mean(cells[key]) for key in down],
                    label=column if column == "expectation" else f"{column} sampled",
                )
            if published:
                axes.plot(SIZES, [published[number, line[-1]] for line in keys], "k:", label="published expectation")
            axes.set_xscale("log")
            axes.set_title(f"Table {number}: {name}\n{text}", fontsize=8)
    figure.supxlabel("training images")
    figure.supylabel("test accuracy (%)")
    figure.axes[0].legend(fontsize=7)
    save_figure(figure, args.out / "regression-tables.png")
