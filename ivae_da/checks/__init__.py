"""Check a run: whether it trained, which of its latents can be trusted, and what to run next.

Each function in `CHECKS` takes an `Inquiry` and returns a `Result`, which holds lines for the tables and evidence about
the latents. `check_run` calls them in turn, puts their results together as one `Check`, and gives each latent the
status that its evidence earns.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivae_da.checks.advice import Adviser
from ivae_da.checks.comparisons import check_comparisons, check_own_halves
from ivae_da.checks.conditions import check_conditions
from ivae_da.checks.decoder import check_decoder
from ivae_da.checks.earlier import keep_earlier
from ivae_da.checks.factors import check_disentanglement, check_factors, check_truth
from ivae_da.checks.health import check_reconstruction, check_training
from ivae_da.checks.information import check_information
from ivae_da.checks.keeping import show_names
from ivae_da.checks.kinds import check_kinds
from ivae_da.checks.modes import check_modes, check_modes_repeat
from ivae_da.checks.pinning import check_pinning
from ivae_da.checks.record import Check, Latent
from ivae_da.checks.separation import check_separation
from ivae_da.checks.statuses import what_follows_columns, with_statuses
from ivae_da.checks.subject import MAX_LISTED, Inquiry, Result, Subject
from ivae_da.checks.verdicts import decide
from ivae_da.data.dataset import Dataset
from ivae_da.data.joining import ORDER
from ivae_da.data.metadata import as_measurement, read_factors
from ivae_da.errors import UserError, reading
from ivae_da.identify.agreement import MIN_ROWS
from ivae_da.machine import seeded
from ivae_da.models.latents import MEASURED, POSE, SHAPE, TOP
from ivae_da.store import BaseRun
from ivae_da.store.reading import has_changed, read_again

Measurements = str | Path | Mapping[str, ArrayLike]  # a CSV file, or columns by name

# A check returns None if it does not apply. The order matters: it is that of the lines, a check may read the evidence
# of those before it, and all draw from one stream of random numbers.
CHECKS: list[Callable[[Inquiry], Result | None]] = [
    check_conditions,
    check_reconstruction,
    check_information,
    check_training,
    check_separation,
    check_pinning,
    check_modes,
    check_disentanglement,
    check_factors,
    check_comparisons,
    check_own_halves,
    check_kinds,
    check_modes_repeat,
    check_truth,
    check_decoder,
]


def check_run(
    run: BaseRun,
    data: Dataset,
    others: Sequence[BaseRun],
    halves: Callable[[], Sequence[BaseRun]],
    factors: Measurements | None,
    earlier: Check | None,
) -> Check:
    """Run every check on the held-out items of `data`, and return all that they found.

    Arguments:
        others: Runs to compare this one with.
        halves: Gives two runs on disjoint halves of the training rows, or none. It may have to train them, so it is
            called only when everything else has been read without an error.
        factors: The user's own measurements, with a value for each row of the data.
        earlier: The last check on the same data, whose comparisons and measurements stay in the new one.
    """
    measured = _read_measurements(factors, data)
    data = _without_training_items(run, data)
    compared = [Subject(other, read_again(other.record, data, run.record)) for other in others]
    inquiry = Inquiry(
        subject=Subject(run, data),
        others=list({other.name: other for other in compared}.values()),  # a run that is given twice counts once
        measured=measured,
        halves=[Subject(half, data) for half in halves()],
        earlier=earlier,
        latents=_listed_latents(run),
    )
    found = _run_checks(inquiry)
    check = _as_check(found, inquiry, data)
    if earlier:
        keep_earlier(check, earlier)
    decide(check, found.evidence)
    check.following = what_follows_columns(run, with_statuses(run.unchecked_latents, check), data)
    show_names([check], run)
    is_own = data.fingerprint == run.record.fingerprint
    Adviser(run, data.location, data.options, is_own).advise(check)
    return check


def _run_checks(inquiry: Inquiry) -> Result:
    """Call each of `CHECKS` with the evidence so far, and return their results as one."""
    found = Result()
    with seeded(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a latent is constant")  # its status says so
        for check in CHECKS:
            result = check(replace(inquiry, evidence=found.evidence))
            if result is not None:
                found += result
    return found


def _as_check(found: Result, inquiry: Inquiry, data: Dataset) -> Check:
    """Return the record of what was found. Its latents have their scores, but no statuses yet."""
    evidence = found.evidence
    conclusions = list(found.conclusions)
    if evidence.collapsed:
        conclusions.insert(0, "The model did not train, so its ranks are those of an arbitrary network.")
    if len(inquiry.rows) < MIN_ROWS:
        conclusions.append("Too few items are held out to compare latents.")
    latents = [
        replace(
            latent,
            information=evidence.information.get(latent.index),
            separation=evidence.separation.get(latent.index),
            reproduces=evidence.reproduces.get(latent.index),
            recovers=evidence.recovers.get(latent.index),
            drawing=evidence.drawings.get(latent.index),
        )
        for latent in inquiry.latents
    ]
    check = Check(
        conclusion=" ".join(conclusions),
        fingerprint=data.fingerprint,
        data=data.name,
        lines=found.lines,
        latents=latents,
        singular_values=found.singular_values,
        correlations=found.correlations,
        summary=found.summary,
        disjoint=evidence.disjoint,
        left_out=data.left_out,
        theorem=found.theorem,
        true_names=data.z_names or [],
    )
    check.name_latents(found.matches)
    return check


def _listed_latents(run: BaseRun) -> list[Latent]:
    """Return the latents that a check lists: the leading ones, the informative ones, and those of pose."""
    table = run.latents
    leading = max(TOP, len(run.model.summary.verdicts))
    is_listed = (table.index < leading) | table.informative | (table.role == POSE)
    return [
        Latent(
            index=index,
            spread=row["spread"],
            informative=row["informative"],
            information=None,
            pinned=row["does"] if row["term"] and row["does"] else None,
            role=row["role"],
            origin=row["origin"],
            does=row["does"] if row["role"] in (SHAPE, MEASURED) and row["does"] else None,
        )
        for index, row in table[is_listed][:MAX_LISTED].to_dict("index").items()
    ]


def _without_training_items(run: BaseRun, data: Dataset) -> Dataset:
    """Return the data to check on. Other data than the run's own may hold its training items, which are not scored."""
    if len(data.test) < 2 or len(data.train) < 2:
        raise UserError(f"{data.origin} has too few items to check on")
    data.require_variety("all")
    if has_changed(run.record, data):
        warnings.warn(f"{data.origin} has changed since training, so other rows are held out", stacklevel=4)
    if data.fingerprint == run.record.fingerprint:
        return data
    seen = Subject(run, data).seen
    if seen is None:
        warnings.warn("the run's own data was not found, so items that it was trained on may be scored", stacklevel=4)
        return data
    return data.without(seen)


def _read_measurements(factors: Measurements | None, data: Dataset) -> dict[str, np.ndarray]:
    """Return the user's measurements by name, each with one value for every row of the data."""
    if factors is None:
        return {}
    given: Any = factors
    with reading(factors if isinstance(factors, str | Path) else "factors"):
        if isinstance(factors, str | Path):
            given = read_factors(Path(factors), data, data.options.join == ORDER)
        columns = {str(name): as_measurement(values) for name, values in given.items()}
        for name, column in columns.items():
            if column.shape not in ((len(data),), (len(data), 1)):
                raise UserError(f"{name} has {column.size} values; give one for each of the data's {len(data)} rows")
    return {name: column.ravel() for name, column in columns.items()}
