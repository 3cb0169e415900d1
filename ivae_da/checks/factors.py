"""Which latents follow the user's measurements, the images' own, and the augmentation's parameters."""

from collections.abc import Callable, Mapping

import numpy as np
from torch import Tensor

from ivae_da.augment.term import MODE_DRAWS
from ivae_da.checks.findings import Check, Line
from ivae_da.checks.subject import MAX_LISTED, Codes, Inquiry
from ivae_da.identify import intervals
from ivae_da.identify.association import MIN_VALUES, Association, associate
from ivae_da.identify.factors import FactorMatch, image_factors
from ivae_da.identify.ink import is_line_art
from ivae_da.runs.summary import EXAMINED

Objection = Callable[[FactorMatch], str | None]  # why a match should not name its latent

AUGMENTED = 2000
UNSIGNED = ("noise", "elastic", MODE_DRAWS)  # no one latent could follow these


def check_factors(inquiry: Inquiry, check: Check) -> None:
    """Which latents follow the user's measurements, the images' own, and the augmentation's parameters."""
    subject, rows, items = inquiry.subject, inquiry.rows, inquiry.items
    data, policy, clean = subject.data, subject.pairs.policy, subject.top_latents(items)
    if inquiry.measured:
        factors = {name: values[rows.numpy()] for name, values in inquiry.measured.items()}
        check.name_latents(add_matches(inquiry, check, "measured", "Your measurements", clean, factors))
    if data.is_images:
        labels = None if data.y is None else data.y[rows]
        section = "Measurements of ink" + ("" if labels is None else ", within classes")
        found = add_matches(
            inquiry, check, "factor", section, clean, image_factors(items), labels, _ink_objection(inquiry)
        )
        check.name_latents(found)
    items = items[:AUGMENTED]
    drawn = policy.draw(len(items))
    if varied := {name: values.numpy() for name, values in drawn.items() if values.std() > 0 and name not in UNSIGNED}:
        views = policy.apply(items, drawn)
        changes = {name: (encode(views) - encode(items))[:, :MAX_LISTED] for name, encode in subject.encoders().items()}
        add_matches(inquiry, check, "augmentation", "Augmentation, against a latent's change", changes, varied)


def _ink_objection(inquiry: Inquiry) -> Objection:
    if not is_line_art(inquiry.items[:EXAMINED]):
        return lambda _: "these images are not line art"
    decode = inquiry.subject.trained.decode
    return lambda match: None if inquiry.summary.shows(match, decode) else "its pictures change in another way"


def add_matches(
    inquiry: Inquiry,
    check: Check,
    prefix: str,
    section: str,
    codes: Codes,
    factors: Mapping[str, np.ndarray],
    labels: Tensor | None = None,
    objection: Objection = lambda _: None,
) -> list[FactorMatch]:
    """Add a line for each factor, and return the model's matches that have the evidence for a name."""
    baselines = {name: associate(z, factors, labels, shuffles=0) for name, z in codes.items() if name != "value"}
    matches, inactive = [], [latent.index for latent in check.latents if not inquiry.evidence.is_active(latent)]
    for row, found in enumerate(associate(codes["value"], factors, labels)):
        line = Line(
            f"{prefix}.{found.factor}",
            section,
            found.factor,
            _verdict(found),
            items=found.items,
            too_few=found.items < MIN_VALUES,
        )
        if found.items >= MIN_VALUES and found.latent is not None:
            line.value, line.interval = found.strength, intervals.of_correlation(found.strength, found.items)
            line.pca, line.untrained = (baselines[name][row].strength for name in ("pca", "untrained"))
        if match := found.match:
            reason = "it is inactive" if match.latent in inactive else objection(match)
            if reason:
                line.verdict += f", but {reason}"
            else:
                matches.append(match)
        check.lines.append(line)
    return matches


def _verdict(found: Association) -> str:
    if found.items < MIN_VALUES:
        return "too few held-out values"
    if abs(found.scores).max() <= found.chance:
        return "unrelated"
    if found.latent is None or found.strength <= found.chance:
        return f"no latent left for it; nearest to latent {abs(found.scores).argmax() + 1}"
    return f"latent {found.latent + 1}" + ("" if found.match else ", weakly")
