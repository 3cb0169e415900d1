"""Whether a contrast's sentences give the planted causes, and no other, on made-up and on real cells.

Each experiment is drawn anew like the tutorial's, gets a model of its own, and goes through its steps. With `--real`,
the experiments are those of `causes.py`, on real cells.
"""

from pathlib import Path
from typing import Any

import numpy as np

import ivae_da
from examples.make_cells import write_experiment
from experiments import causes as real
from experiments.common import arguments, cached, print_table
from ivae_da.analysis.contrast import Contrast

LARGER, MORE_LOBED = 0.1, 0.2
SHAPE = {"model": "shape"}
BACKBONES: dict[str, dict[str, Any]] = {
    "DINOv2": {"model": "features", "backbone_size": 42},
    "pixels": {"backbone": "pixels"},
}
MODELS: dict[str, dict[str, Any]] = {
    "shape": SHAPE | {"steps": 1000},
    "untrained": SHAPE | {"steps": 1, "learning_rate": 1e-9},
    "features": {"model": "features"},
    "vae": {"model": "vae", "policy": "rotate=180,translate=0.1", "steps": 1000},
}


def planted(causes: int, seed: int) -> dict[str, float]:
    """A single cause is the size for odd seeds, and the lobes for even ones."""
    both = [("size", LARGER), ("kinds", MORE_LOBED)]
    return dict((both if seed % 2 else both[::-1])[:causes])


def trained(out: Path, model: str, causes: int, seed: int) -> ivae_da.Run:
    folder, truth = out / f"{model}-{causes}-{seed}", planted(causes, seed)
    if not (folder / "run" / "config.json").exists():
        write_experiment(folder, 1000 * causes + seed, truth.get("size", 0), truth.get("kinds", 0))
        reading: dict[str, Any] = {"metadata": folder / "cells.csv", "groups": "well"}
        ivae_da.fit(folder / "cells", seed=seed, quiet=True, **reading | MODELS[model]).save(folder / "run")
    return ivae_da.load(folder / "run")


def judged(found: Contrast, truth: dict[str, float]) -> dict[str, Any]:
    """A model with no latent of size can only tell that cause as a direction, whose amount has no truth."""
    has_units = any(each["name"] in ("zoom", "area") for each in found.effects)
    # An overall amount that the shares account for has their number, and stands before them.
    told = {
        each.number: "size" if each.about == "direction" and not has_units else each.about for each in found.findings
    }
    covered = []
    for about in truth.keys() & {each.about for each in found.findings}:
        # Where the lobed cells fall into two kinds, the largest change is that of the round ones.
        told_first = max(
            (each for each in found.findings if each.about == about), key=lambda each: abs(each.effect or 0)
        )
        sign = np.sign(told_first.effect or 0) if about == "kinds" else 1
        covered.append(bool((told_first.low or 0) <= 100 * sign * truth[about] <= (told_first.high or 0)))
    return {
        "exact": sorted(told.values()) == sorted(truth),
        "false": len(told) > len(truth.keys() & set(told.values())),
        "missed": bool(truth.keys() - set(told.values())),
        "covered": covered,
        "by q": sum(each["q"] < 0.05 for each in found.effects + found.shares),
        "sentences": found.sentences(),
    }


def outcome(out: Path, model: str, causes: int, seed: int) -> dict[str, Any]:
    run, bad = trained(out, model, causes, seed), out / f"{model}-{causes}-{seed}" / "bad.csv"
    bad.unlink(missing_ok=True)
    (outliers := run.outliers()).save(bad)
    run.kinds(good := run.read(exclude=str(bad)))
    found = run.contrast("treatment", unit="well", batch="plate", data=good, noun="cells")
    return judged(found, planted(causes, seed)) | {"copies": int((outliers.same_as >= 0).sum())}


def on_real_cells(folder: Path, out: Path, backbone: str, seeds: range) -> None:
    rows = []
    for name in real.DESIGNS:
        asked = [(name, folder, seed, BACKBONES[backbone]) for seed in seeds]
        found = [cached(out, f"{backbone}-{name}-{each[2]}", real.outcome, *each) for each in asked]
        columns = [
            [not one["missed"] and not one["false"] for one in found],
            *([one[key] for one in found] for key in ("false", "missed")),
            *([each for one in found for each in one[key]] for key in ("covered", "shuffled")),
        ]
        rows.append([name, *(f"{sum(each)} of {len(each)}" if each else "" for each in columns)])
    header = [
        "Just the causes",
        "Another cause",
        "A cause missed",
        "Intervals that cover",
        "Findings in shuffled wells",
    ]
    print_table([backbone, *header], rows)


def main() -> None:
    parser = arguments(__doc__, "findings")
    parser.add_argument("--models", nargs="+", default=["shape", "features"], choices=MODELS)
    parser.add_argument("--seeds", nargs=2, type=int, default=[1, 20], metavar=("FIRST", "LAST"))
    parser.add_argument("--real", type=Path, metavar="FOLDER", help="that holds malaria.npz and jurkat.npz")
    parser.add_argument("--backbone", default="DINOv2", choices=BACKBONES, help="for the real cells")
    args, rows = parser.parse_args(), []
    if args.real:
        return on_real_cells(args.real, args.out, args.backbone, range(args.seeds[0], args.seeds[1] + 1))
    for model in args.models:
        for causes in range(3):
            keys = [(model, causes, seed) for seed in range(args.seeds[0], args.seeds[1] + 1)]
            found = [cached(args.out, "-".join(map(str, key)), outcome, args.out, *key) for key in keys]
            covered = [each for one in found for each in one["covered"]]
            rows.append(
                [
                    model,
                    causes,
                    *(f"{sum(one[name] for one in found)} of {len(found)}" for name in ("exact", "false", "missed")),
                ]
            )
            rows[-1] += [
                f"{sum(covered)} of {len(covered)}" * bool(covered),
                f"{np.median([one['by q'] for one in found]):g}",
            ]
            rows[-1] += [sum(one["copies"] for one in found)]
    columns = [
        "Just the causes",
        "A false finding",
        "A cause missed",
        "Intervals that cover",
        "Effects with q under 0.05",
    ]
    print_table(["Model", "Causes", *columns, "False copies"], rows)
