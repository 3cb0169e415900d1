"""Whole commands on a quiet machine: the time to a result, and the cost of larger data."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

import ivae_da
from experiments.cells import cells
from experiments.common import arguments, cached, print_table, run_measured
from experiments.shape import named_factors
from ivae_da.files import write_csv
from ivae_da.identify import accuracy

Result = dict[str, float]
QUICK = "--model equivariant --architecture pca --learning-rate 0.01 --steps 200"
COMMANDS = {
    "quick": f"{QUICK} --policy affine,thickness=1 --kinds 10",
    "shape, 500 steps": "--model shape --kinds 10 --steps 500",
    "shape, one minute": "--model shape --minutes 1",
    "VAE, 100 steps": "--model vae --steps 100",
    "shape, the defaults": "--model shape --kinds 10",
}
SIZES = ((64, 5000), (64, 50_000), (128, 5000))
FOLDERS = (25_000, 100_000)
SHIPPED = Path(__file__).parents[1] / "checkpoints"
ONE_PASS = """
import sys, time, numpy, timm, torch
network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
images, started = torch.from_numpy(numpy.load(sys.argv[1])["x"]).permute(0, 3, 1, 2) / 255, time.monotonic()
with torch.inference_mode():
    for batch in images.split(6):
        network(torch.nn.functional.interpolate(batch, 224, mode="bicubic"))
print(time.monotonic() - started)
"""
UMAP = """
import sys, numpy, umap, sklearn.mixture
data = numpy.load(sys.argv[1])
places = umap.UMAP(min_dist=0).fit_transform(numpy.concatenate([data["x_train"], data["x_test"]]).reshape(-1, 784))
kinds = sklearn.mixture.GaussianMixture(10, random_state=0).fit_predict(places)
numpy.save(sys.argv[2], kinds[len(data["x_train"]):])
"""


def train(data: Path, flags: str, folder: Path, **options: Any) -> Result:
    shutil.rmtree(folder, ignore_errors=True)
    return run_measured(["ivae_da", "train", "--data", data, "--out", folder, *flags.split()], **options)


def train_and_score(data: Path, flags: str, folder: Path) -> Result:
    usage, run = train(data, flags, folder), ivae_da.load(folder)
    own = run.read()
    assert own.y is not None
    return usage | {
        "named factors": named_factors(run, own),
        "kinds": accuracy(run.kinds(split="test", count=10), own.y[own.test]),
    }


def seconds_of(script: str, *words: object) -> float:
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", script, *map(str, words)], check=True)
    return time.monotonic() - started


def umap_and_mixture(data: Path, out: Path) -> Result:
    return {"seconds": seconds_of(UMAP, data, out), "kinds": accuracy(np.load(out), np.load(data)["y_test"])}


def repeat(folder: Path) -> Result:
    shutil.rmtree(folder / "halves", ignore_errors=True)
    return run_measured(["ivae_da", "check", folder, "--repeat"])


def steps_a_second(data: Path, folder: Path, is_busy: bool, threads: int) -> Result:
    """Alone, or beside another program."""
    with subprocess.Popen([sys.executable, "-c", f"while {is_busy}: pass"]) as other:
        try:
            train(
                data, "--model shape --steps 150 --kinds 1", folder, env=os.environ | {"OMP_NUM_THREADS": str(threads)}
            )
        finally:
            other.kill()
    outcome = ivae_da.load(folder).outcome
    assert outcome is not None and outcome.seconds
    return {"steps a second": 150 / outcome.seconds}


def spread(values: list[float]) -> str:
    return f"{median(values):.3g} ({min(values):.3g}-{max(values):.3g})"


def to_results(data: Path, out: Path, rounds: int, has_umap: bool) -> None:
    """The commands take turns, so that a slow minute of the machine does not fall on one alone."""
    rows: dict[str, list[Result]] = {}
    for seed in range(rounds):
        folder = out / f"run-{seed}"
        parts: dict[str, tuple[Any, ...]] = {
            name: (train_and_score, data, f"{flags} --seed {seed}", folder) for name, flags in COMMANDS.items()
        }
        parts |= {
            "check --repeat, after the defaults": (repeat, folder),
            "import torch": (lambda: {"seconds": seconds_of("import torch")},),
        }
        for threads, is_busy in product((1, 2), (False, True)):
            parts[f"{threads} threads{', one core busy' * is_busy}"] = (
                steps_a_second,
                data,
                out / "short",
                is_busy,
                threads,
            )
        if has_umap:
            parts["UMAP and a Gaussian mixture"] = (umap_and_mixture, data, out / "umap.npy")
        for name, part in parts.items():
            rows.setdefault(name, []).append(cached(out, f"{name} {seed}", *part))
    columns = ("seconds", "GB", "named factors", "kinds", "steps a second")
    table = [
        [name, *(spread([each[key] for each in found]) if key in found[0] else "" for key in columns)]
        for name, found in rows.items()
    ]
    print_table(["Command", *columns], table)


def train_on_cells(folder: Path, side: int, count: int, flags: str = "") -> Result:
    well = np.arange(count) % 24
    np.save(folder / "x.npy", np.concatenate([cells(1000, i, 3, side=side)[0] for i in range(count // 1000)]))
    write_csv(folder / "wells.csv", {"well": well, "group": well % 2})
    return train(folder / "x.npy", f"--model shape --steps 200 --metadata {folder}/wells.csv {flags}", folder / "run")


def at_size(side: int, count: int) -> dict[str, Result]:
    with tempfile.TemporaryDirectory() as name:
        folder, run = Path(name), Path(name, "run")
        commands: dict[str, list[object]] = {
            "encode": ["--out", folder / "z.npy"],
            "kinds": ["--count", 4],
            "check": [],
            "contrast": ["--by", "group", "--unit", "well", "--out", folder],
            "outliers": ["--out", folder / "bad.csv"],
            "map": ["--out", folder / "map.png"],
        }
        usage = {"train": train_on_cells(folder, side, count)}
        return usage | {name: run_measured(["ivae_da", name, run, *flags]) for name, flags in commands.items()}


def page(run: Path, *flags: object) -> Result:
    usage = run_measured(["ivae_da", "report", run, *flags])
    return usage | {"MB": (run / "report.html").stat().st_size / 1e6}


def pages(digits: Path, out: Path) -> dict[str, Result]:
    """The cells' runs have not been checked, so their first page includes that."""
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(SHIPPED, out)
    found = {name: page(out / name, "--data", digits) for name in ("emnist-shape", "emnist-vae")}
    for name, flags in (("cells", ""), ("cells at any angle", "--policy rotate=180,translate=0.1,zoom=0.8:1.25")):
        train_on_cells(out, 64, 50_000, flags)
        found |= {name: page(out / "run"), f"{name}, again": page(out / "run")}
    return found


