"""Agreement with the true latents, where the data has them."""

from ivae_da.checks.agreement import add_agreement
from ivae_da.checks.findings import Check
from ivae_da.checks.subject import Inquiry
from ivae_da.data import as_float
from ivae_da.identify.agreement import MIN_ROWS, mcc


def applies(inquiry: Inquiry) -> bool:
    return inquiry.subject.data.z is not None and len(inquiry.rows) >= MIN_ROWS


def add(inquiry: Inquiry, check: Check) -> None:
    subject, data, rows = inquiry.subject, inquiry.subject.data, inquiry.rows
    assert data.z is not None
    truth = dict.fromkeys(subject.encoders(), data.z[rows, 0])
    views = inquiry.items if data.a is None else as_float(data.a[rows, 0])
    add_agreement(check, "truth", "Against the true latents", subject, views, truth, truth)
    if check["truth.strong"].value is not None:
        agreement = mcc(subject.top_latents(views)["value"], truth["value"])
        for latent, score, match in zip(check.latents, agreement.per_latent, agreement.matches):
            latent.recovers = float(score) if match >= 0 else None
