"""The time to a second moment of relative error 1e-3, analytic and sampled, and the memory of `ivae-da moments`."""

import time

import torch
from torch import Tensor

import ivae_da
from experiments.common import arguments, print_table, run_measured
from experiments.regression_tables import POLICIES
from ivae_da.moments import Policy, second_moment

TARGET = 1e-3
REFERENCE_NODES = 1 << 15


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
    reference = second_moment(images, policy, REFERENCE_NODES)

    def error(estimate: Tensor) -> float:
        return float((estimate - reference).norm() / reference.norm())

    for nodes in (2**power for power in range(6, 15)):
        started = time.perf_counter()
        analytic = second_moment(images, policy, nodes)
        analytic_seconds = time.perf_counter() - started
        if error(analytic) <= TARGET:
            break

    generator, total, views = torch.Generator().manual_seed(0), torch.zeros_like(reference), 0
    started = time.perf_counter()
    while not views or (error(total / views) > TARGET and views < 1000):
        for chunk in images.split(2000):
            flat = policy(chunk, generator).flatten(1)
            total.addmm_(flat.T, flat, alpha=1 / len(images))
        views += 1
    sampled_seconds = time.perf_counter() - started

    rows = [
        [f"analytic, {nodes} nodes", f"{error(analytic):.2e}", f"{analytic_seconds:.2f}"],
        [f"sampled, {views} views of each", f"{error(total / views):.2e}", f"{sampled_seconds:.2f}"],
    ]
    print_table([f"Second moment of {len(images):,} images", "relative error", "seconds"], rows)
    print(f"The analytic moment is {sampled_seconds / analytic_seconds:.0f} times faster.")
    print(f"Means and variances of 10,000 images: {usage['seconds']:.0f} s, {usage['GB']:.2f} GB at the peak.")
