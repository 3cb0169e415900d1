"""Plant known latents, break the pairs or the training on purpose, and see which latents `check` calls identified."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ivae_da
from experiments.common import arguments, median_and_range, print_results
from experiments.pairs import SHORT_STEPS, Arrays, fit_blind, synthetic_pairs

RECOVERED = 0.95  # a latent is right if it correlates this well with a true one
LATENTS = (5, 3, 5, 7)  # the seeds take these in turn
TOO_FEW_STEPS = (30, 100, 300, 600)  # each serves two seeds of the case "undertrained"
SPREADS: dict[str, Callable[[np.ndarray], np.ndarray]] = {  # ways to spoil the spreads (N, latents) of the views
    "shared spread": lambda spread: spread[:, :1],
    "constant spread": lambda spread: np.full_like(spread, 0.3),
    "two share a spread": lambda spread: np.column_stack([spread[:, :1], spread[:, :-1]]),
}
CASES = ("intact", *SPREADS, "shuffled pairs", "undertrained")


def planted(case: str, seed: int) -> Arrays:
    """Return synthetic pairs with known latents, which are spoiled as one of the `CASES` says."""
    latents = LATENTS[seed % len(LATENTS)]
    arrays = synthetic_pairs(latents, 3 * latents, seed, alter_spread=SPREADS.get(case, lambda spread: spread))
    if case == "shuffled pairs":
        arrays["x"] = np.random.default_rng(seed).permutation(arrays["x"])
    return arrays


def trained(case: str, seed: int, out: Path) -> ivae_da.Run:
    """Return the case's run, which is trained unless `out` already holds it."""
    folder = out / f"{case.replace(' ', '-')}-{seed}"
    if not (folder / "config.json").exists():
        steps = TOO_FEW_STEPS[seed // 2 % len(TOO_FEW_STEPS)] if case == "undertrained" else SHORT_STEPS
        fit_blind(planted(case, seed), seed=seed, steps=steps).save(folder)
    return ivae_da.load(folder)


def measure(case: str, seed: int, out: Path) -> dict[str, Any]:
    """Check the case's run, and return which latents are called identified and which are right.

    The check gets the true latents, but uses them only for `recovers`, and never for a status.
    """
    arrays = planted(case, seed)
    check = trained(case, seed, out).check(data=arrays | {"z": arrays["z"][:, None]})  # a row for each view
    return {
        "identified": [latent.status == "identified" for latent in check.latents],
        "recovered": [(latent.recovers or 0) >= RECOVERED for latent in check.latents],
        "strong": check["truth.strong"].value,
        "full ranks": all(check[key].value == check[key].needed for key in ("jacobian", "variability")),
    }


def summary(runs: list[dict[str, Any]]) -> dict[str, object]:
    """Return the table's cells for these results of `measure`, by their columns."""
    identified = np.concatenate([run["identified"] for run in runs])
    recovered = np.concatenate([run["recovered"] for run in runs])
    return {
        "runs": len(runs),
        "with full ranks": sum(run["full ranks"] for run in runs),
        "strong MCC": median_and_range([run["strong"] for run in runs]),
        "latents": len(identified),
        "identified": identified.sum(),
        "and right": (identified & recovered).sum(),
        "right, not called": (recovered & ~identified).sum(),
    }


def main() -> None:
    """Print a row for each case, and one for all together."""
    parser = arguments(__doc__, "calibration")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(8)))
    args = parser.parse_args()
    results = {case: [measure(case, seed, args.out) for seed in args.seeds] for case in CASES}
    results["all"] = [run for runs in results.values() for run in runs]
    print_results("Case", {name: summary(runs) for name, runs in results.items()})
