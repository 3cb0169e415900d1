"""What to run next. Every piece is whole, and for this run: a command, or a call if the run has no folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ivae_da.analysis.contrast import Contrast
from ivae_da.checks.record import Check
from ivae_da.files import absolute
from ivae_da.models.latents import IDENTIFIED, MIXES, REPRODUCES, UNTESTED
from ivae_da.settings import DataOptions
from ivae_da.store import BaseRun
from ivae_da.store.commands import command, reachable_data, training_command, unusual

RISKY = ("likelihood", "noise", "architecture", "learning_rate", "weight_decay", "width", "depth", "beta", "pull")
BUDGET = ("steps", "minutes")
SHORT = 1000  # steps
SHOWN = 12


class Step(NamedTuple):
    reason: str
    command: str


@dataclass
class Adviser:
    """`data` and `options` say how to read what was checked, with None for arrays in memory."""

    run: BaseRun
    data: str | None
    options: DataOptions
    is_own: bool = True

    @staticmethod
    def of(run: BaseRun) -> "Adviser":
        """For the run's own data."""
        return Adviser(run, reachable_data(run.record), run.record.options)

    def advise(self, check: Check) -> None:
        if check.summary:
            steps = list(self._steps(check, check.summary.problems))
            check.summary.reasons, check.summary.advice = [why for why, _ in steps], [what for _, what in steps]

    def _steps(self, check: Check, problems: list[str]) -> Iterator[Step]:
        config = self.run.record.config
        changes: dict[str, Any]
        if "unlike_data" in problems:
            yield Step("Train on this data itself:", self.train({}, on_checked=True))
        if not config.takes_steps:
            if "collapse" in problems:
                yield Step(
                    "See that the images are read as you meant, then try milder views:",
                    self.train({"policy": "crop=0.9:1"}),
                )
        elif "overfitting" in problems:
            changes = {
                "width": max(1, self.run.model.settings.width // 2),
                "weight_decay": 2 * self.run.model.settings.weight_decay + 1,
                "init": None,
            }
            yield Step("More items would help most. Without them, try a smaller network:", self.train(changes))
        elif {"collapse", "worse_than_pca"} & set(problems):
            yield self.retraining("collapse" in problems)
        if problems:
            return
        is_testable = not any(line.key.endswith(".strong") and line.too_few for line in check.lines)
        if check.with_status(UNTESTED, MIXES) and not check.disjoint and is_testable:
            yield Step(
                "Train two more models on halves of the items, to see which latents repeat:", self.check(repeat=True)
            )
        trusted = check.with_status(IDENTIFIED, REPRODUCES)
        if trusted and ("decoder" in self.run.model.parts or self.run.model.is_images):
            yield Step("Draw the latents that may be reported:", self.traverse(trusted[:SHOWN]))
        if not trusted and check.disjoint and self._suits_equivariant:
            changes = {**dict.fromkeys([*self.run.record.chosen, "init"]), "model": "shape"}
            yield Step("Ask for latents by name, with the shape model:", self.train(changes))
        yield Step("Explore the run in a browser:", self._either("run.report('run.html')", "report"))

    def retraining(self, collapsed: bool) -> Step:
        record, steps = self.run.record, self.run.steps
        suspects = [name for name in record.chosen if name in RISKY or (name in BUDGET and (steps or 0) < SHORT)]
        if suspects:
            names = ", ".join(name.replace("_", " ") for name in suspects)
            return Step(f"Train again with the default {names}:", self.train(dict.fromkeys(suspects)))
        if not record.preprocessing.is_images and (noise := self.run.model.policy.reach("noise")[1]):
            reason = "Noise may have drowned the directions in which the data varies least. Train again with less:"
            return Step(reason, self.train({"policy": f"noise={noise / 10:g}"}))
        if collapsed and record.settings()["likelihood"] == "laplace":
            changes = {"recipe": "photographs", "init": None}
            return Step("Train again with the recipe for photographs:", self.train(changes))
        reason = "See in figures/preview.png that the data is read as you meant, then train" if collapsed else "Train"
        return Step(f"{reason} for longer:", self.longer())

    def after(self, contrast: Contrast) -> list[Step]:
        """Each asks the same again, with one thing changed."""
        asked = dict(contrast.basis.options if contrast.basis else {})
        asked |= {"by": contrast.by, "unit": contrast.unit or "none", "batch": contrast.batch}
        usual = {"size": True, "pose": False}
        asked = {name: value for name, value in asked.items() if value not in (None, []) and value != usual.get(name)}
        asked |= {"only": ",".join(contrast.only)} if contrast.only else {}
        for name, value in contrast.reading.items():
            asked[name] = absolute(value, self.run.place) if isinstance(value, str) else value
        steps = []
        for reason, changes in contrast.advice:
            call = ", ".join(f"{name}={value!r}" for name, value in (asked | changes).items())
            steps.append(Step(reason, self._either(f"run.contrast({call})", "contrast", **asked | changes)))
        if contrast.erased and not contrast.findings:
            steps.append(Step("Train a model that ignores nothing:", self.train({"ignore": None})))
        return steps

    def train(self, changes: dict[str, Any], on_checked: bool = False) -> str:
        """With what the user chose, and these changes. None goes back to the default."""
        record = self.run.record
        kept = record.chosen if on_checked else [*record.chosen, "model"]  # without some setting, another may be chosen
        chosen = {name: getattr(record.config, name) for name in kept} | {"init": record.init} | changes
        settings = {name: value for name, value in chosen.items() if value is not None}
        data, options = (self.data, self.options) if on_checked else (reachable_data(record), record.options)
        if data is None or record.own:
            words = [f"{name}={value!r}" for name, value in (unusual(options) | settings).items()]
            items = "run.read()" if self._is_in_memory and not on_checked else "data"
            return f"ivae_da.fit({', '.join([items, *(f'{name}={name}' for name in record.own), *words])})"
        if on_checked or not self.run.folder:
            return training_command(data, options, settings)
        return command("train", data_of=self._folder, **settings)

    def longer(self) -> str:
        """Nothing for a closed form."""
        is_trained = self.run.record.config.takes_steps
        return self.train({"minutes": None, "steps": 3 * (self.run.steps or SHORT)}) if is_trained else ""

    def check(self, repeat: bool = False) -> str:
        record, data = self.run.record, "data" if self.data is None else repr(self.data)
        is_at_hand = self.is_own and (self._is_in_memory or (record.data is not None and self.data == record.data))
        given = [] if is_at_hand else [f"data={data}"]
        call = f"run.check({', '.join(given + ['repeat=True'] * repeat)})"
        if self.data is None or (repeat and record.own):
            return call
        changed = {name: value for name, value in vars(self.options).items() if value != getattr(record.options, name)}
        other = {"data": self.data, **changed} if changed or self.data != record.data else {}
        return self._either(call, "check", repeat=repeat or None, **other)

    def traverse(self, latents: list[int]) -> str:
        numbers = ",".join(str(latent + 1) for latent in latents)
        return self._either(f"run.traverse(latents={latents})", "traverse", latents=numbers)

    def draw_top(self, count: int) -> str:
        return self._either(f"run.traverse({count})", "traverse", top=count)

    def kinds(self, count: int | None = None) -> str:
        return self._with_data(f"run.kinds({f'count={count}' * bool(count)})", "kinds", count=count)

    def outliers(self) -> str:
        return self._with_data("run.outliers().save('bad.csv')", "outliers", out="bad.csv")

    def kinds_without_damage(self) -> str:
        return self._with_data("run.kinds(run.read(exclude='bad.csv'))", "kinds", exclude="bad.csv")

    def _with_data(self, call: str, name: str, **flags: Any) -> str:
        return call if self.run.record.data is None else self._either(call, name, **flags)

    def _either(self, call: str, name: str, **flags: Any) -> str:
        has_own_networks = {"encoder", "decoder", "prior", "backbone"} & set(self.run.record.own)
        return call if self.run.folder is None or has_own_networks else command(name, self._folder, **flags)

    @property
    def _suits_equivariant(self) -> bool:
        record = self.run.record
        has_policy = record.config.policy != "none" and not record.own
        return record.preprocessing.is_images and has_policy and not self.run.model.pinned and record.config.takes_steps

    @property
    def _is_in_memory(self) -> bool:
        return self.run.data is not None

    @property
    def _folder(self) -> str:
        path = str(self.run.place)
        return f"./{path}" if path.startswith("-") else path
