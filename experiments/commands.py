"""Time whole commands on a quiet machine: every command, the time to a result, and the cost of larger data."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from PIL import Image

import ivae_da
from experiments import every_command
from experiments.cells import cells
from experiments.common import arguments, cached, print_table, run_measured
from experiments.every_command import with_cache_in
from experiments.shape import named_factors
from ivae_da.identify import accuracy

Result = dict[str, float]

PARTS = {
    "all": "every command and its Python call",
    "results": "the time and the scores of several trainings on all the digits",
    "features": "the features model, with and without its cache",
    "folders": "the features model on large folders of files",
    "page": "the page of the shipped shape model",
}
FROM_PCA = "--model equivariant --architecture pca --learning-rate 0.01 --steps 200"
TRAININGS = {  # the flags of `train`. The last one's run is left for `check --repeat`
    "quick": f"{FROM_PCA} --policy affine,thickness=1 --kinds 10",
    "shape, 500 steps": "--model shape --kinds 10 --steps 500",
    "shape, one minute": "--model shape --minutes 1",
    "VAE, 100 steps": "--model vae --steps 100",
    "shape, the defaults": "--model shape --kinds 10",
}
TIMED_STEPS = 150
FOLDER_SIZES = (25_000, 100_000)  # files
CELLS_AT_ONCE = 1000
SHIPPED_RUN = Path(__file__).parents[1] / "checkpoints" / "emnist-shape"

# Two baselines, which run as programs of their own. The first prints the seconds of one pass through the backbone.
BACKBONE_PASS = """
import sys, time, numpy, timm, torch
network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
images = torch.from_numpy(numpy.load(sys.argv[1])["x"]).permute(0, 3, 1, 2) / 255
started = time.monotonic()
with torch.inference_mode():
    for batch in images.split(6):
        network(torch.nn.functional.interpolate(batch, 224, mode="bicubic"))
print(time.monotonic() - started)
"""
# The second saves the clusters of the test digits.
UMAP_AND_MIXTURE = """
import sys, numpy, umap, sklearn.mixture
data = numpy.load(sys.argv[1])
places = umap.UMAP(min_dist=0).fit_transform(numpy.concatenate([data["x_train"], data["x_test"]]).reshape(-1, 784))
kinds = sklearn.mixture.GaussianMixture(10, random_state=0).fit_predict(places)
numpy.save(sys.argv[2], kinds[len(data["x_train"]):])
"""


def train(data: Path, flags: str, folder: Path, **options: Any) -> Result:
    """Run `train` into a fresh folder, and return its time and memory. The `options` are those of `subprocess.run`."""
    shutil.rmtree(folder, ignore_errors=True)
    return run_measured(["ivae_da", "train", "--data", data, "--out", folder, *flags.split()], **options)


def summary(values: list[float]) -> str:
    """Give the median and the range, to three digits."""
    return f"{median(values):.3g} ({min(values):.3g}-{max(values):.3g})"


# The part "results".


def train_and_score(data: Path, flags: str, folder: Path) -> Result:
    """Train on the digits, and return the time, the memory and the scores on the held-out ones."""
    usage = train(data, flags, folder)
    run = ivae_da.load(folder)
    digits = run.read()
    assert digits.y is not None
    return usage | {
        "named factors": named_factors(run, digits),
        "kinds": accuracy(run.kinds(split="test", count=10), digits.y[digits.test]),
    }


def time_script(script: str, *words: object) -> Result:
    """Return the seconds that a Python program takes with these arguments."""
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", script, *map(str, words)], check=True)
    return {"seconds": time.monotonic() - started}


def umap_and_mixture(data: Path, out: Path) -> Result:
    """Return the time and the accuracy of the usual way to cluster the digits."""
    usage = time_script(UMAP_AND_MIXTURE, data, out)
    return usage | {"kinds": accuracy(np.load(out), np.load(data)["y_test"])}


def check_with_halves(folder: Path) -> Result:
    """Return the time and the memory of `check --repeat`, which has to train both halves."""
    shutil.rmtree(folder / "halves", ignore_errors=True)
    return run_measured(["ivae_da", "check", folder, "--repeat"])


def steps_a_second(data: Path, folder: Path, is_busy: bool, threads: int) -> Result:
    """Return the shape model's speed, alone or beside a program that keeps one core busy."""
    environment = os.environ | {"OMP_NUM_THREADS": str(threads)}
    with subprocess.Popen([sys.executable, "-c", "while True: pass" if is_busy else "pass"]) as other:
        try:
            train(data, f"--model shape --steps {TIMED_STEPS} --kinds 1", folder, env=environment)
        finally:
            other.kill()
    outcome = ivae_da.load(folder).outcome
    assert outcome is not None
    assert outcome.seconds
    return {"steps a second": TIMED_STEPS / outcome.seconds}


def tasks_of_round(data: Path, out: Path, seed: int, with_umap: bool) -> dict[str, Callable[[], Result]]:
    """Return what one round measures, by the name of its row."""
    folder = out / f"run-{seed}"
    tasks: dict[str, Callable[[], Result]] = {
        name: partial(train_and_score, data, f"{flags} --seed {seed}", folder) for name, flags in TRAININGS.items()
    }
    tasks["check --repeat, after the defaults"] = partial(check_with_halves, folder)
    tasks["import torch"] = partial(time_script, "import torch")
    for threads, is_busy in product((1, 2), (False, True)):
        name = f"{threads} threads, one core busy" if is_busy else f"{threads} threads"
        tasks[name] = partial(steps_a_second, data, out / "short", is_busy, threads)
    if with_umap:
        tasks["UMAP and a Gaussian mixture"] = partial(umap_and_mixture, data, out / "umap.npy")
    return tasks


