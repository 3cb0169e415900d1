"""Recover the sources of the iVAE authors' segmented data, conditioned on the segment."""

import time
from pathlib import Path

import numpy as np

from experiments.common import arguments, cached, dot_plot, print_table
from experiments.pairs import fast_ica, fit_blind, recovery


def measure(path: Path) -> dict[str, float]:
    arrays, started = dict(np.load(path)), time.monotonic()
    run = fit_blind(arrays, condition="label")
    seconds = time.monotonic() - started
    return {"ours": recovery(arrays, run.encode).strong, "FastICA": fast_ica(arrays).strong, "seconds": seconds}


def main() -> None:
    parser = arguments(__doc__, "ivae-benchmark")
    parser.add_argument("folder", type=Path, help="holds KIND-N.npz files with x, y and z")
    args = parser.parse_args()
    results = {path.stem: cached(args.out, path.stem, measure, path) for path in sorted(args.folder.glob("*.npz"))}
    if not results:
        parser.error(f"{args.folder} holds no .npz files")
    rows = [[name, result["ours"], result["FastICA"], round(result["seconds"])] for name, result in results.items()]
    for kind in sorted({name.partition("-")[0] for name in results}):
        chosen = [result for name, result in results.items() if name.startswith(kind)]
        rows.append(
            [f"{kind}, mean", *(float(np.mean([each[key] for each in chosen])) for key in ("ours", "FastICA")), ""]
        )
    print_table(["Set", "ours", "FastICA", "seconds"], rows)
    series = {method: [[result[method]] for result in results.values()] for method in ("ours", "FastICA")}
    dot_plot(series, list(results), "strong MCC", args.out / "ivae-benchmark.png")
