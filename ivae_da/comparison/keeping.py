"""The files that let a sweep go on: its plan, and the results of each finished run."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from ivae_da.comparison.rows import Result
from ivae_da.errors import UserError
from ivae_da.figures.grids import Grid
from ivae_da.files import read_json, safetensors_metadata, write_bytes, write_json
from ivae_da.store.folder import RunFolder

PLAN_FILE = "comparison.json"


def claim_folder(folder: Path, plan: dict[str, Any]) -> None:
    """Record the plan in an unused folder, or refuse a folder that holds another plan."""
    path = folder / PLAN_FILE
    if not path.exists():
        RunFolder(folder).require_unused()
        write_json(path, plan)
    try:
        stored = read_json(path)
    except ValueError as error:
        raise _damaged(path, error) from error
    for name in plan:
        if stored.get(name, plan[name]) != plan[name]:
            raise UserError(f"{folder} holds a comparison that differs in its {name}; choose another --out")


def write_results(path: Path, results: dict[str, Result]) -> None:
    """Write the results of one run, by the variants that they are of."""
    arrays, words = {}, {}
    for variant, result in results.items():
        arrays[f"{variant}/latents"] = np.ascontiguousarray(result.latents)
        words[variant] = {"scores": result.scores}
        if result.grid:
            arrays[f"{variant}/tiles"] = np.ascontiguousarray(result.grid.tiles, np.float16)
            words[variant]["grid"] = {name: value for name, value in vars(result.grid).items() if name != "tiles"}
    write_bytes(path, safetensors.numpy.save(arrays, {"results": json.dumps(words)}))


def read_results(path: Path) -> dict[str, Result]:
    """Read what `write_results` wrote."""
    content = path.read_bytes()
    try:
        arrays = safetensors.numpy.load(content)
    except safetensors.SafetensorError as error:
        raise _damaged(path, error) from error
    results = {}
    for variant, words in json.loads(safetensors_metadata(content)["results"]).items():
        grid = Grid(arrays[f"{variant}/tiles"].astype(np.float32), **words["grid"]) if "grid" in words else None
        results[variant] = Result(words["scores"], arrays[f"{variant}/latents"], grid)
    return results


def _damaged(path: Path, error: Exception) -> UserError:
    return UserError(f"{path} is damaged ({error}); delete it and run the command again")
