"""Our models, their baselines and GIN, one after another with equal training time. Needs the benchmark extra."""

import shutil
import time
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

import ivae_da
from experiments import peer
from experiments.common import arguments, cached, print_table, run_measured, save_figure
from experiments.scores import NAMES, Map, Scorer
from ivae_da.data import Dataset
from ivae_da.identify.axes import fit_axes
from ivae_da.training.folder import RunFolder

COMMANDS = {
    "VAE": ["ivae_da", "train", "--model", "vae"],
    "flow": ["ivae_da", "train", "--model", "flow"],
    "VAE, unconditioned": ["ivae_da", "train", "--model", "vae", "--condition", "none"],
    "GIN": ["experiments.peer"],
}
COMPONENTS = 32


def restored(method: str, folder: Path, weights: dict[str, Any], data: Dataset) -> tuple[Map, Map, int]:
    """A checkpoint's encoder, decoder and views a step."""
    if method == "GIN":
        model = peer.Peer(data)
        model.network.load_state_dict(weights)
        return model.encode, model.decode, peer.BATCH
    record = RunFolder(folder).read_record()
    ours = record.blueprint(None, None).build()
    ours.model.load_state_dict(weights)
    fit_axes(ours, record.pairs(data), record.config.given("axes"))
    return ours.encode, ours.decode, record.config.given("batch_size")


def train_and_score(method: str, folder: Path, minutes: float, data: Dataset, score: Scorer) -> dict[str, Any]:
    shutil.rmtree(folder, ignore_errors=True)  # an interrupted timing is no use
    checkpoint, copies = folder / "resume.pt", {}

    def keep_checkpoint() -> None:
        if checkpoint.exists() and (stamp := checkpoint.stat().st_mtime_ns) not in copies:
            copies[stamp] = shutil.copy(checkpoint, folder / f"{stamp}.pt")

    usage = run_measured(
        [*COMMANDS[method], "--data", data.origin, "--minutes", minutes, "--out", folder], keep_checkpoint
    )
    keep_checkpoint()
    curve = []
    for path in copies.values():
        state = torch.load(path, weights_only=True)
        Path(path).unlink()
        if state["step"]:
            encode, decode, views = restored(method, folder, state["model"], data)
            curve.append({"seconds": state["seconds"], **score(encode, decode)})
    return {"curve": curve, "views/s": state["step"] * views / state["seconds"], "GB": usage["GB"]}


def pca(data: Dataset, score: Scorer) -> dict[str, Any]:
    started = time.monotonic()
    flat = data.items(data.train).flatten(1)
    mean, directions = flat.mean(0), torch.linalg.eigh(flat.T.cov()).eigenvectors[:, -COMPONENTS:]
    seconds = time.monotonic() - started
    scores = score(
        lambda x: (x.flatten(1) - mean) @ directions, lambda z: (z @ directions.T + mean).view(-1, *data.shape)
    )
    return {"curve": [{"seconds": seconds, **scores}]}


def main() -> None:
    parser = arguments(__doc__, "benchmark")
    parser.add_argument("--data", default="emnist-digits")
    parser.add_argument("--minutes", type=float, default=1.5)
    args = parser.parse_args()
    data = ivae_da.load_data(args.data)
    score, tag = Scorer(data, args.out.parent / "judges"), f"{data.fingerprint[:8]}-{args.minutes:g}"
    results = {
        method: cached(
            args.out,
            f"{method}-{tag}",
            train_and_score,
            method,
            args.out / f"{method}-{tag}",
            args.minutes,
            data,
            score,
        )
        for method in COMMANDS
    }
    rows = [
        [method, *(result["curve"][-1][name] for name in NAMES), f"{result['views/s']:,.0f}", f"{result['GB']:.2f}"]
        for method, result in results.items()
    ]
    baseline = cached(args.out, f"PCA-{tag}", pca, data, score)["curve"][0]
    print_table(
        ["Method", *NAMES, "views/s", "peak GB"], [*rows, ["PCA", *(baseline[name] for name in NAMES), "-", "-"]]
    )
    figure = Figure(figsize=(11, 3.1), layout="constrained")
    for name, axes in zip(NAMES, figure.subplots(1, 4)):
        for method, result in results.items():
            axes.plot(*zip(*((point["seconds"] / 60, point[name]) for point in result["curve"])), ".-", label=method)
        axes.axhline(baseline[name], color="grey", linestyle="--", label="PCA")
        axes.set(title=name, xlabel="minutes of training")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=5, frameon=False)
    save_figure(figure, args.out / "benchmark.png")


if __name__ == "__main__":
    main()
