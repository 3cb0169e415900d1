"""Each latent's status, which is decided here alone, and what to run next."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ivae_da.models.latents import HIGH, MEASURED, SHAPE
from ivae_da.settings import DataOptions, Settings
from ivae_da.store import BaseRun
from ivae_da.store.commands import command, reachable_data, training_command, unusual
from ivae_da.trust.comparisons import Overlap
from ivae_da.trust.findings import AGAINST, REPEAT, Check, Latent, Line, ranges
from ivae_da.trust.subject import Evidence

PHRASES = {
    "identified": "Identified on held-out items",
    "reproduces": "A convention that repeats on disjoint data",
    "mixes": "Mixed with others or not repeating, so not to be read one by one",
    "untested": "A convention, untested on disjoint data",
    MEASURED: "Plain measurements",
}
CAVEATS = {
    Overlap.SAME: "Comparing the run with itself shows nothing.",
    Overlap.SHARED: "A compared run shares training rows with this one, and so does not count.",
    Overlap.RELATED: "A compared run shares its starting weights with this one, and so does not count.",
}
SHARED_KEY = re.compile(rf"({AGAINST}\d+|{REPEAT})\.shared")

RISKY = ("likelihood", "noise", "architecture", "learning_rate", "weight_decay", "width", "depth", "beta", "pull")
BUDGET = ("steps", "minutes")
SHORT = 1000  # steps
SHOWN = 12


def decide(check: Check, evidence: Evidence) -> None:
    for latent in check.latents:
        latent.status = _status(latent, check, evidence)
    settled = set(check.with_status("inactive", "identified"))
    for latent in check.latents:
        blends = sorted(evidence.blends.get(latent.index, set()) - settled - {latent.index})
        partners = evidence.partners.get(latent.index) or blends or latent.mixes_with
        latent.mixes_with = partners if latent.status == "mixes" else []
    if check.summary:
        check.summary.trust = _in_words(check)


def _status(latent: Latent, check: Check, evidence: Evidence) -> str:
    """What the pairs have not fixed is judged by whether it repeats."""
    separated, is_sound = evidence.separated.get(latent.index), check.summary and not check.summary.problems
    if latent.index in evidence.following and not evidence.collapsed:
        return "identified"
    if not evidence.is_active(latent):
        return "inactive"
    if latent.role == MEASURED:
        return MEASURED
    repeats = latent.reproduces >= HIGH if check.disjoint and latent.reproduces is not None else None
    if separated and is_sound and not (latent.role == SHAPE and repeats is False):
        return "identified"
    if repeats is not None:
        return "reproduces" if repeats else "mixes"
    return "mixes" if separated is False else "untested"


def _in_words(check: Check) -> str:
    words = [
        f"{phrase}: {ranges(found)}." for status, phrase in PHRASES.items() if (found := check.with_status(status))
    ]
    if not words:
        return "None: no latent carries anything."
    if not check.with_status("identified", "reproduces"):
        words.insert(0, "None so far." if check.with_status("untested") else "None.")
    if inactive := check.with_status("inactive"):
        words.append(f"Carrying nothing: {ranges(inactive)}.")
    if any(latent.pinned and latent.status == "identified" for latent in check.latents):
        words.append("A pinned latent was asked for, not discovered.")
    overlaps = {Overlap(line.verdict) for line in check.lines if SHARED_KEY.fullmatch(line.key)}
    words += [caveat for overlap, caveat in CAVEATS.items() if overlap in overlaps]
    if not check.disjoint and not overlaps & CAVEATS.keys() and any(each.reproduces for each in check.latents):
        words.append("The runs compared so far may share training rows with this one, and so do not count.")
    if any(line.too_few for line in check.lines):
        words.append("Too few items are held out for some of the scores.")
    return " ".join(words)


def keep_earlier(check: Check, earlier: Check) -> None:
    """Add to `check` what only `earlier` has. Earlier comparisons are numbered after the new ones."""
    compared = _comparisons(check)
    older = {section: lines for section, lines in _comparisons(earlier).items() if section not in compared}
    for number, lines in enumerate(older.values(), len(compared) + 1):
        check.lines += [replace(line, key=f"{AGAINST}{number}.{line.key.partition('.')[2]}") for line in lines]
    if all(line.key != f"{REPEAT}.shared" for line in check.lines):
        check.lines += [line for line in earlier.lines if line.key.startswith(f"{REPEAT}.")]
    sections = check.sections()
    kept_charts = {title: each for title, each in earlier.correlations.items() if title.rpartition(", ")[0] in sections}
    check.correlations |= {title: each for title, each in kept_charts.items() if title not in check.correlations}
    is_compared = any(latent.reproduces is not None for latent in check.latents)
    if not is_compared or (earlier.disjoint and not check.disjoint):
        check.disjoint, before = earlier.disjoint, {latent.index: latent for latent in earlier.latents}
        for latent in check.latents:
            if latent.index in before:
                latent.reproduces = before[latent.index].reproduces
                latent.mixes_with = latent.mixes_with or before[latent.index].mixes_with

    keys = {line.key for line in check.lines}
    measured = [line for line in earlier.lines if line.key.startswith("measured.") and line.key not in keys]
    check.lines += measured
    # The user's names come before those of the image measurements, and the newer of them first.
    newer = [match for match in check.factors if f"measured.{match.factor}" in keys]
    kept = [match for match in earlier.factors if match.factor in {line.name for line in measured}]
    matches, check.factors = newer + kept + check.factors, []
    check.name_latents(matches)


def _comparisons(check: Check) -> dict[str, list[Line]]:
    return {section: lines for section, lines in check.sections().items() if lines[0].key.startswith(AGAINST)}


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
        if not isinstance(config, Settings):
            if "collapse" in problems:
                yield "Check figures/preview.png, then try milder views:", self._train({"policy": "crop=0.9:1"})
        elif "overfitting" in problems:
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
        if trusted and ("decoder" in self.run.model.parts or self.run.model.is_images):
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
        if collapsed and record.settings()["likelihood"] == "laplace":
            changes = {"recipe": "photographs", "init": None}
            return "Train again with the recipe for photographs:", self._train(changes)
        reason = "See in figures/preview.png that the data is read as you meant, then train" if collapsed else "Train"
        return f"{reason} for longer:", self._train({"minutes": None, "steps": 3 * (steps or SHORT)})

    @property
    def _suits_equivariant(self) -> bool:
        record = self.run.record
        has_policy = record.config.policy != "none" and not record.own
        return (
            record.preprocessing.is_images
            and has_policy
            and not self.run.model.pinned
            and record.config.model != "features"
        )

    @property
    def _has_cli(self) -> bool:
        return self.run.folder is not None and not {"encoder", "decoder", "prior", "backbone"} & set(
            self.run.record.own
        )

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
