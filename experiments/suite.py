"""Train with default settings on several sets, for a table of errors beside PCA's and a sheet of reconstructions."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import ivae_da
from experiments.common import arguments, cached, print_table, run_measured, save_figure
from ivae_da.comparison.scores import crispness

SCORED_ITEMS = 1000
SHOWN_ITEMS = 12


def train(data: str, model: str, seed: int, folder: Path) -> dict[str, float]:
    """Run `train`, and return the run's outcome, its memory, and how crisp its reconstructions are."""
    shutil.rmtree(folder, ignore_errors=True)  # an interrupted timing is no use
    usage = run_measured(["ivae_da", "train", "--data", data, "--model", model, "--seed", seed, "--out", folder])
    run = ivae_da.load(folder)
    assert run.outcome is not None
    items, rebuilt = reconstructions(run, SCORED_ITEMS)
    crisp = crispness(torch.from_numpy(rebuilt)) / crispness(torch.from_numpy(items))
    return {**usage, **vars(run.outcome), "crisp": crisp}


def reconstructions(run: ivae_da.Run, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return held-out images (count, C, H, W), and the same through the latents that measured the run's error."""
    assert run.outcome is not None
    data = run.read()
    items = data.items(data.pick("test", SCORED_ITEMS)).numpy()
    z = run.encode(items)
    kept = run.outcome.count
    z[:, kept:] = z[:, kept:].mean(0)
    return items[:count], run.decode(z[:count])


def panel(folders: list[Path]) -> np.ndarray:
    """Return a picture (H, W, 3) with a row of held-out images above a row of each run's reconstructions."""
    pairs = [reconstructions(ivae_da.load(folder), SHOWN_ITEMS) for folder in folders]
    held_out, _ = pairs[0]
    tiles = np.stack([held_out, *(rebuilt for _, rebuilt in pairs)])  # (rows, items, C, H, W)
    columns = np.concatenate(tiles, 2)  # (items, C, rows H, W)
    picture = np.concatenate(columns, 2).transpose(1, 2, 0)
    return picture.repeat(3 // picture.shape[2], 2)


def sheet(folders: dict[str, dict[str, Path]]) -> Figure:
    """Draw a panel for each set. `folders[set][model]` is the folder of a run."""
    panels = {name: panel(list(runs.values())) for name, runs in folders.items()}
    heights = [picture.shape[0] / picture.shape[1] for picture in panels.values()]
    figure = Figure(figsize=(9, 8 * sum(heights) + 0.3 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights).flat
    for axes, (name, picture) in zip(column, panels.items()):
        labels = ["held out", *folders[name]]
        axes.imshow(picture, interpolation="none")
        axes.set(title=name, xticks=[], frame_on=False)
        axes.set_yticks((np.arange(len(labels)) + 0.5) * len(picture) / len(labels), labels)
    return figure


def main() -> None:
    """Train each model on each set, print the table, and save the sheet of the first seed's runs."""
    parser = arguments(__doc__, "suite")
    parser.add_argument("sets", nargs="+", metavar="DATA", help="anything that --data takes")
    parser.add_argument("--models", nargs="+", default=["vae", "flow"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    rows = []
    folders = {}
    for data in args.sets:
        name = Path(data).stem
        folders[name] = {model: args.out / f"{name}-{model}-{args.seeds[0]}" for model in args.models}
        for model, seed in product(args.models, args.seeds):
            key = f"{name}-{model}-{seed}"
            result = cached(args.out, key, train, data, model, seed, args.out / key)
            error, pca_error = result["error"], result["pca_error"]
            scores = [f"{error:.3g}", f"{pca_error:.3g}", f"{error / pca_error:.2f}", f"{result['crisp']:.2f}"]
            rows.append([name, model, seed, result["count"], *scores, round(result["seconds"]), f"{result['GB']:.2f}"])
    print_table(["Set", "model", "seed", "latents", "error", "PCA's", "ratio", "crisp", "seconds", "GB"], rows)
    save_figure(sheet(folders), args.out / "reconstructions.png")
