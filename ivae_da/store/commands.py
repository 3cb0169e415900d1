"""A run's settings as a command line that works when it is pasted, and settings from a file."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ivae_da.data.readers.named import NAMES
from ivae_da.errors import UserError
from ivae_da.files import absolute, decoded, shown, without_whole_paths
from ivae_da.settings import Record, settings_of, split_choices
from ivae_da.store.migrations import migrate
from ivae_da.store.record import FORMAT, RunRecord

NOT_SETTINGS = ("data", "out")  # a file of settings may name these too


def command(*words: object, **settings: Any) -> str:
    """Return `ivae-da` with these words, and a flag for each setting that is not None, quoted for the user's shell."""
    flags = [_flag(name, value) for name, value in settings.items() if value is not None]
    quote = _quote_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(map(quote, ["ivae-da", *map(str, words), *flags]))


def _flag(name: str, value: object) -> str:
    flag = name.replace("_", "-")
    if value is True:
        return f"--{flag}"
    if value is False:
        return f"--no-{flag}"
    return f"--{flag}={value}"


def _quote_for_windows(word: str) -> str:
    """Quote a word for cmd and PowerShell. Both take double quotes, and give commas and bars a meaning outside them."""
    quoted = subprocess.list2cmdline([word])
    is_safe = quoted.startswith('"') or re.fullmatch(r"[\w./\\:=+-]+", word)
    return quoted if is_safe else f'"{quoted}"'


def unusual(settings: Record) -> dict[str, Any]:
    """Return the settings that differ from their fixed default, or that have none."""
    values = asdict(settings)
    return {spec.name: values[spec.name] for spec in fields(settings) if values[spec.name] != spec.default}


def reachable_data(record: RunRecord) -> str | None:
    """Return the name or path of the run's data. A file that is gone gives way to the named set that it is called."""
    if record.data is None or record.data in NAMES or Path(record.data).exists():
        return record.data
    stem = Path(record.data).stem
    return stem if stem in NAMES else record.data


def data_settings(record: RunRecord) -> dict[str, Any]:
    """Return the run's data and the options that it is read with, as keywords of `fit`."""
    if record.data is None:
        raise UserError("that run was trained on arrays in memory; save them as an .npz, and name that after --data")
    return {"data": reachable_data(record), **unusual(record.options)}


def training_command(data: str, options: Record, settings: Mapping[str, Any]) -> str:
    """Return the command that trains on `data` with these data options and settings."""
    return command("train", data=data, **unusual(options), **settings)


def repeat_command(record: RunRecord, steps: int | None, items: int | None) -> tuple[str, list[str]]:
    """Return the command that trains the run again, and a sentence for each way in which its result would differ.

    `steps` and `items` are how many the run was trained for and on, if that is known.
    """
    data = reachable_data(record)
    # A chosen value may be the fixed default, and still differ from what the preset or the model would fill in.
    settings = unusual(record.config) | {name: getattr(record.config, name) for name in record.chosen}
    differences = _differences_of_data(record, data, items)
    minutes = record.settings().get("minutes")
    if minutes is not None and steps is not None:
        settings |= {"minutes": None, "steps": steps}
        differences.append(
            f"The run was given {minutes:g} minutes. This command takes the same number of steps on any "
            "machine, and lowers the learning rate by the step and not by the clock."
        )
    if record.init:
        settings["init"] = record.init
    elif record.ancestors:
        differences.append("The run started from the weights of another, which had no folder.")
    if record.own:
        differences.append(f"The run had your own {' and '.join(record.own)}, which only `fit` in Python can take.")
    return without_whole_paths(training_command(data or "YOUR_DATA", record.options, settings)), differences


def _differences_of_data(record: RunRecord, data: str | None, items: int | None) -> list[str]:
    """Say why a command that names `data` may not find the items that the run was trained on."""
    if data is None:
        return ["The run was trained on arrays in memory. Save them as an .npz, and name that after --data."]
    if data != record.data:
        trained_on = f"{items:,} items in " if items else ""
        return [
            f"The run was trained on {trained_on}{Path(record.data or '').name}, which is not here. This command "
            f"downloads all of {data} in its place. It trains on other rows, so its latents will not be equal."
        ]
    if data not in NAMES and not Path(data).exists():
        return ["The data is no longer in this place. Give its new one after --data."]
    if data not in NAMES and not Path(shown(data)).exists():
        return ["This page names files without their folders. Add those, or run it where the files are."]
    return []


def read_settings(path: Path, model: str | None = None) -> dict[str, Any]:
    """Read settings from a TOML or JSON file, or from a run's `config.json`, as keywords of `fit`.

    Arguments:
        path: The file. Its names may have hyphens, as the flags do, or underscores.
        model: The model that the settings are wanted for. If a run had another model, only the settings that its user
            chose, and that this model has, are taken.
    """
    content = _read_toml_or_json(path)
    try:
        is_of_a_run = "format" in content and all(isinstance(content.get(key), dict) for key in ("config", "options"))
        if is_of_a_run:
            content = _settings_of_run(content, model, path.parent)
        settings = _without_repeats([(name.replace("-", "_"), value) for name, value in content.items()])
        _require_valid(settings)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    return {name: value for name, value in settings.items() if value is not None}


def _read_toml_or_json(path: Path) -> dict[str, Any]:
    try:
        text = decoded(path.read_bytes()).strip()
        is_json = path.suffix.lower() == ".json" or text.startswith("{")
        content = json.loads(text, object_pairs_hook=_without_repeats) if is_json else tomllib.loads(text)
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}); check the path") from error
    except ValueError as error:
        raise UserError(f"{path}: not valid TOML or JSON ({error}); mend that place") from error
    if not isinstance(content, dict):
        raise UserError(f'{path}: must hold settings by name, as in {{"steps": 1000}}')
    return content


def _require_valid(settings: dict[str, Any]) -> None:
    split_choices({name: value for name, value in settings.items() if name not in NOT_SETTINGS})
    for name in NOT_SETTINGS:
        value = settings.get(name)
        if value == "" or not isinstance(value, str | None):
            raise UserError("data and out must be names or paths")


def _settings_of_run(content: dict[str, Any], model: str | None, folder: Path) -> dict[str, Any]:
    """Flatten the content of the `config.json` in `folder`, and make its paths absolute."""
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
    may_be_paths = {**record["options"], "data": record.get("data")}
    if "backbone" in config:
        may_be_paths["backbone"] = config["backbone"]
    return config | {
        name: absolute(value, folder) if isinstance(value, str) else value for name, value in may_be_paths.items()
    }


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs as a dictionary, and refuse a name that is given twice."""
    names = [name for name, _ in pairs]
    for name in names:
        if names.count(name) > 1:
            raise UserError(f"{name} is given twice")
    return dict(pairs)
