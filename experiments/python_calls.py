"""The Python call behind each command that `every_command.py` times, and the work that no command can avoid."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

import ivae_da
from ivae_da import Policy, api, load, load_data


def _train(paths: SimpleNamespace, **settings: Any) -> ivae_da.Run:
    return ivae_da.fit(settings.pop("data", paths.digits), out=paths.out, quiet=True, **settings)


def _check_and_report(run: ivae_da.Run) -> None:
    run.check()
    run.report()


# Each takes the paths that stand in the command's braces. A call that is missing here has no single counterpart.
CALLS: dict[str, Callable[[SimpleNamespace], object]] = {
    "train-vae": lambda paths: _train(paths, model="vae", steps=200),
    "train-flow": lambda paths: _train(paths, preset="paper", steps=50),
    "train-equivariant": lambda paths: _train(paths, model="equivariant", steps=200),
    "train-shape": lambda paths: _train(paths, model="shape", kinds=10, steps=200),
    "train-features": lambda paths: _train(paths, data=paths.cells, model="features", kinds=8),
    "train-decoder": lambda paths: load(paths.features_run).train_decoder(steps=200, quiet=True),
    "compare": lambda paths: ivae_da.compare(
        paths.digits, out=paths.out, models=["vae", "pca"], seeds=1, steps=200, quiet=True
    ).save(paths.out),
    "outliers": lambda paths: load(paths.run).outliers(),
    "kinds": lambda paths: load(paths.run).kinds(count=8),
    "label": lambda paths: load(paths.run).label(paths.examples).labels,
    "similar": lambda paths: load(paths.run).similar(0),
    "traits": lambda paths: load(paths.run).traits(),
    "contrast": lambda paths: load(paths.run).contrast("group", unit="well"),
    "map": lambda paths: load(paths.run).map(),
    "check": lambda paths: load(paths.run).check(),
    "check-latents": lambda paths: ivae_da.check_latents(paths.latents, paths.latents, factors=paths.factors),
    "report": lambda paths: _check_and_report(load(paths.run)),
    "methods": lambda paths: load(paths.run).methods(),
    "figures": lambda paths: load(paths.run).figures().save(paths.out),
    "traverse": lambda paths: load(paths.run).traverse().save(paths.out),
    "grid": lambda paths: load(paths.run).grid().save(paths.out / "grid.png"),
    "examples": lambda paths: load(paths.run).draw_examples(paths.out),
    "name": lambda paths: load(paths.run).name({0: "first"}),
    "encode": lambda paths: load(paths.run).encode(),
    "decode": lambda paths: load(paths.run).decode(np.load(paths.latents)),
    "reconstruct": lambda paths: load(paths.run).reconstruct(),
    "canonical": lambda paths: load(paths.run).canonical(),
    "interpolate": lambda paths: load(paths.run).interpolate(*np.load(paths.few_digits)[:2]),
    "sample": lambda paths: load(paths.run).sample(paths.few_digits),
    "augment": lambda paths: api.draw_views(paths.out / "views.png", load_data(paths.digits), Policy()),
    "moments": lambda paths: api.moments_of(load_data(paths.digits), Policy(), size=1000),
    "regress": lambda paths: api.regress(load_data(paths.digits), Policy()),
}
# The commands that have to encode every item, and so to read them too.
ENCODING = ("outliers", "kinds", "label", "similar", "contrast", "map", "report", "encode", "reconstruct", "canonical")


def seconds_of(call: Callable[..., object], *arguments: object) -> float:
    """Return how long a call takes."""
    started = time.monotonic()
    call(*arguments)
    return time.monotonic() - started


class Floor:
    """The seconds of work that a command cannot avoid, on the data of this run."""

    def __init__(self, run: Path) -> None:
        self.run = run

    @cached_property
    def start(self) -> float:
        """The seconds in which Python starts and imports torch. It then leaves without tidying up."""
        return seconds_of(subprocess.check_call, [sys.executable, "-c", "import os, torch; os._exit(0)"])

    @cached_property
    def encoding(self) -> float:
        """The seconds in which the run reads and encodes all its items."""
        return seconds_of(load(self.run).encode)

    def of(self, name: str, out: Path) -> float:
        """Return the floor of the named command, which has just written to `out`. That of a training has its steps."""
        outcomes = [load(config.parent).outcome for config in out.rglob("config.json")]
        steps = sum(outcome.seconds or 0 for outcome in outcomes if outcome)
        return self.start + steps + (self.encoding if name in ENCODING else 0)
