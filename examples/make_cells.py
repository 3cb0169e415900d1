"""Write the tutorial's experiment into the working folder: crops in cells/, and their wells in cells.csv.

There are round and three-lobed cells, in 24 wells on 2 plates. The drug makes them larger, and more of them lobed.
Each well also has a size of its own, and one crop in a hundred is blank or cut off.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

WELLS, CELLS_A_WELL, SIDE = 24, 80, 32
random = np.random.default_rng(0)


def cell(size: float, is_lobed: bool) -> np.ndarray:
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j] + random.normal(0, 0.05, (2, 1, 1))
    angle = np.arctan2(y, x) + random.uniform(0, 2 * np.pi)
    wobble = sum(random.normal(0, 0.05) * np.cos(k * angle + random.uniform(0, 2 * np.pi)) for k in (2, 3, 4))
    outline = size * (1 + 0.3 * is_lobed * np.cos(3 * angle) + wobble)
    return np.rint(255 / (1 + np.exp(40 * (np.hypot(x, y) - outline)))).astype(np.uint8)


Path("cells").mkdir(exist_ok=True)
rows = []
for well in range(WELLS):
    is_treated, size = well % 2, 0.5 * np.exp(random.normal(0, 0.03))
    for number in range(CELLS_A_WELL):
        crop = cell(size * 1.1**is_treated * np.exp(random.normal(0, 0.08)), random.random() < 0.3 + 0.2 * is_treated)
        if random.random() < 0.01:
            crop = np.pad(crop, ((0, 0), (random.choice([SIDE // 2, SIDE]), 0)))[:, :SIDE]
        name = f"w{well:02d}-{number:02d}.png"
        Image.fromarray(crop).save(Path("cells", name))
        rows.append((name, f"p{well // 12 + 1}", f"w{well:02d}", "drug" if is_treated else "control"))
pd.DataFrame(rows, columns=["file", "plate", "well", "treatment"]).to_csv("cells.csv", index=False)
