"""What differs between groups of items: the table, the words and the figures."""

import base64
import json
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from torch import Tensor

from ivae_da.analysis import Basis, counted_latents, ignored_columns, mean_picture, scope_words, sharpest
from ivae_da.analysis.contrast.design import Design, Experiment, Names, experiment_of, group_means, numbered
from ivae_da.analysis.contrast.testing import ALPHA, Effects, LinearFit, explained_share, item_spread
from ivae_da.analysis.kinds import kept_kinds
from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, listed
from ivae_da.figures import canvas
from ivae_da.figures.canvas import MAX_LABEL, TILE, as_tiles, fonts_for, plain, set_title, tile_figure
from ivae_da.files import PICTURE, csv_bytes, json_bytes, write_result
from ivae_da.identify.invariants import from_group_means
from ivae_da.store import BaseRun
from ivae_da.store.migrations import contrast_to_remake, migrate_contrast
from ivae_da.store.reading import read_as_run

PLOTTED, TOLD, PICTURED = 6, 5, 12
HIDDEN_UNIT = 0.1  # of a latent's variance
FEW_UNITS = 3
ERASED = 0.01  # of the groups, beyond chance, from which an ignored column is mixed up with them
CONTRAST_FILE = "contrast.json"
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
        erased: What --ignore has done to this comparison, in words, if it has taken any of it away.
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
    basis: Basis | None
    erased: str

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
        words += filter(None, [self.erased])
        if self.erased and not self.p < ALPHA:
            words += [f"  {self.in_words(each)}" for each in self.found[:TOLD]]
            return [*words, "So this run cannot tell whether they differ; train one without --ignore.", *self.notes]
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
            f"{effect['high']:+.2f}), q = {effect['q']:.2g}; the latent was {effect['origin']}"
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
        origins = {each["name"]: each["origin"] for each in self.effects}
        titles = [f"{name} ({origins[name]})" for name in self._plotted]
        figures = {"units": _units_figure(np.column_stack(means), groups, self.levels, titles, doses)}
        if self.pictures is not None:
            figures["means"] = _means_figure(self.pictures, self.pictured, "Means of real images")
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

    def files(self) -> dict[str, bytes]:
        """What the report and the methods need, which is no unit's name. JSON has None for NaN."""
        packed = self.pictures is not None and base64.b64encode(self.pictures.numpy().astype("<f4").tobytes()).decode()
        content = vars(self) | {
            "basis": self.basis and vars(self.basis),
            "p": None if math.isnan(self.p) else self.p,
            "effects": _with_gaps(self.effects, None),
            "shares": _with_gaps(self.shares, None),
            "units": {"group": self.units["group"]},
            "unit_means": {name: self.unit_means[name] for name in self._plotted},
            "pictures": None if self.pictures is None else [list(self.pictures.shape), packed],
        }
        return {CONTRAST_FILE: json_bytes(content, indent=None)}

    @staticmethod
    def from_dict(content: dict[str, Any]) -> "Contrast":
        typed: dict[str, Any] = {name: _with_gaps(content[name], math.nan) for name in ("effects", "shares")}
        if content["pictures"]:
            shape, packed = content["pictures"]
            typed["pictures"] = torch.tensor(np.frombuffer(base64.b64decode(packed), "<f4").reshape(shape))
        typed["basis"] = content["basis"] and Basis(**content["basis"])
        typed["p"] = content["p"] or math.nan
        return Contrast(**content | typed)

    def as_named_now(self, run: BaseRun) -> "Contrast":
        """The same result under the run's present names. It says so if the run's kinds are others by now."""
        now, kinds = run.latents, kept_kinds(run)
        names = {each["name"]: now.name[each["latent"] - 1] for each in self.effects}
        renamed = replace(
            self,
            effects=[
                each | {"name": names[each["name"]], "origin": now.origin[each["latent"] - 1]} for each in self.effects
            ],
            unit_means={names[name]: means for name, means in self.unit_means.items()},
        )
        if kinds and kinds.digest == self.kinds:
            return replace(renamed, shares=[each | {"name": kinds.names[each["kind"]]} for each in self.shares])
        stale = ["Its shares are those of kinds that have since been replaced."] if self.shares else []
        return replace(renamed, notes=self.notes + stale)


