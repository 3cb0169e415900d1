"""What the scripts share: arguments, results that survive an interruption, and tables."""

import argparse
import hashlib
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

import ivae_da
from ivae_da.figures.canvas import save
from ivae_da.files import write_json

SOURCES = [Path(ivae_da.__file__).parent, Path(__file__).parent]


def arguments(about: str | None, name: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--out", type=Path, default=Path("results", name), help="finished parts here are reused")
    return parser


@cache
def code_digest() -> str:
    """Of the package and these scripts as they were when first asked, which is the code that is running."""
    files = sorted(path for folder in SOURCES for path in folder.rglob("*.py"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


def cached(folder: Path, key: str, compute: Callable[..., Any], *inputs: Any) -> Any:
    """`compute(*inputs)`, kept as JSON so that a script goes on where it stopped, unless the code has changed."""
    path, code = folder / f"{key}.json", code_digest()
    stored = json.loads(path.read_text()) if path.exists() else None
    if not isinstance(stored, dict) or stored.get("code") != code:
        print(f"computing {key}", file=sys.stderr)
        write_json(path, {"code": code, "result": compute(*inputs)})
    return json.loads(path.read_text())["result"]


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row) + " |")
    print()


def median_and_range(values: Sequence[float]) -> str:
    return f"{np.median(values):.3f} ({min(values):.2f}-{max(values):.2f})"


def save_figure(figure: Figure, path: Path) -> None:
    print(f"figure: {save(figure, path)}", file=sys.stderr)


def dot_plot(series: dict[str, list[list[float]]], groups: Sequence[str], measure: str, path: Path) -> None:
    """`series[name][group]` holds one value for each run."""
    figure = Figure(figsize=(max(6, 1.2 * len(groups) + 2), 3.4), layout="constrained")
    axes = figure.subplots()
    for i, (name, values) in enumerate(series.items()):
        offset = 0.6 * ((i + 0.5) / len(series) - 0.5)
        points = [(place + offset, value) for place, group in enumerate(values) for value in group]
        axes.plot(*zip(*points), "os^Dv"[i % 5], alpha=0.7, label=name)
    axes.set_xticks(range(len(groups)), groups, fontsize=9)
    axes.set_ylabel(measure)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
    save_figure(figure, path)


# A process's peak memory starts from its parent's, so a small one stands in between.
MEASURER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def run_measured(command: Sequence[object], **options: Any) -> dict[str, float]:
    """The wall time of a Python module in its own process, and its peak resident memory. `options` are subprocess's."""
    started, words = time.monotonic(), [sys.executable, "-c", MEASURER, sys.executable, "-m", *map(str, command)]
    process = subprocess.run(words, stdout=subprocess.PIPE, **options)
    if process.returncode:
        sys.exit(f"{command[0]} failed")
    return {"seconds": time.monotonic() - started, "GB": int(process.stdout) / 1e9}
