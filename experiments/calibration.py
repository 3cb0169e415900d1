"""Plant known latents, break the pairs or the training on purpose, and see which latents `check` calls identified."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import ivae_da
from experiments.common import arguments, median_and_range, print_table
from experiments.pairs import SHORT_STEPS, Arrays, fit_blind, synthetic_pairs

RECOVERED = 0.95
LATENTS = (5, 3, 5, 7)  # by seed, in turn
SHORT_OF_STEPS = (30, 100, 300, 600)
SPREADS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "shared spread": lambda spread: spread[:, :1],
    "constant spread": lambda spread: np.full_like(spread, 0.3),
    "two share a spread": lambda spread: np.column_stack([spread[:, :1], spread[:, :-1]]),
}
CASES = ("intact", *SPREADS, "shuffled pairs", "undertrained")


def planted(case: str, seed: int) -> Arrays:
    latents = LATENTS[seed % len(LATENTS)]
    arrays = synthetic_pairs(latents, 3 * latents, seed, alter_spread=SPREADS.get(case, lambda spread: spread))
    if case == "shuffled pairs":
        arrays["x"] = np.random.default_rng(seed).permutation(arrays["x"])
    return arrays


def trained(case: str, seed: int, out: Path) -> ivae_da.Run:
    folder = out / f"{case.replace(' ', '-')}-{seed}"
    if not (folder / "config.json").exists():
        steps = SHORT_OF_STEPS[seed // 2 % len(SHORT_OF_STEPS)] if case == "undertrained" else SHORT_STEPS
        fit_blind(planted(case, seed), seed=seed, steps=steps).save(folder)
    return ivae_da.load(folder)


def measure(case: str, seed: int, out: Path) -> dict[str, Any]:
    """The statuses never see the true latents, which only give `recovers`."""
    arrays = planted(case, seed)
    check = trained(case, seed, out).check(data=arrays | {"z": arrays["z"][:, None]})  # a row for each view
    return {
        "identified": [latent.status == "identified" for latent in check.latents],
        "recovered": [(latent.recovers or 0) >= RECOVERED for latent in check.latents],
        "strong": check["truth.strong"].value,
        "full ranks": all(check[key].value == check[key].needed for key in ("jacobian", "variability")),
    }


def row(name: str, runs: list[dict[str, Any]]) -> list[object]:
    identified, recovered = (np.concatenate([run[key] for run in runs]) for key in ("identified", "recovered"))
    counts = [len(identified), identified.sum(), (identified & recovered).sum(), (recovered & ~identified).sum()]
    strong = median_and_range([run["strong"] for run in runs])
    return [name, len(runs), sum(run["full ranks"] for run in runs), strong, *counts]


def main() -> None:
    parser = arguments(__doc__, "calibration")
    parser.add_argument("--seeds", nargs="+", type=int, default=list(range(8)))
    args = parser.parse_args()
    results = {case: [measure(case, seed, args.out) for seed in args.seeds] for case in CASES}
    results["all"] = [run for runs in results.values() for run in runs]
    header = [
        "Case",
        "runs",
        "with full ranks",
        "strong MCC",
        "latents",
        "identified",
        "and right",
        "right, not called",
    ]
    print_table(header, [row(name, runs) for name, runs in results.items()])
