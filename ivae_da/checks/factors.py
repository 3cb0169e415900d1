"""Which latents follow the user's measurements, the images' own, and the augmentation's parameters."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor

from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import MAX_LISTED, Codes, Inquiry
from ivae_da.identify.factors import STRONG, FactorMatch, image_factors, match_factors


def applies(inquiry: Inquiry) -> bool:
    return True


def add(inquiry: Inquiry, check: Check) -> None:
    subject, rows, items = inquiry.subject, inquiry.rows, inquiry.items
    data, policy, clean = subject.data, subject.pairs.policy, subject.top_latents(items)
    if inquiry.measured:
        factors = {name: values[rows.numpy()] for name, values in inquiry.measured.items()}
        check.name_latents(add_matches(check, "measured", "Your measurements", clean, factors))
    if data.is_images:
        labels = None if data.y is None else data.y[rows]
        section = "Image factors" + ("" if labels is None else ", within classes")
        check.name_latents(add_matches(check, "factor", section, clean, image_factors(items), labels))
    drawn = policy.draw(len(rows))
    if varied := {name: values.numpy() for name, values in drawn.items() if values.std() > 0 and name != "noise"}:
        views = policy.apply(items, drawn)
        changes = {name: (encode(views) - encode(items))[:, :MAX_LISTED] for name, encode in subject.encoders().items()}
        add_matches(check, "augmentation", "Augmentation, against a latent's change", changes, varied)


def add_matches(
    check: Check,
    prefix: str,
    section: str,
    codes: Codes,
    factors: Mapping[str, np.ndarray],
    labels: Tensor | None = None,
) -> list[FactorMatch]:
    """Add a line for each factor, and return the model's matches."""
    found = {name: {match.factor: match for match in match_factors(z, factors, labels)} for name, z in codes.items()}
    for factor in factors:
        scores = {name: abs(matches[factor].correlation) for name, matches in found.items() if factor in matches}
        match = found["value"].get(factor)
        verdict = "no latent left for it" if match is None else f"latent {match.latent + 1}"
        if match is not None and abs(match.correlation) < STRONG:
            verdict += ", weakly"
        check.lines.append(Line.scored(f"{prefix}.{factor}", section, factor, verdict, scores))
    return list(found["value"].values())
