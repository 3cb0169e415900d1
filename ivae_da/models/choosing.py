"""The model for a user who names none."""

from typing import NamedTuple

from ivae_da.data.dataset import Dataset
from ivae_da.models.custom import Custom
from ivae_da.models.heuristics import is_shaded
from ivae_da.models.recipes import suggest
from ivae_da.settings import MODELS, Choices, settings_of

FEW_OUTLINES = 1000
BUDGET = {"steps", "minutes", "batch_size"}  # which a model with a closed form always keeps to
ANY_MODELS = {"kinds", "seed", "part", "device", *BUDGET}  # settings that say nothing of the model that is wanted


class Choice(NamedTuple):
    model: str
    reason: str


def best_for(data: Dataset, is_open: bool) -> Choice:
    """`is_open` says that the user has set nothing of how it trains."""
    if not data.is_images:
        return Choice("vae", "the items are vectors")
    if (recipe := suggest(data).recipe) == "photographs" or is_shaded(data.examples()):
        return Choice("features", "the images are photographs or microscopy")
    if is_open and recipe == "masks" and len(data) < FEW_OUTLINES:
        return Choice("features", f"under {FEW_OUTLINES:,} outlines are too few for --model shape to learn their kinds")
    return Choice("shape", "the images are line art or masks")


def choose_model(chosen: Choices, data: Dataset, own: Custom) -> Choice:
    """The best for the data, unless it lacks something that the user has asked for. Then the first that has it all."""
    if "model" in chosen:
        return Choice(chosen["model"], "you chose it")
    if own.backbone is not None:
        return Choice("features", "you gave a backbone")
    if parts := [name for name in own.given if name != "augment"]:
        return Choice("vae", f"you gave your own {parts[0]}")
    best = best_for(data, chosen.keys() <= ANY_MODELS)
    if not (lacking := _lacking(best.model, chosen, data, own)):
        return best
    able = (name for name in ("vae", "shape", *MODELS) if not _lacking(name, chosen, data, own))
    return Choice(next(able, best.model), f"{best.reason}, but the {best.model} model takes no {lacking}")


def _lacking(model: str, chosen: Choices, data: Dataset, own: Custom) -> str | None:
    if foreign := sorted(chosen.keys() - set(settings_of(model)) - BUDGET):
        return f"--{foreign[0].replace('_', '-')}"
    axes = {"features": ("pairs", "raw"), "vae": ("principal", "common", "likelihood", "pairs", "raw")}.get(model)
    if axes and chosen.get("axes", "raw") not in axes:
        return f"--axes {chosen['axes']}"
    has_own_views = own.augment is not None or data.a is not None or data.identities is not None
    return "views but a policy's" if model in ("shape", "equivariant") and has_own_views else None
