"""Keeping a finished run as it was, in RUN/earlier/step-N, when it is trained beyond its end.

That takes two stages, so that the run stays usable if the further training stops. Before the first new step,
`keep_earlier_run` copies the weights. Only when new weights are about to replace them does `retire_results` move the
checks, names and figures that describe the old ones.
"""

import filecmp
import shutil
from pathlib import Path

from ivae_da.errors import UserError
from ivae_da.files import atomic_write
from ivae_da.store.folder import SEEN_FILE, RunFolder


def keep_earlier_run(folder: RunFolder, step: int) -> None:
    """Copy the run that ended at `step`. If its weights were lost, move away the results that described them."""
    copy = RunFolder(folder.earlier / f"step-{step}")
    if has_whole_weights(folder):
        if copy_of_present_weights(folder) is None:
            for file in (folder.weights, folder.checkpoint):
                with file.open("rb") as source, atomic_write(copy.path / file.name) as target:
                    shutil.copyfileobj(source, target)
            copy.write_record(folder.read_record())  # last, since it marks a whole copy
    elif folder.kept_files():  # a run that never finished has no results
        _move_results(folder, copy)


def retire_results(folder: RunFolder) -> Path | None:
    """Move all that describes the present weights to their copy, and return its path. Return None if they have none."""
    copy = copy_of_present_weights(folder)
    if copy is None:
        return None
    _move_results(folder, copy)
    return copy.path


def has_whole_weights(folder: RunFolder) -> bool:
    """Return whether the folder has a weights file that is not damaged."""
    try:
        folder.read_tensors()
    except UserError:
        return False
    return True


def copy_of_present_weights(folder: RunFolder) -> RunFolder | None:
    """Return the earlier run that has the folder's present weights. There is one only during further training."""
    if not folder.weights.exists():
        return None
    for path in folder.earlier.glob("step-*"):
        copy = RunFolder(path)
        if copy.config.exists() and filecmp.cmp(copy.weights, folder.weights, shallow=False):
            return copy
    return None


def _move_results(folder: RunFolder, copy: RunFolder) -> None:
    """Move the results and the figures to the copy. The hashes and the preview describe the data, and so remain."""
    copy.path.mkdir(parents=True, exist_ok=True)
    names = {path.relative_to(folder.path).parts[0] for path in folder.kept_files()} - {SEEN_FILE}
    results = [folder.path / name for name in names]
    for path in (*results, folder.kinds_table, folder.timing, folder.halves, folder.report):
        if path.exists():
            shutil.rmtree(copy.path / path.name, ignore_errors=True)
            path.replace(copy.path / path.name)
    if folder.figures.exists() and not copy.figures.exists():
        folder.figures.replace(copy.figures)
        folder.figures.mkdir()
        preview = copy.figures / "preview.png"
        if preview.exists():
            shutil.copy(preview, folder.figures)
