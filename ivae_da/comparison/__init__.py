"""Compare models and settings in one table: train a sweep, or score runs that exist.

- `plan` lists what a sweep trains, `sweep` trains it, and `keeping` stores its results.
- `scores` scores any encoder and decoder, and `rows` adds what only our own models have.
- `table` writes the table and the grids.
"""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ivae_da import api
from ivae_da.comparison.plan import BUDGET, USUAL_MINUTES, Varied, entries_of
from ivae_da.comparison.rows import AS_TRAINED, UNTRAINED, Result, name_of, results_of_run, with_stability
from ivae_da.comparison.scores import Scorer
from ivae_da.comparison.sweep import Sweep, tasks_of
from ivae_da.comparison.table import Row, Table
from ivae_da.data import Source
from ivae_da.data.dataset import Dataset
from ivae_da.errors import UserError, in_prose
from ivae_da.run import Run
from ivae_da.settings import DEFAULT_DATA, data_fields, split_choices

UNCOMPARED = {"model", "seed", "device", "compile", "data_dir", "backbone_sha256"}  # settings that get no column


def compare(
    data: Source | None = None,
    *,
    out: str | Path,
    models: Sequence[str] | None = None,
    vary: Varied | None = None,
    seeds: int = 3,
    jobs: int = 1,
    scored_on: Source | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Table:
    """Train each model with each combination of settings and each seed, score them alike, and return the table.

    The same call goes on where it stopped, and one with more values or seeds trains only the new runs.

    Arguments:
        data: Anything that `fit` takes.
        out: The folder for the runs. `Table.save` writes the table.
        models: Any values of `model`, and "pca". With `vary` the default is the first model that has the settings,
            which is usually the iVAE. Otherwise it is the equivariant model, the iVAE and three baselines.
        vary: The values that each setting takes, as in {"family": ["gaussian", "laplace"]}.
        seeds: How many runs each row gets. Their seeds count up from `seed`.
        jobs: How many runs train at once. They share the processor's threads.
        scored_on: Other data to score on, in place of the held-out items.
        quiet: Print nothing.
        settings: Those of `fit`. Each model gets the ones that it has. The default budget is one minute for each run.
    """
    if min(seeds, jobs) < 1:
        raise UserError("seeds and jobs must be at least 1")
    chosen, options = split_choices(settings)
    fixed, vary = chosen | options, vary or {}
    if not BUDGET & {*fixed, *vary}:
        fixed["minutes"] = USUAL_MINUTES
    sweep = Sweep(DEFAULT_DATA if data is None else data, Path(out).expanduser(), scored_on)
    scorer = sweep.scorer(options)
    entries = entries_of([models] if isinstance(models, str) else models, vary, fixed, scorer.training)
    for entry in entries:
        sweep.require_valid(entry)
    sweep.claim(fixed)

    first_seed = chosen.get("seed", 0)
    tasks = tasks_of(entries, range(first_seed, first_seed + seeds))
    results = sweep.results(tasks, jobs, quiet)
    rows = []
    for entry in entries:
        of_entry = [result for task, result in zip(tasks, results) if task.entry is entry]
        with_control = any(task.with_control for task in tasks if task.entry is entry)
        rows += _rows(entry.model, entry.settings, entry.varied, of_entry, with_control)
    shared = [f"{name} = {value}" for name, value in fixed.items() if name not in (*UNCOMPARED, *options)]
    about = _about_data(sweep.scorer(entry.options) for entry in entries)
    return Table(_controls_last(rows), f"{about} The settings were {in_prose(shared)}." if shared else about)


def compare_runs(runs: Iterable[Run | str | Path], *, scored_on: Source | None = None) -> Table:
    """Score runs that exist, and return the table. Nothing is trained, and the runs are not changed.

    Runs that differ only in their seeds share a row. Each setting that was chosen, and in which they differ, gets a
    column.

    Arguments:
        runs: Runs, or their folders.
        scored_on: Data to score on, in place of each run's held-out items.
    """
    opened = [run if isinstance(run, Run) else api.load(run) for run in runs]
    opened = list({(run.digest, str(run.settings)): run for run in opened}.values())  # one given twice counts once
    if not opened:
        raise UserError("give one or more runs")
    varied = _differing_settings(opened)
    groups: dict[str, list[Run]] = {}
    for run in opened:
        settings = {name: value for name, value in run.settings.items() if name not in UNCOMPARED - {"model"}}
        groups.setdefault(str([settings, run.record.fingerprint, run.record.ancestors, run.record.own]), []).append(run)

    rows, scorers, controlled = [], {}, set()
    with tempfile.TemporaryDirectory() as folder:  # for the judge
        for group in groups.values():
            first, model = group[0], group[0].settings["model"]
            key = (first.record.fingerprint, str(first.record.options))
            if key not in scorers:
                scored = None if scored_on is None else first.read(scored_on, groups=None)
                scorers[key] = Scorer(_training_data(first), Path(folder), scored)
            with_control = model not in controlled
            controlled.add(model)
            results = [results_of_run(run, scorers[key], with_control) for run in group]
            values = {name: _shown_settings(first)[name] for name in varied if name in _shown_settings(first)}
            if len(groups) > 1:
                values = {"run": ", ".join(run.title for run in group)} | values
            rows += _rows(model, first.settings, values, results, with_control)
    return Table(_controls_last(rows), _about_data(scorers.values()))


def _training_data(run: Run) -> Dataset:
    data = run.read()
    if data.fingerprint != run.record.fingerprint:
        raise UserError(f"{data.origin} has changed since {run.title} was trained, so its held-out items are unknown")
    return data


def _shown_settings(run: Run) -> dict[str, Any]:
    """Return a run's settings and data options, with each path cut to its last part."""
    return run.record.with_paths(lambda path: Path(path).name).settings()


def _differing_settings(runs: list[Run]) -> list[str]:
    """Return the settings in which the runs differ, if any user chose them. The others follow from these."""
    asked = {"data", *data_fields(), *(name for run in runs for name in run.record.chosen)} - UNCOMPARED - {"steps"}
    everyones = [_shown_settings(run) for run in runs]
    names = dict.fromkeys(name for settings in everyones for name in settings if name in asked)
    return [name for name in names if len({settings[name] for settings in everyones if name in settings}) > 1]


def _rows(
    model: str, settings: dict[str, Any], varied: dict[str, Any], seeds: list[dict[str, Result]], with_control: bool
) -> list[Row]:
    """Return a row for the model as it was trained, and one for each variant, from the results of all its seeds."""
    rows = []
    for variant in dict.fromkeys([AS_TRAINED, *(variant for results in seeds for variant in results)]):
        if variant == UNTRAINED and not with_control:
            continue
        results = [of_seed[variant] for of_seed in seeds if variant in of_seed]
        suffix = f", {variant}" if variant else ""
        diverged = f" ({len(seeds) - len(results)} of {len(seeds)} diverged)" if len(results) < len(seeds) else ""
        name = name_of(model, settings) + suffix + diverged
        rows.append(Row(model + suffix, name, varied, with_stability(results), results[0].grid if results else None))
    return rows


def _controls_last(rows: list[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: row.model.endswith(UNTRAINED))


def _about_data(scorers: Iterable[Scorer]) -> str:
    """Say on which items the scores were taken."""
    places = dict.fromkeys(f"{len(scorer.rows):,} held-out items of {scorer.data.name}" for scorer in scorers)
    return f"Scores on {in_prose(list(places), 'or')}."
