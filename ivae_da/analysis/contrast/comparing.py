"""The steps of a contrast, from a run and its data to the finished record."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from ivae_da.analysis import Basis, counted_latents, scope_words, sharpest
from ivae_da.analysis.contrast import cautions, tables
from ivae_da.analysis.contrast.design import Names
from ivae_da.analysis.contrast.experiment import Experiment, read_experiment
from ivae_da.analysis.contrast.findings import KINDS, SECOND_CHANCE_P, Finding, Search
from ivae_da.analysis.contrast.illustrations import drawn_effects, illustrate, mean_pictures
from ivae_da.analysis.contrast.measures import Measure, in_plain_units
from ivae_da.analysis.contrast.nouns import is_labware
from ivae_da.analysis.contrast.qualities import wording
from ivae_da.analysis.contrast.record import DRAWN_EFFECTS, Compared, differing_groups
from ivae_da.analysis.contrast.testing import ALPHA
from ivae_da.analysis.contrast.trends import trend_of
from ivae_da.analysis.drawn import kept_decoder
from ivae_da.analysis.kinds import Sorting, kept_kinds
from ivae_da.augment.pose import PLACE, SIZE
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, in_prose, listed
from ivae_da.files import relative
from ivae_da.models.base import Model
from ivae_da.store import BaseRun

MOST_TRENDS = 3  # the most quantities whose trend is told


class Outcome(NamedTuple):
    """An experiment with its tests, its findings, and the p of the overall test."""

    experiment: Experiment
    search: Search
    findings: list[Finding]
    p: float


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

    `Run.contrast` describes the arguments. Training items count as well as held-out ones, since the model never saw
    the groups.
    """
    # Read what is to be compared.
    model = run.model
    kinds = kept_kinds(run)
    kind_names = kinds.names if kinds and kinds.found.count > 1 else []
    only = _listed_names(only, run.latents)
    candidates = _latents_to_test(run, counted_latents(run, data, size, pose), only, has_kinds=bool(kind_names))
    read = partial(read_experiment, data, by, unit, batch, reference, run_groups=run.record.options.groups)
    experiment = read(dose)
    rows = experiment.rows

    # Give each item its latents and its kind.
    z = model.embed(data.subset(rows))
    sorting = Sorting(model, kinds, replace(data, kept=rows), z) if kinds and kind_names else None
    members = np.eye(len(kind_names))[sorting.kind] if sorting else np.empty((len(z), 0))
    table, latents, measures = in_plain_units(model, candidates, z, data, rows, experiment.design.item_group)
    if lost := sorted((set(only) & set(candidates.name)) - set(table.name)):
        raise UserError(f"{lost[0]} cannot be measured, since some group has no clear outlines; give --masks")

    # Test them, and gather the differences into findings.
    tests_shares = KINDS in only or not only
    tested = np.append(table.is_tested, [tests_shares] * len(kind_names)).astype(bool)
    has_gaps = bool(kinds and kinds.has_gaps)
    search_in = partial(Search, latents, members, measures=measures, tested=tested, has_gaps=has_gaps)
    outcome = _test(experiment, search_in)
    if dose is None and experiment.numbers is not None and not outcome.findings:
        outcome = _try_line(read(True), search_in, outcome)
    experiment, search, findings, p = outcome
    design = experiment.design

    # Make the tables. From here on, a finding names its latents by their numbers in the run.
    unit_shares, group_shares = tables.kind_shares(members, design)
    records = tables.Records(search, experiment, findings)
    for finding in findings:
        finding.latents = (table.index[finding.latents] + 1).tolist()
        finding.along = (table.index[finding.along] + 1).tolist()
    item_names = [data.item_name(row) for row in rows.tolist()]

    # Say what the reader should know beside the findings.
    items_noun = _noun_for_items(noun, data)
    excluded = len(data) - len(data.rows())
    scope = _scope_of_only(only) if only else scope_words(model, data, size, pose)
    doubts = cautions.doubts_about_unit(data, experiment, latents, by)
    suspect = cautions.suspect_batch(data, experiment, by)
    erasure = cautions.erasure(run, data, experiment, by)
    notes = [
        *doubts,
        *cautions.about_design(search, experiment.batch),
        *experiment.notes,
        *cautions.about_run(run, by),
        erasure.caution,
        _exclusions(excluded, items_noun),
        scope,
    ]

    # Show it with real items.
    sharp = sorting.sharp if sorting else sharpest(data)
    means = mean_pictures(model, sharp, experiment, z, _untested_terms(size, pose)) if data.is_images else {}
    galleries = illustrate(search, findings, sorting, sharp, rows)
    if findings and (decoder := kept_decoder(run)):
        galleries[DRAWN_EFFECTS] = drawn_effects(decoder, data, experiment, z, differing_groups(findings))

    return Compared(
        findings=findings,
        effects=records.of_latents(table),
        shares=records.of_shares(kind_names, group_shares),
        p=p,
        least_p=design.least_p,
        notes=[note for note in notes if note],
        missed=_missed(outcome),
        close={group: search.comes_close(comparison) for comparison, group in enumerate(experiment.compared)},
        within=[group for group, is_within in zip(experiment.compared, search.is_within) if is_within],
        is_familywise=True,
        by=by,
        unit=experiment.unit,
        batch=experiment.batch,
        noun=items_noun,
        only=only,
        is_paired=design.is_paired,
        unit_count=int(design.unit.max()) + 1,
        group_units=design.units_per_group.tolist(),
        batches=design.batch_counts,
        suspect=suspect,
        excluded=excluded,
        excluded_for=data.excluded_for,
        scope=scope,
        advice=_advice(doubts, suspect),
        reading=_changed_reading(run, data),
        levels=experiment.levels,
        doses=None if design.doses is None else design.doses.tolist(),
        units=tables.unit_columns(experiment, item_names),
        unit_means=tables.unit_means(latents, list(table.name), design),
        unit_shares=unit_shares.T.tolist(),
        scores={column: values.tolist() for column, values in search.scores.items()},
        group_shares=group_shares.tolist(),
        columns=_cells_by_item(experiment, by, item_names),
        kinds=kinds.digest if kinds else None,
        kind_names=kind_names,
        pictures=torch.stack(list(means.values())).numpy() if means else None,
        pictured=list(means),
        galleries=galleries,
        basis=Basis.of(
            data,
            rows,
            by=by,
            unit=unit,
            batch=batch,
            reference=reference,
            dose=dose,
            size=size,
            pose=pose,
            only=only,
            noun=noun,
        ),
        erased=erasure.erased,
        trends=_trends(outcome, kind_names),
        unmeasured=_unmeasured_size(model, data, measures) if size and not only else "",
    )


