"""The sentences on the page's first screen, which speak to a reader who knows none of the theory."""

from pathlib import Path

from ivae_da.analysis.kinds import LABELLING, Kinds
from ivae_da.checks.advice import Adviser, Step
from ivae_da.checks.record import Check
from ivae_da.identify.clustering import MAX_VALLEY, MIN_REPEATS
from ivae_da.report.methods import history_of, items_of
from ivae_da.store import BaseRun

PROBLEMS = {
    "collapse": "Training failed, so nothing on this page may be reported.",
    "worse_than_pca": "Training went poorly: a much simpler method draws the items at least as well.",
    "overfitting": "Training went poorly: the model draws the items that it has seen much better than new ones.",
    "unlike_data": "The items that were checked are unlike those that the model was trained on.",
}


def about(run: BaseRun, check: Check | None) -> str:
    """Say what was trained, on what, and how that went."""
    record, outcome = run.record, run.model.summary.outcome
    count = f"{outcome.items:,} " if outcome and outcome.items else ""
    origin = Path(record.data).name if record.data else "arrays in memory"
    how = run.model.how_fitted(f"{count}{items_of(record)} from {origin}", history_of(run))
    if outcome and outcome.seconds:
        how += f" ({_duration(outcome.seconds)})"
    sentences = [f"{run.model.about} was {how}."]
    if check and check.summary:
        sentences += [PROBLEMS[problem] for problem in check.summary.problems] or ["Training went well."]
    elif outcome and outcome.collapsed:
        sentences.append(PROBLEMS["collapse"])
    return " ".join(sentences)


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.1f} minutes"


def kinds_standing(kinds: Kinds | None, check: Check | None) -> str:
    """Say whether the kinds may be reported.

    The agreement of two separately trained models decides, if a check has measured it. Otherwise the agreement of two
    halves of the items, in this one model, does.
    """
    if kinds is None or kinds.found.count < 2:
        return ""
    if kinds.made_by == LABELLING:
        return "They follow your own examples, so report them with the accuracy that `label` gave."
    lines = {line.key: line for line in check.lines} if check else {}
    line = lines.get("kinds.repeat")
    trial = kinds.found.trial
    if line and line.value is not None:
        agreement = line.value
        judges = "two models that were fitted to separate items"
    elif trial:
        agreement = trial.repeats
        judges = "two clusterings of separate halves of the items"
    else:
        return "Do not report them yet: there are too few items to test them."
    if agreement < MIN_REPEATS or (line and line.verdict != "high"):
        return f"Report them only as this run's own division: {judges} sort just {agreement:.0%} of the items alike."
    is_continuum = trial is not None and trial.valley > MAX_VALLEY
    verdict = "May be reported, though some of them blend" if is_continuum else "May be reported"
    return f"{verdict}: {judges} sort {agreement:.0%} of the items alike."


def next_steps(adviser: Adviser, check: Check | None) -> list[Step]:
    """Return the check's advice without that to write this page, or the advice to make a check."""
    if check is None or check.summary is None:
        return [Step("This run has not been checked yet. Check it, and then write this page again:", adviser.check())]
    steps = [Step(reason, command) for reason, command in zip(check.summary.reasons, check.summary.advice)]
    return [step for step in steps if not step.command.startswith(("ivae-da report", "run.report"))]
