"""Did it train? The errors beside PCA's, and what they say."""

from dataclasses import dataclass

from torch import Tensor

from ivae_da.checks.record import Answers, Check, Line
from ivae_da.checks.subject import Inquiry, Subject
from ivae_da.data.dataset import Dataset
from ivae_da.identify import intervals
from ivae_da.identify.pca import ONE, SCORED, baseline_pca, squared_errors
from ivae_da.models.base import Model, needs
from ivae_da.models.latents import MEASURED

LEAST_EXPLAINED = 0.02
VECTOR_SLACK = 0.05  # of the variance; on linear data nothing beats PCA
MAX_OVERFIT = 3.0
MAX_STRANGENESS = 3.0
NEGLIGIBLE = 0.02  # of the variance


@needs("decoder")
def check_reconstruction(inquiry: Inquiry, check: Check) -> None:
    """The held-out error, beside PCA's with as many components."""
    subject, items = inquiry.subject, inquiry.items[:SCORED]
    size, count = subject.pca.directions.shape
    squares = {
        "value": subject.model.errors(items, count),
        "pca": subject.pca.errors(items),
        "untrained": subject.untrained.errors(items, count),
    }
    errors = {name: float(each.mean()) for name, each in squares.items()}
    is_clear = intervals.of_mean(squares["value"] - squares["pca"])[1] < 0
    verdict = "better than PCA" if is_clear else "not clearly better than PCA"
    verdict = verdict if errors["value"] < errors["pca"] else "no better than PCA"
    note = f"Through the top {count} latents or components."
    if count == size:
        verdict, note = "no comparison", "With as many components as values, PCA is exact."
    if subject.model.invertible:
        note += " With all its latents a flow inverts exactly."
    if subject.training is None:
        note += " The run's own data was not found, so the baselines are fitted on this data's training rows."
    rest = {"note": note, "items": len(items), "interval": intervals.of_mean(squares["value"])}
    check.lines.append(
        Line.scored("reconstruction", "Reconstruction", "held-out mean squared error", verdict, errors, **rest)
    )


@dataclass
class Errors:
    """Mean squared errors, as shares of the variance. `chance` is the share that random directions would leave."""

    held_out: float
    training: float
    pca: float
    chance: float


def check_training(inquiry: Inquiry, check: Check) -> None:
    """It is judged on the run's own data wherever that can be found."""
    subject = inquiry.subject
    unlike = _unlike(inquiry)
    if unlike and subject.training is None:
        words = f"Poorly, for this data, which is unlike the training data: {unlike}."
        check.summary = Answers("poorly", ["unlike_data"], words)
        return
    errors = _measure(subject, subject.data if subject.training is None else subject.training)
    if collapse := _collapse(inquiry.model, errors):
        check.summary = Answers("no", ["collapse"], f"No. {collapse}")
        check.conclusion = f"The model did not train, so its ranks are an arbitrary network's. {check.conclusion}"
        inquiry.evidence.collapsed = True
        return
    problems = _shortcomings(errors, subject.data.is_images) if errors else {}
    sentences = ["Poorly." if problems else "Yes.", _in_words(errors), *problems.values()]
    check.summary = Answers("poorly" if problems else "yes", list(problems), " ".join(sentences))
    if unlike:
        check.summary.problems.append("unlike_data")
        check.summary.training += f" But {check.data} is unlike the training data: {unlike}."


@needs("decoder")
def _measure(subject: Subject, data: Dataset) -> Errors:
    """Vectors count each column by its own spread, so that units do not matter."""
    model, size, count = subject.model, *subject.pca.directions.shape
    held_out, trained_on = (data.items(model.rows(data, split, SCORED)) for split in ("test", "train"))
    unit = ONE if data.is_images else trained_on.std(0).where(trained_on.std(0) > 0, 1)
    pca = subject.pca if data.is_images else baseline_pca(data, count, unit)
    variance = max(float(squared_errors(trained_on.mean(0, keepdim=True), held_out, unit).mean()), 1e-30)
    return Errors(
        held_out=float(model.errors(held_out, count, unit).mean()) / variance,
        training=float(model.errors(trained_on, count, unit).mean()) / variance,
        pca=float(pca.errors(held_out / unit).mean()) / variance,
        chance=1 - min(count / size, 0.5) if data.is_images else 1.0,
    )


def _in_words(errors: Errors | None) -> str:
    if errors is None:
        return "Some latents stand above their noise. Without a decoder, that is all that can be judged here."
    return f"It explains {max(0, 1 - errors.held_out):.0%} of the held-out variance, and PCA {1 - errors.pca:.0%}."


def _collapse(model: Model, errors: Errors | None) -> str | None:
    outcome = model.summary.outcome
    if model.settings.takes_steps and model.settings.steps == 0:
        return "It took no steps."
    if errors and min(errors.pca, errors.held_out) > errors.chance - LEAST_EXPLAINED:
        return "It collapsed, and PCA finds nothing either: the held-out items look like noise."
    # Such a flow loses nothing. Its top latents alone may still draw little, which counts as worse than PCA.
    keeps_all = model.invertible and model.latents.in_code.all()
    if (outcome and outcome.collapsed) or (errors and errors.held_out > 1 - LEAST_EXPLAINED and not keeps_all):
        return "It collapsed: its reconstructions are no better than one average item for all."
    if not model.latents.informative[model.latents.role != MEASURED].any():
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
    subject, items = inquiry.subject, inquiry.items[:SCORED]
    if subject.training is not None and subject.training.fingerprint == subject.data.fingerprint:
        return None
    return subject.run.record.preprocessing.difference(items) or _larger_error(subject, items)


@needs("decoder")
def _larger_error(subject: Subject, items: Tensor) -> str | None:
    model, outcome, own = subject.model, subject.model.summary.outcome, subject.training
    count, usual = (outcome.count, outcome.error) if outcome else (len(subject.pca.stds), None)
    if own is not None:
        usual = float(model.errors(own.items(own.pick("test", len(items) + 100)), count).mean())
    found = float(model.errors(items, count).mean())
    if usual and found > max(MAX_STRANGENESS * usual, NEGLIGIBLE * float(items.var(0).mean())):
        return f"its error is {found / usual:.1f} times that of the run's own held-out items"
    return None
