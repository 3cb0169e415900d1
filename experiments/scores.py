"""Score runs on labelled images: named factors, legible, crisp, moves, and stability between runs."""

import sys
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import numpy as np
import torch
from sklearn.decomposition import PCA
from torch import Tensor, nn

import ivae_da
from experiments.common import arguments, print_table
from ivae_da.data import Dataset
from ivae_da.files import atomic_write
from ivae_da.identify import image_factors, match_factors, mcc, principal_axes
from ivae_da.identify.factors import STYLE, mean_correlation
from ivae_da.seeding import seeded

TOP = 20
AXES_ROWS = 20_000
JUDGE_STEPS = 1500
NAMES = ("named factors", "legible", "crisp", "moves")

Map = Callable[[Tensor], Tensor | np.ndarray]


class Scorer:
    """The judge is a small CNN that sees only real training images; it is kept in `folder`."""

    def __init__(self, data: Dataset, folder: Path) -> None:
        if data.y is None or not data.is_images:
            raise ivae_da.UserError(f"{data.origin}: the scores need labelled images")
        self.images, self.labels = data.items(data.test), data.y[data.test]
        self.factors = {name: values for name, values in image_factors(self.images).items() if name in STYLE}
        self.judge = _judge(data, data.y, folder / f"judge-{data.fingerprint[:12]}.pt")
        accuracy = (self.judge(self.images).argmax(1) == self.labels).float().mean()
        print(f"the judge reads {accuracy:.2%} of real held-out images correctly", file=sys.stderr)

    @torch.no_grad()
    def __call__(self, encode: Map, decode: Map) -> dict[str, float]:
        z = torch.as_tensor(encode(self.images))
        top, classes = z.std(0).argsort(descending=True)[:TOP], self.labels.unique()
        means, spreads = (
            torch.stack([take(z[self.labels == label], 0) for label in classes]) for take in (torch.mean, torch.std)
        )
        steps = torch.eye(z.shape[1])[top, None] * spreads
        low, high = (torch.as_tensor(decode((means + reach * steps).flatten(0, 1))).clamp(0, 1) for reach in (-2, 2))
        ends = torch.cat([low, high])
        values = (
            mean_correlation(match_factors(z[:, top], self.factors, self.labels)),
            (self.judge(ends).argmax(1) == classes.repeat(2 * len(top))).float().mean(),
            _crispness(ends) / _crispness(self.images),
            (high - low).abs().mean() / self.images.mean(),
        )
        return dict(zip(NAMES, map(float, values)))

    def stability(self, first: Map, second: Map) -> dict[str, float]:
        """Both encoders give their latents most significant first."""
        agreement = mcc(first(self.images)[:, :TOP], second(self.images)[:, :TOP])
        return {"strong": agreement.strong, "weak": agreement.weak}


def _crispness(images: Tensor) -> Tensor:
    return images.square().sum() / images.sum().clamp_min(1e-9)


def _judge(data: Dataset, labels: Tensor, path: Path) -> nn.Module:
    with seeded(0):
        judge = nn.Sequential(
            *(nn.Conv2d(data.shape[0], 16, 5, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 3, 1, 1), nn.ReLU()),
            *(
                nn.AdaptiveMaxPool2d(7),
                nn.Flatten(),
                nn.Linear(32 * 49, 128),
                nn.ReLU(),
                nn.Linear(128, len(data.classes)),
            ),
        )
        if not path.exists():
            optimiser = torch.optim.Adam(judge.parameters())
            schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, total_steps=JUDGE_STEPS)
            for rows in data.train[torch.randint(len(data.train), (JUDGE_STEPS, 128))]:
                optimiser.zero_grad()
                nn.functional.cross_entropy(judge(data.items(rows)), labels[rows]).backward()
                optimiser.step()
                schedule.step()
            with atomic_write(path) as file:
                torch.save(judge.state_dict(), file)
    judge.load_state_dict(torch.load(path, weights_only=True))
    return judge.requires_grad_(False)


def with_our_axes(encode: Map, decode: Map, data: Dataset, count: int, blur: float) -> tuple[Map, Map]:
    """Any model in principal axes among its `count` widest latents, fitted as ours are. The rest stay at their mean."""
    z = torch.as_tensor(encode(data.items(data.pick("train", AXES_ROWS))))
    top, mean = z.std(0).argsort(descending=True)[:count], z.mean(0)

    def decode_top(code: Tensor) -> Tensor | np.ndarray:
        return decode(mean.repeat(len(code), 1).index_copy(1, top, code))

    matrix = torch.from_numpy(principal_axes(z[:, top], decode_top, blur))
    return lambda x: torch.as_tensor(encode(x))[:, top] @ matrix, lambda code: decode_top(code @ matrix.inverse())


def pca_beside(run: ivae_da.Run, data: Dataset) -> tuple[Map, Map]:
    """PCA with the run's training rows, number of latents and blur."""
    settings = run.settings
    data = data.part(settings["part"], settings["split_seed"]) if settings["part"] else data
    pca = PCA(settings["latents"], random_state=0).fit(data.items(data.train).flatten(1).numpy())
    return with_our_axes(
        lambda x: pca.transform(x.flatten(1).numpy()),
        lambda z: pca.inverse_transform(z.numpy()).reshape(-1, *data.shape),
        data,
        settings["latents"],
        settings["axes_blur"],
    )


def main() -> None:
    parser = arguments(__doc__, "judges")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="for stability, two runs with --part 1/2 and 2/2")
    parser.add_argument("--data", help="default: the first run's own")
    parser.add_argument("--blurs", nargs="+", type=float, help="refit the axes with each of these, in pixels")
    args = parser.parse_args()
    runs = {name: ivae_da.load(name) for name in args.runs}
    data = runs[args.runs[0]].read(args.data)
    score = Scorer(data, args.out)
    for blur in args.blurs or [None]:
        if blur is not None:
            print(f"With a blur of {blur:g} pixels\n")
            runs = {name: run.refit_axes(blur=blur / min(data.shape[1:]), data=data) for name, run in runs.items()}
        ours = {name: (run.encode, run.decode) for name, run in runs.items()}
        theirs = {f"PCA beside {name}": pca_beside(run, data) for name, run in runs.items()}
        print_table(["Run", *NAMES], [[name, *score(*maps).values()] for name, maps in (ours | theirs).items()])
        rows = [
            [f"{first} and {second}", *score.stability(group[first][0], group[second][0]).values()]
            for group in (ours, theirs)
            for first, second in combinations(group, 2)
        ]
        if rows:
            print_table(["Runs", "strong MCC", "weak MCC"], rows)


if __name__ == "__main__":
    main()
