"""The sentences on the page's first screen, which speak to a reader who knows none of the theory."""

from pathlib import Path

import pandas as pd

from ivae_da.analysis.kinds import LABELLING, Kinds
from ivae_da.checks.advice import Adviser, Step
from ivae_da.checks.record import Check, ranges
from ivae_da.checks.statuses import USABLE
from ivae_da.identify.clustering import MAX_VALLEY, MIN_REPEATS
from ivae_da.models.latents import indices_where
from ivae_da.report.methods import history_of, items_of
from ivae_da.store import BaseRun

PROBLEMS = {
    "collapse": "Training failed, so nothing on this page may be reported.",
    "worse_than_pca": "Training went poorly: a much simpler method draws the items at least as well.",
    "overfitting": "Training went poorly: the model draws the items that it has seen much better than new ones.",
    "unlike_data": "The items that were checked are unlike those that the model was trained on.",
}
TERM_NAMES = {  # what a latent that is pinned to each term measures. Any other term's name is plain already
    "translate_x": "horizontal position",
    "translate_y": "vertical position",
    "rotate": "angle",
    "zoom": "size",
    "crop": "size",
    "stretch_x": "width",
    "stretch_y": "height",
    "shear_x": "slant",
    "shear_y": "tilt",
}


def about(run: BaseRun, check: Check | None) -> str:
    """Say what was trained, on what, and how that went."""
    record, outcome = run.record, run.model.summary.outcome
    count = f"{outcome.items:,} " if outcome and outcome.items else ""
    origin = Path(record.data).name if record.data else "arrays in memory"
    how = run.model.how_fitted(f"{count}{items_of(record)} from {origin}", history_of(run))
    if outcome and outcome.seconds:
        how += f" ({_duration(outcome.seconds)})"
    if outcome and outcome.collapsed and not (check and check.summary):
        return f"A model was {how}. {PROBLEMS['collapse']}"
    return f"A model was {how}. {_how_it_went(check)}".strip()


def _how_it_went(check: Check | None) -> str:
    """Say what the check has shown of the training, and no more."""
    if check is None or check.summary is None:
        return ""
    if check.summary.problems:
        return " ".join(PROBLEMS[problem] for problem in check.summary.problems)
    verdict = next((line.verdict for line in check.lines if line.key == "reconstruction"), None)
    if verdict is None:
        return "How well it fits cannot be measured, so go by the tests below."
    if verdict == "better than PCA":
        return "It redraws items that it has not seen better than a simple method does."
    return "It was not shown to redraw new items better than a simple method does."


def in_plain_names(table: pd.DataFrame) -> pd.DataFrame:
    """Return the table of latents with what each pinned latent measures in place of its term's name."""
    is_named_by_term = table.name == table.does
    return table.assign(name=table.name.mask(is_named_by_term, table.name.replace(TERM_NAMES)))


def hidden_latents(table: pd.DataFrame, shown: int) -> str:
    """Say that only the first latents are shown, and which of the others may be reported."""
    if len(table) <= shown:
        return ""
    usable = [index for index in indices_where(table.status.isin(USABLE)) if index >= shown]
    which = (
        f"Of the others, these may be reported: {ranges(usable)}." if usable else "None of the others may be reported."
    )
    return f"To keep the page small, only the first {shown} of {len(table)} latents are shown. {which}"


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
