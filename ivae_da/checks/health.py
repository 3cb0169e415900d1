"""Answer "Did it train?" from the model's errors of reconstruction, beside those of PCA."""

from dataclasses import dataclass

from torch import Tensor

from ivae_da.checks.record import Answers, Line
from ivae_da.checks.subject import Evidence, Inquiry, Result, Subject
from ivae_da.data.dataset import Dataset
from ivae_da.identify import intervals
from ivae_da.identify.pca import ONE, SCORED_ITEMS, baseline_pca, squared_errors
from ivae_da.models.base import Model
from ivae_da.models.latent_model import needs
from ivae_da.models.latents import MEASURED

# These three are shares of the held-out variance.
MIN_EXPLAINED = 0.02  # a model that explains less has collapsed
VECTOR_SLACK = 0.05  # by which a model of vectors may trail PCA, since on linear data nothing beats PCA
NEGLIGIBLE = 0.02  # an error this small is no problem, however many times another error it is

MAX_OVERFIT = 3.0  # the held-out items' error, over that of the training items
MAX_STRANGENESS = 3.0  # the error on other data, over that on the run's own held-out items


@needs("decoder")
def check_reconstruction(inquiry: Inquiry) -> Result:
    """Compare the held-out error with that of PCA with as many components, item by item."""
    subject = inquiry.subject
    items = inquiry.items[:SCORED_ITEMS]
    values, count = subject.pca.directions.shape
    per_item = {
        "value": subject.model.errors(items, count),
        "pca": subject.pca.errors(items),
        "untrained": subject.untrained.errors(items, count),
    }
    means = {name: float(errors.mean()) for name, errors in per_item.items()}
    _, highest_difference = intervals.of_mean(per_item["value"] - per_item["pca"])

    note = f"Items are rebuilt from the top {count} latents or components."
    if count == values:
        verdict = "no comparison"
        note = "With as many components as an item has values, PCA is exact."
    elif means["value"] < means["pca"]:
        verdict = "better than PCA" if highest_difference < 0 else "not clearly better than PCA"
    else:
        verdict = "no better than PCA"
    if subject.model.invertible:
        note += " With all its latents a flow inverts exactly."
    if subject.training is None:
        note += " The run's own data was not found, so the baselines are fitted on this data's training rows."
    line = Line.scored(
        "reconstruction",
        "Reconstruction",
        "held-out mean squared error",
        verdict,
        means,
        note=note,
        items=len(items),
        interval=intervals.of_mean(per_item["value"]),
    )
    return Result([line])


@dataclass
class Errors:
    """Mean squared errors, as shares of the held-out variance.

    Attributes:
        held_out: The model's error on held-out items, as `training` is its error on training items.
        pca: PCA's error on the held-out items.
        chance: The error that as many random directions would leave.
    """

    held_out: float
    training: float
    pca: float
    chance: float


def check_training(inquiry: Inquiry) -> Result:
    """Judge whether the model trained. That is judged on the run's own data, wherever it can be found."""
    subject = inquiry.subject
    difference = _difference_from_training_data(inquiry)
    if difference and subject.training is None:
        words = f"Poorly, for this data, which is unlike the training data: {difference}."
        return Result(summary=Answers("poorly", ["unlike_data"], words))

    errors = _measure(subject, subject.data if subject.training is None else subject.training)
    collapse = _collapse(inquiry.model, errors)
    if collapse:
        return Result(summary=Answers("no", ["collapse"], f"No. {collapse}"), evidence=Evidence(collapsed=True))

    problems = _shortcomings(errors, subject.data.is_images) if errors else {}
    trained = "poorly" if problems else "yes"
    if difference:  # which is a fault of the data, and so leaves `trained` as it is
        problems["unlike_data"] = f"But {subject.data.name} is unlike the training data: {difference}."
    words = " ".join([f"{trained.capitalize()}.", _in_words(errors), *problems.values()])
    return Result(summary=Answers(trained, list(problems), words))


