"""Whether the shape model finds known local motions, and whether it calls the right ones identified.

Data that has true latents `z` is scored as it is. Into any other, motions are planted under each law.
"""

import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

import ivae_da
from experiments import ablations as ablations  # which lists no-pairs as a model
from experiments.common import arguments, cached, print_table
from ivae_da.augment import Policy
from ivae_da.augment.elastic import NODES
from ivae_da.augment.table import terms_among
from ivae_da.augment.term import Warp
from ivae_da.augment.warp import resample, warp_steps
from ivae_da.data.dataset import Dataset
from ivae_da.identify.agreement import accuracy, correlations
from ivae_da.identify.pca import PCA
from ivae_da.identify.sources import unmixing, within
from ivae_da.machine import seeded

LAWS = ("kinds", "uniform", "none")
POSE = "translate=0.035,stretch=0.1,shear_x=9"
MATCHES = 0.85


def plant(
    templates: Tensor, law: str, count: int, seed: int, motions: int = 6, reach: float = 0.045
) -> dict[str, Tensor]:
    """Items of these kinds (K, C, H, W), each pushed by bumps that stand in a ring, by `reach` of the side.

    The bumps' sizes are Gaussian with other spreads in each kind, or uniform, or Gaussian and alike.
    """
    with seeded(seed):
        turns = torch.polar(torch.ones(2, motions), 2 * torch.pi * torch.rand(2, motions))
        centres, pushes = 0.42 * turns[0, 0] * (2j * torch.pi * torch.arange(motions) / motions).exp(), turns[1]
        line = torch.linspace(-1, 1, NODES)
        bumps = (-(line + 1j * line[:, None] - centres[:, None, None]).abs().square() / 0.18).exp()
        kinds = torch.randint(len(templates), (count,))
        z = (torch.rand(count, motions) - 0.5) * 12**0.5 if law == "uniform" else torch.randn(count, motions)
        z *= (0.4 + 1.1 * torch.rand(len(templates), motions))[kinds] if law == "kinds" else 1
        nodes = reach * torch.einsum("nm,md,mhw->ndhw", z, torch.view_as_real(pushes), bumps)
        steps = [*warp_steps(Policy(POSE).draw(count)), (terms_among({"elastic"}, Warp)[0], [nodes])]
    images = resample(templates[kinds], steps, mode="bicubic").clamp(0, 1)
    return {"x": (255 * images).round().byte(), "y": kinds, "z": z}


def matches(latents: Tensor, truth: Tensor, labels: Tensor) -> dict[int, float]:
    """For each latent that gets a true one, their correlation within kinds."""
    found = abs(correlations(*(within(each, labels).double().numpy() for each in (latents, truth))))
    return {int(i): float(found[i, j]) for i, j in zip(*linear_sum_assignment(-found))}


def measure(data: Dataset, settings: dict[str, Any]) -> dict[str, float]:
    """The control is the pixels' PCA within the run's own kinds, unmixed by the same prior."""
    assert data.y is not None and data.z is not None
    run, truth, labels = ivae_da.fit(data, quiet=True, **settings), data.z[data.test, 0], data.y[data.test]
    kinds, items = torch.from_numpy(run.kinds()), data.items(data.rows()).flatten(1)
    found = matches(torch.from_numpy(run.encode(split="test")), truth, labels)
    pixels = PCA.fit(within(items, kinds)[data.train], truth.shape[1]).encode(items).double()
    control = pixels[data.test] @ unmixing(pixels[data.train], kinds[data.train])
    called = {each.index for each in run.check().latents if each.role == "shape" and each.status == "identified"}
    right = {latent for latent, correlation in found.items() if correlation >= MATCHES}
    return {
        "kinds": accuracy(kinds[data.test], labels),
        "MCC": float(np.mean(list(found.values()))),
        "control": float(np.mean(list(matches(control, truth, labels).values()))),
        "match": len(right),
        "called": len(called),
        "both": len(called & right),
    }


def main() -> None:
    parser = arguments(__doc__, "planted")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--laws", nargs="+", choices=LAWS, default=LAWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--settings", type=json.loads, default={}, help="further settings, as JSON")
    args, rows = parser.parse_args(), []
    for source, seed in itertools.product(args.data, args.seeds):
        data = ivae_da.load_data(source)
        assert data.y is not None
        templates = data.items(torch.stack([(data.y == label).nonzero()[seed, 0] for label in data.y.unique()[:10]]))
        for law in args.laws if data.z is None else ["given"]:
            planted = data if law == "given" else ivae_da.load_data(plant(templates, law, 12_000, seed))
            settings = {"model": "shape", "seed": seed} | args.settings
            key = "-".join(map(str, [Path(source).stem, law, *settings.values()]))
            rows.append({"run": key} | cached(args.out, key, measure, planted, settings))
    print_table(list(rows[0]), [list(row.values()) for row in rows])