def _listed_names(only: Names | None, table: pd.DataFrame) -> list[str]:
    """Return the names of `--only` as a list. Text is split at its commas, unless it is the name of a latent."""
    if only is None:
        return []
    if isinstance(only, str):
        only = [only] if only in set(table.name) else only.split(",")
    return [name.strip() for name in only or [""]]  # an empty list becomes an empty name, which is refused


def _latents_to_test(run: BaseRun, counted: pd.DataFrame, only: list[str], has_kinds: bool) -> pd.DataFrame:
    """Return the latents that count, and any others that `only` names, with a column `is_tested`."""
    every = run.latents
    choices = [*counted.role.unique(), *counted.name]
    if has_kinds:
        choices.insert(0, KINDS)
    for name in only:
        if name not in choices and name not in set(every.name):
            raise UserError(f"--only {name!r} is no latent or role that can be tested; choose from {listed(choices)}")
    table = every[every.index.isin(counted.index) | every.name.isin(only)]
    if not only:
        return table.assign(is_tested=True)
    has_chosen_role = table.role.isin(only) & table.index.isin(counted.index)
    return table.assign(is_tested=table.name.isin(only) | has_chosen_role)


def _test(experiment: Experiment, search_in: Callable[..., Search]) -> Outcome:
    """Test an experiment. `search_in` makes the search for a design."""
    search = search_in(experiment.design)
    p = search.overall_p()
    return Outcome(experiment, search, search.findings(experiment.compared, p), p)


def _try_line(line: Experiment, search_in: Callable[..., Search], as_groups: Outcome) -> Outcome:
    """Test a line through numbers that gave no finding as groups, since a steady rise can be too slight for any one.

    Return the line's outcome if it has a finding, or if the groups could not be tested. Otherwise return `as_groups`.
    """
    groups_were_tested = not np.isnan(as_groups.p)
    search = search_in(line.design, alpha=SECOND_CHANCE_P if groups_were_tested else ALPHA)
    findings = search.findings(line.compared, overall_p=1.0)
    if groups_were_tested and not findings:
        return as_groups
    return Outcome(line, search, findings, search.overall_p())


