"""The kinds and the shape latents of one data set, beside their baselines and ablations.

With --halves, the seeds take turns on the two halves of the training rows, which also gives what repeats.
"""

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
from experiments import ablations as ablations  # which lists no-pairs as a model
from experiments.common import arguments, cached, print_table
from ivae_da.analysis.kinds import FITTED
from ivae_da.analysis.traits import principal_traits
from ivae_da.data.dataset import Dataset
from ivae_da.identify.agreement import accuracy, correlations, matched
from ivae_da.identify.clustering import find_kinds
from ivae_da.identify.disentanglement import mig
from ivae_da.identify.factors import STYLE, image_factors, match_factors, mean_correlation
from ivae_da.identify.pca import PCA, baseline_pca
from ivae_da.identify.sources import within
from ivae_da.models.latents import HIGH, LOCAL
from ivae_da.models.using import pose_changes

VARIANTS = ("shape", "no-pairs", "equivariant")
THICKNESS = 0.3  # the correlation with it from which a trait does not count
Result = dict[str, Any]


def labels_of(data: Dataset) -> Tensor:
    """A set without labels is scored on its first true factor."""
    return data.y if data.y is not None else cast(Tensor, data.z)[:, 0, 0].long()


def accuracies(kinds: np.ndarray, data: Dataset) -> Result:
    """With about one held-out item to a class, the matching itself flatters, so all the items are scored too."""
    labels = labels_of(data)
    held_out = {"accuracy": accuracy(kinds[data.test], labels[data.test])}
    return held_out | ({"on all items": accuracy(kinds, labels)} if len(data.test) < 5 * len(labels.unique()) else {})


def named_factors(run: ivae_da.Run, data: Dataset) -> float:
    factors = {name: values for name, values in image_factors(data.items(data.test)).items() if name in STYLE}
    return mean_correlation(match_factors(run.encode(split="test"), factors, labels_of(data)[data.test]))


def measure(data: Dataset, settings: dict[str, Any], folder: Path, count: int | None) -> Result:
    shutil.rmtree(folder, ignore_errors=True)
    run = ivae_da.fit(data, kinds=count, quiet=True, **settings)
    run.save(folder)
    result, items = accuracies(run.kinds(), data), data.items(data.test)
    if data.z is not None:
        found = np.column_stack([run.encode(split="test", pose=True), run.kinds(split="test")])
        result["MIG"] = mig(found, data.z[data.test, 0])
    result["named factors"] = named_factors(run, data)
    changes = pose_changes(run.model, items, run.model.policy.draw(len(items), torch.Generator().manual_seed(0)))
    slopes = [float(change @ due / (due @ due)) for change, due in changes.values()]
    return result | {"least slope": min(slopes), "greatest slope": max(slopes)}


def repeating(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether each column of the first has a match of its own in the second."""
    return abs(correlations(first, second[:, matched(first, second)[0]]).diagonal()) >= HIGH


def between(data: Dataset, folders: list[Path]) -> Result:
    """Two runs on disjoint halves. The controls take the same kinds, and pixels that are not aligned."""
    items, labels = data.items(data.test), labels_of(data)[data.test]
    thickness, found = image_factors(items)["thickness"], []
    for run in map(ivae_da.load, folders):
        trained = data.items(run.pairs(data).data.pick("train", 20_000))
        kinds, own = (torch.from_numpy(run.kinds(each)) for each in (items, trained))
        modes = torch.from_numpy(run.encode(items)[:, run.latents.role == "shape"][:, :LOCAL])
        pixels = PCA.fit(within(trained.flatten(1), own), LOCAL).encode(items)
        run.data, traits = data, {}
        table, scores = run.traits().table, run.encode_traits(items).to_numpy()
        for label in labels.unique().tolist():
            kind = int(kinds[labels == label].mode().values)
            plain = items.flatten(1) @ principal_traits(trained[own == kind])[0]
            traits[label] = scores[:, table.kind == kind], plain.numpy()
        found.append(([within(each, labels).numpy() for each in (modes, pixels)], traits))
    (codes, traits), (other_codes, other_traits) = found
    result: Result = {
        name: int(repeating(*pair).sum()) for name, *pair in zip(("modes", "their control"), codes, other_codes)
    }
    for i, name in enumerate(("traits", "their unaligned control")):
        counts = []
        for label in traits:
            one, two = traits[label][i], other_traits[label][i]
            rows = (labels == label).numpy() & np.isfinite(one[:, 0] + two[:, 0])
            is_new = abs(correlations(one[rows], thickness[rows, None])[:, 0]) < THICKNESS
            counts.append((repeating(one[rows], two[rows]) & is_new).sum())
        result[name] = float(np.mean(counts))
    return result


def on_pca(data: Dataset) -> dict[str, Result]:
    pca, labels = baseline_pca(data, 32), labels_of(data)
    points, everything = (pca.encode(data.items(rows)).numpy() for rows in (data.pick("train", FITTED), data.rows()))
    count = len(labels.unique())
    found = {
        "PCA": find_kinds(points, count).assign(everything)[0],
        "k-means on PCA": KMeans(count, n_init=3, random_state=0).fit(points).predict(everything),
    }
    return {name: accuracies(kinds, data) for name, kinds in found.items()}


def main() -> None:
    parser = arguments(__doc__, "shape")
    parser.add_argument("data")
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=["shape"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--halves", action="store_true")
    parser.add_argument("--uncounted", action="store_true", help="do not tell it how many kinds there are")
    parser.add_argument("--image-size")
    parser.add_argument("--settings", type=json.loads, default={}, help="further settings, as JSON")
    args = parser.parse_args()
    data, stem = (
        ivae_da.load_data(args.data, image_size=args.image_size),
        Path(args.data).stem + "-halves" * args.halves,
    )
    rows: dict[str, list[Result]] = {}
    count = None if args.uncounted else len(labels_of(data).unique())
    for variant in args.variants:
        keys = [f"{stem}-{variant}-{seed}" for seed in args.seeds]
        for key, seed in zip(keys, args.seeds):
            settings = {
                **args.settings,
                "model": variant,
                "seed": seed,
                "part": f"{seed % 2 + 1}/2" if args.halves else None,
            }
            rows.setdefault(variant, []).append(cached(args.out, key, measure, data, settings, args.out / key, count))
        for pair in itertools.pairwise(keys) if args.halves and variant != "equivariant" else []:
            rows[variant].append(cached(args.out, "-".join(pair), between, data, [args.out / key for key in pair]))
    rows |= {name: [result] for name, result in cached(args.out, f"{stem}-pca", on_pca, data).items()}
    columns = sorted({name for results in rows.values() for each in results for name in each})
    table = [
        [name, *(", ".join(f"{each[column]:.3g}" for each in results if column in each) for column in columns)]
        for name, results in rows.items()
    ]
    print_table(["Model", *columns], table)
