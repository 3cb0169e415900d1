"""Agreement with other runs, and between the run's own two halves."""

import numpy as np
from torch import Tensor

from ivae_da.checks.agreement import add_agreement, rows_needed
from ivae_da.checks.findings import AGAINST, REPEAT, Check, Line
from ivae_da.checks.overlap import Overlap, overlap_line
from ivae_da.checks.subject import MAX_LISTED, Inquiry, Subject
from ivae_da.identify.agreement import MIN_ROWS, Agreement, correlations, mcc
from ivae_da.runs.summary import TOP

BLENDS = 0.3


def check_comparisons(inquiry: Inquiry, check: Check) -> None:
    if not inquiry.others and not inquiry.halves:
        return
    subject, rows = inquiry.subject, inquiry.rows
    overlaps = [
        _compare(check, f"{AGAINST}{number}", f"Against {other.name}", subject, other, rows)
        for number, other in enumerate(inquiry.others, 1)
    ]
    if inquiry.halves:
        first, second = inquiry.halves
        section = f"Between halves [{first.run.digest[:3]}{second.run.digest[:3]}]"
        if not inquiry.earlier or section not in inquiry.earlier.sections():  # else it is kept, which saves seconds
            _compare(check, REPEAT, section, first, second, rows)
    check.conclusion += " Agreement between runs shows stability and nothing more: compare it with PCA's."
    if not can_match(len(rows), subject.settings.latents):
        return
    ours = subject.trained.encode(inquiry.items)[:, [latent.index for latent in check.latents]]
    found = [mcc(ours, _latents(other, rows)) for other in inquiry.others]
    disjoint = [each for each, overlap in zip(found, overlaps) if overlap is Overlap.DISJOINT]
    if inquiry.halves:
        disjoint.append(_through_halves(ours, *(_latents(half, rows) for half in inquiry.halves)))
    check.disjoint = bool(disjoint)
    for place, latent in enumerate(check.latents):
        latent.reproduces = float(np.mean([each.per_latent[place] for each in disjoint or found]))
        inquiry.evidence.blends[latent.index] = {
            check.latents[i].index for each in disjoint for i in _blended(each, place)
        }


def can_match(rows: int, latents: int) -> bool:
    return rows >= rows_needed(min(TOP, latents))


def _compare(check: Check, prefix: str, section: str, first: Subject, second: Subject, rows: Tensor) -> Overlap:
    """Add a section, and return how the two runs' training rows are related."""
    (shared, overlap), start = overlap_line(f"{prefix}.shared", section, first, second), len(check.lines) + 1
    check.lines.append(shared)
    if len(rows) < MIN_ROWS:
        check.lines.append(Line.unscored(f"{prefix}.strong", section, "strong MCC", len(rows), MIN_ROWS))
        return overlap
    items = second.data.items(rows)
    theirs = [second.top_latents(items), second.prior_latents(items)]
    has_baselines = first.training is not None and second.training is not None
    if not has_baselines:  # both would be fitted on this data, and agree for that reason alone
        theirs = [{"value": codes["value"]} for codes in theirs]
    add_agreement(check, prefix, section, first, first.data.items(rows), *theirs)
    if not has_baselines:
        check.lines[start].note = "No baselines: the training data of one of the runs was not found."
    for line in check.lines[start:] if overlap is Overlap.SAME else []:
        line.verdict = overlap.value
    return overlap


def _latents(other: Subject, rows: Tensor) -> Tensor:
    return other.trained.encode(other.data.take(rows))[:, : min(MAX_LISTED, max(TOP, other.settings.latents))]


def _through_halves(ours: Tensor, first: Tensor, second: Tensor) -> Agreement:
    """The run shares rows with each half, so a latent's two matches must also agree with each other."""
    one, two = mcc(ours, first), mcc(ours, second)
    between = abs(correlations(first.double().numpy(), second.double().numpy()))[one.matches, two.matches]
    one.per_latent = np.minimum.reduce([one.per_latent, two.per_latent, between])
    return one


def _blended(agreement: Agreement, place: int) -> list[int]:
    """This run's latents that correlate with this one's match in the other run."""
    match = agreement.matches[place]
    return [] if match < 0 else np.flatnonzero(abs(agreement.correlation[:, match]) >= BLENDS).tolist()