def time_results(data: Path, out: Path, rounds: int, with_umap: bool) -> None:
    """Print the time to a result. The tasks take turns, so that a slow minute does not fall on one of them alone."""
    results: dict[str, list[Result]] = {}
    for seed in range(rounds):
        for name, task in tasks_of_round(data, out, seed, with_umap).items():
            results.setdefault(name, []).append(cached(out, f"{name} {seed}", task))
    columns = ("seconds", "GB", "named factors", "kinds", "steps a second")
    rows = [
        [name, *(summary([run[column] for run in runs]) if column in runs[0] else "" for column in columns)]
        for name, runs in results.items()
    ]
    print_table(["Command", *columns], rows)


# The part "page".


def time_page(digits: Path) -> None:
    """Print the cost and the size of the shipped shape model's page, which has to check, score and map the digits."""
    with tempfile.TemporaryDirectory() as temporary:
        run = shutil.copytree(SHIPPED_RUN, Path(temporary, "run"))
        usage = run_measured(["ivae_da", "report", run, "--data", digits])
        print_table(
            ["Seconds", "GB", "MB"], [[usage["seconds"], usage["GB"], (run / "report.html").stat().st_size / 1e6]]
        )


# The parts "features" and "folders".


def features_round(data: Path) -> Result:
    """Return the seconds of two trainings that share a cache, and of the backbone's pass without its loading."""
    seconds = {}
    with tempfile.TemporaryDirectory() as temporary:
        for name in ("train", "train again, from the cache"):
            seconds[name] = train(data, "--kinds 8", Path(temporary, "run"), env=with_cache_in(temporary))["seconds"]
    seconds["one pass at 224 px"] = float(subprocess.check_output([sys.executable, "-c", BACKBONE_PASS, data]))
    return seconds


def time_features(data: Path, out: Path, rounds: int) -> None:
    """Print the features model's time with an empty and with a full cache."""
    results = [cached(out, f"features {number}", features_round, data) for number in range(rounds)]
    print_table(["What", "Seconds"], [[name, summary([result[name] for result in results])] for name in results[0]])


def train_on_folder(count: int) -> Result:
    """Train on so many generated JPEG files. The backbone sees few pixels, so that the cost of all else shows."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "cells")
        folder.mkdir()
        for seed in range(count // CELLS_AT_ONCE):
            images, _ = cells(CELLS_AT_ONCE, seed, kinds=3, side=64)
            for number, image in enumerate(images, start=CELLS_AT_ONCE * seed):
                stained = (230 - image[..., None] * np.array([0.3, 0.7, 0.2])).astype(np.uint8)
                Image.fromarray(stained).resize((256, 256)).save(folder / f"{number}.jpg")
        flags = "--model features --backbone-size 28"
        return train(folder, flags, Path(temporary, "run"), env=with_cache_in(temporary))


def time_folders(out: Path) -> None:
    """Print the cost of training on each size of folder."""
    usages = {count: cached(out, f"folder-{count}", train_on_folder, count) for count in FOLDER_SIZES}
    rows = [[f"{count:,}", usage["seconds"], usage["GB"]] for count, usage in usages.items()]
    print_table(["Images of 256 px", "Seconds", "GB"], rows)


def parse_arguments() -> argparse.Namespace:
    """Read the command line, and refuse it if the chosen part lacks an input."""
    parser = arguments(__doc__, "commands")
    parser.add_argument("part", choices=PARTS, help="; ".join(f"{name}: {about}" for name, about in PARTS.items()))
    parser.add_argument(
        "--data", type=Path, help="digits in x_train, y_train, x_test and y_test; for features, cells in x"
    )
    parser.add_argument("--rounds", type=int, default=3, help="how often to repeat each timing (default: 3)")
    parser.add_argument("--umap", action="store_true", help="for results: time UMAP too, which needs umap-learn")
    parser.add_argument("--items", type=int, default=every_command.DIGITS, help="for all: how many digits to take")
    parser.add_argument("--cells", type=Path, help="for all: the images on which the features model trains")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="for all: time this other checkout too")
    parser.add_argument(
        "--only",
        nargs="+",
        choices=every_command.COMMANDS,
        default=list(every_command.COMMANDS),
        metavar="NAME",
        help=f"for all: time only these of {', '.join(every_command.COMMANDS)}",
    )
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if args.part != "folders" and not args.data:
        parser.error(f"{args.part} needs --data")
    if args.part == "all" and {"train-features", "train-decoder"} & set(args.only) and not args.cells:
        parser.error("train-features and train-decoder need --cells; give that, or choose other commands with --only")
    if args.against and not (args.against / "ivae_da" / "__main__.py").is_file():
        parser.error(f"{args.against} is no checkout of this project")
    return args


def main() -> None:
    """Run the chosen part."""
    args = parse_arguments()
    if args.part == "all":
        every_command.time_commands(args.only, args.data, args.cells, args.against, args.rounds, args.out, args.items)
    elif args.part == "results":
        time_results(args.data.resolve(), args.out.resolve(), args.rounds, args.umap)
    elif args.part == "features":
        time_features(args.data, args.out, args.rounds)
    elif args.part == "folders":
        time_folders(args.out)
    else:
        time_page(args.data)
