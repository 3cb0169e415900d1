"""Choose the model for a user who names none, and say why."""

from pkgutil import resolve_name
from typing import NamedTuple

from ivae_da.data.dataset import Dataset
from ivae_da.models.base import Model
from ivae_da.models.custom import Custom
from ivae_da.models.heuristics import is_shaded
from ivae_da.models.recipes import suggest
from ivae_da.settings import MODELS, Choices, settings_of

FEW_OUTLINES = 1000  # images of masks; from fewer, the features model finds better kinds than the shape model
BUDGET = {"steps", "minutes", "batch_size"}  # these never rule out a model, since a closed form keeps to any budget
NEUTRAL_SETTINGS = {"kinds", "seed", "part", "device", *BUDGET}  # these say nothing of the model that is wanted
SUBSTITUTES = ("vae", "shape")  # tried first, in this order, when the best model cannot do what was asked


class Choice(NamedTuple):
    """A model's name, and the reason for it, which completes the sentence "model: NAME, since ..."."""

    model: str
    reason: str


def model_class(name: str) -> type[Model]:
    """Return the class of the family `name`. Its module is imported only now, since some import slow libraries."""
    return resolve_name(MODELS[name].model)


def as_flag(setting: str) -> str:
    """Return a setting's name as the command line spells it."""
    return "--" + setting.replace("_", "-")


def choose_model(chosen: Choices, data: Dataset, custom: Custom) -> Choice:
    """Choose the model that is best for the data, or else the first one that takes all that the user asked for."""
    if "model" in chosen:
        return Choice(chosen["model"], "you chose it")
    if custom.backbone is not None:
        return Choice("features", "you gave a backbone")
    trained_parts = [name for name in custom.given if name != "augment"]
    if trained_parts:
        return Choice("vae", f"you gave your own {trained_parts[0]}")

    best = _best_for(data, has_training_choices=not chosen.keys() <= NEUTRAL_SETTINGS)
    refused = _refused_by(best.model, chosen, data, custom)
    if refused is None:
        return best
    reason = f"{best.reason}, but the {best.model} model takes no {refused}"
    for name in (*SUBSTITUTES, *MODELS):
        if _refused_by(name, chosen, data, custom) is None:
            return Choice(name, reason)
    return Choice(best.model, reason)  # no model will do, and this one's check then says why


def fallback_for(name: str, chosen: Choices) -> str | None:
    """Return the model to try when the default model `name` fails its own check, or None if the error should stand.

    The shape model asks much of the policy and of the number of latents. The VAE then takes over, unless the user
    asked for something that only the shape model has.
    """
    asks_for_shape = not chosen.keys() <= set(settings_of("vae")) or chosen.get("axes") == "local"
    return "vae" if name == "shape" and not asks_for_shape else None


def _best_for(data: Dataset, has_training_choices: bool) -> Choice:
    """Choose by the data. `has_training_choices` says whether the user has set anything of how the model trains."""
    if not data.is_images:
        return Choice("vae", "the items are vectors")
    recipe = suggest(data).recipe
    if recipe == "photographs" or is_shaded(data.examples()):
        return Choice("features", "the images are photographs or microscopy")
    if recipe == "masks" and len(data) < FEW_OUTLINES and not has_training_choices:
        return Choice("features", f"under {FEW_OUTLINES:,} outlines are too few for --model shape to learn their kinds")
    return Choice("shape", "the images are line art or masks")


def _refused_by(name: str, chosen: Choices, data: Dataset, custom: Custom) -> str | None:
    """Name the first thing that was asked for and that the family `name` does not take; None if it takes them all."""
    foreign = sorted(chosen.keys() - set(settings_of(name)) - BUDGET)
    if foreign:
        return as_flag(foreign[0])
    # The family's class is asked for last, and only where it matters, since that imports its module.
    if "axes" in chosen:
        methods = model_class(name).axes_methods
        if methods is not None and chosen["axes"] not in methods:
            return f"--axes {chosen['axes']}"
    has_custom_views = custom.augment is not None or data.a is not None or data.identities is not None
    if has_custom_views and not model_class(name).takes_custom_views:
        return "views of your own"
    return None
