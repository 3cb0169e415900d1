"""Does augmenting a few latents identify the others too, and does a little noise make that stable?"""

import numpy as np

from experiments.common import arguments, cached, dot_plot, median_and_range, print_table
from experiments.pairs import SHORT_STEPS, fast_ica, fit_blind, recovery, synthetic_pairs

LATENTS, OBSERVED = 5, 15
CASES = [(0, 0.01), (1, 0.01), (2, 0.0), (2, 0.01), (2, 0.05)]  # latents augmented, and the views' noise


def measure(augmented: int, noise: float, seed: int) -> dict[str, list[float]]:
    arrays = synthetic_pairs(LATENTS, OBSERVED, seed, noise, lambda spread: spread * (np.arange(LATENTS) < augmented))
    ours = recovery(arrays, fit_blind(arrays, seed=seed, steps=SHORT_STEPS).encode)
    return {"ours": ours.per_latent.tolist(), "FastICA": fast_ica(arrays).per_latent.tolist()}


def main() -> None:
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
        [count, f"{noise:g}", *(median_and_range(cell[i]) if cell[i] else "-" for cell in series.values())]
        for i, (count, noise) in enumerate(CASES)
    ]
    print_table(["Augmented, of 5", "Noise", *series], rows)
    groups = [f"{count} augmented\nnoise {noise:g}" for count, noise in CASES]
    dot_plot(series, groups, "correlation with the true latent", args.out / "few-latents.png")
