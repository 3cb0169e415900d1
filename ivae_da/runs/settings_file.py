"""Settings from a TOML or JSON file, or from a run's config.json."""

import json
import tomllib
from pathlib import Path
from typing import Any

from ivae_da.errors import UserError
from ivae_da.runs.migrations import migrate
from ivae_da.runs.record import FORMAT
from ivae_da.settings.choices import settings_of, split_choices
from ivae_da.system.files import text_encoding
from ivae_da.system.places import absolute


def read_settings(path: Path, model: str | None = None) -> dict[str, Any]:
    """Flat settings by name. `model` is the one that they are wanted for, if the user names it elsewhere."""
    try:
        text = path.read_text(text_encoding(path)).strip()
        is_json = path.suffix.lower() == ".json" or text.startswith("{")
        content = json.loads(text, object_pairs_hook=_unique) if is_json else tomllib.loads(text)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    except ValueError as error:
        raise UserError(f"{path}: not valid TOML or JSON ({error}); mend that place") from error
    if not isinstance(content, dict):
        raise UserError(f'{path}: must hold settings by name, as in {{"steps": 1000}}')
    try:
        if "format" in content and all(isinstance(content.get(key), dict) for key in ("config", "options")):
            content = _of_a_run(content, model, path.parent)
        settings = _unique([(name.replace("-", "_"), value) for name, value in content.items()])
        split_choices({name: value for name, value in settings.items() if name not in ("data", "out")})
        if not all(isinstance(settings.get(name), str | None) and settings.get(name) != "" for name in ("data", "out")):
            raise UserError("data and out must be names or paths")
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return {name: value for name, value in settings.items() if value is not None}


def _of_a_run(content: dict[str, Any], model: str | None, folder: Path) -> dict[str, Any]:
    """All of a run's settings; but for another model only those that the user chose, and that it has."""
    try:
        if content["format"] > FORMAT:
            raise UserError(
                f"it has format {content['format']}, and this release reads up to {FORMAT}; upgrade ivae_da"
            )
        record = migrate(content)
        config = record["config"]
        if model not in (None, config["model"]):
            config = {name: config[name] for name in record["chosen"] if name in settings_of(model)}
    except (KeyError, TypeError) as error:
        raise UserError(f"it is not a whole config.json ({error!r}); restore it from a copy") from error
    reading = {**record["options"], "data": record.get("data")}
    return config | {name: absolute(each, folder) if isinstance(each, str) else each for name, each in reading.items()}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{repeated[0]} is given twice")
    return dict(pairs)
