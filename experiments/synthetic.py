"""Recover known latents from synthetic pairs, beside FastICA and the unconditioned model."""

import time

import numpy as np

from experiments.common import arguments, cached, dot_plot, median_and_range, print_table
from experiments.pairs import fast_ica, fit_blind, recovery, synthetic_pairs

SIZES = [(latents, latents * factor) for latents in (2, 5, 10) for factor in (1, 3)]
METHODS = ("ours", "unconditioned", "FastICA")


def measure(method: str, latents: int, observed: int, seed: int) -> dict[str, float]:
    arrays, started = synthetic_pairs(latents, observed, seed), time.monotonic()
    if method == "FastICA":
        agreement = fast_ica(arrays)
    else:
        agreement = recovery(
            arrays, fit_blind(arrays, seed=seed, condition="data" if method == "ours" else "none").encode
        )
    return {"strong": agreement.strong, "seconds": time.monotonic() - started}


def main() -> None:
    parser = arguments(__doc__, "synthetic")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    results = {
        method: [
            [
                cached(args.out, f"{method}-{n}-{size}-{seed}", measure, method, n, size, seed)
                for seed in range(args.seeds)
            ]
            for n, size in SIZES
        ]
        for method in METHODS
    }
    scores = {method: [[run["strong"] for run in runs] for runs in cells] for method, cells in results.items()}
    rows = [[*size, *(median_and_range(scores[method][i]) for method in METHODS)] for i, size in enumerate(SIZES)]
    rows.append(["all", "", *(median_and_range(np.ravel(scores[method]).tolist()) for method in METHODS)])
    print_table(["Latents", "Observed", *METHODS], rows)
    print(f"Our slowest run took {max(run['seconds'] for runs in results['ours'] for run in runs):.0f} s.")
    dot_plot(scores, [f"{n} latents\n{size} observed" for n, size in SIZES], "strong MCC", args.out / "synthetic.png")
