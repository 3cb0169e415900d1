"""The kinds that the features model finds with no flags, and the labels that five named items of each class give.

Each seed fits on 70% of a set and scores on the rest. The baseline is k-means on the backbone's principal components,
with the number of clusters that has the best silhouette, and logistic regression on those components. Other rules for
the number of kinds are tried on our own points. Leiden needs the `benchmark` extra.
"""

import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.cluster import HDBSCAN, KMeans
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_mutual_info_score, silhouette_score
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

import ivae_da
from experiments.common import arguments, cached, median_and_range, print_table
from experiments.features import backbone_components
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.data.dataset import Dataset
from ivae_da.identify.agreement import accuracy
from ivae_da.identify.clustering.choosing import MAX_KINDS, POINTS_PER_CHOSEN_KIND
from ivae_da.identify.clustering.graph import NEIGHBOURS
from ivae_da.run import Run

HELD_OUT = 0.3
NAMED = 5  # items of each class
DRAWS = 5  # of those items, over which a seed's scores are averaged
SILHOUETTE_ITEMS = 2000
RESOLUTIONS = (0.1, 0.3, 1.0)  # of Leiden

Scores = dict[str, float]


def split_data(path: str, seed: int) -> Dataset:
    """Read a set, and hold out a random `HELD_OUT` of it."""
    data = ivae_da.load_data(path)
    order = torch.from_numpy(np.random.default_rng(seed).permutation(len(data)))
    test, train = order.tensor_split([round(HELD_OUT * len(data))])
    return replace(data, train=train.sort().values, test=test.sort().values)


def score_kinds(name: str, kinds: np.ndarray, truth: np.ndarray) -> Scores:
    """Score the kinds (N,) of the held-out items against their classes (N,)."""
    return {
        f"{name}: count": len(set(kinds)),
        f"{name}: accuracy": accuracy(kinds, truth),
        f"{name}: AMI": adjusted_mutual_info_score(truth, kinds),
    }


def by_silhouette(points: np.ndarray, seed: int) -> KMeans:
    """Return the k-means of points (N, D) whose number of clusters has the best silhouette."""
    fits = [KMeans(count, n_init=4, random_state=seed).fit(points) for count in range(2, MAX_KINDS + 1)]
    scores = [silhouette_score(points, fit.labels_, sample_size=SILHOUETTE_ITEMS, random_state=seed) for fit in fits]
    return fits[int(np.argmax(scores))]


def by_leiden(points: np.ndarray, resolution: float, seed: int) -> np.ndarray:
    """Return the communities (N,) of the graph of the nearest neighbours of points (N, D)."""
    import igraph

    igraph.set_random_number_generator(random.Random(seed))
    graph = igraph.Graph(np.transpose(kneighbors_graph(points, NEIGHBOURS).nonzero()).tolist())
    return np.array(graph.community_leiden("modularity", resolution=resolution).membership)


def score_other_rules(train: np.ndarray, test: np.ndarray, truth: np.ndarray, seed: int) -> Scores:
    """Cluster our own training points (N, D) by other rules, and score the held-out points (M, D) by their classes.

    A held-out point goes to the cluster of its neighbours. What HDBSCAN calls noise has no vote, unless all of it is.
    """
    clusterings = {f"Leiden at {resolution}": by_leiden(train, resolution, seed) for resolution in RESOLUTIONS}
    clusterings["HDBSCAN"] = HDBSCAN(POINTS_PER_CHOSEN_KIND, NEIGHBOURS, copy=True).fit_predict(train)
    scores = score_kinds("silhouette", by_silhouette(train, seed).predict(test), truth)
    for name, clusters in clusterings.items():
        votes = (clusters >= 0) | (clusters < 0).all()
        voters = KNeighborsClassifier(NEIGHBOURS).fit(train[votes], clusters[votes])
        scores |= score_kinds(name, voters.predict(test), truth)
    return scores


def score_labels(run: Run, data: Dataset, components: np.ndarray, seed: int) -> Scores:
    """Name a few random training items of each class, and score the held-out labels. No label counts as wrong."""
    assert data.y is not None
    truth, train, test = data.y.numpy(), data.train.numpy(), data.test.numpy()
    shuffled = np.random.default_rng(seed).permutation
    draws = []
    for _ in range(DRAWS):
        named = np.concatenate([shuffled(train[truth[train] == label])[:NAMED] for label in np.unique(truth)])
        result = run.label({row: f"class {truth[row]}" for row in named.tolist()})
        is_right = result.labels[test] == [f"class {label}" for label in truth[test]]
        has_label = result.labels[test] != ""
        baseline = LogisticRegression(C=10).fit(components[named], truth[named])
        draws.append(
            {
                "labels: accuracy": is_right.mean(),
                "labels: none given": 1 - has_label.mean(),
                "labels: right where given": is_right[has_label].mean(),
                "labels: mean confidence": result.confidence[test][has_label].mean(),
                "labels: backbone": baseline.score(components[test], truth[test]),
            }
        )
    return {title: float(np.mean([draw[title] for draw in draws])) for title in draws[0]}


def score_set(path: str, seed: int, ignore: str | None) -> Scores:
    """Fit one run, and score its kinds with and without the count, and its labels."""
    data = split_data(path, seed)
    assert data.y is not None
    run = ivae_da.fit(data, model="features", seed=seed, ignore=ignore, quiet=True)
    truth = data.y[data.test].numpy()
    components = backbone_components(run, data, data.train.numpy())
    baseline = by_silhouette(components[data.train], seed).predict(components[data.test])
    scores = score_kinds("ours", run.kinds(split="test"), truth) | score_kinds("backbone", baseline, truth)
    kinds = kept_kinds(run)
    assert kinds is not None
    points = kinds.points(run.model, data.x)
    scores |= score_other_rules(points[data.train], points[data.test], truth, seed)
    scores["ours, told the count: accuracy"] = accuracy(run.kinds(split="test", count=len(data.classes)), truth)
    return scores | score_labels(run, data, components, seed)


def main() -> None:
    """Print each set's scores, as their median and range over the seeds."""
    parser = arguments(__doc__, "kinds")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--ignore", help="a column whose differences the model drops")
    args = parser.parse_args()

    columns = {}
    for path in args.data:
        name = "-".join(filter(None, [Path(path).stem, args.ignore]))
        columns[name] = [cached(args.out, f"{name}-{seed}", score_set, path, seed, args.ignore) for seed in args.seeds]
    titles = next(iter(columns.values()))[0]
    rows = [[title, *(median_and_range([run[title] for run in runs]) for runs in columns.values())] for title in titles]
    print_table(["", *columns], rows)
