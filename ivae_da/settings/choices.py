"""What a user chose: some of the settings, by name, each checked on its own."""

from collections.abc import Mapping
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from ivae_da.errors import UserError, require_choice
from ivae_da.settings.data import DataOptions
from ivae_da.settings.fields import require_valid, setting_type
from ivae_da.settings.models import DEFAULT_MODEL, MODELS, PRESETS, parse_part

Choices = Mapping[str, Any]


def model_fields() -> dict[str, Field]:
    """The settings of all the models together."""
    return {spec.name: spec for entry in MODELS.values() for spec in fields(entry.settings)}


def data_fields() -> dict[str, Field]:
    return {spec.name: spec for spec in fields(DataOptions)}


def split_choices(given: Choices) -> tuple[dict[str, Any], dict[str, Any]]:
    """Sort one flat mapping into the model's choices and the data's. None stands for no choice."""
    known = model_fields() | data_fields()
    chosen = {}
    for name, value in given.items():
        require_choice("setting", name, known)
        if value is not None:
            chosen[name] = _plain(known[name], value)
            require_valid(known[name], chosen[name])
    if {"steps", "minutes"} <= chosen.keys():
        raise UserError("give steps or minutes, not both")
    if "part" in chosen:
        parse_part(chosen["part"])
    options = {name: chosen.pop(name) for name in data_fields() if name in chosen}
    DataOptions(**options)
    return chosen, options


def split_data_choices(given: Choices) -> dict[str, Any]:
    """The same, where only data options belong."""
    for name in given:
        require_choice("data option", name, data_fields())
    return split_choices(given)[1]


def with_preset(chosen: Choices) -> dict[str, Any]:
    """The choices, on top of their preset's and the default model."""
    return {"model": DEFAULT_MODEL, **PRESETS.get(chosen.get("preset", ""), {}), **chosen}


def settings_of(model: str) -> list[str]:
    return [spec.name for spec in fields(MODELS[model].settings)]


def _plain(spec: Field, value: Any) -> Any:
    """Paths, pairs and NumPy numbers, as the text or number that a flag would give."""
    name, value = spec.name, value.item() if getattr(value, "ndim", None) == 0 else value
    if name == "image_size" or setting_type(spec) is int:
        value = list(map(_whole, value)) if name == "image_size" and isinstance(value, tuple | list) else _whole(value)
    if isinstance(value, Path) or (name == "image_size" and isinstance(value, int | float)):
        return str(value)
    if name in ("image_size", "pixel_range") and isinstance(value, tuple | list):
        return ("x" if name == "image_size" else ":").join(map(str, value))
    if name == "keys" and isinstance(value, Mapping):
        return ",".join(f"{role}={key or ''}" for role, key in value.items())
    return (
        ",".join(map(str, value))
        if name in ("columns", "channels", "groups") and isinstance(value, tuple | list)
        else value
    )


def _whole(value: Any) -> Any:
    """Some tools write every number of a JSON file with a point."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
