"""Did it train? It is judged on the run's own data wherever that can be found."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ivae_da.checks.findings import Answers, Check
from ivae_da.checks.subject import Inquiry, Subject
from ivae_da.data import Dataset
from ivae_da.identify.pca import PCA

ITEMS, FITTED = 2000, 10_000
LEAST_EXPLAINED = 0.02
VECTOR_SLACK = 0.05  # of the variance; on linear data nothing beats PCA
MAX_OVERFIT = 3.0
MAX_STRANGENESS = 3.0
NEGLIGIBLE = 0.02  # of the variance


@dataclass
class Errors:
    """Mean squared errors, as shares of the variance. `chance` is the share that random directions would leave."""

    held_out: float
    training: float
    pca: float
    chance: float


def applies(inquiry: Inquiry) -> bool:
    return True


def add(inquiry: Inquiry, check: Check) -> None:
    subject = inquiry.subject
    unlike = _unlike(inquiry)
    if unlike and subject.training is None:
        words = f"Poorly, for this data, which is unlike the training data: {unlike}."
        check.summary = Answers("poorly", ["unlike_data"], words)
        return
    errors = _measure(subject, subject.data if subject.training is None else subject.training)
    if collapse := _collapse(inquiry, errors):
        check.summary = Answers("no", ["collapse"], f"No. {collapse}")
        check.conclusion = f"The model did not train, so its ranks are an arbitrary network's. {check.conclusion}"
        for latent in check.latents:
            latent.status = "inactive"
        return
    problems = _shortcomings(errors, subject.data.is_images)
    sentences = ["Poorly." if problems else "Yes.", _in_words(errors), *problems.values()]
    check.summary = Answers("poorly" if problems else "yes", list(problems), " ".join(sentences))
    if unlike:
        check.summary.problems.append("unlike_data")
        check.summary.training += f" But {check.data} is unlike the training data: {unlike}."


def _measure(subject: Subject, data: Dataset) -> Errors:
    """Vectors count each column by its own spread, so that units do not matter."""
    model, size, count = subject.trained, *subject.pca.directions.shape
    held_out, trained_on = (data.items(data.pick(split, model.row_budget(ITEMS))) for split in ("test", "train"))
    pca, unit = subject.pca, torch.ones(())
    if not data.is_images:
        fitted = data.items(data.pick("train", FITTED))
        unit = fitted.std(0).where(fitted.std(0) > 0, 1)
        pca = PCA.fit(fitted / unit, count)

    def error(rebuilt: Tensor, items: Tensor) -> float:
        return float(((rebuilt.flatten(1) - items.flatten(1)) / unit).square().mean())

    variance = max(error(trained_on.mean(0, keepdim=True), held_out), 1e-30)
    return Errors(
        held_out=error(model.reconstruct(held_out, count), held_out) / variance,
        training=error(model.reconstruct(trained_on, count), trained_on) / variance,
        pca=error(pca.decode(pca.encode(held_out / unit)) * unit, held_out) / variance,
        chance=1 - min(count / size, 0.5) if data.is_images else 1.0,
    )


def _in_words(errors: Errors) -> str:
    return f"It explains {1 - errors.held_out:.0%} of the held-out variance, and PCA {1 - errors.pca:.0%}."


def _collapse(inquiry: Inquiry, errors: Errors) -> str | None:
    outcome = inquiry.summary.outcome
    if inquiry.subject.settings.steps == 0:
        return "It took no steps."
    if errors.pca > errors.chance - LEAST_EXPLAINED and errors.held_out > errors.chance - LEAST_EXPLAINED:
        return "It collapsed, and PCA finds nothing either: the held-out items look like noise."
    if (outcome and outcome.collapsed) or errors.held_out > 1 - LEAST_EXPLAINED:
        return "It collapsed: its reconstructions are no better than one average item for all."
    if not inquiry.summary.informative.any():
        return "It collapsed: no latent stands above its noise floor."
    return None


def _shortcomings(errors: Errors, is_images: bool) -> dict[str, str]:
    problems = {}
    if errors.held_out > errors.pca + (0 if is_images else VECTOR_SLACK):
        problems["worse_than_pca"] = "So its error is above PCA's with as many components."
    if errors.held_out > max(MAX_OVERFIT * errors.training, NEGLIGIBLE):
        ratio = errors.held_out / max(errors.training, 1e-6)
        problems["overfitting"] = (
            f"It is overfitting: held-out items have {ratio:.1f} times the error of training ones."
        )
    return problems


def _unlike(inquiry: Inquiry) -> str | None:
    """In what way the checked data differs from the run's own, if it plainly does."""
    subject, outcome, items = inquiry.subject, inquiry.summary.outcome, inquiry.items[:ITEMS]
    if subject.training is not None and subject.training.fingerprint == subject.data.fingerprint:
        return None
    if difference := subject.preprocessing.difference(items):
        return difference
    count = outcome.count if outcome else len(subject.pca.stds)

    def error(each: Tensor) -> float:
        return float((subject.trained.reconstruct(each, count) - each).square().mean())

    usual = outcome.error if outcome else None
    if subject.training is not None:
        usual = error(subject.training.items(subject.training.pick("test", len(items) + 100)))
    if usual and (found := error(items)) > max(MAX_STRANGENESS * usual, NEGLIGIBLE * float(items.var(0).mean())):
        return f"its error is {found / usual:.1f} times that of the run's own held-out items"
    return None
