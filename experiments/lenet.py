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

SIZES = (100, 1000, 10_000)  # N
SAMPLES = (1, 3, 10, 100, 1000)  # D
STEPS = 2000
BATCH_SIZE = 128
MAX_GRADIENT_NORM = 1.0  # a guard at the high learning rate of 0.1


def lenet(classes: int) -> nn.Module:
    """Return a LeNet-5, from images (B, 1, 28, 28) to logits (B, classes)."""
    return nn.Sequential(
        nn.Conv2d(1, 6, 5, padding=2),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Conv2d(6, 16, 5),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(400, 120),
        nn.ReLU(),
        nn.Linear(120, 84),
        nn.ReLU(),
        nn.Linear(84, classes),
    ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def measure(data: Dataset, size: int, samples: int, seed: int) -> float:
    """Train on `samples` fixed views of each of `size` images, and return the held-out accuracy in per cent."""
    assert data.y is not None
    rows = data.pick("train", size)
    policy = ivae_da.Policy(POLICIES[0])
    with seeded(seed):
        network = lenet(len(data.classes))
        optimiser = torch.optim.SGD(network.parameters(), lr=0.1, momentum=0.9, nesterov=True)
        schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, milestones=[700, 1400], gamma=0.3)
        parameters = policy.draw(size * samples)  # which fix the views, so that those need not be stored
        for chosen in torch.randint(size * samples, (STEPS, BATCH_SIZE)):
            batch = rows[chosen % size]
            views = policy.apply(data.items(batch), {name: values[chosen] for name, values in parameters.items()})
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(views), data.y[batch]).backward()
            nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
            optimiser.step()
            schedule.step()
    with torch.no_grad():
        predicted = network(data.items(data.test)).argmax(1)
    return 100 * float((predicted == data.y[data.test]).float().mean())


def main() -> None:
    """Print and plot the accuracy for each N and D."""
    parser = arguments(__doc__, "lenet")
    parser.add_argument("--data", default="mnist")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    data = ivae_da.load_data(args.data)

    def accuracy(size: int, samples: int, seed: int) -> float:
        return cached(args.out, f"{data.fingerprint[:8]}-{size}-{samples}-{seed}", measure, data, size, samples, seed)

    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    axes = figure.subplots()
    rows = []
    for size in SIZES:
        accuracies = [[accuracy(size, samples, seed) for seed in range(args.seeds)] for samples in SAMPLES]
        means, spreads = np.mean(accuracies, 1), np.std(accuracies, 1)
        axes.errorbar(SAMPLES, means, spreads, marker="o", label=f"{size:,} images")
        cell = "{:.1f} ± {:.1f}" if args.seeds > 1 else "{:.1f}"
        rows.append([size, *(cell.format(mean, spread) for mean, spread in zip(means, spreads))])
    axes.set(
        xscale="log", xlabel="views of each image", ylabel="test accuracy (%)", title="LeNet-5 on augmented images"
    )
    axes.legend()
    print_table(["Images", *(f"D = {samples}" for samples in SAMPLES)], rows)
    save_figure(figure, args.out / "lenet.png")
