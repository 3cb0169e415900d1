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

SIDE = 40  # pixels
WELLS_A_GROUP = 6
CELLS_A_WELL = 25
WELL_SPREAD = 0.02  # of the logarithm of a well's size and of its gain
DNA = 1  # the Jurkat cells' channel that shows their DNA
SHUFFLES = 5  # random assignments of the wells in each experiment, in which any finding is false


@cache
def _images(path: Path) -> np.ndarray:
    """Return a file's images as floats (N, C, H, W)."""
    return np.ascontiguousarray(np.load(path)["x"].transpose(0, 3, 1, 2)) / 255


@dataclass
class Well:
    """One well, whose cells are drawn from the files in `folder`, with a `size` and a `gain` of its own."""

    folder: Path
    random: np.random.Generator
    size: float
    gain: float

    def red_cell(self, across: float, shift: np.ndarray | float = 0.0) -> np.ndarray:
        """Return a red blood cell in grey (1, H, W), about this share of the frame across, `shift` off centre."""
        cell = self.random.choice(_images(self.folder / "malaria.npz")).mean(0, keepdims=True)
        return _placed(cell, across * self.size * self.random.lognormal(0, 0.08), shift, "constant")

    def jurkat_cell(self, across: float) -> np.ndarray:
        """Return a Jurkat cell (3, H, W) whose picture spans this share of the frame."""
        cell = self.random.choice(_images(self.folder / "jurkat.npz"))
        return _placed(cell, across * self.size, 0.0, "nearest")

    def shot(self, image: np.ndarray) -> np.ndarray:
        """Return a float image as an 8-bit camera gives it, with the well's gain and a noisy background."""
        levels = self.gain * image + self.random.normal(0.05, 0.005, image.shape)
        return np.rint(255 * levels.clip(0, 1)).astype(np.uint8)


def _placed(image: np.ndarray, across: float, shift: np.ndarray | float, mode: str) -> np.ndarray:
    """Shrink a square image (C, h, h) to this share of the frame (C, SIDE, SIDE). `mode` fills the rest."""
    step = image.shape[1] / (across * SIDE)
    offset = (image.shape[1] - 1) / 2 - step * ((SIDE - 1) / 2 + shift * np.ones(2))
    smooth = ndimage.gaussian_filter(image, (0, 0.3 * step, 0.3 * step), mode=mode)
    return np.stack(
        [ndimage.affine_transform(plane, [step, step], offset, (SIDE, SIDE), order=1, mode=mode) for plane in smooth]
    )


# Each function below draws one cell (C, H, W) of a well. Group 0 is the control.


def sixteen_bits(well: Well, group: int) -> np.ndarray:
    """Draw a dark cell on a bright field, in 16 bits. The drug makes the cell's own levels 5% higher."""
    cell = well.red_cell(0.6)
    inside = (cell / 0.3).clip(0, 1)
    levels = 30000 * (1 - inside) + inside * (19000 + 4000 * cell) * well.gain**0.5 * 1.05**group
    return well.random.normal(levels, 100).astype(np.uint16)


def brighter_nucleus(well: Well, group: int) -> np.ndarray:
    """Draw a cell's body and its DNA in one channel. The drug makes the DNA three times as bright."""
    nucleus = well.jurkat_cell(0.7)[[DNA]]
    brightness = 0.9 if group else 0.3
    return well.shot(0.25 * well.red_cell(0.7) + brightness * (nucleus - nucleus.min()))


def _among_neighbours(well: Well, across: float, neighbours: float) -> np.ndarray:
    """Draw a cell with so many neighbours, on average, at the edge of the frame."""
    image = well.red_cell(across)
    for angle in well.random.uniform(0, 2 * np.pi, well.random.poisson(neighbours)):
        shift = well.random.uniform(0.45, 0.6) * SIDE * np.array([np.cos(angle), np.sin(angle)])
        image = np.maximum(image, well.red_cell(0.35, shift))
    return well.shot(image)


def more_neighbours(well: Well, group: int) -> np.ndarray:
    """Draw a cell to which the drug gives more neighbours."""
    return _among_neighbours(well, 0.45, 2.0 if group else 0.7)


def larger_among_neighbours(well: Well, group: int) -> np.ndarray:
    """Draw a cell among neighbours, which the drug makes 15% larger."""
    return _among_neighbours(well, 0.42 * 1.15**group, 1.5)


def saturating_dose(well: Well, group: int) -> np.ndarray:
    """Draw a cell that every dose above 0 makes a fifth larger."""
    return well.shot(well.red_cell(0.55 * (1.2 if group else 1)))


def two_channels(well: Well, group: int) -> np.ndarray:
    """Draw a cell in two channels. The drug makes the first a fifth brighter, and gives the second granules."""
    body = well.red_cell(0.7)
    grain = well.random.normal(1, 0.4 if group else 0.05, (1, SIDE // 2, SIDE // 2)).repeat(2, 1).repeat(2, 2)
    second = (body / 0.3).clip(0, 1) * grain * 0.35 * well.random.lognormal(0, 0.1)
    return well.shot(np.concatenate([0.7 * 1.2**group * body, second]))


@dataclass
class Design:
    """One sort of experiment, and what its contrast should tell.

    Attributes:
        draw: Draws a cell of a well in a group.
        causes: What must be told, each with its true amount in per cent if it has one.
        also: What may be told too.
    """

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
    """Return the images `x` with each one's `well`, its true `treatment`, and treatments that are dealt at random."""
    random = np.random.default_rng(seed)
    groups = np.tile(np.arange(len(design.groups)), WELLS_A_GROUP)  # of the wells
    wells = [Well(folder, random, *random.lognormal(0, WELL_SPREAD, 2)) for _ in groups]
    images = [design.draw(well, group) for well, group in zip(wells, groups.tolist()) for _ in range(CELLS_A_WELL)]
    assignments = {"treatment": groups} | {f"shuffle {i}": random.permutation(groups) for i in range(SHUFFLES)}
    names = np.array(design.groups)
    columns = {column: names[assigned].repeat(CELLS_A_WELL) for column, assigned in assignments.items()}
    return {"x": np.stack(images), "well": np.arange(len(groups)).repeat(CELLS_A_WELL), **columns}


def judged(contrast: Contrast, design: Design) -> dict[str, Any]:
    """Compare a contrast's findings with the planted causes. Every treated group must be told with just those."""
    findings = contrast.findings
    told_of_groups = [{finding.about for finding in findings if finding.group == group} for group in design.groups[1:]]
    covered = []
    for finding in findings:
        if amount := design.causes.get(finding.about):
            covered.append(bool((finding.low or 0) <= amount <= (finding.high or 0)))
    return {
        "missed": any(design.causes.keys() - told for told in told_of_groups),
        "false": any(told - {*design.causes, *design.also} for told in told_of_groups),
        "covered": covered,
        "sentences": contrast.sentences(),
    }


def outcome(name: str, folder: Path, seed: int, settings: dict[str, Any]) -> dict[str, Any]:
    """Fit a run to one experiment of the named design, and judge its true contrast and its shuffled ones."""
    design = DESIGNS[name]
    run = ivae_da.fit(experiment(design, folder, seed), seed=seed, quiet=True, **settings)
    shuffled = [bool(run.contrast(f"shuffle {i}", unit="well").findings) for i in range(SHUFFLES)]
    return judged(run.contrast("treatment", unit="well", noun="cells"), design) | {"shuffled": shuffled}
