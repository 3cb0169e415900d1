"""From what the user chose to a builder whose settings are complete and can work."""

from torch import nn

from ivae_da.data import Dataset
from ivae_da.errors import UserError
from ivae_da.models.builder import Builder, builder_class
from ivae_da.models.defaults import most_steps
from ivae_da.settings.choices import Choices, settings_of, with_preset
from ivae_da.settings.models import MODELS

MIN_ROWS = 4


def resolve(
    chosen: Choices,
    data: Dataset,
    own_augment: bool = False,
    encoder: nn.Module | None = None,
    decoder: nn.Module | None = None,
) -> Builder:
    """The model's defaults lie under the preset, and that under the user's choices."""
    if len(data.train) < MIN_ROWS or len(data.test) < 2:
        raise UserError(
            f"{data.origin}: {len(data.train)} items to train on and {len(data.test)} held out are too few; "
            f"it takes at least {MIN_ROWS} and 2"
        )
    chosen, own_views = with_preset(chosen), own_augment or data.a is not None
    model = chosen["model"]
    if foreign := sorted(chosen.keys() - set(settings_of(model))):
        raise UserError(f"--model {model} has no setting {foreign[0]}; drop it, or choose another model")
    if own_views and chosen.setdefault("policy", "none") != "none":
        raise UserError("the views come from `a` or from your own augment, so a policy has no use; drop one")
    kind = builder_class(model)
    values = {**kind.defaults(data, chosen), **chosen}
    if "minutes" in chosen:
        values["steps"] = None
    elif "steps" not in chosen:
        values["steps"] = min(values["steps"], most_steps(data, values["batch_size"]))
    builder = kind(MODELS[model].settings(**values), data.preprocessing(), data.classes, encoder, decoder)
    builder.check(data, own_views)
    return builder
