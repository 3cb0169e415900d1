"""From a run and its data to all that a contrast holds."""

import math
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ivae_da.analysis import Basis, counted_latents, mean_picture, scope_words, sharpest
from ivae_da.analysis.contrast import cautions
from ivae_da.analysis.contrast.design import Experiment, Names, experiment_of, group_means
from ivae_da.analysis.contrast.findings import DIFFUSE, KINDS, Finding, Search
from ivae_da.analysis.contrast.measures import Measure, in_plain_units, wording
from ivae_da.analysis.contrast.record import PLOTTED, Compared
from ivae_da.analysis.contrast.testing import ALPHA
from ivae_da.analysis.contrast.trends import trend_of
from ivae_da.analysis.kinds import Sorting, kept_kinds
from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, in_prose, listed
from ivae_da.figures.canvas import tile_rows
from ivae_da.figures.groups import KINDS_SHOWN
from ivae_da.files import relative
from ivae_da.models.base import Model
from ivae_da.store import BaseRun

PICTURED, KEPT_SIDE, TRENDS_TOLD = 12, 96, 3
END_PERCENTILES = np.linspace(2, 12, 6)  # the very ends are often damaged


def compare(
    run: BaseRun,
    data: Dataset,
    by: str,
    unit: Names | None = None,
    batch: Names | None = None,
    reference: str | None = None,
    dose: bool | None = None,
    size: bool = True,
    pose: bool = False,
    only: Names | None = None,
    noun: str | None = None,
) -> Compared:
    """Test which latents and which kinds' shares differ between the groups in column `by`.

    Every item counts, since the model never saw the groups.
    """
    kinds, only = kept_kinds(run), _as_list(only, run.latents)
    kind_names = kinds.names if kinds and kinds.found.count > 1 else []
    counted = _chosen(run, counted_latents(run, data, size, pose), only, len(kind_names))
    design = partial(experiment_of, data, by, unit, batch, reference, run_groups=run.record.options.groups)
    experiment = design(dose)
    rows, z = experiment.rows, run.model.embed(data.subset(experiment.rows))
    sorting = Sorting(run.model, kinds, replace(data, kept=rows), z) if kinds and kind_names else None
    kind = sorting.kind if sorting else np.zeros(len(z), int)
    members = 1.0 * (kind[:, None] == np.arange(len(kind_names)))
    table, latents, measures = in_plain_units(run.model, counted, z, data, rows, experiment.item_groups)
    if lost := sorted(set(only) & set(counted.name) - set(table.name)):
        raise UserError(f"{lost[0]} cannot be measured, since some group has no clear outlines; give --masks")
    tested = np.append(table.is_tested, [KINDS in only or not only] * len(kind_names)).astype(bool)
    search_in = partial(
        Search, latents, members, measures=measures, tested=tested, has_gaps=bool(kinds and kinds.has_gaps)
    )
    search = search_in(experiment.plan)
    findings = search.findings(experiment.compared, p := search.overall_p())
    if dose is None and experiment.numbers is not None and not findings:
        # A steady rise can be too slight for any one group. Where groups were tested too, it needs a smaller p.
        line = design(True)
        along = search_in(line.plan, alpha=ALPHA if np.isnan(p) else DIFFUSE)
        if (rising := along.findings(line.compared, 1.0)) or np.isnan(p):
            experiment, search, findings, p = line, along, rising, along.overall_p()
    plan, levels, groups, dots = experiment.plan, experiment.levels, experiment.compared, experiment.plan.dots
    first, item_names = np.unique(dots, return_index=True)[1], list(map(data.item_name, rows.tolist()))
    unit_shares = group_means(members, dots)
    group_shares = group_means(unit_shares, plan.group[plan.part][first])
    effects, shares = _records(search, findings, table, kind_names, group_shares, levels, groups)
    for finding in findings:
        finding.latents, finding.along = ((table.index[each] + 1).tolist() for each in (finding.latents, finding.along))

    scope = f"Only {in_prose(only)} {'were' if len(only) > 1 else 'was'} tested, as chosen beforehand." if only else ""
    scope, excluded = scope or scope_words(run.model, data, size, pose), len(data) - len(data.rows())
    items = (noun or "").strip() or ("images" if data.is_images else "items")
    doubts, suspect = cautions.of_the_units(data, experiment, latents, by), cautions.suspect_batch(data, experiment, by)
    erased, caution = cautions.erasure(run, data, experiment, by)
    notes = [*doubts, *cautions.of_the_design(search, experiment.batch), *experiment.notes]
    notes += [
        *cautions.of_the_run(run, by),
        caution,
        f"{excluded:,} of the {items} {'were' if excluded > 1 else 'was'} excluded." * bool(excluded),
        scope,
    ]
    advice: list[tuple[str, dict[str, Any]]] = [
        (f"To take {name} as the unit:", {"unit": name}) for name in doubts.values()
    ]
    advice += [(f"To allow for {suspect[0]}:", {"batch": suspect[0]})] if suspect else []
    sharp, pictured = sorting.sharp if sorting else sharpest(data), _pictured(experiment) if data.is_images else {}
    undone = (() if pose else PLACE) + (() if size else SIZE)
    means = [mean_picture(run.model, sharp, rows[i], run.model.axes.undo(z[i]), undone) for i in pictured.values()]
    asked: dict[str, Any] = {
        "unit": unit,
        "batch": batch,
        "reference": reference,
        "dose": dose,
        "size": size,
        "pose": pose,
    }
    asked |= {"only": only, "noun": noun}
    return Compared(
        findings=findings,
        effects=effects,
        shares=shares,
        p=p,
        least_p=plan.least_p,
        notes=list(filter(None, notes)),
        missed={
            group: search.could_miss(row)
            for row, group in enumerate(groups)
            if np.isfinite(search.effects.p[row]).any() and all(each.group != group for each in findings)
        },
        close={group: search.comes_close(row) for row, group in enumerate(groups)},
        within=[group for group, is_within in zip(groups, search.is_within) if is_within],
        is_familywise=True,
        by=by,
        unit=experiment.unit,
        batch=experiment.batch,
        noun=items,
        only=only,
        is_paired=plan.is_paired,
        unit_count=int(plan.unit.max()) + 1,
        group_units=plan.units_per_group.tolist(),
        batches=plan.batch_counts,
        suspect=suspect,
        excluded=excluded,
        scope=scope,
        advice=advice,
        reading=_reading(run, data),
        levels=levels,
        doses=None if plan.doses is None else plan.doses.tolist(),
        units={
            "unit": experiment.cells.get("unit", np.array(item_names, object))[first].tolist(),
            "group": experiment.cells["by"][first].tolist(),
            "items": np.bincount(dots).tolist(),
            **({"pair": plan.unit[plan.part][first].tolist()} if plan.is_paired else {}),
        },
        unit_means=dict(
            zip(table.name, group_means((latents - latents.mean(0)) / latents.std(0).clip(1e-30), dots).T.tolist())
        ),
        unit_shares=unit_shares.T.tolist(),
        scores={column: values.tolist() for column, values in search.scores.items()},
        group_shares=group_shares.tolist(),
        columns={
            name: dict(zip(item_names, experiment.cells[role]))
            for role, name in (("by", by), ("batch", experiment.batch))
            if name
        },
        kinds=kinds.digest if kinds else None,
        kind_names=kind_names,
        pictures=torch.stack(means).numpy() if means else None,
        pictured=list(pictured),
        galleries=_galleries(search, findings, sorting, kind, sharp, rows),
        basis=Basis.of(data, rows, by=by, **asked),
        erased=erased,
        trends=_trends(search, findings, experiment, kind_names),
        unmeasured=_unmeasured(run.model, data, measures) if size and not only else "",
    )


