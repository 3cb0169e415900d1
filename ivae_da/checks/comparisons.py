"""Agreement with other runs."""

import numpy as np

from ivae_da.checks.agreement import add_agreement
from ivae_da.checks.findings import AGAINST, Check
from ivae_da.checks.subject import Inquiry
from ivae_da.identify.agreement import MIN_ROWS


def applies(inquiry: Inquiry) -> bool:
    return bool(inquiry.others) and len(inquiry.rows) >= MIN_ROWS


def add(inquiry: Inquiry, check: Check) -> None:
    subject, scores = inquiry.subject, []
    for number, other in enumerate(inquiry.others, 1):
        items, first_line = other.data.items(inquiry.rows), len(check.lines)
        theirs = [other.top_latents(items), other.prior_latents(items)]
        has_baselines = subject.training is not None and other.training is not None
        if not has_baselines:  # both would be fitted on this data, and agree for that reason alone
            theirs = [{"value": codes["value"]} for codes in theirs]
        section = f"Against {other.name}"
        scores.append(add_agreement(check, f"{AGAINST}{number}", section, subject, inquiry.items, *theirs).per_latent)
        if not has_baselines:
            check.lines[first_line].note = "No baselines: the training data of one of the runs was not found."
    for latent, score in zip(check.latents, np.mean(scores, 0)):
        latent.reproduces = float(score)
    check.conclusion += " Agreement between runs shows stability and nothing more: compare it with PCA's."
