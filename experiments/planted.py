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
from experiments import ablations as ablations  # importing it lists no-pairs as a model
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

# The law of a motion's size: Gaussian with other spreads in each kind, uniform, or Gaussian and alike in all kinds.
# Under the last, nothing can identify the motions.
LAWS = ("kinds", "uniform", "none")
POSE = "translate=0.035,stretch=0.1,shear_x=9"  # every item also gets a random pose from this policy
RING_RADIUS = 0.42  # of the ring on which the bumps stand, where the image spans -1 to 1
BUMP_WIDTH = 0.18  # a bump falls off as exp(-distance^2 / BUMP_WIDTH)
PLANTED_ITEMS = 12_000
MOST_KINDS = 10
MATCHES = 0.85  # a latent is right if it correlates this well with a true one


def plant(
    templates: Tensor, law: str, count: int, seed: int, motions: int = 6, reach: float = 0.045
) -> dict[str, Tensor]:
    """Draw items from the templates (K, C, H, W) of K kinds, and deform each by some local motions.

    A motion pushes a bump of the image in a fixed direction, and a size of 1 pushes by `reach`. Return the uint8
    images `x` (count, C, H, W), their kinds `y` (count,), and the motions' sizes `z` (count, motions).
    """
    with seeded(seed):
        bumps, pushes = _random_motions(motions)
        kinds = torch.randint(len(templates), (count,))
        z = (torch.rand(count, motions) - 0.5) * 12**0.5 if law == "uniform" else torch.randn(count, motions)
        if law == "kinds":
            spreads = 0.4 + 1.1 * torch.rand(len(templates), motions)
            z *= spreads[kinds]
        nodes = reach * torch.einsum("nm,md,mhw->ndhw", z, pushes, bumps)
        elastic = terms_among({"elastic"}, Warp)[0]
        steps = [*warp_steps(Policy(POSE).draw(count)), (elastic, [nodes])]
    images = resample(templates[kinds], steps, mode="bicubic").clamp(0, 1)
    return {"x": (255 * images).round().byte(), "y": kinds, "z": z}


def _random_motions(count: int) -> tuple[Tensor, Tensor]:
    """Draw bumps (count, NODES, NODES) that stand evenly on a turned ring, and a direction (count, 2) for each."""
    turns = torch.polar(torch.ones(2, count), 2 * torch.pi * torch.rand(2, count))  # points are complex numbers here
    ring_turn, directions = turns[0, 0], turns[1]
    centres = RING_RADIUS * ring_turn * (2j * torch.pi * torch.arange(count) / count).exp()
    line = torch.linspace(-1, 1, NODES)
    distances = (line + 1j * line[:, None] - centres[:, None, None]).abs()
    return (-distances.square() / BUMP_WIDTH).exp(), torch.view_as_real(directions)


def matches(latents: Tensor, truth: Tensor, labels: Tensor) -> dict[int, float]:
    """Match latents (N, n) one to one with true ones (N, k), and return each matched latent's absolute correlation.

    The correlations are those within the classes that the labels (N,) give.
    """
    found = abs(correlations(within(latents, labels).double().numpy(), within(truth, labels).double().numpy()))
    return {int(i): float(found[i, j]) for i, j in zip(*linear_sum_assignment(-found))}


def measure(data: Dataset, settings: dict[str, Any]) -> dict[str, float]:
    """Train a run, score its latents against the true ones, and count those that are right and called identified.

    The control is the pixels' PCA within the run's own kinds, unmixed by the same prior.
    """
    assert data.y is not None
    assert data.z is not None
    run = ivae_da.fit(data, quiet=True, **settings)
    truth, labels = data.z[data.test, 0], data.y[data.test]
    kinds = torch.from_numpy(run.kinds())
    items = data.items(data.rows()).flatten(1)
    found = matches(torch.from_numpy(run.encode(split="test")), truth, labels)
    pixels = PCA.fit(within(items, kinds)[data.train], truth.shape[1]).encode(items).double()
    control = pixels[data.test] @ unmixing(pixels[data.train], kinds[data.train])
    checked = run.check().latents
    called = {latent.index for latent in checked if latent.role == "shape" and latent.status == "identified"}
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
    """Print a row for each data set, seed and law."""
    parser = arguments(__doc__, "planted")
    parser.add_argument("data", nargs="+")
    parser.add_argument("--laws", nargs="+", choices=LAWS, default=LAWS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--settings", type=json.loads, default={}, help="further settings, as JSON")
    args = parser.parse_args()
    rows = []
    for source, seed in itertools.product(args.data, args.seeds):
        data = ivae_da.load_data(source)
        assert data.y is not None
        template_rows = [(data.y == label).nonzero()[seed, 0] for label in data.y.unique()[:MOST_KINDS]]
        templates = data.items(torch.stack(template_rows))
        laws = args.laws if data.z is None else ["given"]
        for law in laws:
            planted = data if law == "given" else ivae_da.load_data(plant(templates, law, PLANTED_ITEMS, seed))
            settings = {"model": "shape", "seed": seed} | args.settings
            key = "-".join(map(str, [Path(source).stem, law, *settings.values()]))
            rows.append({"run": key} | cached(args.out, key, measure, planted, settings))
    print_table(list(rows[0]), [list(row.values()) for row in rows])
