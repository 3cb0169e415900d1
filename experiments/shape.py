"""The kinds (clusters) and the shape latents of one data set, beside their baselines and ablations.

With --halves, the seeds take turns on the two halves of the training rows, which also gives what repeats.
"""

import argparse
import itertools
import json
import shutil
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

import ivae_da
from experiments import ablations as ablations  # importing it lists no-pairs as a model
from experiments.common import arguments, cached, print_table
from ivae_da.analysis.kinds import MOST_FITTED
from ivae_da.analysis.traits import principal_traits
from ivae_da.data.dataset import Dataset
from ivae_da.identify.agreement import accuracy, correlations, matched
from ivae_da.identify.clustering import find_kinds
from ivae_da.identify.disentanglement import mig
from ivae_da.identify.factors import STYLE, image_factors, match_factors, mean_correlation
from ivae_da.identify.pca import PCA, baseline_pca
from ivae_da.identify.sources import within
from ivae_da.models.latents import NAMED_MODES
from ivae_da.models.status import HIGH
from ivae_da.models.using import pose_changes

VARIANTS = ("shape", "no-pairs", "equivariant")
LIKE_THICKNESS = 0.3  # a trait does not count if it correlates this much with the strokes' thickness
FEW_HELD_OUT = 5  # items to a class
CONTROL_ROWS = 20_000  # training items, to which the controls are fitted
PCA_LATENTS = 32
Result = dict[str, Any]


def labels_of(data: Dataset) -> Tensor:
    """Return the labels (N,). A set without labels is scored on its first true factor."""
    return data.y if data.y is not None else cast(Tensor, data.z)[:, 0, 0].long()


def accuracies(kinds: np.ndarray, data: Dataset) -> Result:
    """Score the kinds (N,) of all items against the labels of the held-out ones.

    With few held-out items to a class, matching kinds to classes flatters by itself, so all items are scored too.
    """
    labels = labels_of(data)
    result = {"accuracy": accuracy(kinds[data.test], labels[data.test])}
    if len(data.test) < FEW_HELD_OUT * len(labels.unique()):
        result["on all items"] = accuracy(kinds, labels)
    return result


def named_factors(run: ivae_da.Run, data: Dataset) -> float:
    """Return how well single latents follow the measured style of the held-out strokes, as a mean correlation."""
    factors = {name: values for name, values in image_factors(data.items(data.test)).items() if name in STYLE}
    return mean_correlation(match_factors(run.encode(split="test"), factors, labels_of(data)[data.test]))


def measure(data: Dataset, settings: dict[str, Any], folder: Path, count: int | None) -> Result:
    """Train a run with `count` kinds, save it in the folder, and score its kinds, its latents and its pose."""
    shutil.rmtree(folder, ignore_errors=True)
    run = ivae_da.fit(data, kinds=count, quiet=True, **settings)
    run.save(folder)
    result = accuracies(run.kinds(), data)
    if data.z is not None:
        pose_and_kind = np.column_stack([run.encode(split="test", pose=True), run.kinds(split="test")])
        result["MIG"] = mig(pose_and_kind, data.z[data.test, 0])
    result["named factors"] = named_factors(run, data)
    items = data.items(data.test)
    changes = pose_changes(run.model, items, run.model.policy.draw(len(items), torch.Generator().manual_seed(0)))
    slopes = [float(change @ true_change / (true_change @ true_change)) for change, true_change in changes.values()]
    return result | {"least slope": min(slopes), "greatest slope": max(slopes)}


class HalfLatents:
    """What a run on one half finds in the held-out items, beside controls that use its kinds and unaligned pixels.

    Attributes:
        modes: The local latents of shape (N, NAMED_MODES), centred within each class. `control_modes` are alike.
        traits: For each class, the traits (N, k) of its most common kind. `control_traits` are alike.
    """

    def __init__(self, run: ivae_da.Run, data: Dataset) -> None:
        items, labels = data.items(data.test), labels_of(data)[data.test]
        training_items = data.items(run.pairs(data).data.pick("train", CONTROL_ROWS))
        kinds = torch.from_numpy(run.kinds(items))
        training_kinds = torch.from_numpy(run.kinds(training_items))

        modes = torch.from_numpy(run.encode(items)[:, run.latents.role == "shape"][:, :NAMED_MODES])
        components = PCA.fit(within(training_items.flatten(1), training_kinds), NAMED_MODES).encode(items)
        self.modes = within(modes, labels).numpy()
        self.control_modes = within(components, labels).numpy()

        run.data = data
        trait_table = run.traits().table
        trait_scores = run.encode_traits(items).to_numpy()
        self.traits = {}
        self.control_traits = {}
        for label in labels.unique().tolist():
            kind = int(kinds[labels == label].mode().values)
            self.traits[label] = trait_scores[:, trait_table.kind == kind]
            directions = principal_traits(training_items[training_kinds == kind])[0]
            self.control_traits[label] = (items.flatten(1) @ directions).numpy()


