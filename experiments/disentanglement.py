"""MIG, DCI and the FactorVAE score of five models with the same networks and time, as disentanglement_lib takes them.

As there, the scores take random items of the whole set: 10,000 to fit on and 5,000 to test on. Every model is scored in
its usual axes and in independent ones, so the baselines get all that ours get. Nothing is fitted to a true factor.
"""

import shutil
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import ivae_da
from experiments.common import arguments, cached, print_table
from ivae_da import identify

MODELS = ("vae", "equivariant", "flow", "beta-vae", "beta-tcvae")
CONTROL = "vae, untrained"
SCORED_ITEMS = 15_000
SCORES = ("MIG", "DCI", "FactorVAE score", "error over PCA's", "steps")

Scores = dict[str, float]


def score(run: ivae_da.Run) -> Scores:
    """Score a run's latents against the true factors of its data."""
    data, outcome = run.read(), run.outcome
    assert data.z is not None
    assert outcome is not None
    assert outcome.error is not None
    assert outcome.pca_error is not None
    rows = data.pick("all", SCORED_ITEMS)
    z, factors = run.encode()[rows, : run.settings["latents"]], data.z[rows, 0]
    return {
        "MIG": identify.mig(z, factors),
        "DCI": identify.dci(z, factors).disentanglement,
        "FactorVAE score": identify.factor_vae_score(z, factors),
        "error over PCA's": outcome.error / outcome.pca_error,
        "steps": outcome.steps,
    }


def train_and_score(data: Path, name: str, seed: int, latents: int, minutes: float, folder: Path) -> dict[str, Scores]:
    """Train one model, and return its scores in each of the two axes."""
    shutil.rmtree(folder, ignore_errors=True)  # an interrupted timing is no use
    budget: dict[str, Any] = {"model": "vae", "steps": 0} if name == CONTROL else {"model": name, "minutes": minutes}
    run = ivae_da.fit(data, out=folder, architecture="conv", latents=latents, seed=seed, kinds=1, quiet=True, **budget)
    return {run.settings["axes"]: score(run), "independent": score(run.refit_axes("independent"))}


def with_spread(values: list[float]) -> str:
    """Give the mean of the values, and their range if there are several."""
    decimals = 0 if isinstance(values[0], int) else 3
    mean, low, high = (f"{value:.{decimals}f}" for value in (np.mean(values), min(values), max(values)))
    return f"{mean} ({low}-{high})" if len(values) > 1 else mean


def main() -> None:
    """Train each model with each seed, and print the table."""
    parser = arguments(__doc__, "disentanglement")
    parser.add_argument("data", type=Path, help="a file with images and their true factors, such as Cars3D or dSprites")
    parser.add_argument("--latents", type=int, default=10)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once; each gets an equal share of the cores")
    args = parser.parse_args()
    out = args.out / f"{args.data.stem}-{args.latents}-{args.minutes:g}"
    runs = [(name, seed) for seed in range(args.seeds) for name in (*MODELS, CONTROL)]
    tasks = [
        joblib.delayed(cached)(
            out,
            f"{name}-{seed}",
            train_and_score,
            args.data,
            name,
            seed,
            args.latents,
            args.minutes,
            out / f"{name}-{seed}",
        )
        for name, seed in runs
    ]
    seeds_of: dict[tuple[str, str], list[Scores]] = {}
    for (name, _), by_axes in zip(runs, joblib.Parallel(args.jobs)(tasks)):
        for axes, scores in by_axes.items():
            seeds_of.setdefault((name, axes), []).append(scores)
    rows = [
        [*key, *(with_spread([seed[title] for seed in seeds]) for title in SCORES)] for key, seeds in seeds_of.items()
    ]
    print_table(["Model", "axes", *SCORES], rows)
