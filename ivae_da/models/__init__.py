"""The models, a file for each. `base` says what one is, and `new_model` makes the one that the user asks for."""

from dataclasses import replace
from pkgutil import resolve_name

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, in_prose
from ivae_da.models.backbones import module_checksum
from ivae_da.models.base import Model
from ivae_da.models.choosing import BUDGET, choose_model
from ivae_da.models.custom import Custom
from ivae_da.models.recipes import most_steps
from ivae_da.settings import MODELS, OWN_BACKBONE, Choices, settings_of, with_preset

MIN_TRAINED = 4


def model_class(name: str) -> type[Model]:
    return resolve_name(MODELS[name].model)


def image_size_for(chosen: Choices, data: Dataset, custom: Custom) -> str | None:
    """Return the size to which the chosen model brings these images, or None if they can stay as they are."""
    chosen = with_preset(chosen)
    family = model_class(choose_model(chosen, data, custom).model)
    return family.image_size(data.shape, chosen)


def new_model(chosen: Choices, data: Dataset, own: Custom = Custom()) -> Model:  # noqa: B008
    """Checked, and not yet initialised. The model's defaults lie under the preset, and that under the choices."""
    if len(data.train) < MIN_TRAINED or len(data.test) < 2:
        raise UserError(
            f"{data.origin}: {len(data.train)} items to train on and {len(data.test)} held out are too few; "
            f"it takes at least {MIN_TRAINED} and 2"
        )
    data.require_variety("train")
    chosen = with_preset(chosen)
    if own.backbone is not None:
        chosen |= {"backbone": OWN_BACKBONE, "backbone_sha256": module_checksum(own.backbone)}
    name = choose_model(chosen, data, own).model
    if name == "features" and "model" not in chosen and (budget := sorted(chosen.keys() & BUDGET)):
        flags = in_prose([f"--{key.replace('_', '-')}" for key in budget])
        data.notes.append(
            f"the features model is fitted in one pass and needs no {flags}; --model vae trains a network"
        )
        chosen = {key: value for key, value in chosen.items() if key not in BUDGET}
    if name == "shape" and "model" not in chosen:  # which asks much of a policy and of the number of latents
        try:
            return _checked(name, chosen, data, own)
        except UserError:
            if chosen.keys() - set(settings_of("vae")) or chosen.get("axes") == "local":
                raise
            name = "vae"
    return _checked(name, chosen, data, own)


def _checked(name: str, asked: Choices, data: Dataset, own: Custom) -> Model:
    chosen, own_views = {**asked, "model": name}, own.augment is not None or data.a is not None
    if foreign := sorted(chosen.keys() - set(settings_of(name))):
        raise UserError(f"--model {name} has no setting {foreign[0]}; drop it, or choose another model")
    if name == "features" and (
        own.loss is not None or (chosen.get("backbone") == OWN_BACKBONE) != ("backbone" in own.given)
    ):
        raise UserError("--model features takes no loss, and a backbone of your own only as a module in Python")
    if own_views and chosen.setdefault("policy", "none") != "none":
        raise UserError("the views come from `a` or from your own augment, so a policy has no use; drop one")
    values = model_class(name).defaults(data, chosen)
    if own.prior is not None and values["axes"] == "likelihood":  # which would put a prior of ours in its place
        values["axes"] = "raw"
    values |= ({} if data.identities is None else {"policy": "none", "axes": "pairs"}) | chosen
    if "minutes" in chosen:
        values["steps"] = None
    elif "steps" not in chosen and "steps" in values:
        values["steps"] = min(values["steps"], most_steps(data, values["batch_size"]))
    model = model_class(name)(MODELS[name].settings(**values), data.preprocessing(), data.classes, own)
    model.check(data, own_views)
    fetched = {key: each for key, each in model.fetched_defaults(data, chosen).items() if key not in chosen}
    model.settings = replace(model.settings, **fetched)
    return model
