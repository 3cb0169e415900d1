"""The models, a file for each. `base` says what one is, and `new_model` makes the one that the user asks for."""

from pkgutil import resolve_name

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError
from ivae_da.models.base import Model
from ivae_da.models.own import Own
from ivae_da.models.recipes import most_steps
from ivae_da.settings import MODELS, Choices, settings_of, with_preset

MIN_TRAINED = 4


def model_class(name: str) -> type[Model]:
    return resolve_name(MODELS[name].model)


def new_model(chosen: Choices, data: Dataset, own: Own = Own()) -> Model:  # noqa: B008
    """Checked, and not yet initialised. The model's defaults lie under the preset, and that under the choices."""
    if len(data.train) < MIN_TRAINED or len(data.test) < 2:
        raise UserError(
            f"{data.origin}: {len(data.train)} items to train on and {len(data.test)} held out are too few; "
            f"it takes at least {MIN_TRAINED} and 2"
        )
    data.require_variety("train")
    chosen, own_views = with_preset(chosen), own.augment is not None or data.a is not None
    name = chosen["model"]
    if foreign := sorted(chosen.keys() - set(settings_of(name))):
        raise UserError(f"--model {name} has no setting {foreign[0]}; drop it, or choose another model")
    if own_views and chosen.setdefault("policy", "none") != "none":
        raise UserError("the views come from `a` or from your own augment, so a policy has no use; drop one")
    values = model_class(name).defaults(data, chosen)
    if own.prior is not None and values["axes"] == "likelihood":  # which would put a prior of ours in its place
        values["axes"] = "raw"
    values |= chosen
    if "minutes" in chosen:
        values["steps"] = None
    elif "steps" not in chosen:
        values["steps"] = min(values["steps"], most_steps(data, values["batch_size"]))
    model = model_class(name)(MODELS[name].settings(**values), data.preprocessing(), data.classes, own)
    model.check(data, own_views)
    return model
