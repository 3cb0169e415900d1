"""Whether a contrast's sentences give the planted causes, and no other, on made-up and on real cells.

Each experiment is drawn anew like the tutorial's, gets a model of its own, and goes through the tutorial's steps. With
`--real`, the experiments are those of `causes.py`, on real cells.
"""

from pathlib import Path
from typing import Any

import numpy as np

import ivae_da
from examples.make_cells import write_experiment
from experiments import causes as real
from experiments.common import arguments, cached, print_results, print_table
from ivae_da.analysis.contrast import Contrast

LARGER = 0.1  # the treatment makes cells so much larger,
MORE_LOBED = 0.2  # or adds so much to the share of lobed cells
BACKBONES: dict[str, dict[str, Any]] = {
    "DINOv2": {"model": "features", "backbone_size": 42},
    "pixels": {"backbone": "pixels"},
}
MODELS: dict[str, dict[str, Any]] = {
    "shape": {"model": "shape", "steps": 1000},
    "untrained": {"model": "shape", "steps": 1, "learning_rate": 1e-9},
    "features": {"model": "features"},
    "vae": {"model": "vae", "policy": "rotate=180,translate=0.1", "steps": 1000},
}


def planted(causes: int, seed: int) -> dict[str, float]:
    """Return 0, 1 or 2 causes with their amounts. A single one is the size for odd seeds, and else the lobes."""
    size, lobes = ("size", LARGER), ("kinds", MORE_LOBED)
    in_order = [size, lobes] if seed % 2 else [lobes, size]
    return dict(in_order[:causes])


def trained(folder: Path, model: str, causes: int, seed: int) -> ivae_da.Run:
    """Return the experiment's run. The experiment is drawn and the run trained, unless the folder holds them."""
    if not (folder / "run" / "config.json").exists():
        truth = planted(causes, seed)
        write_experiment(folder, 1000 * causes + seed, truth.get("size", 0), truth.get("kinds", 0))
        settings = {"metadata": folder / "cells.csv", "groups": "well", **MODELS[model]}
        ivae_da.fit(folder / "cells", seed=seed, quiet=True, **settings).save(folder / "run")
    return ivae_da.load(folder / "run")


def causes_told(contrast: Contrast) -> list[str]:
    """Return the cause that each numbered finding tells.

    A model with no latent of size can only tell a change of size as a direction. An overall amount that the shares
    account for has their number and stands before them, so the shares replace it.
    """
    measures_size = any(effect["name"] in ("zoom", "area") for effect in contrast.effects)
    by_number = {}
    for finding in contrast.findings:
        stands_for_size = finding.about == "direction" and not measures_size
        by_number[finding.number] = "size" if stands_for_size else finding.about
    return list(by_number.values())


def intervals_cover(contrast: Contrast, truth: dict[str, float]) -> list[bool]:
    """Return for each planted cause that is told with an amount whether its interval holds the true amount."""
    covers = []
    for cause, amount in truth.items():
        findings = [finding for finding in contrast.findings if finding.about == cause]
        if not findings:
            continue
        # Where the lobed cells fall into two kinds, the largest change is the fall in the share of the round ones.
        largest = max(findings, key=lambda finding: abs(finding.effect or 0))
        sign = np.sign(largest.effect or 0) if cause == "kinds" else 1
        covers.append(bool((largest.low or 0) <= 100 * sign * amount <= (largest.high or 0)))
    return covers


def judged(contrast: Contrast, truth: dict[str, float]) -> dict[str, Any]:
    """Compare a contrast's findings with the planted causes. A cause that is told twice counts as a false finding."""
    told = causes_told(contrast)
    return {
        "exact": sorted(told) == sorted(truth),
        "false": len(told) > len(truth.keys() & set(told)),
        "missed": bool(truth.keys() - set(told)),
        "covered": intervals_cover(contrast, truth),
        "by q": sum(row["q"] < 0.05 for row in contrast.effects + contrast.shares),
        "sentences": contrast.sentences(),
    }


def outcome(out: Path, model: str, causes: int, seed: int) -> dict[str, Any]:
    """Take the tutorial's steps in one experiment: exclude the outliers, find the kinds, and judge the contrast."""
    folder = out / f"{model}-{causes}-{seed}"
    run = trained(folder, model, causes, seed)
    excluded = folder / "bad.csv"
    excluded.unlink(missing_ok=True)
    outliers = run.outliers()
    outliers.save(excluded)
    good = run.read(exclude=str(excluded))
    run.kinds(good)
    contrast = run.contrast("treatment", unit="well", batch="plate", data=good, noun="cells")
    return judged(contrast, planted(causes, seed)) | {"copies": int((outliers.same_as >= 0).sum())}


def tally(answers: list[bool]) -> str:
    """Say how many of the answers are true, as in "9 of 10". Without answers the text is empty."""
    return f"{sum(answers)} of {len(answers)}" if answers else ""


def on_made_up_cells(out: Path, models: list[str], seeds: range) -> None:
    """Print a row for each model and each number of causes."""
    rows = []
    for model in models:
        for causes in range(3):
            results = [cached(out, f"{model}-{causes}-{seed}", outcome, out, model, causes, seed) for seed in seeds]
            rows.append(
                {
                    "Model": model,
                    "Causes": causes,
                    "Just the causes": tally([result["exact"] for result in results]),
                    "A false finding": tally([result["false"] for result in results]),
                    "A cause missed": tally([result["missed"] for result in results]),
                    "Intervals that cover": tally([covers for result in results for covers in result["covered"]]),
                    "Effects with q under 0.05": f"{np.median([result['by q'] for result in results]):g}",
                    "False copies": sum(result["copies"] for result in results),
                }
            )
    print_table(list(rows[0]), [list(row.values()) for row in rows])


def on_real_cells(folder: Path, out: Path, backbone: str, seeds: range) -> None:
    """Print a row for each design of `causes.py`."""
    rows = {}
    for name in real.DESIGNS:
        results = [
            cached(out, f"{backbone}-{name}-{seed}", real.outcome, name, folder, seed, BACKBONES[backbone])
            for seed in seeds
        ]
        rows[name] = {
            "Just the causes": tally([not result["missed"] and not result["false"] for result in results]),
            "Another cause": tally([result["false"] for result in results]),
            "A cause missed": tally([result["missed"] for result in results]),
            "Intervals that cover": tally([covers for result in results for covers in result["covered"]]),
            "Findings in shuffled wells": tally([found for result in results for found in result["shuffled"]]),
        }
    print_results(backbone, rows)


def main() -> None:
    """Run the experiments on made-up cells, or with `--real` on real ones."""
    parser = arguments(__doc__, "findings")
    parser.add_argument("--models", nargs="+", default=["shape", "features"], choices=MODELS)
    parser.add_argument("--seeds", nargs=2, type=int, default=[1, 20], metavar=("FIRST", "LAST"))
    parser.add_argument("--real", type=Path, metavar="FOLDER", help="a folder that holds malaria.npz and jurkat.npz")
    parser.add_argument("--backbone", default="DINOv2", choices=BACKBONES, help="for the real cells")
    args = parser.parse_args()
    first, last = args.seeds
    seeds = range(first, last + 1)
    if args.real:
        on_real_cells(args.real, args.out, args.backbone, seeds)
    else:
        on_made_up_cells(args.out, args.models, seeds)