@needs("decoder")
def _measure(subject: Subject, data: Dataset) -> Errors:
    """Measure the errors on this data. Each column of vectors counts by its own spread, so that units do not matter."""
    model = subject.model
    values, count = subject.pca.directions.shape
    held_out = data.items(model.rows(data, "test", SCORED_ITEMS))
    trained_on = data.items(model.rows(data, "train", SCORED_ITEMS))
    if data.is_images:
        unit = ONE
        pca = subject.pca
        chance = 1 - min(count / values, 0.5)
    else:
        stds = trained_on.std(0)
        unit = stds.where(stds > 0, 1)
        pca = baseline_pca(data, count, unit)
        chance = 1.0
    variance = max(float(squared_errors(trained_on.mean(0, keepdim=True), held_out, unit).mean()), 1e-30)
    return Errors(
        held_out=float(model.errors(held_out, count, unit).mean()) / variance,
        training=float(model.errors(trained_on, count, unit).mean()) / variance,
        pca=float(pca.errors(held_out / unit).mean()) / variance,
        chance=chance,
    )


def _in_words(errors: Errors | None) -> str:
    if errors is None:
        return "Some latents vary more than noise would. The fit redraws nothing, so it has no error to judge."
    explained = max(0, 1 - errors.held_out)
    return f"The model explains {explained:.0%} of the held-out variance, and PCA explains {1 - errors.pca:.0%}."


def _collapse(model: Model, errors: Errors | None) -> str | None:
    """Say in what way the model learned nothing, or return None if it learned something."""
    if model.settings.takes_steps and model.settings.steps == 0:
        return "It took no steps."
    if errors and min(errors.pca, errors.held_out) > errors.chance - MIN_EXPLAINED:
        return "It collapsed, and PCA finds nothing either: the held-out items look like noise."
    outcome, table = model.summary.outcome, model.latents
    was_stopped = outcome is not None and outcome.collapsed
    explains_nothing = errors is not None and errors.held_out > 1 - MIN_EXPLAINED
    # Such a flow loses nothing. Its top latents alone may still draw little, which counts as worse than PCA.
    keeps_all = model.invertible and table.in_code.all()
    if was_stopped or (explains_nothing and not keeps_all):
        return "It collapsed: its reconstructions are no better than drawing the average item every time."
    if not table.informative[table.role != MEASURED].any():
        return "It collapsed: no latent stands above its noise floor."
    return None


def _shortcomings(errors: Errors, is_images: bool) -> dict[str, str]:
    """Return a sentence for each problem of a model that has not collapsed, by the problem's name."""
    problems = {}
    slack = 0 if is_images else VECTOR_SLACK
    if errors.held_out > errors.pca + slack:
        problems["worse_than_pca"] = "So it rebuilds items less well than PCA does with as many components."
    if errors.held_out > max(MAX_OVERFIT * errors.training, NEGLIGIBLE):
        ratio = errors.held_out / max(errors.training, 1e-6)
        problems["overfitting"] = (
            f"It is overfitting: held-out items have {ratio:.1f} times the error of training ones."
        )
    return problems


def _difference_from_training_data(inquiry: Inquiry) -> str | None:
    """Say in what way the checked data differs from the run's own, if it plainly does."""
    subject = inquiry.subject
    items = inquiry.items[:SCORED_ITEMS]
    if subject.training is not None and subject.training.fingerprint == subject.data.fingerprint:
        return None
    return subject.run.record.preprocessing.difference(items) or _larger_error(subject, items)


@needs("decoder")
def _larger_error(subject: Subject, items: Tensor) -> str | None:
    """Say how much larger the error is on these items than on the run's own held-out ones, if it is far larger."""
    model, training = subject.model, subject.training
    outcome = model.summary.outcome
    count = outcome.count if outcome else len(subject.pca.stds)
    usual = outcome.error if outcome else None
    if training is not None:
        # A hundred more than were given, so that the usual error is well known even beside a few items.
        own_items = training.items(training.pick("test", len(items) + 100))
        usual = float(model.errors(own_items, count).mean())
    found = float(model.errors(items, count).mean())
    if usual and found > max(MAX_STRANGENESS * usual, NEGLIGIBLE * float(items.var(0).mean())):
        return f"its error is {found / usual:.1f} times that of the run's own held-out items"
    return None
