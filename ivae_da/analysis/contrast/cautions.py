"""What to know before believing a contrast, and how to ask better."""

from collections.abc import Iterator

import numpy as np
import torch

from ivae_da.analysis.contrast.design import Design, Experiment, numbered
from ivae_da.analysis.contrast.findings import Search
from ivae_da.analysis.contrast.nouns import BATCHES, counted, thing
from ivae_da.analysis.contrast.testing import ALPHA, LinearFit, explained_share
from ivae_da.data.columns import columns_of, ignored_columns
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.identify.invariants import from_group_means
from ivae_da.models.latents import INACTIVE
from ivae_da.store import BaseRun

HIDDEN_UNIT = 0.1  # of a latent's variance
FEW_UNITS = 3
ERASED = 0.01  # of the groups, beyond chance, from which an ignored column is mixed up with them


def of_the_design(search: Search, batch: str | None) -> Iterator[str]:
    plan, found = search.plan, search.effects
    if np.isnan(found.p).all():
        return
    if plan.least_p >= ALPHA:
        yield (
            f"With so few units, shuffling them cannot give a p under {plan.least_p:.2g}. So only a large difference "
            "can show, and only on the assumption that units scatter normally."
        )
    elif (plan.units_per_group.min() if plan.doses is None else plan.units_per_group.sum() / 2) <= FEW_UNITS:
        yield "With three or fewer units in a group, only a large difference can show."
    if batch and plan.batch.any() and not (search.corrected < ALPHA).any():
        unbatched = Design.of(plan.group[plan.part], plan.unit[plan.part], None, plan.doses)
        values = np.column_stack([search.latents, search.members])[:, search.tested]
        ignoring, allowing = (LinearFit(values, each, search.tested_shares).effects() for each in (unbatched, plan))
        shown = ignoring.q < ALPHA
        if shown.any() and (np.abs(allowing.effect) < np.abs(ignoring.effect) / 2)[shown].all():
            yield f"The {thing(batch)} explains a difference that shows when it is ignored, and is gone within one."


def of_the_run(run: BaseRun, by: str) -> Iterator[str]:
    if (same := run.record.options.same) and same.lower() == by.lower():
        yield f"This run was fitted to tell one {same} from another, so a contrast of those proves nothing."
    if (run.latents.status == INACTIVE).all():
        yield "No latent of this run carries anything, so do not report this."
    if run.model.condition == "label":
        yield "This run was trained with the labels, so a contrast of those proves nothing."


def of_the_units(data: Dataset, experiment: Experiment, latents: np.ndarray, by: str) -> dict[str, str]:
    """Doubts, each with the unit that would settle it."""
    plan, unit, batch = experiment.plan, experiment.unit, experiment.batch
    doubts = {}
    if unit and batch and (crossing := int((plan.per_unit(plan.batch) > 1).sum())):
        doubts[
            f"{counted(crossing, unit)} lie in more than one {thing(batch)}, and each counts once. That is wrong if a "
            f"name stands for another {thing(unit)} in each {thing(batch)}."
        ] = f"{batch},{unit}"
    for name, cells in data.metadata.items() if unit is None else ():
        share = explained_share(latents, cells[experiment.rows.numpy()], plan.group[plan.part])
        if name not in (by, batch) and share > HIDDEN_UNIT:
            doubts[f"Warning: {name!r} explains {share:.0%} of a latent's variance, and may be the unit."] = name
    return doubts


def suspect_batch(data: Dataset, experiment: Experiment, by: str) -> tuple[str, bool] | None:
    """A column that is named like a batch, and whether each of its values lies in one group."""
    plan, suspects = experiment.plan, []
    for name, cells in columns_of(data).items() if experiment.batch is None else ():
        if thing(name) in BATCHES and name.lower() != by.lower():
            values = numbered(cells[experiment.rows.numpy()])
            is_the_unit = numbered(values, plan.unit[plan.part]).max() == values.max() == plan.unit.max()
            if values.any() and not is_the_unit:
                suspects.append((name, bool(numbered(values, plan.group[plan.part]).max() == values.max())))
    return max(suspects, key=lambda each: each[1], default=None)


def erasure(run: BaseRun, data: Dataset, experiment: Experiment, by: str) -> tuple[str, str]:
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
