"""What differs between groups of items: the table, the words and the figures."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis.contrast import ALPHA, Effects, Model, explained_share, item_spread
from ivae_da.analysis.design import Design, group_means, numbered
from ivae_da.data import Dataset
from ivae_da.data.readers.columns import listed
from ivae_da.figures import canvas
from ivae_da.figures.findings import means_figure, units_figure
from ivae_da.runs.aligning import mean_picture, sharpest
from ivae_da.runs.kinds import PLACE, SIZE
from ivae_da.runs.trained import Trained
from ivae_da.studies.choosing import scope_of
from ivae_da.studies.designs import Experiment, Names, experiment_of
from ivae_da.system.files import csv_bytes
from ivae_da.system.results import PICTURE, write_result

PLOTTED, TOLD, PICTURED = 6, 5, 12
HIDDEN_UNIT = 0.1  # of a latent's variance
FEW_UNITS = 3
FILES = rf"(effects|units|shares)\.csv|summary\.txt|(units|means){PICTURE}"


@dataclass(repr=False, kw_only=True)
class Contrast:
    """Print it for the findings in words. It holds all that it shows, so it stays as it was made.

    Attributes:
        effects: A record for each latent and each group but the reference, largest findings first. `latent` is from 1.
        shares: The same for the share of each kind.
        p: Of the one test of whether the groups differ at all; NaN if none can be made.
        notes: What to know before believing it.
        least_p: The smallest that `p` can be in this design.
        units: The table of the units, with a row for each in each of its groups; `unit_means` has the same rows.
        columns: Each item's group and batch, by the column's name and then by the item's.
        kinds: The digest of the kinds whose shares were tested.
    """

    effects: list[dict[str, Any]]
    shares: list[dict[str, Any]]
    p: float
    notes: list[str]
    least_p: float
    by: str
    unit: str | None
    batch: str | None
    is_paired: bool
    excluded: int
    scope: str
    levels: list[str]
    doses: list[float] | None
    units: dict[str, list[Any]]
    unit_means: dict[str, list[float]]
    columns: dict[str, dict[str, str]]
    kinds: str | None
    pictures: Tensor | None
    pictured: list[str]

    def __repr__(self) -> str:
        return f"<Contrast by {self.by}: p = {self.p:.3g}>"

    def __str__(self) -> str:
        return "\n".join(self.sentences())

    @property
    def found(self) -> list[dict[str, Any]]:
        return [each for each in self.effects if each["q"] < ALPHA]

    def sentences(self) -> list[str]:
        groups = self.units["group"]
        sizes = listed([f"{level} ({groups.count(level):,})" for level in (self.levels if self.doses is None else [])])
        words = [
            f"By {self.by}, with the number of units: {sizes}."
            if self.doses is None
            else f"Along {self.by} as a dose, from {self.levels[0]} to {self.levels[-1]}, "
            f"over {len(groups):,} means of units."
        ]
        if self.least_p >= ALPHA and not math.isnan(self.p):
            words.append(
                f"With so few units the overall p cannot fall below {self.least_p:.2g} (it is {self.p:.2g}), so only "
                "the single effects can show a difference."
            )
        elif not math.isnan(self.p):
            verdict = "They differ" if self.p < ALPHA else "No overall difference was shown"
            words.append(f"{verdict} (p = {self.p:.2g}, by permutation of the units).")
        if not math.isnan(self.p):
            words.append(
                f"{len(self.found)} of {len(self.effects)} effects have q under {ALPHA}. Each is in standard "
                f"deviations of the items, against {self.by} {self.levels[0]}."
            )
        words += [f"  {self.in_words(each)}" for each in self.found[:TOLD]]
        words += [
            f"  The share of {each['name']} ({self.by} {each['group']}): {each['effect']:+.0%}, q = {each['q']:.2g}"
            for each in self.shares
            if each["q"] < ALPHA
        ][:TOLD]
        return words + self.notes

    def in_words(self, effect: dict[str, Any]) -> str:
        return (
            f"{effect['name']} ({self.by} {effect['group']}): {effect['effect']:+.2f} ({effect['low']:+.2f} to "
            f"{effect['high']:+.2f}), q = {effect['q']:.2g}"
        )

    @property
    def _plotted(self) -> list[str]:
        return list(dict.fromkeys(each["name"] for each in self.effects))[:PLOTTED]

    def figures(self) -> dict[str, Figure]:
        means, places = [self.unit_means[name] for name in self._plotted], {v: i for i, v in enumerate(self.levels)}
        groups, doses = (
            np.array([places[each] for each in self.units["group"]]),
            np.array(self.doses) if self.doses else None,
        )
        figures = {"units": units_figure(np.column_stack(means), groups, self.levels, self._plotted, doses)}
        if self.pictures is not None:
            figures["means"] = means_figure(self.pictures, self.pictured, "Means of real images")
        return figures

    def save(self, folder: str | Path, kind: str = "png") -> list[Path]:
        """Write `effects.csv`, `units.csv`, `shares.csv` if there are kinds, `summary.txt` and the figures."""
        tables = {
            "effects": _columns(self.effects),
            "units": self.units | self.unit_means,
            "shares": _columns(self.shares),
        }
        files = {f"{name}.csv": csv_bytes(table) for name, table in tables.items() if table}
        files["summary.txt"] = f"{self}\n".encode(errors="replace")
        return write_result(Path(folder), files | canvas.rendered(self.figures(), kind), FILES)

    def to_dict(self) -> dict[str, Any]:
        """What the report and the methods need, which is no unit's name. JSON has None for NaN."""
        packed = self.pictures is not None and base64.b64encode(self.pictures.numpy().astype("<f4").tobytes()).decode()
        return vars(self) | {
            "p": None if math.isnan(self.p) else self.p,
            "effects": _with_gaps(self.effects, None),
            "shares": _with_gaps(self.shares, None),
            "units": {"group": self.units["group"]},
            "unit_means": {name: self.unit_means[name] for name in self._plotted},
            "pictures": None if self.pictures is None else [list(self.pictures.shape), packed],
        }

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Contrast":
        typed: dict[str, Any] = {name: _with_gaps(content[name], math.nan) for name in ("effects", "shares")}
        if content["pictures"]:
            shape, packed = content["pictures"]
            typed["pictures"] = torch.tensor(np.frombuffer(base64.b64decode(packed), "<f4").reshape(shape))
        typed["p"] = content["p"] or math.nan
        return Contrast(**content | typed)

    def as_named_now(self, trained: Trained) -> "Contrast":
        """The same result under the run's present names. It says so if the run's kinds are others by now."""
        names = {each["name"]: trained.names[each["latent"] - 1] for each in self.effects}
        renamed = replace(
            self,
            effects=[each | {"name": names[each["name"]]} for each in self.effects],
            unit_means={names[name]: means for name, means in self.unit_means.items()},
        )
        if trained.kinds and trained.kinds.digest == self.kinds:
            return replace(renamed, shares=[each | {"name": trained.kinds.names[each["kind"]]} for each in self.shares])
        stale = ["Its shares are those of kinds that have since been replaced."] if self.shares else []
        return replace(renamed, notes=self.notes + stale)


