"""What to run next. Each piece of advice can be pasted as it is: a command, or a call if the run has no folder."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from ivae_da.analysis.contrast import Contrast
from ivae_da.checks.record import Check
from ivae_da.files import absolute
from ivae_da.models.status import IDENTIFIED, MIXES, REPRODUCES, UNTESTED
from ivae_da.settings import DataOptions
from ivae_da.store import BaseRun
from ivae_da.store.commands import command, reachable_data, training_command, unusual

# When training fails, these settings are suspected first if the user chose them. The budget is, if it was short.
RISKY = ("likelihood", "noise", "architecture", "learning_rate", "weight_decay", "width", "depth", "beta", "pull")
BUDGET = ("steps", "minutes")
SHORT = 1000  # a run of fewer steps is short

MAX_DRAWN = 12  # the most latents that an advised traversal draws
CUSTOM_NETWORKS = {"encoder", "decoder", "prior", "backbone"}  # a run with one of the user's can be used only in Python
CONTRAST_DEFAULTS = {"size": True, "pose": False}  # which an advised contrast need not spell out


class Step(NamedTuple):
    """One piece of advice: why to do something, and the command or the call that does it."""

    reason: str
    command: str


@dataclass
class Adviser:
    """The writer of advice for one run.

    Attributes:
        data: The path or the name of the data that was checked, or None for arrays in memory.
        options: How that data is read.
        is_own: Whether it is the data that the run was trained on.
    """

    run: BaseRun
    data: str | None
    options: DataOptions
    is_own: bool = True

    @staticmethod
    def of(run: BaseRun) -> "Adviser":
        """Return the adviser for a run on its own data."""
        return Adviser(run, reachable_data(run.record), run.record.options)

    # What to do.

    def advise(self, check: Check) -> None:
        """Write into the check's summary what to run next: remedies if it found problems, or else the next steps."""
        if check.summary is None:
            return
        problems = check.summary.problems
        steps = list(self._remedies(problems) if problems else self._next_steps(check))
        check.summary.reasons = [step.reason for step in steps]
        check.summary.advice = [step.command for step in steps]

    def _remedies(self, problems: list[str]) -> Iterator[Step]:
        if "unlike_data" in problems:
            yield Step("Train a model on this data itself:", self.train({}, on_checked=True))
        if not self.run.record.config.takes_steps:
            if "collapse" in problems:
                reason = "See that the images are read as you meant, then try a milder augmentation:"
                yield Step(reason, self.train({"policy": "crop=0.9:1"}))
        elif "overfitting" in problems:
            settings = self.run.model.settings
            smaller = {"width": max(1, settings.width // 2), "weight_decay": 2 * settings.weight_decay + 1}
            reason = "More items would help most. Without them, try a smaller network:"
            yield Step(reason, self.train(smaller | {"init": None}))
        elif "collapse" in problems or "worse_than_pca" in problems:
            yield self._retraining(collapsed="collapse" in problems)

    def _retraining(self, collapsed: bool) -> Step:
        """Return the likeliest remedy for a model that collapsed, or that did worse than PCA."""
        record = self.run.record
        is_short = (self.run.steps or 0) < SHORT
        suspects = [name for name in record.chosen if name in RISKY or (name in BUDGET and is_short)]
        if suspects:
            names = ", ".join(name.replace("_", " ") for name in suspects)
            return Step(f"Train again with the default {names}:", self.train(dict.fromkeys(suspects)))
        if not record.preprocessing.is_images:
            _, noise = self.run.model.policy.reach("noise")
            if noise:
                reason = "Noise may have drowned the directions in which the data varies least. Train again with less:"
                return Step(reason, self.train({"policy": f"noise={noise / 10:g}"}))
        if not collapsed:
            return Step("Train for longer:", self.longer())
        if record.settings()["likelihood"] == "laplace":
            changes = {"recipe": "photographs", "init": None}
            return Step("Train again with the recipe for photographs:", self.train(changes))
        return Step(
            "See in figures/preview.png that the data is read as you meant, then train for longer:", self.longer()
        )

    def _next_steps(self, check: Check) -> Iterator[Step]:
        can_compare = not any(line.key.endswith(".strong") and line.too_few for line in check.lines)
        if check.with_status(UNTESTED, MIXES) and not check.disjoint and can_compare:
            reason = "Train two more models on halves of the items, to see which latents repeat:"
            yield Step(reason, self.check(repeat=True))
        trusted = check.with_status(IDENTIFIED, REPRODUCES)
        if trusted and ("decoder" in self.run.model.parts or self.run.model.is_images):
            yield Step("Draw the latents that may be reported:", self.traverse(trusted[:MAX_DRAWN]))
        if not trusted and check.disjoint and self._suits_shape_model:
            defaults = dict.fromkeys([*self.run.record.chosen, "init"])
            reason = "No latent repeats. The shape model has latents with fixed meanings, such as position and size:"
            yield Step(reason, self.train(defaults | {"model": "shape"}))
        yield Step("Explore the run in a browser:", self._command_or_call("run.report('run.html')", "report"))

    def after(self, contrast: Contrast) -> list[Step]:
        """Return the steps to take after a contrast. Most ask for the same contrast again, with one option changed."""
        asked = self._arguments_of(contrast)
        steps = []
        for reason, changes in contrast.advice:
            arguments = asked | changes
            call = f"run.contrast({', '.join(_keywords(arguments))})"
            steps.append(Step(reason, self._command_or_call(call, "contrast", **arguments)))
        if contrast.erased and not contrast.findings:
            steps.append(Step("Train a model that ignores nothing:", self.train({"ignore": None})))
        return steps

    def _arguments_of(self, contrast: Contrast) -> dict[str, Any]:
        """Return the arguments that would make this contrast again, without those that are at their defaults."""
        every = dict(contrast.basis.options if contrast.basis else {})
        every |= {"by": contrast.by, "unit": contrast.unit or "none", "batch": contrast.batch}
        arguments = {
            name: value for name, value in every.items() if value not in (None, [], CONTRAST_DEFAULTS.get(name))
        }
        if contrast.only:
            arguments["only"] = ",".join(contrast.only)
        for name, value in contrast.reading.items():
            arguments[name] = absolute(value, self.run.place) if isinstance(value, str) else value
        return arguments

    # How to write it. Each of these returns a command or a call.

    def train(self, changes: dict[str, Any], on_checked: bool = False) -> str:
        """Return how to train with what the user chose, and these changes. A change to None restores the default.

        With `on_checked`, the model trains on the data that was checked, and not on the run's own.
        """
        record = self.run.record
        # On its own data the model is named too, because without some setting another model might be chosen.
        kept = record.chosen if on_checked else [*record.chosen, "model"]
        chosen = {name: getattr(record.config, name) for name in kept} | {"init": record.init} | changes
        settings = {name: value for name, value in chosen.items() if value is not None}
        data = self.data if on_checked else reachable_data(record)
        options = self.options if on_checked else record.options
        if data is None or record.own:
            items = "run.read()" if self._is_in_memory and not on_checked else "data"
            custom_parts = [f"{name}={name}" for name in record.own]
            return f"ivae_da.fit({', '.join([items, *custom_parts, *_keywords(unusual(options) | settings)])})"
        if on_checked or not self.run.folder:
            return training_command(data, options, settings)
        return command("train", data_of=self._folder, **settings)

    def longer(self) -> str:
        """Return how to train for three times as many steps, or nothing for a model that takes no steps."""
        if not self.run.record.config.takes_steps:
            return ""
        return self.train({"minutes": None, "steps": 3 * (self.run.steps or SHORT)})

    def check(self, repeat: bool = False) -> str:
        """Return how to check the run on the same data."""
        record = self.run.record
        is_at_recorded_place = record.data is not None and self.data == record.data
        run_finds_data = self.is_own and (self._is_in_memory or is_at_recorded_place)
        arguments = []
        if not run_finds_data:
            arguments.append("data=data" if self.data is None else f"data={self.data!r}")
        if repeat:
            arguments.append("repeat=True")
        call = f"run.check({', '.join(arguments)})"
        if self.data is None or (repeat and record.own):  # a command has neither the arrays nor the user's own parts
            return call
        changed = {name: value for name, value in vars(self.options).items() if value != getattr(record.options, name)}
        reading = {"data": self.data, **changed} if changed or self.data != record.data else {}
        return self._command_or_call(call, "check", repeat=repeat or None, **reading)

    def traverse(self, latents: list[int]) -> str:
        """Return how to draw these latents. Python counts them from 0, and the command from 1."""
        numbers = ",".join(str(latent + 1) for latent in latents)
        return self._command_or_call(f"run.traverse(latents={latents})", "traverse", latents=numbers)

    def draw_top(self, count: int) -> str:
        """Return how to draw this many of the leading latents."""
        return self._command_or_call(f"run.traverse({count})", "traverse", top=count)

    def kinds(self, count: int | None = None) -> str:
        """Return how to list each item's kind, after finding `count` kinds if that is given."""
        call = f"run.kinds(count={count})" if count else "run.kinds()"
        return self._on_own_data(call, "kinds", count=count)

    def outliers(self) -> str:
        """Return how to list the damaged items in bad.csv."""
        return self._on_own_data("run.outliers().save('bad.csv')", "outliers", out="bad.csv")

    def kinds_without_damage(self) -> str:
        """Return how to find the kinds without the items in bad.csv."""
        return self._on_own_data("run.kinds(run.read(exclude='bad.csv'))", "kinds", exclude="bad.csv")

    def _on_own_data(self, call: str, name: str, **flags: Any) -> str:
        """Choose as `_command_or_call` does, for a command that also needs the run's data to be in a file."""
        return call if self.run.record.data is None else self._command_or_call(call, name, **flags)

    def _command_or_call(self, call: str, name: str, **flags: Any) -> str:
        """Return the command `name` with these flags, or the Python `call` if no command could open the run."""
        if self.run.folder is None or CUSTOM_NETWORKS & set(self.run.record.own):
            return call
        return command(name, self._folder, **flags)

    @property
    def _suits_shape_model(self) -> bool:
        """Whether the run is of augmented images, trains by steps, and has no pinned latents yet."""
        record = self.run.record
        has_policy = record.config.policy != "none" and not record.own
        return record.preprocessing.is_images and has_policy and not self.run.model.pinned and record.config.takes_steps

    @property
    def _is_in_memory(self) -> bool:
        return self.run.data is not None

    @property
    def _folder(self) -> str:
        """The run's folder, written so that a command cannot take it for a flag."""
        path = str(self.run.place)
        return f"./{path}" if path.startswith("-") else path


def _keywords(arguments: dict[str, Any]) -> list[str]:
    """Write each argument as it stands in a Python call."""
    return [f"{name}={value!r}" for name, value in arguments.items()]
