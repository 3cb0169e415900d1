"""The held-out error, beside PCA's with as many components."""

from ivae_da.checks import intervals
from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import Inquiry

ITEMS = 2000


def applies(inquiry: Inquiry) -> bool:
    return True


def add(inquiry: Inquiry, check: Check) -> None:
    subject, items = inquiry.subject, inquiry.items[:ITEMS]
    size, count = subject.pca.directions.shape
    rebuilt = {
        "value": subject.trained.reconstruct(items, count),
        "pca": subject.pca.decode(subject.pca.encode(items)),
        "untrained": subject.untrained.reconstruct(items, count),
    }
    squares = {name: (each.flatten(1) - items.flatten(1)).square().mean(1) for name, each in rebuilt.items()}
    errors = {name: float(each.mean()) for name, each in squares.items()}
    verdict = "better than PCA" if errors["value"] < errors["pca"] else "no better than PCA"
    note = f"Through the top {count} latents or components."
    if count == size:
        verdict, note = "no comparison", "With as many components as values, PCA is exact."
    if subject.trained.model.invertible:
        note += " With all its latents a flow inverts exactly."
    if subject.training is None:
        note += " The run's own data was not found, so the baselines are fitted on this data's training rows."
    rest = {"note": note, "items": len(items), "interval": intervals.of_mean(squares["value"])}
    check.lines.append(
        Line.scored("reconstruction", "Reconstruction", "held-out mean squared error", verdict, errors, **rest)
    )