def _trends(search: Search, findings: list[Finding], experiment: Experiment, kind_names: list[str]) -> dict[str, str]:
    """Return the trend of the first few things that differ, if the groups are numbers and were tested as groups."""
    numbers, values = experiment.numbers, dict[str, np.ndarray]()
    if numbers is None or len(numbers) < 3 or search.plan.doses is not None:
        return {}
    for finding in (next(cause) for _, cause in groupby(findings, lambda each: each.number)):
        if finding.kind is not None:
            values[f"the share of {kind_names[finding.kind]}"] = search.members[:, finding.kind]
        elif finding.column not in search.directions:
            values[f"the {wording(finding.does).noun}"] = search.item_values[finding.column]
    if search.directions and not values:
        values["the place along direction 1"] = next(iter(search.directions.values()))
    return {what: trend_of(each, search.plan, numbers) for what, each in list(values.items())[:TRENDS_TOLD]}


def _unmeasured(model: Model, data: Dataset, measures: list[Measure | None]) -> str:
    """Say so if the size of what the images show was not tested."""
    if not data.is_images or any(each and each.does in ("area", *SIZE) for each in measures):
        return ""
    if "measurements" in model.parts and not data.has_lost_sizes:
        return "Size was not measured, since no clear outline was taken; --masks gives one."
    return "Size was not measured."


def _as_list(only: Names | None, table: pd.DataFrame) -> list[str]:
    """A latent's own name may hold a comma."""
    names = only.split(",") if isinstance(only, str) and only not in set(table.name) else only
    return [] if names is None else [name.strip() for name in ([names] if isinstance(names, str) else names or [""])]


def _chosen(run: BaseRun, counted: pd.DataFrame, only: list[str], kinds: int) -> pd.DataFrame:
    """Return the rows of the table, with a column `is_tested`. A latent that is named counts."""
    every, choices = run.latents, [*[KINDS] * bool(kinds), *counted.role.unique(), *counted.name]
    for name in only:
        if name not in choices and name not in set(every.name):
            raise UserError(f"--only {name!r} is no latent or role that counts here; choose from {listed(choices)}")
    table = every[every.index.isin(counted.index) | every.name.isin(only)]
    is_chosen = table.name.isin(only) | (table.role.isin(only) & table.index.isin(counted.index))
    return table.assign(is_tested=is_chosen | (not only))