def _with_gaps(records: list[dict[str, Any]], gap: float | None) -> list[dict[str, Any]]:
    return [{name: gap if each is None or each != each else each for name, each in row.items()} for row in records]


def _columns(records: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [each[name] for each in records] for name in (records[0] if records else ())}


def contrast_of(
    trained: Trained,
    data: Dataset,
    by: str,
    unit: Names | None = None,
    batch: Names | None = None,
    reference: str | None = None,
    dose: bool | None = None,
    size: bool = True,
    pose: bool = False,
) -> Contrast:
    """Every item counts, since the model never saw the groups. Latents and shares are one family of tests."""
    scope = scope_of(trained, data, size, pose)
    experiment = experiment_of(data, by, unit, batch, reference, dose, trained.record.options.groups)
    plan, rows, levels = experiment.plan, experiment.rows, experiment.levels
    z, kinds = trained.representation.encode(data.subset(rows)), trained.kinds
    latents, names = z[:, scope.latents].double().numpy(), [trained.names[i] for i in scope.latents]
    kind_names = kinds.names if kinds and kinds.found.count > 1 else []
    members = (
        kinds.assign(z)[0][:, None] == np.arange(len(kind_names)) if kinds and kind_names else np.empty((len(z), 0))
    )
    values = np.column_stack([latents / item_spread(latents, plan), members])
    model = Model(values, plan, len(kind_names))
    found, excluded = model.effects(), len(data) - len(data.rows())

    notes = experiment.notes + _cautions(values, len(kind_names), found, plan)
    notes += [f"{excluded:,} items were excluded."] if excluded else []
    notes += _hidden_units(data, experiment, latents, by) if experiment.unit is None else []
    if trained.builder.condition == "label":
        notes.append("This run was trained with the labels, so a contrast of those proves nothing.")

    dots = numbered(plan.unit, plan.group)[plan.part]
    first, item_names = np.unique(dots, return_index=True)[1], list(map(data.item_name, rows.tolist()))
    standardised = (latents - latents.mean(0)) / latents.std(0).clip(1e-30)
    in_groups = dict(zip(levels, group_means(group_means(members, dots), plan.group[plan.part][first])))
    shares = _records(found, len(names), experiment, "kind", range(len(kind_names)), kind_names)
    pictured = _pictured(experiment) if data.is_images else {}
    sharp, only = sharpest(data) if pictured else data, (() if pose else PLACE) + (() if size else SIZE)
    pictures = [mean_picture(trained.representation, sharp, rows[each], z[each], only) for each in pictured.values()]
    return Contrast(
        effects=_records(found, 0, experiment, "latent", [i + 1 for i in scope.latents], names),
        shares=[
            each | {f"share_in_{role}": float(in_groups[each[role]][each["kind"]]) for role in ("group", "reference")}
            for each in shares
        ],
        p=model.overall_p() if np.isfinite(found.p).any() else math.nan,
        notes=[*notes, *filter(None, [scope.words])],
        least_p=plan.least_p,
        by=by,
        unit=experiment.unit,
        batch=experiment.batch,
        is_paired=plan.is_paired,
        excluded=excluded,
        scope=scope.words,
        levels=levels,
        doses=None if plan.doses is None else plan.doses.tolist(),
        units={
            "unit": experiment.cells.get("unit", np.array(item_names, object))[first].tolist(),
            "group": experiment.cells["by"][first].tolist(),
            "items": np.bincount(dots).tolist(),
        },
        unit_means=dict(zip(names, group_means(standardised, dots).T.tolist())),
        columns={
            name: dict(zip(item_names, experiment.cells[role]))
            for role, name in (("by", by), ("batch", experiment.batch))
            if name
        },
        kinds=kinds.digest if kinds else None,
        pictures=torch.stack(pictures) if pictures else None,
        pictured=list(pictured),
    )


