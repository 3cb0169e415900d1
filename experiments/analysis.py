"""Known answers for the analysis: planted damage, rare cells and copies, and the number of kinds."""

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
from experiments.cells import FAULTS, cells, with_faults
from experiments.common import arguments, print_table
from ivae_da.augment import Policy
from ivae_da.data.conversion import conform

MOST_ITEMS, COPIES_EACH = 5000, 10


def _as_jpeg(image: Tensor) -> Tensor:
    pixels = (255 * image).round().byte().permute(1, 2, 0).squeeze(2).numpy()
    Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=75)
    return torch.tensor(np.atleast_3d(np.array(Image.open(buffer)))).permute(2, 0, 1) / 255


def _shifted(pixels: float) -> Callable[[Tensor], Tensor]:
    return lambda x: Policy("none", "border").apply(x[None], {"translate_x": torch.tensor([pixels / x.shape[2]])})[0]


COPIES: dict[str, Callable[[Tensor], Tensor]] = {
    "exact": lambda image: image,
    "dimmer": lambda image: 0.85 * image,
    "JPEG": _as_jpeg,
    "noisy": lambda image: (image + 0.02 * torch.randn_like(image)).clamp(0, 1),
    "moved 2 px": _shifted(2),
    "moved 1.5 px": _shifted(1.5),
}


def planted_damage(run: ivae_da.Run, strangers: str) -> list[Any]:
    """The share of each fault that is flagged, and how many items are flagged with none planted."""
    own = run.read()
    others = conform(ivae_da.load_data(strangers, image_size=own.shape[1:]), own.preprocessing())
    clean = own.items(own.pick("all", MOST_ITEMS))
    images, faults = with_faults(clean, others.items(others.pick("all", 500)), 7 * COPIES_EACH / len(clean))
    found, before = run.outliers(images), run.outliers(clean)
    shares = [
        f"{found.flagged[chosen].sum()}, {found.unusual[chosen].sum()}"
        for chosen in (faults[found.row] == each for each in FAULTS)
    ]
    return [*shares, f"{before.flagged.sum()}, {before.unusual.sum()} of {len(clean):,}"]


def planted_copies(run: ivae_da.Run) -> list[Any]:
    """How many of each sort are found, and how many pairs are reported with none planted."""
    own, changes = run.read(), list(COPIES.values()) * COPIES_EACH
    clean = own.items(own.pick("all", MOST_ITEMS))
    torch.manual_seed(0)
    images = torch.cat([clean, torch.stack([change(image) for change, image in zip(changes, clean)])])
    found, before = (run.outliers((255 * each).round().byte()) for each in (images, clean))
    family = np.where(found.same_as < 0, found.row, found.same_as)[found.row.argsort()]
    is_found = (family[len(clean) :] == family[: len(changes)]).reshape(COPIES_EACH, -1)
    return [*is_found.sum(0).tolist(), f"{(before.same_as >= 0).sum()} of {len(clean):,}"]


def known_repeats(run: ivae_da.Run) -> str:
    """Of a container whose `repeat_of` names the earlier row of each item that is there twice."""
    found, known = run.outliers(), run.read().extras["repeat_of"]
    pairs = {frozenset(pair) for pair in zip(found.row.tolist(), found.same_as.tolist()) if pair[1] >= 0}
    marked = {frozenset(pair) for pair in enumerate(known.tolist()) if pair[1] >= 0}
    return f"{len(pairs & marked)} of {len(marked)} marked repeats are found, and {len(pairs - marked)} other pairs."


def rare_cells(run: ivae_da.Run) -> str:
    """Five-lobed ones, among those of a run of the tutorial."""
    random, own = np.random.default_rng(0), run.read()
    rare = np.stack([cell(random, 0.5 * np.exp(random.normal(0, 0.08)), 5) for _ in range(20)])
    found = run.outliers(torch.cat([own.x[:], torch.from_numpy(rare)[:, None]]))
    is_rare = found.row >= len(own)
    flagged, unusual = found.flagged[is_rare].sum(), found.unusual[is_rare].sum()
    return f"Of 20 five-lobed cells, {flagged} are flagged and {unusual} unusual."


def counts(steps: int) -> None:
    def found(kinds: int, seed: int) -> int:
        return len(
            ivae_da.fit(cells(2100, seed, kinds)[0], model="shape", steps=steps, seed=seed, quiet=True).kind_names
        )

    print_table(
        ["True kinds", "seed 0", "seed 1", "seed 2"],
        [[kinds, *(found(kinds, seed) for seed in range(3))] for kinds in (1, 3, 7)],
    )


def main() -> None:
    parser = arguments(__doc__, "analysis")
    parser.add_argument("part", choices=("damage", "copies", "rare", "counts"))
    parser.add_argument("runs", nargs="*", type=Path, help="whose data is at hand")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--strangers", default="fashion-mnist")
    args = parser.parse_args()
    runs = {path.name: ivae_da.load(path) for path in args.runs}
    if args.part == "damage":
        rows = ([name, *planted_damage(run, args.strangers)] for name, run in runs.items())
        print_table([f"Flagged, unusual of {COPIES_EACH}", *FAULTS, "none planted"], rows)
    elif args.part == "copies":
        print_table(
            [f"Found of {COPIES_EACH}", *COPIES, "none planted"],
            ([name, *planted_copies(run)] for name, run in runs.items()),
        )
        print(*(known_repeats(run) for run in runs.values() if "repeat_of" in run.read().extras))
    elif args.part == "rare":
        print(*map(rare_cells, runs.values()), sep="\n")
    else:
        counts(args.steps)
