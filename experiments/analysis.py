"""Known answers for the analyses: planted damage, rare cells and copies, and the number of kinds (clusters)."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import ivae_da
from examples.make_cells import cell
from experiments.cells import FAULTS, cells, shifted, with_faults
from experiments.common import arguments, print_table
from ivae_da.data.conversion import conform

MOST_ITEMS = 5000  # of a run's data, among which the faults or the copies are planted
PLANTED = 10  # items for each fault, and for each way to copy
STRANGERS = 500  # images of another set, from which some are planted
RARE_CELLS = 20


def as_jpeg(image: Tensor) -> Tensor:
    """Return an image (C, H, W) as it comes back from a JPEG file."""
    pixels = (255 * image).round().byte().permute(1, 2, 0).squeeze(2).numpy()
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=75)
    return torch.tensor(np.atleast_3d(np.array(Image.open(file)))).permute(2, 0, 1) / 255


COPIES: dict[str, Callable[[Tensor], Tensor]] = {  # the ways to copy an image (C, H, W)
    "exact": lambda image: image,
    "dimmer": lambda image: 0.85 * image,
    "JPEG": as_jpeg,
    "noisy": lambda image: (image + 0.02 * torch.randn_like(image)).clamp(0, 1),
    "moved 2 px": lambda image: shifted(image, 2 / image.shape[2]),
    "moved 1.5 px": lambda image: shifted(image, 1.5 / image.shape[2]),
}


def planted_damage(run: ivae_da.Run, strangers: str) -> list[str]:
    """Count the flagged and the unusual items among those of each fault, and then among data with no fault planted."""
    data = run.read()
    others = conform(ivae_da.load_data(strangers, image_size=data.shape[1:]), data.preprocessing())
    clean = data.items(data.pick("all", MOST_ITEMS))
    share = len(FAULTS) * PLANTED / len(clean)
    images, faults = with_faults(clean, others.items(others.pick("all", STRANGERS)), share)
    found = run.outliers(images)
    counts = []
    for fault in FAULTS:
        has_fault = faults[found.row] == fault
        counts.append(f"{found.flagged[has_fault].sum()}, {found.unusual[has_fault].sum()}")
    in_clean = run.outliers(clean)
    return [*counts, f"{in_clean.flagged.sum()}, {in_clean.unusual.sum()} of {len(clean):,}"]


def planted_copies(run: ivae_da.Run) -> list[Any]:
    """Count the copies that are found for each way to copy, and then those reported in data with none planted."""
    data = run.read()
    clean = data.items(data.pick("all", MOST_ITEMS))
    ways = list(COPIES.values()) * PLANTED  # the first images are copied, one in each of these ways
    torch.manual_seed(0)
    images = torch.cat([clean, torch.stack([copy(image) for copy, image in zip(ways, clean)])])
    found = run.outliers((255 * images).round().byte())
    in_clean = run.outliers((255 * clean).round().byte())
    original = np.where(found.same_as < 0, found.row, found.same_as)[found.row.argsort()]  # of each row
    is_found = (original[len(clean) :] == original[: len(ways)]).reshape(PLANTED, len(COPIES))
    return [*is_found.sum(0).tolist(), f"{(in_clean.same_as >= 0).sum()} of {len(clean):,}"]


def known_repeats(run: ivae_da.Run) -> str:
    """Compare the copies that are found with the data's array `repeat_of`, which gives each repeat's earlier row."""
    found = run.outliers()
    repeat_of = run.read().extras["repeat_of"].tolist()
    pairs = {frozenset((row, other)) for row, other in zip(found.row.tolist(), found.same_as.tolist()) if other >= 0}
    marked = {frozenset((row, other)) for row, other in enumerate(repeat_of) if other >= 0}
    return f"{len(pairs & marked)} of {len(marked)} marked repeats are found, and {len(pairs - marked)} other pairs."


def rare_cells(run: ivae_da.Run) -> str:
    """Plant five-lobed cells among those of a run of the tutorial, and say how many stand out."""
    random = np.random.default_rng(0)
    data = run.read()
    rare = np.stack([cell(random, 0.5 * np.exp(random.normal(0, 0.08)), 5) for _ in range(RARE_CELLS)])
    found = run.outliers(torch.cat([data.x[:], torch.from_numpy(rare)[:, None]]))
    is_rare = found.row >= len(data)
    flagged, unusual = found.flagged[is_rare].sum(), found.unusual[is_rare].sum()
    return f"Of {RARE_CELLS} five-lobed cells, {flagged} are flagged and {unusual} unusual."


def kinds_found(true_kinds: int, seed: int, steps: int) -> int:
    """Return how many kinds the shape model finds in generated cells."""
    images, _ = cells(2100, seed, true_kinds)
    return len(ivae_da.fit(images, model="shape", steps=steps, seed=seed, quiet=True).kind_names)


def main() -> None:
    """Run the chosen part on each run."""
    parser = arguments(__doc__, "analysis")
    parser.add_argument("part", choices=("damage", "copies", "rare", "counts"))
    parser.add_argument("runs", nargs="*", type=Path, help="runs whose data is at hand; counts needs none")
    parser.add_argument("--steps", type=int, default=500, help="for counts: the steps of each training")
    parser.add_argument("--strangers", default="fashion-mnist", help="for damage: the set of the foreign images")
    args = parser.parse_args()
    runs = {path.name: ivae_da.load(path) for path in args.runs}
    rows: list[list[Any]]
    if args.part == "damage":
        rows = [[name, *planted_damage(run, args.strangers)] for name, run in runs.items()]
        print_table([f"Flagged, unusual of {PLANTED}", *FAULTS, "none planted"], rows)
    elif args.part == "copies":
        rows = [[name, *planted_copies(run)] for name, run in runs.items()]
        print_table([f"Found of {PLANTED}", *COPIES, "none planted"], rows)
        print(*(known_repeats(run) for run in runs.values() if "repeat_of" in run.read().extras))
    elif args.part == "rare":
        for run in runs.values():
            print(rare_cells(run))
    else:
        rows = [[kinds, *(kinds_found(kinds, seed, args.steps) for seed in range(3))] for kinds in (1, 3, 7)]
        print_table(["True kinds", "seed 0", "seed 1", "seed 2"], rows)
