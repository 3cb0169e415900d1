"""Does augmenting a few latents identify the others too, and does a little noise make that stable?"""

import numpy as np

from experiments.common import arguments, cached, dot_plot, median_and_range, print_table
from experiments.pairs import SHORT_STEPS, fast_ica, fit_blind, recovery, synthetic_pairs

LATENTS = 5
OBSERVED = 15  # dimensions
CASES = [(0, 0.01), (1, 0.01), (2, 0.0), (2, 0.01), (2, 0.05)]  # how many latents are augmented, and the views' noise


def measure(augmented: int, noise: float, seed: int) -> dict[str, list[float]]:
    """Return how well each method recovers each true latent, when the views change only the first few."""
    is_augmented = np.arange(LATENTS) < augmented
    arrays = synthetic_pairs(LATENTS, OBSERVED, seed, noise, lambda spread: np.where(is_augmented, spread, 0))
    ours = recovery(arrays, fit_blind(arrays, seed=seed, steps=SHORT_STEPS).encode)
    return {"ours": ours.per_latent.tolist(), "FastICA": fast_ica(arrays).per_latent.tolist()}


def main() -> None:
    """Print and plot the recovery of the augmented latents and of the others, in each case."""
    parser = arguments(__doc__, "few-latents")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    series: dict[str, list[list[float]]] = {"augmented latents": [], "the others": [], "the others, FastICA": []}
    for augmented, noise in CASES:
        runs = [
            cached(args.out, f"{augmented}-{noise}-{seed}", measure, augmented, noise, seed)
            for seed in range(args.seeds)
        ]
        series["augmented latents"].append([np.mean(run["ours"][:augmented]) for run in runs if augmented])
        series["the others"].append([np.mean(run["ours"][augmented:]) for run in runs])
        series["the others, FastICA"].append([np.mean(run["FastICA"][augmented:]) for run in runs])
    rows = [
        [count, f"{noise:g}", *(median_and_range(cases[i]) if cases[i] else "-" for cases in series.values())]
        for i, (count, noise) in enumerate(CASES)
    ]
    print_table(["Augmented, of 5", "Noise", *series], rows)
    groups = [f"{count} augmented\nnoise {noise:g}" for count, noise in CASES]
    dot_plot(series, groups, "correlation with the true latent", args.out / "few-latents.png")
