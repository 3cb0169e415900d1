"""Train with default settings on several sets, for a table of errors beside PCA's and a sheet of reconstructions."""

import shutil
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

import ivae_da
from experiments.common import arguments, cached, print_table, run_measured, save_figure
from ivae_da.comparison.scores import crispness

SHOWN = 12


def train(data: str, model: str, seed: int, folder: Path) -> dict[str, float]:
    shutil.rmtree(folder, ignore_errors=True)  # an interrupted timing is no use
    usage = run_measured(["ivae_da", "train", "--data", data, "--model", model, "--seed", seed, "--out", folder])
    run = ivae_da.load(folder)
    assert run.outcome is not None
    items, rebuilt = reconstructions(run, 1000)
    crisp = crispness(torch.from_numpy(rebuilt)) / crispness(torch.from_numpy(items))
    return {**usage, **vars(run.outcome), "crisp": crisp}


def reconstructions(run: ivae_da.Run, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Held-out images, and the same through the latents that the run's error was measured with."""
    assert run.outcome is not None
    data, kept = run.read(), run.outcome.count
    items = data.items(data.pick("test", 1000)).numpy()
    z = run.encode(items)
    z[:, kept:] = z[:, kept:].mean(0)
    return items[:count], run.decode(z[:count])


def sheet(folders: dict[str, dict[str, Path]]) -> Figure:
    """For each set, a row of held-out images above a row for each model."""
    panels = {}
    for name, runs in folders.items():
        pairs = [reconstructions(ivae_da.load(folder), SHOWN) for folder in runs.values()]
        rows = np.stack([pairs[0][0], *(rebuilt for _, rebuilt in pairs)])
        picture = np.concatenate(np.concatenate(rows, 2), 2).transpose(1, 2, 0)
        panels[name] = picture.repeat(3 // picture.shape[2], 2)
    heights = [picture.shape[0] / picture.shape[1] for picture in panels.values()]
    figure = Figure(figsize=(9, 8 * sum(heights) + 0.3 * len(panels)), layout="constrained")
    for axes, (name, picture) in zip(
        figure.subplots(len(panels), squeeze=False, height_ratios=heights).flat, panels.items()
    ):
        labels = ["held out", *folders[name]]
        axes.imshow(picture, interpolation="none")
        axes.set(title=name, xticks=[], frame_on=False)
        axes.set_yticks((np.arange(len(labels)) + 0.5) * len(picture) / len(labels), labels)
    return figure


def main() -> None:
    parser = arguments(__doc__, "suite")
    parser.add_argument("sets", nargs="+", metavar="DATA", help="anything that --data takes")
    parser.add_argument("--models", nargs="+", default=["vae", "flow"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    args = parser.parse_args()
    rows, folders = [], {}
    for data in args.sets:
        name = Path(data).stem
        folders[name] = {model: args.out / f"{name}-{model}-{args.seeds[0]}" for model in args.models}
        for model in args.models:
            for seed in args.seeds:
                key = f"{name}-{model}-{seed}"
                result = cached(args.out, key, train, data, model, seed, args.out / key)
                errors = [
                    f"{result['error']:.3g}",
                    f"{result['pca_error']:.3g}",
                    f"{result['error'] / result['pca_error']:.2f}",
                ]
                usage = [f"{result['crisp']:.2f}", round(result["seconds"]), f"{result['GB']:.2f}"]
                rows.append([name, model, seed, result["count"], *errors, *usage])
    print_table(["Set", "model", "seed", "latents", "error", "PCA's", "ratio", "crisp", "seconds", "GB"], rows)
    save_figure(sheet(folders), args.out / "reconstructions.png")
