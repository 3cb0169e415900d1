"""Recover the sources of the iVAE authors' segmented data, conditioned on the segment."""

import time
from pathlib import Path

import numpy as np

from experiments.common import arguments, cached, dot_plot, print_table
from experiments.pairs import fast_ica, fit_blind, recovery

METHODS = ("ours", "FastICA")


def measure(path: Path) -> dict[str, float]:
    """Return the strong MCC of each method on one file, and the seconds of our training."""
    arrays = dict(np.load(path))
    started = time.monotonic()
    run = fit_blind(arrays, condition="label")
    seconds = time.monotonic() - started
    return {"ours": recovery(arrays, run.encode).strong, "FastICA": fast_ica(arrays).strong, "seconds": seconds}


def main() -> None:
    """Print and plot the result of each file, and print the means of each family of files."""
    parser = arguments(__doc__, "ivae-benchmark")
    parser.add_argument("folder", type=Path, help="a folder of files FAMILY-N.npz, each with x, y and z")
    args = parser.parse_args()
    results = {path.stem: cached(args.out, path.stem, measure, path) for path in sorted(args.folder.glob("*.npz"))}
    if not results:
        parser.error(f"{args.folder} holds no .npz files")
    rows = [[name, result["ours"], result["FastICA"], round(result["seconds"])] for name, result in results.items()]
    for family in sorted({name.partition("-")[0] for name in results}):
        chosen = [result for name, result in results.items() if name.startswith(family)]
        means = [float(np.mean([result[method] for result in chosen])) for method in METHODS]
        rows.append([f"{family}, mean", *means, ""])
    print_table(["Set", "ours", "FastICA", "seconds"], rows)
    series = {method: [[result[method]] for result in results.values()] for method in METHODS}
    dot_plot(series, list(results), "strong MCC", args.out / "ivae-benchmark.png")
