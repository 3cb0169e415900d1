"""Images a second in training the paper's flow, beside GIN's published network from FrEIA. Needs the benchmark extra.

With --readable it also times ever longer runs, until one has that many readable latents.
"""

import time
from collections.abc import Callable
from functools import partial

import torch
from FrEIA import framework, modules
from torch import nn

import ivae_da
from experiments.common import arguments, print_table
from experiments.paper import score
from experiments.timing import STEPS, rates, stepping, trainer_for
from ivae_da.comparison.scores import Coder, Scorer
from ivae_da.data.dataset import Dataset
from ivae_da.machine import choose_device, flushing_denormals
from ivae_da.nn.couplings import GIN_DENSE_COUPLINGS, GIN_STAGES, conv_subnet
from ivae_da.nn.networks import mlp, zero_last_layer

GIN_BATCH, GIN_WIDTH, GIN_NOISE = 240, 392, 0.01
FEWEST_STEPS, LONGER = 600, 1.5


def published_gin(shape: tuple[int, ...]) -> nn.Module:
    """Build the network for EMNIST of Sorrenson, Rother and Köthe (2020), from FrEIA's layers."""
    network = framework.SequenceINN(*shape)

    def add_couplings(count: int, subnet: Callable[[int, int], nn.Module]) -> None:
        for _ in range(count):
            network.append(modules.GINCouplingBlock, subnet_constructor=lambda *sizes: zero_last_layer(subnet(*sizes)))
            network.append(modules.PermuteRandom)

    for count, width in GIN_STAGES:
        network.append(modules.IRevNetDownsampling)
        add_couplings(count, partial(conv_subnet, width=width))
    network.append(modules.Flatten)
    add_couplings(GIN_DENSE_COUPLINGS, lambda inputs, outputs: mlp(inputs, GIN_WIDTH, 2, outputs, activation=nn.ReLU))
    return network


def gin_stepping(data: Dataset, device: torch.device) -> Callable[[], None]:
    """GIN's loss is the logarithm of each class's deviations. Its batches are drawn beforehand, which favours it."""
    network = published_gin(data.shape).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 3e-4)
    images = data.items(data.pick("train", GIN_BATCH)).to(device)

    def steps() -> None:
        with flushing_denormals():
            for _ in range(STEPS):
                z = network(images + GIN_NOISE * torch.randn_like(images))[0]
                optimiser.zero_grad()
                z.unflatten(0, (10, -1)).std(1).log().mean().backward()
                optimiser.step()

    return steps


def time_to_readable(data: Dataset, scorer: Scorer, wanted: int, device: str) -> list[list[object]]:
    rows: list[list[object]] = []
    steps, count = FEWEST_STEPS, 0.0
    while count < wanted and len(rows) < 10:
        started = time.monotonic()
        run = ivae_da.fit(data, preset="paper", steps=steps, device=device, quiet=True)
        seconds, count = time.monotonic() - started, score(Coder.of(run), scorer)["readable"]
        rows.append([steps, f"{seconds:.0f}", count])
        steps = round(LONGER * steps)
    return rows


def main() -> None:
    parser = arguments(__doc__, "paper")
    parser.add_argument("--data", default="sample")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--readable", type=int, help="the number of readable latents to reach")
    args = parser.parse_args()
    data, device = ivae_da.load_data(args.data), choose_device(args.device)
    trainer = trainer_for(data, device, preset="paper", steps=10_000)
    ours, theirs = rates(device, stepping(trainer), gin_stepping(data, device), rounds=3)
    ours, theirs = STEPS * ours * (trainer.settings.batch_size + trainer.points), STEPS * theirs * GIN_BATCH
    row = ["images a second", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f} times"]
    print_table(["Measure", "ours", "GIN from FrEIA", "ratio"], [row])
    if args.readable:
        rows = time_to_readable(data, Scorer(data, args.out), args.readable, args.device)
        print_table(["Steps", "seconds, with the axes", "readable"], rows)
