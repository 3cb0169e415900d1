"""Time every command of `ivae-da` as a whole process, in this checkout and beside another. `commands all` runs it.

To be fair to both checkouts, nothing is timed until their bytecode is compiled and the caches are warm, and then they
take turns. Each works on a run that it trained itself, and every timing gets a fresh copy of that run, so that no kept
result shortens it.
"""

import compileall
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from huggingface_hub.constants import HF_HOME

from experiments.common import print_table, run_measured
from ivae_da.files import write_json

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
DIGITS = 3000
EXAMPLES = 50  # of those digits, which are named for `label`
WELLS = 12  # the digits are dealt into made-up wells of two groups, which gives `contrast` something to test
MEASURES = ("seconds", "CPU seconds", "GB")

# In these, {out} is an empty folder, {run} a copy of the run of train-shape, and {latents} that run's latents.
# {features_run} is a copy of the run of train-features.
COMMANDS = {
    "help": "--help",
    "train-vae": "train --data {digits} --out {out} --model vae --steps 200",
    "train-flow": "train --data {digits} --out {out} --preset paper --steps 50",
    "train-equivariant": "train --data {digits} --out {out} --model equivariant --steps 200",
    "train-shape": "train --data {digits} --out {out} --model shape --kinds 10 --steps 200",
    "train-features": "train --data {cells} --out {out} --model features --kinds 8",
    "train-decoder": "train-decoder {features_run} --steps 200",
    "paper": "paper --data {digits} --out {out} --steps 50",
    "compare": "compare --data {digits} --out {out} --models vae,pca --seeds 1 --minutes 0.02",
    "outliers": "outliers {run} --out {out}/outliers.csv",
    "kinds": "kinds {run} --count 8",
    "label": "label {run} --examples {examples} --out {out}/labels.csv",
    "similar": "similar {run} --to 0",
    "traits": "traits {run}",
    "contrast": "contrast {run} --by group --unit well",
    "map": "map {run} --out {out}/map.png",
    "check": "check {run}",
    "report": "report {run}",
    "methods": "methods {run}",
    "figures": "figures {run}",
    "traverse": "traverse {run}",
    "examples": "examples {run}",
    "name": "name {run} 1=first",
    "encode": "encode {run} --out {out}/latents.npy",
    "decode": "decode {run} --latents {latents} --out {out}/items.npy",
    "reconstruct": "reconstruct {run} --out {out}/items.npy",
    "canonical": "canonical {run} --out {out}/items.npy",
    "interpolate": "interpolate {run} 0 1",
    "sample": "sample {run} --image {few_digits}",
    "augment": "augment --data {digits} --out {out}/views.png",
    "moments": "moments --data {digits} --size 1000 --out {out}/moments.npz",
    "regress": "regress --data {digits}",
}
TRAINED_BY = {"run": "train-shape", "features_run": "train-features"}

Usage = dict[str, float]  # what one process used, by the names in MEASURES


@dataclass
class Checkout:
    """A copy of the project's source, with a folder of its own to work in.

    Attributes:
        inputs: The files that stand for {digits}, {few_digits}, {examples} and {cells} in a command.
        cache: The folder that stands in for the user's cache.
    """

    source: Path
    folder: Path
    inputs: dict[str, Path]
    cache: Path

    def prepare(self, names: list[str]) -> None:
        """Compile the source, warm the caches, and make the run and the latents that the named commands need."""
        compileall.compile_dir(self.source / "ivae_da", quiet=1)
        self.measure("augment")  # which loads the libraries and lists the fonts
        if "train-features" in names:
            self.measure("train-features", may_download=True)
        for run, training in TRAINED_BY.items():
            if any(f"{{{run}}}" in COMMANDS[name] for name in names):
                self.measure(training, may_download=True)
                (self.folder / "out").rename(self.folder / training)
        if "decode" in names:
            self.measure("encode")
            (self.folder / "out" / "latents.npy").rename(self.folder / "latents.npy")

    def measure(self, name: str, may_download: bool = False) -> Usage:
        """Run the named command with this checkout's code, and return what it used."""
        out = self.folder / "out"
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        paths = self.inputs | {"out": out, "latents": self.folder / "latents.npy"}
        for run, training in TRAINED_BY.items():
            if f"{{{run}}}" in COMMANDS[name]:
                shutil.rmtree(self.folder / run, ignore_errors=True)
                paths[run] = shutil.copytree(self.folder / training, self.folder / run)
        words = [word.format(**paths) for word in COMMANDS[name].split()]

        environment = with_cache_in(self.cache) | {"PYTHONPATH": str(self.source)}
        if not may_download:
            environment["HF_HUB_OFFLINE"] = "1"  # so that no timing waits for the network
        return run_measured(["ivae_da", *words], cwd=self.source, env=environment, stderr=subprocess.PIPE)


