"""What the scripts share: arguments, results that survive an interruption, tables, plots and timed commands."""

import argparse
import hashlib
import json
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import ivae_da
from ivae_da.figures.canvas import save
from ivae_da.files import write_json

SOURCES = [Path(ivae_da.__file__).parent, Path(__file__).parent]  # a change in these makes cached results stale
MARKERS = "os^Dv"

# A small program that runs a command and prints what that used. A process's peak memory starts from its parent's, so
# the command must not be started by a script that has loaded torch.
MEASURER = """
import json, resource, subprocess, sys, time
started = time.monotonic()
if subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode:
    sys.exit(1)
seconds = time.monotonic() - started
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(json.dumps({"seconds": seconds, "CPU seconds": usage.ru_utime + usage.ru_stime, "GB": peak_bytes / 1e9}))
"""


def arguments(about: str | None, name: str) -> argparse.ArgumentParser:
    """Return a parser that has `--out`, whose default is results/NAME."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument(
        "--out", type=Path, default=Path("results", name), help="the folder of results; finished parts are reused"
    )
    return parser


@cache
def code_digest() -> str:
    """Return a hash of the package and these scripts. It is taken once, so that it describes the code that runs."""
    files = sorted(path for folder in SOURCES for path in folder.rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def cached(folder: Path, key: str, compute: Callable[..., Any], *inputs: Any) -> Any:
    """Return `compute(*inputs)`, and keep it in KEY.json, so that a script goes on where it stopped.

    A kept result is computed again once the code has changed.
    """
    path = folder / f"{key}.json"
    code = code_digest()
    stored = json.loads(path.read_text()) if path.exists() else None
    if not isinstance(stored, dict) or stored.get("code") != code:
        print(f"computing {key}", file=sys.stderr)
        write_json(path, {"code": code, "result": compute(*inputs)})
    return json.loads(path.read_text())["result"]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table in Markdown, with three decimals for floats."""
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print()


def print_results(title: str, results: Mapping[str, Mapping[str, Any]]) -> None:
    """Print a table with a row for each named result. The results have the same keys, which head the columns."""
    first = next(iter(results.values()))
    print_table([title, *first], [[name, *result.values()] for name, result in results.items()])


def median_and_range(values: Sequence[float]) -> str:
    """Summarise the values, as in "0.950 (0.91-0.97)"."""
    return f"{np.median(values):.3f} ({min(values):.2f}-{max(values):.2f})"


def save_figure(figure: Figure, path: Path) -> None:
    """Save the figure, and say where."""
    print(f"figure: {save(figure, path)}", file=sys.stderr)


def dot_plot(series: dict[str, list[list[float]]], groups: Sequence[str], measure: str, path: Path) -> None:
    """Save a plot with a dot for each run. `series[name][i]` holds the values of the runs in `groups[i]`."""
    figure = Figure(figsize=(max(6, 1.2 * len(groups) + 2), 3.4), layout="constrained")
    axes = figure.subplots()
    for i, (name, marker) in enumerate(zip(series, cycle(MARKERS))):
        offset = 0.6 * ((i + 0.5) / len(series) - 0.5)  # so that the series stand side by side within a group
        points = [(place + offset, value) for place, group in enumerate(series[name]) for value in group]
        axes.plot(*zip(*points), marker, alpha=0.7, label=name)
    axes.set_xticks(range(len(groups)), groups, fontsize=9)
    axes.set_ylabel(measure)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
    save_figure(figure, path)


def run_measured(command: Sequence[object], **options: Any) -> dict[str, float]:
    """Run `python -m COMMAND`, and return its "seconds", its "CPU seconds" and its peak resident memory in "GB".

    The `options` are those of `subprocess.run`. All that the command prints goes to stderr.
    """
    words = [str(word) for word in command]
    process = subprocess.run(
        [sys.executable, "-c", MEASURER, sys.executable, "-m", *words], stdout=subprocess.PIPE, **options
    )
    if process.returncode:
        output = process.stderr.decode(errors="replace") if process.stderr else ""  # if the caller captured it
        sys.exit(f"{output}`python -m {' '.join(words)}` failed")
    return json.loads(process.stdout)