def with_cache_in(folder: str) -> dict[str, str]:
    """The features go there, and the backbone's weights stay where they are."""
    from huggingface_hub.constants import HF_HOME

    return os.environ | {"XDG_CACHE_HOME": folder, "HF_HOME": HF_HOME}


def features_round(data: Path) -> Result:
    """The backbone's own pass is timed without its imports and loading."""
    with tempfile.TemporaryDirectory() as name:
        seconds = {
            title: train(data, "--kinds 8", Path(name, "run"), env=with_cache_in(name))["seconds"]
            for title in ("train", "train again, from the cache")
        }
    return seconds | {"one pass at 224 px": float(subprocess.check_output([sys.executable, "-c", ONE_PASS, data]))}


def large_folder(count: int) -> Result:
    """The backbone sees few pixels, so that the reading, the measurements and the cache show."""
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "cells")).mkdir()
        for part in range(count // 1000):
            for number, cell in enumerate(cells(1000, part, 3, side=64)[0], 1000 * part):
                stained = (230 - cell[..., None] * np.array([0.3, 0.7, 0.2])).astype(np.uint8)
                Image.fromarray(stained).resize((256, 256)).save(folder / f"{number}.jpg")
        return train(folder, "--model features --backbone-size 28", Path(name, "run"), env=with_cache_in(name))


def main() -> None:
    parser = arguments(__doc__, "commands")
    parser.add_argument("part", choices=("results", "sizes", "features", "folders", "pages"))
    parser.add_argument("--data", type=Path, help="digits in x_train, x_test and y_test; for features, cells in x")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--umap", action="store_true", help="for results: time UMAP too, which needs umap-learn")
    args = parser.parse_args()
    if args.part == "sizes":
        found = {f"{n:,} of {side} px": cached(args.out, f"{side}-{n}", at_size, side, n) for side, n in SIZES}
        rows = [
            [size, *("{seconds:.0f} s, {GB:.1f} GB".format(**e) for e in each.values())] for size, each in found.items()
        ]
        print_table(["Images", *next(iter(found.values()))], rows)
    elif args.part == "folders":
        rows = [[f"{n:,}", *cached(args.out, f"folder-{n}", large_folder, n).values()] for n in FOLDERS]
        print_table(["Images of 256 px", "Seconds", "GB"], rows)
    elif not args.data:
        parser.error(f"{args.part} needs --data")
    elif args.part == "pages":
        found = cached(args.out, "pages", pages, args.data, args.out / "pages")
        print_table(["Page", "Seconds", "GB", "MB"], [[name, *each.values()] for name, each in found.items()])
    elif args.part == "features":
        rounds = [cached(args.out, f"features {i}", features_round, args.data) for i in range(args.rounds)]
        print_table(["What", "Seconds"], [[name, spread([each[name] for each in rounds])] for name in rounds[0]])
    else:
        to_results(args.data.resolve(), args.out.resolve(), args.rounds, args.umap)
