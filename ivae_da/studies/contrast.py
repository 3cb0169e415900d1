"""What differs between groups of items: the table, the words and the figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis.contrast import (
    ALPHA,
    Caution,
    Design,
    Effects,
    cautions,
    design,
    effects,
    explained_share,
    group_means,
    overall_p,
)
from ivae_da.data import Dataset
from ivae_da.data.metadata import typed
from ivae_da.data.readers.columns import listed
from ivae_da.errors import UserError
from ivae_da.figures import canvas
from ivae_da.figures.findings import means_figure, units_figure
from ivae_da.runs.aligning import mean_picture, sharpest
from ivae_da.runs.kinds import PLACE, SIZE, RunKinds
from ivae_da.runs.trained import Trained
from ivae_da.studies.choosing import column, scope_of
from ivae_da.system.files import write_bytes, write_csv

PLOTTED, TOLD, PICTURED = 6, 5, 12
HIDDEN_UNIT = 0.1  # of a latent's variance
CAUTIONS = {
    Caution.ITEMS_AS_UNITS: (
        "Items are taken as independent. If they come from wells, fields or animals, name that column with --unit, "
        "or the p values are far too small."
    ),
    Caution.TOO_FEW_UNITS: (
        "There are too few units for any test: it takes at least two in one of the groups. The effects are only "
        "descriptions."
    ),
    Caution.FEW_UNITS: (
        "There are too few units for a sensitive test, three or fewer in a group, so finding nothing says little."
    ),
    Caution.CONFOUNDED: (
        "The batch explains the difference: some groups never share a batch with the others, so the two cannot be "
        "told apart, and those are not tested."
    ),
    Caution.BATCH_EXPLAINS: (
        "The batch explains the difference: it shows when batches are ignored, and is gone within them."
    ),
    Caution.PAIRED: (
        "Most units hold several groups, so groups are compared within each unit. If one name stands for several "
        "wells, give --batch too."
    ),
}


@dataclass(repr=False, kw_only=True)
class Contrast:
    """Print it for the findings in words.

    Attributes:
        effects: A record for each latent and each group but the reference, largest findings first. `latent` is from 1.
        shares: The same for the share of each kind.
        p: Of the one test of whether the groups differ at all; NaN if none can be made.
        notes: What to know before believing it.
    """

    effects: list[dict[str, Any]]
    shares: list[dict[str, Any]]
    p: float
    notes: list[str]
    by: str
    design: Design
    unit_means: dict[str, np.ndarray]
    pictures: Tensor | None
    pictured: list[str]

    def __repr__(self) -> str:
        return f"<Contrast by {self.by}: p = {self.p:.3g}>"

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    def sentences(self) -> list[str]:
        plan, found = self.design, [each for each in self.effects if each["q"] < ALPHA]
        sizes = listed([f"{level} ({count:,})" for level, count in zip(plan.levels, np.bincount(plan.group))])
        words = [
            f"By {self.by}, with the number of units: {sizes}."
            if plan.doses is None
            else f"Along {self.by} as a dose, from {plan.levels[0]} to {plan.levels[-1]}, in {len(plan.group):,} units."
        ]
        if not math.isnan(self.p):
            words.append(
                f"{'They differ' if self.p < ALPHA else 'No overall difference was shown'} (p = {self.p:.2g}, by "
                "permutation of the units)."
            )
            words.append(
                f"{len(found)} of {len(self.effects)} effects have q under {ALPHA}. Each is in standard deviations "
                f"of the items, against {self.by} {plan.levels[0]}."
            )
        words += [
            f"  {each['name']} ({self.by} {each['group']}): {each['effect']:+.2f} ({each['low']:+.2f} to "
            f"{each['high']:+.2f}), q = {each['q']:.2g}"
            for each in found[:TOLD]
        ]
        words += [
            f"  The share of {each['name']} ({self.by} {each['group']}): {each['effect']:+.0%}, q = {each['q']:.2g}"
            for each in self.shares
            if each["q"] < ALPHA
        ][:TOLD]
        return words + self.notes

    def figures(self) -> dict[str, Figure]:
        plan, names = self.design, list(dict.fromkeys(each["name"] for each in self.effects))[:PLOTTED]
        means = np.column_stack([self.unit_means[name] for name in names])
        figures = {"units": units_figure(means, plan.group, plan.levels, names, plan.doses)}
        if self.pictures is not None:
            figures["means"] = means_figure(self.pictures, self.pictured, "Means of real images")
        return figures

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write `effects.csv`, `units.csv`, `shares.csv` if there are kinds, `summary.txt` and the figures."""
        folder, plan = Path(folder), self.design
        units = {
            "unit": plan.unit_names,
            "group": [plan.levels[each] for each in plan.group],
            "items": np.bincount(plan.unit),
        }
        tables: dict[str, Any] = {
            "effects": _columns(self.effects),
            "units": units | self.unit_means,
            "shares": _columns(self.shares),
        }
        paths = [write_csv(folder / f"{name}.csv", table) for name, table in tables.items() if table]
        write_bytes(folder / "summary.txt", f"{self}\n".encode(errors="replace"))
        return [
            *paths,
            folder / "summary.txt",
            *(canvas.save(figure, folder / f"{name}.{kind}") for name, figure in self.figures().items()),
        ]


