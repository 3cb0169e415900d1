"""The equivariant model under rotate=180: leakage, error, and how well its angle follows a known one."""

from pathlib import Path

import numpy as np
import torch

import ivae_da
from experiments.common import arguments, cached, print_table
from ivae_da.identify import leakage, mig, rank_mcc

SYMMETRIES = (4, 2, 1)  # of dSprites' square, ellipse and heart


def turned(data: str, size: int | None) -> dict[str, torch.Tensor]:
    """Each image at a random angle of its own."""
    images = ivae_da.load_data(data, image_size=size)
    policy, generator = ivae_da.Policy("rotate=180", images.padding), torch.Generator().manual_seed(0)
    return {
        f"x_{split}": torch.cat(
            [(policy(images.items(part), generator) * 255).round().byte() for part in images.rows(split).split(2000)]
        )
        for split in ("train", "test")
    }


def orientation(angles: np.ndarray, shapes: np.ndarray, truth: np.ndarray) -> dict[str, float]:
    """For each shape with k-fold symmetry, |E exp(i k (angle - truth))|, with either sign: 1 is exact, 0 unrelated."""
    scores = {}
    for name, shape, k in zip(("square", "ellipse", "heart"), np.unique(shapes), SYMMETRIES):
        found, due = np.radians(angles[shapes == shape]), truth[shapes == shape]
        scores[name] = max(float(abs(np.exp(1j * k * (found - sign * due)).mean())) for sign in (1, -1))
    return scores


def measure(source: str, policy: str, size: int | None, turn: bool, seed: int, out: Path) -> dict[str, float]:
    data = ivae_da.load_data(turned(source, size)) if turn else ivae_da.load_data(source, image_size=size)
    run = ivae_da.fit(data, model="equivariant", policy=policy, seed=seed, quiet=True)
    run.draw_figures(out / f"{Path(source).stem}-{seed}")
    assert run.outcome is not None
    items, free = data.items(data.test), [name not in run.pinned for name in run.names]
    z, views = run.encode(items), ivae_da.Policy(policy, data.padding)(items, torch.Generator().manual_seed(0))
    scores = {
        "leakage": leakage(z[:, free], run.encode(views)[:, free]),
        "error over PCA's": run.outcome.error / run.outcome.pca_error,
    }
    if data.z is not None and "orientation" in (data.z_names or []):
        truth, angles = data.z[data.test, 0].numpy(), run.encode(items, pose=True)[:, run.pinned.index("rotate")]
        scores |= {
            "MIG": mig(z, truth),
            "rank MCC": rank_mcc(z, truth),
            **orientation(angles, truth[:, 0], truth[:, 2]),
        }
    return scores


def main() -> None:
    parser = arguments(__doc__, "full-circle")
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--policy", default="rotate=180")
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--turn", action="store_true", help="first turn each image at random")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    args = parser.parse_args()
    tag, inputs = (
        f"{Path(args.data).stem}-{args.policy}-{args.image_size}-{args.turn}".replace(":", "_").replace("/", "_"),
        (args.data, args.policy, args.image_size, args.turn),
    )
    results = {seed: cached(args.out, f"{tag}-{seed}", measure, *inputs, seed, args.out) for seed in args.seeds}
    print_table(["Seed", *results[args.seeds[0]]], [[seed, *scores.values()] for seed, scores in results.items()])


if __name__ == "__main__":
    main()