def _missed(outcome: Outcome) -> dict[str, list[tuple[str, float, str]]]:
    """Return what the design could have missed in each group that was tested and has no finding."""
    with_findings = {finding.group for finding in outcome.findings}
    return {
        group: outcome.search.could_miss(comparison)
        for comparison, group in enumerate(outcome.experiment.compared)
        if group not in with_findings and np.isfinite(outcome.search.effects.p[comparison]).any()
    }


def _trends(outcome: Outcome, kind_names: list[str]) -> dict[str, str]:
    """Return the trend of the first few quantities that differ, if the groups are numbers and were tested as groups."""
    search, numbers = outcome.search, outcome.experiment.numbers
    if numbers is None or len(numbers) < 3 or search.design.doses is not None:
        return {}
    quantities: dict[str, np.ndarray] = {}
    for _, cause in groupby(outcome.findings, lambda finding: finding.number):
        first = next(cause)
        if first.kind is not None:
            quantities[f"the share of {kind_names[first.kind]}"] = search.members[:, first.kind]
        elif first.column not in search.directions:
            quantities[f"the {wording(first.does).noun}"] = search.item_values[first.column]
    if search.directions and not quantities:
        quantities["the place along direction 1"] = next(iter(search.directions.values()))
    return {name: trend_of(quantities[name], search.design, numbers) for name in list(quantities)[:MOST_TRENDS]}


def _noun_for_items(noun: str | None, data: Dataset) -> str:
    if noun and noun.strip():
        return noun.strip()
    return "images" if data.is_images else "items"


def _scope_of_only(only: list[str]) -> str:
    return f"Only {in_prose(only)} {'were' if len(only) > 1 else 'was'} tested, as chosen beforehand."


def _exclusions(count: int, noun: str) -> str:
    """Return a sentence that counts the excluded items, or "" if there are none."""
    if not count:
        return ""
    return f"{count:,} of the {noun} {'were' if count > 1 else 'was'} excluded."


def _unmeasured_size(model: Model, data: Dataset, measures: list[Measure | None]) -> str:
    """Return a sentence if the size of what the images show was not tested, and otherwise ""."""
    has_size = any(measure.does in ("area", *SIZE) for measure in measures if measure is not None)
    if has_size or not data.is_images:
        return ""
    if "measurements" in model.parts and not data.has_lost_sizes:
        return "Size was not measured, since no clear outline was taken; --masks gives one."
    return "Size was not measured."


def _untested_terms(size: bool, pose: bool) -> tuple[str, ...]:
    """Return the terms of pose that the user left out of the contrast."""
    terms: tuple[str, ...] = ()
    if not pose:
        terms += PLACE
    if not size:
        terms += SIZE
    return terms


def _advice(doubts: dict[str, str], suspect: tuple[str, bool] | None) -> list[tuple[str, dict[str, Any]]]:
    """Return the reasons to ask again, each with the arguments to change."""
    advice = [(f"To take {unit} as the unit:", {"unit": unit}) for unit in doubts.values()]
    if suspect:
        batch, _ = suspect
        advice.append((f"To allow for {batch}:", {"batch": batch}))
    return advice


def _cells_by_item(experiment: Experiment, by: str, item_names: list[str]) -> dict[str, dict[str, str]]:
    """Return each item's group, its batch and, if that is a piece of labware, its unit, by column and item."""
    columns = {by: dict(zip(item_names, experiment.cells["by"]))}
    if experiment.batch:
        columns[experiment.batch] = dict(zip(item_names, experiment.cells["batch"]))
    if experiment.unit and is_labware(experiment.unit):
        columns[experiment.unit] = dict(zip(item_names, experiment.cells["unit"]))
    return columns


def _changed_reading(run: BaseRun, data: Dataset) -> dict[str, Any]:
    """Return the options of reading that are not the run's own, with paths relative to the run's folder."""
    changed = {name: value for name, value in vars(data.options).items() if value != getattr(run.record.options, name)}
    if data.location != run.record.data:
        changed["data"] = data.location
    return {name: relative(value, run.place) if isinstance(value, str) else value for name, value in changed.items()}
