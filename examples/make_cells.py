"""Write the tutorial's experiment into the working folder: crops in cells/, and their wells in cells.csv.

There are round and three-lobed cells, in 24 wells on 2 plates. The drug makes them larger, and more of them lobed.
Each well also has a size of its own, and one crop in a hundred is blank or cut off.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

WELLS, CELLS_A_WELL, SIDE = 24, 80, 32


def cell(random: np.random.Generator, size: float, lobes: int) -> np.ndarray:
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j] + random.normal(0, 0.05, (2, 1, 1))  # type: ignore[misc]
    angle = np.arctan2(y, x) + random.uniform(0, 2 * np.pi)
    wobble = sum(random.normal(0, 0.05) * np.cos(k * angle + random.uniform(0, 2 * np.pi)) for k in (2, 3, 4))
    outline = size * (1 + 0.3 * bool(lobes) * np.cos(lobes * angle) + wobble)
    return np.rint(255 / (1 + np.exp(40 * (np.hypot(x, y) - outline)))).astype(np.uint8)


def write_experiment(folder: Path, seed: int = 0, larger: float = 0.1, more_lobed: float = 0.2) -> None:
    random, rows = np.random.default_rng(seed), []
    (folder / "cells").mkdir(parents=True, exist_ok=True)
    for well in range(WELLS):
        is_treated = well % 2
        usual = 0.5 * np.exp(random.normal(0, 0.03)) * (1 + larger * is_treated)
        for number in range(CELLS_A_WELL):
            size = usual * np.exp(random.normal(0, 0.08))
            crop = cell(random, size, 3 if random.random() < 0.3 + more_lobed * is_treated else 0)
            if random.random() < 0.01:
                crop = np.pad(crop, ((0, 0), (random.choice([SIDE // 2, SIDE]), 0)))[:, :SIDE]
            name = f"w{well:02d}-{number:02d}.png"
            Image.fromarray(crop).save(folder / "cells" / name)
            rows.append((name, f"p{well // 12 + 1}", f"w{well:02d}", "drug" if is_treated else "control"))
    pd.DataFrame(rows, columns=["file", "plate", "well", "treatment"]).to_csv(folder / "cells.csv", index=False)


if not __package__:  # it is run, by `python` or by `runpy`, and not imported
    write_experiment(Path())
