"""Known answers for the analysis: planted bad items, and the number of kinds."""

import numpy as np

import ivae_da
from experiments.cells import FAULTS, cells, with_faults
from experiments.common import arguments, print_table
from ivae_da.data.conversion import conform


def planted_outliers(folder: str, strangers: str, data: str | None) -> None:
    """In a run's held-out items."""
    run = ivae_da.load(folder)
    own = run.read(data)
    others = conform(ivae_da.load_data(strangers, image_size=own.shape[1:]), own.preprocessing())
    rows = own.test if len(own.test) >= 1000 else own.rows()
    images, faults = with_faults(own.items(rows), others.items(others.pick("all", 500)))
    worst = np.isin(np.arange(len(images)), run.outliers(images).row[: round(0.04 * len(images))])
    print_table(
        ["In the worst 4%", "all", *FAULTS],
        [[own.name, worst[faults != ""].mean(), *(worst[faults == each].mean() for each in FAULTS)]],
    )


def counts(steps: int) -> None:
    def found(kinds: int, seed: int) -> int:
        return len(
            ivae_da.fit(cells(2100, seed, kinds)[0], model="shape", steps=steps, seed=seed, quiet=True).kind_names
        )

    print_table(
        ["True kinds", "seed 0", "seed 1", "seed 2"],
        [[kinds, *(found(kinds, seed) for seed in range(3))] for kinds in (1, 3, 7)],
    )


def main() -> None:
    parser = arguments(__doc__, "analysis")
    parser.add_argument("part", choices=("outliers", "counts"))
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--run", default="checkpoints/emnist-shape")
    parser.add_argument("--data", help="the run's, if it has moved")
    parser.add_argument("--strangers", default="fashion-mnist")
    args = parser.parse_args()
    if args.part == "outliers":
        planted_outliers(args.run, args.strangers, args.data)
    else:
        counts(args.steps)
