"""Fig. 7 of Balestriero et al.: LeNet-5 on a fixed set of N images times D views of each."""

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import ivae_da
from experiments.common import arguments, cached, print_table, save_figure
from experiments.regression_tables import POLICIES
from ivae_da.data.dataset import Dataset
from ivae_da.machine import seeded

SIZES = (100, 1000, 10_000)
SAMPLES = (1, 3, 10, 100, 1000)
STEPS, BATCH = 2000, 128
MAX_GRADIENT = 1.0  # a guard at the high rate of 0.1


def measure(data: Dataset, size: int, samples: int, seed: int) -> float:
    assert data.y is not None
    rows, policy = data.pick("train", size), ivae_da.Policy(POLICIES[0])
    with seeded(seed):
        network = nn.Sequential(
            *(
                nn.Conv2d(1, 6, 5, padding=2),
                nn.MaxPool2d(2),
                nn.ReLU(),
                nn.Conv2d(6, 16, 5),
                nn.MaxPool2d(2),
                nn.ReLU(),
            ),
            *(
                nn.Flatten(),
                nn.Linear(400, 120),
                nn.ReLU(),
                nn.Linear(120, 84),
                nn.ReLU(),
                nn.Linear(84, len(data.classes)),
            ),
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimiser = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9, nesterov=True)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [700, 1400], 0.3)
        fixed = policy.draw(size * samples)  # the parameters fix the views, which need not be stored
        for chosen in torch.randint(size * samples, (STEPS, BATCH)):
            batch = rows[chosen % size]
            views = policy.apply(data.items(batch), {name: values[chosen] for name, values in fixed.items()})
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(views), data.y[batch]).backward()
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT)
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        return 100 * float((network(data.items(data.test)).argmax(1) == data.y[data.test]).float().mean())


def main() -> None:
    parser = arguments(__doc__, "lenet")
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    data = ivae_da.load_data(args.data)
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes, rows = figure.subplots(), []
    for size in SIZES:
        runs = [
            [
                cached(args.out, f"{data.fingerprint[:8]}-{size}-{count}-{seed}", measure, data, size, count, seed)
                for seed in range(args.seeds)
            ]
            for count in SAMPLES
        ]
        means, spreads = np.mean(runs, 1), np.std(runs, 1)
        axes.errorbar(SAMPLES, means, spreads, marker="o", label=f"{size:,} images")
        rows.append(
            [size, *(f"{mean:.1f}" + f" ± {spread:.1f}" * (args.seeds > 1) for mean, spread in zip(means, spreads))]
        )
    axes.set(
        xscale="log", xlabel="views of each image", ylabel="test accuracy (%)", title="LeNet-5 on augmented images"
    )
    axes.legend()
    print_table(["Images", *(f"D = {count}" for count in SAMPLES)], rows)
    save_figure(figure, args.out / "lenet.png")
