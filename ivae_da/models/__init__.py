"""The families of models, a file for each. `base` says what a model is, and `new_model` makes the one asked for."""

from dataclasses import replace
from typing import Any

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, in_prose
from ivae_da.models.backbones import module_checksum
from ivae_da.models.base import Model
from ivae_da.models.choosing import BUDGET, as_flag, choose_model, fallback_for, model_class
from ivae_da.models.custom import Custom
from ivae_da.models.recipes import MIN_HELD_OUT, MIN_TRAINED, most_steps
from ivae_da.settings import CUSTOM_BACKBONE, MODELS, Choices, settings_of, with_preset


def image_size_for(chosen: Choices, data: Dataset, custom: Custom) -> str | None:
    """Return the size to which the chosen model brings these images, or None if they can stay as they are."""
    chosen = with_preset(chosen)
    family = model_class(choose_model(chosen, data, custom).model)
    return family.image_size(data.shape, chosen)


def new_model(chosen: Choices, data: Dataset, custom: Custom = Custom()) -> Model:  # noqa: B008
    """Make the model that the user chose, or the one that suits the data. It is checked, and not yet initialised.

    Each setting comes from the user's choices, or else from their preset, or else from the model's defaults.
    """
    _require_enough_items(data)
    chosen = with_preset(chosen)
    if custom.backbone is not None:
        chosen |= {"backbone": CUSTOM_BACKBONE, "backbone_sha256": module_checksum(custom.backbone)}
    name = choose_model(chosen, data, custom).model
    if "model" in chosen:
        return _checked_model(name, chosen, data, custom)

    # The user named no model, so settings that do not suit our choice are not their mistake.
    chosen = _without_needless_budget(name, chosen, data)
    try:
        return _checked_model(name, chosen, data, custom)
    except UserError:
        fallback = fallback_for(name, chosen)
        if fallback is None:
            raise
    return _checked_model(fallback, chosen, data, custom)


def _require_enough_items(data: Dataset) -> None:
    if len(data.train) < MIN_TRAINED or len(data.test) < MIN_HELD_OUT:
        raise UserError(
            f"{data.origin}: {len(data.train)} items to train on and {len(data.test)} held out are too few; "
            f"it takes at least {MIN_TRAINED} and {MIN_HELD_OUT}"
        )
    data.require_variety("train")


def _without_needless_budget(name: str, chosen: dict[str, Any], data: Dataset) -> dict[str, Any]:
    """Drop any budget if the model takes no steps, and add a note that says so to the data's notes."""
    budget = sorted(chosen.keys() & BUDGET)
    if not budget or MODELS[name].settings.takes_steps:
        return chosen
    flags = in_prose([as_flag(setting) for setting in budget])
    data.notes.append(f"the {name} model is fitted in one pass and needs no {flags}; --model vae trains a network")
    return {setting: value for setting, value in chosen.items() if setting not in BUDGET}


def _checked_model(name: str, asked: Choices, data: Dataset, custom: Custom) -> Model:
    """Make a model of the family `name` with every setting filled in, or raise `UserError` if it cannot work."""
    chosen = {**asked, "model": name}
    foreign = sorted(chosen.keys() - set(settings_of(name)))
    if foreign:
        raise UserError(f"--model {name} has no setting {foreign[0]}; drop it, or choose another model")
    family = model_class(name)
    if custom.loss is not None and not family.takes_custom_loss:
        raise UserError(f"--model {name} takes no loss of your own; drop it, or choose another model")
    has_custom_views = custom.augment is not None or data.a is not None
    if has_custom_views:
        chosen.setdefault("policy", "none")
        if chosen["policy"] != "none":
            raise UserError("the views come from `a` or from your own augment, so a policy has no use; drop one")

    settings = MODELS[name].settings(**_all_settings(family, chosen, data, custom))
    model = family(settings, data.preprocessing(), data.classes, custom)
    model.check(data, has_custom_views)
    fetched = model.fetched_defaults(data, chosen)
    model.settings = replace(model.settings, **{key: value for key, value in fetched.items() if key not in chosen})
    return model


def _all_settings(family: type[Model], chosen: Choices, data: Dataset, custom: Custom) -> dict[str, Any]:
    """Lay the user's choices over the family's defaults, after suiting those to the data and the custom parts."""
    values = family.defaults(data, chosen)
    if custom.prior is not None and values["axes"] == "likelihood":  # those axes would replace the user's prior
        values["axes"] = "raw"
    if data.identities is not None:  # the items of one identity are the pairs
        values |= {"policy": "none", "axes": "pairs"}
    values |= chosen
    if "minutes" in chosen:
        values["steps"] = None
    elif "steps" in values and "steps" not in chosen:
        values["steps"] = min(values["steps"], most_steps(data, values["batch_size"]))
    return values
