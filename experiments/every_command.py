"""Time every command of `ivae-da`, beside its Python call and its floor, or beside another checkout.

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
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
from huggingface_hub.constants import HF_HOME

from experiments.common import print_table, run_measured
from experiments.python_calls import CALLS, Floor, seconds_of
from ivae_da.files import write_json

THIS_CHECKOUT = Path(__file__).resolve().parents[1]
DIGITS = 3000  # by default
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
    "train-shape-minute": "train --data {digits} --out {out} --model shape --minutes 1",
    "train-features": "train --data {cells} --out {out} --model features --kinds 8",
    "train-decoder": "train-decoder {features_run} --steps 200",
    "paper": "paper --data {digits} --out {out} --steps 50",
    "compare": "compare --data {digits} --out {out} --models vae,pca --seeds 1 --steps 200",
    "outliers": "outliers {run} --out {out}/outliers.csv",
    "kinds": "kinds {run} --count 8",
    "label": "label {run} --examples {examples} --out {out}/labels.csv",
    "similar": "similar {run} --to 0",
    "traits": "traits {run}",
    "contrast": "contrast {run} --by group --unit well",
    "map": "map {run} --out {out}/map.png",
    "check": "check {run}",
    "check-latents": "check --latents {latents} {latents} --factors {factors}",
    "report": "report {run}",
    "methods": "methods {run}",
    "figures": "figures {run}",
    "traverse": "traverse {run}",
    "grid": "traverse {run} --grid",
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
        inputs: The files that stand for {digits}, {few_digits}, {examples}, {factors} and {cells} in a command.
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
        needed = " ".join(COMMANDS[name] for name in names).replace("{latents}", "{latents} {run}")
        for run, training in TRAINED_BY.items():
            if f"{{{run}}}" in needed:
                self.measure(training, may_download=True)
                (self.folder / "out").rename(self.folder / training)
        if "{latents}" in needed:
            self.measure("encode")
            (self.folder / "out" / "latents.npy").rename(self.folder / "latents.npy")

    def fresh_paths(self, name: str) -> dict[str, Path]:
        """Make an empty folder and any copy of a run that the named command takes, and return all its paths."""
        out = self.folder / "out"
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir(parents=True)
        paths = self.inputs | {"out": out, "latents": self.folder / "latents.npy"}
        for run, training in TRAINED_BY.items():
            if f"{{{run}}}" in COMMANDS[name]:
                shutil.rmtree(self.folder / run, ignore_errors=True)
                paths[run] = shutil.copytree(self.folder / training, self.folder / run)
        return paths

    def measure(self, name: str, may_download: bool = False) -> Usage:
        """Run the named command with this checkout's code, and return what it used."""
        paths = self.fresh_paths(name)
        words = [word.format(**paths) for word in COMMANDS[name].split()]
        environment = with_cache_in(self.cache) | {"PYTHONPATH": str(self.source)}
        if not may_download:
            environment["HF_HUB_OFFLINE"] = "1"  # so that no timing waits for the network
        return run_measured(["ivae_da", *words], cwd=self.source, env=environment, stderr=subprocess.PIPE)


def with_cache_in(folder: str | Path) -> dict[str, str]:
    """Return an environment in which features are cached in this folder. The backbone's weights stay where they are."""
    return os.environ | {"XDG_CACHE_HOME": str(folder), "HF_HOME": HF_HOME}


def write_digits(source: Path, folder: Path, count: int) -> dict[str, Path]:
    """Write a random choice of the training digits, three of them, a few labels and two factors. Return the paths."""
    arrays = np.load(source)
    labels = arrays["y_train"]
    rows = np.random.default_rng(0).permutation(len(labels))[:count]
    images = arrays["x_train"][rows]
    well = np.arange(len(rows)) % WELLS
    paths = {"digits": folder / "digits.npz", "few_digits": folder / "few-digits.npy"}
    np.savez(paths["digits"], x=images, y=labels[rows], well=well, group=well % 2)
    np.save(paths["few_digits"], images[:3])
    paths["examples"] = folder / "examples.csv"
    pd.DataFrame({"label": labels[rows[:EXAMPLES]]}).to_csv(paths["examples"], index_label="row")
    paths["factors"] = folder / "factors.csv"
    pd.DataFrame({"class": labels[rows], "ink": images.mean((1, 2))}).to_csv(paths["factors"], index=False)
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


def beside_command(checkout: Checkout, name: str, floor: Floor) -> Usage:
    """Return the floor of the command that has just run, and the seconds of its call in this process."""
    # A decoder is written into its run, where `Floor` does not look for the time of its steps.
    usage = {} if name == "train-decoder" else {"floor": floor.of(name, checkout.folder / "out")}
    with mock.patch.dict(os.environ, with_cache_in(checkout.cache)):
        if name in CALLS:
            usage["in Python"] = seconds_of(CALLS[name], SimpleNamespace(**checkout.fresh_paths(name)))
    return usage


def print_medians(timings: dict[str, dict[str, list[Usage]]], has_other: bool) -> None:
    """Print each command's median of each measure, with the other checkout's and the ratio of the two."""
    header = ["Command"]
    for measure in MEASURES:
        header += [measure, "the other's", "ratio"] if has_other else [measure]
    beside = [] if has_other else ["in Python", "floor"]
    rows = []
    for name, usages in timings.items():
        row = [name]
        for measure in MEASURES:
            ours = median(usage[measure] for usage in usages["this"])
            row.append(f"{ours:.2f}")
            if has_other:
                theirs = median(usage[measure] for usage in usages["other"])
                row += [f"{theirs:.2f}", f"{ours / theirs:.3f}"]
        first = usages["this"][0]
        rows.append(row + [f"{first[measure]:.2f}" if measure in first else "-" for measure in beside])
    print_table(header + beside, rows)


def time_commands(
    names: list[str], digits: Path, cells: Path | None, other: Path | None, rounds: int, out: Path, count: int = DIGITS
) -> None:
    """Time the named commands, print their medians, and write every timing to OUT/all.json.

    Arguments:
        digits: A file with the arrays `x_train` and `y_train`.
        cells: Images for the features model. Only train-features and train-decoder need them.
        other: The checkout to compare with, if any.
        count: How many of the digits to take.
    """
    sources = {"this": THIS_CHECKOUT}
    if other:
        sources["other"] = other.resolve()
    timings = {}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        inputs = write_digits(digits, folder, count)
        if cells:
            inputs["cells"] = cells.resolve()
        checkouts = {
            label: Checkout(source, folder / label, inputs, folder / "cache") for label, source in sources.items()
        }
        for checkout in checkouts.values():
            print(f"preparing {checkout.source}", file=sys.stderr)
            checkout.prepare(names)
        floor = Floor(checkouts["this"].folder / TRAINED_BY["run"])
        for name in names:
            timings[name] = take_turns(checkouts, name, rounds)
            if not other and name != "help":
                timings[name]["this"][0] |= beside_command(checkouts["this"], name, floor)
            write_json(out / "all.json", timings)
    print_medians(timings, has_other=other is not None)
