"""The features model with no flags, beside the backbone alone, the backbone with UMAP, and the pixels' PCA.

Each seed has its own split and views. UMAP needs the `benchmark` extra.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import normalize, scale
from torch import Tensor

import ivae_da
from experiments.common import arguments, cached, median_and_range, print_table
from ivae_da.data.columns import columns_of
from ivae_da.data.dataset import Dataset
from ivae_da.identify.agreement import accuracy, mcc
from ivae_da.identify.clustering import find_kinds
from ivae_da.identify.pca import PCA
from ivae_da.models.features import IDENTITY_LATENTS, LATENTS, Features
from ivae_da.models.status import HIGH
from ivae_da.run import Run

Scores = dict[str, dict[str, float]]  # by method, then by score
Codes = dict[str, np.ndarray]  # each method's latents (N, n) of all the items

# For each plane, our features begin with three vectors of DINOv2-small's size. The last is what timm itself gives.
TOKEN_SIZE = 384
TOKENS = 3
NEW_PEOPLE = 10  # who are kept out of the fit
FRONTAL_DEGREES = 12.5  # a face's light is frontal within this angle of the camera,
SIDE_DEGREES = 35  # and comes from the side at this azimuth or more


def features_of(run: Run, data: Dataset) -> Tensor:
    """Return the features (N, D) from which the run's model computes its latents."""
    model = run.model
    assert isinstance(model, Features)  # for the type checker
    return model.in_chunks(lambda chunk: model.features(model.prepare(chunk)), data.x)


def last_tokens(run: Run, data: Dataset) -> Tensor:
    """Return the part (N, D) of the default backbone's features that timm itself would give."""
    planes = 1 if run.settings["colours"] else data.shape[0]
    tokens = features_of(run, data)[:, : planes * TOKENS * TOKEN_SIZE].unflatten(1, (planes, TOKENS, TOKEN_SIZE))
    return tokens[:, :, -1].flatten(1)


def backbone_components(run: Run, data: Dataset, train: np.ndarray) -> np.ndarray:
    """Return the principal components (N, n) of `last_tokens`, fitted on the rows `train`, each at unit length."""
    tokens = last_tokens(run, data)
    return normalize(PCA.fit(tokens[train], run.settings["latents"]).encode(tokens).numpy())


def baselines(run: Run, data: Dataset, train: np.ndarray, seed: int) -> Codes:
    """Return the latents of the methods that use no pairs, each fitted on the rows `train`."""
    from umap import UMAP

    def principal_components(values: Tensor) -> np.ndarray:
        return PCA.fit(values[train], run.settings["latents"]).encode(values).numpy()

    features, backbone = features_of(run, data), last_tokens(run, data)
    codes = {
        "backbone": backbone_components(run, data, train),
        "no pairs": normalize(principal_components(features)),
        "pixels' PCA": principal_components(data.items(slice(None))),
    }
    umap = UMAP(n_components=10, min_dist=0, metric="cosine", random_state=seed).fit(backbone[train].numpy())
    return codes | {"backbone, UMAP": umap.transform(backbone.numpy())}


def score_kinds(path: str, seed: int, ignore: str | None, columns: list[str]) -> Scores:
    """Score each method by its neighbours' votes on the labels and `columns`, by its clusters, and by what repeats."""
    data = ivae_da.load_data(path, split_seed=seed)
    count = len(data.classes)
    run = ivae_da.fit(data, model="features", seed=seed, ignore=ignore, kinds=count)
    train, test = data.train.numpy(), data.test.numpy()
    known = columns_of(data)
    z = run.encode()
    codes = {"ours": z[:, :LATENTS], **baselines(run, data, train, seed)}
    measured = {"ours with measurements": z, "measurements alone": z[:, LATENTS:]}
    measured |= {f"{name}, standardised": scale(code.astype(float)) for name, code in measured.items()}

    scores: Scores = {}
    for name, code in (codes | measured).items():
        scores[name] = {}
        for column in ("label", *columns):
            voters = KNeighborsClassifier(10).fit(code[train], known[column][train])
            scores[name][f"{column} by 10 neighbours"] = voters.score(code[test], known[column][test])

    for name, code in codes.items():
        if name == "ours":
            kinds = run.kinds(split="test")
        else:
            kinds, _ = find_kinds(code[train], count).assign(code[test])
        by_k_means = KMeans(count, n_init=10, random_state=seed).fit(code[train]).predict(code[test])
        scores[name]["kinds"] = accuracy(kinds, known["label"][test])
        scores[name]["k-means"] = accuracy(by_k_means, known["label"][test])

    scores["ours"]["repeat"] = sum((verdict.repeats or 0) >= HIGH for verdict in run.model.summary.verdicts)
    scores["no pairs"]["repeat"] = repeating_components(features_of(run, data), train, test)
    return scores


