"""On Linux: private memory and speed on a generated file that is read in place, and on many small files."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

import ivae_da
from experiments.common import arguments, print_table

BLOCK = 20_000
STEPS = 400


def measured(*words: object) -> tuple[float, float]:
    """A command's seconds, and its peak GB without the pages of mapped files, which the system can take back."""
    started, peak = time.monotonic(), 0
    process = subprocess.Popen([sys.executable, "-m", "ivae_da", *map(str, words)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        found = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
        peak = max(peak, int(found[1]) if found else 0)
        time.sleep(0.02)
    if process.returncode:
        sys.exit(f"{words[0]} failed")
    return time.monotonic() - started, peak * 1024 / 1e9


def write(path: Path, block: np.ndarray, count: int, chunked: bool) -> None:
    shape = (count, *block.shape[1:])
    if path.suffix == ".npy":
        array = np.lib.format.open_memmap(path, "w+", block.dtype, shape)
    else:
        array = h5py.File(path, "w").create_dataset(
            "x", shape, block.dtype, chunks=(8, *shape[1:]) if chunked else None
        )
    for start in range(0, count, BLOCK):
        array[start : start + BLOCK] = block[: count - start]


def row(path: Path, commands: bool) -> list[object]:
    run = path.with_suffix(".run")
    usages = [measured("train", "--data", path, "--steps", STEPS, "--out", run)]
    trained = ivae_da.load(run)
    assert trained.outcome and trained.outcome.seconds
    rate = STEPS * trained.settings["batch_size"] / trained.outcome.seconds
    if commands:
        usages.append(measured("train", "--out", run, "--resume", "--steps", STEPS + 50))
        usages.append(measured("check", run))
        usages.append(measured("encode", run, "--out", run / "z.npy"))
    path.unlink()
    cells = [f"{seconds:.0f} s, {size:.2f} GB" for seconds, size in usages]
    return [path.name, round(rate), *cells, *["-"] * (4 - len(cells))]


def folder_seconds(folder: Path, block: np.ndarray, counts: list[int]) -> list[list[object]]:
    rows: list[list[object]] = []
    for first, count in zip([0, *counts], counts):
        for i in range(first, count):
            (folder / str(i % 10)).mkdir(parents=True, exist_ok=True)
            Image.fromarray(block[i % len(block), 0]).save(folder / str(i % 10) / f"{i}.png", compress_level=1)
        started = time.monotonic()
        rows.append([len(ivae_da.load_data(folder)), time.monotonic() - started])
    return rows


def main() -> None:
    parser = arguments(__doc__, "large-data")
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--side", type=int, default=64)
    parser.add_argument("--files", nargs="*", default=["large.npy", "large.h5", "chunked.h5"])
    parser.add_argument("--pngs", nargs="*", type=int, default=[25_000, 100_000])
    args = parser.parse_args()
    block = np.resize(ivae_da.load_data("sample", image_size=args.side).x[:].numpy(), (BLOCK, 1, args.side, args.side))
    args.out.mkdir(parents=True, exist_ok=True)
    counts = {"in-memory.npy": 10 * BLOCK, **dict.fromkeys(args.files, int(args.gigabytes * 1e9) // args.side**2)}
    rows = []
    for name, count in counts.items() if args.files else []:
        with tempfile.TemporaryDirectory(dir=args.out) as folder:
            write(Path(folder, name), block, count, chunked=name.startswith("chunked"))
            os.sync()  # or the writing would compete with the training
            rows.append(row(Path(folder, name), commands=name in args.files))
    print_table(["Data", "views a second", "train", "resume", "check", "encode"], rows)
    with tempfile.TemporaryDirectory(dir=args.out) as folder:
        print_table(
            ["PNG files", "seconds"], folder_seconds(Path(folder), ivae_da.load_data("sample").x[:].numpy(), args.pngs)
        )


if __name__ == "__main__":
    main()
