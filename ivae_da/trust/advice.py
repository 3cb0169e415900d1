"""What to run next, from what a check has found. It is in Python for a run that the command line cannot open."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ivae_da.settings import DataOptions
from ivae_da.store import BaseRun
from ivae_da.store.commands import command, reachable_data, training_command, unusual
from ivae_da.trust.findings import Check

RISKY = ("likelihood", "noise", "architecture", "learning_rate", "weight_decay", "width", "depth", "beta", "pull")
BUDGET = ("steps", "minutes")
SHORT = 1000  # steps
SHOWN = 12


@dataclass
class Adviser:
    """`data` and `options` say how to read what was checked, with None for arrays in memory."""

    run: BaseRun
    data: str | None
    options: DataOptions

    def advise(self, check: Check) -> None:
        if check.summary:
            steps = list(self._steps(check, check.summary.problems))
            check.summary.reasons, check.summary.advice = [why for why, _ in steps], [what for _, what in steps]

    def _steps(self, check: Check, problems: list[str]) -> Iterator[tuple[str, str]]:
        config = self.run.record.config
        changes: dict[str, Any]
        if "unlike_data" in problems:
            yield "Train on this data itself:", self._train({}, on_checked=True)
        if "overfitting" in problems:
            changes = {"width": max(1, config.width // 2), "weight_decay": 2 * config.weight_decay + 1, "init": None}
            yield "More items would help most. Without them, try a smaller network:", self._train(changes)
        elif {"collapse", "worse_than_pca"} & set(problems):
            yield self._retraining("collapse" in problems)
        if problems:
            return
        is_testable = not any(line.key.endswith(".strong") and line.too_few for line in check.lines)
        if check.with_status("untested", "mixes") and not check.disjoint and is_testable:
            yield "Train two runs on halves, to see which latents repeat:", self._repeat()
        trusted = check.with_status("identified", "reproduces")
        if trusted and "decoder" in self.run.model.parts:
            yield "Look at the latents that can be trusted:", self._traverse(trusted[:SHOWN])
        if not trusted and check.disjoint and self._suits_equivariant:
            changes = {**dict.fromkeys([*self.run.record.chosen, "init"]), "model": "shape"}
            yield "Ask for latents by name, with the shape model:", self._train(changes)
        yield (
            "Explore the run in a browser:",
            command("report", self._folder) if self._has_cli else "run.report('run.html')",
        )

    def _retraining(self, collapsed: bool) -> tuple[str, str]:
        record, steps = self.run.record, self.run.steps
        suspects = [name for name in record.chosen if name in RISKY or (name in BUDGET and (steps or 0) < SHORT)]
        if suspects:
            names = ", ".join(name.replace("_", " ") for name in suspects)
            return f"Train again with the default {names}:", self._train(dict.fromkeys(suspects))
        if collapsed and record.config.likelihood == "laplace":
            changes = {"recipe": "photographs", "init": None}
            return "Train again with the recipe for photographs:", self._train(changes)
        reason = "See in figures/preview.png that the data is read as you meant, then train" if collapsed else "Train"
        return f"{reason} for longer:", self._train({"minutes": None, "steps": 3 * (steps or SHORT)})

    @property
    def _suits_equivariant(self) -> bool:
        record = self.run.record
        has_policy = record.config.policy != "none" and not record.own
        return record.preprocessing.is_images and has_policy and not self.run.model.pinned

    @property
    def _has_cli(self) -> bool:
        return self.run.folder is not None and not {"encoder", "decoder", "prior"} & set(self.run.record.own)

    @property
    def _folder(self) -> str:
        path = str(self.run.folder and self.run.folder.path)
        return f"./{path}" if path.startswith("-") else path

    def _train(self, changes: dict[str, Any], on_checked: bool = False) -> str:
        """With what the user chose, and these changes. None goes back to the default."""
        record = self.run.record
        chosen = {name: getattr(record.config, name) for name in record.chosen} | {"init": record.init} | changes
        settings = {name: value for name, value in chosen.items() if value is not None}
        data, options = (self.data, self.options) if on_checked else (reachable_data(record), record.options)
        if data is not None and not record.own:
            return training_command(data, options, settings)
        words = [f"{name}={value!r}" for name, value in (unusual(options) | settings).items()]
        return f"ivae_da.fit({', '.join(['data', *(f'{name}={name}' for name in record.own), *words])})"

    def _repeat(self) -> str:
        record = self.run.record
        if not self._has_cli or self.data is None or record.own:
            return "run.check(data=data, repeat=True)"
        if (self.data, self.options) == (record.data, record.options):
            return command("check", self._folder, repeat=True)
        changed = {name: value for name, value in vars(self.options).items() if value != getattr(record.options, name)}
        return command("check", self._folder, repeat=True, data=self.data, **changed)

    def _traverse(self, latents: list[int]) -> str:
        if not self._has_cli:
            return f"run.traverse(latents={latents})"
        return command("traverse", self._folder, latents=",".join(str(latent + 1) for latent in latents))