def _records(
    search: Search,
    findings: list[Finding],
    table: pd.DataFrame,
    kind_names: list[str],
    group_shares: np.ndarray,
    levels: list[str],
    groups: list[str],
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Of the latents, in standard deviations, and of the shares."""
    found, q, spreads, effects, shares = search.effects, search.effects.q, search.spreads, [], []
    told: dict[tuple[str, int], int] = {
        (each.group, column): each.number
        for each in findings
        for column in each.latents + each.along + ([] if each.kind is None else [len(table) + each.kind])
    }

    def tests(row: int, column: int, spread: float) -> dict[str, Any]:
        return dict(zip(("effect", "low", "high"), found.interval(row, column, 1 / float(spread)))) | {
            "p": float(found.p[row, column]),
            "q": float(q[row, column]),
            "group": groups[row],
            "reference": levels[0],
        }

    def outcome(row: int, column: int) -> dict[str, Any]:
        return {"corrected_p": float(search.corrected[row, column]), "finding": told.get((groups[row], column), "")}

    for row, group in enumerate(groups):
        for column, latent in enumerate(table.itertuples()):
            effects.append({"latent": latent.Index + 1, "name": latent.name} | tests(row, column, spreads[row, column]))
            effects[-1] |= {"origin": latent.origin} | outcome(row, column)
        for kind, name in enumerate(kind_names):
            ours, theirs = group_shares[[levels.index(group), 0], kind].tolist()
            shares.append({"kind": kind, "name": name} | tests(row, len(table) + kind, 1))
            shares[-1] |= {"share_in_group": ours, "share_in_reference": theirs} | outcome(row, len(table) + kind)
    return sorted(effects, key=_rank), sorted(shares, key=_rank)


def _rank(record: dict[str, Any]) -> tuple[float, float]:
    """Findings come first, by size: the surest are only those in which the units happen to vary least."""
    return 0 if record["q"] < ALPHA else np.nan_to_num(record["p"], nan=2), -np.nan_to_num(abs(record["effect"]))


def _reading(run: BaseRun, data: Dataset) -> dict[str, Any]:
    """The options that are not the run's own, with paths from its folder."""
    changed = {name: value for name, value in vars(data.options).items() if value != getattr(run.record.options, name)}
    changed |= {"data": data.location} if data.location != run.record.data else {}
    return {name: relative(value, run.place) if isinstance(value, str) else value for name, value in changed.items()}


def _galleries(
    search: Search, findings: list[Finding], sorting: Sorting | None, kind: np.ndarray, sharp: Dataset, rows: Tensor
) -> dict[str, np.ndarray]:
    """A direction is shown within the commonest kind, where nothing else differs much. Vectors get words for theirs."""
    galleries = {}
    if sorting and sharp.is_images:
        galleries["kinds"] = tile_rows([row[1:4] for row in sorting.gallery(KINDS_SHOWN)], KEPT_SIDE)
    for finding in [each for each in findings if each.column in search.directions][:PLOTTED]:
        score, is_within = search.directions[finding.column], any(search.is_within)
        members = np.flatnonzero((kind == np.bincount(kind).argmax()) | (not is_within))
        ranked = rows[members[score[members].argsort()]]
        places = np.round(END_PERCENTILES / 100 * (len(ranked) - 1)).astype(int)
        if sharp.is_images:
            galleries[finding.column] = tile_rows(
                [sharp.items(ranked[each]) for each in (places, -1 - places)], KEPT_SIDE
            )
        else:
            finding.does = _in_columns(sharp, ranked)
    return galleries


def _in_columns(data: Dataset, ranked: Tensor) -> str:
    """The columns that tell the lowest quarter from the highest."""
    quarter = math.ceil(len(ranked) / 4)
    low, high = data.items(ranked[:quarter]), data.items(ranked[-quarter:])
    change = (high.mean(0) - low.mean(0)) / torch.cat([low, high]).std(0).clamp_min(1e-30)
    names = data.columns or [f"column {i + 1}" for i in range(len(change))]
    most = [i for i in change.abs().argsort(descending=True)[:3].tolist() if abs(change[i]) >= change.abs().max() / 2]
    return "along it, " + in_prose([f"{names[i]} {'rises' if change[i] > 0 else 'falls'}" for i in most])


def _pictured(experiment: Experiment) -> dict[str, Tensor]:
    """The items of each group. Many doses are pictured in four ranges."""
    plan, names = experiment.plan, experiment.levels
    group, levels = plan.group[plan.part], np.arange(len(names))
    ranges = np.array_split(levels, 4) if plan.doses is not None and len(levels) > PICTURED else levels[:PICTURED, None]
    return {
        " to ".join(dict.fromkeys(names[i] for i in each[[0, -1]])): torch.tensor(np.flatnonzero(np.isin(group, each)))
        for each in ranges
    }
