"""Train several models for the same time, and score them alike. Whatever is finished is kept, so it can be stopped."""

import json
import statistics
import sys
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ivae_da import api
from ivae_da.comparison.scores import Coder, Scorer, Scores
from ivae_da.data.dataset import Dataset
from ivae_da.errors import TrainingFailed, TrainingStopped, UserError, require_choice
from ivae_da.files import write_bytes, write_json
from ivae_da.identify.agreement import MIN_ROWS, mcc
from ivae_da.models import model_class, new_model
from ivae_da.models.base import ROWS
from ivae_da.models.latents import TOP
from ivae_da.models.recipes import data_defaults
from ivae_da.settings import AXES_BLUR, MODELS, settings_of
from ivae_da.store.folder import RunFolder

PCA = "pca"
STABILITY_ITEMS = 2000

Entrant = Callable[[int, Path], dict[str, Coder]]  # from a seed and a folder of its own, to its rows by name


@dataclass
class Table:
    """`rows` holds each model's scores, one set for each seed."""

    rows: dict[str, list[Scores]]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for runs in self.rows.values() for scores in runs for name in scores))

    def statistics(self, model: str, column: str) -> tuple[float | None, float | None]:
        values = [scores[column] for scores in self.rows[model] if column in scores]
        return statistics.mean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None

    def _cells(self, plus_minus: str) -> list[list[str]]:
        def cell(mean: float | None, std: float | None) -> str:
            return "-" if mean is None else f"{mean:.3f}" + ("" if std is None else f" {plus_minus} {std:.3f}")

        return [[model, *(cell(*self.statistics(model, column)) for column in self.columns)] for model in self.rows]

    def markdown(self) -> str:
        lines = [["Model", *self.columns], ["---"] * (1 + len(self.columns)), *self._cells("±")]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def latex(self) -> str:
        """It needs the booktabs package."""
        frame = pd.DataFrame(self._cells(r"$\pm$"), columns=["Model", *self.columns])
        return frame.to_latex(index=False, column_format="l" + "c" * len(self.columns))

    def csv(self) -> str:
        header = ["model", "seeds", *(f"{column} {part}" for column in self.columns for part in ("mean", "std"))]
        rows = [
            [model, len(runs), *(value for column in self.columns for value in self.statistics(model, column))]
            for model, runs in self.rows.items()
        ]
        return pd.DataFrame(rows, columns=header).to_csv(index=False)

    def save(self, folder: Path) -> list[Path]:
        contents = {
            folder / "table.md": self.markdown(),
            folder / "table.csv": self.csv(),
            folder / "table.tex": self.latex(),
        }
        for path, content in contents.items():
            write_bytes(path, content.encode())
        return list(contents)


@dataclass
class Comparison:
    """`settings` go to every model, if it has them. One without views of its own gets no policy."""

    data: Dataset
    folder: Path
    minutes: float
    settings: dict[str, Any] = field(default_factory=dict)
    scored: Dataset | None = None

    def entrant(self, model: str) -> Entrant:
        """One of our models, or PCA. Settings that cannot work are refused now, before anything trains."""
        require_choice("model", model, [*MODELS, PCA])
        if model == PCA:
            return lambda *_: self.in_both_axes(PCA, Coder.pca(self.data, self.latents))
        chosen = {**self.settings, "model": model, "minutes": self.minutes}
        chosen = {name: each for name, each in chosen.items() if name in settings_of(model)}
        if (
            self.data.is_images
            and "minutes" in chosen
            and model_class(model).defaults(self.data, {})["policy"] == "none"
        ):
            chosen.pop("policy", None)
        new_model(chosen, self.data)
        return lambda seed, folder: self._train({**chosen, "seed": seed}, folder)

    @property
    def latents(self) -> int:
        return self.settings.get("latents", data_defaults(self.data, {})["latents"])

    def in_both_axes(self, name: str, coder: Coder, rows: int = ROWS) -> dict[str, Coder]:
        """A baseline as it is, and with the same post-processing as our models."""
        return {name: coder, f"{name}, principal axes": coder.with_our_axes(self.data, AXES_BLUR, rows)}

    def run(self, entrants: Mapping[str, Entrant], seeds: int) -> Table:
        self._claim_folder()
        scorer, results = Scorer(self.data, self.folder, self.scored), {}
        for seed in range(seeds):
            for name, entrant in entrants.items():
                if seed == 0 or name != PCA:
                    results[name, seed] = self._result(name, seed, entrant, scorer)
        rows: dict[str, list[dict[str, Any]]] = {}
        for result in results.values():
            for row, entry in result.items():
                rows.setdefault(row, []).append(entry)
        return Table({row: _with_stability(entries) for row, entries in rows.items()})

    def _claim_folder(self) -> None:
        scored = None if self.scored is None else self.scored.fingerprint
        plan = {"data": self.data.fingerprint, "scored-on": scored, "minutes": self.minutes, "settings": self.settings}
        path = self.folder / "comparison.json"
        if not path.exists():
            RunFolder(self.folder).require_unused()
            write_json(path, plan)
        stored = _read(path)
        for name in plan:
            if stored.get(name) != plan[name]:
                raise UserError(f"{self.folder} holds a comparison that differs in its {name}; choose another --out")

    def _result(self, name: str, seed: int, entrant: Entrant, scorer: Scorer) -> dict[str, Any]:
        path = self.folder / "scores" / f"{name}-{seed}.json"
        if not path.exists():
            print(f"{name}, seed {seed}", file=sys.stderr)
            entries = {
                row: {
                    "scores": scorer(coder),
                    "latents": coder.latents(scorer.items[:STABILITY_ITEMS])[:, :TOP].tolist(),
                }
                for row, coder in entrant(seed, self.folder / f"{name}-{seed}").items()
            }
            write_json(path, entries)
        return _read(path)

    def _train(self, chosen: dict[str, Any], path: Path) -> dict[str, Coder]:
        folder = RunFolder(path)
        try:
            with warnings.catch_warnings(action="ignore", category=TrainingFailed):  # the table shows the error
                if folder.weights.exists():
                    run = api.load(path)
                else:
                    run = api.fit(self.data, out=path, resume=folder.config.exists(), quiet=True, **chosen)
        except TrainingStopped as stop:
            if stop.exit_code == 1:
                raise
            raise TrainingStopped("stopped; the same command goes on from here", stop.exit_code) from stop
        if run.settings["axes"] == "raw" and "decoder" in run.model.parts:
            return self.in_both_axes(chosen["model"], Coder.of(run))
        return {chosen["model"]: Coder.of(run)}


def _with_stability(entries: list[dict[str, Any]]) -> list[Scores]:
    """Each seed's scores, with its agreement with the next seed's latents."""
    if len(entries) < 2 or len(entries[0]["latents"]) < MIN_ROWS:
        return [entry["scores"] for entry in entries]
    scores, latents = [dict(entry["scores"]) for entry in entries], [np.array(entry["latents"]) for entry in entries]
    for seed in range(len(entries) if len(entries) > 2 else 1):  # two seeds are one pair, which has no spread
        with warnings.catch_warnings(action="ignore"):  # of latents that are constant
            scores[seed]["MCC between seeds"] = mcc(latents[seed], latents[(seed + 1) % len(entries)]).strong
    return scores


def _read(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}); delete it and run the command again") from error
