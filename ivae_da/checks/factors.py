"""Which latents follow what is known of the items: measurements, the augmentation's parameters, and true factors."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from torch import Tensor

from ivae_da.augment.term import DRAWS_OF
from ivae_da.checks.agreement import score_agreement
from ivae_da.checks.record import TRUTH, Line
from ivae_da.checks.subject import MAX_LISTED, Codes, Evidence, Inquiry, Result
from ivae_da.identify import intervals
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.identify.disentanglement import TITLES, all_scores
from ivae_da.identify.factors import MIN_VALUES, Association, FactorMatch, associate, image_factors, is_line_art
from ivae_da.models.summary import shows

Objection = Callable[[FactorMatch], str | None]  # gives the reason why a match should not name its latent, if any

AUGMENTED_ITEMS = 2000
FEW_AUGMENTED_ITEMS = 200  # for a model without a decoder, whose frozen backbone is slow
LINE_ART_ITEMS = 256  # enough to tell whether images are line art
# These parameters give only the strength or the seed of a random change, so no one latent could follow them.
UNSIGNED = ("noise", *DRAWS_OF, *DRAWS_OF.values())

DISENTANGLEMENT = "Disentanglement of the true factors"
MIN_ITEMS = 100  # for the scores of disentanglement
BATCHES = 4  # disjoint batches, whose scores give the interval
BATCH_SIZE = 400


def check_factors(inquiry: Inquiry) -> Result:
    """Find the latents that follow the user's measurements, those of the images, and the augmentation's parameters."""
    codes = inquiry.subject.top_latents(inquiry.items)
    result = Result()
    if inquiry.measured:
        factors = {name: values[inquiry.rows.numpy()] for name, values in inquiry.measured.items()}
        result += _match_factors(inquiry, "measured", "Your measurements", codes, factors)
    if inquiry.subject.data.is_images:
        result += _match_ink(inquiry, codes)
    return result + Result(_augmentation_lines(inquiry))


def _match_ink(inquiry: Inquiry, codes: Codes) -> Result:
    """Match the latents with measurements such as slant and thickness, within classes if there are labels."""
    y = inquiry.subject.data.y
    labels = None if y is None else y[inquiry.rows]
    section = "Measurements of ink" if labels is None else "Measurements of ink, within classes"
    has_ink = is_line_art(inquiry.items[:LINE_ART_ITEMS])

    def objection(match: FactorMatch) -> str | None:
        if not has_ink:
            return "these images are not line art"
        return None if shows(inquiry.model, match) else "its pictures do not change in that way"

    return _match_factors(inquiry, "factor", section, codes, image_factors(inquiry.items), labels, objection)


def _augmentation_lines(inquiry: Inquiry) -> list[Line]:
    """Match the augmentation's parameters with the latents' changes from items to their views. This names no latent."""
    subject = inquiry.subject
    policy = subject.pairs.policy
    items = inquiry.items[: AUGMENTED_ITEMS if "decoder" in subject.model.parts else FEW_AUGMENTED_ITEMS]
    drawn = policy.draw(len(items))
    varied = {name: values.numpy() for name, values in drawn.items() if values.std() > 0 and name not in UNSIGNED}
    if not varied:
        return []
    views = policy.apply(items, drawn)
    changes = {name: (encode(views) - encode(items))[:, :MAX_LISTED] for name, encode in subject.encoders().items()}
    return _match_factors(inquiry, "augmentation", "Augmentation, against a latent's change", changes, varied).lines


def _match_factors(
    inquiry: Inquiry,
    prefix: str,
    section: str,
    codes: Codes,
    factors: Mapping[str, np.ndarray],
    labels: Tensor | None = None,
    objection: Objection = lambda _: None,
) -> Result:
    """Return a line for each factor (N,), and the model's matches that have the evidence to name a latent.

    With `labels` (N,), latents and factors are compared within classes.
    """
    baselines = {name: associate(codes[name], factors, labels, shuffles=0) for name in ("pca", "untrained")}
    inactive = set(inquiry.listed) - set(inquiry.active)
    lines, matches = [], []
    for row, found in enumerate(associate(codes["value"], factors, labels)):
        too_few = found.items < MIN_VALUES
        key = f"{prefix}.{found.factor}"
        line = Line(key, section, found.factor, verdict_on(found), items=found.items, too_few=too_few)
        if not too_few and found.latent is not None:
            line.value = found.strength
            line.interval = intervals.of_correlation(found.strength, found.items)
            line.pca = baselines["pca"][row].strength
            line.untrained = baselines["untrained"][row].strength
        match = found.match
        if match:
            reason = "it is inactive" if match.latent in inactive else objection(match)
            if reason:
                line.verdict += f", but {reason}"
            else:
                matches.append(match)
        lines.append(line)
    return Result(lines, matches=matches)


def verdict_on(found: Association) -> str:
    """Say which latent follows a factor, if any does."""
    if found.items < MIN_VALUES:
        return "too few held-out values"
    if abs(found.scores).max() <= found.chance:
        return "unrelated"
    if found.latent is None or found.strength <= found.chance:
        return f"no latent left for it; nearest to latent {abs(found.scores).argmax() + 1}"
    return f"latent {found.latent + 1}" if found.match else f"latent {found.latent + 1}, weakly"


def check_truth(inquiry: Inquiry) -> Result | None:
    """Score the agreement with the true latents, where the data has them."""
    subject, rows = inquiry.subject, inquiry.rows
    data = subject.data
    if data.z is None or len(rows) < MIN_ROWS:
        return None
    truth = dict.fromkeys(subject.encoders(), data.z[rows, 0])  # the baselines are compared with the same truth
    views = data.items_of_true_latents(rows)
    result = score_agreement("truth", TRUTH, subject, views, truth, truth)
    strong = next(line for line in result.lines if line.key == "truth.strong")
    if strong.too_few:
        return result
    agreement = mcc(subject.top_latents(views)["value"], truth["value"])
    recovers = {
        index: float(score)
        for index, score, match in zip(inquiry.listed, agreement.per_latent, agreement.matches)
        if match >= 0
    }
    return replace(result, evidence=Evidence(recovers=recovers))


def check_disentanglement(inquiry: Inquiry) -> Result | None:
    """Compute the field's scores of disentanglement, and match latents with factors, where the data has true ones."""
    subject, rows = inquiry.subject, inquiry.rows
    data = subject.data
    if data.z is None or len(rows) < MIN_ITEMS or not data.z[rows, 0].std(0).any():
        return None
    truth = data.z[rows, 0]
    views = data.items_of_true_latents(rows)
    count = min(subject.settings.latents, MAX_LISTED)
    codes = {name: encode(views)[:, :count] for name, encode in subject.encoders().items()}
    lines = disentanglement_lines(codes, truth)
    names = data.z_names or [f"z{i + 1}" for i in range(truth.shape[1])]
    matched = _match_factors(inquiry, "true", "The true factors", codes, dict(zip(names, truth.T.numpy())))
    # A factor that has no name of its own gives none to a latent.
    return Result(lines + matched.lines, matches=matched.matches if data.z_names else [])


