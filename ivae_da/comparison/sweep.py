"""Train and score each entry of a plan with each seed.

Each finished run and its results are kept in the sweep's folder, so a sweep can be stopped and started again.
"""

import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ivae_da import api
from ivae_da.comparison.keeping import claim_folder, read_results, write_results
from ivae_da.comparison.plan import PCA, Entry
from ivae_da.comparison.rows import UNTRAINED, Result, results_of_pca, results_of_run
from ivae_da.comparison.scores import Scorer
from ivae_da.data import Source
from ivae_da.data.dataset import Dataset
from ivae_da.errors import Diverged, TrainingFailed, TrainingStopped, UserError
from ivae_da.models.custom import Custom
from ivae_da.models.recipes import data_defaults
from ivae_da.run import Run
from ivae_da.settings import Choices, split_choices
from ivae_da.store.folder import RunFolder
from ivae_da.training.starting import begin

FAILURE_EXIT_CODE = 1  # of training that failed by itself; any other code stands for a signal
INTERRUPTED_EXIT_CODE = 130
STOPPED = "stopped; the same command goes on from here"


class Task(NamedTuple):
    """One run of a sweep. `with_control` says whether its untrained model is scored too."""

    entry: Entry
    seed: int
    with_control: bool

    @property
    def name(self) -> str:
        """The name of the run's folder."""
        return f"{self.entry.name}-{self.seed}"


@dataclass
class Sweep:
    """The runs of one comparison on one source of data.

    Attributes:
        folder: Holds the runs, their results and the judge.
        scored_on: Other data to score on, in place of the held-out items.
    """

    source: Source
    folder: Path
    scored_on: Source | None = None

    @cached_property
    def _scorers(self) -> dict[str, Scorer]:
        return {}

    def scorer(self, options: Choices) -> Scorer:
        """Return the scorer of the data as these options read it. The data is read only once."""
        key = str(sorted(options.items()))
        if key not in self._scorers:
            data = api.load_data(self.source, **options)
            scored = None if self.scored_on is None else api.load_data_like(self.scored_on, data)
            self._scorers[key] = Scorer(data, self.folder, scored)
        return self._scorers[key]

    def require_valid(self, entry: Entry) -> None:
        """Raise `UserError` if the entry's settings cannot work. Nothing is trained."""
        data = self.scorer(entry.options).training
        if entry.model == PCA:
            return
        try:
            begin(data, _model_settings(entry), {}, Custom(), None)
        except UserError as error:
            raise UserError(f"{entry}: {error}") from error

    def claim(self, fixed: Choices) -> None:
        """Take the folder, or refuse it if it holds a sweep of other data or other `fixed` settings."""
        chosen, options = split_choices(fixed)
        scorer = self.scorer(options)
        plan = {
            "data": scorer.training.fingerprint,
            "scored-on": None if self.scored_on is None else scorer.data.fingerprint,
            "data options": {name: value for name, value in options.items() if name != "data_dir"},
            "minutes": chosen.pop("minutes", None),
            "settings": {name: value for name, value in chosen.items() if name not in ("model", "seed")},
        }
        claim_folder(self.folder, plan)

    def results(self, tasks: list[Task], jobs: int, quiet: bool) -> list[dict[str, Result]]:
        """Return the results of each task, and carry out those that the folder lacks, `jobs` at a time."""
        missing = [task for task in tasks if not self._is_done(task)]
        if not quiet and missing:
            print(f"{len(missing)} of {len(tasks)} runs to go; tensorboard --logdir {self.folder}", file=sys.stderr)
        try:
            for count, task in enumerate(self._carried_out(missing, min(jobs, len(missing))), 1):
                if not quiet:
                    print(f"{count} of {len(missing)}: {task.entry}, seed {task.seed}", file=sys.stderr)
        except KeyboardInterrupt:
            raise TrainingStopped(STOPPED, INTERRUPTED_EXIT_CODE) from None
        return [read_results(self._path(task)) for task in tasks]

    def _path(self, task: Task) -> Path:
        return self.folder / "results" / f"{task.name}.safetensors"

    def _is_done(self, task: Task) -> bool:
        return self._path(task).exists() and (not task.with_control or UNTRAINED in read_results(self._path(task)))

    def _carried_out(self, tasks: list[Task], jobs: int) -> Iterator[Task]:
        """Carry out the tasks, and yield each as it is done. Jobs share the processor's threads equally."""
        if jobs <= 1:
            yield from map(self._carry_out, tasks)
            return
        import joblib  # imported late, since it can warn as it starts

        unread = replace(self)  # each process reads the data for itself, since an open file cannot be sent
        threads = max(1, torch.get_num_threads() // jobs)
        with _sigterm_as_interrupt(), joblib.parallel_config("loky", inner_max_num_threads=threads):
            parallel = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1)
            yield from parallel(joblib.delayed(unread._carry_out)(task) for task in tasks)

    def _carry_out(self, task: Task) -> Task:
        entry = task.entry
        scorer = self.scorer(entry.options)
        if entry.model == PCA:
            latents = entry.settings.get("latents", data_defaults(scorer.training, {})["latents"])
            results = results_of_pca(scorer, latents)
        else:
            try:
                results = results_of_run(self._trained_run(task, scorer.training), scorer, task.with_control)
            except Diverged:  # which is a result of the ablation, so the table tells it and the other runs go on
                results = {}
            except TrainingStopped as stop:
                if stop.exit_code == FAILURE_EXIT_CODE:
                    raise
                raise TrainingStopped(STOPPED, stop.exit_code) from stop
        write_results(self._path(task), results)
        return task

    def _trained_run(self, task: Task, data: Dataset) -> Run:
        """Load the task's run if it is finished, and otherwise start or resume its training."""
        folder = RunFolder(self.folder / task.name)
        if folder.weights.exists():
            return api.load(folder.path)
        settings: dict[str, Any] = _model_settings(task.entry) | {"seed": task.seed}
        with warnings.catch_warnings(action="ignore", category=TrainingFailed):  # the table shows the error
            return api.fit(data, out=folder.path, resume=folder.config.exists(), quiet=True, **settings)


def _model_settings(entry: Entry) -> dict[str, Any]:
    return {"model": entry.model} | {name: value for name, value in entry.settings.items() if name not in entry.options}


def tasks_of(entries: list[Entry], seeds: range) -> list[Task]:
    """Return the runs in the order in which they are trained: every entry with the first seed, and then the next.

    The first entry of each model gets the control. PCA would give the same with every seed, so it gets only one.
    """
    first_of_model: dict[str, Entry] = {}
    tasks = []
    for seed in seeds:
        for entry in entries:
            is_first = first_of_model.setdefault(entry.model, entry) is entry
            if entry.model != PCA or seed == seeds[0]:
                tasks.append(Task(entry, seed, with_control=is_first and entry.model != PCA))
    return tasks


@contextmanager
def _sigterm_as_interrupt() -> Iterator[None]:
    """Treat SIGTERM as Ctrl-C, on which joblib ends its processes. They would otherwise train on by themselves."""
    if threading.current_thread() is not threading.main_thread():  # no other may set a handler
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
