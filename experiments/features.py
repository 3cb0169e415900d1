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
from ivae_da.models.features import LATENTS, THING_LATENTS, Features
from ivae_da.models.latents import HIGH
from ivae_da.run import Run

Scores = dict[str, dict[str, float]]  # by method, then by score
TOKEN = 384  # DINOv2-small's, of which the last is what timm gives
NEW_THINGS, FRONTAL, SIDE = 10, 12.5, 35  # degrees of the light


def features_of(run: Run, data: Dataset) -> Tensor:
    model = run.model
    assert isinstance(model, Features)
    return model.in_chunks(lambda chunk: model.features(model.prepare(chunk)), data.x)


def baselines(run: Run, data: Dataset, train: np.ndarray, seed: int) -> dict[str, np.ndarray]:
    from umap import UMAP

    features, pixels, planes = features_of(run, data), data.items(slice(None)), data.shape[0]
    planes = 1 if run.settings["colours"] else planes
    alone = features[:, : 3 * TOKEN * planes].unflatten(1, (planes, 3, TOKEN))[:, :, -1].flatten(1)
    count = run.settings["latents"]
    sources = {"backbone": alone, "no pairs": features, "pixels' PCA": pixels}
    reduced = {name: PCA.fit(each[train], count).encode(each).numpy() for name, each in sources.items()}
    reduced |= {name: normalize(reduced[name]) for name in ("backbone", "no pairs")}
    mapped = UMAP(n_components=10, min_dist=0, metric="cosine", random_state=seed).fit(alone[train].numpy())
    return reduced | {"backbone, UMAP": mapped.transform(alone.numpy())}


def score_kinds(path: str, seed: int, ignore: str | None, columns: list[str]) -> Scores:
    data = ivae_da.load_data(path, split_seed=seed)
    run = ivae_da.fit(data, model="features", seed=seed, ignore=ignore, kinds=len(data.classes))
    train, test, z, known = data.train.numpy(), data.test.numpy(), run.encode(), columns_of(data)
    codes = {"ours": z[:, :LATENTS], **baselines(run, data, train, seed)}
    measured = {"ours with measurements": z, "measurements alone": z[:, LATENTS:]}
    measured |= {f"{name}, standardised": scale(each.astype(float)) for name, each in measured.items()}
    scores: Scores = {name: {} for name in codes | measured}
    for name, code in (codes | measured).items():
        for column in ("label", *columns):
            voters = KNeighborsClassifier(10).fit(code[train], known[column][train])
            scores[name][f"{column} by 10 neighbours"] = voters.score(code[test], known[column][test])
    for name, code in codes.items():
        found = find_kinds(code[train], len(data.classes)).assign(code[test])[0]
        plain = KMeans(len(data.classes), n_init=10, random_state=seed).fit(code[train]).predict(code[test])
        scores[name]["kinds"] = accuracy(run.kinds(split="test") if name == "ours" else found, known["label"][test])
        scores[name]["k-means"] = accuracy(plain, known["label"][test])
    scores["ours"]["repeat"] = sum((each.repeats or 0) >= HIGH for each in run.model.summary.verdicts)
    features = features_of(run, data)
    halves = [PCA.fit(features[train[half::2]], LATENTS).encode(features[test]) for half in (0, 1)]
    scores["no pairs"]["repeat"] = int((mcc(halves[0], halves[1]).per_latent >= HIGH).sum())
    return scores


def score_new_things(path: str, seed: int, same: str) -> Scores:
    """Ten people are kept from the fit. Each side-lit picture of them goes to the nearest of their frontal ones."""
    data = ivae_da.load_data(path, same=same)
    assert data.identities is not None and data.z is not None
    things, (azimuth, elevation) = data.identities.numpy(), np.radians(data.z[:, 0].numpy()).T
    is_new = np.isin(things, np.random.default_rng(seed).permutation(things.max() + 1)[:NEW_THINGS])
    train, test = (torch.from_numpy(np.flatnonzero(each)) for each in (~is_new, is_new))
    data = replace(data, train=train, test=test)
    run, on_pixels = ivae_da.fit(data, seed=seed), ivae_da.fit(data, seed=seed, backbone="pixels")
    codes = {"ours": run.encode()[:, :THING_LATENTS], "ours on pixels": on_pixels.encode()[:, :THING_LATENTS]}
    codes |= baselines(run, data, train.numpy(), seed)
    frontal = is_new & (np.degrees(np.arccos(np.cos(azimuth) * np.cos(elevation))) < FRONTAL)
    side = is_new & (np.degrees(abs(azimuth)) >= SIDE)
    scores = {
        name: {"recognised": KNeighborsClassifier(1).fit(z[frontal], things[frontal]).score(z[side], things[side])}
        for name, z in codes.items()
    }
    inner = run.encode()[is_new][:, np.array(run.roles) == "within"]
    for name, angles in (("azimuth", azimuth), ("elevation", elevation)):
        scores["ours"][f"a latent within follows the {name}"] = abs(np.corrcoef(angles[is_new], inner.T)[0, 1:]).max()
    return scores


def main() -> None:
    parser = arguments(__doc__, "features")
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--ignore", help="a column, which is also scored")
    parser.add_argument("--column", nargs="+", default=[], help="further columns to score by 10 neighbours")
    parser.add_argument("--same", help="for faces whose z is the light's azimuth and elevation")
    given = parser.parse_args()
    inputs = (given.same,) if given.same else (given.ignore, given.column + [given.ignore] * bool(given.ignore))
    name = "-".join(filter(None, [Path(given.data).stem, given.same, given.ignore]))
    score = score_new_things if given.same else score_kinds
    runs = [cached(given.out, f"{name}-{seed}", score, given.data, seed, *inputs) for seed in given.seeds]
    titles = list(dict.fromkeys(title for scores in runs[0].values() for title in scores))
    rows = [
        [
            method,
            *(median_and_range([run[method][title] for run in runs]) if title in scores else "" for title in titles),
        ]
        for method, scores in runs[0].items()
    ]
    print_table([name, *titles], rows)
