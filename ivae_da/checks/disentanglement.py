"""The field's scores, where the data has true factors."""

from ivae_da.checks.factors import add_matches
from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import MAX_LISTED, Inquiry
from ivae_da.data import as_float
from ivae_da.identify.disentanglement import TITLES, all_scores

SECTION = "Disentanglement of the true factors"
MIN_ITEMS = 100


def applies(inquiry: Inquiry) -> bool:
    z = inquiry.subject.data.z
    return z is not None and len(inquiry.rows) >= MIN_ITEMS and bool(z[inquiry.rows, 0].std(0).any())


def add(inquiry: Inquiry, check: Check) -> None:
    subject, data, rows = inquiry.subject, inquiry.subject.data, inquiry.rows
    assert data.z is not None
    truth, views = data.z[rows, 0], inquiry.items if data.a is None else as_float(data.a[rows, 0])
    count = min(subject.settings.latents, MAX_LISTED)
    codes = {name: encode(views)[:, :count] for name, encode in subject.encoders().items()}
    scores = {name: all_scores(z, truth) for name, z in codes.items()}
    for key, title in TITLES.items():
        columns = {name: each[key] for name, each in scores.items()}
        verdict = "above PCA" if columns["value"] > columns["pca"] else "not above PCA"
        check.lines.append(Line.scored(key, SECTION, title, verdict, columns))
    names = data.z_names or [f"z{i + 1}" for i in range(truth.shape[1])]
    matches = add_matches(check, "true", "The true factors", codes, dict(zip(names, truth.T.numpy())))
    if data.z_names:
        check.name_latents(matches)