def repeating_components(features: Tensor, train: np.ndarray, test: np.ndarray) -> int:
    """Count the principal components of the features (N, D) that repeat between two halves of the training rows."""
    first = PCA.fit(features[train[0::2]], LATENTS).encode(features[test])
    second = PCA.fit(features[train[1::2]], LATENTS).encode(features[test])
    return int((mcc(first, second).per_latent >= HIGH).sum())


def score_new_people(path: str, seed: int, same: str) -> Scores:
    """Score how well each method recognises people who were kept out of the fit.

    Each picture of them that is lit from the side goes to the nearest of their frontally lit pictures.
    """
    data = ivae_da.load_data(path, same=same)
    assert data.identities is not None
    assert data.z is not None
    people = data.identities.numpy()
    azimuth, elevation = np.radians(data.z[:, 0].numpy()).T
    is_new = np.isin(people, np.random.default_rng(seed).permutation(people.max() + 1)[:NEW_PEOPLE])
    train, test = np.flatnonzero(~is_new), np.flatnonzero(is_new)
    data = replace(data, train=torch.from_numpy(train), test=torch.from_numpy(test))

    run = ivae_da.fit(data, seed=seed)
    on_pixels = ivae_da.fit(data, seed=seed, backbone="pixels")
    codes = {"ours": run.encode()[:, :IDENTITY_LATENTS], "ours on pixels": on_pixels.encode()[:, :IDENTITY_LATENTS]}
    codes |= baselines(run, data, train, seed)

    frontal = is_new & (np.degrees(np.arccos(np.cos(azimuth) * np.cos(elevation))) < FRONTAL_DEGREES)
    side = is_new & (np.degrees(abs(azimuth)) >= SIDE_DEGREES)
    scores = {
        name: {"recognised": KNeighborsClassifier(1).fit(z[frontal], people[frontal]).score(z[side], people[side])}
        for name, z in codes.items()
    }
    within = run.encode()[is_new][:, np.array(run.roles) == "within"]
    for name, angles in (("azimuth", azimuth), ("elevation", elevation)):
        scores["ours"][f"a latent within follows the {name}"] = abs(np.corrcoef(angles[is_new], within.T)[0, 1:]).max()
    return scores


def main() -> None:
    """Print each method's scores, as their median and range over the seeds."""
    parser = arguments(__doc__, "features")
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--ignore", help="a column whose differences the model drops; it is scored too")
    parser.add_argument("--column", nargs="+", default=[], help="further columns to score by 10 neighbours")
    parser.add_argument("--same", help="the column of the person, for faces whose z is the light's two angles")
    args = parser.parse_args()

    def score(seed: int) -> Scores:
        if args.same:
            return score_new_people(args.data, seed, args.same)
        columns = [*args.column, args.ignore] if args.ignore else args.column
        return score_kinds(args.data, seed, args.ignore, columns)

    name = "-".join(word for word in (Path(args.data).stem, args.same, args.ignore) if word)
    runs = [cached(args.out, f"{name}-{seed}", score, seed) for seed in args.seeds]
    titles = list(dict.fromkeys(title for scores in runs[0].values() for title in scores))
    rows = []
    for method, scores in runs[0].items():
        cells = [median_and_range([run[method][title] for run in runs]) if title in scores else "" for title in titles]
        rows.append([method, *cells])
    print_table([name, *titles], rows)
