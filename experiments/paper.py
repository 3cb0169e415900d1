"""Score the paper's flow, and the same flow with each of our changes taken back, at one budget.

With --runs it scores finished runs in place of training any. Data that has true latents `z` gets the planted MCC.
"""

import itertools
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ivae_da
from experiments.common import arguments, cached, median_and_range, print_results, print_table
from experiments.planted import matches
from ivae_da.comparison.scores import Coder, Scorer
from ivae_da.data.dataset import Dataset
from ivae_da.identify import mcc
from ivae_da.identify.geometry import MIN_MOVES, TOP_READ, readable
from ivae_da.identify.sources import within
from ivae_da.models.axes import fit_axes
from ivae_da.models.status import HIGH

COMPARED_LATENTS = 12  # between two runs
# GIN's network for EMNIST, which the paper builds on, with its noise and optimiser.
RELEASED = {"architecture": "gin", "optimiser": "adam", "noise": 0.01, "schedule": "linear", "batch_size": 96}
VARIANTS: dict[str, dict[str, Any]] = {
    "ours": {},
    "no-shift": {"prior": "shared"},
    "own-variances": {"prior": "views"},
    "table-1": {"policy": "paper"},
    "adam": {"optimiser": "adam"},
    "gin-network": {"architecture": "gin"},
    "as-we-read-it": RELEASED | {"prior": "views", "policy": "paper"},
    "gin-with-labels": RELEASED | {"condition": "label", "policy": "none"},
}


def in_other_axes(run: ivae_da.Run, data: Dataset, axes: str, untrained: bool = False) -> Coder:
    """Fit these axes to the run's flow, or to its weights before training, on as many items as the run's own."""
    model = run.model.another(afresh=True).initialise(data).eval()
    if not untrained:
        model.load_weights(run.model.weights())
    fit_axes(model, run.pairs(data), replace(model.settings, axes=axes))
    return Coder(model.embed, model.render, model.settings.latents)


@torch.no_grad()
def score(coder: Coder, scorer: Scorer) -> dict[str, float]:
    """Count the coder's readable and visible latents, and score them against true latents, or else as strokes."""
    z = coder.latents(scorer.items)
    labels = scorer.labels
    assert labels is not None
    found = readable(z, labels, coder.items, scorer.items)
    scores = {"readable": found.count, "visible": int((found.moves >= MIN_MOVES).sum())}
    if scorer.data.z is not None:
        planted = matches(z[:, :TOP_READ], scorer.data.z[scorer.rows, 0], labels)
        return scores | {"planted MCC": float(np.mean(list(planted.values())))}
    strokes = scorer.of_strokes(coder, z, labels)
    return scores | {name: strokes[name] for name in ("crisp", "legible", "named factors")}


def agreement(first: Tensor, second: Tensor, labels: Tensor) -> dict[str, float]:
    """Compare the first latents (N, n) of two runs, within the classes (N,) of the items."""
    found = mcc(within(first[:, :COMPARED_LATENTS], labels), within(second[:, :COMPARED_LATENTS], labels))
    return {"after CCA": found.weak, "one by one": found.strong, "repeat": int((found.per_latent >= HIGH).sum())}


def train_and_score(data: Dataset, scorer: Scorer, settings: dict[str, Any]) -> dict[str, dict[str, float]]:
    """Train the paper's flow, and return its scores in its own axes and in raw ones, by the ending of their row."""
    run = ivae_da.fit(data, preset="paper", quiet=True, **settings)
    coders = {"": Coder.of(run), ", raw axes": in_other_axes(run, data, "raw")}
    return {axes: {"steps": run.steps or 0, **score(coder, scorer)} for axes, coder in coders.items()}


def compare_variants(data: Dataset, names: list[str], seeds: list[int], minutes: float, out: Path) -> None:
    """Train each named variant with each seed, and print the median and the range of its scores."""
    scorer = Scorer(data, out)
    rows = []
    for name in names:
        results = []
        for seed in seeds:
            key = f"{Path(data.name).stem}-{name}-{minutes:g}-{seed}"
            settings = VARIANTS[name] | {"seed": seed, "minutes": minutes}
            results.append(cached(out, key, train_and_score, data, scorer, settings))
        for axes, columns in results[0].items():
            cells = [median_and_range([result[axes][column] for result in results]) for column in columns]
            rows.append([name + axes, *cells])
    print_table(["Model", *columns], rows)


def score_runs(paths: list[str], source: str | None, out: Path) -> None:
    """Print the scores of finished runs, and their agreement if all were trained on one data set.

    Each has two controls: its untrained flow in axes of the same method, and PCA of the same rows.
    """
    runs = {path: ivae_da.load(path) for path in paths}
    scores = {}
    latents = {}
    for path, run in runs.items():
        data = run.read(source)
        scorer = Scorer(data, out)
        pca = Coder.pca(run.pairs(data).data, TOP_READ)
        coders = {
            path: Coder.of(run),
            f"{path}, untrained": in_other_axes(run, data, "motions", untrained=True),
            f"{path}, PCA": pca,
        }
        for name, coder in coders.items():
            scores[name] = score(coder, scorer)
            latents[name] = coder.latents(scorer.items)
    print_results("Run", scores)

    labels = scorer.labels
    has_one_source = len({run.record.fingerprint for run in runs.values()}) == 1
    if len(runs) > 1 and has_one_source and labels is not None:
        found = {
            f"{first} and {second}{control}": agreement(latents[first + control], latents[second + control], labels)
            for control in ("", ", untrained", ", PCA")
            for first, second in itertools.combinations(runs, 2)
        }
        print_results("Runs", found)


def main() -> None:
    """Compare the variants, or score the given runs."""
    parser = arguments(__doc__, "paper")
    parser.add_argument("--data", help="labelled strokes (default: sample, or each run's own)")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=1.0, help="of training for each run")
    parser.add_argument("--runs", nargs="+", metavar="RUN", help="for what repeats, two with --part 1/2 and 2/2")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ivae_da.errors.TrainingFailed)  # which is the result for some variants
    if args.runs:
        score_runs(args.runs, args.data, args.out)
    else:
        compare_variants(ivae_da.load_data(args.data or "sample"), args.variants, args.seeds, args.minutes, args.out)
