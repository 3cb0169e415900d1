"""On Linux: private memory and speed on a generated file that is read in place, and on many small files."""

import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import h5py
import numpy as np
import torch
from PIL import Image

import ivae_da
from experiments.common import arguments, print_table
from ivae_da.augment.pairs import Pairs
from ivae_da.models.builder import resolve
from ivae_da.training.processes import ProcessGroup
from ivae_da.training.trainer import Trainer

BLOCK = 20_000
STEPS, ROUNDS, ROUND_STEPS = 400, 10, 20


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


def rates(path: Path, block: np.ndarray) -> list[float]:
    """Views a second from the file and from memory, as medians of rounds that take turns."""
    trainers = []
    for data in (ivae_da.load_data(path), ivae_da.load_data(np.tile(block, (10, 1, 1, 1)))):
        builder = resolve({}, data)
        pairs = Pairs(data, builder.policy)
        trainers.append(Trainer(builder.build(data), pairs, builder.settings, ProcessGroup(), torch.device("cpu")))
    with path.open("rb") as file:  # the system may have dropped some of it from the cache by now
        while file.read(1 << 24):
            pass
    seconds = [[timeit.timeit(trainer.advance, number=ROUND_STEPS) for trainer in trainers] for _ in range(ROUNDS)]
    return (ROUND_STEPS * builder.settings.batch_size / np.median(seconds, 0)).tolist()


def usages(path: Path) -> list[str]:
    run = path.with_suffix(".run")
    found = [
        measured("train", "--data", path, "--steps", STEPS, "--out", run),
        measured("train", "--out", run, "--resume", "--steps", STEPS + 50),
        measured("check", run),
        measured("encode", run, "--out", run / "z.npy"),
    ]
    return [f"{seconds:.0f} s, {size:.2f} GB" for seconds, size in found]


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
    parser.add_argument("--files", nargs="*", default=["large.npy", "chunked.h5"])
    parser.add_argument("--pngs", nargs="*", type=int, default=[25_000, 100_000])
    args = parser.parse_args()
    block = np.resize(ivae_da.load_data("sample", image_size=args.side).x[:].numpy(), (BLOCK, 1, args.side, args.side))
    args.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in args.files:
        with tempfile.TemporaryDirectory(dir=args.out) as folder:
            path = Path(folder, name)
            write(path, block, int(args.gigabytes * 1e9) // args.side**2, chunked=name.startswith("chunked"))
            os.sync()  # or the writing would compete with the training
            rows.append([name, *map(round, rates(path, block)), *usages(path)])
    print_table(["Data", "views a second", "from memory", "train", "resume", "check", "encode"], rows)
    with tempfile.TemporaryDirectory(dir=args.out) as folder:
        print_table(
            ["PNG files", "seconds"], folder_seconds(Path(folder), ivae_da.load_data("sample").x[:].numpy(), args.pngs)
        )


if __name__ == "__main__":
    main()
