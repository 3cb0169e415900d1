"""The kinds and the shape latents of one data set, beside their baselines and ablations.

With --halves, the seeds take turns on the two halves of the training rows, which also gives their agreement.
"""

import copy
import itertools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from ivae_da.models.local import shape_axes
from sklearn.cluster import KMeans
from torch import Tensor

import ivae_da
from experiments import ablations as ablations  # which lists no-pairs as a model
from experiments.common import arguments, cached, print_table
from ivae_da.analysis.kinds import FITTED, kinds_of
from ivae_da.augment.elastic import MODES
from ivae_da.data.dataset import Dataset
from ivae_da.identify import readable
from ivae_da.identify.agreement import accuracy, mcc
from ivae_da.identify.clustering import find_kinds
from ivae_da.identify.disentanglement import mig
from ivae_da.identify.factors import STYLE, image_factors, match_factors, mean_correlation
from ivae_da.identify.geometry import blurred
from ivae_da.identify.pca import baseline_pca
from ivae_da.models import new_model
from ivae_da.models.latents import CONTENT, LOCAL, SHAPE
from ivae_da.models.shape import ELASTIC

VARIANTS = ("shape", "no-pairs", "no-deformation", "equivariant")
COMPARED = 2000
FITTED_ITEMS, FITTING_STEPS = 2000, 60
Result = dict[str, Any]


def settings_for(variant: str, data: Dataset, given: dict[str, Any]) -> dict[str, Any]:
    """All get the shape model's steps. Without a deformation, the policy and the content stay as they were."""
    shape = new_model({**given, "model": "shape"}, data)
    settings = {**given, "model": variant, "steps": shape.settings.steps}
    if variant == "no-deformation":
        policy = "|".join(text.removesuffix(ELASTIC).rstrip(",") or "none" for text in shape.policy.text.split("|"))
        settings |= {"model": "equivariant", "policy": policy, "latents": shape.settings.latents - MODES, "pull": 1.0}
    return settings


def labels_of(data: Dataset) -> Tensor:
    """A set without labels is scored on its first true factor."""
    return data.y if data.y is not None else cast(Tensor, data.z)[:, 0, 0].long()


def accuracies(kinds: np.ndarray, data: Dataset) -> Result:
    """With about one held-out item to a class, the matching itself flatters, so all the items are scored too."""
    labels = labels_of(data)
    held_out = {"accuracy": accuracy(kinds[data.test], labels[data.test])}
    return held_out | ({"on all items": accuracy(kinds, labels)} if len(data.test) < 5 * len(labels.unique()) else {})


def latent_scores(z: np.ndarray, decode: Callable[[Tensor], Any], data: Dataset, rows: Tensor, local: slice) -> Result:
    items, labels = data.items(rows), labels_of(data)[rows]
    found, factors = readable(z, labels, decode, items), {name: image_factors(items)[name] for name in STYLE}
    scores: Result = {"readable": found.count, "named factors": mean_correlation(match_factors(z, factors, labels))}
    return scores | (
        {"moves": float(found.moves[local].mean()), "local": z[:COMPARED, local].tolist()} if local.stop else {}
    )


def measure(data: Dataset, settings: dict[str, Any], folder: Path, ablates: bool) -> dict[str, Result]:
    count = len(labels_of(data).unique())
    shutil.rmtree(folder, ignore_errors=True)
    run = ivae_da.fit(data, kinds=count, quiet=True, **settings)
    run.save(folder)
    z, kinds, start = run.encode(split="test"), run.kinds(split="test"), len(run.pinned)
    local = slice(start, start + LOCAL) if "shape" in run.roles else slice(0)
    results = {"": accuracies(run.kinds(), data)}
    if data.z is not None:
        results[""]["MIG"] = mig(np.column_stack([run.encode(split="test", pose=True), kinds]), data.z[data.test, 0])
    if count <= 26:
        results[""] |= latent_scores(z, run.decode, data, data.test, local)
    if ablates:
        plain = run.refit_axes("principal")
        results[", principal axes"] = latent_scores(plain.encode(split="test"), plain.decode, data, data.test, local)
        results[", fitted to each image"] = classical(run, data, local)
    return results


def classical(run: ivae_da.Run, data: Dataset, local: slice) -> Result:
    """The same axes, on a warp that takes each item's kind's template to it by gradient descent."""
    model, kinds, rows = copy.deepcopy(run.model).requires_grad_(False), kinds_of(run), data.test[:COMPARED]

    def fitted(items: Tensor) -> Tensor:
        raw = model.axes.undo(kinds.centres[kinds.assign(model.embed(items))[0]])
        content, pose = raw[:, model.raw_columns(CONTENT)], torch.zeros_like(model.pose_of(raw), requires_grad=True)
        templates = model.draw(raw)
        optimiser = torch.optim.Adam([pose], 0.15)
        for step in range(FITTING_STEPS):  # from a blur to the full detail
            optimiser.param_groups[0]["lr"] = 0.15 * (left := 1 - step / FITTING_STEPS)
            error = blurred(model.space.apply_to(templates, pose) - items, 0.07 * left).abs().sum() / 0.15
            optimiser.zero_grad()
            (error + pose.square().sum() / 2).backward()
            optimiser.step()
        return torch.cat([content, pose.detach()], 1)

    own = run.pairs(data).data
    raw, scored = (
        torch.cat(list(map(fitted, data.items(each).split(250)))) for each in (own.pick("train", FITTED_ITEMS), rows)
    )
    shape = model.raw_columns(SHAPE)
    model.axes.matrix[shape[:, None], shape] = shape_axes(model, raw, run.settings["axes_blur"], local=True).float()
    return latent_scores(model.axes(scored).numpy(), model.render, data, rows, local)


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
    parser.add_argument("--image-size")
    parser.add_argument("--settings", type=json.loads, default={}, help="further settings, as JSON")
    args = parser.parse_args()
    data, stem = (
        ivae_da.load_data(args.data, image_size=args.image_size),
        Path(args.data).stem + "-halves" * args.halves,
    )
    rows: dict[str, list[Result]] = {}
    for variant, seed in itertools.product(args.variants, args.seeds):
        given = {**args.settings, "seed": seed} | ({"part": f"{seed % 2 + 1}/2"} if args.halves else {})
        key = f"{stem}-{variant}-{seed}"
        for suffix, result in cached(
            args.out,
            key,
            measure,
            data,
            settings_for(variant, data, given),
            args.out / key,
            args.halves and variant == "shape",
        ).items():
            rows.setdefault(variant + suffix, []).append(result)
    for results in rows.values() if args.halves else []:
        for first, second in itertools.pairwise(each for each in results if "local" in each):
            second["MCC between halves"] = mcc(np.array(first["local"]), np.array(second["local"])).strong
    rows |= {name: [result] for name, result in cached(args.out, f"{stem}-pca", on_pca, data).items()}
    columns = sorted({name for results in rows.values() for each in results for name in each} - {"local"})
    table = [
        [name, *(", ".join(f"{each[column]:.3g}" for each in results if column in each) for column in columns)]
        for name, results in rows.items()
    ]
    print_table(["Model", *columns], table)