def kept_contrast(run: BaseRun) -> Contrast | None:
    if (content := run.kept(CONTRAST_FILE, lambda content: dict(json.loads(content)))) is None:
        return None
    try:
        if (remade := contrast_to_remake(content, run.record, run.place)) is None:
            return Contrast.from_dict(migrate_contrast(content)).as_named_now(run)
        return contrast_of(run, read_as_run(run.record, **remade[1]), **remade[0])
    except (ValueError, KeyError, TypeError) as error:
        warnings.warn(f"the run's last contrast is left out ({error}); make it again", stacklevel=3)
        return None


def _with_gaps(records: list[dict[str, Any]], gap: float | None) -> list[dict[str, Any]]:
    return [{name: gap if each is None or each != each else each for name, each in row.items()} for row in records]


def _columns(records: list[dict[str, Any]]) -> dict[str, list[Any]]:
    return {name: [each[name] for each in records] for name in (records[0] if records else ())}


def contrast_of(
    run: BaseRun,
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
    table, scope = counted_latents(run, data, size, pose), scope_words(run.model, data, size, pose)
    experiment = experiment_of(data, by, unit, batch, reference, dose, run.record.options.groups)
    plan, rows, levels = experiment.plan, experiment.rows, experiment.levels
    z, kinds = run.model.embed(data.subset(rows)), kept_kinds(run)
    latents, names = z[:, table.index.tolist()].double().numpy(), table.name.tolist()
    kind_names = kinds.names if kinds and kinds.found.count > 1 else []
    members = (kinds.assign(z)[0] if kinds else np.zeros(len(z)))[:, None] == np.arange(len(kind_names))
    values = np.column_stack([latents / item_spread(latents, plan), members])
    fit = LinearFit(values, plan, len(kind_names))
    found, excluded = fit.effects(), len(data) - len(data.rows())

    notes = experiment.notes + _cautions(values, len(kind_names), found, plan)
    notes += [f"{excluded:,} items were excluded."] if excluded else []
    notes += _hidden_units(data, experiment, latents, by) if experiment.unit is None else []
    if (same := run.record.options.same) and same.lower() == by.lower():
        notes.append(f"This run was fitted to tell one {same} from another, so a contrast of those proves nothing.")
    erased, caution = _erasure(run, data, experiment, by)
    notes += filter(None, [caution])
    if run.model.condition == "label":
        notes.append("This run was trained with the labels, so a contrast of those proves nothing.")

    dots = numbered(plan.unit, plan.group)[plan.part]
    first, item_names = np.unique(dots, return_index=True)[1], list(map(data.item_name, rows.tolist()))
    standardised = (latents - latents.mean(0)) / latents.std(0).clip(1e-30)
    in_groups = dict(zip(levels, group_means(group_means(members, dots), plan.group[plan.part][first])))
    shares = _records(found, len(names), experiment, "kind", range(len(kind_names)), kind_names)
    pictured = _pictured(experiment) if data.is_images else {}
    sharp, only = sharpest(data) if pictured else data, (() if pose else PLACE) + (() if size else SIZE)
    pictures = [
        mean_picture(run.model, sharp, rows[each], run.model.axes.undo(z[each]), only) for each in pictured.values()
    ]
    return Contrast(
        effects=[
            each | {"origin": table.origin[each["latent"] - 1]}
            for each in _records(found, 0, experiment, "latent", (table.index + 1).tolist(), names)
        ],
        shares=[
            each | {f"share_in_{role}": float(in_groups[each[role]][each["kind"]]) for role in ("group", "reference")}
            for each in shares
        ],
        p=fit.overall_p() if np.isfinite(found.p).any() else math.nan,
        notes=[*notes, *filter(None, [scope])],
        least_p=plan.least_p,
        by=by,
        unit=experiment.unit,
        batch=experiment.batch,
        is_paired=plan.is_paired,
        excluded=excluded,
        scope=scope,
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
        erased=erased,
        basis=Basis.of(
            data, rows, by=by, unit=experiment.unit, batch=experiment.batch, reference=levels[0], size=size, pose=pose
        ),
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
        ignoring = LinearFit(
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


def _erasure(run: BaseRun, data: Dataset, experiment: Experiment, by: str) -> tuple[str, str]:
    """What --ignore has erased of these groups' difference; or else a caution, since it erases all that is alike."""
    if (ignore := run.record.settings().get("ignore")) is None:
        return "", ""
    try:
        columns = ignored_columns(data, ignore)
    except UserError:
        return f"--ignore {ignore} may have erased this difference, which cannot be judged without that column.", ""
    plan, rows = experiment.plan, experiment.rows.numpy()
    groups = (
        plan.coding[plan.group[plan.part]]
        if plan.doses is not None
        else np.eye(len(experiment.levels))[plan.group[plan.part]]
    )
    left = (from_group_means(torch.tensor(groups), torch.tensor(numbered(cells[rows]))) for cells in columns.values())
    share = max(float((1 - each.square().mean(0).nan_to_num() / torch.tensor(groups).var(0)).max()) for each in left)
    if share < ERASED:
        return (
            "",
            f"Any part of a difference that looks like those between the values of {ignore} was dropped with them.",
        )
    how = (
        "wholly, since each of its values lies in one group"
        if share > 1 - 1e-6
        else f"in part, since it explains {share:.0%} of {by}"
    )
    return (
        f"--ignore {ignore} has erased the difference in {by} from the learned latents and the kinds {how}. "
        f"A difference that is left, as in the measurements, may be one of {ignore}."
    ), ""


def _pictured(experiment: Experiment) -> dict[str, Tensor]:
    """The items of each group. Many doses are pictured in four ranges."""
    plan, names = experiment.plan, experiment.levels
    group, levels = plan.group[plan.part], np.arange(len(names))
    ranges = np.array_split(levels, 4) if plan.doses is not None and len(levels) > PICTURED else levels[:PICTURED, None]
    return {
        " to ".join(dict.fromkeys(names[i] for i in each[[0, -1]])): torch.tensor(np.flatnonzero(np.isin(group, each)))
        for each in ranges
    }


def _units_figure(
    means: np.ndarray, groups: np.ndarray, levels: list[str], titles: list[str], doses: np.ndarray | None
) -> Figure:
    """A panel for each column of `means`, with a dot for every unit and a bar at each group's mean."""
    wide, tall = min(3, len(titles)), -(-len(titles) // 3)
    figure = Figure(figsize=(max(4, (1.8 + 0.3 * min(len(levels), 8)) * wide), 2.6 * tall + 0.2), layout="constrained")
    jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(groups))
    for place, (values, title) in enumerate(zip(means.T, titles), 1):
        axes = figure.add_subplot(tall, wide, place)
        style: dict[str, Any] = {
            "s": 18 if len(groups) < 300 else 3,
            "alpha": 0.7,
            "linewidths": 0,
            "rasterized": len(groups) > 5000,
        }
        if doses is None:
            axes.scatter(groups + jitter, values, c=[f"C{group}" for group in groups], **style)
            middles = np.arange(len(levels))
            axes.hlines([values[groups == group].mean() for group in middles], middles - 0.3, middles + 0.3, "black")
            labels = [plain(level, MAX_LABEL) for level in levels]
            axes.set_xticks(
                middles, labels, fontfamily=fonts_for("".join(labels)), rotation=45 * (len("".join(labels)) > 20)
            )
        else:
            axes.scatter(doses[groups], values, **style)
        axes.tick_params(labelsize=8)
        set_title(axes, title, fontsize=9, most=34)
    figure.supylabel("each unit's mean, in standard deviations", fontsize=9)
    return figure


def _means_figure(pictures: Tensor, levels: list[str], title: str) -> Figure:
    """Each group's picture, and beside it the difference from the first's, scaled to the largest."""
    tiles = as_tiles(pictures.numpy())
    change = (tiles - tiles[0]).mean(1)
    peak = max(float(np.abs(change).max()), 1e-9)
    heat = colormaps["RdBu_r"](0.5 + change / (2 * peak))[..., :3].transpose(0, 3, 1, 2)
    grid = np.stack([tiles.repeat(3 // tiles.shape[1], 1), heat], 1)
    return tile_figure(grid, levels, title, ["mean", f"less the first (red: +{peak:.2f})"], TILE * 2.5)
