"""Scores against the true latents or factors, where the data has them."""

from torch import Tensor

from ivae_da.checks.agreement import add_agreement
from ivae_da.checks.factors import add_matches
from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import MAX_LISTED, Inquiry
from ivae_da.identify import intervals
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.identify.disentanglement import TITLES, all_scores

SECTION = "Disentanglement of the true factors"
MIN_ITEMS = 100
BATCHES, BATCH = 4, 400


def check_truth(inquiry: Inquiry, check: Check) -> None:
    """Agreement with the true latents, where the data has them."""
    subject, data, rows = inquiry.subject, inquiry.subject.data, inquiry.rows
    if data.z is None or len(rows) < MIN_ROWS:
        return
    truth = dict.fromkeys(subject.encoders(), data.z[rows, 0])
    views = data.seen_in_truth(rows)
    add_agreement(check, "truth", "Against the true latents", subject, views, truth, truth)
    if check["truth.strong"].value is not None:
        agreement = mcc(subject.top_latents(views)["value"], truth["value"])
        for latent, score, match in zip(check.latents, agreement.per_latent, agreement.matches):
            latent.recovers = float(score) if match >= 0 else None


def check_disentanglement(inquiry: Inquiry, check: Check) -> None:
    """The field's scores, where the data has true factors."""
    subject, data, rows = inquiry.subject, inquiry.subject.data, inquiry.rows
    if data.z is None or len(rows) < MIN_ITEMS or not data.z[rows, 0].std(0).any():
        return
    truth, views = data.z[rows, 0], data.seen_in_truth(rows)
    count = min(subject.settings.latents, MAX_LISTED)
    codes = {name: encode(views)[:, :count] for name, encode in subject.encoders().items()}
    scores = {name: all_scores(z, truth) for name, z in codes.items()}
    batches = _batch_scores(codes["value"], truth)
    for key, title in TITLES.items():
        if key not in scores["value"]:
            check.lines.append(Line(key, SECTION, title, "does not apply to one factor"))
            continue
        columns = {name: each[key] for name, each in scores.items()}
        verdict = "above PCA" if columns["value"] > columns["pca"] else "not above PCA"
        line = Line.scored(key, SECTION, title, verdict, columns, items=len(rows))
        if len(batches) > 1 and all(key in batch for batch in batches):
            ends = intervals.of_mean([batch[key] for batch in batches], columns["value"])
            line.interval = [min(1.0, max(0.0, end)) for end in ends]
        check.lines.append(line)
    names = data.z_names or [f"z{i + 1}" for i in range(truth.shape[1])]
    matches = add_matches(inquiry, check, "true", "The true factors", codes, dict(zip(names, truth.T.numpy())))
    if data.z_names:
        check.name_latents(matches)


def _batch_scores(z: Tensor, truth: Tensor) -> list[dict[str, float]]:
    """The scores of a few disjoint batches, whose spread gives the interval."""
    batches = zip(z[: BATCHES * BATCH].chunk(BATCHES), truth[: BATCHES * BATCH].chunk(BATCHES))
    return [all_scores(codes, factors) for codes, factors in batches if factors.std(0).any()]
