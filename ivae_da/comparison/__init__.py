"""Train several models for the same time, and score them alike.

Each finished run and each score is kept in the comparison's folder, so a comparison can be stopped and started again.
"""

import json
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import numpy as np

from ivae_da import api
from ivae_da.comparison.scores import Coder, Scorer
from ivae_da.comparison.table import Scores, Table
from ivae_da.data.dataset import Dataset
from ivae_da.errors import TrainingFailed, TrainingStopped, UserError, require_choice
from ivae_da.files import write_json
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.models import model_class, new_model
from ivae_da.models.latent_model import ROWS
from ivae_da.models.latents import TOP
from ivae_da.models.recipes import data_defaults
from ivae_da.run import Run
from ivae_da.settings import AXES_BLUR, MODELS, settings_of
from ivae_da.store.folder import RunFolder

PCA = "pca"
STABILITY_ITEMS = 2000  # scored items whose latents are kept, to be compared between the seeds
FAILURE_EXIT_CODE = 1  # of training that failed by itself; any other code stands for a signal

# An entrant trains with a seed, in a folder of its own. It gives a coder for each of its rows of the table, by name.
Entrant = Callable[[int, Path], dict[str, Coder]]


class Result(TypedDict):
    """What is kept of one row of the table with one seed: its scores, and its top latents of some scored items."""

    scores: Scores
    latents: list[list[float]]


@dataclass
class Comparison:
    """A comparison of models on one data set.

    Attributes:
        folder: Holds the runs, the scores and the judge.
        minutes: For which each model is trained with each seed.
        settings: Each model gets those that it has. A baseline that trains without views gets no policy.
        scored: Other data to score on, in place of the held-out items.
    """

    data: Dataset
    folder: Path
    minutes: float
    settings: dict[str, Any] = field(default_factory=dict)
    scored: Dataset | None = None

    def entrant(self, model: str) -> Entrant:
        """Return the entrant for one of our models, or for PCA. Settings that cannot work are refused at once."""
        require_choice("model", model, [*MODELS, PCA])
        if model == PCA:
            return lambda _seed, _folder: self.in_both_axes(PCA, Coder.pca(self.data, self.latents))
        chosen = self._settings_for(model)
        new_model(chosen, self.data)  # only to check the settings, before anything trains
        return lambda seed, folder: self._coders({**chosen, "seed": seed}, folder)

    @property
    def latents(self) -> int:
        """The number of latents that PCA gets: the chosen one, or else that of the data's recipe."""
        return self.settings.get("latents", data_defaults(self.data, {})["latents"])

    def in_both_axes(self, name: str, coder: Coder, rows: int = ROWS) -> dict[str, Coder]:
        """Return two rows for a baseline: as it is, and in the principal axes that our models get after training."""
        return {name: coder, f"{name}, principal axes": coder.with_our_axes(self.data, AXES_BLUR, rows)}

    def run(self, entrants: Mapping[str, Entrant], seeds: int) -> Table:
        """Train and score each entrant with each seed, unless the folder has its scores, and return the table."""
        self._claim_folder()
        scorer = Scorer(self.data, self.folder, self.scored)
        rows: dict[str, list[Result]] = {}
        for seed in range(seeds):
            for name, entrant in entrants.items():
                if name == PCA and seed > 0:  # it would give the same again
                    continue
                for row, result in self._results(name, seed, entrant, scorer).items():
                    rows.setdefault(row, []).append(result)
        return Table({row: with_stability(results) for row, results in rows.items()})

    def _settings_for(self, model: str) -> dict[str, Any]:
        """Return those of the comparison's settings that apply to this model."""
        offered = {**self.settings, "model": model, "minutes": self.minutes}
        chosen = {name: value for name, value in offered.items() if name in settings_of(model)}
        if self.data.is_images and MODELS[model].settings.takes_steps:
            trains_without_views = model_class(model).defaults(self.data, {})["policy"] == "none"
            if trains_without_views:
                chosen.pop("policy", None)
        return chosen

    def _claim_folder(self) -> None:
        """Record the comparison's plan in an unused folder, or refuse a folder that holds another plan."""
        plan = {
            "data": self.data.fingerprint,
            "scored-on": None if self.scored is None else self.scored.fingerprint,
            "minutes": self.minutes,
            "settings": self.settings,
        }
        path = self.folder / "comparison.json"
        if not path.exists():
            RunFolder(self.folder).require_unused()
            write_json(path, plan)
        stored = _read_json(path)
        for name in plan:
            if stored.get(name) != plan[name]:
                raise UserError(f"{self.folder} holds a comparison that differs in its {name}; choose another --out")

    def _results(self, name: str, seed: int, entrant: Entrant, scorer: Scorer) -> dict[str, Result]:
        """Return the result of each of an entrant's rows with one seed. They are computed only if not yet kept."""
        path = self.folder / "scores" / f"{name}-{seed}.json"
        if not path.exists():
            print(f"{name}, seed {seed}", file=sys.stderr)
            coders = entrant(seed, self.folder / f"{name}-{seed}")
            write_json(path, {row: _result_of(coder, scorer) for row, coder in coders.items()})
        return _read_json(path)

    def _coders(self, chosen: dict[str, Any], path: Path) -> dict[str, Coder]:
        """Return the rows of one of our models. One that delivers raw axes is also scored in principal axes."""
        run = self._trained_run(chosen, path)
        if run.settings["axes"] == "raw" and "decoder" in run.model.parts:
            return self.in_both_axes(chosen["model"], Coder.of(run))
        return {chosen["model"]: Coder.of(run)}

    def _trained_run(self, chosen: dict[str, Any], path: Path) -> Run:
        """Load the run at `path` if it is finished, and otherwise start or resume its training."""
        folder = RunFolder(path)
        try:
            with warnings.catch_warnings(action="ignore", category=TrainingFailed):  # the table shows the error
                if folder.weights.exists():
                    return api.load(path)
                return api.fit(self.data, out=path, resume=folder.config.exists(), quiet=True, **chosen)
        except TrainingStopped as stop:
            if stop.exit_code == FAILURE_EXIT_CODE:
                raise
            raise TrainingStopped("stopped; the same command goes on from here", stop.exit_code) from stop


def _result_of(coder: Coder, scorer: Scorer) -> Result:
    scores = scorer(coder)
    latents = coder.latents(scorer.items[:STABILITY_ITEMS])[:, :TOP]
    return Result(scores=scores, latents=latents.tolist())


def with_stability(results: list[Result]) -> list[Scores]:
    """Return each seed's scores, with the agreement between its latents and those of the next seed as a further one."""
    scores = [dict(result["scores"]) for result in results]
    seeds = len(results)
    if seeds < 2 or len(results[0]["latents"]) < MIN_ROWS:
        return scores
    latents = [np.array(result["latents"]) for result in results]
    pairs = seeds if seeds > 2 else 1  # two seeds make only one pair, which has no spread
    for seed in range(pairs):
        with warnings.catch_warnings(action="ignore"):  # about latents that are constant
            scores[seed]["MCC between seeds"] = mcc(latents[seed], latents[(seed + 1) % seeds]).strong
    return scores


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}); delete it and run the command again") from error
