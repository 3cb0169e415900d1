"""What a comparison trains: each model with each combination of the varied settings."""

import itertools
import re
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, in_prose, require_choice
from ivae_da.models import model_class
from ivae_da.models.choosing import as_flag
from ivae_da.settings import COMPARED_MODELS, MODELS, Choices, data_fields, settings_of, split_choices, with_preset

PCA = "pca"
USUAL_MINUTES = 1.0  # of each run, if no budget is given
BUDGET = {"steps", "minutes"}
MAX_NAME = 120  # characters in the name of a run's folder

Varied = Mapping[str, Sequence[Any]]  # the values that each varied setting takes


@dataclass
class Entry:
    """One model with one combination of settings. It is trained once for each seed.

    Attributes:
        settings: All that the user chose and that this model has, with the data options.
        varied: Those of them that are varied.
    """

    model: str
    settings: dict[str, Any]
    varied: dict[str, Any]

    @property
    def name(self) -> str:
        """A name for its files, such as "vae-family=laplace". Values that do not suit a file name get a checksum."""
        whole = "-".join([self.model, *(f"{name}={value}" for name, value in sorted(self.varied.items()))])
        safe = re.sub(r"[^a-z0-9_=+.,-]", "_", whole)[:MAX_NAME]
        return safe if safe == whole else f"{safe}-{zlib.crc32(whole.encode()):08x}"

    @property
    def options(self) -> dict[str, Any]:
        """Its data options."""
        return {name: value for name, value in self.settings.items() if name in data_fields()}

    def __str__(self) -> str:
        return " ".join([self.model, *(f"{as_flag(name)} {value}" for name, value in self.varied.items())])


def entries_of(models: Sequence[str] | None, vary: Varied, fixed: Choices, data: Dataset) -> list[Entry]:
    """Return an entry for each model and each combination. A model gets only the settings that it has.

    So a model that lacks a varied setting appears only once. A setting that no model has is refused.
    """
    if "seed" in vary:
        raise UserError("the seeds are varied by --seeds; drop --vary seed")
    if both := sorted(vary.keys() & fixed.keys()):
        raise UserError(f"{as_flag(both[0])} is both given and varied; drop one")
    if empty := [name for name, values in vary.items() if isinstance(values, str) or not len(values)]:
        raise UserError(f"give a list of values for {empty[0]}")
    given = {*fixed, *vary} - {"model"}
    vary, models = {name: values for name, values in vary.items() if name != "model"}, _models(models, vary, fixed)

    entries = {}
    for model, values in itertools.product(models, itertools.product(*vary.values())):
        chosen, options = split_choices({**fixed, **dict(zip(vary, values))})
        settings = {name: chosen[name] for name in _taken_by(model, data) if name in chosen} | options
        entry = Entry(model, settings, {name: settings[name] for name in vary if name in settings})
        entries[entry.name] = entry
    taken = {name for entry in entries.values() for name in entry.settings}
    if unused := sorted(given - taken - BUDGET - {"seed", "device"}):
        raise UserError(f"{as_flag(unused[0])} does not apply to {in_prose(models, 'or')}; drop it, or change --models")
    return list(entries.values())


def _models(models: Sequence[str] | None, vary: Varied, fixed: Choices) -> list[str]:
    """Return the models that were named. If none was, an ablation takes the first model that has all its settings."""
    one = with_preset(fixed).get("model")
    named = [list(names) for names in (models, vary.get("model"), [one] if one else None) if names]
    if len(named) > 1 and "preset" not in fixed:
        raise UserError("name the models once: with --model, --models or --vary model")
    if named:
        for model in named[0]:
            require_choice("model", model, [*MODELS, PCA])
        return named[0]
    if not vary:
        return list(COMPARED_MODELS)
    wanted = {*fixed, *vary} - data_fields().keys()
    return [next((model for model in MODELS if wanted <= set(settings_of(model))), "vae")]


def _taken_by(model: str, data: Dataset) -> Iterable[str]:
    """Return the names of the settings that a model takes here. A baseline that trains without views gets no policy."""
    if model == PCA:
        return ["latents"]
    left_out = {"model"} if model == "flow" else {"model", "preset"}
    is_trained_on_images = data.is_images and MODELS[model].settings.takes_steps
    if is_trained_on_images and model_class(model).defaults(data, {})["policy"] == "none":
        left_out.add("policy")
    return [name for name in settings_of(model) if name not in left_out]