def repeating(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return whether each column (k,) of the first latents (N, k) has a close match of its own in the second."""
    partners = matched(first, second)[0]
    return abs(correlations(first, second[:, partners]).diagonal()) >= HIGH


def repeating_traits(
    first: dict[int, np.ndarray], second: dict[int, np.ndarray], labels: Tensor, thickness: Any
) -> float:
    """Return how many traits of a class repeat, on average, without those that merely follow the thickness (N,)."""
    counts = []
    for label in first:
        rows = (labels == label).numpy() & np.isfinite(first[label][:, 0] + second[label][:, 0])
        traits, other_traits = first[label][rows], second[label][rows]
        is_new = abs(correlations(traits, thickness[rows, None])[:, 0]) < LIKE_THICKNESS
        counts.append((repeating(traits, other_traits) & is_new).sum())
    return float(np.mean(counts))


def between(data: Dataset, folders: list[Path]) -> Result:
    """Count the modes and the traits that repeat between two runs on disjoint halves."""
    labels = labels_of(data)[data.test]
    thickness = image_factors(data.items(data.test))["thickness"]
    first, second = (HalfLatents(ivae_da.load(folder), data) for folder in folders)
    return {
        "modes": int(repeating(first.modes, second.modes).sum()),
        "their control": int(repeating(first.control_modes, second.control_modes).sum()),
        "traits": repeating_traits(first.traits, second.traits, labels, thickness),
        "their unaligned control": repeating_traits(first.control_traits, second.control_traits, labels, thickness),
    }


def on_pca(data: Dataset) -> dict[str, Result]:
    """Score our clustering, and k-means, on the pixels' principal components."""
    pca = baseline_pca(data, PCA_LATENTS)
    training = pca.encode(data.items(data.pick("train", MOST_FITTED))).numpy()
    everything = pca.encode(data.items(data.rows())).numpy()
    count = len(labels_of(data).unique())
    ours, _ = find_kinds(training, count).assign(everything)
    by_k_means = KMeans(count, n_init=3, random_state=0).fit(training).predict(everything)
    return {"PCA": accuracies(ours, data), "k-means on PCA": accuracies(by_k_means, data)}


def results_of(variant: str, data: Dataset, stem: str, args: argparse.Namespace) -> list[Result]:
    """Return the variant's result with each seed, and with --halves what repeats between each seed and the next."""
    count = None if args.uncounted else len(labels_of(data).unique())
    keys = [f"{stem}-{variant}-{seed}" for seed in args.seeds]
    results = []
    for key, seed in zip(keys, args.seeds):
        part = f"{seed % 2 + 1}/2" if args.halves else None
        settings = {**args.settings, "model": variant, "seed": seed, "part": part}
        results.append(cached(args.out, key, measure, data, settings, args.out / key, count))
    if args.halves and variant != "equivariant":  # which has no latents of shape
        for pair in itertools.pairwise(keys):
            results.append(cached(args.out, "-".join(pair), between, data, [args.out / key for key in pair]))
    return results


def main() -> None:
    """Print a row for each variant and each baseline, whose cells list the values of all seeds."""
    parser = arguments(__doc__, "shape")
    parser.add_argument("data")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["shape"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--halves", action="store_true", help="train each seed on one half of the training rows")
    parser.add_argument("--uncounted", action="store_true", help="do not tell the model how many kinds there are")
    parser.add_argument("--image-size")
    parser.add_argument("--settings", type=json.loads, default={}, help="further settings, as JSON")
    args = parser.parse_args()
    data = ivae_da.load_data(args.data, image_size=args.image_size)
    stem = Path(args.data).stem
    if args.halves:
        stem += "-halves"

    by_model = {variant: results_of(variant, data, stem, args) for variant in args.variants}
    by_model |= {name: [result] for name, result in cached(args.out, f"{stem}-pca", on_pca, data).items()}
    columns = sorted({column for results in by_model.values() for result in results for column in result})
    rows = []
    for name, results in by_model.items():
        cells = [", ".join(f"{result[column]:.3g}" for result in results if column in result) for column in columns]
        rows.append([name, *cells])
    print_table(["Model", *columns], rows)
