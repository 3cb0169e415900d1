"""A run's checks. Each adds its lines to the `Check` and its evidence to the `Inquiry`, if it applies."""

import warnings
from collections.abc import Callable, Sequence

from ivae_da.checks.advice import Adviser
from ivae_da.checks.comparisons import check_comparisons
from ivae_da.checks.conditions import check_conditions
from ivae_da.checks.factors import check_factors
from ivae_da.checks.findings import Check
from ivae_da.checks.health import check_reconstruction, check_training
from ivae_da.checks.keeping import halves_of, keep_earlier
from ivae_da.checks.kinds import check_kinds, check_shape
from ivae_da.checks.latents import list_latents
from ivae_da.checks.pinning import check_pinning
from ivae_da.checks.separation import check_separation
from ivae_da.checks.subject import Inquiry, Subject
from ivae_da.checks.trust import settle
from ivae_da.checks.truth import check_disentanglement, check_truth
from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.identify.agreement import MIN_ROWS
from ivae_da.runs.inputs import Measurements, read_measurements
from ivae_da.runs.reading import has_changed, read_again
from ivae_da.runs.trained import Trained
from ivae_da.system.seeding import seeded

CHECKS: list[Callable[[Inquiry, Check], None]] = [
    check_conditions,
    check_reconstruction,
    list_latents,
    check_training,
    check_separation,
    check_pinning,
    check_disentanglement,
    check_factors,
    check_comparisons,
    check_kinds,
    check_shape,
    check_truth,
]


def check_run(
    trained: Trained,
    data: Dataset,
    others: Sequence[Trained],
    factors: Measurements | None,
    repeat: bool,
    earlier: Check | None,
) -> Check:
    """`earlier` is the last check on the same data, whose comparisons and measurements are kept."""
    record, measured, data = trained.record, read_measurements(factors, data), _unseen(trained, data)
    subject = Subject(trained, data)
    compared = [Subject(other, read_again(other.record, data, record)) for other in others]
    halves = [Subject(half, data) for half in halves_of(trained, data if repeat else None)]
    inquiry = Inquiry(subject, list({each.name: each for each in compared}.values()), measured, halves, earlier)
    check = Check(fingerprint=data.fingerprint, data=data.name, left_out=data.left_out)
    with seeded(0), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "a latent is constant")  # its status says so
        for add in CHECKS:
            add(inquiry, check)
    if len(inquiry.rows) < MIN_ROWS:
        check.conclusion += " Too few items are held out to compare latents."
    if earlier:
        keep_earlier(check, earlier)
    settle(check, inquiry.evidence)
    Adviser(trained, data.location, data.options).advise(check)
    return check


def _unseen(trained: Trained, data: Dataset) -> Dataset:
    """Other data than the run's own may hold its training items, which must not be scored as held out."""
    if len(data.test) < 2 or len(data.train) < 2:
        raise UserError(f"{data.origin} has too few items to check on")
    data.require_variety("all")
    if has_changed(trained.record, data):
        warnings.warn(f"{data.origin} has changed since training, so other rows are held out", stacklevel=4)
    if data.fingerprint == trained.record.fingerprint:
        return data
    if (seen := Subject(trained, data).seen) is None:
        warnings.warn("the run's own data was not found, so items that it was trained on may be scored", stacklevel=4)
        return data
    return data.without(seen)
