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


def command(*words: object, **settings: Any) -> str:
    flags = []
    for name, value in settings.items():
        flag = name.replace("_", "-")
        if value is not None:
            flags.append(f"--{flag}" if value is True else f"--no-{flag}" if value is False else f"--{flag}={value}")
    quote = _quote_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(map(quote, ["ivae-da", *map(str, words), *flags]))


def _quote_for_windows(word: str) -> str:
    """Both of its shells take double quotes, and give commas and bars a meaning outside them."""
    quoted = subprocess.list2cmdline([word])
    return quoted if quoted.startswith('"') or re.fullmatch(r"[\w./\\:=+-]+", word) else f'"{quoted}"'


def unusual(settings: Record) -> dict[str, Any]:
    """Those that differ from a fixed default, or have none."""
    values = asdict(settings)
    return {spec.name: values[spec.name] for spec in fields(settings) if values[spec.name] != spec.default}


def reachable_data(record: RunRecord) -> str | None:
    """The run's data. For a file that is gone but is called after a named set, that set."""
    if record.data is None or record.data in NAMES or Path(record.data).exists():
        return record.data
    return Path(record.data).stem if Path(record.data).stem in NAMES else record.data


def data_settings(record: RunRecord) -> dict[str, Any]:
    """Its data, and how that is read."""
    if record.data is None:
        raise UserError("that run was trained on arrays in memory; save them as an .npz, and name that after --data")
    return {"data": reachable_data(record), **unusual(record.options)}


def training_command(data: str, options: Record, settings: Mapping[str, Any]) -> str:
    return command("train", data=data, **unusual(options), **settings)


def repeat_command(record: RunRecord, steps: int | None, items: int | None) -> tuple[str, list[str]]:
    """The command that trains the run again, and each way in which it differs."""
    data, differences = reachable_data(record), []
    # A chosen value may be the fixed default, and still differ from what the preset or the model would fill in.
    settings = unusual(record.config) | {name: getattr(record.config, name) for name in record.chosen}
    if data is None:
        differences.append("The run was trained on arrays in memory. Save them as an .npz, and name that after --data.")
    elif data != record.data:
        trained_on = f"{items:,} items in " if items else ""
        differences.append(
            f"The run was trained on {trained_on}{Path(record.data or '').name}, which is not here. This command "
            f"downloads all of {data} in its place. It trains on other rows, so its latents will not be equal."
        )
    elif data not in NAMES and not Path(data).exists():
        differences.append("The data is no longer in this place. Give its new one after --data.")
    elif data not in NAMES and not Path(shown(data)).exists():
        differences.append("This page names files without their folders. Add those, or run it where the files are.")
    if (minutes := record.settings().get("minutes")) is not None and steps is not None:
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


def read_settings(path: Path, model: str | None = None) -> dict[str, Any]:
    """Flat settings by name. `model` is the one that they are wanted for, if the user names it elsewhere."""
    try:
        text = decoded(path.read_bytes()).strip()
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
    reading = {**record["options"], "data": record.get("data")} | {
        name: config[name] for name in {"backbone"} & {*config}
    }
    return config | {name: absolute(each, folder) if isinstance(each, str) else each for name, each in reading.items()}


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    names = [name for name, _ in pairs]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UserError(f"{repeated[0]} is given twice")
    return dict(pairs)
