"""What to know before believing a contrast, and how to ask a better question."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

from ivae_da.analysis.contrast.design import Design, numbered
from ivae_da.analysis.contrast.experiment import Experiment
from ivae_da.analysis.contrast.nouns import BATCH_NOUNS, count_in_words, noun_of
from ivae_da.analysis.contrast.screening import Screen
from ivae_da.analysis.contrast.testing import ALPHA, LinearFit, explained_share
from ivae_da.data.columns import columns_of, ignored_columns
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.identify.invariants import from_group_means
from ivae_da.models.status import INACTIVE
from ivae_da.store import BaseRun

HIDDEN_UNIT_SHARE = 0.1  # a column that explains more of a latent's variance than this may be the true unit
FEW_UNITS = 3  # a group with no more units than this can show only a large difference
CONFOUNDED_SHARE = (
    0.01  # an ignored column that explains this much of the groups, beyond chance, has erased some effect
)


def about_design(screen: Screen, batch: str | None) -> Iterator[str]:
    """Yield a sentence if there are very few units, and one if the batch explains an apparent difference."""
    design = screen.design
    if np.isnan(screen.effects.p).all():
        return
    # A line through doses rests on its lower and its upper half.
    fewest_units = design.units_per_group.min() if design.doses is None else design.units_per_group.sum() / 2
    if design.least_p >= ALPHA:
        yield (
            f"With so few units, shuffling them cannot give a p under {design.least_p:.2g}. So only a large difference "
            "can show, and only on the assumption that units scatter normally."
        )
    elif fewest_units <= FEW_UNITS:
        yield "With three or fewer units in a group, only a large difference can show."
    if batch and _batch_explains_a_difference(screen):
        noun = noun_of(batch)
        yield f"The {noun} explains a difference: it shows when the {noun} is ignored, and is gone within one {noun}."


def _batch_explains_a_difference(screen: Screen) -> bool:
    """Return whether nothing differs within batches, while all that differs without them loses over half its effect."""
    design = screen.design
    if not design.batch.any() or (screen.corrected < ALPHA).any():
        return False
    values = np.column_stack([screen.latents, screen.members])[:, screen.tested]
    one_batch = Design.of(design.item_group, design.item_unit, None, design.doses)
    ignoring = LinearFit(values, one_batch, screen.tested_shares).effects()
    allowing = LinearFit(values, design, screen.tested_shares).effects()
    seems_to_differ = ignoring.q < ALPHA
    is_halved = np.abs(allowing.effect) < np.abs(ignoring.effect) / 2
    return bool(seems_to_differ.any() and is_halved[seems_to_differ].all())


def about_run(run: BaseRun, by: str) -> Iterator[str]:
    """Yield a sentence for each reason why this run is unfit for a contrast by this column."""
    same = run.record.options.same
    if same and same.lower() == by.lower():
        yield f"This run was fitted to tell one {same} from another, so a difference between them proves nothing."
    if (run.latents.status == INACTIVE).all():
        yield "No latent of this run carries any information, so do not report this contrast."
    if run.model.condition == "label":
        yield "This run was trained with the labels, so a difference between the labels proves nothing."


def doubts_about_unit(data: Dataset, experiment: Experiment, latents: np.ndarray, by: str) -> dict[str, str]:
    """Return sentences that doubt the choice of unit. Each maps to the `--unit` that would settle the doubt."""
    design, unit, batch = experiment.design, experiment.unit, experiment.batch
    doubts = {}
    if unit is None:
        for name, cells in data.metadata.items():
            share = explained_share(latents, cells[experiment.rows.numpy()], design.item_group)
            if name not in (by, batch) and share > HIDDEN_UNIT_SHARE:
                doubts[f"Warning: {name!r} explains {share:.0%} of a latent's variance, and may be the unit."] = name
    elif batch and (in_several_batches := int((design.batches_per_unit > 1).sum())):
        doubt = (
            f"{count_in_words(in_several_batches, unit)} lie in more than one {noun_of(batch)}, and each counts "
            f"once. That is wrong if a name stands for another {noun_of(unit)} in each {noun_of(batch)}."
        )
        doubts[doubt] = f"{batch},{unit}"
    return doubts


def suspect_batch(data: Dataset, experiment: Experiment, by: str) -> tuple[str, bool] | None:
    """If no batch was given, look for a column that is named like one.

    Return its name and whether each of its values lies in one group. Such a column is preferred, since it could
    explain a whole difference.
    """
    if experiment.batch is not None:
        return None
    design = experiment.design
    suspects = {}
    for name, cells in columns_of(data).items():
        if noun_of(name) not in BATCH_NOUNS or name.lower() == by.lower():
            continue
        batches = numbered(cells[experiment.rows.numpy()])
        is_the_unit = numbered(batches, design.item_unit).max() == batches.max() == design.unit.max()
        if batches.any() and not is_the_unit:
            suspects[name] = bool(numbered(batches, design.item_group).max() == batches.max())
    return max(suspects.items(), key=lambda suspect: suspect[1], default=None)


class Erasure(NamedTuple):
    """What a run's `--ignore` means for a contrast. At most one of the two texts is not empty.

    Attributes:
        erased: Says that it has erased this very difference, or may have.
        caution: Says that it has only dropped whatever looks like the differences that it ignores.
    """

    erased: str = ""
    caution: str = ""


def erasure(run: BaseRun, data: Dataset, experiment: Experiment, by: str) -> Erasure:
    """Judge how much of the difference between these groups the run's `--ignore` has removed from the latents."""
    ignore = run.record.settings().get("ignore")
    if ignore is None:
        return Erasure()
    try:
        columns = ignored_columns(data, ignore)
    except UserError:
        return Erasure(
            erased=f"--ignore {ignore} may have erased this difference, which cannot be judged without that column."
        )
    share = max(_share_of_groups(experiment, cells) for cells in columns.values())
    if share < CONFOUNDED_SHARE:
        return Erasure(
            caution=f"Because of --ignore {ignore}, the learned latents cannot show any part of a difference that "
            f"looks like the differences between the values of {ignore}."
        )
    if share > 1 - 1e-6:
        extent = "wholly, since each of its values lies in one group"
    else:
        extent = f"in part, since it explains {share:.0%} of {by}"
    return Erasure(
        erased=f"--ignore {ignore} has erased the difference in {by} from the learned latents and the kinds {extent}. "
        f"A difference that is left, as in the measurements, may be one of {ignore}."
    )


def _share_of_groups(experiment: Experiment, cells: np.ndarray) -> float:
    """Return the largest share of the variance of any group's indicator, or of the dose, that a column explains."""
    design = experiment.design
    coding = np.eye(len(experiment.levels)) if design.doses is None else design.coding
    groups = torch.tensor(coding[design.item_group])
    residuals = from_group_means(groups, torch.tensor(numbered(cells[experiment.rows.numpy()])))
    return float((1 - residuals.square().mean(0).nan_to_num() / groups.var(0)).max())
