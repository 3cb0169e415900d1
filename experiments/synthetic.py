"""Recover known latents from synthetic pairs, beside FastICA and the unconditioned model."""

import time

import numpy as np

from experiments.common import arguments, cached, dot_plot, median_and_range, print_table
from experiments.pairs import fast_ica, fit_blind, recovery, synthetic_pairs

SIZES = [(latents, latents * factor) for latents in (2, 5, 10) for factor in (1, 3)]  # latents, observed
METHODS = ("ours", "unconditioned", "FastICA")


def measure(method: str, latents: int, observed: int, seed: int) -> dict[str, float]:
    """Return the strong MCC of one method on one set of pairs, and the seconds that it took."""
    arrays = synthetic_pairs(latents, observed, seed)
    started = time.monotonic()
    if method == "FastICA":
        agreement = fast_ica(arrays)
    else:
        run = fit_blind(arrays, seed=seed, condition="data" if method == "ours" else "none")
        agreement = recovery(arrays, run.encode)
    return {"strong": agreement.strong, "seconds": time.monotonic() - started}


def main() -> None:
    """Print and plot each method's recovery at each size."""
    parser = arguments(__doc__, "synthetic")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()

    def with_each_seed(method: str, latents: int, observed: int) -> list[dict[str, float]]:
        return [
            cached(args.out, f"{method}-{latents}-{observed}-{seed}", measure, method, latents, observed, seed)
            for seed in range(args.seeds)
        ]

    results = {method: [with_each_seed(method, *size) for size in SIZES] for method in METHODS}
    scores = {method: [[run["strong"] for run in runs] for runs in by_size] for method, by_size in results.items()}
    rows = [[*size, *(median_and_range(scores[method][i]) for method in METHODS)] for i, size in enumerate(SIZES)]
    rows.append(["all", "", *(median_and_range(np.ravel(scores[method]).tolist()) for method in METHODS)])
    print_table(["Latents", "Observed", *METHODS], rows)
    print(f"Our slowest run took {max(run['seconds'] for runs in results['ours'] for run in runs):.0f} s.")
    groups = [f"{latents} latents\n{observed} observed" for latents, observed in SIZES]
    dot_plot(scores, groups, "strong MCC", args.out / "synthetic.png")