def _records(
    found: Effects, start: int, experiment: Experiment, key: str, numbers: Sequence[int], names: list[str]
) -> list[dict[str, Any]]:
    """Of the values from the column `start` on."""
    levels = experiment.levels
    records = [
        {
            key: number,
            "name": name,
            **{part: float(values[row, column]) for part, values in vars(found).items()},
            "group": group,
            "reference": levels[0],
        }
        for row, group in enumerate(levels[1:] if experiment.plan.doses is None else levels[-1:])
        for column, (number, name) in enumerate(zip(numbers, names), start)
    ]
    return sorted(records, key=_rank)


def _rank(record: dict[str, Any]) -> tuple[float, float]:
    """Findings come first, by size: the surest are only those in which the units happen to vary least."""
    return 0 if record["q"] < ALPHA else np.nan_to_num(record["p"], nan=2), -np.nan_to_num(abs(record["effect"]))


def _cautions(values: np.ndarray, shares: int, found: Effects, plan: Design) -> list[str]:
    if np.isnan(found.effect).any():
        return [
            "The batch explains the difference: some groups never share a batch with the others, so the two cannot "
            "be told apart, and those are not tested."
        ]
    if np.isnan(found.p).all():
        return [
            "There are too few units for any test: it takes at least two in one of the groups. The effects are only "
            "descriptions."
        ]
    words = []
    if (plan.units_per_group.min() if plan.doses is None else plan.units_per_group.sum() / 2) <= FEW_UNITS:
        words.append(
            "There are too few units for a sensitive test, three or fewer in a group, so finding nothing says little."
        )
    if plan.batch.any() and not (found.q < ALPHA).any():
        ignoring = Model(
            values, Design.of(plan.group[plan.part], plan.unit[plan.part], None, plan.doses), shares
        ).effects()
        shown = ignoring.q < ALPHA
        if shown.any() and (np.abs(found.effect) < np.abs(ignoring.effect) / 2)[shown].all():
            words.append(
                "The batch explains the difference: it shows when batches are ignored, and is gone within them."
            )
    return words


def _hidden_units(data: Dataset, experiment: Experiment, latents: np.ndarray, by: str) -> list[str]:
    groups = experiment.plan.group[experiment.plan.part]
    shares = {
        name: explained_share(latents, cells[experiment.rows.numpy()], groups)
        for name, cells in data.metadata.items()
        if name not in (by, experiment.batch)
    }
    return [
        f"Warning: {name!r} explains {share:.0%} of a latent's variance, and may be the unit."
        for name, share in shares.items()
        if share > HIDDEN_UNIT
    ]


def _pictured(experiment: Experiment) -> dict[str, Tensor]:
    """The items of each group. Many doses are pictured in four ranges."""
    plan, names = experiment.plan, experiment.levels
    group, levels = plan.group[plan.part], np.arange(len(names))
    ranges = np.array_split(levels, 4) if plan.doses is not None and len(levels) > PICTURED else levels[:PICTURED, None]
    return {
        " to ".join(dict.fromkeys(names[i] for i in each[[0, -1]])): torch.tensor(np.flatnonzero(np.isin(group, each)))
        for each in ranges
    }
