"""Which latents follow what is known of the items: measurements, the augmentation's parameters, and true factors."""

from collections.abc import Callable, Mapping

import numpy as np
from torch import Tensor

from ivae_da.augment.term import DRAWS_OF
from ivae_da.checks.comparisons import add_agreement
from ivae_da.checks.record import Check, Line
from ivae_da.checks.subject import MAX_LISTED, Codes, Inquiry
from ivae_da.identify import intervals
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.identify.disentanglement import TITLES, all_scores
from ivae_da.identify.factors import MIN_VALUES, Association, FactorMatch, associate, image_factors, is_line_art
from ivae_da.models.summary import shows

Objection = Callable[[FactorMatch], str | None]  # why a match should not name its latent

AUGMENTED, FEW_AUGMENTED = 2000, 200  # a frozen backbone is slow
UNSIGNED = ("noise", *DRAWS_OF, *DRAWS_OF.values())  # no one latent could follow these

SECTION = "Disentanglement of the true factors"
MIN_ITEMS = 100
BATCHES, BATCH = 4, 400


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
    items = items[: AUGMENTED if "decoder" in subject.model.parts else FEW_AUGMENTED]
    drawn = policy.draw(len(items))
    if varied := {name: values.numpy() for name, values in drawn.items() if values.std() > 0 and name not in UNSIGNED}:
        views = policy.apply(items, drawn)
        changes = {name: (encode(views) - encode(items))[:, :MAX_LISTED] for name, encode in subject.encoders().items()}
        add_matches(inquiry, check, "augmentation", "Augmentation, against a latent's change", changes, varied)


def _ink_objection(inquiry: Inquiry) -> Objection:
    if not is_line_art(inquiry.items[:256]):
        return lambda _: "these images are not line art"
    return lambda match: None if shows(inquiry.model, match) else "its pictures do not change in that way"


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
        line = Line.scored(key, SECTION, title, "", columns, items=len(rows))
        if len(batches) > 1 and all(key in batch for batch in batches):
            ends = intervals.of_mean([batch[key] for batch in batches], columns["value"])
            line.interval = [min(1.0, max(0.0, end)) for end in ends]
        check.lines.append(line.against_pca())
    names = data.z_names or [f"z{i + 1}" for i in range(truth.shape[1])]
    matches = add_matches(inquiry, check, "true", "The true factors", codes, dict(zip(names, truth.T.numpy())))
    if data.z_names:
        check.name_latents(matches)


def _batch_scores(z: Tensor, truth: Tensor) -> list[dict[str, float]]:
    """The scores of a few disjoint batches, whose spread gives the interval."""
    batches = zip(z[: BATCHES * BATCH].chunk(BATCHES), truth[: BATCHES * BATCH].chunk(BATCHES))
    return [all_scores(codes, factors) for codes, factors in batches if factors.std(0).any()]
