"""Write the tutorial's experiment into the working folder: crops in cells/, and their wells in cells.csv.

There are round and three-lobed cells, in 24 wells on 2 plates. The drug makes them larger, and more of them lobed.
The wells also differ a little in their cells' size by chance, and one crop in a hundred is blank or cut off.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

WELLS, CELLS_A_WELL, SIDE = 24, 80, 32  # SIDE is that of a crop, in pixels
WELLS_A_PLATE = 12
USUAL_SIZE = 0.5  # an untreated cell's radius, as a share of half the side
SPREAD_OF_WELLS = 0.03  # the standard deviation of the logarithm of the size, between wells
SPREAD_OF_CELLS = 0.08  # the same between the cells of one well
LOBED_SHARE = 0.3  # of the untreated cells
LOBE_DEPTH = 0.3  # as a share of the radius
DAMAGED_SHARE = 0.01
EDGE_STEEPNESS = 40


def cell(random: np.random.Generator, size: float, lobes: int) -> np.ndarray:
    """Draw one white cell on black as bytes (SIDE, SIDE), at a random angle, slightly off centre and wobbly.

    `size` is its radius as a share of half the side. A cell with no `lobes` is round.
    """
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j] + random.normal(0, 0.05, (2, 1, 1))  # type: ignore[misc]
    angle = np.arctan2(y, x) + random.uniform(0, 2 * np.pi)
    wobble = sum(random.normal(0, 0.05) * np.cos(k * angle + random.uniform(0, 2 * np.pi)) for k in (2, 3, 4))
    bulge = LOBE_DEPTH * np.cos(lobes * angle) if lobes else 0.0
    outline = size * (1 + bulge + wobble)
    return np.rint(255 / (1 + np.exp(EDGE_STEEPNESS * (np.hypot(x, y) - outline)))).astype(np.uint8)


def damaged(random: np.random.Generator, crop: np.ndarray) -> np.ndarray:
    """Shift a crop to the right, either by half its side, which cuts the cell off, or by all of it."""
    shift = random.choice([SIDE // 2, SIDE])
    return np.pad(crop, ((0, 0), (shift, 0)))[:, :SIDE]


def write_experiment(folder: Path, seed: int = 0, larger: float = 0.1, more_lobed: float = 0.2) -> None:
    """Write cells/ and cells.csv into `folder`. Every other well is treated with the drug.

    The drug makes cells `larger` by that share of their size, and adds `more_lobed` to the share of lobed cells.
    """
    random = np.random.default_rng(seed)
    (folder / "cells").mkdir(parents=True, exist_ok=True)
    rows = []
    for well in range(WELLS):
        plate = well // WELLS_A_PLATE + 1
        treatment = "drug" if well % 2 else "control"
        size_in_well = USUAL_SIZE * np.exp(random.normal(0, SPREAD_OF_WELLS))
        lobed_share = LOBED_SHARE
        if treatment == "drug":
            size_in_well *= 1 + larger
            lobed_share += more_lobed

        for number in range(CELLS_A_WELL):
            size = size_in_well * np.exp(random.normal(0, SPREAD_OF_CELLS))
            lobes = 3 if random.random() < lobed_share else 0
            crop = cell(random, size, lobes)
            if random.random() < DAMAGED_SHARE:
                crop = damaged(random, crop)
            name = f"w{well:02d}-{number:02d}.png"
            Image.fromarray(crop).save(folder / "cells" / name)
            rows.append((name, f"p{plate}", f"w{well:02d}", treatment))
    pd.DataFrame(rows, columns=["file", "plate", "well", "treatment"]).to_csv(folder / "cells.csv", index=False)


if not __package__:  # true when the file is run, by `python` or by the notebook's `runpy`, and not when it is imported
    write_experiment(Path())
