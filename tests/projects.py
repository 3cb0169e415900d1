"""Small projects as a lab keeps them. fixtures/projects-3 holds the runs that release e3e1b7b trained on them."""

import imagecodecs
import numpy as np
import pandas as pd
import tifffile
from PIL import Image


def cell(random, radius=0.5, side=16):
    """Return a wobbly bright blob (side, side) in 0..1, whose radius is a share of half the side."""
    y, x = (np.mgrid[:side, :side] + 0.5) * 2 / side - 1 + random.normal(0, 0.03, (2, 1, 1))
    waves = sum(0.05 * random.normal() * np.sin(k * np.arctan2(y, x) + 7 * random.random()) for k in (2, 3, 5))
    return (1 - np.tanh(12 * (np.hypot(x, y) - radius * (1 + waves)))) / 2


def save(path, image):
    """Write an image as a TIFF or PNG file. Floats in 0..1 become bytes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = np.rint(255 * image).astype(np.uint8) if image.dtype.kind == "f" else image
    if path.suffix == ".tif":
        tifffile.imwrite(path, image)
    elif image.ndim == 3:
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(image)))
    else:
        Image.fromarray(image).save(path)


def write_wells(folder, treatments=("control", "drug") * 4, count=6):
    """Write cells/ and cells.csv with a well for each treatment, and return the table. The drug makes cells larger."""
    random = np.random.default_rng(0)
    rows = []
    for well, treatment in enumerate(treatments):
        for number in range(count):
            name = f"w{well:02}_{number:02}.png"
            rows.append((name, f"w{well:02}", treatment, f"Patient-{well}"))
            save(folder / "cells" / name, cell(random, 0.6 if treatment == "drug" else 0.4))
    table = pd.DataFrame(rows, columns=["file", "well", "treatment", "patient"])
    table.to_csv(folder / "cells.csv", index=False)
    return table


def write_crops(folder):
    """Write 16-bit colour crops of many sizes, a mask beside each, and a table with no file names.

    Return the options with which the stored run read them.
    """
    random = np.random.default_rng(0)
    for number in range(24):
        stains = np.stack([cell(random, radius, 16 + number) for radius in (0.3, 0.5, 0.7)], -1)
        save(folder / "cells" / f"c{number:02}.png", (40_000 * stains).astype(np.uint16))
        save(folder / "cells" / f"c{number:02}_cp_masks.png", (stains[..., 2] > 0.5).astype(float))
    groups = np.repeat(["ab", "AB", "NA", "cd", "ef", "gh"], 8)
    pd.DataFrame({"animal": groups, "drug": np.repeat(["no", "yes"], 24)}).to_csv(folder / "cells.csv", index=False)
    return {"image_size": 12, "metadata": str(folder / "cells.csv"), "groups": "animal", "label_column": "animal"}


def write_stains(folder):
    """Write dim files of four stains, each twice under names that look like channels, and a list to leave out.

    Return the options with which the stored run read them.
    """
    random = np.random.default_rng(0)
    for number in range(20):
        stains = np.stack([cell(random, radius) for radius in (0.2, 0.4, 0.3, 0.6)], -1)
        for wave in (1, 2):
            save(folder / "cells" / f"s{number:02}_w{wave}.tif", (100 + 900 * stains).astype(np.uint16))
    (folder / "bad.txt").write_text("s03_w1.tif\n")
    return {"exclude": str(folder / "bad.txt")}
