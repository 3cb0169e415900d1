"""Experiments on real cells, each with a planted cause that is easily told as another. `findings --real` runs them.

They are made from red blood cells on black (Rajaraman et al., 2018) and from Jurkat cells in three channels
(Blasi et al., 2016). Each well has a size and a brightness of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

import ivae_da
from ivae_da.analysis.contrast import Contrast

SIDE, CELLS_A_WELL, WELL_SPREAD = 40, 25, 0.02
DNA = 1  # the Jurkat cells' channel
SHUFFLES = 5  # random assignments of the wells in each experiment, in which any finding is false


@cache
def _images(path: Path) -> np.ndarray:
    return np.ascontiguousarray(np.load(path)["x"].transpose(0, 3, 1, 2)) / 255


@dataclass
class Well:
    """Draws the cells of one well, as floats (C, H, W). `size` and `gain` are the well's own."""

    folder: Path
    random: np.random.Generator
    size: float
    gain: float

    def red_cell(self, across: float, shift: np.ndarray | float = 0.0) -> np.ndarray:
        """Return a grey one that spans about this share of the frame."""
        cell = self.random.choice(_images(self.folder / "malaria.npz")).mean(0, keepdims=True)
        return _placed(cell, across * self.size * self.random.lognormal(0, 0.08), shift, "constant")

    def jurkat_cell(self, across: float) -> np.ndarray:
        cell = self.random.choice(_images(self.folder / "jurkat.npz"))
        return _placed(cell, across * self.size, 0.0, "nearest")

    def shot(self, image: np.ndarray) -> np.ndarray:
        """As an 8-bit camera gives it."""
        return np.rint(255 * (self.gain * image + self.random.normal(0.05, 0.005, image.shape)).clip(0, 1)).astype("u1")


def _placed(image: np.ndarray, across: float, shift: np.ndarray | float, mode: str) -> np.ndarray:
    step = image.shape[1] / (across * SIDE)
    offset = (image.shape[1] - 1) / 2 - step * ((SIDE - 1) / 2 + shift * np.ones(2))
    smooth = ndimage.gaussian_filter(image, (0, 0.3 * step, 0.3 * step), mode=mode)
    return np.stack(
        [ndimage.affine_transform(each, [step, step], offset, (SIDE, SIDE), order=1, mode=mode) for each in smooth]
    )


def sixteen_bits(well: Well, group: int) -> np.ndarray:
    """Dark cells on a bright field, whose own levels are 5% higher."""
    cell = well.red_cell(0.6)
    inside = (cell / 0.3).clip(0, 1)
    levels = 30000 * (1 - inside) + inside * (19000 + 4000 * cell) * well.gain**0.5 * 1.05**group
    return well.random.normal(levels, 100).astype(np.uint16)


def brighter_nucleus(well: Well, group: int) -> np.ndarray:
    """One channel holds a cell's body and its DNA, which is three times as bright."""
    nucleus = well.jurkat_cell(0.7)[[DNA]]
    return well.shot(0.25 * well.red_cell(0.7) + (0.3, 0.9)[group] * (nucleus - nucleus.min()))


def _among_neighbours(well: Well, across: float, neighbours: float) -> np.ndarray:
    image = well.red_cell(across)
    for angle in well.random.uniform(0, 2 * np.pi, well.random.poisson(neighbours)):
        shift = well.random.uniform(0.45, 0.6) * SIDE * np.array([np.cos(angle), np.sin(angle)])
        image = np.maximum(image, well.red_cell(0.35, shift))
    return well.shot(image)


def more_neighbours(well: Well, group: int) -> np.ndarray:
    return _among_neighbours(well, 0.45, (0.7, 2.0)[group])


def larger_among_neighbours(well: Well, group: int) -> np.ndarray:
    return _among_neighbours(well, 0.42 * 1.15**group, 1.5)


def saturating_dose(well: Well, group: int) -> np.ndarray:
    """Every dose above 0 makes cells a fifth larger."""
    return well.shot(well.red_cell(0.55 * (1.2 if group else 1)))


def two_channels(well: Well, group: int) -> np.ndarray:
    """The first channel is a fifth brighter, and the second has granules."""
    body = well.red_cell(0.7)
    grain = well.random.normal(1, (0.05, 0.4)[group], (1, SIDE // 2, SIDE // 2)).repeat(2, 1).repeat(2, 2)
    second = (body / 0.3).clip(0, 1) * grain * 0.35 * well.random.lognormal(0, 0.1)
    return well.shot(np.concatenate([0.7 * 1.2**group * body, second]))


@dataclass
class Design:
    """`causes` holds what must be told, with its true amount in per cent where it has one. `also` may be told too."""

    draw: Callable[[Well, int], np.ndarray]
    causes: dict[str, float | None]
    also: tuple[str, ...] = ()
    groups: tuple[str, ...] = ("control", "drug")


DESIGNS = {
    "16 bits": Design(sixteen_bits, {"brightness": 5}),
    "a brighter nucleus": Design(brighter_nucleus, {"brightness": None}, also=("contrast",)),
    "more neighbours": Design(more_neighbours, {"neighbours": None}),
    "larger among neighbours": Design(larger_among_neighbours, {"size": 15}),
    "a saturating dose": Design(saturating_dose, {"size": 20}, groups=("0", "0.1", "1", "10")),
    "two channels": Design(two_channels, {"brightness": None, "contrast": None}),
}


def experiment(design: Design, folder: Path, seed: int) -> dict[str, np.ndarray]:
    """Return six wells for each group, with the true `treatment` and some that are assigned at random."""
    random, groups = np.random.default_rng(seed), np.tile(np.arange(len(design.groups)), 6)
    wells = [Well(folder, random, *random.lognormal(0, WELL_SPREAD, 2)) for _ in groups]
    images = [design.draw(well, group) for well, group in zip(wells, groups.tolist()) for _ in range(CELLS_A_WELL)]
    columns = {"treatment": groups} | {f"shuffle {i}": random.permutation(groups) for i in range(SHUFFLES)}
    named = {name: np.array(design.groups)[each].repeat(CELLS_A_WELL) for name, each in columns.items()}
    return {"x": np.stack(images), "well": np.arange(len(groups)).repeat(CELLS_A_WELL), **named}


def judged(found: Contrast, design: Design) -> dict[str, Any]:
    """Every group must be told with just the planted causes."""
    told = [{each.about for each in found.findings if each.group == group} for group in design.groups[1:]]
    amounts = [(each, truth) for each in found.findings if (truth := design.causes.get(each.about))]
    return {
        "missed": any(design.causes.keys() - each for each in told),
        "false": any(each - {*design.causes, *design.also} for each in told),
        "covered": [bool((each.low or 0) <= truth <= (each.high or 0)) for each, truth in amounts],
        "sentences": found.sentences(),
    }


def outcome(name: str, folder: Path, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    design = DESIGNS[name]
    run = ivae_da.fit(experiment(design, folder, seed), seed=seed, quiet=True, **settings)
    shuffled = [bool(run.contrast(f"shuffle {i}", unit="well").findings) for i in range(SHUFFLES)]
    return judged(run.contrast("treatment", unit="well", noun="cells"), design) | {"shuffled": shuffled}
