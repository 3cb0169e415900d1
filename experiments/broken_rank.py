"""Break the rank condition on purpose, and see what the checks say and what is still recovered."""

from collections.abc import Callable
from typing import Any

import numpy as np

from experiments.common import arguments, cached, dot_plot, median_and_range, print_table
from experiments.pairs import SHORT_STEPS, fit_blind, synthetic_pairs

LATENTS, OBSERVED = 5, 15
SPREADS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "shared spread": lambda spread: spread[:, :1],
    "constant spread": lambda spread: np.full_like(spread, 0.3),
}
CASES = ("intact", *SPREADS, "mean-only prior", "shuffled pairs")
RANKS = ("jacobian", "variability")


def measure(case: str, seed: int) -> dict[str, Any]:
    arrays = synthetic_pairs(LATENTS, OBSERVED, seed, alter_spread=SPREADS.get(case, lambda spread: spread))
    if case == "shuffled pairs":  # the true lambda is then constant
        arrays["x"] = np.random.default_rng(seed).permutation(arrays["x"])
    run = fit_blind(
        arrays, seed=seed, steps=SHORT_STEPS, family="gaussian-mean" if case == "mean-only prior" else "gaussian"
    )
    check = run.check(data=arrays)
    ranks = {key: f"{check[key].value}/{check[key].needed}" for key in RANKS}
    return {"strong": check["truth.strong"].value, "weak": check["truth.weak"].value, **ranks}


def main() -> None:
    parser = arguments(__doc__, "broken-rank")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    results = [
        [cached(args.out, f"{case}-{seed}", measure, case, seed) for seed in range(args.seeds)] for case in CASES
    ]
    series = {f"{kind} MCC": [[run[kind] for run in runs] for runs in results] for kind in ("strong", "weak")}
    rows = [
        [
            case,
            *(median_and_range(cells[i]) for cells in series.values()),
            *(", ".join(run[key] for run in runs) for key in RANKS),
        ]
        for i, (case, runs) in enumerate(zip(CASES, results))
    ]
    print_table(["Case", *series, "Jacobian rank", "variability rank"], rows)
    dot_plot(series, CASES, "MCC with the true latents", args.out / "broken-rank.png")


if __name__ == "__main__":
    main()