def _columns(records: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [each[name] for each in records] for name in (records[0] if records else ())}


def contrast_of(
    trained: Trained,
    data: Dataset,
    by: str,
    unit: str | None = None,
    batch: str | None = None,
    reference: str | None = None,
    dose: bool | None = None,
    size: bool = True,
    pose: bool = False,
) -> Contrast:
    """Every item counts, since the model never saw the groups."""
    scope, named = scope_of(trained, size, pose), {"--by": by, "--unit": unit, "--batch": batch}
    cells = {flag: column(data, name, flag) for flag, name in named.items() if name is not None}
    known = np.all([each != "" for each in cells.values()], 0)
    if not known.any():
        raise UserError(f"no item has a value in {' and '.join(repr(named[flag]) for flag in cells)}; fill the column")
    cells, rows = {flag: each[known] for flag, each in cells.items()}, data.rows()[known]
    plan = design(
        cells["--by"], cells.get("--unit"), cells.get("--batch"), _doses(cells["--by"], by, dose, reference), reference
    )
    z = trained.representation.encode(data.subset(rows))
    values, names = z[:, scope.latents].double().numpy(), [trained.names[i] for i in scope.latents]
    found = effects(values, plan)
    notes = [CAUTIONS[each] for each in cautions(values, found, plan)]
    notes += [f"{(~known).sum():,} items with an empty cell were left out."] if not known.all() else []
    notes += _hidden_units(data, rows, values, plan, by, batch) if unit is None else []
    if trained.builder.condition == "label":
        notes.append("This run was trained with the labels, so a contrast of those proves nothing.")
    pictured = _pictured(plan) if data.is_images else {}
    sharp, only = sharpest(data) if pictured else data, (() if pose else PLACE) + (() if size else SIZE)
    pictures = [
        mean_picture(trained.representation, sharp, rows[members], z[members], only) for members in pictured.values()
    ]
    return Contrast(
        effects=_records(found, plan, "latent", [i + 1 for i in scope.latents], names),
        shares=_shares(trained.kinds, z, plan),
        p=overall_p(found.means, plan),
        notes=[*notes, *filter(None, [scope.words])],
        by=by,
        design=plan,
        unit_means=dict(zip(names, ((found.means - values.mean(0)) / values.std(0).clip(1e-30)).T)),
        pictures=torch.stack(pictures) if pictures else None,
        pictured=list(pictured),
    )


def _doses(cells: np.ndarray, name: str, dose: bool | None, reference: str | None) -> np.ndarray | None:
    """Three or more different numbers are a dose, unless the user says otherwise."""
    numbers = typed(cells)
    if dose and (numbers.dtype.kind != "f" or reference is not None):
        raise UserError(f"a dose takes numbers in {name!r}, and no --reference")
    is_dose = numbers.dtype.kind == "f" and reference is None and len(np.unique(numbers)) > 2
    return numbers if (is_dose if dose is None else dose) else None


def _records(found: Effects, plan: Design, key: str, numbers: Sequence[int], names: list[str]) -> list[dict[str, Any]]:
    records = [
        {
            key: numbers[i],
            "name": names[i],
            **{part: float(getattr(found, part)[row, i]) for part in ("effect", "low", "high", "p", "q")},
            "group": plan.compared[row],
            "reference": plan.levels[0],
        }
        for row, i in np.ndindex(found.effect.shape)
    ]
    return sorted(records, key=_rank)


def _rank(record: dict[str, Any]) -> tuple[float, float]:
    """Findings come first, by size: the surest are only those in which the units happen to vary least."""
    return 0 if record["q"] < ALPHA else np.nan_to_num(record["p"], nan=2), -np.nan_to_num(abs(record["effect"]))


def _shares(kinds: RunKinds | None, z: Tensor, plan: Design) -> list[dict[str, Any]]:
    if kinds is None or kinds.found.count < 2:
        return []
    found = effects(np.eye(kinds.found.count)[kinds.assign(z)[0]], plan, standardise=False)
    shares = dict(zip(plan.levels, group_means(found.means, plan.group)))
    records = _records(found, plan, "kind", range(kinds.found.count), kinds.names)
    return [
        each | {f"share_in_{role}": shares[each[role]][each["kind"]] for role in ("group", "reference")}
        for each in records
    ]


def _hidden_units(data: Dataset, rows: Tensor, values: np.ndarray, plan: Design, *used: str | None) -> list[str]:
    shares = {
        name: explained_share(values, cells[rows.numpy()], plan.group[plan.unit])
        for name, cells in data.metadata.items()
        if name not in used
    }
    return [
        f"Warning: {name!r} explains {share:.0%} of a latent's variance, and may be the unit."
        for name, share in shares.items()
        if share > HIDDEN_UNIT
    ]


def _pictured(plan: Design) -> dict[str, Tensor]:
    """The items of each group. Many doses are pictured in four ranges."""
    group, levels = plan.group[plan.unit], np.arange(len(plan.levels))
    ranges = np.array_split(levels, 4) if plan.doses is not None and len(levels) > PICTURED else levels[:PICTURED, None]
    return {
        " to ".join(dict.fromkeys(plan.levels[i] for i in each[[0, -1]])): torch.from_numpy(
            np.flatnonzero(np.isin(group, each))
        )
        for each in ranges
    }