def with_cache_in(folder: str | Path) -> dict[str, str]:
    """Return an environment in which features are cached in this folder. The backbone's weights stay where they are."""
    return os.environ | {"XDG_CACHE_HOME": str(folder), "HF_HOME": HF_HOME}


def write_digits(source: Path, folder: Path) -> dict[str, Path]:
    """Write a fixed random choice of the training digits, three of them, and a few labels. Return the paths by name."""
    arrays = np.load(source)
    labels = arrays["y_train"]
    rows = np.random.default_rng(0).permutation(len(labels))[:DIGITS]
    images = arrays["x_train"][rows]
    well = np.arange(len(rows)) % WELLS
    paths = {"digits": folder / "digits.npz", "few_digits": folder / "few-digits.npy"}
    np.savez(paths["digits"], x=images, y=labels[rows], well=well, group=well % 2)
    np.save(paths["few_digits"], images[:3])
    paths["examples"] = folder / "examples.csv"
    pd.DataFrame({"label": labels[rows[:EXAMPLES]]}).to_csv(paths["examples"], index_label="row")
    return paths


def take_turns(checkouts: dict[str, Checkout], name: str, rounds: int) -> dict[str, list[Usage]]:
    """Run the named command `rounds` times with each checkout. The one that goes first changes with every round."""
    usages: dict[str, list[Usage]] = {label: [] for label in checkouts}
    order = list(checkouts)
    for _ in range(rounds):
        for label in order:
            usage = checkouts[label].measure(name)
            print(f"{name}, {label} checkout: {usage['seconds']:.2f} s", file=sys.stderr)
            usages[label].append(usage)
        order.reverse()
    return usages


def print_medians(timings: dict[str, dict[str, list[Usage]]], has_other: bool) -> None:
    """Print each command's median of each measure, with the other checkout's and the ratio of the two."""
    header = ["Command"]
    for measure in MEASURES:
        header += [measure, "the other's", "ratio"] if has_other else [measure]
    rows = []
    for name, usages in timings.items():
        row = [name]
        for measure in MEASURES:
            ours = median(usage[measure] for usage in usages["this"])
            row.append(f"{ours:.2f}")
            if has_other:
                theirs = median(usage[measure] for usage in usages["other"])
                row += [f"{theirs:.2f}", f"{ours / theirs:.3f}"]
        rows.append(row)
    print_table(header, rows)


def time_commands(
    names: list[str], digits: Path, cells: Path | None, other: Path | None, rounds: int, out: Path
) -> None:
    """Time the named commands, print their medians, and write every timing to OUT/all.json.

    Arguments:
        digits: A file with the arrays `x_train` and `y_train`.
        cells: Images for the features model. Only train-features and train-decoder need them.
        other: The checkout to compare with, if any.
    """
    sources = {"this": THIS_CHECKOUT}
    if other:
        sources["other"] = other.resolve()
    timings = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        inputs = write_digits(digits, folder)
        if cells:
            inputs["cells"] = cells.resolve()
        checkouts = {
            label: Checkout(source, folder / label, inputs, folder / "cache") for label, source in sources.items()
        }
        for checkout in checkouts.values():
            print(f"preparing {checkout.source}", file=sys.stderr)
            checkout.prepare(names)
        for name in names:
            timings[name] = take_turns(checkouts, name, rounds)
            write_json(out / "all.json", timings)
    print_medians(timings, has_other=other is not None)
