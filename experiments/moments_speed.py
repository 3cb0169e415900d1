"""The time to a second moment of relative error 1e-3, analytic and sampled, and the memory of `ivae-da moments`."""

import time
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

import ivae_da
from experiments.common import arguments, print_table, run_measured
from experiments.regression_tables import POLICIES
from ivae_da.moments import Policy, second_moment

TARGET = 1e-3
REFERENCE_NODES = 1 << 15
ROUNDS = 3


def main() -> None:
    parser = arguments(__doc__, "moments-speed")
    parser.add_argument("--data", default="mnist")
    args = parser.parse_args()
    usage = run_measured(
        [
            "ivae_da",
            "moments",
            "--data",
            args.data,
            "--size",
            10_000,
            "--policy",
            POLICIES[0],
            "--out",
            args.out / "moments.npz",
        ]
    )
    data, policy = ivae_da.load_data(args.data), Policy(POLICIES[0])
    images = data.items(data.train[:60_000])
    reference, generator = second_moment(images, policy, REFERENCE_NODES), torch.Generator().manual_seed(0)

    def error(estimate: Tensor) -> float:
        return float((estimate - reference).norm() / reference.norm())

    nodes = next(2**power for power in range(6, 15) if error(second_moment(images, policy, 2**power)) <= TARGET)

    def analytic() -> tuple[int, Tensor]:
        return nodes, second_moment(images, policy, nodes)

    def sampled() -> tuple[int, Tensor]:
        total, views = torch.zeros_like(reference), 0
        while not views or (error(total / views) > TARGET and views < 1000):
            for chunk in images.split(2000):
                flat = policy(chunk, generator).flatten(1)
                total.addmm_(flat.T, flat, alpha=1 / len(images))
            views += 1
        return views, total / views

    def measured(method: Callable[[], tuple[int, Tensor]]) -> list[float]:
        started = time.perf_counter()
        count, estimate = method()
        return [count, error(estimate), time.perf_counter() - started]

    medians = np.median([[measured(analytic), measured(sampled)] for _ in range(ROUNDS)], 0)
    rows = [
        [name.format(count), f"{off:.2e}", f"{seconds:.2f}"]
        for name, (count, off, seconds) in zip(("analytic, {:.0f} nodes", "sampled, {:.0f} views of each"), medians)
    ]
    print_table([f"Second moment of {len(images):,} images", "relative error", "seconds"], rows)
    print(f"The analytic moment is {medians[1, 2] / medians[0, 2]:.0f} times faster.")
    print(f"Means and variances of 10,000 images: {usage['seconds']:.0f} s, {usage['GB']:.2f} GB at the peak.")
