"""Training past a finished run's end. The run as it was stays whole, in RUN/earlier/step-N."""

import filecmp
import shutil
from pathlib import Path
from typing import Any

from ivae_da.files import atomic_write
from ivae_da.runs.folder import RunFolder
from ivae_da.settings.models import Settings


def is_spent(state: dict[str, Any], settings: Settings) -> bool:
    """Whether a checkpoint has used up this budget."""
    if settings.minutes is None:
        return state["step"] >= (settings.steps or 0)
    return state["seconds"] >= 60 * settings.minutes


def kept_copy(folder: RunFolder) -> RunFolder | None:
    """The earlier run that has the folder's present weights, which means that further training is under way."""
    for path in folder.earlier.glob("step-*") if folder.weights.exists() else []:
        copy = RunFolder(path)
        if copy.config.exists() and filecmp.cmp(copy.weights, folder.weights, shallow=False):
            return copy
    return None


def keep_copy(folder: RunFolder, step: int) -> None:
    if folder.weights.exists() and kept_copy(folder) is None:
        for file in (folder.weights, folder.checkpoint, folder.config):  # the last one marks a whole copy
            with file.open("rb") as source, atomic_write(folder.earlier / f"step-{step}" / file.name) as target:
                shutil.copyfileobj(source, target)


def retire(folder: RunFolder) -> Path | None:
    """Move all that describes the present weights to their copy, before new weights replace them."""
    if (copy := kept_copy(folder)) is None:
        return None
    for path in (
        *folder.path.glob("check*.json"),
        folder.names,
        folder.timing,
        folder.halves,
        folder.path / "report.html",
    ):
        if path.exists():
            shutil.rmtree(copy.path / path.name, ignore_errors=True)
            path.replace(copy.path / path.name)
    if not copy.figures.exists() and folder.figures.exists():
        folder.figures.replace(copy.figures)
        folder.figures.mkdir()
        if (copy.figures / "preview.png").exists():
            shutil.copy(copy.figures / "preview.png", folder.figures)
    return copy.path
