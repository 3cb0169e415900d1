"""The time to a second moment of relative error 1e-3, analytic and sampled, and the memory of `ivae-da moments`."""

import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import ivae_da
from experiments.common import arguments, print_table, run_measured
from experiments.regression_tables import POLICIES
from ivae_da.moments import Policy, second_moment

TARGET_ERROR = 1e-3
IMAGES = 60_000
COMMAND_IMAGES = 10_000
REFERENCE_NODES = 1 << 15  # of the quadrature that stands for the exact moment
MOST_VIEWS = 1000  # of each image, at which sampling gives up
ROUNDS = 3


class Timing(NamedTuple):
    """One computation of the moment. `samples` counts the quadrature's nodes, or each image's views."""

    samples: float
    error: float
    seconds: float


def relative_error(estimate: Tensor, reference: Tensor) -> float:
    """Return the error of a moment (D, D), in the Frobenius norm."""
    return float((estimate - reference).norm() / reference.norm())


def nodes_needed(images: Tensor, policy: Policy, reference: Tensor) -> int:
    """Return the least power of two, from 64 on, with which the quadrature reaches the target."""
    candidates = (2**power for power in range(6, 15))
    return next(n for n in candidates if relative_error(second_moment(images, policy, n), reference) <= TARGET_ERROR)


def time_analytic(images: Tensor, policy: Policy, reference: Tensor, nodes: int) -> Timing:
    """Compute the second moment of the views of the images (N, C, H, W) by quadrature."""
    started = time.perf_counter()
    error = relative_error(second_moment(images, policy, nodes), reference)
    return Timing(nodes, error, time.perf_counter() - started)


def time_sampled(images: Tensor, policy: Policy, reference: Tensor, generator: torch.Generator) -> Timing:
    """Add one random view of each image at a time, until their second moment reaches the target."""
    started = time.perf_counter()
    total = torch.zeros_like(reference)
    for views in range(1, MOST_VIEWS + 1):
        for chunk in images.split(2000):
            flat = policy(chunk, generator).flatten(1)
            total.addmm_(flat.T, flat, alpha=1 / len(images))
        error = relative_error(total / views, reference)
        if error <= TARGET_ERROR:
            break
    return Timing(views, error, time.perf_counter() - started)


def main() -> None:
    """Print the median cost of each method over rounds that take turns, and the cost of the command."""
    parser = arguments(__doc__, "moments-speed")
    parser.add_argument("--data", default="mnist")
    args = parser.parse_args()
    flags = ["--data", args.data, "--size", COMMAND_IMAGES, "--policy", POLICIES[0], "--out", args.out / "moments.npz"]
    usage = run_measured(["ivae_da", "moments", *flags])

    data = ivae_da.load_data(args.data)
    images = data.items(data.train[:IMAGES])
    policy = Policy(POLICIES[0])
    reference = second_moment(images, policy, REFERENCE_NODES)
    nodes = nodes_needed(images, policy, reference)
    generator = torch.Generator().manual_seed(0)
    rounds = [
        (time_analytic(images, policy, reference, nodes), time_sampled(images, policy, reference, generator))
        for _ in range(ROUNDS)
    ]
    analytic, sampled = (Timing(*medians) for medians in np.median(rounds, 0))

    rows = [
        [f"analytic, {analytic.samples:.0f} nodes", f"{analytic.error:.2e}", f"{analytic.seconds:.2f}"],
        [f"sampled, {sampled.samples:.0f} views of each", f"{sampled.error:.2e}", f"{sampled.seconds:.2f}"],
    ]
    print_table([f"Second moment of {len(images):,} images", "relative error", "seconds"], rows)
    print(f"The analytic moment is {sampled.seconds / analytic.seconds:.0f} times faster.")
    cost = f"{usage['seconds']:.0f} s, {usage['GB']:.2f} GB at the peak"
    print(f"Means and variances of {COMMAND_IMAGES:,} images: {cost}.")
