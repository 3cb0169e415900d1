"""Known answers for the analysis: planted bad items, false alarms and a planted widening, and the number of kinds."""

from pathlib import Path
from typing import Any

import numpy as np

import ivae_da
from experiments.cells import FAULTS, cells, with_faults
from experiments.common import arguments, print_table
from ivae_da.data.conforming import conform
from ivae_da.studies.contrast import Contrast
from ivae_da.system.files import write_csv

UNITS, CELLS_A_UNIT = 24, 60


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


def contrasts(steps: int, out: Path) -> None:
    """Each unit has a width of its own, which is a strong unit effect."""
    random, unit = np.random.default_rng(0), np.arange(UNITS * CELLS_A_UNIT) // CELLS_A_UNIT
    widths = np.exp(random.normal(0, 0.04, UNITS))[unit]
    run = ivae_da.fit(cells(len(unit), widths=widths)[0], model="shape", steps=steps, quiet=True)

    def contrast(images: np.ndarray | None, groups: np.ndarray, **asked: Any) -> Contrast:
        table = write_csv(out / "units.csv", {"group": ["ab"[each] for each in groups], "well": unit})
        return run.contrast("group", data=images, metadata=table, **asked)

    nulls = [(random.permutation(UNITS) % 2)[unit] for _ in range(100)]
    alarms = [
        sum(any(each["q"] < 0.05 for each in contrast(None, groups, **asked).effects) for groups in nulls)
        for asked in ({"unit": "well"}, {})
    ]
    first = contrast(cells(len(unit), 1, widths=widths * 1.1 ** (unit % 2))[0], unit % 2, unit="well").effects[0]
    print_table(
        ["False alarms in 100", "the same without --unit", "first for a widening of 10%", "its q"],
        [[*alarms, first["name"], f"{first['q']:.1g}"]],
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
    parser.add_argument("part", choices=("outliers", "contrasts", "counts"))
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--run", default="checkpoints/emnist-shape")
    parser.add_argument("--data", help="the run's, if it has moved")
    parser.add_argument("--strangers", default="fashion-mnist")
    args = parser.parse_args()
    if args.part == "outliers":
        planted_outliers(args.run, args.strangers, args.data)
    elif args.part == "contrasts":
        contrasts(args.steps, args.out)
    else:
        counts(args.steps)
