"""Evidence in, one status for each latent out. Each check adds its lines to the `Check`, and its evidence."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ivae_da.checks.advice import Adviser
from ivae_da.checks.comparisons import check_comparisons, check_kinds, check_shape, check_verdicts
from ivae_da.checks.conditions import check_conditions
from ivae_da.checks.factors import check_disentanglement, check_factors, check_truth
from ivae_da.checks.health import check_reconstruction, check_training
from ivae_da.checks.keeping import show_names
from ivae_da.checks.modes import check_modes
from ivae_da.checks.pairs import check_information, check_pinning, check_separation
from ivae_da.checks.record import Check, Latent
from ivae_da.checks.statuses import what_follows_columns, with_statuses
from ivae_da.checks.subject import MAX_LISTED, Inquiry, Subject
from ivae_da.checks.verdicts import decide, keep_earlier
from ivae_da.data.dataset import Dataset
from ivae_da.data.joining import ORDER
from ivae_da.data.metadata import as_measurement, read_factors
from ivae_da.errors import UserError, reading
from ivae_da.identify.agreement import MIN_ROWS
from ivae_da.machine import seeded
from ivae_da.models.latents import MEASURED, POSE, SHAPE, TOP
from ivae_da.store import BaseRun
from ivae_da.store.reading import has_changed, read_again

Measurements = str | Path | Mapping[str, ArrayLike]

CHECKS: list[Callable[[Inquiry, Check], object]] = [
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
    check_verdicts,
    check_kinds,
    check_shape,
    check_truth,
]


def check_run(
    run: BaseRun,
    data: Dataset,
    others: Sequence[BaseRun],
    halves: Callable[[], Sequence[BaseRun]],
    factors: Measurements | None,
    earlier: Check | None,
) -> Check:
    """`halves` may train, so it is called once the rest has been read. `earlier` is the last check on this data."""
    measured, data = _measurements(factors, data), _unseen(run, data)
    compared = {(each := Subject(other, read_again(other.record, data, run.record))).name: each for other in others}
    inquiry = Inquiry(
        Subject(run, data), list(compared.values()), measured, [Subject(each, data) for each in halves()], earlier
    )
    check = Check(fingerprint=data.fingerprint, data=data.name, left_out=data.left_out, latents=_listed(run))
    with seeded(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a latent is constant")  # its status says so
        for add in CHECKS:
            add(inquiry, check)
    if len(inquiry.rows) < MIN_ROWS:
        check.conclusion += " Too few items are held out to compare latents."
    if earlier:
        keep_earlier(check, earlier)
    decide(check, inquiry.evidence)
    check.following = what_follows_columns(run, with_statuses(run.unchecked_latents, check), data)
    show_names([check], run)
    Adviser(run, data.location, data.options, data.fingerprint == run.record.fingerprint).advise(check)
    return check


def _listed(run: BaseRun) -> list[Latent]:
    table = run.latents
    listed = table[
        (table.index < max(TOP, len(run.model.summary.verdicts))) | table.informative | (table.role == POSE)
    ][:MAX_LISTED]
    return [
        Latent(
            i,
            row["spread"],
            row["informative"],
            None,
            pinned=row["does"] if row["term"] and row["does"] else None,
            role=row["role"],
            origin=row["origin"],
            does=row["does"] if row["role"] in (SHAPE, MEASURED) and row["does"] else None,
        )
        for i, row in listed.to_dict("index").items()
    ]


def _unseen(run: BaseRun, data: Dataset) -> Dataset:
    """Other data than the run's own may hold its training items, which must not be scored as held out."""
    if len(data.test) < 2 or len(data.train) < 2:
        raise UserError(f"{data.origin} has too few items to check on")
    data.require_variety("all")
    if has_changed(run.record, data):
        warnings.warn(f"{data.origin} has changed since training, so other rows are held out", stacklevel=4)
    if data.fingerprint == run.record.fingerprint:
        return data
    if (seen := Subject(run, data).seen) is None:
        warnings.warn("the run's own data was not found, so items that it was trained on may be scored", stacklevel=4)
        return data
    return data.without(seen)


def _measurements(factors: Measurements | None, data: Dataset) -> dict[str, np.ndarray]:
    if factors is None:
        return {}
    with reading(factors if isinstance(factors, str | Path) else "factors"):
        is_file = isinstance(factors, str | Path)
        given: Any = read_factors(Path(str(factors)), data, data.options.join == ORDER) if is_file else factors
        columns = {str(name): as_measurement(values) for name, values in given.items()}
        for name, column in columns.items():
            if column.shape not in ((len(data),), (len(data), 1)):
                raise UserError(f"{name} has {column.size} values; give one for each of the data's {len(data)} rows")
    return {name: column.ravel() for name, column in columns.items()}
