"""Command lines that work when they are pasted."""

import re
import shlex
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ivae_da.data.readers.named import NAMES
from ivae_da.runs.record import RunRecord
from ivae_da.settings.fields import Record
from ivae_da.system.places import shown, without_whole_paths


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


def training_command(data: str, options: Record, settings: Mapping[str, Any]) -> str:
    return command("train", data=data, **unusual(options), **settings)


def repeat_command(record: RunRecord, steps: int | None, items: int | None) -> tuple[str, list[str]]:
    """The command that trains the run again, and each way in which it differs."""
    data, settings, differences = reachable_data(record), unusual(record.config), []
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
    if record.config.minutes is not None and steps is not None:
        settings |= {"minutes": None, "steps": steps}
        differences.append(
            f"The run was given {record.config.minutes:g} minutes. This command takes the same number of steps on any "
            "machine, and lowers the learning rate by the step and not by the clock."
        )
    if record.init:
        settings["init"] = record.init
    elif record.ancestors:
        differences.append("The run started from the weights of another, which had no folder.")
    if record.own:
        differences.append(f"The run had your own {' and '.join(record.own)}, which only `fit` in Python can take.")
    return without_whole_paths(training_command(data or "YOUR_DATA", record.options, settings)), differences