def disentanglement_lines(codes: Codes, truth: Tensor) -> list[Line]:
    """Return a line for each score of the latents against the true factors (N, m)."""
    scores = {name: all_scores(z, truth) for name, z in codes.items()}
    batches = _batch_scores(codes["value"], truth)
    lines = []
    for key, title in TITLES.items():
        if key not in scores["value"]:
            lines.append(Line(key, DISENTANGLEMENT, title, "does not apply to one factor"))
            continue
        columns = {name: by_key[key] for name, by_key in scores.items()}
        line = Line.scored(key, DISENTANGLEMENT, title, "", columns, items=len(truth))
        if len(batches) > 1 and all(key in batch for batch in batches):
            ends = intervals.of_mean([batch[key] for batch in batches], columns["value"])
            line.interval = [min(1.0, max(0.0, end)) for end in ends]
        lines.append(line.against_baseline())
    return lines


def _batch_scores(z: Tensor, truth: Tensor) -> list[dict[str, float]]:
    """Return the scores of a few disjoint batches, leaving out any in which no factor varies."""
    used = BATCHES * BATCH_SIZE
    batches = zip(z[:used].chunk(BATCHES), truth[:used].chunk(BATCHES))
    return [all_scores(latents, factors) for latents, factors in batches if factors.std(0).any()]
